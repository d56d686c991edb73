//! What the probing tools share: child processes, ports, reports and exit statuses.

use harness::{Host, Outcome, Rig, Signal, on};

fn column(outcome: &Outcome, name: &str) -> Vec<String> {
    outcome.records().iter().map(|record| record.text(name).to_owned()).collect()
}

on!(a_hang_or_a_crash_costs_one_verdict: sim);
fn a_hang_or_a_crash_costs_one_verdict(rig: &mut Rig) {
    for (fault, detail) in [
        ("hang=destroy_srq", "hung: ibv_destroy_srq did not return in 1s"),
        ("crash=create_srq", "crashed with SIGSEGV in ibv_create_srq"),
    ] {
        let outcome = rig.a.fault(fault).run("rdma-cqprobe srq-overflow rq-overflow --timeout 1");
        assert_eq!(column(outcome.exits(1).prints(detail), "verdict"), ["FAIL", "PASS"]);
        rig.a.wait_until_idle();
    }
    let opening = rig.a.fault("hang=open_device").run("rdma-cqprobe --timeout 1");
    opening.exits(3).says("ibv_open_device did not return");
}

on!(trouble_is_never_a_fail: sim);
fn trouble_is_never_a_fail(rig: &mut Rig) {
    let no_memory = rig.a.fault("fail=create_srq:ENOMEM").run("rdma-cqprobe srq-overflow flush");
    assert_eq!(column(no_memory.exits(3).says("remedy:"), "verdict"), ["SKIP", "PASS"]);
    let down = rig.a.fault("port-down@100").run("rdma-cqprobe poll-count --timeout 1");
    assert_eq!(column(down.exits(4).says("the port went down"), "verdict"), ["SKIP"]);
    let no_path = rig.a.fault("cable-cut").run("rdma-cqprobe -x 3 --timeout 0.2 --format json");
    assert!(no_path.exits(3).record().text("error").contains("did not arrive"));
    let lacking = rig.a.fault("").profile("tiny").run("rdma-cqprobe srq-overflow");
    lacking.exits(3).says("every probe was skipped");
}

on!(ports_and_gids_are_chosen: sim);
fn ports_and_gids_are_chosen(rig: &mut Rig) {
    let line = "rdma-cqprobe flush --format json";
    assert_eq!(column(rig.a.fault("dead-gid=3").run(line).ok(), "gid_index"), ["5"]);
    rig.a.fault("").profile("multi-port");
    assert_eq!(column(rig.a.run(line).ok(), "device"), ["sim0:2", "sim1:1"]);
    assert_eq!(
        column(rig.a.run(format!("{line} -d simeth2,sim0")).ok(), "device"),
        ["sim1:1", "sim0:2"]
    );
    assert_eq!(column(rig.a.run(format!("{line} -d sim0 -x 4")).ok(), "gid_index"), ["4"]);
    rig.a.run(format!("{line} -d sim1 -x 4")).exits(3).says("sim1:1 has no such GID");
    rig.a.run(format!("{line} -d sim0:1")).exits(3).says("sim0:1 is down");
    rig.a.profile("infiniband").run(format!("{line} -x 0")).ok();
}

