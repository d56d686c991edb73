//! rdma-counters: its figures against known traffic, its intervals, and its work in a pipe.
//!
//! `drivers` has each driver's files and their edges, and `command` the watching of a job.

mod command;
mod drivers;

use std::fs;

use harness::{Record, Rig, Signal, on, quote};

use crate::mesh::mesh;

/// Has `a` watch itself run `client` against `b`, and gives the client's record and the port's.
fn watch(rig: &Rig, options: &str, client: &str) -> (Record, Record) {
    let job =
        rig.via(format!("rdma-counters {options} --format json --output-file ports -- {client}"));
    let client = job.ok().record();
    (client, rig.a.run("cat ports").record())
}

on!(the_totals_are_those_of_the_traffic_with_every_driver_s_names: sim);
fn the_totals_are_those_of_the_traffic_with_every_driver_s_names(_: &Rig) {
    let profiles = ["roce", "infiniband", "roce counters=bnxt_re", "roce counters=irdma"];
    crate::measuring::in_parallel(&profiles, |rig, profile| {
        rig.a.profile(profile);
        rig.b.profile(profile);
        let (_, port) = watch(rig, "", "rdma-writebw -e -s 64K -n 100 --warmup 0");
        assert_carried(&port, 100 << 16);
        assert!((1600..1700).contains(&port.count("tx_packets")), "{port:?}");
        assert_eq!([port.count("errors"), port.count("flaps")], [0, 0]);
    });
}

on!(efa_has_its_traffic_counted_and_its_errors_unknown: sim);
fn efa_has_its_traffic_counted_and_its_errors_unknown(rig: &mut Rig) {
    if !rig.provider("efa") {
        return;
    }
    let (_, port) = watch(rig, "--max discards=0", "rdma-sendbw -s 4K -n 400 --warmup 0");
    assert_carried(&port, 400 << 12);
    assert_eq!(["errors", "flaps", "retransmits"].map(|it| port.text(it)), ["-", "-", "0"]);
    rig.a.run("rdma-counters --max errors=0 -- true").exits(1).says("no counter of errors");
    audit(rig, "").ok().says("NOTE n[1-4] efa_0:1: its driver counts no errors or flaps");
}

/// The trial of the path sends a little more.
#[track_caller]
fn assert_carried(port: &Record, bytes: u64) {
    assert!((bytes..bytes + 100_000).contains(&port.count("tx_bytes")), "{port:?}");
    assert!(port.count("rx_bytes") < 100_000, "{port:?}");
    let gbps = port.number("tx_bytes") * 8e-9 / port.number("seconds");
    assert!((port.number("tx_gbps") / gbps - 1.0).abs() < 0.001, "{port:?}");
    let share = 100.0 * gbps / port.number("link_gbps");
    assert!((port.number("link_pct") / share - 1.0).abs() < 0.001, "{port:?}");
}

on!(a_link_of_one_gigabit_reads_as_one_gigabit: sim);
fn a_link_of_one_gigabit_reads_as_one_gigabit(rig: &mut Rig) {
    rig.a.profile("roce rate=1");
    let via = quote(&rig.b.via()).into_owned();
    let load =
        rig.a.spawn(format!("rdma-writebw -e -s 1M --run-infinitely --interval 0.1 --via {via}"));
    load.wait_for_record();
    // A busy machine lets the link idle now and then, so this waits for an interval that it did not.
    let counters = rig.a.spawn("rdma-counters --interval 1 --columns tx_gbps,rx_gbps,link_pct");
    let is_right = |record: &Record| {
        ["tx_gbps", "link_pct"].iter().all(|it| (record.number(it) - 1.0).abs() < 0.05)
    };
    let limit = std::time::Duration::from_secs(60);
    harness::wait_until("it read 1 Gb/s", limit, || {
        Record::parse(&counters.stdout()).iter().any(is_right)
    });
    for record in Record::parse(&counters.stdout()) {
        assert!(record.number("tx_gbps") < 1.5 && record.number("rx_gbps") < 0.01, "{record:?}");
    }
}

