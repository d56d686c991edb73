//! Runs that break: each ends, with the right status, and says why on both ends.

use harness::{Backend, Process, Rig, Signal, on};

use crate::measuring::{against_bare_server, both_fail, in_full};

/// A client and a server that are known to be moving messages.
fn running(rig: &Rig, client: &str) -> (Process, Process) {
    let (server, port) = rig.listen(client.split(' ').next().unwrap());
    let client = rig.connect(format!("{client} -D 600 --interval 0.1"), port);
    client.wait_for_record();
    (client, server)
}

on!(a_killed_peer_is_noticed_without_the_timeout: sim, rxe);
fn a_killed_peer_is_noticed_without_the_timeout(rig: &Rig) {
    for (tool, kill_server) in
        [("rdma-sendbw", true), ("rdma-writelat", true), ("rdma-writebw", false)]
    {
        let (client, server) = running(rig, &format!("{tool} --timeout 3600"));
        let (victim, survivor) = if kill_server { (server, client) } else { (client, server) };
        victim.signal(Signal::Kill);
        survivor.wait().exits(4).says("closed the control channel");
    }
}

on!(a_frozen_peer_is_noticed: sim, rxe_full);
fn a_frozen_peer_is_noticed(rig: &Rig) {
    for tool in ["rdma-sendbw", "rdma-writebw"] {
        let timeout = if rig.backend == Backend::Sim { 3 } else { 8 };
        let (client, server) = running(rig, &format!("{tool} --timeout {timeout}"));
        server.signal(Signal::Stop);
        let outcome = client.wait();
        let said = &outcome.exits(4).says(" posted, ").stderr;
        assert!(said.contains("has been silent for") || said.contains("does not answer"), "{said}");
        server.signal(Signal::Cont);
        server.wait().exits(4).says("this process was suspended");
    }
}

on!(a_cut_cable_ends_a_driver_that_retries_for_ever: rxe);
fn a_cut_cable_ends_a_driver_that_retries_for_ever(rig: &Rig) {
    // Installing netem refuses a few packets, and Soft-RoCE fails a queue pair for that.
    rig.netem("delay 0ms");
    let (client, server) = running(rig, "rdma-writebw -e -s 1k -t 2 --timeout 8");
    let beside = rig.a.spawn(format!(
        "rdma-sendbw -e -s 1k -t 2 -D 600 --interval 0.1 --timeout 8 --via {}",
        harness::quote(&rig.b.via())
    ));
    beside.wait_for_record();
    rig.cut_cable();
    client.wait().exits(4).says("cable");
    server.wait().exits(4).says("silent for 8s");
    // Either end may be the first to call it a stall. The report has the counts of both.
    let outcome = beside.wait();
    outcome.exits(4).says("stalled").says("in state RTS");
    outcome.says(": 0 posted, 0 completed").says(", 0 received");
}

on!(loss_and_reordering_verify_and_show_in_the_counters: rxe);
fn loss_and_reordering_verify_and_show_in_the_counters(rig: &Rig) {
    rig.netem("loss 1% delay 1ms reorder 1%");
    for tool in ["rdma-sendbw", "rdma-writebw"] {
        let outcome =
            rig.via(format!("{tool} --verify -n 400 -s 8k -t 16 --timeout 30 --format json"));
        let record = outcome.ok().says("counters moved").record();
        assert!(
            record.count("messages") == 400 && record.count("peer_sequence_errors") > 0,
            "{record:?}"
        );
    }
}

on!(a_slow_run_is_no_stall: sim);
fn a_slow_run_is_no_stall(rig: &mut Rig) {
    rig.a.profile("roce rate=0.004");
    // One message takes twice the timeout; then, so does the pause between two.
    assert_eq!(in_full(rig, "rdma-writebw -s 2M -n 1 --warmup 0 --timeout 2").count("messages"), 1);
    rig.a.profile("roce");
    assert_eq!(
        in_full(rig, "rdma-sendbw -s 500 -n 1 --warmup 0 --timeout 2 --rate-limit 0.000001")
            .count("messages"),
        1
    );
}

/// Runs `client` with `fault` on its end, and expects status 4 and `texts` on both.
#[track_caller]
fn breaks(rig: &mut Rig, fault: &str, client: &str, texts: &[&str]) {
    rig.a.fault(fault);
    both_fail(&against_bare_server(rig, &format!("{client} -s 300 -n 2000 --warmup 0")), 4, texts);
}

on!(a_stall_tells_a_lost_event_from_a_lost_completion: sim);
fn a_stall_tells_a_lost_event_from_a_lost_completion(rig: &mut Rig) {
    let line = "rdma-writebw --timeout 2 -t 1";
    let counts = [
        "stalled",
        " posted, ",
        "state RTS with 1 sends outstanding",
        "one more poll found nothing",
    ];
    breaks(rig, "lose-completion=20@10", line, &counts);
    rig.a.profile("roce delay=1ms");
    breaks(rig, "lose-event@10", &format!("{line} -e"), &["stalled", "an event was lost"]);
}

