//! Connecting queue pairs to the far end's, by hand or through rdma_cm.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::Path;
use crate::measure::peer::Frame;
use crate::measure::plan::Side;
use crate::measure::watch::Control;
use crate::verbs::{self, Connection, Qp, cm};
use crate::{Failure, Result, os};

/// Keeps a frame of queue pair numbers inside a line.
const NUMBERS_IN_A_FRAME: usize = 4096;
/// For each step of rdma_cm.
const CM_WAIT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(crate) struct Joined {
    /// The far queue pairs' numbers, where they were connected by hand.
    pub(crate) far_qps: Vec<u32>,
    pub(crate) connections: Vec<cm::Id>,
}

/// Connects each of `qps` to the far end's in the same place. Both ends share the inner outcome.
pub(crate) fn join(
    control: &Control,
    path: &Path,
    how: &Connection,
    qps: &[&Qp],
) -> Result<Result<Joined>> {
    let joined = match path.socket {
        Some(local) => {
            control.watch.allowing(CM_WAIT, || through_cm(control, path, local, how, qps))?
        }
        None => by_hand(control, how, qps)?,
    };
    let explain = |error| {
        Failure::could_not_start(error).evidence(format!("the path is from {path}")).remedy(
            "check that the two addresses reach each other (ping), or choose others with -d and -x",
        )
    };
    control.verdict(joined.map_err(explain))
}

fn by_hand(control: &Control, how: &Connection, qps: &[&Qp]) -> Result<verbs::Result<Joined>> {
    const PSN: u32 = 0xff_ffff;
    let mut how = Connection { send_psn: os::now_ns() as u32 & PSN, ..*how };
    let mut far_qps = Vec::new();
    for chunk in qps.chunks(NUMBERS_IN_A_FRAME) {
        let own = Frame::new("qps")
            .with("psn", how.send_psn)
            .with_list("numbers", chunk.iter().map(|qp| qp.number()));
        let far = control.swap(&own)?;
        let numbers =
            Some(far.list::<u32>("numbers")?).filter(|numbers| numbers.len() == chunk.len());
        far_qps.extend(numbers.ok_or_else(|| far.bad("numbers"))?);
        how.receive_psn = far.get::<u32>("psn")? & PSN;
    }
    let connected = qps.iter().zip(&far_qps).try_for_each(|(qp, &far)| qp.connect(&how, far));
    Ok(connected.map(|()| Joined { far_qps, ..Joined::default() }))
}

fn through_cm(
    control: &Control,
    path: &Path,
    local: SocketAddr,
    how: &Connection,
    qps: &[&Qp],
) -> Result<verbs::Result<Joined>> {
    let each = |start: &dyn Fn(&Qp) -> verbs::Result<cm::Id>| {
        let connect = |qp: &&Qp| start(qp).and_then(|id| id.finish(qp, how, CM_WAIT).map(|()| id));
        let connections = qps.iter().map(connect).collect::<verbs::Result<_>>()?;
        Ok(Joined { connections, ..Joined::default() })
    };
    if path.side == Side::Server {
        let listener = cm::Listener::bind(local, how.route.traffic_class);
        control.send(
            &Frame::new("listening")
                .with_some("port", listener.as_ref().ok().map(cm::Listener::port)),
        );
        return Ok(listener.and_then(|listener| each(&|qp| listener.accept(qp, how, CM_WAIT))));
    }
    // If the server could not listen, its verdict says why.
    let Some(port) = control.expect("listening")?.optional("port")? else {
        return Ok(Ok(Joined::default()));
    };
    let far = match (local, path.far_address.ip) {
        (SocketAddr::V6(local), IpAddr::V6(ip)) => {
            std::net::SocketAddrV6::new(ip, port, 0, local.scope_id()).into()
        }
        (_, ip) => SocketAddr::new(ip, port),
    };
    Ok(cm::Dialer::new(local, far).and_then(|dialer| each(&|qp| dialer.dial(qp, how, CM_WAIT))))
}
