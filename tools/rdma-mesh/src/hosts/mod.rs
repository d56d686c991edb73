//! Hosts, from lists and files as people keep them, and as schedulers print them.
//!
//! A word from another column must never become a host. So what can be read for certain is read, and
//! the rest is refused.

mod columns;
mod listing;
mod name;
mod row;

use std::collections::HashSet;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::time::Duration;

use common::blame::hostlist::{MAX_HOSTS, too_many};
use common::record::Lines;
use common::{Failure, Result, os, text};

use listing::Listing;
pub(crate) use name::Host;

const ALLOCATION: &str = "SLURM_JOB_NODELIST";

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
        hosts.list(list).map_err(|why| wrong("--hosts", why))?;
    }
    files.iter().try_for_each(|file| hosts.file(file))?;
    if lists.is_empty() && files.is_empty() {
        hosts.standard_input()?;
        if let Some(list) = std::env::var(ALLOCATION).ok().filter(|_| hosts.found.is_empty()) {
            hosts.list(&list).map_err(|why| wrong(ALLOCATION, why))?;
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

    fn list(&mut self, list: &str) -> Result<(), String> {
        let mut listing = Listing::new(list.trim().contains('\n'));
        list.lines().try_for_each(|line| self.add(listing.read(line)?))?;
        listing.finish()
    }

    fn file(&mut self, path: &str) -> Result<()> {
        let (mut lines, mut listing) = (Lines::open(path)?, Listing::new(true));
        while let Some(line) = lines.read()? {
            listing
                .read(&line)
                .and_then(|hosts| self.add(hosts))
                .map_err(|why| lines.wrong(why))?;
        }
        let source = if path == "-" { "standard input" } else { path };
        listing.finish().map_err(|why| Failure::usage(format!("{source}: {why}")))
    }

    fn add(&mut self, hosts: Vec<Host>) -> Result<(), String> {
        self.found.extend(hosts.into_iter().filter(|host| self.known.insert(host.key())));
        if self.found.len() > MAX_HOSTS { Err(too_many()) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn logins(line: &str) -> Result<String, String> {
        let mut hosts = Hosts::default();
        hosts.add(Listing::new(true).read(line)?)?;
        Ok(text::join(hosts.found.iter().map(|host| &host.login), " "))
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
        for line in
            ["a[2-1]", "a[1", "a 8 b", "Rack,Host", "192.0.2.1 a", "a[0-4096]", "a[1-99][1-99]"]
        {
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
