//! rdma-cqprobe: each probe on healthy devices, on simulated faults and on real drivers.

use harness::{Backend, Host, Rig, on};

use crate::probe_checks::{Catch, every_probe_catches, listed, with};

on!(a_healthy_device_passes_every_listed_probe: sim);
fn a_healthy_device_passes_every_listed_probe(rig: &mut Rig) {
    for (profile, skipped) in [("roce", ""), ("infiniband", ""), ("tiny", "srq-overflow")] {
        let outcome = rig.a.profile(profile).run("rdma-cqprobe");
        assert_eq!(outcome.ok().records()[0].columns(), ["device", "probe", "verdict", "detail"]);
        assert_eq!(with("SKIP", &outcome).concat(), skipped);
        assert_eq!(with("NOTE", &outcome), ["post-cost"]);
        let mut others = listed("rdma-cqprobe");
        others.retain(|probe| probe != "post-cost" && probe != skipped);
        assert_eq!(with("PASS", &outcome), others);
        assert_eq!(outcome.stdout.contains("likewise with ibv_start_poll"), profile != "tiny");
    }
}

/// Queue depths and the numbers of requests are the probe's own business.
const CATCHES: [Catch; 40] = [
    ("capacity", "cq-small", "overran"),
    ("overrun", "overrun-silent", "no IBV_EVENT_CQ_ERR"),
    ("duplex", "cq-small", "overran"),
    ("duplex", "overrun-silent", "completions came back"),
    ("poll-count", "poll-past-end", "past the end"),
    ("poll-count", "lose-completion", "never"),
    ("poll-count", "repeat-completion", "wr_id"),
    ("poll-count", "wrong-id", "expected only"),
    ("poll-count", "poll-full@9000", "with ibv_start_poll"),
    ("poll-empty", "poll-negative", "returned -"),
    ("poll-empty", "poll-blocks", "hung: ibv_poll_cq"),
    ("poll-order", "reorder-completion", "before"),
    ("poll-order", "wrong-length", "byte_len"),
    ("poll-order", "flip-bit", "holds message"),
    ("sq-overflow", "sq-overwrite", "requests completed"),
    ("sq-overflow", "bad-wr", "bad_wr"),
    ("sq-overflow", "queue-short", "bad_wr"),
    ("rq-overflow", "bad-wr", "bad_wr"),
    ("rq-overflow", "rq-overwrite", "sending to receive"),
    ("srq-overflow", "srq-overwrite", "sending to receive"),
    ("unsignalled", "unsignalled-completes", "wr_id"),
    ("unsignalled", "slots-leak", "round"),
    ("post-cost", "crash=post_recv", "SIGSEGV in ibv_post_recv"),
    ("rnr-forever", "rnr-gives-up", "IBV_WC_RNR_RETRY_EXC_ERR"),
    ("rnr-forever", "rnr-no-resend", "once receives were posted"),
    ("rnr-limit", "rnr-limit-ignored", " 0 of "),
    ("retry-limit", "retry-limit-ignored", " 0 of "),
    ("flush", "no-flush", " 0 of "),
    ("flush", "no-flush-unsignalled", "requests completed"),
    ("flush", "no-flush-late", "refusal"),
    ("event-once", "lose-event", "0 events"),
    ("event-once", "double-event", "2 events"),
    ("event-once", "unarmed-event", "never armed"),
    ("event-race", "lose-event", "no event"),
    ("event-nonblock", "channel-blocks", "O_NONBLOCK: hung"),
    ("event-nonblock", "lose-event", "poll(2)"),
    ("event-solicited", "solicited-missed", "a solicited receive"),
    ("event-solicited", "solicited-error-missed", "a failed send"),
    ("event-ack", "destroy-unacked", "unacknowledged"),
    ("event-ack", "ack-ignored", "still waits"),
];

on!(every_probe_catches_its_faults: sim);
fn every_probe_catches_its_faults(rig: &Rig) {
    every_probe_catches(rig, "rdma-cqprobe", &CATCHES);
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

on!(a_device_without_rc_is_probed_on_srd: sim);
fn a_device_without_rc_is_probed_on_srd(rig: &mut Rig) {
    if !rig.provider("efa") {
        return;
    }
    let outcome = rig.a.run("rdma-cqprobe");
    let skipped = "overrun poll-order srq-overflow unsignalled rnr-forever rnr-limit retry-limit \
        flush event-solicited";
    assert_eq!(with("SKIP", outcome.ok()).join(" "), skipped);
    outcome.prints("the device has no RC, and SRD keeps no order");
    let oldest = rig.a.profile("roce efa_read=no efa_write=no efa_events=no").run("rdma-cqprobe");
    oldest.ok().prints("neither WRITE nor READ").prints("the device has no completion events");
    let lossy = rig.a.profile("roce").fault("lose-completion");
    lossy.run("rdma-cqprobe poll-count --timeout 1").exits(1).prints("never did");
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

on!(real_drivers_fail_only_where_the_manual_says: rxe, siw_full);
fn real_drivers_fail_only_where_the_manual_says(rig: &Rig) {
    // A newer kernel or provider library may have mended any of these.
    let (defects, lacks): (&[&str], &[&str]) = match rig.backend {
        Backend::Siw => (
            &["sq-overflow", "flush", "event-solicited"],
            &["rnr-forever", "rnr-limit", "retry-limit"],
        ),
        _ => (&["poll-count", "poll-empty", "poll-order", "flush", "event-solicited"], &[]),
    };
    let outcome = rig.a.command("rdma-cqprobe").limit(300).run();
    let failed = with("FAIL", &outcome);
    outcome.exits(if failed.is_empty() { 0 } else { 1 });
    assert_eq!(outcome.records().len(), listed("rdma-cqprobe").len());
    assert_eq!(with("SKIP", &outcome), lacks);
    for probe in failed {
        assert!(defects.contains(&probe.as_str()), "the manual does not say that {probe} fails");
    }
    let polls = outcome.records().into_iter().filter(|it| it.text("probe").starts_with("poll-"));
    for record in polls.filter(|record| record.text("verdict") == "FAIL") {
        assert!(record.text("detail").starts_with("ibv_poll_cq passes"), "{record:?}");
    }
}