on!(the_other_queue_pair_may_be_on_another_port: sim);
fn the_other_queue_pair_may_be_on_another_port(rig: &mut Rig) {
    let sent = |rig: &Rig, device: &str| {
        let counter = format!("class/infiniband/{device}/ports/1/counters/port_xmit_packets");
        let file = format!("$RDMA_SIM_FABRIC/host$RDMA_SIM_HOST/{counter}");
        rig.a.shell(format!("cat {file}")).ok().stdout.trim().parse::<u64>().unwrap()
    };
    let port = "port; gid 0 v2 ipv6; gid 1 v2 ipv4";
    rig.a.profile(&format!("roce; device small max_qp_wr=64 max_inline=0 extended=no; {port}"));
    for tool in ["rdma-cqprobe", "rdma-inline-probe"] {
        let outcome = rig.a.run(format!("{tool} --peer-dev small --format json"));
        assert!(column(outcome.ok(), "device").iter().all(|port| port == "sim0:1"));
        assert!(column(&outcome, "peer_device").iter().all(|port| port == "small:1"));
        assert!(!outcome.stdout.contains("SKIP"));
    }
    assert!(sent(rig, "small") > 0);

    let line = "rdma-cqprobe flush --timeout 0.2 --peer-dev";
    rig.a.profile("roce").run(format!("{line} sim0")).exits(3).says("no other active roce port");
    rig.a.run(format!("{line} sim0 -d sim0")).ok();
    rig.a.profile("roce; device cut; port; gid 0 v2 ipv4 dead=yes");
    rig.a.run(format!("{line} cut -x 3")).exits(3).says("to cut:1 did not arrive");
    rig.a.profile("roce; device ib; port link=infiniband; port link=infiniband");
    rig.a.run(format!("{line} ib")).exits(2).says("use one of ib:1, ib:2");
    rig.a.run(format!("{line} ib:2 -d sim0")).exits(3).says("ib:2 is infiniband, but sim0:1");
    rig.a.run(format!("{line} ib:2")).ok().prints("ib:1");
}

on!(tap_has_a_line_for_every_probe: sim);
fn tap_has_a_line_for_every_probe(rig: &mut Rig) {
    let line = "rdma-cqprobe flush srq-overflow sq-overflow --format tap";
    let outcome = rig.a.profile("tiny").fault("bad-wr").run(line);
    let lines: Vec<_> = outcome.exits(1).stdout.lines().filter(|it| !it.starts_with('#')).collect();
    let skipped = "ok 2 sim0:1 srq-overflow # SKIP the device has no shared receive queues";
    let failed = "not ok 3 sim0:1 sq-overflow";
    assert_eq!(lines, ["TAP version 13", "1..3", "ok 1 sim0:1 flush", skipped, failed]);
    outcome.prints("# FAIL: ").prints("# rerun: rdma-cqprobe sq-overflow -d sim0:1\n");
    let no_path =
        rig.a.profile("roce").fault("cable-cut").run(format!("{line} -x 3 --timeout 0.2"));
    no_path.exits(3).prints("ok 3 sim0:1 sq-overflow # SKIP could not run").prints("\nBail out! ");
    rig.a.run(format!("{line} --columns probe")).exits(2).says("does not apply to --format tap");
}

on!(a_fail_gives_the_command_that_shows_it_again: sim);
fn a_fail_gives_the_command_that_shows_it_again(rig: &mut Rig) {
    for (fault, line, rerun) in [
        (
            "bad-wr",
            "rdma-cqprobe flush sq-overflow -t 5 --outstanding 3 -x 3 -D 10ms",
            "rdma-cqprobe sq-overflow --tx-depth 5 -D 0.01 -d sim0:1 -x 3",
        ),
        (
            "inline-corrupt",
            "rdma-inline-probe -s 70 --timeout 2",
            "rdma-inline-probe -c UC --op write -s 70 -d sim0:1 --timeout 2",
        ),
    ] {
        rig.a.fault(fault).run(line).exits(1).says(&format!("rerun a FAIL with: {rerun}\n"));
        assert_eq!(rig.a.run(rerun).exits(1).record().text("verdict"), "FAIL");
    }
}

on!(verbose_is_enough_for_a_bug_report: sim);
fn verbose_is_enough_for_a_bug_report(rig: &mut Rig) {
    let outcome = rig
        .a
        .profile("roce firmware=2.7.626")
        .run("rdma-inline-probe -v -c RC --op write -I 64 -s 60");
    outcome.ok().says("firmware 2.7.626").says("Linux ").says("libibverbs.so.1.");
    outcome.says("ibv_create_qp(RC, 100 sends, 100 receives, 1 SGEs, 64 inline bytes)");
    outcome.says("write of 60 bytes in 3 SGEs, signalled, inline, immediate)").says("not shown:");
    assert_eq!(outcome.record().text("verdict"), "PASS");
}

