//! The four ways to start, and each reason that a test cannot.

use std::io::Write;
use std::net::TcpListener;

use harness::{Host, Rig, Signal, on, quote};

use crate::measuring::{against_bare_server, both_fail, in_full};

on!(loopback_and_via_print_each_record_once: sim, rxe, siw);
fn loopback_and_via_print_each_record_once(rig: &Rig) {
    for outcome in [rig.a.run("rdma-sendbw --loopback -n 9"), rig.via("rdma-sendbw -n 9")] {
        assert_eq!(outcome.ok().record().count("messages"), 9);
    }
}

on!(serves_client_after_client: sim, rxe);
fn serves_client_after_client(rig: &Rig) {
    let (server, port) = rig.listen("rdma-writebw --serve");
    rig.connect("rdma-sendbw", port).wait().exits(3).says("wrong tool");
    (1..=3).for_each(|count| _ = rig.connect(format!("rdma-writebw -n {count}"), port).wait().ok());
    harness::wait_until("the last record", std::time::Duration::from_secs(60), || {
        server.stdout().lines().count() == 6
    });
    server.signal(Signal::Term);
    let records = server.wait().dies_of(Signal::Term).records();
    assert_eq!(Vec::from_iter(records.iter().map(|record| record.count("messages"))), [1, 2, 3]);
}

on!(a_client_waits_for_its_server: sim);
fn a_client_waits_for_its_server(rig: &Rig) {
    let port = rig.port();
    // The client's first call is answered by hanging up, so it is known to have come too early.
    let early = TcpListener::bind(("127.0.0.1", port)).unwrap();
    let client = rig.connect("rdma-writebw -n 5 --connect-timeout 60", port);
    drop((early.accept().unwrap(), early));
    rig.b.run(format!("rdma-writebw -p {port}")).ok();
    client.wait().ok();
    rig.connect("rdma-writebw --connect-timeout 0.2", port)
        .wait()
        .exits(3)
        .says("no server answered")
        .says("refused");
}

on!(a_server_takes_the_same_flags_and_warns_of_others: sim);
fn a_server_takes_the_same_flags_and_warns_of_others(rig: &Rig) {
    let (_, server) =
        rig.pair("rdma-writebw -n 5 -s 4k -F", "rdma-writebw -n5 --size=4096 --report_gbits");
    assert!(!server.ok().stderr.contains("overrides"));
    let (client, server) = rig.pair(
        "rdma-writebw -n 5",
        "rdma-writebw -n 6 --format csv --columns messages --min mpps=1e9",
    );
    assert_eq!(server.exits(1).says("overrides --iters").stdout, "messages\n5\n");
    client.ok();
}

on!(says_why_there_is_no_device: sim);
fn says_why_there_is_no_device(rig: &mut Rig) {
    let cases = [
        ("no-kernel", "rdma link add rxe0 type rxe"),
        ("no-device", "modprobe rdma_rxe"),
        ("no-node", "/dev/infiniband/uverbs0 is missing"),
        ("no-provider", "ibverbs-providers"),
        ("no-sm", "no active port"),
    ];
    for (fault, advice) in cases {
        rig.b.fault(fault);
        for outcome in
            [rig.b.run("rdma-sendbw"), rig.b.run("rdma-sendbw --loopback"), rig.via("rdma-sendbw")]
        {
            outcome.exits(3).says(advice);
        }
    }
    rig.b
        .profile("infiniband")
        .fault("no-sm")
        .run("rdma-sendbw")
        .exits(3)
        .says("no subnet manager");
    rig.a.profile("multi-port").run("rdma-sendbw -d sim0:1").exits(3).says("sim0:1 is down");
    rig.a.run("rdma-sendbw -d sim0 -i 9").exits(3).says("sim0:1, sim0:2");
}

on!(an_unknown_device_lists_the_real_ones: sim, rxe);
fn an_unknown_device_lists_the_real_ones(rig: &Rig) {
    let listed = format!("use one of {}:1", rig.b.device());
    both_fail(
        &against_bare_server(rig, "rdma-writebw --peer-dev mlx5_9"),
        3,
        &["'mlx5_9'", &listed],
    );
}

on!(the_locked_memory_limit_is_named_with_the_need: sim, rxe);
fn the_locked_memory_limit_is_named_with_the_need(rig: &mut Rig) {
    let mut drop_privilege = "setpriv --bounding-set -ipc_lock --inh-caps -ipc_lock";
    if rig.backend == harness::Backend::Sim {
        rig.a.fault("memlock");
        drop_privilege = "";
    }
    let (server, port) = rig.listen("rdma-writebw");
    let client = rig.a.shell(format!(
        "ulimit -l 64; {drop_privilege} rdma-writebw -s 4M -p {port} {}",
        rig.b.address()
    ));
    both_fail(
        &(client, server.wait()),
        3,
        &["limit is 64 KiB, and 4 MiB is needed", "ulimit -l unlimited"],
    );
}

on!(a_refused_queue_names_the_attribute_and_its_limit: sim, rxe);
fn a_refused_queue_names_the_attribute_and_its_limit(rig: &Rig) {
    both_fail(
        &against_bare_server(rig, "rdma-sendbw -I 3000"),
        3,
        &["max_inline_data 3000", "limit here is 512"],
    );
    both_fail(
        &against_bare_server(rig, "rdma-sendbw --cq-depth 16000000"),
        3,
        &["--cq-depth 16000000 is beyond"],
    );
}

