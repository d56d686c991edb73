//! CSV and its relatives, one line at a time.
//!
//! A file may hold several headers and formats, so lines are found first, and csv-core is asked
//! only for the fields of one. A field therefore never spans two lines.

use std::borrow::Cow;

use csv_core::{ReadFieldResult, Reader, ReaderBuilder, Writer};

pub(super) struct FieldSplitter {
    pub(super) delimiter: char,
    reader: Reader,
}

impl FieldSplitter {
    /// `delimiter` is ASCII.
    pub(super) fn new(delimiter: char) -> Self {
        Self { delimiter, reader: ReaderBuilder::new().delimiter(delimiter as u8).build() }
    }

    /// The fields of a line that is not empty, without the white space round them.
    pub(super) fn split(&mut self, line: &str) -> Result<Vec<Cow<'static, str>>, String> {
        let line = format!("{line}\n");
        let (mut rest, mut field, mut fields) = (line.as_str(), vec![0; line.len()], Vec::new());
        self.reader.reset();
        loop {
            // People type a space after the delimiter, also before a quotation mark.
            rest = rest.trim_start_matches(' ');
            let (result, read, written) = self.reader.read_field(rest.as_bytes(), &mut field);
            let ReadFieldResult::Field { record_end } = result else {
                return Err("a quotation mark is not closed".into());
            };
            fields.push(String::from_utf8_lossy(&field[..written]).trim().to_owned().into());
            if record_end {
                return Ok(fields);
            }
            rest = &rest[read..];
        }
    }
}

/// `text` as one field of CSV, in quotation marks if it needs them.
pub(super) fn csv_field(text: &str) -> String {
    // At worst every byte is doubled, between two quotation marks.
    let (mut writer, mut field) = (Writer::new(), vec![0; 2 * text.len() + 2]);
    let (_, _, written) = writer.field(text.as_bytes(), &mut field);
    let (_, closing) = writer.finish(&mut field[written..]);
    String::from_utf8_lossy(&field[..written + closing]).into_owned()
}
