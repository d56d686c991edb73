//! The one codec under every protocol of the toolkit: any bytes as a line of printable ASCII.
//!
//! Such a line passes unharmed through ssh, srun and kubectl. A byte that is not printable, and
//! `%` itself, is written as `%` and two hexadecimal digits in lower case. The format is released.

use std::fmt::Write;

/// For the last field of a line, which may hold spaces.
pub fn escape_text(bytes: &[u8]) -> String {
    escape(bytes, b"%")
}

/// For a field that a space ends.
pub(super) fn escape_word(bytes: &[u8]) -> String {
    escape(bytes, b"% ")
}

fn escape(bytes: &[u8], reserved: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for &byte in bytes {
        if (b' '..=b'~').contains(&byte) && !reserved.contains(&byte) {
            text.push(byte.into());
        } else {
            let _ = write!(text, "%{byte:02x}");
        }
    }
    text
}

/// `None` if a `%` lacks its two digits.
pub fn unescape(text: &str) -> Option<Vec<u8>> {
    let mut pieces = text.split('%');
    let mut bytes = pieces.next()?.as_bytes().to_vec();
    for piece in pieces {
        let (code, rest) = piece.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(code, 16).ok()?);
        bytes.extend(rest.as_bytes());
    }
    Some(bytes)
}

/// Removes the whole lines from `buffer`, each with its ending.
pub fn take_lines(buffer: &mut Vec<u8>) -> Vec<Vec<u8>> {
    let end = buffer.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
    let whole: Vec<_> = buffer.drain(..end).collect();
    whole.split_inclusive(|&byte| byte == b'\n').map(<[u8]>::to_vec).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_released_escapes_are_kept() {
        assert_eq!(escape_word("a b%\né~".as_bytes()), "a%20b%25%0a%c3%a9~");
        assert_eq!(escape_text(b"a b%\n"), "a b%25%0a");
    }
}