on!(an_interrupted_soak_prints_what_it_has: sim);
fn an_interrupted_soak_prints_what_it_has(rig: &Rig) {
    for signal in [Signal::Int, Signal::Term] {
        let soak = rig.a.spawn("rdma-cqprobe event-ack -D 1h -v");
        let second_run = || soak.stderr().matches("ibv_create_comp_channel").count() > 1;
        harness::wait_until("a second run began", std::time::Duration::from_secs(60), second_run);
        soak.signal(signal);
        assert_eq!(
            soak.wait().dies_of(signal).prints("no FAIL in").record().text("verdict"),
            "PASS"
        );
    }
    rig.a.run("rdma-cqprobe flush -D 50ms").ok().prints("no FAIL in");
}

on!(a_stuck_probe_dies_with_the_tool: sim);
fn a_stuck_probe_dies_with_the_tool(rig: &mut Rig) {
    let tool = rig.a.fault("hang=create_srq").spawn("rdma-cqprobe srq-overflow -v --timeout 1h");
    tool.wait_for("ibv_create_srq(");
    tool.signal(Signal::Kill);
    tool.wait().dies_of(Signal::Kill);
    rig.a.wait_until_idle();
}

on!(a_suspended_run_does_not_fail: sim);
fn a_suspended_run_does_not_fail(rig: &Rig) {
    let tool = rig.a.spawn("rdma-cqprobe poll-count -v --timeout 1 -D 1");
    tool.wait_for("ibv_post_send(");
    tool.signal(Signal::Stop);
    std::thread::sleep(std::time::Duration::from_millis(1500));
    tool.signal(Signal::Cont);
    tool.wait().ok();
}

on!(git_bisect_finds_the_commit_that_broke_a_probe: debian);
fn git_bisect_finds_the_commit_that_broke_a_probe(rig: &Rig) {
    // Each commit is a driver, and the third cannot be judged.
    let script = r#"set -e; mkdir driver; cd driver; git init -q
        for fault in '' '' no-device '' poll-full poll-full; do
            echo "$fault" >fault; git add fault
            git -c user.name=test -c user.email=test@localhost commit -q --allow-empty -m "$((++n))"
        done
        git bisect start HEAD HEAD~5
        git bisect run sh -c 'RDMA_SIM_FAULT=$(cat fault) rdma-cqprobe poll-count
            status=$?; [ $status -le 1 ] && exit $status; exit 125'
        git log -1 --format='broken by %s' refs/bisect/bad"#;
    rig.a.shell(script).ok().prints("broken by 5");
}

on!(verdicts_are_the_same_over_twenty_runs: sim_full, rxe_full, siw_full);
fn verdicts_are_the_same_over_twenty_runs(rig: &Rig) {
    let verdicts = |host: &Host, run| {
        ["rdma-cqprobe", "rdma-inline-probe", "rdma-qpprobe"].map(|tool| {
            let outcome = host.command(tool).limit(600).run();
            eprintln!("run {run} of {tool}: {} in {:.1?}", outcome.status, outcome.elapsed);
            column(&outcome, "verdict")
        })
    };
    let first = verdicts(&rig.a, 1);
    // On Soft-RoCE the inline probe has a FAIL in every row.
    let is_decided = |verdict: &String| ["PASS", "FAIL"].contains(&verdict.as_str());
    assert!(first.iter().all(|verdicts| verdicts.iter().any(is_decided)));
    let repeat = |host, runs: std::ops::RangeInclusive<u32>| {
        runs.for_each(|run| assert_eq!(verdicts(host, run), first, "run {run}"));
    };
    // Each guest has a processor of its own.
    std::thread::scope(|scope| {
        scope.spawn(|| repeat(&rig.b, 11..=20));
        repeat(&rig.a, 2..=10);
    });
}
