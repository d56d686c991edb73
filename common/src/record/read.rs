//! Reading records back, in any of the four formats and with any number of headers.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt::Display;

use super::delimited::FieldSplitter;
use super::json::{self, ObjectSplitter};
use super::lines::Lines;
use super::number;
use crate::text::warn;
use crate::{Failure, Result};

/// With the names that hold a `_`, enough to tell a header from a title or a comment.
const KNOWN: [&str; 35] = [
    "address",
    "bytes",
    "congestion",
    "counter",
    "detail",
    "device",
    "dir",
    "discards",
    "errors",
    "firmware",
    "flaps",
    "from",
    "gbps",
    "granted",
    "host",
    "inline",
    "kernel",
    "lost",
    "messages",
    "mpps",
    "mtu",
    "op",
    "probe",
    "qps",
    "retransmits",
    "rnr",
    "rx_gbps",
    "samples",
    "seconds",
    "state",
    "to",
    "transport",
    "tx_gbps",
    "verdict",
    "verified",
];
const WHOLE: [&str; 5] = ["bytes", "messages", "qps", "samples", "try"];
const DELIMITERS: [char; 4] = ['\t', ';', ',', '|'];
const MAX_TITLE_LINES: u32 = 20;

/// One record as it was written. Fields stay text until a number is asked for.
pub struct Row<'a> {
    columns: &'a [String],
    fields: Vec<Cow<'a, str>>,
    lines: &'a Lines,
    decimal_mark: &'a Cell<Option<char>>,
    semicolons: bool,
}

impl Row<'_> {
    pub fn columns(&self) -> &[String] {
        self.columns
    }

    pub fn has(&self, column: &str) -> bool {
        self.columns.iter().any(|name| name == column)
    }

    /// `None` if the column is missing or its value unknown.
    pub fn text(&self, column: &str) -> Option<&str> {
        let field = &self.fields[self.columns.iter().position(|name| name == column)?];
        Some(field.strip_prefix('\'').unwrap_or(field)).filter(|text| !matches!(*text, "" | "-"))
    }

    pub fn number(&self, column: &str) -> Result<Option<f64>> {
        let Some(text) = self.text(column) else { return Ok(None) };
        if self.decimal_mark.get().is_none() {
            let reals = self.columns.iter().filter(|name| !WHOLE.contains(&name.as_str()));
            let mut texts = reals.filter_map(|name| self.text(name));
            self.decimal_mark.set(texts.find_map(number::evident_mark));
        }
        // A spreadsheet puts semicolons between fields because its numbers have commas.
        let mark =
            self.decimal_mark.get().or((self.semicolons && text.contains(',')).then_some(','));
        let value = number::parse(text, WHOLE.contains(&column), mark);
        value.map(Some).map_err(|why| self.wrong(format_args!("{column} '{}' {why}", brief(text))))
    }

    /// A complaint that names the file and the line.
    pub fn wrong(&self, why: impl Display) -> Failure {
        self.lines.wrong(why)
    }
}

fn brief(text: &str) -> &str {
    text.char_indices().nth(60).map_or(text, |(end, _)| &text[..end])
}

struct Header {
    columns: Vec<String>,
    /// `None` for a table, whose fields have spaces between them.
    splitter: Option<FieldSplitter>,
}

/// Calls `each` for every record. The report of a failed run draws a warning, and having no
/// records at all is an error.
pub fn read(lines: Lines, each: impl FnMut(&Row) -> Result<()>) -> Result<()> {
    read_with_failures(lines, each, |_| {})
}

/// The same, and it gives `failed` the cause of each failed run.
pub fn read_with_failures(
    mut lines: Lines,
    mut each: impl FnMut(&Row) -> Result<()>,
    mut failed: impl FnMut(&str),
) -> Result<()> {
    let (mut objects, mut members) = (ObjectSplitter::default(), Vec::new());
    let (mut header, mut titles, mut stray, mut any) = (None, 0, None, false);
    let decimal_mark = &Cell::new(None);
    while let Some(line) = lines.read()? {
        let lines = &lines;
        if objects.is_within_json() || json::begins_json(&line) {
            objects.split(&line, lines, |object| {
                any |= from_json(object, (lines, &mut members), &mut each, &mut failed)?;
                Ok(())
            })?;
        } else if let Some(found) = Header::from(&line) {
            if let Some(cause) = stray.take().map(|failure: Failure| failure.into_parts().cause) {
                warn(format_args!("{cause}; left out"));
            }
            decimal_mark.set((found.delimiter() == Some(',')).then_some('.'));
            header = Some(found);
        } else if is_blank_or_comment(&line) {
        } else if let Some(header) = &mut header {
            let fields = header.fields(&line).map_err(|why| lines.wrong(why))?;
            let semicolons = header.delimiter() == Some(';');
            each(&Row { columns: &header.columns, fields, lines, decimal_mark, semicolons })?;
            any = true;
        } else {
            titles += 1;
            stray.get_or_insert_with(|| {
                lines.wrong(format_args!("'{}' comes before any header", brief(line.trim())))
            });
            if any || titles > MAX_TITLE_LINES {
                break;
            }
        }
    }
    objects.finish(&lines)?;
    match stray {
        Some(failure) => Err(failure.remedy("give records as the tools print them, with a header")),
        None if any => Ok(()),
        None => Err(Failure::usage(format!("{} holds no records", lines.name()))),
    }
}

