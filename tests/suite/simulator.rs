//! The simulator under programs that are not ours, and `scripts/sim`.

use std::path::Path;
use std::time::Duration;

use harness::{Host, Outcome, Process, Rig, Signal, binaries, on, quote, repository, wait_until};

const LIMIT: Duration = Duration::from_secs(30);

/// Runs the same line at both ends, and gives the client's outcome.
fn both(rig: &Rig, line: &str) -> Outcome {
    let (client, server) = rig.pair(line, line);
    server.ok();
    client.ok();
    client
}

fn use_profile(rig: &mut Rig, profile: &str) {
    rig.a.profile(profile);
    rig.b.profile(profile);
}

on!(devinfo_describes_each_profile: debian);
fn devinfo_describes_each_profile(rig: &mut Rig) {
    let cases = [
        ("roce", "::ffff:10.0.0.2, RoCE v2"),
        ("infiniband", "port_lid:\t\t33"),
        ("gpu-node", "hca_id:\tsim8"),
        ("multi-port", "PORT_DOWN"),
        ("tiny", "max_cqe:\t\t\t255"),
    ];
    for (profile, text) in cases {
        rig.b.profile(profile).run("ibv_devinfo -v").ok().prints(text);
    }
    rig.b.profile("rose").run("ibv_devinfo").exits(2).says("'rose' is not a ready profile");
    rig.a.fault("gremlins").run("ibv_devinfo").exits(2).says("in 'gremlins': no such fault");
    rig.a.fault("crash=open_device").shell("ibv_devinfo; echo $?").prints("139");
}

on!(the_pingpongs_run: debian);
fn the_pingpongs_run(rig: &mut Rig) {
    for (profile, gid) in [("roce", "-g 3"), ("infiniband", "")] {
        use_profile(rig, profile);
        for kind in ["rc", "uc", "ud", "srq"] {
            for mode in ["", "-e"] {
                both(rig, &format!("ibv_{kind}_pingpong -c -n 600 {gid} {mode}"))
                    .prints("600 iters");
            }
        }
        both(rig, &format!("ibv_rc_pingpong -N -n 600 {gid}")).prints("600 iters");
    }
}

const PERFTEST: [&str; 8] = [
    "write_bw",
    "send_bw",
    "read_bw",
    "atomic_bw",
    "send_lat",
    "read_lat",
    "atomic_lat",
    "write_lat",
];

/// Runs each tool, and checks the client's port against the number of messages.
fn perftest_on(rig: &mut Rig, profile: &str, tools: &[&str]) {
    use_profile(rig, profile);
    rig.a.run("ibv_devices").ok();
    for tool in tools {
        let size = if tool.starts_with("atomic") { "" } else { "-s 64" };
        let (line, mut before) = (format!("ib_{tool} -F -n 200 {size}"), 0);
        let (client, server) = crate::perftesting::calibrated(|| {
            before = rig.a.packets_sent();
            rig.pair(&line, &line)
        });
        server.ok();
        client.ok().prints(" 200 ");
        assert_eq!(rig.a.packets_sent() - before, 200, "{tool}");
    }
}

on!(perftest_runs_on_roce: debian);
fn perftest_runs_on_roce(rig: &mut Rig) {
    perftest_on(rig, "roce", &PERFTEST);
}

on!(perftest_runs_on_infiniband: debian);
fn perftest_runs_on_infiniband(rig: &mut Rig) {
    perftest_on(rig, "infiniband", &PERFTEST);
}

// `ib_write_lat` waits for data to land, which on the sink it never does.
on!(perftest_runs_on_the_sink: debian);
fn perftest_runs_on_the_sink(rig: &mut Rig) {
    perftest_on(rig, "sink", &PERFTEST[..7]);
}

/// A client that writes for a long time to a server that sleeps, once the data flows.
fn streaming(rig: &Rig) -> (Process, Process) {
    let line = "ib_write_bw -F -N -n 1000000 -s 4096 -u 8";
    let (server, port) = rig.listen(line);
    let client = rig.connect(line, port);
    rig.a.run("ibv_devices").ok();
    wait_until("data flowed", LIMIT, || rig.a.packets_sent() > 1000);
    (client, server)
}

on!(a_killed_peer_is_a_retry_error: debian);
fn a_killed_peer_is_a_retry_error(rig: &mut Rig) {
    use_profile(rig, "roce rate=0.5");
    let (client, server) = streaming(rig);
    server.signal(Signal::Stop);
    server.signal(Signal::Kill);
    client.wait_for("Failed status 12");
}

on!(a_peer_that_waits_for_a_processor_causes_no_retry: debian);
fn a_peer_that_waits_for_a_processor_causes_no_retry(rig: &mut Rig) {
    use_profile(rig, "roce rate=0.5");
    let (_client, server) = streaming(rig);
    server.signal(Signal::Stop);
    // Twenty times as long as all the retries would take.
    std::thread::sleep(Duration::from_millis(170));
    let stalled_at = rig.a.packets_sent();
    server.signal(Signal::Cont);
    wait_until("data flowed again", LIMIT, || rig.a.packets_sent() > stalled_at + 1000);
    assert_eq!(rig.a.counter("local_ack_timeout_err"), 0);
}

on!(memcheck_finds_nothing: debian);
fn memcheck_finds_nothing(rig: &Rig) {
    let line = "ibv_rc_pingpong -g 3 -e -n 20";
    let checked = format!("valgrind -q --error-exitcode=9 --leak-check=full {line}");
    let (client, server) = rig.pair(checked, line);
    server.ok();
    assert_eq!(client.ok().stderr, "");
}

fn script(arguments: &str) -> Outcome {
    let script = repository().join("scripts/sim");
    let line = format!("{} {arguments}", quote(script.to_str().unwrap()));
    let library = binaries().join("librdma_sim.so");
    Host::plain().command(line).env("RDMA_SIM_LIBRARY", library.to_str().unwrap()).run()
}

#[test]
fn the_script_passes_settings_and_status_and_removes_its_fabric() {
    let show =
        "echo $RDMA_SIM_PROFILE $RDMA_SIM_FAULT $RDMA_SIM_HOST; grep -c rdma_sim /proc/self/maps";
    let options = "--profile=tiny --fault no-sm --fault loss=2 --host 3";
    let outcome = script(&format!("{options} sh -c '{show} && echo $RDMA_SIM_FABRIC && exit 7'"));
    let fabric = outcome.exits(7).prints("tiny no-sm,loss=2 3\n").stdout.lines().last().unwrap();
    wait_until("the fabric was removed", LIMIT, || !Path::new(fabric).exists());
}

#[test]
fn the_script_explains_itself() {
    script("--list").ok().prints("`gpu-node`").prints("`inline-928`");
    script("--host").exits(2).says("--host needs a value");
    script("--hots 2 true").exits(2).says("unknown option --hots");
    script("").exits(2).says("no command");
}
