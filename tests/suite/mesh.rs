//! rdma-mesh on simulated hosts: planted faults are named, and nothing outlives a run.

use std::fs;
use std::time::Duration;

use harness::{Outcome, Process, Rig, Signal, on, wait_until};

/// Slow links and sleeping ends, so that many flows keep their pace on a few busy processors.
pub(crate) const TOOL: &str = "rdma-writebw -e -s 4K -t 2 -D 50ms --warmup 0";
const RAILS: &str = "device sim0; port; gid 0 v2 ipv4; device sim1; port; gid 0 v2 ipv4; \
    device sim2; port; gid 0 v2 ipv4";

/// Writes a launcher for the hosts n1, n2 and so on, and gives the command up to its options.
/// `cases` are those of a shell's `case` on the host's name.
pub(crate) fn mesh(rig: &Rig, hosts: usize, cases: &str) -> String {
    let script = format!(
        "echo $1 $$ >>launches; echo Welcome; export RDMA_SIM_HOST=${{1#n}}\n\
         case $1 in {cases} esac; shift; exec \"$@\""
    );
    fs::write(rig.a.scratch().join("on"), script).unwrap();
    format!("rdma-mesh --via 'sh on {{}}' --hosts 'n[1-{hosts}]'")
}

fn launches(rig: &Rig) -> String {
    fs::read_to_string(rig.a.scratch().join("launches")).unwrap_or_default()
}

/// The suspects in a run's records, which must be those that the run itself named.
#[track_caller]
fn suspects(rig: &Rig, run: &Outcome, options: &str) -> Vec<String> {
    let command = rig.a.command(format!("rdma-mesh --suspects --format json {options}"));
    let judged = command.input(run.stdout.as_str()).run();
    assert_eq!(judged.status, run.status);
    let mut found = Vec::new();
    for record in judged.records().iter().filter(|record| record.text("verdict") == "FAIL") {
        run.says(record.text("detail"));
        let mut hosts = [record.text("host"), record.text("peer")];
        hosts.sort_unstable();
        let hosts = hosts.join(" ").replace("- ", "");
        found.push(format!("{hosts} {} {}", record.text("device"), record.text("dir")));
    }
    assert_eq!(found.len(), run.stderr.matches("\n  FAIL ").count());
    found
}

fn names_the_planted_faults(rig: &mut Rig, hosts: usize, rails: &[&str]) {
    rig.a.profile(&format!(
        "{RAILS}; set rate=0.02; set host=2 device=sim1 rate=0.001; \
         set host=3 device=sim0 send_rate=0.001; pair 4 5 rate=0.001"
    ));
    let mesh = mesh(rig, hosts, "n6) echo 'No route to host' >&2; exit 255;;");
    let options = format!("-d {} --flows 24 --tolerance 75", rails.join(","));
    let run = rig.a.command(format!("{mesh} {options} -- {TOOL}")).limit(1800).run();
    let ports = ["n6 - both", "n2 sim1:1 both", "n3 sim0:1 out"].map(String::from);
    let pairs = rails.iter().map(|rail| format!("n4 n5 {rail}:1 both"));
    let expected: Vec<_> = ports.into_iter().chain(pairs).collect();
    let mut found = suspects(rig, run.exits(1), "--tolerance 75");
    found[3..].sort();
    assert_eq!(found, expected);
    run.says("n6: unreachable: sh ended: No route to host").says("bad in 3 tries");
    let first_tries = run.records().iter().filter(|record| record.count("try") == 1).count();
    assert_eq!(first_tries, hosts * (hosts - 1) * rails.len());
    assert_eq!(launches(rig).lines().count(), hosts);
    rig.a.command("rdma-plot").input(run.stdout).run().ok().prints("< from n3 sim0:1");
}

on!(finds_each_fault_among_7_hosts: sim);
fn finds_each_fault_among_7_hosts(rig: &mut Rig) {
    names_the_planted_faults(rig, 7, &["sim0", "sim1"]);
}

on!(finds_each_fault_among_64_hosts: sim_full);
fn finds_each_fault_among_64_hosts(rig: &mut Rig) {
    names_the_planted_faults(rig, 64, &["sim0", "sim1", "sim2"]);
}

