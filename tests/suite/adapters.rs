//! What real adapters' drivers do that software ones do not. The simulator has each quirk by name.

use harness::{Outcome, Rig, on};

use crate::measuring::{agreed, in_full, in_parallel};

fn use_profile(rig: &mut Rig, profile: &str) {
    rig.a.profile(profile);
    rig.b.profile(profile);
}

/// The verdict and the detail of one probe of `rdma-ports --check`, on the first port.
pub(crate) fn finding(check: &Outcome, probe: &str) -> String {
    let record = check.records().into_iter().find(|record| record.text("probe") == probe).unwrap();
    format!("{} {}", record.text("verdict"), record.text("detail"))
}

on!(extended_calls_that_ruin_a_list_are_not_used: sim);
fn extended_calls_that_ruin_a_list_are_not_used(_: &Rig) {
    let cases = [
        ("wr-list-error", "rdma-writebw"),
        ("wr-list-error", "rdma-sendbw -s 64 -b"),
        ("wr-list-error", "rdma-readbw --reversed"),
        ("wr-list-stall", "rdma-readbw -s 2,1M"),
        ("wr-list-stall", "rdma-sendbw -c UC"),
        ("wr-list-stall", "rdma-writebw -s 64"),
    ];
    in_parallel(&cases, |rig, (fault, line)| {
        rig.a.fault(fault);
        rig.b.fault(fault);
        let outcome = rig.via(format!("{line} -n 200 --format json"));
        for record in outcome.ok().says("falling back to --post-calls classic").records() {
            assert_eq!(record.text("post_calls"), "classic");
        }
    });
}

on!(a_list_is_tried_unless_the_user_says_otherwise: sim);
fn a_list_is_tried_unless_the_user_says_otherwise(rig: &mut Rig) {
    let line = "rdma-writebw -s 64 -n 200 --post-calls extended";
    assert_eq!(in_full(rig, line).text("post_calls"), "extended");
    rig.a.fault("wr-list-error");
    rig.via(line).exits(4).says("the same list arrived through ibv_post_send");
    assert_eq!(in_full(rig, &format!("{line} -l 1")).text("post_calls"), "extended");
    rig.via(format!("{line} --no-check")).exits(4).says("warming up");
}

on!(a_perftest_peer_joins_no_trial_and_gets_the_classic_calls: debian);
fn a_perftest_peer_joins_no_trial_and_gets_the_classic_calls(rig: &mut Rig) {
    rig.a.fault("wr-list-error");
    let pair = || rig.pair("rdma-writebw -n 2000 --perform-warm-up", "ib_write_bw -F -x 3 -n 2000");
    let (client, server) = crate::perftesting::calibrated(pair);
    server.ok();
    assert_eq!(client.ok().record().count("messages"), 2000);
}

on!(a_setting_that_is_not_read_back_is_unknown: sim);
fn a_setting_that_is_not_read_back_is_unknown(rig: &mut Rig) {
    let columns = |rig: &Rig, options: &str| {
        let outcome = rig.via(format!("rdma-writebw -n 5 --format json {options}"));
        assert_eq!(outcome.ok().stderr, "");
        ["sl", "tclass"].map(|column| outcome.record().text(column).to_owned()).join(" ")
    };
    for (fault, expected) in
        [("query-blank", "- -"), ("query-sl-zero", "- 106"), ("query-class-shifted", "3 -")]
    {
        rig.a.fault(fault);
        assert_eq!(columns(rig, "--sl 3 --tclass 106"), expected, "{fault}");
    }
    rig.a.fault("");
    use_profile(rig, "infiniband");
    assert_eq!(columns(rig, "-R --tos 106"), "0 -");
}

on!(an_infiniband_group_is_joined_through_ipoib: sim);
fn an_infiniband_group_is_joined_through_ipoib(rig: &mut Rig) {
    use_profile(rig, "infiniband");
    let line = "rdma-sendbw -c UD --mcg --mcg-qps 2 -n 50 --verify";
    assert_eq!(agreed(rig, line)[0].count("messages"), 100);
    rig.b.profile("no-ipoib");
    rig.via(line).exits(3).says("needs an IPoIB address");
}

