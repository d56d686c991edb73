//! The simulator's faults two at a time: a right result or a diagnosis, never a hang or a panic.
//!
//! A seed chooses the tool, the two faults, their ends and when they begin. A failure prints them.

use std::ops::Range;

use harness::{Rig, on};

use crate::faults::{self, Run};
use crate::measuring::{in_parallel, tools};

fn random_run(seed: u64, faults: &[String]) -> Run {
    let mut random = fastrand::Rng::with_seed(seed);
    let tool = random.choice(Vec::from_iter(tools())).unwrap();
    // Faults that share a process have the more ways to meet, so most pairs do.
    let first_end = random.usize(..2);
    let second_end = if random.u8(..4) == 0 { 1 - first_end } else { first_end };
    let mut at_ends = [Vec::new(), Vec::new()];
    for end in [first_end, second_end] {
        let mut fault = random.choice(faults).unwrap().clone();
        if !fault.contains('@') && random.u8(..3) == 0 {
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

fn check_seeds(seeds: Range<u64>) {
    let faults = faults::all();
    let runs = Vec::from_iter(seeds.map(|seed| random_run(seed, &faults)));
    in_parallel(&runs, |rig, run| _ = run.right_or_explained(rig));
}

on!(a_sample_of_pairs: sim);
fn a_sample_of_pairs(_: &Rig) {
    check_seeds(0..120);
}

on!(many_pairs: sim_full);
fn many_pairs(_: &Rig) {
    check_seeds(120..4000);
}

on!(an_event_on_a_channel_that_blocks_does_not_hang: sim);
fn an_event_on_a_channel_that_blocks_does_not_hang(_: &Rig) {
    const PAIR: &str = "async-event=99,channel-blocks";
    in_parallel(&[(PAIR, ""), ("", PAIR)], |rig, &(at_client, at_server)| {
        let (at_client, at_server) = (at_client.into(), at_server.into());
        Run { tool: "rdma-sendbw", at_client, at_server, verify: false }.right_or_explained(rig);
    });
}