on!(every_tool_and_pattern_runs: sim);
fn every_tool_and_pattern_runs(rig: &mut Rig) {
    rig.a.profile("gpu-node");
    for (options, tool, records) in [
        ("--pattern ring --min gbps=0", "rdma-sendbw -s 64,128", 16),
        ("--pattern incast --min gbps=0", "rdma-atomicbw", 3),
        ("--min gbps=0 --flows 1", "rdma-writebw -b", 6),
        ("--pattern incast --min p50_us=0", "rdma-readlat", 3),
    ] {
        let run = rig.a.run(format!("{} {options} -- {tool} -e -n 20", mesh(rig, 4, "")));
        let found = run.ok().says("no suspect in").records();
        assert_eq!(found.len(), records);
        assert!(
            found.iter().all(|r| r.text("verdict") == "PASS" && r.text("to_device") == "sim1:1")
        );
        let columns = found[0].columns();
        assert_eq!(columns[..7].join(" "), "from from_device to to_device try verdict op");
        assert_eq!(columns.last(), Some(&"detail"));
    }
}

on!(a_read_blames_the_port_that_sends_the_data: sim);
fn a_read_blames_the_port_that_sends_the_data(rig: &mut Rig) {
    rig.a.profile("roce; set host=2 send_rate=0.0005");
    let mesh = mesh(rig, 3, "") + " --min gbps=0.001";
    for tool in ["rdma-readbw", "rdma-writebw --reversed"] {
        let run = rig.a.run(format!("{mesh} --retries 1 -- {tool} -e -s 1K -n 8 --warmup 0"));
        assert_eq!(suspects(rig, run.exits(1), "--min gbps=0.001"), ["n2 sim0:1 out"]);
    }
}

on!(a_ring_clears_a_host_between_two_bad_ones: sim);
fn a_ring_clears_a_host_between_two_bad_ones(rig: &Rig) {
    let mesh = mesh(rig, 8, "n2 | n4) export RDMA_SIM_FAULT=fail=create_cq:EIO;;");
    let run = rig.a.run(format!("{mesh} --pattern ring --min gbps=0 --retries 1 -- {TOOL}"));
    assert_eq!(suspects(rig, run.exits(1), "--min gbps=0"), ["n2 sim0:1 both", "n4 sim0:1 both"]);
}

on!(a_broken_port_is_named_with_its_reason: sim);
fn a_broken_port_is_named_with_its_reason(rig: &mut Rig) {
    rig.a.profile("roce; set host=2 state=down");
    let mesh = mesh(rig, 8, "n3) export RDMA_SIM_FAULT=crash=create_qp;;");
    let run = rig.a.run(format!("{mesh} --min gbps=0 -- rdma-writebw -e -n 5"));
    assert_eq!(suspects(rig, run.exits(1), "--min gbps=0"), ["n2 - both", "n3 sim0:1 both"]);
    run.says("sim0:1 is down").says("peers in a row: on n3: the tool died of signal: 11");
    let was_run = |record: &&harness::Record| record.text("detail").starts_with("on n3");
    assert!(run.records().iter().filter(was_run).count() < 2 * 6);
}

on!(bad_data_is_blamed_at_once: sim);
fn bad_data_is_blamed_at_once(rig: &Rig) {
    let mesh = mesh(rig, 3, "n1) export RDMA_SIM_FAULT=flip-bit=10@20;;");
    let run = rig.a.run(format!("{mesh} --min gbps=0 -- rdma-sendbw -e -n 100 --verify"));
    assert_eq!(suspects(rig, run.exits(1).says("bad data"), "--min gbps=0"), ["n1 sim0:1 out"]);
}

on!(flows_wait_for_the_slowest_to_be_ready: sim);
fn flows_wait_for_the_slowest_to_be_ready(rig: &mut Rig) {
    // The ends on sim1 start later than the others' deadline, and note what sim0 has sent by then.
    let late = "#!/bin/sh\ncase $* in *sim1*) sleep 3\n\
        cat fabric/host1/class/infiniband/sim0/ports/1/counters/port_rcv_packets >>seen; esac\n\
        exec rdma-writebw \"$@\"";
    let copy = "cat >rdma-writebw; chmod +x rdma-writebw; cp $(command -v rdma-mesh) .";
    rig.a.profile(RAILS).command(format!("sh -c '{copy}'")).input(late).run().ok();
    let options = "-d sim0,sim1 --pattern incast --peer-path ./rdma-mesh --timeout 30 --retries 0";
    let tool = "rdma-writebw -e -s 64 -n 1000 --timeout 2";
    rig.a.run(format!("{} {options} --min gbps=0 -- {tool}", mesh(rig, 2, ""))).ok();
    let seen = fs::read_to_string(rig.a.scratch().join("seen")).unwrap();
    assert!(seen.lines().map(|count| count.parse::<u64>().unwrap()).max().unwrap() < 100);
    assert!(rig.a.packets_received() >= 1000);
}

