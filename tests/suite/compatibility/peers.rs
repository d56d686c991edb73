//! A release and today's tools as the two ends of one run, each way round.

use std::fs;
use std::path::PathBuf;

use harness::{Outcome, Release, Rig, binaries, on, quote};

use crate::measuring::{assert_same_figures, both_fail, in_parallel};

/// A client's command line, and the messages or samples in each of its records when given `-n 40`.
const RUNS: [(&str, &[u64]); 30] = [
    ("rdma-writebw", &[40]),
    ("rdma-writebw -s 64,4K,64K --verify", &[40, 40, 40]),
    ("rdma-writebw -b -q 2 --threads 2", &[160]),
    ("rdma-writebw --reversed -e --imm -m 1024", &[40]),
    ("rdma-writebw -c UC -s 200", &[40]),
    ("rdma-writebw -l 4 -Q 4 -t 16 --post-calls extended --no-check", &[40]),
    ("rdma-writebw -s 1K --rate-limit 1 --buffer-size 1M -S 2 --tclass 8", &[40]),
    ("rdma-sendbw", &[40]),
    ("rdma-sendbw -b --verify -s 100", &[80]),
    ("rdma-sendbw --use-srq -q 3 -r 256 -e", &[120]),
    ("rdma-sendbw -c UD -s 200 --verify", &[40]),
    ("rdma-sendbw -c UD -s 200 --mcg --mcg-qps 2", &[80]),
    ("rdma-sendbw -s 32 -I 64 --peer-gid-index 5", &[40]),
    ("rdma-readbw", &[40]),
    ("rdma-readbw -o 4 -b --verify", &[80]),
    ("rdma-readbw --reversed -e", &[40]),
    ("rdma-atomicbw --verify", &[40]),
    ("rdma-atomicbw -A cas -q 2 --verify", &[80]),
    ("rdma-writelat", &[40]),
    ("rdma-writelat -s 8,1K --verify", &[40, 40]),
    ("rdma-writelat -e --imm", &[40]),
    ("rdma-writelat -c UC", &[40]),
    ("rdma-sendlat", &[40]),
    ("rdma-sendlat -e --use-srq --verify", &[40]),
    ("rdma-sendlat -c UD -s 200", &[40]),
    ("rdma-sendlat --reversed", &[40]),
    ("rdma-readlat", &[40]),
    ("rdma-readlat -e --verify", &[40]),
    ("rdma-atomiclat", &[40]),
    ("rdma-atomiclat -A cas --verify", &[40]),
];

/// Runs whose records cannot be counted beforehand.
const OPEN_RUNS: [&str; 4] = [
    "rdma-writebw -e -D 0.2",
    "rdma-sendbw -e -D 0.3 --interval 0.1",
    "rdma-sendlat -e -D 0.3 --interval 0.1",
    "rdma-readlat -n 40 --histogram",
];

/// The folders of the tools at two ends. The near end is the client, or the mesh's controller.
struct Ends {
    near: PathBuf,
    far: PathBuf,
}

impl Ends {
    fn all() -> Vec<Ends> {
        let mut all = Vec::new();
        for release in Release::all() {
            all.push(Ends { near: release.binaries(), far: binaries().into() });
            all.push(Ends { near: binaries().into(), far: release.binaries() });
        }
        all
    }

    fn near(&self, line: &str) -> String {
        format!("{}/{line}", quote(self.near.to_str().unwrap()))
    }

    /// The peer's program for the tool that begins `line`.
    fn far(&self, line: &str) -> String {
        format!("{}/{}", quote(self.far.to_str().unwrap()), line.split(' ').next().unwrap())
    }

    fn over_tcp(&self, rig: &Rig, line: &str) -> (Outcome, Outcome) {
        rig.pair(self.near(line), self.far(line))
    }

    fn via(&self, rig: &Rig, line: &str) -> Outcome {
        rig.via(format!("{} --peer-path {}", self.near(line), self.far(line)))
    }
}

fn counts(outcome: &Outcome, line: &str) -> Vec<u64> {
    let column = if line.contains("bw") { "messages" } else { "samples" };
    outcome.ok().records().iter().map(|record| record.count(column)).collect()
}