fn is_blank_or_comment(line: &str) -> bool {
    let filler = |c: char| c.is_whitespace() || c == '"' || DELIMITERS.contains(&c);
    let text = line.trim_start_matches(filler);
    text.is_empty() || text.starts_with('#') || text.starts_with("sep=")
}

/// Says whether the object was a record. `columns` are the last object's, which mostly fit again.
fn from_json(
    object: &str,
    (lines, columns): (&Lines, &mut Vec<String>),
    each: &mut impl FnMut(&Row) -> Result<()>,
    failed: &mut impl FnMut(&str),
) -> Result<bool> {
    let members = json::members(object).map_err(|why| lines.wrong(why))?;
    if !members.iter().map(|(name, _)| name).eq(columns.iter()) {
        *columns = members.iter().map(|(name, _)| (*name).into()).collect();
    }
    let fields = members.into_iter().map(|(_, field)| field).collect();
    let decimal_mark = &Cell::new(Some('.'));
    let row = Row { columns, fields, lines, decimal_mark, semicolons: false };
    let Some(error) = row.text("error") else { return each(&row).map(|()| true) };
    warn(lines.wrong(format_args!("a run failed: {error}")));
    failed(error);
    Ok(false)
}

impl Header {
    fn from(line: &str) -> Option<Self> {
        let mut words = line.split(|c: char| c == ' ' || c == '"' || DELIMITERS.contains(&c));
        let is_value = |word: &str| {
            word.starts_with(|c: char| c.is_ascii_digit() || c == '-')
                || ["PASS", "FAIL", "NOTE", "SKIP"].contains(&word)
        };
        if words.any(is_value) {
            return None;
        }
        let delimiter = DELIMITERS.into_iter().find(|&c| line.trim().contains(c));
        let mut splitter = delimiter.map(FieldSplitter::new);
        let names = match &mut splitter {
            Some(splitter) => splitter.split(line).ok()?,
            None => line.split_whitespace().filter(|&word| word != "#").map(Cow::from).collect(),
        };
        let tidy = |name: &Cow<str>| name.trim_matches(['#', '"', ' ']).replace(' ', "_");
        let columns: Vec<_> = names.iter().map(|name| tidy(name).to_lowercase()).collect();
        let named = names.iter().zip(&columns).filter(|(_, column)| !column.is_empty());
        let is_known = |(name, column): &(&Cow<str>, &String)| {
            KNOWN.contains(&column.as_str()) || name.contains('_') && !name.contains([':', ' '])
        };
        let known = named.clone().filter(is_known).count();
        (known > 0 && 2 * known >= named.count()).then_some(Self { columns, splitter })
    }

    fn delimiter(&self) -> Option<char> {
        self.splitter.as_ref().map(|splitter| splitter.delimiter)
    }

