//! The simulator's faults two at a time: a right result or a diagnosis, never a hang or a panic.
//!
//! A seed chooses each pair's tool, its ends and when the faults begin. A failure prints them.

use fastrand::Rng;
use harness::{Rig, on};

use crate::faults::{self, Run};
use crate::measuring::{in_parallel, tools};

fn random_run(random: &mut Rng, pair: [&String; 2], same_end: bool) -> Run {
    let tool = random.choice(Vec::from_iter(tools())).unwrap();
    let first_end = random.usize(..2);
    let second_end = if same_end { first_end } else { 1 - first_end };
    let mut at_ends = [Vec::new(), Vec::new()];
    for (fault, end) in pair.into_iter().zip([first_end, second_end]) {
        let mut fault = fault.clone();
        if !fault.contains('@') && random.u8(..4) == 0 {
            fault += &format!("@{}", random.u32(1..300));
        }
        // A crash at the client kills it, as it would any program.
        let end = if fault.starts_with("crash") { 1 } else { end };
        at_ends[end].push(fault);
    }
    let [at_client, at_server] = at_ends.map(|faults| faults.join(","));
    let spoils_data = faults::spoils_data(&at_client) || faults::spoils_data(&at_server);
    Run { tool, at_client, at_server, verify: spoils_data || random.bool() }
}

/// A run for every pair of faults, in a random order.
fn every_pair(seed: u64, same_end: bool) -> Vec<Run> {
    let (faults, mut random, mut runs) = (faults::all(), Rng::with_seed(seed), Vec::new());
    for (index, first) in faults.iter().enumerate() {
        for second in &faults[index + 1..] {
            runs.push(random_run(&mut random, [first, second], same_end));
        }
    }
    random.shuffle(&mut runs);
    runs
}

fn check(runs: &[Run]) {
    in_parallel(runs, |rig, run| _ = run.right_or_explained(rig));
}

on!(a_sample_of_pairs: sim);
fn a_sample_of_pairs(_: &Rig) {
    check(&every_pair(1, true)[..90]);
    check(&every_pair(4, false)[..30]);
}

on!(every_pair_at_one_end_and_many_at_two: sim_full);
fn every_pair_at_one_end_and_many_at_two(_: &Rig) {
    let mut runs = every_pair(2, true);
    runs.extend(every_pair(3, false).into_iter().take(600));
    check(&runs);
}

on!(an_event_on_a_channel_that_blocks_does_not_hang: sim);
fn an_event_on_a_channel_that_blocks_does_not_hang(_: &Rig) {
    let mut runs = Vec::new();
    for event in ["async-event=99", "port-down@50", "device-fatal@50", "qp-fatal@50"] {
        let pair = format!("{event},channel-blocks");
        for (at_client, at_server) in [(pair.clone(), String::new()), (String::new(), pair)] {
            runs.push(Run { tool: "rdma-sendbw", at_client, at_server, verify: false });
        }
    }
    check(&runs);
}

on!(a_poll_past_the_end_does_not_spoil_the_search_for_an_error: sim);
fn a_poll_past_the_end_does_not_spoil_the_search_for_an_error(_: &Rig) {
    let mut runs = Vec::new();
    for tool in tools() {
        for trouble in ["qp-fatal@212", "device-fatal@50", "lose-event"] {
            let at_client = format!("poll-past-end=1,{trouble}");
            runs.push(Run { tool, at_client, at_server: String::new(), verify: true });
        }
    }
    check(&runs);
}
