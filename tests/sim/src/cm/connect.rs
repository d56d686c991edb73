//! Making and ending connections.
//!
//! On InfiniBand and RoCE there are three messages, a request, an answer and a confirmation, and
//! each program moves its own queue pair with the attributes that it is given here. On iWARP there
//! are two, and the kernel moves the queue pairs.

use rdma_sys::ibv_qp_attr_mask as Mask;
use rdma_sys::ibv_qp_state::{IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS};
use rdma_sys::rdma_cm_event_type::*;

use super::abi::{Parameters, QpAnswer};
use super::channel::Message;
use super::id::{Far, Id, Near, State};
use super::multicast::QKEY;
use super::ports;
use crate::adapter::{self, Stream};
use crate::plain::blank;
use crate::socket_address::{Address, Storage};
use crate::{Errno, require};

/// InfiniBand's reasons for a rejection.
const NO_LISTENER: i32 = 8;
const BY_PROGRAM: i32 = 28;

/// iWARP has only an errno for it.
fn rejection(is_iwarp: bool, reason: i32) -> Message {
    Message::new(RDMA_CM_EVENT_REJECTED, if is_iwarp { -libc::ECONNREFUSED } else { reason })
}

/// Turns away what no id will take. One with neither a RoCE GID nor a LID is iWARP's.
pub(super) fn turn_away(request: &Message) {
    request.sender.send(rejection(request.gid_type == 0 && request.lid == 0, NO_LISTENER));
}

/// The peer's parameters as an event shows them: what it issues, this end serves.
pub(super) fn mirrored(far: Parameters) -> Parameters {
    Parameters { reads_served: far.reads_issued, reads_issued: far.reads_served, ..far }
}

impl Id {
    fn is_iwarp(&self) -> bool {
        self.near.is_some_and(|near| near.port.iwarp)
    }

    fn tell_far_end(&self, message: Message) -> bool {
        self.far.as_ref().and_then(|far| far.mailbox).is_some_and(|to| to.send(message))
    }

    /// A request or an answer, which tells the peer all about this one.
    fn introduction(&self, kind: u32) -> Result<Message, Errno> {
        let (near, far) = (self.near()?, self.far.as_ref().ok_or(libc::EINVAL)?);
        Ok(Message {
            sender: self.mailbox(),
            addresses: [self.address.ok_or(libc::EINVAL)?, far.address].map(Storage::from),
            gid: near.gid.address.octets(),
            lid: near.port.lid(),
            gid_type: near.gid.kind as u8,
            traffic_class: self.traffic_class,
            mtu: self.mtu,
            psn: self.psn.into(),
            parameters: self.parameters,
            ..Message::new(kind, 0)
        })
    }

    fn meet(&mut self, introduction: &Message) -> Option<()> {
        self.far = Some(Far {
            address: introduction.addresses[0].address()?,
            gid: introduction.gid.into(),
            lid: introduction.lid,
            mailbox: Some(introduction.sender),
            psn: introduction.psn as u32,
            parameters: introduction.parameters,
        });
        Some(())
    }

    pub(super) fn connect(&mut self, parameters: Parameters) -> Result<(), Errno> {
        self.require(&[State::RouteResolved])?;
        require(!self.is_for_datagrams(), libc::EOPNOTSUPP)?;
        let port = self.near()?.port;
        let is_idle = || adapter::with(|adapter| adapter.is_idle_stream(parameters.qp, port));
        require(!port.iwarp || is_idle(), libc::EINVAL)?;
        (self.parameters, self.state) = (parameters, State::Connecting);
        let request = self.introduction(RDMA_CM_EVENT_CONNECT_REQUEST)?;
        let Some(Address::Ip(to)) = request.addresses[1].address() else {
            return Err(libc::EINVAL);
        };
        if ports::listener(self.space, to).is_some_and(|listener| listener.send(request)) {
            return Ok(());
        }
        self.raise(rejection(port.iwarp, NO_LISTENER))
    }

    /// The new id for a request that has reached this listener, if its path can end here.
    pub(super) fn offspring(&self, number: u32, request: &Message) -> Option<Self> {
        let address = request.addresses[1].address()?;
        let Address::Ip(socket) = address else { return None };
        let near = Near::at(socket.ip())?.as_type(request.gid_type)?;
        if self.state != State::Listening || near.port.ethernet != (request.lid == 0) {
            return None;
        }
        let mut new = Self::new(number, self.channel.clone(), 0, self.space);
        (new.state, new.address, new.near) = (State::Asked, Some(address), Some(near));
        // A path's MTU is the least along it.
        (new.mtu, new.traffic_class) = (request.mtu.min(near.port.mtu), request.traffic_class);
        (new.timeout, new.parameters) = (self.timeout, mirrored(request.parameters));
        new.meet(request)?;
        Some(new)
    }

    /// Answers a request, or on the side that asked, confirms the answer.
    pub(super) fn accept(&mut self, user: u64, parameters: Parameters) -> Result<(), Errno> {
        let established = Message::new(RDMA_CM_EVENT_ESTABLISHED, 0);
        if self.state == State::Answered {
            self.state = State::Connected;
            self.tell_far_end(established);
            return Ok(());
        }
        self.require(&[State::Asked])?;
        require(parameters.valid != 0, libc::EINVAL)?;
        self.parameters = Parameters { retries: self.parameters.retries, ..parameters };
        if self.is_iwarp() {
            self.open_stream()?;
            self.raise(established)?;
        }
        (self.user, self.state) = (user, State::Accepted);
        self.tell_far_end(self.introduction(RDMA_CM_EVENT_CONNECT_RESPONSE)?);
        Ok(())
    }

