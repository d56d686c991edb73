//! The lines of a text file, however an editor, a spreadsheet or Windows saved it.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};

use crate::{Failure, Result};

const MAX_LINE: usize = 1 << 20;
/// UTF-16 is converted in one piece.
const MAX_UTF16: u64 = 1 << 30;

pub struct Lines {
    name: String,
    input: Box<dyn BufRead>,
    number: u64,
    after_return: bool,
}

impl Lines {
    /// Opens a file, or standard input for `-`.
    pub fn open(path: &str) -> Result<Self> {
        if path == "-" {
            return Self::new("standard input", io::stdin().lock());
        }
        let file = File::open(path).map_err(|error| unreadable(path, error))?;
        Self::new(path, BufReader::with_capacity(1 << 16, file))
    }

    pub(super) fn new(name: &str, input: impl BufRead + 'static) -> Result<Self> {
        let input = as_utf8(input).map_err(|error| unreadable(name, error))?;
        Ok(Self { name: name.to_owned(), input, number: 0, after_return: false })
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// A complaint about the line that was read last.
    pub fn wrong(&self, why: impl Display) -> Failure {
        Failure::usage(format!("{}, line {}: {why}", self.name, self.number))
    }

    /// The next line, without its ending (LF, CRLF or CR) or a byte-order mark.
    pub fn read(&mut self) -> Result<Option<String>> {
        self.number += 1;
        let mut line = Vec::new();
        let ended = loop {
            let buffer = self.input.fill_buf().map_err(|error| unreadable(&self.name, error))?;
            let Some(&first) = buffer.first() else { break false };
            let start = usize::from(std::mem::take(&mut self.after_return) && first == b'\n');
            let end = buffer[start..].iter().position(|byte| b"\r\n".contains(byte));
            let text = &buffer[start..end.map_or(buffer.len(), |end| start + end)];
            line.extend_from_slice(text);
            self.after_return = end.is_some_and(|end| buffer[start + end] == b'\r');
            let used = start + text.len() + usize::from(end.is_some());
            self.input.consume(used);
            if end.is_some() || line.len() > MAX_LINE {
                break true;
            }
        };
        if line.contains(&0) {
            return Err(self.wrong("this is not text; unpack it, or save it as text or CSV"));
        }
        if line.len() > MAX_LINE {
            return Err(self.wrong("a line is at most 1 MiB"));
        }
        // What is not UTF-8 is most likely a Windows code page.
        let text = String::from_utf8(line)
            .unwrap_or_else(|error| error.into_bytes().into_iter().map(char::from).collect());
        let unseen = ['\u{feff}', '\u{200b}', '\x1a'];
        let plain = text.is_ascii() && !text.ends_with('\x1a');
        let text = if plain { text } else { text.replace(unseen, "") };
        Ok((ended || !text.is_empty()).then_some(text))
    }
}

fn unreadable(name: &str, error: io::Error) -> Failure {
    Failure::usage(format!("cannot read {name}: {error}"))
}

fn as_utf8(mut input: impl BufRead + 'static) -> io::Result<Box<dyn BufRead>> {
    let mut bytes = Vec::new();
    input.by_ref().take(2).read_to_end(&mut bytes)?;
    let unit = match bytes[..] {
        [0xff, 0xfe] | [b' '..=b'~', 0] => u16::from_le_bytes,
        [0xfe, 0xff] | [0, b' '..=b'~'] => u16::from_be_bytes,
        _ => return Ok(Box::new(Cursor::new(bytes).chain(input))),
    };
    if input.take(MAX_UTF16).read_to_end(&mut bytes)? as u64 == MAX_UTF16 {
        return Err(io::Error::other("UTF-16 is read up to 1 GiB; convert it to UTF-8"));
    }
    let units = bytes.chunks_exact(2).map(|pair| unit([pair[0], pair[1]]));
    let text: String = char::decode_utf16(units).map(|c| c.unwrap_or('\u{fffd}')).collect();
    Ok(Box::new(Cursor::new(text)))
}
