//! Reads the commands that librdmacm writes to a channel, and keeps this process's ids.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::{Arc, Mutex, MutexGuard};

use rdma_sys::rdma_cm_event_type::{RDMA_CM_EVENT_CONNECT_REQUEST, RDMA_CM_EVENT_CONNECT_RESPONSE};

use super::abi::{
    Accept, Answer, Bind, Connect, ConnectionEvent, CreateId, Header, Join, Parameters, Question,
    Reject, Resolve, SetOption,
};
use super::channel::{self, Channel, Message};
use super::connect::{mirrored, turn_away};
use super::id::Id;
use super::multicast::Membership;
use crate::plain::{blank, copy_in};
use crate::{Errno, os, require};

const CREATE_ID: u32 = 0;
const DESTROY_ID: u32 = 1;
const RESOLVE_ROUTE: u32 = 4;
const CONNECT: u32 = 6;
const LISTEN: u32 = 7;
const ACCEPT: u32 = 8;
const REJECT: u32 = 9;
const DISCONNECT: u32 = 10;
const INIT_QP_ATTR: u32 = 11;
const GET_EVENT: u32 = 12;
const SET_OPTION: u32 = 14;
const LEAVE: u32 = 17;
const QUERY: u32 = 19;
const BIND: u32 = 20;
const RESOLVE_ADDRESS: u32 = 21;
const JOIN: u32 = 22;

type Outcome<T = ()> = Result<T, Errno>;

/// Ids and memberships share one series of numbers.
struct Table {
    ids: BTreeMap<u32, Id>,
    memberships: BTreeMap<u32, Membership>,
    last_number: u32,
}

fn table() -> MutexGuard<'static, Table> {
    static TABLE: Mutex<Table> =
        Mutex::new(Table { ids: BTreeMap::new(), memberships: BTreeMap::new(), last_number: 0 });
    TABLE.lock().expect("a panic aborts")
}

/// # Safety
/// The pointers in the command are good, and its answer has the room that its header says.
pub(crate) unsafe fn command(fd: c_int, bytes: &[u8]) -> Outcome {
    let channel = channel::find(fd).ok_or(libc::EBADF)?;
    let (header, request) = bytes.split_at_checked(size_of::<Header>()).ok_or(libc::EINVAL)?;
    let Header { command, answer_bytes, .. } = copy_in(header);
    // Where there is an answer, its address comes first, but for one command.
    let address =
        if command == CREATE_ID { copy_in::<CreateId>(request).answer } else { copy_in(request) };
    let answer = Answer { address, bytes: answer_bytes };
    if command != GET_EVENT {
        return table().run(channel, command, request, answer);
    }
    while !table().give_event(&channel, answer) {
        require(!os::is_nonblocking(&fd), libc::EAGAIN)?;
        os::wait_readable(&fd);
    }
    Ok(())
}

impl Table {
    fn id(&mut self, number: u32) -> Outcome<&mut Id> {
        self.ids.get_mut(&number).ok_or(libc::ENOENT)
    }

    fn new_number(&mut self) -> u32 {
        self.last_number += 1;
        self.last_number
    }

    fn run(&mut self, channel: Arc<Channel>, command: u32, request: &[u8], to: Answer) -> Outcome {
        let Question { id: subject, option, .. } = copy_in(request);
        match command {
            CREATE_ID => {
                let (CreateId { user, space, .. }, number) = (copy_in(request), self.new_number());
                self.ids.insert(number, Id::new(number, channel, user, space));
                to.give(&number);
            }
            DESTROY_ID => to.give(&self.destroy(subject)?),
            QUERY if option == 1 => to.give(&self.id(subject)?.describe_path()),
            QUERY => to.give(&self.id(subject)?.describe_addresses(option == 2)),
            INIT_QP_ATTR => to.give(&self.id(subject)?.qp_attributes(option)?),
            JOIN => to.give(&self.join(&copy_in(request))?),
            LEAVE => to.give(&self.leave(subject)?),
            _ => self.run_without_answer(command, request)?,
        }
        Ok(())
    }

