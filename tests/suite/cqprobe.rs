//! rdma-cqprobe: each probe on healthy devices, on simulated faults and on real drivers.

use harness::{Backend, Host, Outcome, Rig, on};

/// The probes that gave `verdict`.
fn with(verdict: &str, outcome: &Outcome) -> Vec<String> {
    let records = outcome.records().into_iter().filter(|record| record.text("verdict") == verdict);
    records.map(|record| record.text("probe").to_owned()).collect()
}

fn listed() -> Vec<String> {
    Host::plain().run("rdma-cqprobe --list").ok().stdout.lines().map(str::to_owned).collect()
}

on!(a_healthy_device_passes_every_listed_probe: sim);
fn a_healthy_device_passes_every_listed_probe(rig: &mut Rig) {
    for (profile, skipped) in [("roce", ""), ("infiniband", ""), ("tiny", "srq-overflow")] {
        let outcome = rig.a.profile(profile).run("rdma-cqprobe");
        assert_eq!(outcome.ok().records()[0].columns(), ["device", "probe", "verdict", "detail"]);
        assert_eq!(with("SKIP", &outcome).concat(), skipped);
        assert_eq!(with("NOTE", &outcome), ["post-cost"]);
        let mut others = listed();
        others.retain(|probe| probe != "post-cost" && probe != skipped);
        assert_eq!(with("PASS", &outcome), others);
        assert_eq!(outcome.stdout.contains("likewise with ibv_start_poll"), profile != "tiny");
    }
}

/// A probe, a fault that it must catch, and what it must say.
const CATCHES: [(&str, &str, &str); 40] = [
    ("capacity", "cq-small", "it overran"),
    ("overrun", "overrun-silent", "16 of 64 completions came back, and no IBV_EVENT_CQ_ERR"),
    ("duplex", "cq-small", "159 into a CQ of 159: it overran"),
    ("duplex", "overrun-silent", "31 of 159 completions came back"),
    ("poll-count", "poll-past-end", "1 past the end of the array"),
    ("poll-count", "lose-completion", "wr_id 300 never did"),
    ("poll-count", "repeat-completion", "wr_id 300 completed"),
    ("poll-count", "wrong-id", "expected only 297 to 300"),
    ("poll-count", "poll-full@9000", "ibv_poll_cq passes, but with ibv_start_poll"),
    ("poll-empty", "poll-negative", "returned -5"),
    ("poll-empty", "poll-blocks", "hung: ibv_poll_cq did not return"),
    ("poll-order", "reorder-completion", "posted before it"),
    ("poll-order", "wrong-length", "byte_len 9; expected 8"),
    ("poll-order", "flip-bit", "holds message"),
    ("sq-overflow", "sq-overwrite", "took 96 of 96 requests: 16 of 96"),
    ("sq-overflow", "bad-wr", "bad_wr at 1, in a queue of 16"),
    ("sq-overflow", "queue-short", "bad_wr at 16, in a queue of 16"),
    ("rq-overflow", "bad-wr", "bad_wr at 1,"),
    ("rq-overflow", "rq-overwrite", "sending to receive 17"),
    ("srq-overflow", "srq-overwrite", "sending to receive 17"),
    ("unsignalled", "unsignalled-completes", "wr_id 1 completed"),
    ("unsignalled", "slots-leak", "round 2 of 16 writes"),
    ("post-cost", "crash=post_recv", "crashed with SIGSEGV in ibv_post_recv"),
    ("rnr-forever", "rnr-gives-up", "IBV_WC_RNR_RETRY_EXC_ERR"),
    ("rnr-forever", "rnr-no-resend", "once receives were posted: 0 of 100"),
    ("rnr-limit", "rnr-limit-ignored", "0 of 100 requests completed"),
    ("retry-limit", "retry-limit-ignored", "0 of 100 writes completed"),
    ("flush", "no-flush", "0 of 32 requests completed"),
    ("flush", "no-flush-unsignalled", "24 of 32 requests completed"),
    ("flush", "no-flush-late", "neither a refusal nor a completion"),
    ("event-once", "lose-event", "armed once gave 0 events"),
    ("event-once", "double-event", "armed once gave 2 events"),
    ("event-once", "unarmed-event", "never armed gave"),
    ("event-race", "lose-event", "gave no event"),
    ("event-nonblock", "channel-blocks", "O_NONBLOCK: hung"),
    ("event-nonblock", "lose-event", "poll(2) showed 0 events"),
    ("event-solicited", "solicited-missed", "for a solicited receive;"),
    ("event-solicited", "solicited-error-missed", "for a flushed receive or a failed send;"),
    ("event-ack", "destroy-unacked", "returned with 3 events unacknowledged"),
    ("event-ack", "ack-ignored", "still waits"),
];

on!(every_probe_catches_its_faults: sim);
fn every_probe_catches_its_faults(rig: &Rig) {
    let mut covered = CATCHES.map(|(probe, ..)| probe).to_vec();
    covered.dedup();
    assert_eq!(covered, listed());
    // Most of the time goes in waiting for what never comes, so several run at once.
    for batch in CATCHES.chunks(10) {
        let start = |(probe, fault, _): &(&str, &str, _)| {
            rig.a.clone().fault(fault).spawn(format!("rdma-cqprobe {probe} --timeout 1"))
        };
        for (process, (_, _, detail)) in
            batch.iter().map(start).collect::<Vec<_>>().into_iter().zip(batch)
        {
            assert_eq!(process.wait().exits(1).prints(detail).record().text("verdict"), "FAIL");
        }
    }
}

