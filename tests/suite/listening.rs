//! A listening end among strangers.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use harness::{Process, Rig, Signal, on, wait_until};

use crate::measuring::both_fail;

const GREETING: &[u8] = b"6.06 rdma-tk/1\0\0";

fn call(port: u16, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    // The server may hang up before it has heard everything.
    let _ = stream.write_all(bytes);
    stream
}

/// Greets, says `lines`, and gives the server's `error` message.
fn refusal(port: u16, lines: &str) -> String {
    let mut stream = call(port, &[GREETING, lines.as_bytes()].concat());
    stream.read_exact(&mut [0; 16]).unwrap();
    let error =
        BufReader::new(stream).lines().map(Result::unwrap).find(|line| line.starts_with("error "));
    error.unwrap().replace("%20", " ")
}

on!(strangers_neither_end_it_nor_lock_others_out: sim);
fn strangers_neither_end_it_nor_lock_others_out(rig: &Rig) {
    let (server, port) = rig.listen("rdma-writebw --connect-timeout 3600");
    let garbage: Vec<u8> = (0..5000u32).map(|index| (index * 7) as u8).collect();
    for bytes in [&b""[..], b"GET /health HTTP/1.1\r\n\r\n", &garbage, GREETING] {
        drop(call(port, bytes));
    }
    call(port, &[GREETING, b"\x01 nonsense\n"].concat()).read_to_end(&mut Vec::new()).ok();
    let openings = [&b""[..], &GREETING[..7], GREETING, b"6.06 rdma-tk/1\0\0hello half="];
    let _silent: Vec<_> =
        openings.iter().cycle().take(100).map(|bytes| call(port, bytes)).collect();
    rig.connect("rdma-writebw -n 5", port).wait().ok();
    let outcome = server.wait();
    assert_eq!((outcome.ok().record().count("messages"), outcome.stderr.as_str()), (5, ""));
}

on!(a_second_client_is_told_that_it_is_busy: sim);
fn a_second_client_is_told_that_it_is_busy(rig: &Rig) {
    let (_server, port) = rig.listen("rdma-writebw");
    let first = rig.connect("rdma-writebw --run-infinitely -D 0.1 --rate-limit 0.01 -e", port);
    first.wait_for_record();
    rig.connect("rdma-writebw", port).wait().exits(3).says("busy with another client");
    first.signal(Signal::Int);
    first.wait().dies_of(Signal::Int);
}

on!(no_number_or_text_from_a_peer_is_trusted: sim);
fn no_number_or_text_from_a_peer_is_trusted(rig: &Rig) {
    let (server, port) = rig.listen("rdma-writebw --serve");
    let hello = "hello tool=rdma-writebw host=evil%1b[2J%0aroot later-field=1\nlater-kind x=1\n";
    let cases = [
        ("test qp=99999\n".to_owned(), "from 1 to 16384"),
        ("test threads=999\n".into(), "from 1 to 256"),
        ("test size=9G\n".into(), "at most 2G"),
        ("test teleport=1\n".into(), "cannot do --teleport"),
        ("test via=reboot\n".into(), "cannot do --via"),
        (
            "test\nports\ntry server-port=9 server-address=0 client-port=0 client-address=0\n"
                .into(),
            "protocol",
        ),
        ("x".repeat(70_000), "longer than 64 KiB"),
    ];
    for (lines, cause) in cases {
        let error = refusal(port, &format!("{hello}{lines}"));
        assert!(error.contains(cause), "{error}");
    }
    drop(refusal(port, &format!("{hello}test\nports\nport\n")));
    let gone = call(port, &[GREETING, hello.as_bytes(), b"error cause=a%1b[31mb\n"].concat());
    server.wait_for("(evil[2J root)");
    drop(gone);
    assert!(!server.stderr().contains('\x1b'));
    rig.connect("rdma-writebw -n 1", port).wait().ok();
}

on!(memory_is_refused_before_it_is_allocated: sim);
fn memory_is_refused_before_it_is_allocated(rig: &mut Rig) {
    rig.b.fault("crash=reg_mr");
    both_fail(
        &rig.pair("rdma-writebw -s 2M", "rdma-writebw --max-memory 1M"),
        3,
        &["--max-memory is 1 MiB"],
    );
    let greedy = "rdma-writebw --buffer-size 5G --max-memory 9G";
    both_fail(&rig.pair(greedy, "rdma-writebw"), 3, &["--max-memory is 4 GiB"]);
}

on!(only_its_own_word_lets_it_send_to_an_unproved_peer: sim);
fn only_its_own_word_lets_it_send_to_an_unproved_peer(rig: &Rig) {
    let client = "rdma-writebw --reversed --no-check -n 10 -s 512 --warmup 0";
    rig.pair(client, "rdma-writebw --no-check").0.ok();
    assert_eq!(rig.b.packets_sent(), 10);
    rig.pair(client, "rdma-writebw").0.ok().says("checks the path all the same");
    // Two messages prove the path, and a list of four each kind of post call.
    assert_eq!(rig.b.packets_sent(), 10 + 2 + 8 + 10);
}

/// Its open descriptors and its resident pages, once it has no client.
fn footprint(server: &Process) -> (usize, u64) {
    let read =
        |name: &str| std::fs::read_to_string(format!("/proc/{}/{name}", server.id())).unwrap();
    let sockets = || {
        let fds = std::fs::read_dir(format!("/proc/{}/fd", server.id())).unwrap().flatten();
        Vec::from_iter(fds.filter_map(|fd| std::fs::read_link(fd.path()).ok()))
    };
    wait_until("the server to be idle", Duration::from_secs(60), || {
        let open = sockets()
            .iter()
            .filter(|target| target.to_string_lossy().starts_with("socket:"))
            .count();
        open == 1 && read(&format!("task/{}/children", server.id())).is_empty()
    });
    (sockets().len(), read("statm").split(' ').nth(1).unwrap().parse().unwrap())
}

fn holds_steady(rig: &Rig, clients: u64) {
    let (server, port) = rig.listen("rdma-sendbw --serve");
    let whole = || _ = rig.connect("rdma-sendbw -n 20 -s 300", port).wait().ok();
    whole();
    let (before, mut random) = (footprint(&server), fastrand::Rng::with_seed(clients));
    for _ in 0..clients / 2 {
        let doomed = rig.connect("rdma-sendbw -b -e -D 600", port);
        // The pause picks the point of death; nothing waits on it.
        std::thread::sleep(Duration::from_micros(random.u64(..60_000)));
        doomed.signal(Signal::Kill);
        doomed.wait();
        footprint(&server);
        whole();
    }
    let after = footprint(&server);
    assert!(after.0 == before.0 && after.1 <= before.1 + 64, "{before:?} became {after:?}");
}

on!(holds_steady_over_clients_that_die: sim);
fn holds_steady_over_clients_that_die(rig: &Rig) {
    holds_steady(rig, 20);
}

on!(holds_steady_over_a_thousand_clients: sim_full);
fn holds_steady_over_a_thousand_clients(rig: &Rig) {
    holds_steady(rig, 1000);
}
