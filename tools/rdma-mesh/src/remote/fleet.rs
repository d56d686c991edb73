//! All the hosts: launching them, hearing from them, and noticing when one is lost.

use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::Context;
use common::blame::Obstacle;
use common::control::line::take_lines;
use common::os::{self, Signals};
use common::{Failure, Result, text};

use super::launcher::{Launcher, Via};
use super::wire::{self, HELLO, Kind, LIST_ID, LIST_PORTS, Message, Outlet};
use crate::hosts::Host;
use crate::rails::Listed;
use crate::schedule::Pair;

/// A jump host or a scheduler refuses too many new connections at once.
const STARTING_AT_ONCE: usize = 128;
/// For a launcher's last words, and for each step of stopping it.
const GRACE: Duration = Duration::from_secs(1);
/// After a signal the process has under a second, and the judgement is still to be printed.
const GRACE_AFTER_A_SIGNAL: Duration = Duration::from_millis(250);
const KEPT_ERRORS: usize = 2048;

pub(crate) const LAUNCH_REMEDY: &str = "check that --via runs a command on a host without asking for anything,\n\
     that rdma-mesh is on that command's PATH (or give --peer-path),\n\
     and that rdma-ports --check passes there";

pub(crate) struct Launch {
    pub(crate) via: Via,
    pub(crate) agent: String,
    pub(crate) timeout: Duration,
    pub(crate) connect_timeout: Duration,
}

#[derive(PartialEq)]
enum State {
    Waiting,
    Starting,
    Up,
    Lost(String),
}

struct Node {
    host: Host,
    launcher: Launcher,
    state: State,
    heard: Instant,
    /// Its answer when asked for its ports.
    list: Option<Message>,
}

#[derive(Clone, Default)]
struct Port {
    /// What its host is asked for; empty for the host's best.
    asked: String,
    name: Option<String>,
    unusable: Option<String>,
    given_up: Option<String>,
}

/// A port is known by its number: its host's times the number of rails, plus its rail's.
pub(crate) struct Fleet {
    launch: Launch,
    nodes: Vec<Node>,
    ports: Vec<Port>,
    signals: Signals,
    spoke: Instant,
    pub(crate) interrupted: Option<i32>,
    /// The first id that no end has had.
    pub(super) next_end: usize,
}

impl Fleet {
    /// Starts nothing yet. It has one rail until [`Fleet::set_rails`].
    pub(crate) fn new(hosts: Vec<Host>, launch: Launch) -> Result<Self> {
        os::raise_descriptor_limit();
        let signals = Signals::catch().context("catching signals")?;
        let now = Instant::now();
        let node = |host| Node {
            host,
            launcher: Launcher::default(),
            state: State::Waiting,
            heard: now,
            list: None,
        };
        let ports = vec![Port::default(); hosts.len()];
        let nodes = hosts.into_iter().map(node).collect();
        Ok(Self { launch, nodes, ports, signals, spoke: now, interrupted: None, next_end: 0 })
    }

    /// `asked` has each host's name for each rail.
    pub(crate) fn set_rails(&mut self, asked: &[Vec<String>]) {
        let port = |name: &String| Port { asked: name.clone(), ..Port::default() };
        self.ports = asked.iter().flatten().map(port).collect();
    }

    /// Launches every host, and waits until each is up or lost.
    pub(crate) fn start(&mut self, show: &mut dyn FnMut(&str)) -> Result<()> {
        while self.interrupted.is_none() {
            let is_ready = |node: &&Node| matches!(node.state, State::Up | State::Lost(_));
            let ready = self.nodes.iter().filter(is_ready).count();
            if ready == self.nodes.len() {
                break;
            }
            show(&format!("starting: {ready} of {} hosts", self.nodes.len()));
            let starting = self.nodes.iter().filter(|node| node.state == State::Starting).count();
            let waiting = self.nodes.iter_mut().filter(|node| node.state == State::Waiting);
            for node in waiting.take((STARTING_AT_ONCE - starting).min(16)) {
                node.start(&self.launch)?;
            }
            self.listen();
        }
        Ok(())
    }