on!(a_cq_sized_for_receives_alone_overruns: sim);
fn a_cq_sized_for_receives_alone_overruns(rig: &Rig) {
    (rig.a.run("rdma-cqprobe duplex -t 300 -r 600").ok())
        .prints("300 sends and 600 receives overran a CQ asked for 600")
        .prints("their sum, 900, held them");
    rig.a.run("rdma-cqprobe duplex -t 300 -r 600 --cq-depth 900").ok().prints("receives fitted");
}

on!(a_poll_that_returns_its_whole_array_is_caught: sim);
fn a_poll_that_returns_its_whole_array_is_caught(rig: &mut Rig) {
    let line = "rdma-cqprobe poll-count --outstanding 4 --poll-batch 128 -D 10m";
    (rig.a.fault("poll-full@35000").run(line).exits(1))
        .prints("4 outstanding: ibv_poll_cq asked for 128 returned 128, but wrote only")
        .prints("in run 3");
}

on!(a_full_receive_queue_is_refused_and_the_check_is_priced: sim);
fn a_full_receive_queue_is_refused_and_the_check_is_priced(rig: &mut Rig) {
    let line = "rdma-cqprobe rq-overflow post-cost -r 500";
    let healthy = rig.a.run(line);
    healthy.ok().prints("a queue of 500 took 500 of 1064 requests, refused the rest (12)");
    assert_eq!(healthy.records()[1].text("detail").matches(" ns").count(), 3);
    rig.a.fault("rq-overwrite").run(format!("{line} --timeout 1")).exits(1).prints("never refused");
}

on!(seven_retries_never_end_and_six_do: sim);
fn seven_retries_never_end_and_six_do(rig: &mut Rig) {
    rig.a.fault("retry-7-forever");
    let seven = rig.a.run("rdma-cqprobe rnr-limit retry-limit --rnr-retry 7 --retry-count 7");
    assert_eq!(with("NOTE", seven.ok().prints("with 7, none in")), ["rnr-limit", "retry-limit"]);
    let six = "rdma-cqprobe rnr-limit retry-limit poll-empty --rnr-retry 6 --retry-count 6";
    let six = rig.a.run(six);
    six.ok().prints("1 IBV_WC_RNR_RETRY_EXC_ERR and 99 flushes; events for one arming: 1");
    six.prints("1 IBV_WC_RETRY_EXC_ERR and 99 flushes").prints("a drained one returned 0");
    assert_eq!(with("PASS", &six).len(), 3);
}

on!(a_cq_deeper_than_a_queue_pair_is_filled: sim);
fn a_cq_deeper_than_a_queue_pair_is_filled(rig: &mut Rig) {
    rig.a.profile("tiny").run("rdma-cqprobe capacity --cq-depth 255").ok().prints("held 255");
    rig.a.run("rdma-cqprobe capacity --cq-depth 256").exits(3).says("max_cqe is 255");
    rig.a.run("rdma-cqprobe sq-overflow -t 65").exits(3).says("its limit here is 64");
}

#[test]
fn wrong_arguments_are_refused_by_name() {
    for (arguments, complaint) in [
        ("capacity overrnu", "no probe is called 'overrnu'"),
        ("flush --cq-depth 4", "--cq-depth applies only to capacity, overrun, duplex"),
        ("--rnr-retry 8", "from 0 to 7"),
        ("--outstanding 0", "from 1 to 65536"),
        ("--list --format json", "--format does not apply to --list"),
    ] {
        Host::plain().run(format!("rdma-cqprobe {arguments}")).exits(2).says(complaint);
    }
    let spellings = Host::plain().run("rdma-cqprobe --list Unsignaled,poll_count poll-count");
    assert_eq!(spellings.ok().stdout, "unsignalled\npoll-count\n");
}

on!(real_drivers_fail_only_where_the_manual_says: rxe, siw);
fn real_drivers_fail_only_where_the_manual_says(rig: &Rig) {
    let (defects, lacks): (&[&str], &[&str]) = match rig.backend {
        Backend::Siw => (&["sq-overflow"], &["rnr-forever", "rnr-limit", "retry-limit"]),
        _ => (&["poll-count", "poll-empty", "poll-order"], &[]),
    };
    let outcome = rig.a.command("rdma-cqprobe").limit(300).run();
    assert_eq!(outcome.exits(1).records().len(), listed().len());
    assert_eq!(with("SKIP", &outcome), lacks);
    // Those defects are in the provider library, which is this machine's and may be newer.
    let mut failed = with("FAIL", &outcome);
    failed.retain(|probe| !defects.contains(&probe.as_str()));
    assert_eq!(failed, ["flush", "event-solicited"]);
    let polls = outcome.records().into_iter().filter(|it| it.text("probe").starts_with("poll-"));
    for record in polls.filter(|record| record.text("verdict") == "FAIL") {
        assert!(record.text("detail").starts_with("ibv_poll_cq passes"), "{record:?}");
    }
}