on!(a_port_s_rate_is_its_true_data_rate: sim);
fn a_port_s_rate_is_its_true_data_rate(rig: &mut Rig) {
    for (profile, fault, gbps) in [
        ("roce speed=400", "old-eth-speed", 400.0),
        ("roce speed=50", "old-eth-speed", 50.0),
        ("bond", "", 400.0),
        ("bond members_down=1", "", 200.0),
        ("fdr", "", 54.56),
    ] {
        let record = rig.a.profile(profile).fault(fault).run("rdma-ports").ok().record();
        assert_eq!(record.number("gbps"), gbps, "{profile}");
    }
}

/// The Gb/s that `link_pct` takes for the whole.
fn yardstick(rig: &Rig, options: &str) -> f64 {
    let record = in_full(rig, &format!("rdma-writebw -n 20 {options}"));
    (100.0 * record.number("gbps") / record.number("link_pct")).round()
}

on!(one_queue_pair_has_one_member_of_a_bond: sim);
fn one_queue_pair_has_one_member_of_a_bond(rig: &mut Rig) {
    use_profile(rig, "bond");
    assert_eq!([yardstick(rig, "-q 1"), yardstick(rig, "-q 8")], [200.0, 400.0]);
    rig.a.profile("roce speed=400");
    assert_eq!(yardstick(rig, "-q 1"), 200.0);
    rig.b.profile("bond members_down=1");
    rig.via("rdma-writebw -n 5").ok().says("simbond0, which has no link on simeth1");
    assert!(finding(rig.b.run("rdma-ports --check").exits(1), "state").contains("simeth1"));
}

on!(ports_of_unlike_speeds_draw_a_warning: sim);
fn ports_of_unlike_speeds_draw_a_warning(rig: &mut Rig) {
    use_profile(rig, "roce speed=400 pcie=32x16");
    assert_eq!(rig.via("rdma-sendlat -n 5").ok().stderr, "");
    rig.b.profile("roce speed=100");
    for tool in ["rdma-writebw", "rdma-sendlat"] {
        let (near, far) = rig.pair(format!("{tool} -n 5 --format json"), tool);
        let record = near.ok().says("400 Gb/s, and the peer's sim0:1 at 100").record();
        assert_eq!([record.number("link_gbps"), record.number("peer_link_gbps")], [400.0, 100.0]);
        far.ok().says("100 Gb/s, and the peer's sim0:1 at 400");
    }
}

on!(a_guid_of_0_identifies_nothing: sim);
fn a_guid_of_0_identifies_nothing(rig: &mut Rig) {
    use_profile(rig, "vf");
    assert_eq!(yardstick(rig, ""), 100.0);
    assert_eq!(rig.a.run("rdma-writebw -n 5 --loopback").ok().record().text("link_pct"), "-");
    rig.via("rdma-writebw -n 5 -R").exits(3).says("whose node GUID is 0");
    rig.b.profile("roce");
    rig.via("rdma-writebw -n 5 -R").exits(3).says("whose node GUID is 0");
}

on!(a_refusal_without_an_errno_is_a_refusal: sim);
fn a_refusal_without_an_errno_is_a_refusal(rig: &mut Rig) {
    rig.a.profile("roce max_inline=96").fault("uc-no-errno");
    let records = rig.a.run("rdma-inline-probe --op write").ok().records();
    assert_eq!(Vec::from_iter(records.iter().map(|it| it.text("verdict"))), ["PASS", "SKIP"]);
    assert_eq!(rig.a.run("rdma-inline-probe --safe").ok().stdout, "96\n");
    rig.via("rdma-writebw -c UC").exits(3).says("does not support -c UC");
}

on!(the_slowest_pcie_link_up_to_the_root_counts: sim);
fn the_slowest_pcie_link_up_to_the_root_counts(rig: &mut Rig) {
    for profile in ["roce", "vf"] {
        rig.a.profile(profile).fault("");
        assert_eq!(finding(rig.a.run("rdma-ports --check").ok(), "pcie"), "PASS 16GT/s,x16");
        let slow =
            finding(rig.a.fault("pcie-uplink-slow").run("rdma-ports --check").exits(1), "pcie");
        assert!(slow.contains("bridge 0000:80:00.0") && slow.contains("8GT/s,x4"), "{slow}");
    }
    rig.a.profile("roce function=guest").fault("");
    assert!(finding(rig.a.run("rdma-ports --check").ok(), "pcie").starts_with("SKIP"));
}