on!(mishaps_show_in_their_columns_and_under_their_own_names: sim);
fn mishaps_show_in_their_columns_and_under_their_own_names(rig: &mut Rig) {
    rig.a.fault("retransmit=10,congestion=20");
    let client = "rdma-writebw -e -s 64 -n 100 --warmup 0";
    let (_, port) = watch(rig, "", client);
    assert!(port.count("sequence_errors") >= 10 && port.count("congestion") >= 5, "{port:?}");
    rig.via(format!("rdma-counters --raw --output-file raw -- {client}")).ok();
    let raw = rig.a.run("cat raw").records();
    let named = |name| raw.iter().find(|record| record.text("counter") == name);
    let notices = named("rp_cnp_handled").unwrap();
    assert_eq!(notices.count("value") - notices.count("change"), port.count("congestion"));
    assert_eq!(notices.text("source"), "hw_counters");
    assert!(named("out_of_buffer").is_none());
    assert_eq!(rig.a.run("rdma-counters --raw -D 10ms").ok().says("no counter moved").stdout, "");
}

on!(packets_agree_with_rdma_statistic_and_bytes_are_unknown: rxe);
fn packets_agree_with_rdma_statistic_and_bytes_are_unknown(rig: &Rig) {
    let statistic = || {
        let shown = rig.a.run("rdma statistic show link rxe0/1").ok().stdout.clone();
        let after = |name| shown.split_whitespace().skip_while(|&word| word != name).nth(1);
        ["sent_pkts", "rcvd_pkts"].map(|name| after(name).unwrap().parse::<u64>().unwrap())
    };
    let before = statistic();
    let (_, port) = watch(rig, "--max errors=0,flaps=0", "rdma-writebw -e -s 4K -n 200");
    let after = statistic();
    assert!(port.count("tx_packets") >= 200);
    assert_eq!(port.count("tx_packets"), after[0] - before[0]);
    assert_eq!(port.count("rx_packets"), after[1] - before[1]);
    for column in ["tx_gbps", "rx_gbps", "tx_bytes", "link_pct", "xmit_wait"] {
        assert_eq!(port.text(column), "-");
    }
}

on!(it_prints_each_port_at_each_interval_without_opening_a_device: sim);
fn it_prints_each_port_at_each_interval_without_opening_a_device(rig: &mut Rig) {
    rig.a.profile("multi-port").fault("crash=open_device");
    let devices = |options: &str| {
        let records = rig.a.run(format!("rdma-counters --interval 10ms {options}")).ok().records();
        Vec::from_iter(records.iter().map(|record| record.text("device").to_owned())).join(" ")
    };
    assert_eq!(devices("-n 2"), "sim0:1 sim0:2 sim1:1 sim0:1 sim0:2 sim1:1");
    assert_eq!(devices("-n 1 -d sim0"), "sim0:1 sim0:2");
    assert_eq!(devices("-n 1 -d sim0:2,simeth2"), "sim0:2 sim1:1");
    let timed = rig.a.run("rdma-counters -d sim1 -D 0.25 --interval 0.1 --columns at_s,seconds");
    let records = timed.ok().records();
    assert!(records.len() <= 3 && records[records.len() - 1].number("at_s") >= 0.25);
}

on!(a_signal_ends_it_with_the_last_part_of_an_interval: sim);
fn a_signal_ends_it_with_the_last_part_of_an_interval(rig: &Rig) {
    let counters = rig.a.spawn("rdma-counters --interval 1h");
    let is_caught = |line: &str| {
        let mask = line.strip_prefix("SigCgt:").map(|it| u64::from_str_radix(it.trim(), 16));
        mask.is_some_and(|mask| mask.unwrap() >> (Signal::Term as u32 - 1) & 1 == 1)
    };
    harness::wait_until("it caught signals", std::time::Duration::from_secs(60), || {
        fs::read_to_string(format!("/proc/{}/status", counters.id()))
            .unwrap()
            .lines()
            .any(is_caught)
    });
    counters.signal(Signal::Term);
    assert_eq!(counters.wait().dies_of(Signal::Term).record().text("device"), "sim0:1");
}

