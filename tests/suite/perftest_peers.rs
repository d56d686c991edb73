//! Our tools against Debian's perftest, as its client and as its server.

use std::time::Duration;

use harness::{Backend, Outcome, Rig, Signal, on, wait_until};

use crate::perftesting::Role::{self, Client, Server};
use crate::perftesting::{TOOLS, close, facing, linked, our_name, row, rows};

/// The value that follows `flag`.
fn value(flags: &str, flag: &str) -> Option<u64> {
    flags.split(' ').skip_while(|word| *word != flag).nth(1)?.parse().ok()
}

/// Runs a line such as `write_bw -n 5` on both ends. Both must succeed, and report what the flags
/// ask for.
#[track_caller]
fn meets(rig: &Rig, role: Role, line: &str) {
    let (tool, flags) = line.split_once(' ').unwrap_or((line, ""));
    let has = |flag| flags.split(' ').any(|word| word == flag);
    let ours = format!("{} --format json {flags}", our_name(tool));
    let (ours, perftest) = facing(rig, role, &ours, &format!("ib_{tool} -F {flags}"));
    let (records, rows) = (ours.ok().records(), rows(perftest.ok()));

    // An end that only holds memory hears of the last size, or in a latency test of none.
    let (latency, starts) = (tool.ends_with("lat"), (role == Client) != has("--reversed"));
    let mutual = has("-b") || tool.starts_with("send") || tool == "write_lat";
    let sweep = if has("UD") { value(flags, "-m").unwrap_or(4096).ilog2() } else { 23 };
    let sizes = if has("-a") { sweep as usize } else { 1 };
    let due = |starts: bool| if starts || mutual { sizes } else { usize::from(!latency) };
    assert_eq!((records.len(), rows.len()), (due(starts), due(!starts)), "{role:?} of {line}");

    let count = value(flags, "-n").unwrap_or(if tool == "write_bw" { 5000 } else { 1000 });
    let each_way = count * value(flags, "-q").unwrap_or(1);
    for record in &records {
        let counted = record.count(if latency { "samples" } else { "messages" });
        match (has("-D"), latency) {
            (true, _) => assert!(counted > 0, "{role:?} of {line}"),
            // The first exchange of a ping-pong is not timed.
            (false, true) => assert_eq!(counted, count - u64::from(mutual), "{role:?} of {line}"),
            (false, false) => {
                assert_eq!(counted, each_way << u8::from(has("-b")), "{role:?} of {line}")
            }
        }
    }
    for (record, row) in records.iter().rev().zip(rows.iter().rev()) {
        assert_eq!(record.text("bytes"), row[0], "{role:?} of {line}");
        assert!(has("-D") || row[1] == each_way.to_string(), "{role:?} of {line}");
    }
    if let (Some(record), Some(row), false) = (records.last(), rows.last(), mutual) {
        let (megabytes, mpps) = (row[3].parse().unwrap(), row[4].parse().unwrap());
        let unit = 1e9 / f64::from(8 << 20);
        assert!(close(record.number("gbps") * unit, megabytes, 0.011), "{role:?} of {line}");
        assert!(close(record.number("mpps"), mpps, 2e-6), "{role:?} of {line}");
    }
}

#[track_caller]
fn in_both_roles(rig: &Rig, lines: &[impl AsRef<str>]) {
    for line in lines {
        meets(rig, Client, line.as_ref());
        meets(rig, Server, line.as_ref());
    }
}

/// Has the roles take turns, for half the time.
#[track_caller]
fn in_turn(rig: &Rig, lines: &[&str]) {
    for (line, role) in lines.iter().zip([Client, Server].into_iter().cycle()) {
        meets(rig, role, line);
    }
}

on!(every_tool_meets_perftest: debian, rxe);
fn every_tool_meets_perftest(rig: &Rig) {
    in_both_roles(rig, &TOOLS.map(|tool| format!("{tool} -n 20")));
}

on!(takes_perftests_defaults: debian);
fn takes_perftests_defaults(rig: &Rig) {
    in_turn(rig, &["write_bw", "send_bw", "send_lat"]);
}

