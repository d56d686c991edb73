//! The far side: finds this host's ports, and runs the ends that it is asked to.
//!
//! It ends with its input, or after a long silence, and its ends die with it.

use std::collections::BTreeMap;
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Context;
use common::control::line::take_lines;
use common::host::{self, Port, diagnose};
use common::os::{self, Signals};
use common::verbs::PortState;
use common::{Failure, Result, Status};

use super::wire::{self, HELLO, Inlet, Kind, LIST_PORTS, Message, Outlet};
use crate::check;
use crate::test::Test;

/// The status of an end that could not be started, as in a shell.
const NOT_STARTED: i32 = 127;
const KEPT_ERRORS: usize = 4096;
const LEAST_SILENCE: Duration = Duration::from_secs(10);

struct End {
    child: Child,
    socket: UnixStream,
    to_channel: Outlet,
    from_channel: Inlet,
    output: Inlet,
    errors: Inlet,
    closing: bool,
}

struct Agent {
    input: Inlet,
    output: Outlet,
    ends: BTreeMap<usize, End>,
    /// By rail.
    searches: BTreeMap<usize, JoinHandle<Result<String>>>,
    timeout: Duration,
}

pub(crate) fn serve() -> Result<Status> {
    os::raise_descriptor_limit();
    let (mut agent, signals) = Agent::on_stdio()?;
    agent.output.queue(format!("\n{HELLO}\n").as_bytes());
    let (mut heard, mut spoke) = (Instant::now(), Instant::now());
    while agent.input.is_open() {
        agent.wait(&signals);
        if let Some(signal) = signals.take() {
            os::die_by(signal);
        }
        for line in take_lines(&mut agent.input.buffer) {
            heard = Instant::now();
            agent.obey(Message::decode(&line).ok_or_else(|| {
                Failure::usage("--agent is for rdma-mesh itself, and this input is not from it")
            })?);
        }
        if heard.elapsed() > (3 * agent.timeout).max(LEAST_SILENCE) {
            let silence = heard.elapsed().as_secs();
            return Err(Failure::broke(format!("no word from the controlling host in {silence}s")));
        }
        if spoke.elapsed() >= wire::heartbeat(agent.timeout) {
            agent.output.send(Kind::Alive, 0, "");
            spoke = Instant::now();
        }
        agent.report();
    }
    // A search may still be stuck in a driver, and hold up the exit handlers.
    os::exit_now(0)
}

impl Agent {
    fn on_stdio() -> anyhow::Result<(Self, Signals)> {
        let input = io::stdin().as_fd().try_clone_to_owned().context("opening standard input")?;
        let output = io::stdout().as_fd().try_clone_to_owned().and_then(Outlet::new);
        let agent = Self {
            input: Inlet::new(input),
            output: output.context("opening standard output")?,
            ends: BTreeMap::new(),
            searches: BTreeMap::new(),
            timeout: LEAST_SILENCE,
        };
        Ok((agent, Signals::catch().context("catching signals")?))
    }

    fn wait(&mut self, signals: &Signals) {
        let mut idle = self.output.flush() && self.searches.is_empty();
        for end in self.ends.values_mut() {
            let flushed = end.to_channel.flush();
            if flushed && std::mem::take(&mut end.closing) {
                let _ = end.socket.shutdown(Shutdown::Write);
            }
            idle &= flushed;
        }
        let ends = self.ends.values_mut();
        let inlets = ends.flat_map(|end| [&mut end.from_channel, &mut end.output, &mut end.errors]);
        wire::receive(inlets.chain([&mut self.input]), signals.as_fd(), wire::patience(idle));
    }

    fn obey(&mut self, message: Message) {
        let (id, timeout) = (message.id, self.timeout);
        match (message.kind, self.ends.get_mut(&id)) {
            (Kind::Timeout, _) => self.timeout = Duration::from_millis(id as u64),
            (Kind::Find, _) if message.body == LIST_PORTS.as_bytes() => {
                // Asking for a port afterwards will say why there is none.
                let list = move || Ok(diagnose::within(timeout, list_ports).unwrap_or_default());
                self.searches.insert(id, thread::spawn(list));
            }
            (Kind::Find, _) => {
                let search = move || diagnose::within(timeout, move || find(&message.text()));
                self.searches.insert(id, thread::spawn(search));
            }
            (Kind::Client | Kind::Server, _) => match End::start(&message) {
                Ok(end) => drop(self.ends.insert(id, end)),
                Err(why) => self.output.send(Kind::Exit, id, format!("{NOT_STARTED} {why}")),
            },
            (Kind::Data, Some(end)) => end.to_channel.queue(&message.body),
            (Kind::Close, Some(end)) => end.closing = true,
            (Kind::Kill, Some(end)) => drop(end.child.kill()),
            _ => {}
        }
    }