on!(each_tool_measures_with_the_other_version: sim_full);
fn each_tool_measures_with_the_other_version(_: &Rig) {
    for ends in Ends::all() {
        in_parallel(&RUNS, |rig, (line, expected)| {
            let line = format!("{line} -n 40");
            let (client, server) = ends.over_tcp(rig, &line);
            assert_same_figures(&client, &server, &line);
            assert_eq!(counts(&client, &line), *expected, "{line}");
            assert_eq!(counts(&ends.via(rig, &line), &line), *expected, "{line} with --via");
        });
        in_parallel(&OPEN_RUNS, |rig, line| {
            let (client, server) = ends.over_tcp(rig, line);
            assert_same_figures(&client, &server, line);
            assert!(counts(&client, line).iter().sum::<u64>() > 0, "{line}");
        });
    }
}

on!(a_server_of_any_release_follows_repeats: sim_full);
fn a_server_of_any_release_follows_repeats(rig: &Rig) {
    for release in Release::all() {
        let ends = Ends { near: binaries().into(), far: release.binaries() };
        for line in ["rdma-writebw -n 40 --repeat 3", "rdma-sendlat -n 40 --repeat 3"] {
            let (client, server) = ends.over_tcp(rig, line);
            assert_eq!([counts(&client, line), counts(&server, line)], [[40; 3]; 2]);
        }
    }
}

on!(a_failure_crosses_the_channel: sim_full);
fn a_failure_crosses_the_channel(_: &Rig) {
    // A fault, a command line, and the status and the words that both ends must give.
    let cases = [
        ("fail=create_cq:EIO", "rdma-writebw", 3, "ibv_create_cq"),
        ("flip-bit=10@50", "rdma-sendbw -b --verify", 1, "byte"),
        ("fail=post_send:ENOMEM@50", "rdma-sendlat", 4, "Cannot allocate memory"),
    ];
    for ends in Ends::all() {
        for at_client in [true, false] {
            in_parallel(&cases, |rig, &(fault, line, status, words)| {
                let faulty = if at_client { &mut rig.a } else { &mut rig.b };
                faulty.fault(fault);
                let line = format!("{line} -n 200");
                both_fail(&ends.over_tcp(rig, &line), status, &[words, "remedy:"]);
                ends.via(rig, &line).exits(status).says(words);
            });
        }
        let rig = &Rig::new(harness::Backend::Sim);
        let wrong_tool = rig.pair(ends.near("rdma-readbw"), ends.far("rdma-sendbw"));
        both_fail(&wrong_tool, 3, &["the wrong tool"]);
    }
}

/// A mesh of four hosts. The first `far_hosts` run the far version, and the rest the controller's.
fn mesh(rig: &Rig, ends: &Ends, far_hosts: usize, tool: &str, fault_at_2: &str) -> Outcome {
    let (near, far) = (quote(ends.near.to_str().unwrap()), quote(ends.far.to_str().unwrap()));
    let launcher = format!(
        "export RDMA_SIM_HOST=$1; [ $1 = 2 ] && export RDMA_SIM_FAULT={fault_at_2}\n\
         tools={near}; [ $1 -le {far_hosts} ] && tools={far}\n\
         shift; PATH=$tools:$PATH exec \"$@\""
    );
    fs::write(rig.a.scratch().join("on"), launcher).unwrap();
    let speed = if tool.contains("lat") { "p50_us" } else { "gbps" };
    let options = format!("--hosts '[1-4]' --via 'sh on {{}}' --min {speed}=0");
    rig.a.run(ends.near(&format!("rdma-mesh {options} -- {tool} -e -n 40")))
}

on!(a_mesh_runs_with_agents_of_the_other_version: sim_full);
fn a_mesh_runs_with_agents_of_the_other_version(rig: &mut Rig) {
    for ends in Ends::all() {
        for far_hosts in [4, 2] {
            rig.a.profile("roce");
            for (tool, records) in [("rdma-writebw -s 64,4K", 24), ("rdma-sendlat", 12)] {
                let run = mesh(rig, &ends, far_hosts, tool, "");
                assert_eq!(counts(run.says("no suspect in 12 flows"), tool), vec![40; records]);
            }
            let corrupt = mesh(rig, &ends, far_hosts, "rdma-sendbw --verify", "flip-bit=10@20");
            corrupt.exits(1).says("1 suspect").says("FAIL 2 sim0:1, sending").says("bad data");
            let broken = mesh(rig, &ends, far_hosts, "rdma-readbw", "fail=create_cq:EIO");
            broken.exits(1).says("1 suspect").says("FAIL 2 sim0:1").says("ibv_create_cq");
            rig.a.profile("roce; set host=2 state=down");
            let down = mesh(rig, &ends, far_hosts, "rdma-writebw", "");
            down.exits(1).says("1 suspect").says("FAIL 2: unusable").says("sim0:1 is down");
            rig.a.wait_until_idle();
        }
    }
}
