//! `--odp`: what it needs of a device, and where its page faults fall.

use harness::{Rig, on};

use crate::measuring::{against_bare_server, both_fail, in_full, tools};
use crate::perftesting::{linked, row};

on!(every_tool_moves_sound_data_with_no_fault_measured: sim);
fn every_tool_moves_sound_data_with_no_fault_measured(rig: &Rig) {
    for tool in tools() {
        let size = if tool.contains("atomic") { "" } else { "-s 9000" };
        let record = in_full(rig, &format!("{tool} --odp --verify -n 200 {size}"));
        let values = ["odp", "page_faults", "peer_page_faults"].map(|name| record.count(name));
        assert_eq!(values, [1, 0, 0], "{tool}");
    }
    let pinned = in_full(rig, "rdma-writebw -n 5");
    assert_eq!((pinned.count("odp"), pinned.text("page_faults")), (0, "-"));
}

on!(without_a_warm_up_each_page_faults_once: sim);
fn without_a_warm_up_each_page_faults_once(rig: &mut Rig) {
    const LINE: &str = "rdma-writebw --odp --buffer-size 4M -s 64K -n 128";
    let pages =
        (4 << 20) / rig.a.run("getconf PAGESIZE").ok().stdout.trim().parse::<u64>().unwrap();
    let cold = rig.via(format!("{LINE} --warmup 0 --format json"));
    let record = cold.ok().says(&format!("the figures include {pages} page faults")).record();
    assert_eq!([record.count("page_faults"), record.count("peer_page_faults")], [pages; 2]);
    // Both ends' adapters wait 50 us for each page, and cannot be quicker.
    assert!(record.number("seconds") >= pages as f64 * 50e-6);

    // Eight messages of warm-up would not reach most of these pages.
    let warm = in_full(rig, "rdma-writebw --odp --buffer-size 4M -s 512K -n 2");
    assert_eq!([warm.count("page_faults"), warm.count("peer_page_faults")], [0; 2]);

    rig.b.profile("roce counters=bnxt_re");
    let uncounted = in_full(rig, &format!("{LINE} --warmup 0"));
    assert_eq!(uncounted.count("page_faults"), pages);
    assert_eq!(uncounted.text("peer_page_faults"), "-");
}

on!(a_device_that_cannot_prefetch_is_measured_with_a_warning: sim);
fn a_device_that_cannot_prefetch_is_measured_with_a_warning(rig: &mut Rig) {
    rig.b.fault("fail=advise_mr:EOPNOTSUPP");
    let run = rig.via("rdma-readbw --odp --buffer-size 4M -s 512K -n 2 --format json");
    let record = run.ok().says("ibv_advise_mr failed").says("page faults on the peer").record();
    assert_eq!(record.count("page_faults"), 0);
    assert!(record.count("peer_page_faults") > 0);
}

on!(nothing_is_pinned: sim);
fn nothing_is_pinned(rig: &mut Rig) {
    rig.a.fault("memlock");
    let line = "prlimit --memlock=2097152 rdma-writebw --loopback -s 8M -n 2";
    rig.a.run(line).exits(3);
    rig.a.run(format!("{line} --odp")).ok();
}

on!(the_pages_are_touched_before_the_device_needs_them: sim);
fn the_pages_are_touched_before_the_device_needs_them(rig: &Rig) {
    let resident_mib = |option: &str| {
        let line = "rdma-writebw --loopback -s 64 --buffer-size 64M --warmup 0 -D 1m";
        let slowly = "--rate-limit 0.00001 --interval 0.1";
        let process = rig.a.spawn(format!("{line} {slowly} {option}"));
        process.wait_for_record();
        let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
        let kib = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        kib.split_whitespace().next().unwrap().parse::<u64>().unwrap() >> 10
    };
    // The simulator pins nothing, so without the option nothing touches them.
    assert!(resident_mib("") < 64);
    assert!(resident_mib("--odp") >= 64);
}

on!(perftests_names_take_it: sim);
fn perftests_names_take_it(rig: &mut Rig) {
    let run = |rig: &Rig, options: &str| {
        let line = linked(&rig.a, &format!("ib_write_bw --odp -n 5 {options}"));
        rig.pair(&line, &line).0
    };
    assert_eq!(row(run(rig, "").says("page faults on this end"))[1], 5.0);
    assert!(!run(rig, "--perform_warm_up").ok().stderr.contains("page faults"));
    rig.b.profile("tiny");
    let refused = run(rig, "");
    assert!(!refused.says("has no on-demand paging").status.success());
}

on!(what_either_device_lacks_is_refused_by_name: sim);
fn what_either_device_lacks_is_refused_by_name(rig: &mut Rig) {
    for (line, client, server, lack) in [
        ("rdma-writebw", "roce", "tiny", "has no on-demand paging"),
        ("rdma-readlat", "roce odp_rc=send,write", "roce", "for READ on RC"),
        ("rdma-atomicbw", "roce", "roce odp_rc=read", "for atomics on RC"),
        ("rdma-sendbw", "roce", "roce odp_rc=send", "for receives on RC"),
        ("rdma-sendbw --use-srq", "roce", "roce odp_rc=recv", "on a shared queue on RC"),
        ("rdma-sendbw -c UD", "roce", "roce", "for receives on UD"),
        ("rdma-writebw -c UC", "roce", "roce odp_uc=write", "for WRITE on UC"),
    ] {
        rig.a.profile(client);
        rig.b.profile(server);
        both_fail(&against_bare_server(rig, &format!("{line} --odp -n 5")), 3, &["--odp", lack]);
    }
    // An end needs only what it does itself.
    rig.a.profile("roce odp_rc=send");
    rig.b.profile("roce odp_rc=recv");
    rig.via("rdma-sendbw --odp -n 5").ok();
    rig.via("rdma-sendbw --odp -n 5 -c UD --use-srq").ok();
    rig.via("rdma-sendbw --odp --peer-gpu 0").exits(2).says("--odp cannot work with --gpu");
}

on!(software_drivers_are_refused: rxe, siw);
fn software_drivers_are_refused(rig: &Rig) {
    let ends = against_bare_server(rig, "rdma-writebw --odp -n 5");
    both_fail(&ends, 3, &["--odp", "has no on-demand paging"]);
}