on!(a_wrong_request_is_refused_with_its_reason: sim);
fn a_wrong_request_is_refused_with_its_reason(rig: &mut Rig) {
    for (options, status, reason) in [
        ("-d mlx5_9", 3, "use one of sim0:1"),
        ("-n 1 -D 1", 2, "give one"),
        ("-D 1 -- true", 2, "give one"),
        ("--interval 1ms", 2, "at least 10ms"),
        ("--max erors=0", 2, "no numeric column"),
        ("--raw --max errors=0", 2, "not --raw"),
        ("--output-file no/such", 2, "no/such"),
        ("sim0", 3, "a device goes after -d"),
    ] {
        assert_eq!(
            rig.a.run(format!("rdma-counters {options}")).exits(status).says(reason).stdout,
            ""
        );
    }
    rig.b.fault("no-device").run("rdma-counters --max errors=0 -- touch ran").exits(3);
    assert!(!rig.b.scratch().join("ran").exists());
}

on!(rdma_plot_draws_both_directions: sim);
fn rdma_plot_draws_both_directions(rig: &mut Rig) {
    rig.a.profile("multi-port");
    for format in ["table", "json"] {
        let line = format!("rdma-counters -n 3 --interval 10ms --format {format} | rdma-plot");
        rig.a.shell(line).ok().prints("tx_gbps, rx_gbps over at_s").prints("sim1:1 rx_gbps");
    }
    rig.a.shell("rdma-counters -- true | rdma-plot --ascii").ok().prints("@ tx_gbps  = rx_gbps");
}

fn audit(rig: &Rig, options: &str) -> harness::Outcome {
    rig.a.run(format!("{} {options} -- rdma-counters -D 0.1", mesh(rig, 4, "")))
}

on!(a_mesh_names_the_ports_with_errors: sim);
fn a_mesh_names_the_ports_with_errors(rig: &mut Rig) {
    rig.a.profile("infiniband");
    let sound = audit(rig, "");
    let hosts = sound.ok().says("no fault in 4 records").records();
    assert_eq!(Vec::from_iter(hosts.iter().map(|it| it.text("host"))), ["n1", "n2", "n3", "n4"]);
    let file = |host: u32, name: &str| {
        format!("fabric/host{host}/class/infiniband/sim0/ports/1/counters/{name}")
    };
    fs::write(rig.a.scratch().join(file(3, "link_downed")), "255\n").unwrap();
    // Each reading of a named pipe waits for its writer, who has by then put the next in its place.
    let rising = file(2, "symbol_error");
    let counted = |options: &str| {
        rig.a.shell(format!("rm {rising}; mkfifo {rising}; echo 12 >next")).ok();
        let _writer = rig.a.spawn(format!("sh -c '{{ mv next {rising}; echo 5; }} >{rising}'"));
        audit(rig, options)
    };
    counted("")
        .exits(1)
        .says("2 faults")
        .says("FAIL n2 sim0:1: errors rose by 7")
        .says("FAIL n3 sim0:1: flaps is unknown: link_downed is stuck");
    counted("--max errors=7").exits(1).says("1 fault");
    rig.a.shell("rm -r fabric/host[14]/class/infiniband/sim0/ports/1/counters").ok();
    audit(rig, "")
        .exits(1)
        .says("FAIL n[1,4] sim0:1: its driver counts no errors or discards or flaps");
}

on!(a_mesh_refuses_what_it_cannot_judge: sim);
fn a_mesh_refuses_what_it_cannot_judge(rig: &Rig) {
    for (options, reason) in [
        ("", "-D 10"),
        ("-D 1 --raw", "--raw is not for"),
        ("-D 1 --output-file x", "--output-file is not for"),
        ("-- touch ran -D 1", "runs no command"),
        ("-D 1 touch ran", "give one"),
    ] {
        rig.a.run(format!("{} -- rdma-counters {options}", mesh(rig, 1, ""))).exits(2).says(reason);
    }
    assert!(!rig.a.scratch().join("ran").exists());
}
