//! The opening of perftest's protocol: the releases that Debian lacks, and peers that talk nonsense.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use harness::{Outcome, Rig, on, wait_until};

use crate::perftesting::Role::{self, Client, Server};
use crate::perftesting::calibrated;

const LIMIT: Duration = Duration::from_secs(60);
/// The version, the page size, the cache line and the MTU.
const OPENING: [usize; 4] = [16, 4, 4, 2];

fn greeting(version: &str) -> Vec<u8> {
    format!("{version:\0<16}").into()
}

fn take(stream: &mut TcpStream, length: usize) -> io::Result<Vec<u8>> {
    stream.set_read_timeout(Some(LIMIT))?;
    let mut bytes = vec![0; length];
    stream.read_exact(&mut bytes).map(|()| bytes)
}

/// Starts `client` against a port of the test's own, and gives the connection that it makes.
fn called_by(rig: &Rig, client: &str) -> (harness::Process, TcpStream) {
    let listener = TcpListener::bind(("127.0.0.1", rig.port())).unwrap();
    listener.set_nonblocking(true).unwrap();
    let client = rig.connect(client, listener.local_addr().unwrap().port());
    let mut stream = None;
    wait_until("the client called", LIMIT, || {
        stream = listener.accept().ok();
        stream.is_some()
    });
    (client, stream.unwrap().0)
}

/// What 6.28 sends for `ib_send_bw -n 20` with `size`.
fn parameters(size: u64, length: usize) -> Vec<u8> {
    let mut block = vec![0; length];
    // Bandwidth, in MiB/s, with one queue pair and the duration that stands for none.
    for (offset, value) in [(12, 1u32), (24, 1), (52, 1), (56, 5)] {
        block[offset..][..4].copy_from_slice(&value.to_be_bytes());
    }
    block[32..40].copy_from_slice(&size.to_be_bytes());
    block[40..48].copy_from_slice(&20u64.to_be_bytes());
    block[224..228].copy_from_slice(&16u32.to_ne_bytes());
    block
}

/// Makes Debian's perftest look like another release to our end.
struct Disguise {
    version: &'static str,
    parameters: Option<Vec<u8>>,
}

impl Disguise {
    /// Gives the parameters that our end sent, if any were due.
    fn relay(&self, role: Role, [mut client, mut server]: [TcpStream; 2]) -> io::Result<Vec<u8>> {
        for length in OPENING {
            let disguised = |sender, bytes| match length {
                16 if sender != role => greeting(self.version),
                _ => bytes,
            };
            server.write_all(&disguised(Client, take(&mut client, length)?))?;
            client.write_all(&disguised(Server, take(&mut server, length)?))?;
        }
        let (mut ours, mut perftest) =
            if role == Client { (client, server) } else { (server, client) };
        let mut heard = Vec::new();
        if let Some(parameters) = &self.parameters {
            if role == Client {
                heard = take(&mut ours, 320)?;
            }
            ours.write_all(parameters)?;
            if role == Server {
                heard = take(&mut ours, parameters.len())?;
            }
        }
        let (mut from_ours, mut to_perftest) = (ours.try_clone()?, perftest.try_clone()?);
        thread::spawn(move || {
            let _ = io::copy(&mut from_ours, &mut to_perftest);
            to_perftest.shutdown(Shutdown::Write)
        });
        // In this test it says nothing but keys, and at last `done`, which later releases leave out.
        while let Ok(key) = take(&mut perftest, 108) {
            ours.write_all(&key)?;
        }
        if self.version <= "6.16" {
            ours.write_all(b"done\0")?;
        }
        ours.shutdown(Shutdown::Both).or(Ok(())).map(|()| heard)
    }

    /// Gives our end's outcome, and the parameters that it sent.
    fn run(&self, rig: &Rig, role: Role) -> (Outcome, Vec<u8>) {
        let mut lines = ["rdma-sendbw -n 20", "ib_send_bw -n 20"];
        lines.rotate_left(usize::from(role == Server));
        let mut heard = Vec::new();
        let (ours, perftest) = calibrated(|| {
            let (server, port) = rig.listen(lines[1]);
            let (client, stream) = called_by(rig, lines[0]);
            let onward = TcpStream::connect(("127.0.0.1", port)).unwrap();
            heard = self.relay(role, [stream, onward]).unwrap_or_default();
            let (client, server) = (client.wait(), server.wait());
            if role == Client { (client, server) } else { (server, client) }
        });
        assert_eq!(ours.status.success(), perftest.status.success());
        (ours, heard)
    }
}