on!(meets_perftest_in_each_mode: debian, rxe);
fn meets_perftest_in_each_mode(rig: &Rig) {
    let lines = [
        "write_bw -b -q 3 -n 20 -s 1024",
        "send_bw -b -q 2 -n 20 -s 1024",
        "send_bw -c UD -q 2 -n 20 -s 512",
        "write_bw -c UC -n 20 -s 64",
        "read_bw -b -D 1 -s 1024",
        "send_lat -c UD -D 1",
    ];
    in_turn(rig, &lines);
}

on!(meets_perftest_in_timed_and_reversed_runs: debian);
fn meets_perftest_in_timed_and_reversed_runs(rig: &Rig) {
    let lines = [
        "write_lat -D 1",
        "send_bw -D 1",
        "send_bw -b -D 1",
        "atomic_bw -D 1 -q 2",
        "read_bw --reversed -n 20 -o 2",
        "send_bw --reversed -n 20",
    ];
    in_turn(rig, &lines);
}

// perftest takes a fifth of a second for each row, so these are the sweeps with the fewest.
on!(meets_perftest_in_sweeps: debian);
fn meets_perftest_in_sweeps(rig: &Rig) {
    let datagrams = "-c UD -m 256 -a -n 5";
    meets(rig, Client, "write_bw -a -n 5");
    meets(rig, Server, &format!("send_bw {datagrams}"));
    meets(rig, Client, &format!("send_bw {datagrams} -b"));
    meets(rig, Client, "read_lat -a -n 5");
}

on!(speaks_both_forms_of_key: debian);
fn speaks_both_forms_of_key(rig: &mut Rig) {
    rig.a.profile("infiniband");
    rig.b.profile("infiniband");
    in_both_roles(rig, &["send_bw -c UD -n 20", "read_bw -x 0 -n 20"]);
    // A server goes by the client's form.
    let (ours, perftest) = facing(rig, Server, "rdma-readbw --format json", "ib_read_bw -x 0");
    perftest.ok().prints(" GID: ");
    assert!(ours.ok().record().text("peer_gid").starts_with("fe80::"));
    // Without a GID there is no traffic class, which is no reason to stop.
    let (ours, perftest) = facing(rig, Client, "rdma-sendbw --tclass 106", "ib_send_bw");
    ours.ok().says("--tclass has no effect");
    assert!(!perftest.ok().stdout.contains(" GID: "));
}

/// Every mode of each tool that perftest has.
fn matrix(rig: &Rig, tools: &[&str]) -> Vec<String> {
    let mut lines = Vec::new();
    for tool in tools {
        let transports: &[_] = match &tool[..4] {
            "send" => &["RC", "UC", "UD"],
            "writ" => &["RC", "UC"],
            _ => &["RC"],
        };
        let modes: &[_] =
            if tool.ends_with("bw") { &["", " -b", " -q 3", " -b -q 2"] } else { &[""] };
        for (transport, mode) in transports.iter().flat_map(|&c| modes.iter().map(move |&m| (c, m)))
        {
            let start = format!("{tool} -c {transport}{mode}");
            let atomic = tool.starts_with("atomic");
            let size = if atomic { "" } else { " -s 1024" };
            lines.extend([format!("{start} -n 20{size}"), format!("{start} -D 2{size}")]);
            // Soft-RoCE can stop for good within a long UC message; see rdma-toolkit(7), CAVEATS.
            let may_stall = rig.backend == Backend::Rxe && transport == "UC";
            if !atomic && !mode.contains("-q") && !may_stall {
                let mtu = if transport == "UD" { " -m 1024" } else { "" };
                lines.push(format!("{start} -a -n 5{mtu}"));
            }
        }
    }
    lines
}

on!(every_mode_of_write_bw: sim_full, rxe_full);
fn every_mode_of_write_bw(rig: &Rig) {
    in_both_roles(rig, &matrix(rig, &["write_bw"]));
}

on!(every_mode_of_send_bw: sim_full, rxe_full);
fn every_mode_of_send_bw(rig: &Rig) {
    in_both_roles(rig, &matrix(rig, &["send_bw"]));
}

on!(every_mode_of_read_and_atomic_bw: sim_full, rxe_full);
fn every_mode_of_read_and_atomic_bw(rig: &Rig) {
    in_both_roles(rig, &matrix(rig, &["read_bw", "atomic_bw"]));
}

