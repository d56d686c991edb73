//! Which words of one line are hosts, in what schedulers and inventories print.
//!
//! A line is read if it can have only one meaning. Otherwise it is refused, with the command that
//! prints the hosts alone.

use std::net::IpAddr;

use common::blame::hostlist::words;

use super::name::is_number;

/// What Slurm and PBS call a node's states.
const STATES: &str = "idle alloc allocated mix mixed down drain drained draining drng comp \
    completing resv reserved maint fail failg failing futr future inval invalid plnd planned \
    pow_dn pow_up powered_down powering_up powering_down boot reboot reboot_requested unk unknown \
    npc perfctrs block blocked cloud dynamic not_responding free offline busy job-busy \
    job-exclusive job-sharing resv-exclusive state-unknown stale provisioning maintenance";

/// What kubectl and LSF print in the column after a name, and nowhere else.
const SECOND_COLUMN: [&str; 9] = [
    "Ready",
    "NotReady",
    "Unknown",
    "ok",
    "closed",
    "unavail",
    "unreach",
    "closed_Full",
    "closed_Adm",
];

/// What `kubectl get pods` and `sinfo` print in other columns.
const OTHER_COLUMNS: [&str; 7] =
    ["Running", "Pending", "Completed", "<none>", "infinite", "up", "UNDEFINED"];

pub(super) const ONE_COLUMN: &str = "give the hosts alone, as with sinfo -h -o %N, \
    kubectl get pods -o name or awk '{ print $1 }'";

/// A line's words, and apart from them its settings, such as `slots=8`.
pub(super) struct Row<'a> {
    pub(super) words: Vec<&'a str>,
    settings: Vec<&'a str>,
}

/// The line without its comment and its quotes, and with each setting as one word.
pub(super) fn tidy(line: &str) -> String {
    let line = line.split('#').next().unwrap_or("");
    let mut parts = line.split('=');
    let mut tidy = parts.next().unwrap_or("").trim_end().to_owned();
    for part in parts.map(str::trim) {
        // A quoted value may hold spaces.
        let quote = part.chars().next().filter(|first| "\"'".contains(*first));
        let after = quote.and_then(|quote| part[1..].split_once(quote));
        tidy = tidy + "=" + &after.map_or(part.into(), |(_, rest)| format!("_{rest}"));
    }
    tidy.replace('"', " ").trim_end_matches(|c: char| c == ';' || c.is_whitespace()).to_owned()
}

impl<'a> Row<'a> {
    pub(super) fn split(line: &'a str) -> Result<Self, String> {
        let (mut found, mut settings, mut setting_end) = (Vec::new(), Vec::new(), 0);
        for word in words(line) {
            let at = word.as_ptr() as usize - line.as_ptr() as usize;
            // A value may be a list, as in `groups=a,b`.
            let goes_on = !settings.is_empty() && line[setting_end..at] == *",";
            match word.contains('=') {
                true if found.is_empty() => return Err(leading_setting(word)),
                false if !goes_on => found.push(word),
                _ => {
                    settings.push(word);
                    setting_end = at + word.len();
                }
            }
        }
        Ok(Self { words: found, settings })
    }

