//! Two hosts on one fabric, private to a test.

use std::net::UdpSocket;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::lab::{Lab, Turn};
use crate::{Host, Outcome, Process, quote};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backend {
    Sim,
    Rxe,
    Siw,
}

/// By custom the client runs on `a`, and the server on `b`.
pub struct Rig {
    pub backend: Backend,
    pub a: Host,
    pub b: Host,
    reserved_ports: Mutex<Vec<UdpSocket>>,
    cable_impaired: AtomicBool,
    lab: Option<(Arc<Lab>, Turn)>,
}

impl Rig {
    /// [`on!`](crate::on) calls this.
    pub fn new(backend: Backend) -> Rig {
        let lab = match backend {
            Backend::Sim => None,
            Backend::Rxe => Some(Lab::take("rxe")),
            Backend::Siw => Some(Lab::take("siw")),
        };
        let [a, b] = match &lab {
            Some((lab, _turn)) => Host::guests(lab),
            None => {
                let machine = Host::plain();
                [1, 2].map(|number| machine.simulated(number))
            }
        };
        let (reserved_ports, cable_impaired) = Default::default();
        Rig { backend, a, b, reserved_ports, cable_impaired, lab }
    }

    /// A TCP port that nothing uses, and that no other test is given while this one runs.
    pub fn port(&self) -> u16 {
        loop {
            // These lie below the ports that the kernel hands out. The UDP port of the same
            // number is the reservation, which other suites on this machine respect too.
            let port = fastrand::u16(20_000..32_000);
            let Ok(reservation) = UdpSocket::bind(("127.0.0.1", port)) else { continue };
            if self.b.is_guest() || self.b.tcp_states(port).is_empty() {
                self.reserved_ports.lock().unwrap().push(reservation);
                return port;
            }
        }
    }

    /// Starts `server -p PORT` on `b`, and waits until it listens.
    #[track_caller]
    pub fn listen(&self, server: impl AsRef<str>) -> (Process, u16) {
        let port = self.port();
        let server = self.b.spawn(format!("{} -p {port}", server.as_ref()));
        server.wait_for_port(port);
        (server, port)
    }

    /// Starts `client -p PORT ADDRESS` on `a`, with `b`'s address.
    #[track_caller]
    pub fn connect(&self, client: impl AsRef<str>, port: u16) -> Process {
        self.a.spawn(format!("{} -p {port} {}", client.as_ref(), self.b.address()))
    }

    /// Runs a client on `a` against a server on `b`, and returns their outcomes in that order.
    #[track_caller]
    pub fn pair(&self, client: impl AsRef<str>, server: impl AsRef<str>) -> (Outcome, Outcome) {
        let (server, port) = self.listen(server);
        (self.connect(client, port).wait(), server.wait())
    }

    /// Runs a tool on `a`, with a `--via` that starts its peer on `b`.
    #[track_caller]
    pub fn via(&self, client: impl AsRef<str>) -> Outcome {
        self.a.run(format!("{} --via {}", client.as_ref(), quote(&self.b.via())))
    }

    /// Impairs the lab's cable both ways until the test ends: `loss 1% delay 1ms reorder 5%`.
    #[track_caller]
    pub fn netem(&self, settings: &str) {
        assert!(self.lab.is_some(), "only the lab has a cable");
        self.cable_impaired.store(true, Ordering::Relaxed);
        for host in [&self.a, &self.b] {
            host.run(format!("tc qdisc replace dev eth0 root netem {settings}")).ok();
        }
    }

    /// Loses every packet from now on, while both ports stay up.
    #[track_caller]
    pub fn cut_cable(&self) {
        self.netem("loss 100%");
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        let Some((lab, turn)) = &mut self.lab else { return };
        if thread::panicking() {
            lab.consoles().lines().for_each(|line| println!("kernel| {line}"));
            // The failure may have left a guest or the cable dead, so the next test boots new ones.
            turn.remove(lab.driver);
            return;
        }
        if *self.cable_impaired.get_mut() {
            for host in [&self.a, &self.b] {
                // A neighbour that was sought over a cut cable is remembered as unreachable.
                host.shell("tc qdisc del dev eth0 root; ip neighbour flush dev eth0");
            }
        }
    }
}