/// A mesh whose flows would run for minutes, once the first are under way.
fn under_way(rig: &mut Rig, options: &str, cases: &str) -> Process {
    rig.a.profile("roce rate=0.01");
    // This makes the counters.
    rig.a.run("rdma-ports").ok();
    let enough = rig.a.packets_sent() + 50;
    let run =
        rig.a.spawn(format!("{} {options} -- rdma-writebw -e -s 4K -D 10m", mesh(rig, 2, cases)));
    wait_until("traffic flowed", Duration::from_secs(60), || rig.a.packets_sent() > enough);
    run
}

on!(a_signal_leaves_nothing_running: sim);
fn a_signal_leaves_nothing_running(rig: &mut Rig) {
    for signal in [Signal::Int, Signal::Hup, Signal::Kill] {
        // As with ssh, the far side of n2 is no descendant that a signal could reach.
        let run = under_way(rig, "", "n2) shift; exec setsid --fork --wait \"$@\";;");
        run.signal(signal);
        run.wait().dies_of(signal);
        rig.a.wait_until_idle();
    }
}

on!(hosts_stop_when_the_controller_falls_silent: sim_full);
fn hosts_stop_when_the_controller_falls_silent(rig: &mut Rig) {
    let run = under_way(rig, "--timeout 3", "");
    run.signal(Signal::Stop);
    let ids = launches(rig).replace("n1 ", "").replace("n2 ", "");
    rig.a
        .shell(format!(
            "for id in {}; do until grep -q zombie /proc/$id/status; do sleep 0.1; done; done",
            ids.replace('\n', " ")
        ))
        .ok();
    run.signal(Signal::Cont);
    run.wait().exits(1).says("no word from the controlling host");
    rig.a.wait_until_idle();
}

on!(a_hanging_host_costs_one_timeout: sim);
fn a_hanging_host_costs_one_timeout(rig: &Rig) {
    let mesh = mesh(rig, 5, "n2) sleep 600;;");
    let run = rig.a.spawn(format!("{mesh} --timeout 3 --min gbps=0 -- {TOOL} --timeout 600"));
    run.wait_for_record();
    let id = launches(rig).lines().find_map(|line| line.strip_prefix("n4 ")).unwrap().to_owned();
    rig.a.shell(format!("kill -STOP -- -{id}")).ok();
    let run = run.wait();
    assert_eq!(suspects(rig, run.exits(1), "--min gbps=0"), ["n2 - both", "n4 - both"]);
    run.says("3s (--connect-timeout)").says("3s (--timeout)");
    let is_spared = |host| !["n2", "n4"].contains(&host);
    let records = run.records();
    let spared = records.iter().filter(|r| is_spared(r.text("from")) && is_spared(r.text("to")));
    assert_eq!(spared.map(|record| record.text("verdict")).collect::<Vec<_>>(), ["PASS"; 6]);
    rig.a.wait_until_idle();
}

on!(says_why_nothing_could_start: sim);
fn says_why_nothing_could_start(rig: &Rig) {
    let run = |options| rig.a.run(format!("{} {options} -- {TOOL}", mesh(rig, 2, "")));
    run("--peer-path /missing").exits(3).says("/missing").says("--peer-path");
    run("-d mlx5_0 --format json").exits(3).says("use one of sim0:1").prints("\"error\"");
    run("-d sim0,simeth0").exits(2).says("two of the names mean sim0:1");
    let missing = rig.a.run("rdma-mesh --via './missing {}' --hosts a,b rdma-sendbw");
    missing.exits(3).says("cannot run ./missing");
}

on!(a_terminal_shows_progress: sim);
fn a_terminal_shows_progress(rig: &Rig) {
    let line = format!("{} --min gbps=0 -- {TOOL}", mesh(rig, 3, ""));
    let run = rig.a.run(format!("script -qec {} /dev/null", harness::quote(&line)));
    run.ok().prints("\rround 2 of 3, ").prints("s left, 0 failed");
}