    fn fields<'a>(&mut self, line: &'a str) -> Result<Vec<Cow<'a, str>>, String> {
        let mut fields = match &mut self.splitter {
            Some(splitter) => splitter.split(line)?,
            None => self.spaced(line),
        };
        let (found, wanted) = (fields.len(), self.columns.len());
        // A spreadsheet adds or drops empty cells at the end of a row.
        let needed = self.columns.iter().rposition(|name| !name.is_empty()).map_or(0, |at| at + 1);
        if found < needed || fields[needed..].iter().skip(wanted - needed).any(|f| !f.is_empty()) {
            return Err(format!("expected {needed} fields, as in the header, but found {found}"));
        }
        fields.resize(wanted, "".into());
        Ok(fields)
    }

    fn spaced<'a>(&self, line: &'a str) -> Vec<Cow<'a, str>> {
        let mut fields = Vec::with_capacity(self.columns.len());
        let mut rest = line.trim();
        while !rest.is_empty() {
            let is_detail = self.columns[fields.len().min(self.columns.len())..] == ["detail"];
            let split = rest.split_once(char::is_whitespace).filter(|_| !is_detail);
            let (field, tail) = split.unwrap_or((rest, ""));
            fields.push(field.into());
            rest = tail.trim_start();
        }
        fields
    }
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use super::*;

    fn rows(bytes: impl Into<Vec<u8>>) -> Result<Vec<(f64, f64, String)>> {
        let mut rows = Vec::new();
        read(Lines::new("file", Cursor::new(bytes.into())), |row| {
            let number = |column| row.number(column).map(|value| value.unwrap_or(-1.0));
            rows.push((number("bytes")?, number("gbps")?, row.text("detail").unwrap_or("").into()));
            Ok(())
        })?;
        Ok(rows)
    }

    const SPELLINGS: [&str; 10] = [
        "#bytes gbps detail\n1024 12.5 a, \"b\"\n# from here on\n\n#gbps bytes detail\n- 64 -\n",
        "bytes\tgbps\tdetail\n1024\t12.500\ta, \"b\"\n64\t-\t-",
        "\u{feff}bytes,gbps,detail\r\n1024,12.5,\"a, \"\"b\"\"\"\r\n,,\r\n64,,\r\n",
        "sep=;\rNight run;;\r\"Bytes\";GBPS ;Detail;\r1.024;12,5;a, \"b\";\r64;-;-\r",
        "#bytes,gbps,detail\n\"1,024\",1.25E+01,\"'a, \"\"b\"\"\",,\n64,-,-,,\n",
        "bytes,gbps,detail\n1024,12.5,\"a, \"\"b\"\"\"\n\u{feff}#bytes gbps\n64 -\n",
        r#"{"bytes":1024,"gbps":12.500,"detail":"a, \"b\""}
           {"error":"stalled","status":4}
           {"bytes":64,"gbps":null}"#,
        r#"[{"bytes":1024,"gbps":12.5,"detail":"a, \"b\"","x":"}]\\"},{"bytes":64,"gbps":null}]"#,
        "{\n  \"bytes\": 1024,\n  \"gbps\": 1.25e1,\n  \"detail\": \"a, \\\"b\\\"\"\n}\n#bytes gbps\n64 -",
        "[\n [\n  {\"bytes\": 1024, \"gbps\": 12.5,\n \"detail\": \"a, \\\"b\\\"\"}\n ],\n [{\n\"bytes\": 64}]\n]",
    ];

    #[test]
    fn every_spelling_and_encoding_reads_the_same() {
        let expected = [(1024.0, 12.5, "a, \"b\"".to_owned()), (64.0, -1.0, String::new())];
        for text in SPELLINGS {
            assert_eq!(rows(text).unwrap(), expected, "{text}");
            for bytes in [u16::to_le_bytes, u16::to_be_bytes] {
                let wide: Vec<_> = [0xfeff].into_iter().chain(text.encode_utf16()).collect();
                let wide: Vec<_> = wide.into_iter().flat_map(bytes).collect();
                assert_eq!(rows(wide).unwrap(), expected, "{text}");
            }
        }
    }

    #[test]
    fn a_malformed_line_is_named() {
        for (text, complaint) in [
            ("#bytes gbps\r\n\r\n64\r\n", "file, line 3: expected 2 fields"),
            ("bytes,gbps\n64,1,5\n", "file, line 2: expected 2 fields"),
            ("bytes,gbps\n64,\"1\n", "file, line 2: a quotation mark"),
            ("bytes\tgbps\n64\t1,500\n", "file, line 2: gbps '1,500' could have"),
            ("{\"bytes\":1}\n{\"bytes\":", "file, line 2: not a whole JSON object"),
            ("{\"bytes\":\n{\"bytes\":1}\n", "file, line 1: not a whole JSON object"),
            ("[\n{\"bytes\":1},\n", "file, line 1: this JSON array is never closed"),
            ("[\n12.5\n]", "file, line 2: a JSON record is an object"),
            ("[]", "file holds no records"),
            ("64 1.5\n", "file, line 1: '64 1.5' comes before any header"),
            ("PK\x03\x04\0", "file, line 1: this is not text"),
            ("#bytes gbps\n", "file holds no records"),
        ] {
            let said = rows(text).unwrap_err().to_string();
            assert!(said.starts_with(complaint), "{text:?}: {said}");
        }
    }

    #[test]
    fn a_damaged_file_is_read_or_refused_as_bad_input() {
        for seed in 0..5000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut bytes = SPELLINGS[random.usize(..SPELLINGS.len())].as_bytes().to_vec();
            for _ in 0..random.usize(1..6) {
                let at = random.usize(..bytes.len());
                bytes[at] = *random.choice(b"\",;\t\r\n #{}[]\\'.0\xff\xc3").unwrap();
            }
            if let Err(failure) = rows([b"#bytes gbps\n", &bytes[..]].concat()) {
                assert_eq!(failure.status, crate::Status::Usage, "seed {seed}");
            }
        }
    }
}
