//! rdma-qpprobe: each probe on healthy devices, on simulated faults and on real drivers.

use harness::{Backend, Outcome, Rig, on, repository};

use crate::probe_checks::{Catch, every_probe_catches, listed, with};

const TOOL: &str = "rdma-qpprobe";

fn detail(outcome: &Outcome, probe: &str) -> String {
    let record = outcome.records().into_iter().find(|record| record.text("probe") == probe);
    record.unwrap().text("detail").to_owned()
}

on!(a_healthy_device_passes_every_listed_probe: sim);
fn a_healthy_device_passes_every_listed_probe(rig: &mut Rig) {
    let outcome = rig.a.run(TOOL);
    assert_eq!(with("PASS", outcome.ok()), listed(TOOL));
    assert!(!outcome.stdout.contains("left out"));
}

on!(every_kind_of_device_is_judged_on_what_it_has: sim_full);
fn every_kind_of_device_is_judged_on_what_it_has(rig: &mut Rig) {
    assert_eq!(with("PASS", rig.a.profile("infiniband").run(TOOL).ok()), listed(TOOL));
    let tiny = rig.a.profile("tiny").run(TOOL);
    assert_eq!(detail(tiny.ok(), "srq-limit"), "the device has no shared receive queues");
    assert!(detail(&tiny, "gather").ends_with("left out: the device has no ibv_wr_* calls"));
    let port = "port; gid 0 v2 ipv6; gid 1 v2 ipv4";
    rig.a.profile(&format!("roce; device small max_qp_wr=64 max_sge=3 max_inline=0; {port}"));
    let skipped = with("SKIP", rig.a.run(format!("{TOOL} --peer-dev small")).ok());
    assert_eq!(skipped, [""; 0]);
}

on!(iwarp_is_judged_on_its_operations_and_not_on_states: sim);
fn iwarp_is_judged_on_its_operations_and_not_on_states(rig: &mut Rig) {
    let probes = "transitions send read immediates fence short-receive srq-limit ud-qkey";
    let outcome = rig.a.profile("iwarp").run(format!("{TOOL} {probes}"));
    assert_eq!(with("SKIP", outcome.ok()), ["transitions", "immediates", "ud-qkey"]);
    assert!(detail(&outcome, "transitions").starts_with("on iWARP the kernel sets the states"));
}

on!(mellanox_providers_fail_nothing: sim);
fn mellanox_providers_fail_nothing(rig: &mut Rig) {
    for (provider, lacks) in [
        ("mlx5", &["drain", "drain-used", "drain-resume", "srq-resize"][..]),
        ("mlx4", &["gather-extended", "abort", "srq-resize"]),
    ] {
        if !rig.provider(provider) {
            return;
        }
        assert_eq!(with("SKIP", rig.a.run(TOOL).ok()), lacks);
    }
}

on!(a_device_without_rc_is_probed_on_ud_and_srd: sim);
fn a_device_without_rc_is_probed_on_ud_and_srd(rig: &mut Rig) {
    if !rig.provider("efa") {
        return;
    }
    let outcome = rig.a.run(TOOL);
    fails_only_as_the_manual_says(&outcome, "EFA");
    let passed = with("PASS", &outcome);
    for probe in ["transitions", "send", "read", "gather", "short-receive-status", "ud-qkey"] {
        assert!(passed.contains(&probe.to_owned()), "{probe}");
    }
    assert_eq!(detail(&outcome, "fence"), "the device has no RC");
    assert!(!outcome.stdout.contains("could not run"));
}

