//! rdma-mesh under load, on leaves whose uplinks the simulator paces, and over time.

use std::fs;

use harness::{Outcome, Rig, on};

use crate::mesh::mesh;
use crate::mesh_coverage::judged;

/// Slow links and few messages, so that the flows keep their pace on a few busy processors. A
/// count makes flows that share a link end together, which a time that is extended does not.
const TOOL: &str = "rdma-writebw -e -s 1K -t 8 -n 25 --warmup 0";
const RATE: f64 = 0.002;

/// Leaves of `size` hosts. The second has uplinks for `weak` of its ports, and the others for all.
fn leaves(rig: &mut Rig, hosts: usize, size: usize, weak: f64) -> String {
    let (mut profile, mut topology) = (format!("roce rate={RATE}"), String::new());
    for (leaf, first) in (1..).zip((1..=hosts).step_by(size)) {
        let (last, ports) = (first + size - 1, if leaf == 2 { weak } else { size as f64 });
        profile += &format!("; leaf {first}-{last} uplinks={}", ports * RATE);
        topology += &format!("SwitchName=leaf{leaf} Nodes=n[{first}-{last}]\n");
    }
    rig.a.profile(&profile);
    fs::write(rig.a.scratch().join("topology.conf"), topology).unwrap();
    mesh(rig, hosts, "")
}

/// The simulator's links are paced far below the speed that they report, which draws a NOTE.
#[track_caller]
fn faults(rig: &Rig, run: &Outcome, options: &str) -> Vec<String> {
    let mut causes = judged(rig, run, options);
    causes.retain(|cause| cause.starts_with("FAIL"));
    causes
}

const JUDGING: &str = "--topology topology.conf --tolerance 50";

on!(pairs_name_the_weak_leaf_among_9_hosts: sim);
fn pairs_name_the_weak_leaf_among_9_hosts(rig: &mut Rig) {
    let mesh = leaves(rig, 9, 3, 0.25);
    let run = rig.a.command(format!("{mesh} {JUDGING} --retries 1 -- {TOOL}")).limit(300).run();
    assert_eq!(faults(rig, &run, JUDGING), ["FAIL cut n[4-6] sim0:1 n[1-3,7-9] leaf2 both"]);
}

// Any one flow, and any two, get their full rate, so the fault shows only under a round's load.
on!(pairs_name_the_weak_leaf_among_64_hosts: sim_full);
fn pairs_name_the_weak_leaf_among_64_hosts(rig: &mut Rig) {
    let mesh = leaves(rig, 64, 8, 2.0);
    let tool = TOOL.replace("25", "100");
    let run = rig.a.command(format!("{mesh} {JUDGING} -- {tool}")).limit(1800).run();
    assert_eq!(faults(rig, &run, JUDGING), ["FAIL cut n[9-16] sim0:1 n[1-8,17-64] leaf2 both"]);
    run.says("bad in 3 tries");
}

on!(a_bisection_finds_uplinks_that_fail_only_under_load: sim);
fn a_bisection_finds_uplinks_that_fail_only_under_load(rig: &mut Rig) {
    let mesh = leaves(rig, 16, 4, 1.0).replace("--hosts", "--hosts n16,n5,n1 --hosts");
    let tool = TOOL.replace("25", "80");
    let run = rig
        .a
        .command(format!("{mesh} {JUDGING} --pattern bisection --retries 1 -- {tool}"))
        .limit(300)
        .run();
    let [cut] = &faults(rig, &run, JUDGING)[..] else { panic!("one cause") };
    assert!(cut.starts_with("FAIL cut n[5-8] sim0:1 ") && cut.ends_with(" leaf2 both"), "{cut}");
    let (leaf, records) =
        (|name: &str| name[1..].parse::<u32>().unwrap().div_ceil(4), run.records());
    assert!(records[..8].iter().all(|it| leaf(it.text("from")) <= 2 && leaf(it.text("to")) > 2));
    let sum: f64 =
        records[..8].iter().map(|record| record.text("gbps").parse::<f64>().unwrap()).sum();
    let said = run.stderr.split("bisection across the leaves: ").nth(1).unwrap();
    assert!((said.split(' ').next().unwrap().parse::<f64>().unwrap() / sum - 1.0).abs() < 0.001);
    run.says("in 8 flows one way").says("of the ports' 800").says("bad in 2 tries");
}

