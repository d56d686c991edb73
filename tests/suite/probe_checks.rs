//! What the tests of every table of probes need: its names, its verdicts, and its faults.

use harness::{Host, Outcome, Rig};

/// A probe, a fault that it must catch, and the few words that show it failed for that reason.
pub(crate) type Catch = (&'static str, &'static str, &'static str);

/// The probes that gave `verdict`.
pub(crate) fn with(verdict: &str, outcome: &Outcome) -> Vec<String> {
    let records = outcome.records().into_iter().filter(|record| record.text("verdict") == verdict);
    records.map(|record| record.text("probe").to_owned()).collect()
}

pub(crate) fn listed(tool: &str) -> Vec<String> {
    Host::plain().run(format!("{tool} --list")).ok().stdout.lines().map(str::to_owned).collect()
}

/// Each fault makes its probe FAIL, and `catches` has every probe of `tool`, in the tool's order.
pub(crate) fn every_probe_catches(rig: &Rig, tool: &str, catches: &[Catch]) {
    let mut covered: Vec<_> = catches.iter().map(|(probe, ..)| *probe).collect();
    covered.dedup();
    assert_eq!(covered, listed(tool));
    let mut missed = Vec::new();
    // Most of the time goes in waiting for what never comes, so several run at once.
    for batch in catches.chunks(10) {
        let start = |(probe, fault, _): &Catch| {
            rig.a.clone().fault(fault).spawn(format!("{tool} {probe} --timeout 1"))
        };
        let processes: Vec<_> = batch.iter().map(start).collect();
        for (process, (probe, fault, words)) in processes.into_iter().zip(batch) {
            let outcome = process.wait();
            let is_caught = outcome.status.code() == Some(1)
                && outcome.record().text("verdict") == "FAIL"
                && format!(" {}", outcome.record().text("detail")).contains(words);
            if !is_caught {
                let (stdout, stderr) = (&outcome.stdout, &outcome.stderr);
                missed.push(format!("{probe} with {fault} lacks {words:?}:\n{stdout}{stderr}"));
            }
        }
    }
    assert!(missed.is_empty(), "{}", missed.join("\n"));
}