    fn open_stream(&self) -> Result<(), Errno> {
        let (port, far) = (self.near()?.port, self.far.as_ref().ok_or(libc::EINVAL)?);
        let Parameters { qp, reads_issued, reads_served, .. } = self.parameters;
        let reads_issued = reads_issued.min(far.parameters.reads_served);
        let stream =
            Stream { far_qp: far.parameters.qp, mtu: self.mtu, reads_issued, reads_served };
        adapter::with(|adapter| adapter.open_stream(qp, port, stream))
    }

    /// `parameters` carry the private data.
    pub(super) fn reject(&mut self, parameters: Parameters) -> Result<(), Errno> {
        self.require(&[State::Asked, State::Answered])?;
        self.state = State::Ended;
        self.tell_far_end(Message { parameters, ..rejection(self.is_iwarp(), BY_PROGRAM) });
        Ok(())
    }

    pub(super) fn disconnect(&mut self) -> Result<(), Errno> {
        if self.state == State::Ended {
            return Ok(());
        }
        self.require(&[State::Accepted, State::Connected])?;
        self.end();
        self.raise(Message::new(RDMA_CM_EVENT_DISCONNECTED, 0))
    }

    /// Ends whatever there is of a connection, and tells the peer.
    pub(super) fn end(&mut self) {
        match std::mem::replace(&mut self.state, State::Ended) {
            State::Asked | State::Answered => {
                self.tell_far_end(rejection(self.is_iwarp(), BY_PROGRAM));
            }
            State::Accepted | State::Connected => {
                self.tell_far_end(Message::new(RDMA_CM_EVENT_DISCONNECTED, 0));
                if self.is_iwarp() {
                    adapter::with(|adapter| adapter.close_stream(self.parameters.qp));
                }
            }
            _ => {}
        }
    }

    /// Acts on a message for this id, and gives the event that its program is to see, if any.
    pub(super) fn hear(&mut self, mut message: Message) -> Option<Message> {
        match (message.kind, self.state) {
            (RDMA_CM_EVENT_CONNECT_RESPONSE, State::Connecting) => {
                self.meet(&message)?;
                (self.mtu, self.state) = (message.mtu, State::Answered);
                message.parameters = mirrored(message.parameters);
                self.parameters.reads_issued = message.parameters.reads_issued;
                self.parameters.reads_served = message.parameters.reads_served;
                if self.is_iwarp() {
                    (self.state, message.kind) = (State::Connected, RDMA_CM_EVENT_ESTABLISHED);
                    if let Err(errno) = self.open_stream() {
                        self.end();
                        return Some(Message::new(RDMA_CM_EVENT_CONNECT_ERROR, -errno));
                    }
                }
            }
            (RDMA_CM_EVENT_ESTABLISHED, State::Accepted) => self.state = State::Connected,
            (RDMA_CM_EVENT_CONNECT_RESPONSE | RDMA_CM_EVENT_ESTABLISHED, _) => return None,
            (RDMA_CM_EVENT_DISCONNECTED | RDMA_CM_EVENT_REJECTED, _) => {
                // The peer knows already.
                self.far.as_mut()?.mailbox = None;
                self.end();
            }
            _ => {}
        }
        (self.user != 0).then_some(message)
    }

    /// What `rdma_init_qp_attr` gives for the move to `state`.
    pub(super) fn qp_attributes(&self, state: u32) -> Result<QpAnswer, Errno> {
        const WRITE: u32 = 2;
        const READ_AND_ATOMIC: u32 = 4 | 8;
        let (near, own) = (self.near()?, &self.parameters);
        let far = self.far.as_ref().filter(|far| far.mailbox.is_some());
        let mut answer = QpAnswer { state, port: near.port.number, ..blank() };
        if far.is_some() {
            answer.access = WRITE | if own.reads_served > 0 { READ_AND_ATOMIC } else { 0 };
        }
        let entering = Mask::IBV_QP_STATE | Mask::IBV_QP_PORT;
        let mask = match (state, far) {
            (IBV_QPS_RTS, _) if near.port.iwarp => Mask(0),
            _ if near.port.iwarp => entering | Mask::IBV_QP_ACCESS_FLAGS,
            _ if self.is_for_datagrams() => {
                answer.qkey = QKEY;
                entering | Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_QKEY
            }
            (IBV_QPS_INIT, _) => entering | Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_ACCESS_FLAGS,
            (IBV_QPS_RTR, Some(far)) => {
                (answer.to, answer.mtu) = (self.address_vector(near, far), self.mtu.ilog2() - 7);
                (answer.far_qp, answer.rq_psn) = (far.parameters.qp, self.psn);
                answer.reads_served = own.reads_served;
                let path = Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_DEST_QPN;
                let serving = Mask::IBV_QP_MAX_DEST_RD_ATOMIC | Mask::IBV_QP_MIN_RNR_TIMER;
                Mask::IBV_QP_STATE | Mask::IBV_QP_RQ_PSN | path | serving
            }
            (IBV_QPS_RTS, Some(far)) => {
                (answer.sq_psn, answer.reads_issued) = (far.psn, own.reads_issued);
                (answer.timeout, answer.retries) = (self.timeout, own.retries.min(7));
                answer.rnr_retries = far.parameters.rnr_retries.min(7);
                let retries =
                    Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY;
                Mask::IBV_QP_STATE | Mask::IBV_QP_SQ_PSN | Mask::IBV_QP_MAX_QP_RD_ATOMIC | retries
            }
            _ => return Err(libc::EINVAL),
        };
        Ok(QpAnswer { mask: mask.0, ..answer })
    }
}
