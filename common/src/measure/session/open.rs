//! From each way of starting to a control channel on which both ends have greeted.

use std::time::{Duration, Instant};

use anyhow::Context;

use super::settings::{Settings, Start};
use crate::connect::{PortChoice, PortTable};
use crate::control::{self, Channel, Greeting, Launched, Side};
use crate::host::Port;
use crate::supervise::Activity;
use crate::{Failure, Result};

/// How long a client with no usable GID looks for the server, only to show its table too.
const WAIT_FOR_A_TABLE: Duration = Duration::from_secs(1);
/// The most by which reaching the peer overruns its own time limit.
const LAST_ATTEMPT: Duration = Duration::from_secs(1);

pub(crate) struct Opened {
    pub(crate) side: Side,
    pub(crate) channel: Channel,
    pub(crate) greeting: Greeting,
    /// A client's ports. A server's depend on what its client asks for.
    pub(crate) ports: Vec<Port>,
    /// The server, if this end started it.
    pub(crate) launched: Option<Launched>,
}

/// Fails if this host could serve no client.
pub(crate) fn check_ports(choice: &PortChoice) -> Result<()> {
    check_table(&choice.table(&choice.ports(None)?, false, None), "server")
}

fn check_table(table: &PortTable, whose: &str) -> Result<()> {
    table.unusable(whose).map_or(Ok(()), |failure| Err(table.shown_in(failure, whose)))
}

/// `rdma_cm` says which of a client's addresses count.
pub(crate) fn open(
    activity: &Activity,
    settings: &Settings,
    start: &Start,
    rdma_cm: bool,
) -> Result<Opened> {
    let limit = settings.connect_timeout();
    if matches!(start, Start::Accepted(..) | Start::Stdio) {
        activity.step("agreeing on the test");
        let (channel, greeting, _) = activity.allowing(limit, || greet(start, limit))?;
        return Ok(Opened {
            side: Side::Server,
            channel,
            greeting,
            ports: Vec::new(),
            launched: None,
        });
    }
    activity.step("finding a port");
    let ports = settings.port.ports(None)?;
    let usable = check_table(&settings.port.table(&ports, rdma_cm, None), "client");
    let limit = if usable.is_ok() { limit } else { WAIT_FOR_A_TABLE };
    activity.step("reaching the peer");
    let reached = activity.allowing(limit + LAST_ATTEMPT, || greet(start, limit));
    let (channel, greeting, launched) =
        reached.map_err(|failure| usable.err().unwrap_or(failure))?;
    activity.step("agreeing on the test");
    Ok(Opened { side: Side::Client, channel, greeting, ports, launched })
}

fn greet(start: &Start, limit: Duration) -> Result<(Channel, Greeting, Option<Launched>)> {
    let launch = |words: &[String]| {
        let (channel, launched) = control::launch(words, limit)?;
        Ok((channel, Greeting::Ours, Some(launched)))
    };
    match start {
        Start::Accepted(fd, greeting) => Ok((Channel::inherited(*fd)?, greeting.clone(), None)),
        Start::Stdio => {
            let mut channel = Channel::on_stdio()?;
            let greeting = channel.answer(Instant::now() + limit)?;
            Ok((channel, greeting, None))
        }
        Start::Connect { host, port, from, hint } => {
            let (channel, greeting) = control::connect((host, *port), *from, limit)
                .map_err(|failure| hint.iter().fold(failure, Failure::evidence))?;
            Ok((channel, greeting, None))
        }
        Start::Relayed(fd) => {
            let mut channel = Channel::inherited(*fd)?;
            let greeting = channel.open(Instant::now() + limit)?;
            Ok((channel, greeting, None))
        }
        Start::Via(words) => launch(words),
        Start::Loopback => {
            let program = std::env::current_exe().context("finding this program")?;
            launch(&[program.to_string_lossy().into_owned()])
        }
    }
}
