//! Running a tool that needs no peer on every host at once.

use std::time::{Duration, Instant};

use common::blame::Obstacle;
use common::text;

use super::Fleet;
use super::wire::Kind;

/// Far more than any tool prints for one host.
const MAX_OUTPUT: usize = 16 << 20;

pub(crate) struct Answer {
    pub(crate) output: String,
    /// The tool's status and its standard error, or why it gave none.
    pub(crate) exit: Result<(i32, String), String>,
}

struct Errand {
    output: Vec<u8>,
    exit: Option<Result<(i32, String), String>>,
    heard: Instant,
}

/// Each host's answer, from a fleet of one rail. A tool that prints nothing for `limit` is killed.
pub(crate) fn run_everywhere(fleet: &mut Fleet, words: &[String], limit: Duration) -> Vec<Answer> {
    // The first word is a flow's device.
    let line = format!("'' {}", shell_words::join(words));
    let (first, mut errands) = (fleet.next_end, Vec::new());
    fleet.next_end += fleet.ports();
    for host in 0..fleet.ports() {
        fleet.send(host, Kind::Client, first + host, &line);
        errands.push(Errand { output: Vec::new(), exit: None, heard: Instant::now() });
    }
    while errands.iter().any(|errand| errand.exit.is_none()) && fleet.interrupted.is_none() {
        for message in fleet.listen() {
            let Some(errand) = message.id.checked_sub(first).and_then(|at| errands.get_mut(at))
            else {
                continue;
            };
            if message.kind == Kind::Exit {
                errand.exit.get_or_insert(Ok(message.exit()));
            } else if message.kind == Kind::Output && errand.output.len() < MAX_OUTPUT {
                errand.output.extend(message.body);
                errand.heard = Instant::now();
            }
        }
        for (host, errand) in errands.iter_mut().enumerate().filter(|(_, it)| it.exit.is_none()) {
            if let Some(why) = fleet.obstacle(host) {
                let prefix = Obstacle::Host.prefix(fleet.host(host), "");
                errand.exit = Some(Err(why.replacen(&prefix, "unreachable: ", 1)));
            } else if errand.heard.elapsed() > limit {
                fleet.send(host, Kind::Kill, first + host, "");
                errand.exit = Some(Err(format!(
                    "{} printed nothing for {limit:?}",
                    text::printable(&words[0])
                )));
            }
        }
    }
    let answer = |Errand { output, exit, .. }| Answer {
        output: String::from_utf8_lossy(&output).into_owned(),
        exit: exit.unwrap_or_else(|| Err("interrupted".into())),
    };
    errands.into_iter().map(answer).collect()
}
