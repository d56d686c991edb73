//! Hosts, from lists and files as people keep them. A name holds nothing that a shell or a
//! launcher could take for an option or a command.

use std::collections::HashSet;
use std::io::{self, IsTerminal};
use std::net::{IpAddr, Ipv6Addr};
use std::os::fd::AsFd;
use std::time::Duration;

use common::blame::hostlist::{MAX_HOSTS, expand, too_many, words};
use common::record::Lines;
use common::{Failure, Result, os, text};

/// What sinfo, kubectl and spreadsheets write above a column of hosts.
const HEADINGS: [&str; 6] = ["host", "hosts", "hostname", "hostnames", "name", "nodelist"];
const ALLOCATION: &str = "SLURM_JOB_NODELIST";

#[derive(Clone, Debug)]
pub(crate) struct Host {
    /// What the launcher is given, perhaps with `user@`.
    pub(crate) login: String,
    pub(crate) name: String,
}

#[derive(Default)]
struct Hosts {
    found: Vec<Host>,
    known: HashSet<String>,
}

/// The hosts in the order given, each once. There must be `least` of them, which is 1 or 2.
pub(crate) fn gather(lists: &[String], files: &[String], least: usize) -> Result<Vec<Host>> {
    let mut hosts = Hosts::default();
    let wrong = |source: &str, why| Failure::usage(format!("{source}: {why}"));
    for list in lists {
        list.lines()
            .try_for_each(|line| hosts.line(line, false))
            .map_err(|why| wrong("--hosts", why))?;
    }
    files.iter().try_for_each(|file| hosts.file(file))?;
    if lists.is_empty() && files.is_empty() {
        hosts.standard_input()?;
        if let Some(list) = std::env::var(ALLOCATION).ok().filter(|_| hosts.found.is_empty()) {
            hosts.line(&list, false).map_err(|why| wrong(ALLOCATION, why))?;
        }
    }
    if hosts.found.len() < least {
        let needs =
            if least > 1 { "a mesh needs two hosts or more" } else { "an audit needs a host" };
        let cause = format!("{needs}, and has {}", hosts.found.len());
        let ways = "name them with --hosts or --host-file, pipe them in, or run in a Slurm job";
        return Err(Failure::usage(cause).remedy(ways));
    }
    Ok(hosts.found)
}

impl Hosts {
    fn standard_input(&mut self) -> Result<()> {
        if io::stdin().is_terminal() {
            return Ok(());
        }
        if !os::wait_readable(&[io::stdin().as_fd()], Duration::from_secs(2))[0] {
            text::say("waiting for hosts on standard input");
        }
        self.file("-")
    }

    fn file(&mut self, path: &str) -> Result<()> {
        let mut lines = Lines::open(path)?;
        while let Some(line) = lines.read()? {
            self.line(&line, true).map_err(|why| lines.wrong(why))?;
        }
        Ok(())
    }

    fn line(&mut self, line: &str, in_file: bool) -> Result<(), String> {
        let line = line.split('#').next().unwrap_or("").replace('"', " ");
        let line = line.split('=').map(str::trim).collect::<Vec<_>>().join("=");
        let mut words = words(line.trim_matches(|c: char| c == ';' || c.is_whitespace()));
        // Settings such as slots=8 follow a name.
        if let Some(first) = words.first().filter(|word| word.contains('=')) {
            return Err(format!("'{first}' is a setting, and comes before any host"));
        }
        words.retain(|word| !word.contains('='));
        let is_heading =
            |word: &&str| HEADINGS.iter().any(|known| known.eq_ignore_ascii_case(word));
        if in_file && self.found.is_empty() && words.iter().any(is_heading) {
            let table = || "this heads a table; give only its column of hosts, as with cut".into();
            return if words.len() == 1 { Ok(()) } else { Err(table()) };
        }
        if in_file {
            check_columns(&words)?;
        }
        words.into_iter().try_for_each(|word| expand(word)?.iter().try_for_each(|n| self.add(n)))
    }

