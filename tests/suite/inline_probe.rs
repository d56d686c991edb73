//! rdma-inline-probe: on healthy devices, on simulated faults and on real drivers.

use harness::{Backend, Host, Outcome, Rig, on};

/// Each record without its device and its detail.
fn rows(outcome: &Outcome) -> Vec<String> {
    let columns = ["transport", "op", "granted", "verified", "verdict"];
    outcome.records().iter().map(|record| columns.map(|it| record.text(it)).join(" ")).collect()
}

fn all_pass(size: u32) -> [String; 5] {
    let cases = ["RC send", "RC write", "UC send", "UC write", "UD send"];
    cases.map(|case| format!("{case} {size} {size} PASS"))
}

on!(a_healthy_device_carries_all_that_it_grants: sim);
fn a_healthy_device_carries_all_that_it_grants(rig: &mut Rig) {
    for (profile, size) in [("roce", 512), ("infiniband max_inline=221", 221), ("tiny", 32)] {
        let outcome = rig.a.profile(profile).run("rdma-inline-probe");
        assert_eq!(rows(outcome.ok().prints(&format!("{} refused", size + 1))), all_pass(size));
    }
    let none = rig.a.profile("roce max_inline=0").run("rdma-inline-probe --safe");
    assert_eq!(none.ok().stdout, "0\n");
    let small_mtu = rig.a.profile("roce mtu=256").run("rdma-inline-probe -c ud");
    assert_eq!(rows(small_mtu.ok()), ["UD send 512 256 PASS"]);
}

on!(the_928_byte_grant_is_good_for_912: sim);
fn the_928_byte_grant_is_good_for_912(rig: &mut Rig) {
    let outcome = rig.a.fault("inline-928").run("rdma-inline-probe --timeout 1");
    outcome.exits(1).prints("913-928 hung; a fresh queue pair hung too, while a control passed");
    outcome.prints("inline 928/928/928, sends 100/125/125, SGEs 1/32/32");
    let expected = [
        "RC send 928 928 PASS",
        "RC write 928 912 FAIL",
        "UC send 928 928 PASS",
        "UC write 928 912 FAIL",
        "UD send 900 884 FAIL",
    ];
    assert_eq!(rows(&outcome), expected);
    let one = "rdma-inline-probe --timeout 1 -c RC --op write -I 928 -s";
    assert_eq!(rows(rig.a.run(format!("{one} 920")).exits(1)), ["RC write 928 - FAIL"]);
    assert_eq!(rows(rig.a.run(format!("{one} 912")).ok()), ["RC write 928 912 PASS"]);
}

on!(safe_prints_one_number_or_nothing: sim);
fn safe_prints_one_number_or_nothing(rig: &mut Rig) {
    let safe = rig.a.fault("inline-928").run("rdma-inline-probe --op write --safe --timeout 1");
    assert_eq!(safe.ok().says("913-928 hung").stdout, "912\n");
    let two_ports = "multi-port; set device=sim1 max_inline=48";
    assert_eq!(
        rig.a.fault("").profile(two_ports).run("rdma-inline-probe --safe").ok().stdout,
        "48\n"
    );
    for fault in ["no-device", "crash=post_send@100", "fail=create_ah:EINVAL"] {
        assert_eq!(rig.a.fault(fault).run("rdma-inline-probe --safe").exits(3).stdout, "");
    }
}

on!(each_fault_is_told_apart: sim);
fn each_fault_is_told_apart(rig: &mut Rig) {
    for (fault, sizes, detail) in [
        ("inline-clamp", "64 64", "a request for 65 succeeded but was granted 64"),
        ("inline-any", "4096 512", "513-4096 refused (22)"),
        ("inline-refuse=100-120,inline-refuse=300", "512 99", "100-120,300 refused"),
        ("inline-hang=70-72,inline-corrupt=200", "512 69", "70-72 hung; 200 arrived corrupted"),
        ("inline-error=65-70", "512 64", "65-70 failed with IBV_WC_LOC_QP_OP_ERR"),
        ("inline-late", "512 0", "1-512 arrived as changed after the post"),
        ("inline-truncate", "512 512", "513, over the grant, was accepted and arrived cut short"),
        ("inline-lkey", "512 0", "1-512 failed with IBV_WC_LOC_PROT_ERR under a wrong lkey"),
        ("crash=post_send@100", "512 -", "bytes with an immediate: crashed with SIGSEGV"),
    ] {
        let outcome = rig.a.fault(fault).run("rdma-inline-probe -c RC --timeout 1");
        let expected = ["send", "write"].map(|op| format!("RC {op} {sizes} FAIL"));
        assert_eq!(rows(outcome.exits(1)), expected);
        let classic = |line: &&str| line.split("; extended: ").next().unwrap().contains(detail);
        assert_eq!(outcome.stdout.lines().filter(classic).count(), 2, "{detail}");
    }
}

