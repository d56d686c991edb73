//! What the tests of the simulator's faults share: the list of faults, and one run under them.

use harness::{Outcome, Rig, repository};

const MESSAGES: u64 = 400;

/// The generic faults spelled out, and some others delayed until the path has been chosen.
const IN_MID_RUN: [&str; 9] = [
    "fail=post_send:ENOMEM@50",
    "fail=poll_cq:EIO@50",
    "hang=post_send@50",
    "crash=poll_cq@50",
    "port-down@50",
    "device-fatal@50",
    "qp-fatal@50",
    "error-completion=21@50",
    "cable-cut@50",
];

/// The faults that the simulator's manual lists, and those above.
pub(crate) fn all() -> Vec<String> {
    let manual = std::fs::read_to_string(repository().join("tests/sim/README.md")).unwrap();
    let section = manual.split("\n## ").find(|section| section.starts_with("Faults")).unwrap();
    let rows = section.lines().filter(|line| line.starts_with("| `"));
    let names = rows.flat_map(|row| row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2));
    let mut faults: Vec<_> =
        names.filter(|name| !name.contains("VERB")).map(str::to_owned).collect();
    assert!(faults.len() > 60);
    faults.extend(IN_MID_RUN.map(String::from));
    faults
}

pub(crate) fn spoils_data(faults: &str) -> bool {
    faults.contains("flip-bit") || faults.contains("inline-")
}

/// A tool, and the faults at each of its ends.
#[derive(Debug)]
pub(crate) struct Run {
    pub(crate) tool: &'static str,
    pub(crate) at_client: String,
    pub(crate) at_server: String,
    /// Without --verify the loops take their short cuts, which must be as hard to fool.
    pub(crate) verify: bool,
}

impl Run {
    /// Runs it, and sees that it ended with the right count or with a diagnosis, and left nothing.
    #[track_caller]
    pub(crate) fn right_or_explained(&self, rig: &mut Rig) -> Outcome {
        rig.b.fault(&self.at_server);
        // On the command line, so that the report of a hang shows the faults of both ends.
        let outcome =
            rig.via(format!("env RDMA_SIM_FAULT={} {}", self.at_client, self.command_line()));
        // The peer shares standard error, and its panic would otherwise pass for a lost peer.
        assert!(!outcome.stderr.contains("panicked"), "{self:?}");
        let measured = match outcome.status.code() {
            Some(0) => true,
            Some(1 | 3 | 4) => {
                assert!(outcome.stderr.contains("remedy:"), "{self:?}");
                // The queues are freed after the record has been printed.
                outcome.stderr.contains("freeing the queues: ibv_destroy_cq has not returned")
            }
            _ => panic!("{self:?}: {}", outcome.status),
        };
        if measured {
            let counted = if self.tool.ends_with("bw") { "messages" } else { "samples" };
            assert_eq!(outcome.record().count(counted), MESSAGES, "{self:?}");
        } else {
            assert_eq!(outcome.stdout, "", "{self:?}");
        }
        rig.a.wait_until_idle();
        outcome
    }

    fn command_line(&self) -> String {
        let mut line = format!("{} -n {MESSAGES} --timeout 1 --connect-timeout 3", self.tool);
        if !self.tool.contains("atomic") {
            line += " -s 100";
        }
        let faults = format!("{},{}", self.at_client, self.at_server);
        if ["event", "channel", "ack"].iter().any(|word| faults.contains(word)) {
            line += if self.tool == "rdma-writelat" { " -e --imm" } else { " -e" };
        }
        if self.verify {
            line += " --verify";
        }
        line
    }
}
