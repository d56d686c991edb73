//! The files of each driver, as Linux has them, and all that can happen to a counter.
//!
//! The watched command moves the counters, so no test depends on when a reading is taken.

use harness::{Outcome, Rig, on, quote};

const PORT: &str = "fabric/host1/class/infiniband/sim0/ports/1";
const INTERFACE: &str = "fabric/host1/class/net/simeth0";

/// Has the simulator write its sysfs, and runs `script` in the port's folder.
fn prepare(rig: &Rig, script: &str) {
    rig.a.run("rdma-counters -- true").ok();
    rig.a.shell(format!("cd {PORT} && {script}")).ok();
}

/// Watches `script`, which runs in the port's folder.
fn watch(rig: &Rig, options: &str, script: &str) -> Outcome {
    rig.a.run(format!(
        "rdma-counters --format json {options} -- env -C {PORT} sh -c {}",
        quote(script)
    ))
}

/// A driver's link, and its files with what each must add to a column when it rises by 1.
const DRIVERS: [(&str, &str); 8] = [
    (
        "infiniband",
        "counters/port_xmit_data:tx_bytes:4 counters/port_rcv_data:rx_bytes:4 \
         counters/port_xmit_packets:tx_packets counters/port_rcv_packets:rx_packets \
         counters/symbol_error:errors counters/port_rcv_errors:errors \
         counters/local_link_integrity_errors:errors counters/port_xmit_discards:discards \
         counters/link_downed:flaps counters/link_error_recovery:flaps \
         counters/port_xmit_wait:xmit_wait hw_counters/local_ack_timeout_err:retransmits \
         hw_counters/out_of_buffer:rnr hw_counters/packet_seq_err:sequence_errors \
         hw_counters/np_cnp_sent:congestion counters/unicast_xmit_packets: \
         hw_counters/rx_write_requests:",
    ),
    // mlx5 on Ethernet
    (
        "roce",
        "ethtool/rx_prio3_pause:rx_pauses ethtool/rx_prio4_pause:rx_pauses \
         ethtool/tx_global_pause:tx_pauses ethtool/rx_prio3_pause_duration:rx_pause_us \
         ethtool/tx_prio3_pause_duration:tx_pause_us ethtool/rx_prio3_pause_transition: \
         ethtool/rx_discards_phy:discards ethtool/rx_symbol_err_phy:errors ethtool/tx_bytes: \
         counters/port_xmit_wait: counters/link_downed:",
    ),
    // mlx4
    (
        "roce",
        "hw_counters/sq_num_to:retransmits hw_counters/rq_num_rnr:rnr \
         hw_counters/sq_num_oos:sequence_errors ethtool/rx_pause_prio_3:rx_pauses \
         ethtool/tx_pause:tx_pauses",
    ),
    // bnxt_re, which in later kernels has its traffic twice
    (
        "roce",
        "hw_counters/tx_bytes:tx_bytes counters/port_xmit_data: hw_counters/rx_pkts:rx_packets \
         counters/port_rcv_packets: ethtool/rx_fcs_err_frames:errors \
         hw_counters/rx_roce_discards:discards hw_counters/to_retransmits:retransmits \
         ethtool/rx_pfc_frames:rx_pauses ethtool/pfc_pri3_tx_duration_us:tx_pause_us",
    ),
    // irdma, whose count of TCP's segments says nothing of RoCE
    (
        "roce",
        "hw_counters/ip4OutOctets:tx_bytes hw_counters/ip6OutOctets:tx_bytes \
         hw_counters/ip4InDiscards:discards hw_counters/cnpHandled:congestion \
         hw_counters/tcpRetransSegs: ethtool/rx_priority_3_xoff.nic:rx_pauses",
    ),
    // efa
    (
        "no-ipoib",
        "hw_counters/tx_bytes:tx_bytes hw_counters/send_bytes: hw_counters/rx_drops:discards \
         hw_counters/retrans_pkts:retransmits",
    ),
    // hfi1, whose standard counter has flits of 8 bytes
    (
        "infiniband",
        "hw_counters/TxWords:tx_bytes:4 counters/port_xmit_data: \
         counters/port_xmit_packets:tx_packets hw_counters/RcResend:retransmits \
         hw_counters/RnrNak:rnr hw_counters/SeqNak:sequence_errors",
    ),
    // rxe, whose link_downed repeats the interface's count
    (
        "roce",
        "hw_counters/sent_pkts:tx_packets hw_counters/completer_retry_err:retransmits \
         hw_counters/rcvd_rnr_err:rnr hw_counters/out_of_seq_request:sequence_errors \
         hw_counters/link_downed:",
    ),
];