on!(a_fault_that_needs_many_messages_shows_going_round_the_queue: sim);
fn a_fault_that_needs_many_messages_shows_going_round_the_queue(rig: &mut Rig) {
    let outcome = rig.a.fault("flip-bit=150").run("rdma-inline-probe -c RC --op send -s 64");
    outcome.exits(1).prints("64 arrived corrupted going round the queue");
}

on!(loss_on_an_unreliable_transport_is_no_fail: sim);
fn loss_on_an_unreliable_transport_is_no_fail(rig: &mut Rig) {
    let outcome = rig.a.fault("loss=0.5").run("rdma-inline-probe -c UC --op write --timeout 0.2");
    assert_eq!(rows(outcome.ok().prints("lost by chance")), ["UC write 512 512 NOTE"]);
}

on!(what_cannot_be_tried_is_skipped: sim);
fn what_cannot_be_tried_is_skipped(rig: &mut Rig) {
    rig.a.run("rdma-inline-probe -I 928").exits(3).prints("SKIP").says("the most granted is 512");
    rig.a.run("rdma-inline-probe -c UD -I 64 -s 100").ok().prints("the grant is 64; 100 refused");
    let broken_path = rig.a.fault("drop-large=100").run("rdma-inline-probe -c RC --op send");
    assert_eq!(rows(broken_path.exits(3).says("when not inline")), ["RC send 512 - SKIP"]);
}

on!(a_device_without_rc_is_probed_on_ud_and_srd: sim);
fn a_device_without_rc_is_probed_on_ud_and_srd(rig: &mut Rig) {
    if !rig.provider("efa") {
        return;
    }
    let outcome = rig.a.run("rdma-inline-probe");
    let rows = rows(outcome.ok().prints("the device has no RC"));
    assert_eq!(rows[4..], ["SRD send 32 32 PASS", "UD send 32 32 PASS"]);
    assert_eq!(
        rig.a.profile("roce efa_write=no").run("rdma-inline-probe --safe").ok().stdout,
        "32\n"
    );
    let corrupting = rig.a.fault("inline-corrupt=20-").run("rdma-inline-probe -c SRD");
    assert_eq!(self::rows(corrupting.exits(1)), ["SRD send 32 19 FAIL"]);
}

#[test]
fn wrong_arguments_are_refused_by_name() {
    for (arguments, complaint) in [
        ("-c UD --op write", "-c UD has no --op write"),
        ("-c SRD --op write", "-c SRD has no --op write"),
        ("--op read", "expected send or write"),
        ("-c XRC", "expected one of RC, UC, UD"),
        ("-I 5K", "at most 4096 bytes"),
        ("--safe -s 64", "--size does not apply to --safe"),
        ("--safe --no-header", "--no-header does not apply to --safe"),
    ] {
        Host::plain().run(format!("rdma-inline-probe {arguments}")).exits(2).says(complaint);
    }
}

on!(real_drivers_carry_all_that_they_grant: rxe, siw);
fn real_drivers_carry_all_that_they_grant(rig: &Rig) {
    let outcome = rig.a.command("rdma-inline-probe").limit(300).run();
    if rig.backend == Backend::Siw {
        let rows = rows(outcome.ok().prints("no immediates"));
        assert_eq!(rows[..2], all_pass(80)[..2]);
        assert_eq!(rows[2..], ["UC send - - SKIP", "UC write - - SKIP", "UD send - - SKIP"]);
    } else {
        // Before rdma-core 64, rxe's ibv_wr_set_inline_data_list sends no bytes.
        let rows = rows(&outcome).into_iter().map(|row| row.replace("FAIL", "PASS"));
        assert_eq!(Vec::from_iter(rows), all_pass(512));
        for record in outcome.records() {
            let (classic, extended) = record.text("detail").split_once("; extended: ").unwrap();
            assert!(classic.starts_with("0-512 arrived intact; 513 refused"), "{classic}");
            let mut faults =
                extended.split("; ").take_while(|part| !part.starts_with("513 refused"));
            let is_known =
                |part: &str| part.contains("as several SGEs") || part == "0-512 arrived intact";
            assert!(faults.all(is_known), "{extended}");
        }
    }
}