    /// The words that name hosts, if the line shows that the others do not. `None` if all may.
    pub(super) fn host_columns(&self) -> Result<Option<Vec<&'a str>>, String> {
        let [first, ref rest @ ..] = self.words[..] else { return Ok(None) };
        if let Some(refusal) = never_a_host(first) {
            return Err(refusal);
        }
        let [second, ..] = *rest else { return Ok(None) };
        let is_torques = self.settings.iter().any(|setting| setting.starts_with("np="));
        let is_pods = second.split_once('/').is_some_and(|(a, b)| is_number(a) && is_number(b));
        let is_grid_engines = is_number(second) && rest.get(1).is_some_and(|it| it.contains('@'));
        if is_torques
            || is_pods
            || is_grid_engines
            || SECOND_COLUMN.contains(&second)
            || rest.iter().all(|word| is_state(word))
        {
            return Ok(Some(vec![first]));
        }
        // LSF and some MPIs follow each name with its slots.
        if self.words.chunks(2).all(|it| matches!(it, [a, b] if !is_number(a) && is_number(b))) {
            return Ok(Some(self.words.iter().copied().step_by(2).collect()));
        }
        let describes = |word: &&&str| {
            is_state(word)
                || [&OTHER_COLUMNS[..], &SECOND_COLUMN].concat().contains(word)
                || is_number(word) != is_number(first)
        };
        match self.words.iter().find(describes) {
            Some(word) => Err(format!("'{word}' is from another column of a table; {ONE_COLUMN}")),
            None => Ok(None),
        }
    }

    /// Refuses a line that gives one host under two names.
    pub(super) fn check_aliases(&self) -> Result<(), String> {
        let is_address =
            |word: &str| word.split('%').next().is_some_and(|ip| ip.parse::<IpAddr>().is_ok());
        let extends =
            |long: &str, short| long.strip_prefix(short).is_some_and(|it| it.starts_with('.'));
        match self.words[..] {
            [a, b, ..] if is_address(a) != is_address(b) || extends(a, b) || extends(b, a) => {
                Err(format!(
                    "'{a}' and '{b}' may be one host, as in /etc/hosts; give each host once, \
                     on a line of its own, as with awk '{{ print $2 }}'"
                ))
            }
            _ => Ok(()),
        }
    }
}

/// Slurm adds a sign for a node's flags, or joins states with `+`.
fn is_state(word: &str) -> bool {
    let mut parts = word.trim_end_matches(['*', '~', '!', '%', '$', '@', '^', '-', '+']).split('+');
    parts.all(|part| STATES.split(' ').any(|state| state.eq_ignore_ascii_case(part)))
}

fn leading_setting(word: &str) -> String {
    let remedy = match word.split('=').next().unwrap_or("") {
        "NodeName" | "PartitionName" | "SwitchName" => "; sinfo -h -o %N gives the hosts",
        "state" | "Mom" => "; pbsnodes -a | grep '^[^ ]' gives the hosts",
        _ => "",
    };
    format!("'{word}' is a setting, and comes before any host{remedy}")
}

/// Why a line that begins with `word` holds no list of hosts.
fn never_a_host(word: &str) -> Option<String> {
    let why = match word {
        "---" | "all:" => "begins YAML; ansible -i FILE all --list-hosts gives the hosts",
        "n/a" | "(null)" => "is how Slurm says that there are no hosts",
        "rank" => "begins a line of a rank file; give the host file",
        "group_name" | "hostlist" => "is qconf's; qconf -shgrp_resolved @GROUP gives the hosts",
        _ if word.contains(".q@") => "is a queue on a host; cut -d@ -f2 gives the host",
        _ if word.ends_with(':') && !word.ends_with("::") => {
            "labels a line, as pdsh does; cut -d: -f1 gives the host"
        }
        _ => return None,
    };
    Some(format!("'{word}' {why}"))
}

/// The hosts in one word: PBS's `a/0+b/0*8`, LSF's `8*a:8*b`, Ansible's `a[01:04]`, or itself.
pub(super) fn unpack(word: &str) -> Vec<String> {
    fn pbs(part: &str) -> Option<&str> {
        let (name, slots) = part.split_once('/')?;
        let is_kind = ["pod", "pods", "po", "node", "nodes"].contains(&name);
        (!is_kind && slots.split(['*', '-']).all(is_number)).then_some(name)
    }
    fn lsf(part: &str) -> Option<&str> {
        part.split_once('*').filter(|(slots, _)| is_number(slots)).map(|(_, name)| name)
    }
    let packed: Option<Vec<_>> = word.split('+').map(pbs).collect();
    if let Some(names) = packed.or_else(|| word.split(':').map(lsf).collect()) {
        return names.into_iter().map(Into::into).collect();
    }
    let slurms_range = |part: &str| match part.split_once(']') {
        Some((range, rest))
            if range.split(':').all(is_number) && range.matches(':').count() == 1 =>
        {
            format!("{}]{rest}", range.replace(':', "-"))
        }
        _ => part.to_owned(),
    };
    vec![word.split('[').map(slurms_range).collect::<Vec<_>>().join("[")]
}
