//! Which rails a run covers: none is left out, or swapped for another, without a word.

use std::collections::BTreeSet;

use harness::{Outcome, Rig, on};

use crate::mesh::mesh;
use crate::verdict::causes;

const QUICK: &str = "--min gbps=0 -- rdma-writebw -e -n 5 -s 1K";

/// The causes in a run's records, whose status must be the run's.
#[track_caller]
pub(crate) fn judged(rig: &Rig, run: &Outcome, options: &str) -> Vec<String> {
    let command = rig.a.command(format!("rdma-mesh --suspects --format json {options}"));
    let again = command.input(run.stdout.as_str()).run();
    assert_eq!(again.status, run.status);
    causes(&again)
}

fn devices_of(run: &Outcome, host: &str) -> Vec<String> {
    let own = run.records().into_iter().filter(|record| record.text("from") == host);
    Vec::from_iter(BTreeSet::from_iter(own.map(|record| record.text("from_device").to_owned())))
}

on!(a_host_whose_rail_is_down_takes_no_other: sim);
fn a_host_whose_rail_is_down_takes_no_other(rig: &mut Rig) {
    rig.a.profile("gpu-node; set host=3 device=sim1 state=down");
    let run = rig.a.run(format!("{} {QUICK}", mesh(rig, 4, "")));
    assert_eq!(judged(rig, &run, "--min gbps=0"), ["FAIL port n3 sim1:1 both"]);
    run.says("warning: leaving out 7 of the 8 rails").says("not covered: ").says("sim1:1 is down");
    let next = run.stderr.lines().find_map(|line| line.trim().strip_prefix("next: ")).unwrap();
    rig.a.shell(next).exits(1).says("FAIL n3 sim1:1: state: ");
}

on!(all_is_every_fast_rail_and_a_host_that_lacks_one_fails: sim);
fn all_is_every_fast_rail_and_a_host_that_lacks_one_fails(rig: &mut Rig) {
    let device =
        |name: &str, speed: u32| format!("device {name}; port speed={speed}; gid 0 v2 ipv4;");
    let profile = |names: &[&str]| {
        device("slow0", 25) + &String::from_iter(names.iter().map(|it| device(it, 400)))
    };
    rig.a.profile(&profile(&["sim1", "sim2", "sim3"]));
    let cases = format!(
        "n2) export RDMA_SIM_PROFILE='{}';; n3) export RDMA_SIM_PROFILE='{}';;",
        profile(&["sim1", "sim2"]),
        profile(&["other1", "other2", "other3"])
    );
    let run = rig.a.run(format!("{} -d all {QUICK}", mesh(rig, 4, &cases)));
    assert_eq!(judged(rig, &run, "--min gbps=0"), ["FAIL port n2 sim3:1 both"]);
    assert_eq!(devices_of(&run, "n1"), ["sim1:1", "sim2:1", "sim3:1"]);
    assert_eq!(devices_of(&run, "n3"), ["other1:1", "other2:1", "other3:1"]);
    run.says("on no rail (slow0:1)");
    let run = rig.a.run(format!("{} {QUICK}", mesh(rig, 4, &cases)));
    assert_eq!(devices_of(run.ok(), "n3"), ["other1:1"]);
}

const JOINED: &str = "device sim0; port; gid 0 v2 ipv4; device sim1; port; gid 0 v2 ipv4; \
    device sim2; port; gid 0 v2 ipv4";
/// Each rail speaks what no other does.
const APART: &str = "device sim0; port; gid 0 v2 ipv4; device sim1; port; gid 0 v1 ipv4; \
    device sim2; port link=infiniband";

on!(cross_rail_finds_a_fabric_whose_rails_do_not_meet: sim);
fn cross_rail_finds_a_fabric_whose_rails_do_not_meet(rig: &mut Rig) {
    let line = format!("{} -d all --cross-rail --retries 0 {QUICK}", mesh(rig, 2, ""));
    let run = rig.a.profile(JOINED).run(&line);
    let ends =
        |record: harness::Record| ["from_device", "to_device"].map(|it| record.text(it).to_owned());
    let met = BTreeSet::from_iter(run.ok().records().into_iter().map(ends));
    assert!(met.len() == 6 && met.iter().all(|[from, to]| from != to), "{met:?}");
    let run = rig.a.profile(APART).run(&line);
    assert_eq!(judged(rig, run.says("between unlike rails"), "--min gbps=0"), ["FAIL rail both"]);
}

on!(a_leaf_that_is_cut_off_is_not_given_up_port_by_port: sim_full);
fn a_leaf_that_is_cut_off_is_not_given_up_port_by_port(rig: &mut Rig) {
    rig.a.profile("device sim0; port; gid 0 v2 ipv4");
    let cases = "n2 | n5) export RDMA_SIM_PROFILE='device sim0; port; gid 0 v1 ipv4';;";
    let line = format!("{} --retries 0 {QUICK}", mesh(rig, 12, cases));
    let run = rig.a.command(line).limit(600).run();
    assert_eq!(judged(rig, &run, "--min gbps=0"), ["FAIL cut n[2,5] sim0:1 n[1,3-4,6-12] both"]);
}