const COUNTS: &str = "tx_bytes rx_bytes tx_packets rx_packets errors discards flaps xmit_wait \
    retransmits rnr sequence_errors congestion rx_pauses tx_pauses rx_pause_us tx_pause_us";

#[test]
fn each_driver_s_counters_go_into_their_columns_and_the_rest_are_unknown() {
    crate::measuring::in_parallel(&DRIVERS, |rig, (profile, files)| {
        rig.a.profile(profile);
        let ethtool = rig.a.scratch().join(INTERFACE).join("ethtool").display().to_string();
        let files = Vec::from_iter(files.split(' ').map(|it| Vec::from_iter(it.split(':'))));
        let write = |value| {
            let path = |file: &str| quote(&file.replace("ethtool", &ethtool)).into_owned();
            String::from_iter(files.iter().map(|it| format!("echo {value} >{}; ", path(it[0]))))
        };
        prepare(rig, &format!("rm -f *counters/* {}/*; {}", quote(&ethtool), write(7)));
        let watched = watch(rig, "", &write(8));
        let port = watched.ok().record();
        assert_eq!(watched.stderr, "");
        for column in COUNTS.split(' ') {
            let own = files.iter().filter(|it| it[1] == column);
            let sum = own
                .map(|it| it.get(2).map_or(1, |unit| unit.parse().unwrap()))
                .reduce(|a, b| a + b);
            let is_the_interface_s = *profile == "roce" && ["errors", "flaps"].contains(&column);
            let expected = sum.or(is_the_interface_s.then_some(0u64));
            assert_eq!(
                port.text(column),
                expected.map_or("-".into(), |it| it.to_string()),
                "{column}"
            );
        }
    });
}

on!(a_counter_that_wraps_is_followed: sim);
fn a_counter_that_wraps_is_followed(rig: &Rig) {
    prepare(
        rig,
        "echo 4294967290 >hw_counters/out_of_buffer; echo 4294967290 >counters/port_xmit_data",
    );
    let script = "echo 4 >hw_counters/out_of_buffer; echo 4294967300 >counters/port_xmit_data";
    let port = watch(rig, "", script).ok().record();
    assert_eq!([port.count("rnr"), port.count("tx_bytes")], [10, 40]);
}

#[test]
fn a_counter_that_cannot_be_followed_is_unknown_and_misses_its_bound() {
    // A file, its column, its first value, what befalls it, and what is said of that.
    let cases = [
        ("counters/symbol_error", "errors", "65535", "true", "stuck at its maximum of 65535"),
        ("counters/local_link_integrity_errors", "errors", "14", "echo 15 >", "maximum of 15"),
        ("counters/link_downed", "flaps", "255", "true", "maximum of 255"),
        ("counters/port_xmit_wait", "xmit_wait", "4294967295", "true", "stuck"),
        ("counters/port_xmit_data", "tx_gbps", "4294967295", "true", "stuck"),
        ("counters/symbol_error", "errors", "9", "echo 0 >", "went down, as after a reset"),
        ("counters/port_rcv_data", "link_pct", "4294967290", "echo 4 >", "went down"),
        ("hw_counters/out_of_buffer", "rnr", "1000", "echo 4 >", "went down"),
        ("counters/port_rcv_errors", "errors", "N/A (no PMA)", "true", "could not be read"),
        ("counters/port_xmit_discards", "discards", "0", "echo >", "could not be read"),
        ("counters/symbol_error", "errors", "0", "rm", "could not be read"),
        ("counters/symbol_error", "errors", "0", "ln -sf .", "could not be read"),
    ];
    crate::measuring::in_parallel(&cases, |rig, (file, column, first, change, reason)| {
        rig.a.profile("infiniband");
        prepare(rig, &format!("echo '{first}' >{file}"));
        let watched = watch(rig, &format!("--max {column}=1000000"), &format!("{change} {file}"));
        let port = watched.exits(1).says(reason).says(&format!("{column} is unknown")).record();
        assert_eq!([port.text(column), port.text("retransmits")], ["-", "0"]);
        assert!(port.text("detail").contains(reason), "{port:?}");
    });
}