on!(a_bisection_tells_a_bad_port_from_its_partner: sim);
fn a_bisection_tells_a_bad_port_from_its_partner(rig: &Rig) {
    let mesh = mesh(rig, 7, "n2) export RDMA_SIM_FAULT=fail=create_cq:EIO;;");
    let run = rig.a.run(format!("{mesh} --pattern bisection --min gbps=0 -- rdma-writebw -e -n 5"));
    assert_eq!(judged(rig, &run, "--min gbps=0"), ["FAIL port n2 sim0:1 both"]);
}

on!(all_to_all_runs_every_ordered_pair_at_once: sim);
fn all_to_all_runs_every_ordered_pair_at_once(rig: &mut Rig) {
    rig.a.profile(&format!("roce rate={RATE}"));
    let line = format!("{} --pattern all-to-all --min gbps=0 --format json", mesh(rig, 4, ""));
    let run = rig.a.run(format!("{line} -- {}", TOOL.replace("25", "60")));
    let records = run.ok().says("all-to-all: ").says("of the ports' 400").records();
    assert!(records.len() == 12 && records.iter().all(|record| record.count("round") == 1));
    // One after another, each would have had its port to itself.
    let sum: f64 = records.iter().map(|record| record.text("gbps").parse::<f64>().unwrap()).sum();
    assert!(sum < 9.0 * RATE, "{sum}");
}

on!(a_burn_in_names_a_port_that_failed_for_a_while: sim);
fn a_burn_in_names_a_port_that_failed_for_a_while(rig: &Rig) {
    // In a ring of four, n2 has four ends a pass. Those of the second pass lose their port.
    let flapping = "#!/bin/sh\n[ $RDMA_SIM_HOST = 2 ] && n=1 && until mkdir end$n 2>&-; do n=$((n + 1)); done\n\
        case $n in [5-8]) export RDMA_SIM_PROFILE='roce state=down';; esac\n\
        exec rdma-writebw \"$@\"";
    let copy = "cat >rdma-writebw; chmod +x rdma-writebw; cp $(command -v rdma-mesh) .";
    rig.a.command(format!("sh -c '{copy}'")).input(flapping).run().ok();
    let options = "--pattern ring --peer-path ./rdma-mesh --min gbps=0 --duration 1h";
    let run = rig.a.spawn(format!("{} {options} -- rdma-writebw -e -n 50 -s 1K", mesh(rig, 4, "")));
    let began = |pass: u32| rig.a.scratch().join(format!("end{}", 4 * pass - 3)).exists();
    harness::wait_until("three passes ended", std::time::Duration::from_secs(120), || began(4));
    run.signal(harness::Signal::Int);
    let run = run.wait();
    run.dies_of(harness::Signal::Int)
        .says("FAIL n2 sim0:1: fails in 1 of ")
        .says("passes (pass 2, from ");
    run.says("1 suspect in");
}

on!(a_burn_in_names_a_port_that_counted_errors: sim);
fn a_burn_in_names_a_port_that_counted_errors(rig: &Rig) {
    let mesh = mesh(rig, 3, "n3) export RDMA_SIM_FAULT=retransmit=2;;");
    let run = rig.a.run(format!("{mesh} --duration 0.5 --min gbps=0 -- rdma-writebw -e -n 50"));
    run.exits(1).says("1 suspect in").says("FAIL n3 sim0:1").says(" counted ");
}

on!(a_burn_in_ends_after_its_time_with_a_whole_pass: sim);
fn a_burn_in_ends_after_its_time_with_a_whole_pass(rig: &Rig) {
    let run = rig
        .a
        .run(format!("{} --duration 1 --min gbps=0 -- rdma-writebw -e -n 5", mesh(rig, 3, "")));
    let records = run.ok().records();
    let last = records.last().unwrap();
    assert_eq!(records.len() as u64, 6 * last.count("pass"));
    assert!(last.text("at_s").parse::<f64>().unwrap() > 0.9);
    assert_eq!(judged(rig, &run, "--min gbps=0"), [""; 0]);
}
