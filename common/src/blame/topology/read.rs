//! The three forms of a topology file. Each line shows its own form, so none has to be named.
//!
//! ```text
//! SwitchName=leaf1 Nodes=gpu[01-08]                            Slurm's topology.conf
//! Switch 40 "S-b8599f0300fc" # "leaf1" enhanced port 0 lid 3   ibnetdiscover, and beneath it:
//! [1] "H-0c42a103001e"[1](c42a103001e) # "gpu01 mlx5_0" lid 9 4xHDR
//! gpu01 leaf1                                                  two columns
//! ```

use std::collections::HashMap;

use crate::blame::hostlist::{expand, words};
use crate::record::Lines;
use crate::text::warn;
use crate::{Failure, Result};

const MAX_SWITCHES: usize = 8192;
/// A title of two words reads as a host and its switch, until a heading follows it.
const TITLE_LINES: usize = 3;
const MAX_CABLES: usize = 1 << 20;
const HOST_HEADINGS: [&str; 7] =
    ["host", "hosts", "hostname", "host_name", "node", "nodes", "name"];
const SWITCH_HEADINGS: [&str; 5] = ["switch", "switches", "switchname", "switch_name", "leaf"];
/// Of a line's separators, the first here is the one between its cells.
const SEPARATORS: [char; 5] = ['\t', ';', '|', ',', ' '];
const FORMS: &str = "give Slurm's topology.conf, the output of ibnetdiscover, \
    or lines of a host and its switch";

#[derive(Clone, Default)]
pub(super) struct Switch {
    pub(super) name: String,
    /// Each host that is cabled to it, with the device if that is known.
    pub(super) hosts: Vec<(String, String)>,
    /// The switches beneath it, as indices.
    pub(super) children: Vec<usize>,
}

/// The first line of a table: its separator, and which columns have the host and the switch.
#[derive(Clone, Copy)]
struct Heading {
    separator: char,
    columns: [usize; 2],
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Slurm,
    Discovered,
    Columns,
}

#[derive(Default)]
struct Reader {
    switches: Vec<Switch>,
    /// By name, or in ibnetdiscover's output by GUID.
    numbers: HashMap<String, usize>,
    /// The switch whose ports ibnetdiscover is listing.
    current: Option<usize>,
    heading: Option<Heading>,
    cables: usize,
}

pub(super) fn switches(path: &str) -> Result<Vec<Switch>> {
    let (mut lines, mut reader) = (Lines::open(path)?, Reader::default());
    let (mut form, mut continued, mut title) = (None, String::new(), None);
    while let Some(line) = lines.read()? {
        let line = std::mem::take(&mut continued) + line.trim_end();
        if let Some(start) = line.strip_suffix('\\') {
            continued = start.into();
            continue;
        }
        let text = line.split('#').next().unwrap_or("").trim_matches(' ');
        let is_filler = |c: char| c == '"' || SEPARATORS.contains(&c);
        if text.chars().all(is_filler) || text.starts_with("sep=") {
            continue;
        }
        // What comes above a heading, or above the first line of another form, was a title.
        let shown = form_of(text).filter(|&it| it != Form::Columns || form.is_none());
        if form.is_none() && shown.is_some() {
            if title.take().is_some() || reader.cables > 0 {
                warn(lines.wrong("the topology begins here; the lines above are left out"));
            }
            (form, reader) = (shown, Reader::default());
        }
        let read = match form {
            Some(Form::Slurm) => reader.slurm(text),
            Some(Form::Discovered) => reader.discovered(line.trim_start()),
            _ => reader.columns(text),
        };
        match read.map_err(|why| lines.wrong(why).remedy(FORMS)) {
            Err(failure) if form.is_none() && reader.switches.len() < TITLE_LINES => {
                title = title.or(Some(failure));
            }
            Err(failure) => return Err(title.unwrap_or(failure)),
            Ok(()) => {}
        }
    }
    match title {
        Some(failure) => Err(failure),
        None if !continued.is_empty() => Err(lines.wrong("the last line ends in a backslash")),
        None if reader.cables == 0 => {
            Err(Failure::usage(format!("{path} puts no host on a switch")).remedy(FORMS))
        }
        None => Ok(reader.finish()),
    }
}

/// The form that a line proves, if any. Two columns are proved only by their heading.
fn form_of(text: &str) -> Option<Form> {
    let lower = text.to_ascii_lowercase();
    let key = lower.split_once('=').map(|(key, _)| key.trim_matches(['"', ' ', '\t']));
    let is_node =
        ["switch", "ca"].contains(&lower.split_whitespace().next()?) && lower.contains("\"s-");
    match key {
        Some("switchname" | "blockname" | "nodes") => Some(Form::Slurm),
        Some("vendid" | "devid" | "sysimgguid" | "switchguid" | "caguid") => Some(Form::Discovered),
        _ if is_node => Some(Form::Discovered),
        _ => Heading::of(text).map(|_| Form::Columns),
    }
}

/// A separator within quotation marks or a range is none. Only between spaces is no cell empty.
fn cells(text: &str, separator: char) -> Vec<&str> {
    let (mut is_quoted, mut is_range) = (false, false);
    let parts = |c: char| {
        is_quoted ^= c == '"';
        is_range = c == '[' || is_range && c != ']';
        c == separator && !is_quoted && !is_range
    };
    let cells = text.split(parts).map(|cell| cell.trim_matches(['"', '\'', ' ', '\t']));
    cells.filter(|cell| separator != ' ' || !cell.is_empty()).collect()
}