on!(raw_shows_a_stuck_counter_though_it_cannot_move: sim);
fn raw_shows_a_stuck_counter_though_it_cannot_move(rig: &mut Rig) {
    rig.a.profile("infiniband");
    prepare(rig, "echo 65535 >counters/symbol_error");
    let stuck = watch(rig, "--raw", "true").ok().record();
    assert_eq!(
        ["counter", "change", "value"].map(|it| stuck.text(it)),
        ["symbol_error", "-", "65535"]
    );
}

on!(a_gate_misses_where_nothing_counts: sim);
fn a_gate_misses_where_nothing_counts(rig: &mut Rig) {
    watch(rig, "--max xmit_wait=0", "true").exits(1).says("its driver has no counter of xmit_wait");
    rig.a.shell(format!("rm -r {INTERFACE}/ethtool; touch {INTERFACE}/ethtool")).ok();
    watch(rig, "--max errors=0", "true").exits(1).says("ethtool's statistics of errors could not");
    rig.b.profile("roce foreign=yes");
    rig.b.run("rdma-counters --max errors=0 -- true").exits(1).says("this network namespace");
}

on!(a_bond_counts_for_all_of_its_links: sim);
fn a_bond_counts_for_all_of_its_links(rig: &mut Rig) {
    rig.a.profile("bond");
    let job = "for file in fabric/host1/class/net/*/statistics/rx_errors; do echo 3 >$file; done";
    let port = rig.a.run(format!("rdma-counters --format json -- sh -c '{job}'")).ok().record();
    assert_eq!([port.number("errors"), port.number("link_gbps")], [6.0, 400.0]);
}

on!(a_device_may_come_go_and_come_back: sim);
fn a_device_may_come_go_and_come_back(rig: &Rig) {
    let class = "cd fabric/host1/class/infiniband";
    for (script, device, reason) in [
        ("cp -a sim0 new0", "new0:1", "the device is new"),
        ("mv new0 ../old; cp -a ../old new0", "new0:1", "the device was removed and came back"),
        ("rm -r new0", "new0:1", "the device is gone"),
    ] {
        let watched =
            rig.a.run(format!("rdma-counters --max flaps=0 -- sh -c '{class}; {script}'"));
        let records = watched.exits(1).says(&format!("{device}: {reason}")).records();
        let flaps =
            records.iter().map(|it| [it.text("device"), it.text("flaps"), it.text("tx_gbps")]);
        assert_eq!(Vec::from_iter(flaps), [[device, "-", "-"], ["sim0:1", "0", "0"]]);
    }
}

on!(it_reads_only_what_it_prints_and_outlasts_a_driver_that_hangs: sim);
fn it_reads_only_what_it_prints_and_outlasts_a_driver_that_hangs(rig: &Rig) {
    // A reading of a named pipe without a writer never returns.
    prepare(rig, "mkfifo hw_counters/rx_write_requests hung; ln -f hung hw_counters/out_of_buffer");
    watch(rig, "--columns tx_gbps,errors --max retransmits=0", "true").ok();
    watch(rig, "--timeout 0.2 --columns rnr", "true").exits(3).says("did not answer");
    let hang = "ln -f hung counters/port_xmit_data";
    watch(rig, "--timeout 2 --columns tx_gbps", hang).exits(4).says("did not answer");
}
