//! rdma-counters round a command: the command's status, output and signals stay its own.

use std::fs;

use harness::{Rig, Signal, on};

on!(a_command_keeps_its_input_output_and_status: sim);
fn a_command_keeps_its_input_output_and_status(rig: &Rig) {
    let line = "rdma-counters --output-file ports -- sh -c 'cat; echo \"$0\"; exit 42' '-n 1'";
    assert_eq!(rig.a.command(line).input("in\n").run().exits(42).stdout, "in\n-n 1\n");
    assert_eq!(rig.a.run("cat ports").record().text("device"), "sim0:1");
    rig.a.run("rdma-counters -- sh -c 'kill -KILL $$'").exits(137).record();
    rig.a.run("rdma-counters -- ./missing").exits(3).says("cannot run './missing'");
}

on!(a_missed_bound_gives_1_unless_the_command_failed: sim);
fn a_missed_bound_gives_1_unless_the_command_failed(rig: &Rig) {
    let gate = "rdma-counters --max errors=0 --max flaps=0 --columns device --";
    rig.a.run(format!("{gate} true")).ok();
    for (count, file, column, ending, status) in [
        (1, "statistics/rx_errors", "errors", 0, 1),
        (2, "carrier_down_count", "flaps", 0, 1),
        (3, "ethtool/rx_discards_phy", "", 0, 0),
        (9, "statistics/rx_errors", "errors", 7, 7),
    ] {
        let job = format!("echo {count} >fabric/host1/class/net/simeth0/{file}; exit {ending}");
        let outcome = rig.a.run(format!("{gate} sh -c '{job}'"));
        assert_eq!(outcome.exits(status).stderr.contains("misses"), !column.is_empty());
        outcome.says(column);
    }
}

on!(with_an_interval_a_command_gets_several_records: sim);
fn with_an_interval_a_command_gets_several_records(rig: &Rig) {
    let job = "until [ $(wc -l <ports) -gt 3 ]; do sleep 0.01; done";
    rig.a.run(format!("rdma-counters --interval 10ms --output-file ports -- sh -c '{job}'")).ok();
    assert!(rig.a.run("cat ports").records().len() > 3);
}

on!(signals_reach_the_command_which_may_take_its_time: sim);
fn signals_reach_the_command_which_may_take_its_time(rig: &Rig) {
    for (signal, name, time) in
        [(Signal::Hup, "HUP", 0), (Signal::Int, "INT", 0), (Signal::Term, "TERM", 1)]
    {
        let job = format!(
            "trap \"sleep {time}; exit 9\" {name}; echo ready >&2; while :; do sleep 0.02; done"
        );
        let counters = rig.a.spawn(format!("rdma-counters -- sh -c '{job}'"));
        counters.wait_for("ready");
        counters.signal(signal);
        counters.wait().exits(9).record();
    }
    let counters = rig.a.spawn("rdma-counters -- sh -c 'echo ready >&2; exec sleep 600'");
    counters.wait_for("ready");
    counters.signal(Signal::Term);
    counters.wait().dies_of(Signal::Term).record();
    rig.a.wait_until_idle();
}

on!(a_command_under_nohup_still_ignores_a_hang_up: sim);
fn a_command_under_nohup_still_ignores_a_hang_up(rig: &Rig) {
    rig.a.run("nohup rdma-counters -- sh -c 'kill -HUP $$ $PPID; touch survived'").ok();
    assert!(fs::exists(rig.a.scratch().join("survived")).unwrap());
}
