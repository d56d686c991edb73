//! The introductions: who the two ends are, which test they run, and which ports they have.

use std::net::IpAddr;
use std::time::Duration;

use super::table::Table;
use crate::host::{self, Port};
use crate::measure::args::{Invocation, Options, Start};
use crate::measure::peer::Frame;
use crate::measure::plan::{Plan, Side};
use crate::measure::watch::Control;
use crate::text::join;
use crate::{Failure, Result, os};

/// The longest timeout that a listener takes over from a client.
const LONGEST_ADOPTED: Duration = Duration::from_secs(3600);

pub(crate) struct Meeting {
    pub(crate) side: Side,
    /// The client's test options, and the plan that they make before a path is known.
    pub(crate) test: Invocation,
    pub(crate) plan: Plan,
    pub(crate) ports: Vec<Port>,
    pub(crate) own: Table,
    pub(crate) far: Table,
    pub(crate) far_host: String,
    /// Whether trial messages prove the path and the inline sizes.
    pub(crate) check: bool,
    pub(crate) max_memory: u64,
}

/// The active ports that `-d` and `-i` leave, and that a client's `--peer-dev` leaves of those.
pub(crate) fn own_ports(options: &Options, wanted: Option<&str>) -> Result<Vec<Port>> {
    let name = options.ib_dev.as_deref().or(wanted);
    let mut ports = host::all_ports(&Vec::from_iter(name.map(str::to_owned)))?;
    let all = join(&ports, ", ");
    let none = |option: String| {
        Failure::could_not_start(format!("{option} names none of this end's ports"))
            .remedy(format!("use one of {all}"))
    };
    if let Some(number) = options.ib_port {
        ports.retain(|port| port.number == number);
        ports.first().ok_or_else(|| none(format!("--ib-port {number}")))?;
    }
    if let Some(wanted) = wanted.filter(|&wanted| Some(wanted) != name) {
        let also: Vec<_> =
            host::all_ports(&[wanted.to_owned()])?.iter().map(Port::to_string).collect();
        ports.retain(|port| also.contains(&port.to_string()));
        ports.first().ok_or_else(|| none(format!("--peer-dev {wanted}")))?;
    }
    host::keep_active(ports)
}

fn hello(invocation: &Invocation) -> Frame {
    let frame = Frame::new("hello").with("tool", invocation.tool.name).with("host", os::hostname());
    frame.with("version", env!("CARGO_PKG_VERSION"))
}

fn hear_hello(control: &Control) -> Result<(Frame, String)> {
    let frame = control.expect("hello")?;
    let host = control.watch.far_host().ok_or_else(|| frame.bad("host"))?;
    Ok((frame, host))
}

/// The client's side.
pub(crate) fn meet_server(
    control: &Control,
    invocation: &Invocation,
    plan: Plan,
    ports: Vec<Port>,
    own: Table,
) -> Result<Meeting> {
    let options = &invocation.options;
    // Under --loopback the device that was named serves both ends, unless another is.
    let alike = invocation.start == Start::Loopback && options.peer_dev.is_none();
    let same_device = match &ports[..] {
        [port] if options.ib_port.is_some() => Some(port.to_string()),
        _ => options.ib_dev.clone(),
    };
    let frame = hello(invocation)
        .with("timeout-ms", invocation.timeout().as_millis())
        .with_some("max-memory", options.max_memory)
        .with_some("device", options.peer_dev.clone().or(same_device.filter(|_| alike)))
        .with_some("gid-index", options.peer_gid_index.or(options.gid_index.filter(|_| alike)));
    control.send(&frame);
    control.send(&invocation.test_frame());
    own.send(control);
    let (answer, far_host) = hear_hello(control)?;
    let check = answer.get("check")?;
    if check && options.no_check {
        control.watch.warn("the server checks the path all the same: only its own --no-check lets it send to an unproved peer");
    }
    let (test, max_memory) = (invocation.clone(), invocation.max_memory());
    Ok(Meeting {
        side: Side::Client,
        test,
        plan,
        ports,
        own,
        far: Table::receive(control)?,
        far_host,
        check,
        max_memory,
    })
}

/// The server's side. `route` is its address on the way to the client.
pub(crate) fn meet_client(
    control: &Control,
    invocation: &Invocation,
    route: Option<IpAddr>,
) -> Result<Meeting> {
    let (options, tool) = (&invocation.options, invocation.tool);
    let (frame, far_host) = hear_hello(control)?;
    let far_tool: String = frame.get::<String>("tool")?.chars().take(64).collect();
    if far_tool != tool.name {
        let cause =
            format!("the wrong tool: the server is {}, and the client is {far_tool}", tool.name);
        return Err(Failure::could_not_start(cause).remedy("run the same tool on both ends"));
    }
    // A far end that the client started is the client's own, and takes its word.
    let trusting = invocation.start == Start::Stdio;
    let timeout = frame
        .optional("timeout-ms")?
        .map(Duration::from_millis)
        .filter(|_| options.timeout.is_none());
    timeout.into_iter().for_each(|timeout| control.watch.set_timeout(timeout.min(LONGEST_ADOPTED)));
    let far_memory = frame.optional("max-memory")?.filter(|_| trusting);
    let max_memory = options.max_memory.or(far_memory).unwrap_or(invocation.max_memory());

    let refused = |failure: Failure| failure.edited(|it| it.status = crate::Status::CouldNotStart);
    let test = Invocation::from_test_frame(tool, &control.expect("test")?).map_err(refused)?;
    let plan = Plan::new(&test).map_err(refused)?;
    let overridden = invocation.overridden_by(&test);
    if !overridden.is_empty() {
        control.watch.warn(format_args!(
            "the client describes the test, and overrides {}",
            overridden.join(", ")
        ));
    }
    let far = Table::receive(control)?;
    let gid_index = match (options.gid_index, frame.optional("gid-index")?) {
        (Some(own), Some(asked)) if own != asked => {
            let cause =
                format!("--peer-gid-index {asked} contradicts the server's --gid-index {own}");
            return Err(Failure::could_not_start(cause).remedy("give only one of them"));
        }
        (own, asked) => own.or(asked),
    };
    let ports = own_ports(options, frame.text("device"))?;
    let own = Table::of(&ports, plan.given.rdma_cm, gid_index, route);
    let waived = trusting || options.no_check || !plan.transmits(Side::Server);
    let check = !(plan.given.no_check && waived);
    control.send(&hello(invocation).with("check", check));
    own.send(control);
    Ok(Meeting { side: Side::Server, test, plan, ports, own, far, far_host, check, max_memory })
}