    fn run_without_answer(&mut self, command: u32, request: &[u8]) -> Outcome {
        match command {
            BIND => {
                let Bind { id, address, .. } = copy_in(request);
                self.id(id)?.bind(address.address().ok_or(libc::EAFNOSUPPORT)?)
            }
            RESOLVE_ADDRESS => {
                let Resolve { id, from, to, .. } = copy_in(request);
                self.id(id)?.resolve_address(from.address(), to.address().ok_or(libc::EINVAL)?)
            }
            RESOLVE_ROUTE => self.id(copy_in(request))?.resolve_route(),
            LISTEN => self.id(copy_in(request))?.listen(),
            CONNECT => {
                let Connect { id, parameters } = copy_in(request);
                self.id(id)?.connect(parameters)
            }
            ACCEPT => {
                let Accept { id, user, parameters } = copy_in(request);
                self.id(id)?.accept(user, parameters)
            }
            REJECT => {
                let Reject { id, private_data, private_length, .. } = copy_in(request);
                self.id(id)?.reject(Parameters { private_data, private_length, ..blank() })
            }
            DISCONNECT => self.id(copy_in(request))?.disconnect(),
            SET_OPTION => self.set_option(&copy_in(request)),
            _ => Err(libc::ENOSYS),
        }
    }

    fn set_option(&mut self, option: &SetOption) -> Outcome {
        const TOS: u32 = 0;
        const REUSE_ADDRESS: u32 = 1;
        const ACK_TIMEOUT: u32 = 3;
        let id = self.id(option.id)?;
        // SAFETY: `command` was promised that the value has its length.
        let byte = (option.length == 1).then(|| unsafe { *(option.value as *const u8) });
        match (option.level, option.name) {
            (0, TOS) => id.traffic_class = byte.ok_or(libc::EINVAL)?,
            (0, ACK_TIMEOUT) => id.timeout = byte.ok_or(libc::EINVAL)?,
            // A port is free as soon as its id is gone, so there is nothing to reuse.
            (0, REUSE_ADDRESS) => {}
            _ => return Err(libc::ENOSYS),
        }
        Ok(())
    }

    /// Gives the number of its events that were read.
    fn destroy(&mut self, number: u32) -> Outcome<u32> {
        let mut id = self.ids.remove(&number).ok_or(libc::ENOENT)?;
        id.binding = None;
        self.memberships.retain(|_, membership| membership.id != number);
        // An answer that was never read still leaves a peer to tell.
        for message in id.channel.withdraw(|message| message.to == number) {
            if message.kind == RDMA_CM_EVENT_CONNECT_REQUEST {
                turn_away(&message);
            } else {
                id.hear(message);
            }
        }
        id.end();
        Ok(id.events_read)
    }

    fn join(&mut self, request: &Join) -> Outcome<u32> {
        let number = self.new_number();
        self.id(request.id)?.join(number, request.group.address().ok_or(libc::EINVAL)?)?;
        let membership = Membership { id: request.id, user: request.user, events_read: 0 };
        self.memberships.insert(number, membership);
        Ok(number)
    }

    fn leave(&mut self, number: u32) -> Outcome<u32> {
        let membership = self.memberships.remove(&number).ok_or(libc::ENOENT)?;
        self.id(membership.id)?.channel.withdraw(|message| message.membership == number);
        Ok(membership.events_read)
    }

    /// Takes messages until one makes an event, and says whether any did.
    fn give_event(&mut self, channel: &Channel, to: Answer) -> bool {
        std::iter::from_fn(|| channel.receive()).any(|message| self.deliver(message, to).is_some())
    }

    fn deliver(&mut self, message: Message, to: Answer) -> Option<()> {
        if message.kind == RDMA_CM_EVENT_CONNECT_REQUEST {
            return self.deliver_request(&message, to).or_else(|| {
                turn_away(&message);
                None
            });
        }
        if message.kind == RDMA_CM_EVENT_CONNECT_RESPONSE && !self.ids.contains_key(&message.to) {
            turn_away(&message);
        }
        let id = self.ids.get_mut(&message.to)?;
        if message.membership != 0 {
            let membership = self.memberships.get_mut(&message.membership)?;
            membership.events_read += 1;
            to.give(&id.group_event(membership, &message));
        } else {
            let Message { kind, status, parameters, .. } = id.hear(message)?;
            to.give(&ConnectionEvent { user: id.user, id: id.number, kind, status, parameters });
        }
        id.events_read += 1;
        Some(())
    }

    /// The event is the listener's, and names a new id.
    fn deliver_request(&mut self, request: &Message, to: Answer) -> Option<()> {
        let number = self.new_number();
        let listener = self.ids.get_mut(&request.to)?;
        let new = listener.offspring(number, request)?;
        listener.events_read += 1;
        let (user, parameters) = (listener.user, mirrored(request.parameters));
        to.give(&ConnectionEvent { user, id: number, kind: request.kind, status: 0, parameters });
        self.ids.insert(number, new);
        Some(())
    }
}
