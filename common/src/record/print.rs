//! Printing records on standard output, or in a file.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::sync::Arc;

use super::{Column, Record, Value, render};
use crate::text::join;
use crate::{Failure, Result, os};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Table,
    Tsv,
    Csv,
    Json,
}

crate::text::names!(Format { Table = "table", Tsv = "tsv", Csv = "csv", Json = "json" });

/// Writes and flushes. A closed pipe ends the process quietly, as it would a C program.
pub fn write_stdout(text: &str) -> Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => os::die_by(libc::SIGPIPE),
        written => {
            written.map_err(|error| Failure::broke(error).during("writing to standard output"))
        }
    }
}

/// Whether standard output may have colour.
pub fn in_colour() -> bool {
    std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()) && io::stdout().is_terminal()
}

#[derive(Clone)]
pub struct Printer {
    format: Format,
    columns: Vec<Column>,
    header_due: bool,
    /// Once a line is out, the columns stay where they are.
    started: bool,
    colour: bool,
    /// Takes the place of standard output.
    file: Option<Arc<File>>,
}

impl Printer {
    /// Prints the columns that `--columns` has `chosen` from `all`, or else `defaults`; JSON's
    /// default is all of them. A list that begins with `+` adds to the default.
    /// For `--columns help` it lists them and ends the process.
    pub fn new(
        format: Format,
        all: &[Column],
        defaults: &[&str],
        chosen: Option<&str>,
        header: bool,
    ) -> Result<Self> {
        let usual = match format {
            Format::Json => all.iter().map(|column| column.name).collect(),
            _ => defaults.to_vec(),
        };
        let names: Vec<&str> = match chosen {
            Some("help") => {
                let line = |column: &Column| format!("{:22} {}\n", column.name, column.meaning);
                write_stdout(&join(all.iter().map(line), ""))?;
                std::process::exit(0)
            }
            Some(list) if list.trim_start().starts_with('+') => with_added(usual, list),
            Some(list) => listed(list).collect(),
            None => usual,
        };
        if format == Format::Table && names.iter().rev().skip(1).any(|&name| name == "detail") {
            return Err(Failure::usage("--columns: detail holds spaces, so it must come last"));
        }
        let find = |name: &str| {
            all.iter().find(|column| column.name.eq_ignore_ascii_case(name)).copied().ok_or_else(
                || {
                    Failure::usage(format!(
                        "--columns: no column is called '{name}'; --columns help lists them"
                    ))
                },
            )
        };
        let columns = names.into_iter().map(find).collect::<Result<_>>()?;
        let colour = format == Format::Table && in_colour();
        Ok(Self { format, columns, header_due: header, started: false, colour, file: None })
    }

    pub fn into_file(self, file: File) -> Self {
        Self { file: Some(Arc::new(file)), colour: false, ..self }
    }

    /// The columns that are printed.
    pub fn columns(&self) -> impl Iterator<Item = &'static str> {
        self.columns.iter().map(|column| column.name)
    }

    fn write(&self, text: &str) -> Result<()> {
        let Some(mut file) = self.file.as_deref() else { return write_stdout(text) };
        let written = file.write_all(text.as_bytes());
        written.map_err(|error| Failure::broke(error).during("writing the records to their file"))
    }

    /// Widens the table for values that will be printed later.
    pub fn make_room(&mut self, record: &Record) {
        for (index, column) in self.columns.iter_mut().enumerate().filter(|_| !self.started) {
            let heading = column.name.len() + usize::from(index == 0);
            let field = render::table(column.name, record.get(column.name)).chars().count();
            column.width = column.width.max(heading).max(field);
        }
    }

    pub fn print(&mut self, record: &Record) -> Result<()> {
        self.make_room(record);
        self.started = true;
        let header =
            if std::mem::take(&mut self.header_due) { self.header() } else { String::new() };
        self.write(&(header + &self.line(record) + "\n"))
    }

    /// In JSON, a failure is an object too. Other formats leave it to standard error.
    pub fn print_failure(&self, failure: &Failure) {
        if self.format != Format::Json {
            return;
        }
        let members = [
            ("error", Value::from(failure.cause.as_str())),
            ("status", Value::from(failure.status as u8)),
            ("step", failure.step.as_str().into()),
            ("evidence", failure.evidence.join("; ").into()),
            ("remedy", failure.remedy.as_str().into()),
        ];
        // The failure in hand matters more than one in printing it.
        let _ = self.write(&(object(members.iter().map(|(name, value)| (*name, value))) + "\n"));
    }

    fn header(&self) -> String {
        let names = self.columns.iter().map(|column| column.name);
        match self.format {
            Format::Table => {
                let marked = names
                    .enumerate()
                    .map(|(index, name)| ["#", ""][index.min(1)].to_owned() + name);
                self.aligned(marked) + "\n"
            }
            Format::Tsv => join(names, "\t") + "\n",
            Format::Csv => join(names, ",") + "\n",
            Format::Json => String::new(),
        }
    }

    fn line(&self, record: &Record) -> String {
        let fields = self.columns.iter().map(|column| (column.name, record.get(column.name)));
        match self.format {
            Format::Table => self.aligned(fields.map(|(name, value)| render::table(name, value))),
            Format::Tsv => join(fields.map(|(_, value)| render::tsv(value)), "\t"),
            Format::Csv => join(fields.map(|(_, value)| render::csv(value)), ","),
            Format::Json => object(fields),
        }
    }

    fn aligned(&self, fields: impl Iterator<Item = String>) -> String {
        let cell = |(index, (column, field)): (usize, (&Column, String))| {
            let padding = " ".repeat(column.width.saturating_sub(field.chars().count()));
            let field =
                if self.colour && column.name == "verdict" { coloured(field) } else { field };
            if column.numeric && index > 0 { padding + &field } else { field + &padding }
        };
        join(self.columns.iter().zip(fields).enumerate().map(cell), " ").trim_end().to_owned()
    }
}

fn listed(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(|name| name.trim().trim_start_matches(['+', '#', ' ']))
}

/// `names` and those of `list` that it lacks. `detail` stays last.
fn with_added<'a>(mut names: Vec<&'a str>, list: &'a str) -> Vec<&'a str> {
    for name in listed(list) {
        if !names.iter().any(|known| known.eq_ignore_ascii_case(name)) {
            names.push(name);
        }
    }
    names.sort_by_key(|name| name.eq_ignore_ascii_case("detail"));
    names
}

fn object<'a>(members: impl Iterator<Item = (&'a str, &'a Value)>) -> String {
    let members = members.map(|(name, value)| format!("\"{name}\":{}", render::json(value)));
    format!("{{{}}}", join(members, ","))
}

fn coloured(verdict: String) -> String {
    let code = match verdict.as_str() {
        "PASS" => 32,
        "FAIL" => 31,
        "NOTE" => 33,
        _ => return verdict,
    };
    format!("\x1b[{code}m{verdict}\x1b[0m")
}