    /// Each host's ports; `None` for a host that is lost, or too old to list them.
    pub(crate) fn list_ports(&mut self) -> Vec<Option<Vec<Listed>>> {
        for node in &mut self.nodes {
            node.launcher.input.send(Kind::Find, LIST_ID, LIST_PORTS);
        }
        let is_awaited = |node: &Node| node.state == State::Up && node.list.is_none();
        while self.interrupted.is_none() && self.nodes.iter().any(is_awaited) {
            self.listen();
        }
        let port = |line: &str| {
            let (name, gbps) = line.split_once(' ').unwrap_or((line, ""));
            Listed { name: name.into(), gbps: gbps.parse().ok() }
        };
        let answers =
            self.nodes.iter_mut().map(|node| node.list.take().filter(|it| it.kind == Kind::Found));
        answers.map(|answer| Some(answer?.text().lines().map(port).collect())).collect()
    }

    /// Waits until each port is found or has an obstacle.
    pub(crate) fn find_ports(&mut self) {
        for port in 0..self.ports() {
            self.send(port, Kind::Find, port % self.rails(), self.ports[port].asked.clone());
        }
        let is_awaited = |fleet: &Self, port: usize| {
            fleet.ports[port].name.is_none() && fleet.obstacle(port).is_none()
        };
        while self.interrupted.is_none() && (0..self.ports()).any(|port| is_awaited(self, port)) {
            self.listen();
        }
    }

    pub(crate) fn require_a_port(&self) -> Result<()> {
        let obstacles: Option<Vec<_>> = (0..self.ports()).map(|port| self.obstacle(port)).collect();
        match obstacles.filter(|_| self.interrupted.is_none()) {
            Some(obstacles) => Err(Failure::could_not_start("no host has a port that can be used")
                .evidence(&obstacles[0])
                .remedy(LAUNCH_REMEDY)),
            None => Ok(()),
        }
    }

    pub(crate) fn rails(&self) -> usize {
        self.ports.len() / self.nodes.len()
    }

    pub(crate) fn ports(&self) -> usize {
        self.ports.len()
    }

    pub(crate) fn host(&self, port: usize) -> &str {
        &self.nodes[port / self.rails()].host.name
    }

    /// With its port number, unless it was never found.
    pub(crate) fn device(&self, port: usize) -> &str {
        self.ports[port].name.as_ref().unwrap_or(&self.ports[port].asked)
    }

    /// What to give an end for `-d`. A netdev's name is kept, since it also narrows the GIDs.
    pub(super) fn device_option(&self, port: usize) -> &str {
        let (named, found) = (&self.ports[port].asked, self.device(port));
        if named.is_empty() || found.split(':').next() == Some(named) { found } else { named }
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.launch.timeout
    }

    /// Why no flow can use a port, as the detail of a record.
    pub(crate) fn obstacle(&self, port: usize) -> Option<String> {
        let (host, device) = (self.host(port), self.device(port));
        let Port { unusable, given_up, .. } = &self.ports[port];
        match (&self.nodes[port / self.rails()].state, unusable.as_ref().or(given_up.as_ref())) {
            (State::Lost(why), _) => Some(Obstacle::Host.prefix(host, device) + why),
            (_, why) => why.map(|why| Obstacle::Port.prefix(host, device) + why),
        }
    }

    pub(crate) fn can_run(&self, pair: Pair) -> bool {
        pair.iter().all(|&port| self.obstacle(port).is_none())
    }

    pub(crate) fn give_up(&mut self, port: usize, why: String) {
        self.ports[port].given_up.get_or_insert(why);
    }

    /// Undoes every [`Fleet::give_up`].
    pub(crate) fn take_back(&mut self) {
        for port in &mut self.ports {
            port.given_up = None;
        }
    }

    pub(super) fn send(&mut self, port: usize, kind: Kind, id: usize, body: impl AsRef<[u8]>) {
        let host = port / self.rails();
        self.nodes[host].launcher.input.send(kind, id, body);
    }

    /// Keeps in touch with the hosts for a moment, while no flow runs.
    pub(crate) fn idle(&mut self) {
        self.listen();
    }