    fn report(&mut self) {
        let searches = std::mem::take(&mut self.searches).into_iter();
        let (ended, going): (BTreeMap<_, _>, _) = searches.partition(|(_, s)| s.is_finished());
        self.searches = going;
        for (rail, search) in ended {
            match search.join().unwrap_or_else(|_| Err(Failure::broke("the search panicked"))) {
                Ok(port) => self.output.send(Kind::Found, rail, port),
                Err(failure) => self.output.send(Kind::Unusable, rail, failure.one_line()),
            }
        }
        self.ends.retain(|&id, end| end.report(id, &mut self.output));
    }
}

/// The first of the fastest active ports that `name` selects, or of all if it is empty.
fn find(name: &str) -> Result<String> {
    let names: Vec<_> = (!name.is_empty()).then(|| name.to_owned()).into_iter().collect();
    let ports = host::all_ports(&names)?;
    let active = ports.iter().rev().filter(|port| port.attributes.state == PortState::Active);
    let speed = |port: &Port| port.attributes.gbps.unwrap_or(0.0);
    let fastest = active.max_by(|a, b| speed(a).total_cmp(&speed(b)));
    fastest.map(Port::to_string).ok_or_else(|| diagnose::inactive(&ports))
}

fn list_ports() -> Result<String> {
    let line = |port: &Port| match port.attributes.state {
        PortState::Active => format!("{port} {}\n", port.attributes.gbps.unwrap_or(0.0)),
        _ => format!("{port}\n"),
    };
    Ok(host::all_ports(&[])?.iter().map(line).collect())
}

impl End {
    fn start(message: &Message) -> Result<Self, String> {
        let words = shell_words::split(&message.text()).map_err(|error| error.to_string())?;
        let (device, words) = words.split_first().ok_or("no device was named")?;
        // Nothing but a tool of the toolkit is ever run.
        let has_peer = !check::is_check(words);
        if has_peer {
            Test::new(words).map_err(|failure| failure.one_line())?;
        }
        check::counting_time(words).map_err(|failure| failure.one_line())?;
        let name = &words[0];
        let beside = std::env::current_exe().ok().map(|own| own.with_file_name(name));
        let mut command = Command::new(beside.filter(|path| path.exists()).unwrap_or(name.into()));
        command.args(&words[1..]).args(has_peer.then(|| format!("--ib-dev={device}")));
        Self::spawn(command, has_peer.then_some(message.kind))
            .map_err(|error| format!("cannot run {name}: {error}"))
    }

    /// `role` is `None` for a tool that needs no peer.
    fn spawn(mut command: Command, role: Option<Kind>) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        if role.is_none() {
            command.stdin(Stdio::null()).stdout(Stdio::piped());
        } else if role == Some(Kind::Client) {
            os::pass_descriptor(&mut command, theirs.as_raw_fd());
            command.arg("--format=json").arg(format!("--control-fd={}", theirs.as_raw_fd()));
            command.stdin(Stdio::null()).stdout(Stdio::piped());
        } else {
            let copy = || theirs.try_clone().map(OwnedFd::from);
            command.arg("--stdio").stdin(copy()?).stdout(copy()?);
        }
        let (to_channel, from_channel) =
            (Outlet::new(socket.try_clone()?)?, Inlet::new(socket.try_clone()?));
        os::die_with_parent(&mut command);
        // It describes the route to the controlling host, which says nothing of the one to a peer.
        let mut child = command.env_remove("SSH_CONNECTION").stderr(Stdio::piped()).spawn()?;
        let output = child.stdout.take().map(Inlet::new).unwrap_or_default();
        let errors = child.stderr.take().map(Inlet::new).unwrap_or_default();
        Ok(Self { child, socket, to_channel, from_channel, output, errors, closing: false })
    }

    /// Passes on what the end has said, and says whether it is still running.
    fn report(&mut self, id: usize, to: &mut Outlet) -> bool {
        for (kind, inlet) in
            [(Kind::Data, &mut self.from_channel), (Kind::Output, &mut self.output)]
        {
            if !inlet.buffer.is_empty() {
                to.send(kind, id, std::mem::take(&mut inlet.buffer));
            }
        }
        self.errors.keep_last(KEPT_ERRORS);
        if [&self.from_channel, &self.output, &self.errors].into_iter().any(Inlet::is_open) {
            return true;
        }
        let Ok(Some(status)) = self.child.try_wait() else { return true };
        let mut errors = String::from_utf8_lossy(&self.errors.buffer).into_owned();
        errors.extend(status.signal().map(|_| format!("\nthe tool died of {status}")));
        let code = status.code().or(status.signal().map(|signal| 128 + signal));
        to.send(Kind::Exit, id, format!("{} {errors}", code.unwrap_or(NOT_STARTED)));
        false
    }
}