on!(a_verb_that_never_returns_is_named: sim);
fn a_verb_that_never_returns_is_named(rig: &mut Rig) {
    let line = "rdma-sendbw --timeout 2";
    breaks(rig, "hang=poll_cq@100", line, &["stalled", "stuck in ibv_poll_cq"]);
    breaks(rig, "hang=reg_mr", line, &["ibv_reg_mr has not returned"]);
    for (fault, options) in [("close_device", "--loopback -n 5"), ("open_device", "")] {
        rig.a.fault(&format!("hang={fault}"));
        rig.a
            .run(format!("rdma-sendbw --timeout 1 {options}"))
            .exits(4)
            .says(&format!("ibv_{fault} has not returned"));
    }
}

on!(a_receiver_that_posts_nothing_ends_endless_retries: sim);
fn a_receiver_that_posts_nothing_ends_endless_retries(rig: &mut Rig) {
    rig.b.fault("hang=post_recv@50");
    let outcomes = against_bare_server(rig, "rdma-sendbw -r 8 -s 300 -n 2000 --timeout 2");
    both_fail(&outcomes, 4, &["stalled", "stuck in ibv_post_recv", "counters moved: rnr"]);
}

on!(the_ledger_catches_each_lie: sim);
fn the_ledger_catches_each_lie(rig: &mut Rig) {
    let cases = [
        ("repeat-completion=50@10", "repeated a completion"),
        ("lose-completion=50@10", "out of order, or the one before it was lost"),
        ("reorder-completion@10", "out of order"),
        ("wrong-id=50@10", "completion"),
        ("poll-full=5@10", "returned 64 completions for"),
        ("unsignalled-completes@10", "unknown completion"),
    ];
    for (fault, cause) in cases {
        breaks(rig, fault, "rdma-writebw -t 8 -Q 2", &[cause, " posted, ", " completed, "]);
    }
}

on!(an_error_completion_is_explained: sim);
fn an_error_completion_is_explained(rig: &mut Rig) {
    let status = ["IBV_WC_REM_ACCESS_ERR", "refused the key", "0 received"];
    breaks(
        rig,
        "error-completion=10@1000",
        "rdma-writebw",
        &[&status[..], &["it came after"]].concat(),
    );
    breaks(
        rig,
        "error-completion=10",
        "rdma-writebw --no-check",
        &[&status[..], &["the first message"]].concat(),
    );
    breaks(rig, "error-completion=4@1000", "rdma-sendbw -b", &["IBV_WC_LOC_PROT_ERR"]);
}

on!(a_receiver_that_is_not_ready_is_explained: rxe);
fn a_receiver_that_is_not_ready_is_explained(rig: &Rig) {
    let outcomes = against_bare_server(rig, "rdma-sendbw -r 1 --rnr-retry 0 -n 5000 -s 64");
    both_fail(
        &outcomes,
        4,
        &["IBV_WC_RNR_RETRY_EXC_ERR", "no receive posted", "raise -r", " received"],
    );
}

on!(asynchronous_events_are_named: sim);
fn asynchronous_events_are_named(rig: &mut Rig) {
    for (fault, event) in
        [("port-down", "PORT_ERR"), ("device-fatal", "DEVICE_FATAL"), ("qp-fatal", "QP_FATAL")]
    {
        breaks(rig, &format!("{fault}@100"), "rdma-writebw", &[&format!("IBV_EVENT_{event}")]);
    }
    for kind in [20, 99] {
        rig.a.fault(&format!("async-event={kind}"));
        rig.via("rdma-writebw -D 0.3").ok().says(&format!("event of unknown type {kind}"));
    }
}

on!(a_queue_that_is_too_small_warns_and_its_overrun_is_called_one: sim, rxe);
fn a_queue_that_is_too_small_warns_and_its_overrun_is_called_one(rig: &Rig) {
    // In event mode the loop sleeps while completions pile up.
    let outcomes = against_bare_server(rig, "rdma-sendbw -b -e --cq-depth 1 -Q 1 -s 64 -D 600");
    both_fail(&outcomes, 4, &["--cq-depth 1 is below the 640", "a completion queue overran"]);
}

on!(a_slow_result_explains_itself: sim);
fn a_slow_result_explains_itself(rig: &mut Rig) {
    rig.a.fault("retransmit=10");
    rig.b.fault("pcie-slow");
    let (near, far) =
        rig.pair("rdma-writebw -D 0.3 -s 64 --format json", "rdma-writebw --format json");
    near.ok().says("this port's counters moved: sequence_errors").says("peer: the PCIe link");
    assert!(near.record().count("sequence_errors") > 0);
    assert_eq!(
        far.ok().record().count("peer_sequence_errors"),
        near.record().count("sequence_errors")
    );
}

on!(verifying_catches_a_flipped_bit_in_every_tool: sim);
fn verifying_catches_a_flipped_bit_in_every_tool(rig: &mut Rig) {
    rig.a.fault("flip-bit=20@10");
    rig.b.fault("flip-bit=20@10");
    for tool in crate::measuring::tools() {
        both_fail(
            &against_bare_server(rig, &format!("{tool} --verify -n 200 --warmup 0")),
            1,
            &["did not verify"],
        );
    }
}
