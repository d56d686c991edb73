//! One list or file of hosts, read a line at a time: its heading, its sections and its columns.

use common::blame::hostlist::{expand, words};

use super::columns::Columns;
use super::name::Host;
use super::row::{self, ONE_COLUMN, Row};

/// What schedulers, kubectl and spreadsheets write above a column of hosts.
const HEADINGS: [&str; 9] = [
    "host",
    "hosts",
    "hostname",
    "hostnames",
    "host_name",
    "name",
    "nodelist",
    "nodename",
    "vnode",
];
/// These head a column too, unless they are in lower case, as a host's own name would be.
const CAPITALISED_HEADINGS: [&str; 4] = ["node", "nodes", "server", "machine"];

#[derive(Default)]
pub(super) struct Listing {
    /// Whether it may be a table. One line that was typed as an option is taken at its word.
    is_printed: bool,
    has_begun: bool,
    /// After a heading whose first column has the hosts, what parts the columns.
    separators: Option<&'static [char]>,
    /// Whether this is a section of an Ansible inventory that holds no hosts.
    is_skipping: bool,
    columns: Columns,
    /// Whether a line has had words that describe its host.
    has_descriptions: bool,
    /// The first word that was taken for a line's second host.
    second_host: Option<String>,
}

impl Listing {
    pub(super) fn new(is_printed: bool) -> Self {
        Self { is_printed, ..Self::default() }
    }

    pub(super) fn read(&mut self, line: &str) -> Result<Vec<Host>, String> {
        let line = row::tidy(line);
        if self.is_printed && self.is_not_of_hosts(line.trim()) {
            return Ok(Vec::new());
        }
        if self.is_printed && !self.has_begun && line.contains(';') {
            // Spreadsheets part their cells so in much of the world.
            let cells = Vec::from_iter(line.split(';').map(str::trim));
            self.has_begun = self.take_heading(&line, &cells)?;
            if self.has_begun {
                return Ok(Vec::new());
            }
        }
        let row = Row::split(&line)?;
        let is_first = !row.words.is_empty() && !std::mem::replace(&mut self.has_begun, true);
        if is_first && self.is_printed && self.take_heading(&line, &row.words)? {
            return Ok(Vec::new());
        }
        let names = match self.separators {
            Some(separators) => first_cell(&line, separators)?,
            _ if !self.is_printed && row.words.len() > 1 && !line.contains(char::is_whitespace) => {
                row.words
            }
            _ => self.hosts_in(row)?,
        };
        let mut hosts = Vec::new();
        for word in names.into_iter().flat_map(row::unpack) {
            for name in expand(&word)? {
                hosts.push(Host::parse(&name)?);
            }
            if hosts.len() > 1 << 20 {
                return Err("the line has more than a million names".into());
            }
        }
        Ok(hosts)
    }

    /// Whether the lines, taken together, were a table.
    pub(super) fn finish(self) -> Result<(), String> {
        self.columns.stranger().map_or(Ok(()), |(number, word)| {
            Err(format!(
                "column {number}, with '{word}', is unlike the first, as in a table; {ONE_COLUMN}; \
                 if all are hosts, give one a line"
            ))
        })
    }

    /// Comments, rules, and what Ansible writes around its hosts.
    fn is_not_of_hosts(&mut self, line: &str) -> bool {
        let section = line.strip_prefix('[').and_then(|line| line.strip_suffix(']'));
        if let Some(name) = section.filter(|name| name.starts_with(char::is_alphabetic)) {
            self.is_skipping = name.ends_with(":vars") || name.ends_with(":children");
            return true;
        }
        let is_rule = line.len() > 3 && line.chars().all(|c| c == '-' || c == ' ');
        let is_count = line.starts_with("hosts (") && line.ends_with("):");
        self.is_skipping || line.starts_with(';') || is_rule || is_count
    }

    /// Whether `words` are a heading. It is refused unless the hosts are in the first column.
    fn take_heading(&mut self, line: &str, words: &[&str]) -> Result<bool, String> {
        let is = |known: &[&str], word: &str| known.iter().any(|it| it.eq_ignore_ascii_case(word));
        let is_sure = |word: &&str| is(&HEADINGS, word);
        let is_likely =
            |word: &&str| is(&CAPITALISED_HEADINGS, word) && word.contains(char::is_uppercase);
        match words.iter().rposition(is_sure).or_else(|| words.iter().position(is_likely)) {
            None => return Ok(false),
            Some(0) if words.len() == 1 => {}
            Some(0) if line.contains(';') => self.separators = Some(&[';']),
            Some(0) if line.contains(',') => self.separators = Some(&[',']),
            Some(0) if line.contains('\t') => self.separators = Some(&['\t']),
            Some(0) => self.separators = Some(&[' ', '\t']),
            Some(_) => return Err(format!("this heads a table; {ONE_COLUMN}")),
        }
        Ok(true)
    }

    fn hosts_in<'a>(&mut self, row: Row<'a>) -> Result<Vec<&'a str>, String> {
        let hosts = row.host_columns()?;
        self.has_descriptions |= hosts.is_some();
        if let (None, Some(word)) = (&hosts, row.words.get(1)) {
            self.second_host.get_or_insert_with(|| word.to_string());
        }
        if let (true, Some(word)) = (self.has_descriptions, &self.second_host) {
            return Err(format!("'{word}' stands where other lines describe a host; {ONE_COLUMN}"));
        }
        if let Some(hosts) = hosts {
            return Ok(hosts);
        }
        if self.is_printed {
            row.check_aliases()?;
        }
        self.columns.add(&row.words);
        Ok(row.words)
    }
}

/// The hosts in a table's first cell. qhost and spreadsheets have a row for the whole cluster.
fn first_cell<'a>(line: &'a str, separators: &[char]) -> Result<Vec<&'a str>, String> {
    let mut is_in_range = false;
    let ends_cell = |c: char| {
        is_in_range = c == '[' || is_in_range && c != ']';
        !is_in_range && separators.contains(&c)
    };
    let line = if separators.contains(&' ') { line.trim_start() } else { line };
    match line.split(ends_cell).next().unwrap_or("").trim() {
        "global" | "Total" | "TOTAL" => Ok(Vec::new()),
        cell if cell.contains(char::is_whitespace) => Err(format!("'{cell}' is not one host")),
        cell => Ok(words(cell)),
    }
}
