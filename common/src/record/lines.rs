//! The lines of a text file, however an editor, a spreadsheet or Windows saved it.
//!
//! Text is UTF-8, or UTF-16 with its byte-order mark. Nothing else is guessed at: a byte that is
//! neither becomes U+FFFD, and so cannot pass for a part of a name or a number.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytes;

use crate::{Failure, Result};

pub(super) const MAX_LINE: usize = 1 << 20;
/// jq can put a whole array of records on one line.
const MAX_ARRAY_LINE: usize = 256 << 20;
/// What no editor shows: the byte-order mark of a file that was appended to another, a zero-width
/// space from a web page, and DOS's end of file.
const INVISIBLE: [char; 3] = ['\u{feff}', '\u{200b}', '\x1a'];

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
            return Ok(Self::new("standard input", io::stdin().lock()));
        }
        let file = File::open(path).map_err(|error| unreadable(path, error))?;
        Ok(Self::new(path, file))
    }

    pub(super) fn new(name: &str, input: impl Read + 'static) -> Self {
        let input = Box::new(BufReader::with_capacity(1 << 16, DecodeReaderBytes::new(input)));
        Self { name: name.to_owned(), input, number: 0, after_return: false }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// A complaint about the line that was read last.
    pub fn wrong(&self, why: impl Display) -> Failure {
        self.wrong_at(self.number, why)
    }

    pub(super) fn wrong_at(&self, line: u64, why: impl Display) -> Failure {
        Failure::usage(format!("{}, line {line}: {why}", self.name))
    }

    pub(super) fn number(&self) -> u64 {
        self.number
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
            if end.is_some() || is_too_long(&line) {
                break true;
            }
        };
        if line.contains(&0) {
            return Err(self.wrong("this is not text; unpack it, or save it as text or CSV"));
        }
        if is_too_long(&line) {
            return Err(self.wrong("a line is at most 1 MiB, or 256 MiB for a JSON array"));
        }
        let is_plain = line.is_ascii() && !line.contains(&0x1a);
        let text = String::from_utf8_lossy(&line);
        let text = if is_plain { text.into_owned() } else { text.replace(INVISIBLE, "") };
        Ok((ended || !text.is_empty()).then_some(text))
    }
}

fn is_too_long(line: &[u8]) -> bool {
    line.len() > if line.starts_with(b"[") { MAX_ARRAY_LINE } else { MAX_LINE }
}

fn unreadable(name: &str, error: io::Error) -> Failure {
    Failure::usage(format!("cannot read {name}: {error}"))
}