on!(meets_every_release: debian);
fn meets_every_release(rig: &Rig) {
    let releases = [
        ("5.70", Client),
        ("6.17", Server),
        ("6.29", Client),
        ("6.29", Server),
        // A snapshot of that name which sends no parameters.
        ("6.28", Server),
    ];
    for (version, role) in releases {
        let (ours, _) = Disguise { version, parameters: None }.run(rig, role);
        assert_eq!(ours.ok().record().count("messages"), 20, "{role:?} of {version}");
    }
}

on!(swaps_parameters_with_6_28: debian);
fn swaps_parameters_with_6_28(rig: &Rig) {
    for (role, length) in [(Client, 320), (Server, 320), (Server, 312)] {
        let block = parameters(65536, length);
        let (ours, heard) =
            Disguise { version: "6.28", parameters: Some(block.clone()) }.run(rig, role);
        assert_eq!(ours.ok().record().count("messages"), 20);
        assert_eq!(heard, block, "{role:?}");
    }
    let other_size = Disguise { version: "6.28", parameters: Some(parameters(64, 320)) };
    other_size.run(rig, Client).0.exits(3).says("the two ends differ in -s");
}

/// Our client against a server that says these things and then no more.
fn told(rig: &Rig, messages: &[&[u8]]) -> Outcome {
    let (client, mut stream) = called_by(rig, "rdma-writebw --timeout 0.5 --reversed -n 5");
    take(&mut stream, 16).unwrap();
    stream.write_all(&messages.concat()).unwrap();
    let outcome = client.wait();
    assert_eq!(outcome.stdout, "");
    outcome
}

on!(refuses_a_release_before_5_70: sim);
fn refuses_a_release_before_5_70(rig: &Rig) {
    for version in ["5.6", "5.60", "4.99"] {
        told(rig, &[&greeting(version)]).exits(3).says(version).says("5.70 or later");
    }
}

on!(believes_no_nonsense_from_a_perftest: sim);
fn believes_no_nonsense_from_a_perftest(rig: &Rig) {
    let hello = greeting("6.06");
    told(rig, &[&hello, &[0xff; 4]]).exits(3).says("its pages have 4294967295 bytes");
    let opening = [&hello[..], &[0, 0, 16, 0, 0, 0, 0, 64], b"3\0"].concat();
    let escapes = told(rig, &[&opening, &[0x1b; 108]]);
    assert!(!escapes.exits(3).says("where a queue pair's address was due").stderr.contains('\x1b'));

    let key =
        |gid: &str| format!("0000:0001:000100:31a043:000031b1:00007fb011d2a000:{gid}00000000:\0");
    let link_local = key(&("fe:80:".to_owned() + &"00:".repeat(14)));
    told(rig, &[&opening, link_local.as_bytes()]).exits(3).says("GIDs are not of one kind");
    // The keys of the set-up and of the barrier, then a result: size, messages, peak, rates.
    let keys = key(&("00:".repeat(10) + "ff:ff:0a:00:00:02:")).repeat(4);
    for (size, mpps, cause) in
        [(65536, f64::NAN, "measured nothing"), (1 << 40, 1.0, "another size")]
    {
        let result = [size, 5, 0, 0, mpps.to_bits()].map(u64::to_be_bytes).concat();
        told(rig, &[&opening, keys.as_bytes(), &result]).exits(4).says(cause);
    }
}

on!(gives_up_on_a_silent_perftest: sim);
fn gives_up_on_a_silent_perftest(rig: &Rig) {
    told(rig, &[&greeting("6.06")]).says("meeting perftest 6.06").says("stalled").exits(4);
}

on!(waits_for_a_perftest_that_fills_large_buffers: sim);
fn waits_for_a_perftest_that_fills_large_buffers(rig: &Rig) {
    let (client, mut stream) = called_by(rig, "rdma-writebw --timeout 0.2 -a");
    stream
        .write_all(&[&greeting("6.06")[..], &[0, 0, 16, 0, 0, 0, 0, 64], b"3\0"].concat())
        .unwrap();
    take(&mut stream, OPENING.iter().sum::<usize>() + 108).unwrap();
    // With small buffers the client would close well within this time.
    stream.set_read_timeout(Some(Duration::from_secs(4))).unwrap();
    assert_eq!(stream.read(&mut [0]).map_err(|error| error.kind()), Err(io::ErrorKind::WouldBlock));
    drop(stream);
    client.wait().exits(3).says("the peer is gone");
}