on!(what_a_device_lacks_is_refused_before_any_traffic: sim);
fn what_a_device_lacks_is_refused_before_any_traffic(rig: &mut Rig) {
    rig.b.profile("tiny");
    let cases = [
        ("rdma-atomicbw", "no atomic"),
        ("rdma-sendbw --use-srq", "--use-srq"),
        ("rdma-sendbw -c UD --mcg", "--mcg"),
        ("rdma-sendbw -r 30000", "-r 30000 is beyond"),
        ("rdma-writebw --pkey-index 999", "--pkey-index 999"),
    ];
    for (line, cause) in cases {
        both_fail(&against_bare_server(rig, line), 3, &[cause]);
        assert_eq!(rig.a.packets_sent(), 0, "{line}");
    }
}

on!(an_inline_size_that_hangs_is_named_or_avoided: sim);
fn an_inline_size_that_hangs_is_named_or_avoided(rig: &mut Rig) {
    rig.a.fault("inline-928");
    let outcomes = against_bare_server(rig, "rdma-writebw -I 928 -s 64,912,920,928");
    both_fail(&outcomes, 4, &["inline write of 920 bytes", "never completed", "granted 928"]);
    rig.a.fault("inline-corrupt=65-");
    let outcome = rig.via("rdma-sendbw -n 50 -s 64,128 --verify --columns inline");
    assert_eq!(outcome.ok().says("falling back to -I 64").stdout, "#inline\n1\n0\n");
    rig.a.fault("inline-late");
    rig.via("rdma-writebw -n 50 -s 64").ok().says("falling back to -I 0");
    rig.a.fault("inline-clamp=64");
    assert_eq!(in_full(rig, "rdma-sendbw -n 50 -s 128 -I 128").count("inline"), 0);
}

on!(says_why_the_peer_cannot_be_reached: sim);
fn says_why_the_peer_cannot_be_reached(rig: &Rig) {
    let (_server, port) = rig.listen("rdma-writebw");
    rig.b
        .run(format!("rdma-writebw -p {port}"))
        .exits(3)
        .says("Address already in use")
        .says("another -p");
    // A label this long is refused by the resolver itself, so no query leaves the machine.
    rig.a.run(format!("rdma-writebw {}", "x".repeat(300))).exits(3).says("does not resolve");
    both_fail(
        &rig.pair("rdma-readlat", "rdma-sendbw"),
        3,
        &["the server is rdma-sendbw, and the client is rdma-readlat"],
    );

    let other = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = rig.connect("rdma-writebw", other.local_addr().unwrap().port());
    let mut stream = other.accept().unwrap().0;
    stream.write_all(b"SSH-2.0-\x1b[2JOpenSSH\r\n").unwrap();
    assert!(!client.wait().exits(3).says("some other service").stderr.contains('\x1b'));
}

on!(says_what_a_via_command_did: sim);
fn says_what_a_via_command_did(rig: &Rig) {
    let via = |command: &str, options| {
        rig.a.run(format!("rdma-writebw -n 5 {options} --via {}", quote(command)))
    };
    via("no-such-program", "").exits(3).says("cannot run 'no-such-program rdma-writebw --stdio'");
    via("sh -c 'echo denied; exit 7'", "").exits(3).says("exit status: 7").says("denied");
    via("sh -c 'exec sleep 100'", "--connect-timeout 0.2").exits(3).says("did not greet");
    let banner = format!("sh -c 'echo Welcome; exec {} \"$@\"' sh", rig.b.via());
    assert_eq!(via(&banner, "").ok().says("'Welcome'").record().count("messages"), 5);
    via("env ;touch${IFS}ran", "").exits(3);
    assert!(!rig.a.scratch().join("ran").exists());
}

#[test]
fn bad_input_gets_one_line_that_names_the_option() {
    let cases = [
        ("rdma-writebw -s 4x", "--size '4x': expected a whole number of bytes"),
        ("rdma-writebw -s 3G", "at most 2G"),
        ("rdma-writebw -n 0", "--iters '0': expected a whole number from 1"),
        ("rdma-writebw -D soon", "--duration 'soon'"),
        ("rdma-writebw -m 1500", "256, 512, 1024, 2048 or 4096"),
        ("rdma-writebw -n 5 -D 1", "--iters and --duration"),
        ("rdma-writebw -s 1 -s 2", "given twice"),
        ("rdma-writebw -t 4 -Q 8", "--cq-mod must be at most --tx-depth (4)"),
        ("rdma-writebw -r 8", "--rx-depth needs receives"),
        ("rdma-writebw --loopback -p 5", "--port has no effect"),
        ("rdma-writebw --serve node2", "a host and --serve"),
        ("rdma-writebw one two", "unexpected argument 'two'"),
        ("rdma-writebw --min speed=3", "--min 'speed=3'"),
        ("rdma-writebw --columns nope", "'nope'"),
        ("rdma-writebw --format xml", "table, tsv, csv, json"),
        ("rdma-writebw --via \"ssh 'x\"", "--via"),
        ("rdma-writebw --cpus 1023", "--cpus"),
        ("rdma-writebw --post", "--post-list or --post-calls"),
        ("rdma-writebw -s", "--size needs a value"),
        ("rdma-writebw -s -", "--size -"),
        ("rdma-writebw node2:99999", "needs a port"),
        ("rdma-readlat -I 64", "--inline-size does not apply"),
        ("rdma-sendbw -c UD -s 5000", "one MTU"),
        ("rdma-sendbw -c UC --retry-count 3", "--retry-count needs -c RC"),
    ];
    for (line, cause) in cases {
        let outcome = Host::plain().run(line);
        assert_eq!(
            (outcome.exits(2).says(cause).stderr.lines().count(), outcome.stdout.as_str()),
            (1, ""),
            "{line}"
        );
    }
}