/// The words are those of the smallest case that shows the fault.
const CATCHES: &[Catch] = &[
    ("transitions", "transition-any", "RC: ERR to RTS: ibv_modify_qp accepted it"),
    ("transitions", "transition-refused", "INIT to INIT: a valid move to INIT was refused"),
    ("attributes-needed", "mask-missing", "RTR to RTS: without rnr_retry"),
    ("attributes-forbidden", "mask-extra", "RESET to INIT: with timeout"),
    ("attributes-stateless", "mask-stateless", "qkey alone in INIT"),
    ("attributes-optional", "optional-ignored", "UD: INIT to INIT: with qkey"),
    ("attribute-values", "values-unchecked", "max_rd_atomic 17"),
    ("all-or-nothing", "modify-partial", "ibv_query_qp gives min_rnr_timer"),
    ("query", "query-psn-narrow", "rq_psn was set to 0xaaaaaa, and reads back as 0xaaaa"),
    ("query-path", "query-class-shifted", "traffic_class was set to 0xa8"),
    ("query-signalling", "query-signals-all", "sq_sig_all 0: ibv_query_qp gives 1"),
    ("limits", "queue-clamp", "cap.max_send_wr 1: creation succeeded, and granted only 0"),
    ("ready-to-receive", "rtr-deaf", "a receive posted in INIT: no completion"),
    ("not-ready", "init-serves", "UD: a send to INIT"),
    ("post-early", "sends-early", "a send in RTR: it was sent in that state"),
    ("reset", "reset-keeps-receives", "reset 1 from RTS"),
    ("reset-sends", "reset-keeps-sends", "with 1 unanswered: afterwards"),
    ("error-completes", "error-unsignalled-silent", "unsignalled send of 200 bytes"),
    ("error-stops", "error-ignored", "the next request"),
    ("cq-in-use", "destroy-in-use", "the send CQ was destroyed while in use"),
    ("many-pairs", "wrong-qp-number", "has qp_num"),
    ("drain", "drain-silent", "no IBV_EVENT_SQ_DRAINED"),
    ("drain", "drain-sends", "a send that was posted in SQD was sent"),
    ("drain-used", "drain-silent-used", "after 10 sends: no IBV_EVENT_SQ_DRAINED"),
    ("drain-resume", "drain-stuck", "after the return to RTS"),
    ("send", "tail-lost", "send of 4097 bytes: byte 4096 of the receive was not written"),
    ("send-immediate", "wrong-length=100", "has byte_len"),
    ("write", "tail-lost", "write of 4097 bytes: byte 4096 of the target was not written"),
    ("write-immediate", "flip-bit=100", "of the target is"),
    ("read", "tail-lost", "read of 4097 bytes: byte 4096 of the destination was not written"),
    ("empty", "empty-stalls", "send of 0 bytes: no completion"),
    ("empty-read", "empty-stalls", "read of 0 bytes: no completion"),
    ("empty-receive", "empty-stalls", "into a receive with no entries: no completion"),
    ("large", "length-narrow", "send of 65536 bytes"),
    ("alignment", "address-aligned", "write of 3 bytes at page offsets 0 and 7"),
    ("gather", "list-swapped", "RC: send of 8+130+1+255+3+256+14+700+2 bytes"),
    ("gather-extended", "list-even", "extended calls: send of 3+256 bytes"),
    ("scatter", "list-swapped", "into a receive of 8+130+1+255+3+256+14+700+2"),
    ("empty-entries", "list-ends-at-empty", "send of 0+256 bytes"),
    ("list-too-long", "list-cut", "send of 9+9 bytes: it was accepted"),
    ("short-receive", "short-receive-succeeds", "the receive completed with IBV_WC_SUCCESS"),
    ("short-receive-status", "short-receive-status", "expected IBV_WC_LOC_LEN_ERR"),
    ("no-receive", "no-receive-fatal", "UC: send of 8 bytes: afterwards"),
    ("no-receive-write", "no-receive-fatal", "write with immediate of 8 bytes: afterwards"),
    ("wrong-operation", "operation-unchecked", "UC: read: it was accepted"),
    ("wrong-transport", "transport-unchecked", "RC: to UC"),
    ("immediates", "immediate-narrow", "has imm_data"),
    ("ids", "id-narrow", "expected 0xffffffffffffffff"),
    ("completions", "opcode-wrong", "expected IBV_WC_COMP_SWAP"),
    ("signalling", "unsignalled-completes", "unsignalled send of 100 bytes with sq_sig_all 0"),
    ("signalling", "signal-all-ignored", "with sq_sig_all 1: no completion"),
    ("solicited", "solicited-missed", "it arrived, but gave no event"),
    ("inline", "inline-corrupt=257-", "inline send of 257 bytes"),
    ("abort", "abort-posts", "ibv_wr_abort of a send"),
    ("fetch-add", "operands-narrow", "fetch-add of 0x100000000 to 0x0"),
    ("compare-swap", "operands-narrow", "the target is"),
    ("atomic-alignment", "address-aligned", "at page offsets 0 and 65: it completed with"),
    ("atomic-contention", "atomic-lost", "64 fetch-adds of 1 from 4 queue pairs"),
    ("psn-wrap", "psn-no-wrap", "from PSN 0xffffff"),
    ("first-try", "first-try-lost", "alone: write with immediate of 1 bytes"),
    ("psn-gap", "psn-narrow", "65536 ahead"),
    ("duplicates", "duplicate-repeated", "fetch-add from PSN 0x123456: the second time"),
    ("resend-rnr", "rnr-no-resend", "without a receive"),
    ("resend-timeout", "timeout-no-resend", "nothing was sent again"),
    ("read-depth", "read-depth-ignored", "max_rd_atomic 1"),
    ("rnr-timer", "rnr-timer-own", "the send gave up after"),
    ("ack-timer", "ack-timer-narrow", "timeout 20: the send gave up after"),
    ("retry-reload", "rnr-not-reloaded", "IBV_WC_RNR_RETRY_EXC_ERR"),
    ("after-write", "write-late@3", "a write of 8 bytes, then a read"),
    ("after-read", "read-overtaken", "the second completed first"),
    ("fence", "fence-ignored", "then a fenced send of the result"),
    ("fenced-fetch", "fenced-fetch-fails", "fenced read of 100 bytes: it completed with"),
    ("mixed", "reorder-completion=30", "round"),
    ("ud-header", "class-lost", "the header's traffic class is 0x0"),
    ("ud-qkey", "qkey-narrow", "with Q_Key 0x11101111 to 0x11111111: it was delivered"),
    ("ud-own-qkey", "own-qkey-ignored", "it did not arrive, and the next datagram did"),
    ("ud-oversize", "oversize-cut", "send of 4097 bytes: it arrived, but not whole"),
    ("ud-addressing", "wrong-source", "has src_qp"),
    ("multicast-attach", "attach-counts", "attached 2 times: it was detached twice"),
    ("multicast-delivery", "attach-counts", "they got [1, 2, 0] copies"),
    ("srq-sharing", "list-swapped", "of the receive"),
    ("srq-limit", "srq-limit-early", "srq_limit 1: the event came with 1 receives left"),
    ("srq-survival", "srq-flushed", "another in ERR"),
    ("srq-in-use", "destroy-in-use", "the SRQ was destroyed while in use"),
    ("srq-last-wqe", "no-last-wqe", "no IBV_EVENT_QP_LAST_WQE_REACHED"),
    ("srq-resize", "resize-loses", "from 7 to 40"),
];