/// A line that has no heading above it. A comma may also be within a list of hosts.
fn two_cells(text: &str) -> Result<[&str; 2], String> {
    let mut found = Vec::new();
    for separator in ['\t', ';', '|', ' ', ','] {
        if found.len() < 2 {
            found = cells(text, separator).into_iter().map(|it| it.trim_matches(',')).collect();
            found.retain(|cell: &&str| !cell.is_empty());
        }
    }
    let count = found.len();
    found
        .try_into()
        .map_err(|_| format!("expected a host and its switch, but found {count} fields"))
}

impl Heading {
    fn of(text: &str) -> Option<Self> {
        let text = text.to_ascii_lowercase();
        let separator = SEPARATORS.into_iter().find(|&it| text.contains(it))?;
        let cells = cells(&text, separator);
        let column =
            |names: &[&str]| cells.iter().position(|it| names.contains(&&*it.replace(' ', "_")));
        Some(Self { separator, columns: [column(&HOST_HEADINGS)?, column(&SWITCH_HEADINGS)?] })
    }
}

fn names(list: &str) -> Result<Vec<String>, String> {
    let mut names = Vec::new();
    for word in words(list) {
        names.extend(expand(word)?);
    }
    Ok(names)
}

impl Reader {
    fn switch(&mut self, key: &str) -> Result<usize, String> {
        let at = *self.numbers.entry(key.to_lowercase()).or_insert(self.switches.len());
        if at == self.switches.len() {
            self.switches.push(Switch { name: key.into(), ..Switch::default() });
        }
        if at < MAX_SWITCHES {
            Ok(at)
        } else {
            Err(format!("a topology has at most {MAX_SWITCHES} switches"))
        }
    }

    fn cable(&mut self, switch: usize, hosts: Vec<String>, device: &str) -> Result<(), String> {
        self.cables += hosts.len();
        self.switches[switch].hosts.extend(hosts.into_iter().map(|host| (host, device.into())));
        if self.cables <= MAX_CABLES {
            Ok(())
        } else {
            Err(format!("a topology has at most {MAX_CABLES} cables"))
        }
    }

    fn slurm(&mut self, text: &str) -> Result<(), String> {
        let text = text.replace('"', "").split('=').map(str::trim).collect::<Vec<_>>().join("=");
        let mut switch = None;
        for setting in text.replace(", ", ",").split_whitespace() {
            let (key, value) =
                setting.split_once('=').ok_or_else(|| format!("'{setting}' is not KEY=VALUE"))?;
            match (&*key.to_ascii_lowercase(), switch) {
                _ if value.is_empty() || value.contains('=') => {
                    return Err(format!("{key} has no value"));
                }
                ("switchname" | "blockname", None) => switch = Some(self.switch(value)?),
                ("nodes", Some(at)) => self.cable(at, names(value)?, "")?,
                ("switches", Some(at)) => {
                    for name in names(value)? {
                        let child = self.switch(&name)?;
                        self.switches[at].children.push(child);
                    }
                }
                ("linkspeed" | "blocksizes", _) => {}
                _ => {
                    return Err(format!(
                        "'{key}' is out of place; expected SwitchName, then Nodes or Switches"
                    ));
                }
            }
        }
        Ok(())
    }

    /// A switch's ports name everything, so the adapters' own entries are passed over.
    fn discovered(&mut self, line: &str) -> Result<(), String> {
        let (text, comment) = line.split_once('#').unwrap_or((line, ""));
        let (node, description) = (text.split('"').nth(1), comment.split('"').nth(1));
        if !text.starts_with('[') {
            self.current = None;
            if text.starts_with("Switch") {
                let at = self.switch(node.ok_or("a Switch has no identifier")?)?;
                self.switches[at].name = switch_name(description.or(node).unwrap_or(""));
                self.current = Some(at);
            }
            return Ok(());
        }
        let node = node.ok_or("a port leads to no identifier")?;
        let mut described = description.unwrap_or("").split_whitespace();
        match (self.current, described.next()) {
            (Some(at), Some(host)) if node.starts_with("H-") => {
                // Only a description such as `gpu01 mlx5_0` says which device; `HCA-1` does not.
                let device = described.next().filter(|word| !word.starts_with("HCA-"));
                self.cable(at, vec![host.into()], device.unwrap_or(""))
            }
            _ => Ok(()),
        }
    }

    fn columns(&mut self, text: &str) -> Result<(), String> {
        if let Some(heading) = Heading::of(text) {
            self.heading = Some(heading);
            return Ok(());
        }
        let [hosts, switch] = match self.heading {
            Some(Heading { separator, columns }) => {
                let cells = cells(text, separator);
                columns.map(|at| cells.get(at).copied().unwrap_or(""))
            }
            None => two_cells(text)?,
        };
        if hosts.is_empty() || switch.is_empty() {
            return Err("the host or its switch is missing".into());
        }
        let at = self.switch(switch)?;
        self.cable(at, names(hosts)?, "")
    }

    /// Unmanaged switches all have their maker's description, so those are known by their GUIDs.
    fn finish(mut self) -> Vec<Switch> {
        let names: Vec<_> = self.switches.iter().map(|switch| switch.name.clone()).collect();
        for (key, &at) in &self.numbers {
            if names.iter().filter(|name| **name == names[at]).count() > 1 {
                self.switches[at].name = key.replacen("s-", "S-", 1);
            }
        }
        self.switches
    }
}

/// A managed switch calls itself `MF0;leaf1:MQM8700/U1`.
fn switch_name(description: &str) -> String {
    let managed = description.strip_prefix("MF0;").and_then(|rest| rest.split(':').next());
    managed.unwrap_or(description).trim().replace(' ', "_")
}