on!(every_mode_of_latency: sim_full, rxe_full);
fn every_mode_of_latency(rig: &Rig) {
    in_both_roles(rig, &matrix(rig, &TOOLS[4..]));
}

on!(the_other_flags_meet_perftest: sim_full, rxe_full);
fn the_other_flags_meet_perftest(rig: &Rig) {
    let lines = [
        "send_bw -e -n 20",
        "send_lat -e -n 20",
        "send_bw --use-srq -q 2 -n 20",
        "write_bw -l 4 -Q 4 -t 8 -n 20 -s 64",
        // perftest's own warm-up hangs with small messages.
        "write_bw --perform_warm_up -n 20",
        "send_bw --perform_warm_up -n 20 -s 64",
        "atomic_bw -A CMP_AND_SWAP -n 20",
        "write_bw --reversed -n 20",
        "write_lat -n 600",
    ];
    in_both_roles(rig, &lines);
}

on!(counts_between_perftests_margins: debian);
fn counts_between_perftests_margins(rig: &Rig) {
    let flags = "-D 3 -f 1 --rate_limit 1 -s 8192 --report_gbits";
    let ours = linked(&rig.a, &format!("ib_read_bw {flags}"));
    let (ours, perftest) = facing(rig, Client, &ours, "ib_read_bw -D 3 -s 8192 --report_gbits");
    let ours = row(&ours);
    assert_eq!(ours, row(&perftest));
    let seconds = ours[1] / ours[4] / 1e6;
    assert!(seconds < 2.5, "{seconds} s were counted");
}

on!(counts_the_datagrams_that_perftest_loses: debian);
fn counts_the_datagrams_that_perftest_loses(rig: &mut Rig) {
    rig.a.fault("loss=10");
    let (ours, perftest) =
        facing(rig, Server, "rdma-sendbw -c UD --format json", "ib_send_bw -c UD");
    perftest.ok();
    let record = ours.ok().says("of 1000 messages were lost").record();
    assert_eq!(record.count("messages") + record.count("lost"), 1000);
    let (ours, _) = facing(rig, Client, "rdma-writebw -c UC -n 20", "ib_write_bw -c UC");
    ours.ok().says("perftest does not say what arrives");
}

on!(finds_the_gid_that_perftest_chose: debian);
fn finds_the_gid_that_perftest_chose(rig: &Rig) {
    let (ours, perftest) = facing(rig, Server, "rdma-sendbw --format json", "ib_send_bw -x 5");
    perftest.ok();
    assert_eq!(ours.ok().record().count("gid_index"), 5);
    let ipv6 = linked(&rig.a, "ib_send_bw --ipv6");
    let (ours, perftest) = facing(rig, Client, &ipv6, "ib_send_bw -x 5");
    perftest.ok();
    ours.ok().prints("GID index       : 5");
    // perftest leaves first, so a client can only say what it has seen.
    rig.pair("rdma-sendbw", "ib_send_bw -x 5").0.exits(3).says("perftest 6.06");
}

#[track_caller]
fn fails(ours: &Outcome, status: i32, texts: &[&str]) {
    ours.exits(status);
    texts.iter().for_each(|text| _ = ours.says(text));
    assert_eq!(ours.stdout, "");
}

on!(refuses_what_perftest_cannot_join_in: debian);
fn refuses_what_perftest_cannot_join_in(rig: &Rig) {
    for flag in
        ["--verify", "--imm", "--warmup 1", "--buffer-size 1M", "--size 64,128", "--repeat 2"]
    {
        let name = flag.split(' ').next().unwrap();
        let (server, port) = rig.listen("ib_send_bw");
        let ours = rig.connect(format!("rdma-sendbw {flag}"), port).wait();
        fails(&ours, 2, &[name, "cannot work with a perftest"]);
        drop(server);
    }
    let (_, ours) = rig.pair("ib_read_bw", "rdma-readbw --verify");
    fails(&ours, 2, &["--verify cannot work with a perftest"]);
}

on!(refuses_rdma_cm_with_perftest: rxe);
fn refuses_rdma_cm_with_perftest(rig: &Rig) {
    let (ours, _) = rig.pair("rdma-sendbw -R", "ib_send_bw");
    fails(&ours, 2, &["(-R) cannot work with a perftest"]);
    // Under -R perftest has no TCP port, so to us it is not there.
    let closed = rig.connect("rdma-sendbw -R --timeout 0.5", rig.port()).wait();
    fails(&closed, 3, &["a perftest server with -R opens no TCP port"]);
}