on!(each_driver_s_counters_are_known: sim);
fn each_driver_s_counters_are_known(rig: &mut Rig) {
    let line = "rdma-writebw -D 0.2 -s 4K";
    for (profile, fault, column) in [
        ("roce counters=irdma", "congestion=5", "congestion"),
        ("roce counters=bnxt_re", "congestion=5", "congestion"),
        ("iwarp", "retransmit=5", "retransmits"),
    ] {
        use_profile(rig, profile);
        rig.a.fault(fault);
        assert_ne!(in_full(rig, line).text(column), "-", "{profile}");
    }
    use_profile(rig, "roce counters=irdma");
    assert_eq!(in_full(rig, line).text("retransmits"), "-", "TCP's counter on RoCE");
}

on!(a_lack_of_resources_is_not_blamed_on_locked_memory: sim);
fn a_lack_of_resources_is_not_blamed_on_locked_memory(rig: &mut Rig) {
    let run = |rig: &Rig, options: &str| {
        rig.a.shell(format!("ulimit -l 1024; rdma-writebw -n 1 --loopback {options}"))
    };
    for (fault, options, evidence) in [
        ("fail=create_qp:ENOMEM", "", "ibv_create_qp"),
        ("fail=create_cq:ENOMEM", "", "ibv_create_cq"),
        ("fail=create_qp:EAGAIN", "", "ibv_create_qp"),
        ("fail=reg_mr:ENOMEM", "", "ibv_reg_mr"),
        ("fail=create_qp:ENOMEM:100-", "-q 200", "of 200 queue pairs were made"),
    ] {
        rig.a.fault(fault);
        let outcome = run(rig, options);
        outcome.exits(3).says(evidence).says("rdma resource show").says("cgroup");
        assert!(!outcome.stderr.contains("ulimit"), "{fault}: {}", outcome.stderr);
    }
    rig.a.fault("memlock,fail=create_cq:ENOMEM:4-");
    run(rig, "-t 8192").exits(3).says("ulimit -l unlimited");
}

on!(thread_domains_are_reported_only_if_every_thread_has_one: sim);
fn thread_domains_are_reported_only_if_every_thread_has_one(rig: &mut Rig) {
    let line = "rdma-writebw -n 5 -q 4 --threads 4";
    assert_eq!(in_full(rig, line).count("thread_domain"), 1);
    rig.a.fault("fail=alloc_td:ENOMEM:3-");
    assert_eq!(in_full(rig, line).count("thread_domain"), 0);
}

on!(mlx5_s_extended_queue_pairs_have_limits_of_their_own: sim);
fn mlx5_s_extended_queue_pairs_have_limits_of_their_own(rig: &mut Rig) {
    if !rig.provider("mlx5") {
        return;
    }
    assert_eq!(in_full(rig, "rdma-writebw -n 5 -s 64 -t 16384").count("inline"), 1);
    rig.via("rdma-writebw -n 5 -I 989").exits(3).says("its limit here is 988");
    let probe = "rdma-inline-probe -c RC --op write --timeout 1";
    let record = rig.a.run(format!("{probe} --format json")).exits(1).record();
    let columns = ["granted", "verified", "extended_granted", "extended_verified"];
    assert_eq!(columns.map(|column| record.count(column)), [828, 828, 988, 972]);
    assert!(record.text("detail").contains("extended: 973-988 hung"));
    rig.a.profile("roce doorbell_pages=1");
    rig.via("rdma-writebw -n 5").exits(3).says("rdma resource show");
}

on!(a_safe_size_is_safe_for_both_kinds_of_queue_pair: sim);
fn a_safe_size_is_safe_for_both_kinds_of_queue_pair(rig: &mut Rig) {
    rig.a.profile("roce max_inline=32");
    let safe = "rdma-inline-probe -c RC --op send --safe";
    assert_eq!(rig.a.run(safe).ok().stdout, "32\n");
    rig.a.run(format!("{safe} -v")).ok().says("ibv_wr_complete");
    // The classic queue pair takes about 1,000 posts, and the extended one as many again.
    rig.a.fault("crash=post_send:1500");
    let record = rig.a.run("rdma-inline-probe -c RC --op send --format json").exits(1).record();
    assert_eq!([record.text("verified"), record.text("extended_verified")], ["32", "-"]);
    assert_eq!(rig.a.run(safe).exits(3).says("no size is known to be safe").stdout, "");
}
