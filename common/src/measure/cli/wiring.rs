//! The whole of a measuring tool: the only place that knows all the parts.

use std::os::fd::RawFd;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;

use super::command::Command;
use super::options::Opt;
use super::perftest_defaults::with_defaults;
use super::start::Role;
use super::test_frame::OwnTest;
use super::to_spec::to_spec;
use super::tool::Tool;
use super::{output, own_line, perftest_line, rules};
use crate::control::{DEFAULT_PORT, Greeting, Listener, Service};
use crate::measure::engine;
use crate::measure::perftest::{PerftestProtocol, Table, adopt_phrases};
use crate::measure::session::{self, NativeProtocol, Opened, PeerProtocol, Start};
use crate::measure::spec::TestSpec;
use crate::os::{self, Signals};
use crate::supervise::{self, Supervisor};
use crate::{Result, Status, cli, connect, text, verbs};

/// Runs `tool`, with perftest's command line if it was started under perftest's name for it.
pub fn main(tool: Tool) -> ExitCode {
    os::obey_signals();
    text::set_program(tool.name);
    verbs::prepare_scatter_switch();
    let is_link = perftest_line::is_link(tool);
    let read = if is_link { perftest_line::read } else { own_line::read };
    let command = cli::arguments().and_then(|arguments| read(tool, &arguments));
    match &command {
        Ok(command) if command.options.perftest_phrases => {
            let server = match &command.role {
                Role::Session(Start::Connect { host, port, .. }) => Some(format!("{host}:{port}")),
                _ => None,
            };
            adopt_phrases(server, command.options.port.unwrap_or(DEFAULT_PORT));
        }
        Err(_) if is_link => adopt_phrases(None, DEFAULT_PORT),
        _ => {}
    }
    command.and_then(start).unwrap_or_else(|failure| cli::finish(Err(failure)))
}

/// Refuses all that can be refused without a device, and then listens or runs a session.
fn start(command: Command) -> Result<ExitCode> {
    let (spec, settings) = (to_spec(&command)?, command.settings());
    let printer = output::printer(&command, &spec, spec.record_interval().is_some())?;
    let table = output::table(&command)?;
    output::bounds(&command)?;
    engine::check_cpus(settings.cpus.as_deref())?;
    // Under rdma_cm a provider may hold a descriptor for each queue pair.
    os::raise_descriptor_limit();
    let Role::Session(start) = command.role.clone() else {
        return listen(&command, table).inspect_err(|failure| printer.print_failure(failure));
    };
    let supervision = supervise::Settings {
        timeout: settings.timeout(),
        frame_kinds: [&connect::FRAME_KINDS[..], &session::FRAME_KINDS].concat(),
        is_quiet: settings.is_the_clients_own,
        serves_a_caller: command.role.listens(),
        printer,
    };
    supervise::run(supervision, move |supervisor| run_session(supervisor, &command, &start, spec))
}

fn run_session(
    supervisor: &Supervisor,
    command: &Command,
    start: &Start,
    spec: Arc<TestSpec>,
) -> Result<Status> {
    let settings = &command.settings();
    let Opened { side, channel, greeting, ports, launched } =
        session::open(&supervisor.activity, settings, start, spec.path.rdma_cm)?;
    let link = (side, channel);
    let protocol: Box<dyn PeerProtocol> = match greeting {
        Greeting::Ours => {
            let test = OwnTest { command, spec };
            Box::new(NativeProtocol::meet(supervisor, settings, link, ports, &test)?)
        }
        Greeting::Unmarked(version) => {
            drop(ports);
            let spec =
                Command::new(command.tool, with_defaults(command)).and_then(|test| to_spec(&test));
            let gbits = command.options.report_gbits;
            Box::new(PerftestProtocol::meet(supervisor, settings, link, &version, spec, gbits)?)
        }
    };
    session::run(supervisor, settings, protocol, launched, &|plan| output::results(command, plan))
}

/// Serves one client and gives its status, or with `--serve` goes on until a signal comes.
fn listen(command: &Command, table: Option<Table>) -> Result<ExitCode> {
    let (options, settings) = (&command.options, command.settings());
    rules::check_listener(command)?;
    let choice = settings.port.clone();
    supervise::within_deadline(settings.timeout(), move || session::check_ports(&choice))
        .map_err(|failure| failure.during("finding a port"))?;
    let signals = Signals::catch().context("catching signals")?;
    let port = options.port.unwrap_or(DEFAULT_PORT);
    let listener = Listener::open(options.bind, port)?;
    if settings.shows_progress() {
        text::say(format_args!("listening on port {port}"));
    }
    if let Some(table) = table {
        table.announce_waiting()?;
    }
    // The child is given our own options, whichever name this process was started under.
    let arguments = |fd: RawFd, greeting: &Greeting| {
        let mut given = command.given.clone();
        given.set(Opt::AcceptedFd, fd);
        given.set(Opt::Greeting, greeting.text());
        given.arguments()
    };
    let service = Service {
        keeps_serving: options.serve,
        caller_timeout: settings.connect_timeout(),
        program: command.tool.name,
        arguments: &arguments,
    };
    listener.serve(&service, &signals)
}
