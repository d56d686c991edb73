//! From each way of starting to a meeting with the other end.

use std::time::{Duration, Instant};

use super::Partner;
use crate::measure::agree::{self, Meeting, Table};
use crate::measure::args::{Invocation, Start};
use crate::measure::peer::{self, Channel, Greeting, Launched};
use crate::measure::perftest;
use crate::measure::plan::{Plan, Side};
use crate::measure::watch::Control;
use crate::{Failure, Result};

/// How long a client with no usable GID looks for the server, only to show its table too.
const COURTESY: Duration = Duration::from_secs(1);

pub(super) fn meet<'a>(
    control: &'a Control,
    invocation: &Invocation,
    plan: Plan,
) -> Result<(Meeting, Box<dyn Partner + 'a>, Option<Launched>)> {
    let (options, watch) = (&invocation.options, &control.watch);
    let foreign = |side, channel, version: String| {
        let (meeting, partner) = perftest::meet(control, invocation, side, channel, &version)?;
        Ok((meeting, partner, None))
    };
    if matches!(invocation.start, Start::Accepted(_) | Start::Stdio) {
        watch.step("agreeing on the test");
        let (channel, greeting) =
            watch.allowing(invocation.connect_timeout(), || answer(invocation))?;
        if let Greeting::Perftest(version) = greeting {
            return foreign(Side::Server, channel, version);
        }
        let route = channel.route;
        watch.attach(channel);
        return Ok((agree::meet_client(control, invocation, route)?, Box::new(control), None));
    }
    watch.step("finding a port");
    let ports = agree::own_ports(options, None)?;
    let table = |route| Table::of(&ports, options.rdma_cm, options.gid_index, route);
    let unusable =
        table(None).unusable("client").map(|failure| table(None).shown_in(failure, "client"));
    let limit = if unusable.is_some() { COURTESY } else { invocation.connect_timeout() };
    watch.step("reaching the peer");
    let reached = watch.allowing(limit + COURTESY, || reach(invocation, limit));
    let (channel, greeting, launched) = reached.map_err(|failure| unusable.unwrap_or(failure))?;
    watch.step("agreeing on the test");
    if let Greeting::Perftest(version) = greeting {
        return foreign(Side::Client, channel, version);
    }
    let mut own = table(channel.route);
    if options.ipv6 {
        own.prefer_ipv6();
    }
    watch.attach(channel);
    Ok((agree::meet_server(control, invocation, plan, ports, own)?, Box::new(control), launched))
}

fn answer(invocation: &Invocation) -> Result<(Channel, Greeting)> {
    if let Start::Accepted(fd) = invocation.start {
        let greeting = invocation.options.greeting.as_deref().and_then(Greeting::from_text);
        return Ok((Channel::inherited(fd)?, greeting.unwrap_or(Greeting::Ours)));
    }
    let mut channel = Channel::on_stdio()?;
    let greeting = channel.answer(Instant::now() + invocation.connect_timeout())?;
    Ok((channel, greeting))
}

fn reach(
    invocation: &Invocation,
    limit: Duration,
) -> Result<(Channel, Greeting, Option<Launched>)> {
    let options = &invocation.options;
    let words = match &invocation.start {
        Start::Connect(host, port) => {
            let met =
                peer::connect((host, *port), options.bind, limit).map_err(|failure| match options
                    .rdma_cm
                {
                    true => failure.evidence(
                        "a perftest server with -R opens no TCP port, and -R cannot work with one",
                    ),
                    false => failure,
                });
            return met.map(|(channel, greeting)| (channel, greeting, None));
        }
        Start::Relayed(fd) => {
            let mut channel = Channel::inherited(*fd)?;
            return channel.open(Instant::now() + limit).map(|greeting| (channel, greeting, None));
        }
        Start::Via(command) => {
            [&command[..], &[options.peer_path.clone().unwrap_or(invocation.tool.name.into())]]
                .concat()
        }
        _ => vec![
            std::env::current_exe()
                .map_err(Failure::could_not_start)?
                .to_string_lossy()
                .into_owned(),
        ],
    };
    peer::launch(&words, limit).map(|(channel, launched)| (channel, Greeting::Ours, Some(launched)))
}