    fn add(&mut self, word: &str) -> Result<(), String> {
        let (user, name) = word.split_at(word.rfind('@').map_or(0, |at| at + 1));
        let is_ipv6 = name.split('%').next().is_some_and(|ip| ip.parse::<Ipv6Addr>().is_ok());
        // MPICH writes the slots as name:8.
        let slots = name.split_once(':').filter(|(_, slots)| !is_ipv6 && is_number(slots));
        let name = slots.map_or(name, |(name, _)| name);
        let plain = |text: &str, also: &str| {
            text.starts_with(|c: char| c.is_ascii_alphanumeric() || "_:".contains(c))
                && text.chars().all(|c| c.is_ascii_alphanumeric() || also.contains(c))
        };
        let sound = plain(name, if is_ipv6 { "._-:%" } else { "._-/" }) && !name.contains("..");
        if !sound || !(user.is_empty() || plain(user, "._-@")) {
            return Err(format!(
                "'{word}' is not a host; a name has letters, digits and . _ - /, \
                 and starts with a letter or a digit"
            ));
        }
        if self.known.insert(name.trim_end_matches('.').to_ascii_lowercase()) {
            self.found.push(Host { login: format!("{user}{name}"), name: name.into() });
        }
        if self.found.len() > MAX_HOSTS { Err(too_many()) } else { Ok(()) }
    }
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Refuses the lines whose later words describe the first, and would be taken for more hosts.
fn check_columns(words: &[&str]) -> Result<(), String> {
    let is_address =
        |word: &str| word.split('%').next().is_some_and(|ip| ip.parse::<IpAddr>().is_ok());
    match *words {
        [name, count, ..] if is_number(count) && !is_number(name) => {
            Err(format!("'{count}' is not a host; write '{name} slots={count}', or the name alone"))
        }
        [one, other, ..] if is_address(one) != is_address(other) => Err(format!(
            "'{one}' and '{other}' may be one host, as in /etc/hosts; give each host once, \
             on a line of its own"
        )),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn logins(line: &str) -> Result<String, String> {
        let mut hosts = Hosts::default();
        hosts.line(line, true).map(|()| text::join(hosts.found.iter().map(|host| &host.login), " "))
    }

    #[test]
    fn lists_are_read_as_people_write_them() {
        for (line, expected) in [
            ("gpu[08-10,3],head", "gpu08 gpu09 gpu10 gpu3 head"),
            ("r[1-2]n[9-10].ib", "r1n9.ib r1n10.ib r2n9.ib r2n10.ib"),
            ("NODELIST", ""),
            ("a slots = 8 max_slots=8 # b", "a"),
            ("a:8, A, root@a,me@b;;", "a me@b"),
            ("\"pod/x\",\"y\",", "pod/x y"),
            ("2001:db8::8 fe80::1%eth0 192.0.2.1", "2001:db8::8 fe80::1%eth0 192.0.2.1"),
        ] {
            assert_eq!(logins(line).as_deref(), Ok(expected));
        }
        for line in [
            "a[2-1]",
            "a[1",
            "[workers]",
            "a 8",
            "Host,Rack",
            "192.0.2.1 a",
            "a[0-4096]",
            "a[1-99][1-99]",
        ] {
            assert!(logins(line).is_err(), "{line}");
        }
    }

    #[test]
    fn no_line_gives_a_name_that_a_shell_or_a_launcher_would_act_on() {
        let pieces: Vec<_> =
            "a|a|1|-|@|[1-2]|[|]|,| |;|$(|`|'|\"|=|:|%|*|/|..|\\|{}|&".split('|').collect();
        let mut accepted = 0;
        for seed in 0..50_000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let line: String =
                (0..random.usize(1..6)).map(|_| pieces[random.usize(..24)]).collect();
            for login in logins(&line).unwrap_or_default().split_whitespace() {
                let inert = |c: char| c.is_ascii_alphanumeric() || "._-/:%@".contains(c);
                assert!(login.chars().all(inert), "{line}");
                assert!(!login.starts_with(['-', '/', '.']), "{line}");
                accepted += 1;
            }
        }
        assert!(accepted > 1000);
    }
}