on!(says_how_the_flags_differ: debian);
fn says_how_the_flags_differ(rig: &Rig) {
    let against = |ours: &str, perftest: &str| {
        let (_server, port) = rig.listen(perftest);
        rig.connect(ours, port).wait()
    };
    fails(&against("rdma-readbw -q 3", "ib_read_bw"), 3, &["the peer has -q 1"]);
    fails(&against("rdma-readbw", "ib_read_bw -q 2"), 3, &["more queue pairs (-q)"]);
    let large = against("rdma-readbw -s 1M", "ib_read_bw");
    fails(&large, 4, &["REM_ACCESS", "not told the test", "-s 1048576"]);
    let small = against("rdma-sendbw --reversed", "ib_send_bw --reversed -s 64");
    fails(&small, 4, &["a message of 64 bytes arrived", "the same -s"]);
}

/// Starts an endless run, does `harm` to perftest once the traffic flows, and gives our outcome.
fn harmed(rig: &Rig, role: Role, line: &str, harm: Signal) -> Outcome {
    let (tool, flags) = line.split_once(' ').unwrap();
    let ours = format!("{} --timeout 1 {flags}", our_name(tool));
    let perftest = format!("ib_{tool} -F {flags}");
    // A simulated host has counters once it has run something.
    rig.b.run("ibv_devices").ok();
    let before = rig.b.packets_received();
    let (server, port) = rig.listen(if role == Server { &ours } else { &perftest });
    let client = rig.connect(if role == Client { &ours } else { &perftest }, port);
    let limit = Duration::from_secs(60);
    wait_until("traffic flowed", limit, || rig.b.packets_received() > before + 10);
    let (ours, perftest) = if role == Client { (client, server) } else { (server, client) };
    perftest.signal(harm);
    ours.wait()
}

on!(notices_a_perftest_that_dies: debian);
fn notices_a_perftest_that_dies(rig: &Rig) {
    for (role, tool) in [(Server, "read_bw"), (Server, "send_bw"), (Client, "write_lat")] {
        let ours = harmed(rig, role, &format!("{tool} -n 10000000"), Signal::Kill);
        // An end that sends may hear of it from its device first.
        let cause = if role == Server { "the peer is gone" } else { "measuring 2 bytes" };
        fails(&ours, 4, &[cause, "perftest 6.06"]);
    }
}

on!(notices_a_perftest_that_freezes: debian);
fn notices_a_perftest_that_freezes(rig: &Rig) {
    for (role, tool) in [(Server, "read_bw"), (Client, "send_lat")] {
        let ours = harmed(rig, role, &format!("{tool} -n 10000000"), Signal::Stop);
        fails(&ours, 4, &["stalled", "perftest 6.06"]);
    }
}

on!(outwaits_a_long_run_of_perftests: debian);
fn outwaits_a_long_run_of_perftests(rig: &mut Rig) {
    rig.a.profile("roce rate=0.1");
    rig.b.profile("roce rate=0.1");
    // The connection is silent for twice as long as the server would wait without the traffic.
    let (ours, perftest) = facing(rig, Server, "rdma-readbw --timeout 0.5 -D 6", "ib_read_bw -D 6");
    assert_eq!(ours.ok().record().count("messages"), row(&perftest)[1] as u64);
}

on!(runs_without_end_beside_perftest: debian);
fn runs_without_end_beside_perftest(rig: &Rig) {
    // On the simulator, a full queue of large reads can starve the other direction.
    let endless = "--run_infinitely -D 1 -s 512 -t 4";
    for (ours, perftest, direction) in
        [("rdma-readbw -b", "ib_read_bw -b", "out"), ("rdma-sendbw", "ib_send_bw", "in")]
    {
        let (ours, port) = rig.listen(format!("{ours} {endless}"));
        let _perftest = rig.connect(format!("{perftest} {endless}"), port);
        ours.wait_for_record();
        ours.signal(Signal::Int);
        let first = &ours.wait().dies_of(Signal::Int).records()[0];
        assert_eq!(first.text("dir"), direction);
        assert!(first.count("messages") > 0);
    }
}
