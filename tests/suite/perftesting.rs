//! What the tests of standing in for perftest share.

use std::fs;
use std::os::unix::fs::symlink;

use harness::{Host, Outcome, Rig, binaries};

/// perftest's names, without `ib_`.
pub(crate) const TOOLS: [&str; 8] = [
    "write_bw",
    "send_bw",
    "read_bw",
    "atomic_bw",
    "write_lat",
    "send_lat",
    "read_lat",
    "atomic_lat",
];

/// `rdma-writebw` for `write_bw`.
pub(crate) fn our_name(tool: &str) -> String {
    format!("rdma-{}", tool.replace('_', ""))
}

/// Makes the links as `scripts/install` does, and gives their folder.
pub(crate) fn links(host: &Host) -> String {
    let folder = host.scratch().join("links");
    if fs::create_dir(&folder).is_ok() {
        for tool in TOOLS {
            symlink(binaries().join(our_name(tool)), folder.join(format!("ib_{tool}"))).unwrap();
        }
    }
    folder.display().to_string()
}

/// `line`, which begins with one of perftest's names, as a command that runs our link.
pub(crate) fn linked(host: &Host, line: &str) -> String {
    format!("{}/{line}", harness::quote(&links(host)))
}

/// The fields of each row of perftest's table.
pub(crate) fn rows(outcome: &Outcome) -> Vec<Vec<String>> {
    let is_row = |line: &&str| line.starts_with(' ') && line[1..].starts_with(char::is_numeric);
    let fields = |line: &str| line.split_whitespace().map(str::to_owned).collect();
    outcome.stdout.lines().filter(is_row).map(fields).collect()
}

/// The numbers in the table's only row.
#[track_caller]
pub(crate) fn row(outcome: &Outcome) -> Vec<f64> {
    let rows = rows(outcome.ok());
    assert_eq!(rows.len(), 1, "rows");
    rows[0].iter().map(|field| field.parse().unwrap()).collect()
}

/// Repeats a run that failed only because perftest could not calibrate its clock, as happens on a
/// loaded machine.
pub(crate) fn calibrated(mut run: impl FnMut() -> (Outcome, Outcome)) -> (Outcome, Outcome) {
    let is_spoilt = |(one, other): &(Outcome, Outcome)| {
        [one, other].iter().any(|end| end.stderr.contains("Correlation coefficient"))
            && !(one.status.success() && other.status.success())
    };
    (0..5).map(|_| run()).find(|ends| !is_spoilt(ends)).unwrap_or_else(run)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    Client,
    Server,
}

/// Runs our line in `role` against perftest's, and gives our outcome and then perftest's.
pub(crate) fn facing(rig: &Rig, role: Role, ours: &str, perftest: &str) -> (Outcome, Outcome) {
    calibrated(|| match role {
        Role::Client => rig.pair(ours, perftest),
        Role::Server => {
            let (perftest, ours) = rig.pair(perftest, ours);
            (ours, perftest)
        }
    })
}

/// Whether two figures agree but for rounding.
pub(crate) fn close(one: f64, other: f64, rounding: f64) -> bool {
    (one - other).abs() <= rounding + 2e-4 * one.abs()
}