on!(every_probe_catches_its_faults: sim);
fn every_probe_catches_its_faults(rig: &Rig) {
    every_probe_catches(rig, TOOL, CATCHES);
}

on!(a_loss_that_does_not_recur_is_no_fail: sim);
fn a_loss_that_does_not_recur_is_no_fail(rig: &mut Rig) {
    let line = format!("{TOOL} ud-addressing --timeout 0.3");
    let once = rig.a.fault("lose-datagram=5").run(&line);
    assert_eq!(with("NOTE", once.ok().prints("a message was lost")), ["ud-addressing"]);
    rig.a.fault("lose-datagram=5-").run(&line).exits(1).prints("so in 3 runs");
}

fn manual() -> String {
    let page = std::fs::read_to_string(repository().join("man/rdma-qpprobe.1")).unwrap();
    page.replace("\\-", "-")
}

#[test]
fn the_manual_gives_every_probe() {
    let page = manual();
    let (claims, _) = page.split_once(".SH OPTIONS").unwrap();
    let tags = claims.split(".TP\n").skip(1).map(|entry| entry.lines().next().unwrap());
    let words = tags.flat_map(|tag| tag.split([' ', '"', ',']).skip(1));
    assert_eq!(Vec::from_iter(words.filter(|word| !word.is_empty())), listed(TOOL));
}

/// A newer kernel or provider library may have mended any defect that the manual lists.
fn fails_only_as_the_manual_says(outcome: &Outcome, driver: &str) {
    let page = manual();
    let section = page.split("\n.S").find(|part| part.starts_with(&format!("S {driver}\n")));
    let known: Vec<_> =
        section.unwrap().lines().filter_map(|it| it.strip_prefix("FAIL ")).collect();
    let failed = with("FAIL", outcome);
    outcome.exits(if failed.is_empty() { 0 } else { 1 });
    for probe in failed {
        assert!(known.contains(&probe.as_str()), "the manual does not say that {probe} fails");
    }
}

fn on_a_real_driver(rig: &Rig, probes: &str) -> Outcome {
    let outcome = rig.a.command(format!("{TOOL} {probes}")).limit(900).run();
    let driver = if rig.backend == Backend::Siw { "Software iWARP" } else { "Soft-RoCE" };
    fails_only_as_the_manual_says(&outcome, driver);
    assert!(!outcome.stdout.contains("could not run"));
    outcome
}

on!(real_drivers_pass_a_probe_of_each_kind: rxe, siw);
fn real_drivers_pass_a_probe_of_each_kind(rig: &Rig) {
    let by_hand = if rig.backend == Backend::Siw { "" } else { "transitions duplicates ud-header" };
    let outcome = on_a_real_driver(rig, &format!("mixed fence srq-survival {by_hand}"));
    assert_eq!(with("PASS", &outcome).len(), outcome.records().len());
}

on!(real_drivers_fail_only_where_the_manual_says: rxe_full, siw_full);
fn real_drivers_fail_only_where_the_manual_says(rig: &Rig) {
    assert_eq!(on_a_real_driver(rig, "").records().len(), listed(TOOL).len());
}