    /// Sends what is queued, waits a moment, and returns what the hosts say of their ends.
    pub(super) fn listen(&mut self) -> Vec<Message> {
        if self.spoke.elapsed() >= wire::heartbeat(self.launch.timeout) {
            self.nodes.iter_mut().for_each(|node| node.launcher.input.send(Kind::Alive, 0, ""));
            self.spoke = Instant::now();
        }
        // Silence counts up to the last look, so that time spent suspended is no host's fault.
        let looked = Instant::now();
        self.receive();
        let (mut messages, rails) = (Vec::new(), self.rails());
        for (node, ports) in self.nodes.iter_mut().zip(self.ports.chunks_mut(rails)) {
            for message in node.messages(&self.launch) {
                match (message.kind, ports.get_mut(message.id)) {
                    (Kind::Found | Kind::Unusable, None) => node.list = Some(message),
                    (Kind::Found, Some(port)) => port.name = Some(message.text()),
                    (Kind::Unusable, Some(port)) => port.unusable = Some(message.text()),
                    (Kind::Alive, _) => {}
                    _ => messages.push(message),
                }
            }
            node.check(&self.launch, looked);
        }
        messages
    }

    fn receive(&mut self) {
        let mut flushed = true;
        self.nodes.iter_mut().for_each(|node| flushed &= node.launcher.input.flush());
        let launchers = self.nodes.iter_mut().map(|node| &mut node.launcher);
        let inlets = launchers.flat_map(|launcher| [&mut launcher.output, &mut launcher.errors]);
        wire::receive(inlets, self.signals.as_fd(), wire::patience(flushed));
        self.interrupted = self.signals.take().or(self.interrupted);
    }

    /// Ends each agent's input, and then each launcher that lingers.
    pub(crate) fn stop(&mut self) {
        self.nodes.iter_mut().for_each(|node| node.launcher.input = Outlet::default());
        for _ in 0..2 {
            let start = Instant::now();
            while start.elapsed() < self.interrupted.map_or(GRACE, |_| GRACE_AFTER_A_SIGNAL)
                && self.nodes.iter().any(|node| node.launcher.output.is_open())
            {
                self.receive();
            }
            self.nodes.iter_mut().for_each(|node| node.launcher.terminate());
        }
        self.nodes.iter_mut().for_each(|node| node.launcher = Launcher::default());
    }
}

impl Node {
    fn start(&mut self, launch: &Launch) -> Result<()> {
        self.launcher =
            Launcher::start(&launch.via, &self.host.login, &launch.agent).map_err(|error| {
                let remedy = match error.kind() {
                    ErrorKind::NotFound => "install it, or choose another with --via",
                    _ => "check --via, and the limits on open files and processes (ulimit -n, -u)",
                };
                Failure::could_not_start(format!("cannot run {}: {error}", launch.via.program()))
                    .during(format_args!("launching {}", self.host.name))
                    .remedy(remedy)
            })?;
        (self.state, self.heard) = (State::Starting, Instant::now());
        Ok(())
    }

    fn messages(&mut self, launch: &Launch) -> Vec<Message> {
        self.launcher.errors.keep_last(KEPT_ERRORS);
        let mut messages = Vec::new();
        for line in take_lines(&mut self.launcher.output.buffer) {
            let shown = || text::printable(&String::from_utf8_lossy(&line[..line.len().min(80)]));
            match self.state {
                State::Up => match Message::decode(&line) {
                    Some(message) => messages.push(message),
                    None => self.lose(format!("its launcher added the line '{}'", shown().trim())),
                },
                State::Starting if shown().trim() == HELLO => self.greet(launch),
                State::Starting
                    if shown().starts_with(HELLO.trim_end_matches(char::is_numeric)) =>
                {
                    self.lose("it has another release of rdma-mesh; install the same one".into());
                }
                // A login shell may print anything first.
                _ => continue,
            }
            self.heard = Instant::now();
        }
        messages
    }

    fn greet(&mut self, launch: &Launch) {
        self.state = State::Up;
        self.launcher.errors.buffer.clear();
        self.launcher.input.send(Kind::Timeout, launch.timeout.as_millis() as usize, "");
    }

    fn check(&mut self, launch: &Launch, looked: Instant) {
        let (limit, option) = match self.state {
            State::Starting => (launch.connect_timeout, "--connect-timeout"),
            State::Up => (launch.timeout, "--timeout"),
            _ => return,
        };
        let (launcher, silence) = (&self.launcher, looked.saturating_duration_since(self.heard));
        let why = if !launcher.output.is_open() && (!launcher.errors.is_open() || silence > limit) {
            format!("{} ended", launch.via.program())
        } else if silence > limit {
            format!("no answer in {limit:?} ({option})")
        } else {
            return;
        };
        self.lose(launcher.last_words().map_or(why.clone(), |words| format!("{why}: {words}")));
    }

    fn lose(&mut self, why: String) {
        self.state = State::Lost(why);
        self.launcher.terminate();
    }
}
