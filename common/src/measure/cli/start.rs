//! Which of the ways to start a command line asks for.

use super::options::{Opt, Options};
use super::tool::Tool;
use super::values::host_and_port;
use crate::control::Greeting;
use crate::measure::session::Start;
use crate::{Failure, Result};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Role {
    /// Wait for clients, and serve each in a child process.
    Listen,
    /// Be one end of one test.
    Session(Start),
}

impl Role {
    pub(super) fn new(tool: Tool, options: &Options, operands: &[String]) -> Result<Self> {
        if let Some(extra) = operands.get(1) {
            return Err(Failure::usage(format!("unexpected argument '{extra}'; see --help")));
        }
        let mut ways = Vec::new();
        if let Some(operand) = operands.first() {
            ways.push(("a host".to_owned(), Self::Session(connect(operand, options)?)));
        }
        let by_option = [
            (Opt::Serve, options.serve.then_some(Self::Listen)),
            (Opt::Loopback, options.loopback.then_some(Self::Session(Start::Loopback))),
            (
                Opt::Via,
                options.via.as_ref().map(|command| Self::Session(via(tool, command, options))),
            ),
            (Opt::Stdio, options.stdio.then_some(Self::Session(Start::Stdio))),
            (Opt::ControlFd, options.control_fd.map(|fd| Self::Session(Start::Relayed(fd)))),
        ];
        ways.extend(
            by_option.into_iter().filter_map(|(option, role)| Some((option.to_string(), role?))),
        );
        if let [(one, _), (other, _), ..] = &ways[..] {
            return Err(Failure::usage(format!(
                "{one} and {other} are two ways to start; give one"
            )));
        }
        // A listener's child is given the listener's own options too.
        if let Some(fd) = options.accepted_fd {
            let greeting = options.greeting.as_deref().and_then(Greeting::from_text);
            return Ok(Self::Session(Start::Accepted(fd, greeting.unwrap_or(Greeting::Ours))));
        }
        Ok(ways.pop().map_or(Self::Listen, |(_, role)| role))
    }

    pub(super) fn listens(&self) -> bool {
        matches!(self, Self::Listen | Self::Session(Start::Accepted(..)))
    }
}

fn connect(operand: &str, options: &Options) -> Result<Start> {
    let (host, port) = host_and_port(operand, options.port)?;
    let hint = "a perftest server with -R opens no TCP port, and -R cannot work with one";
    Ok(Start::Connect { host, port, from: options.bind, hint: options.rdma_cm.then_some(hint) })
}

fn via(tool: Tool, command: &[String], options: &Options) -> Start {
    let program = options.peer_path.clone().unwrap_or(tool.name.into());
    Start::Via([command, &[program]].concat())
}
