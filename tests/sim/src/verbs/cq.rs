//! Completion channels and queues, with the classic and the extended poll.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::Arc;

use rdma_sys::{ibv_comp_channel, ibv_cq_ex, ibv_cq_init_attr_ex};

use super::device::Context;
use super::{blank, c_pointer, create, destroy, minus_one_on_error, status};
use crate::adapter::{self, Id};
use crate::config::{Fault, fault, faults};
use crate::events::{EventQueue, Reporter};
use crate::work::Completion;
use crate::{Errno, require, sink};

pub(super) const VECTORS: u32 = 4;
/// `IBV_WC_STANDARD_FLAGS`.
const STANDARD_FIELDS: u64 = 0x7f;
/// `IBV_CQ_INIT_ATTR_MASK_FLAGS` and `_PD`, and `IBV_CREATE_CQ_ATTR_SINGLE_THREADED`.
const HAS_FLAGS: u32 = 1;
const HAS_PARENT_DOMAIN: u32 = 2;
const SINGLE_THREADED: u32 = 1;

#[repr(C)]
pub(crate) struct Channel {
    base: ibv_comp_channel,
    id: Id,
    events: Arc<EventQueue>,
}

/// A classic CQ is the beginning of an extended one.
#[repr(C)]
pub(crate) struct Cq {
    pub base: ibv_cq_ex,
    /// The completion that an extended poll stands at.
    current: [MaybeUninit<Completion>; 1],
    /// A fault has the extended poll give it once more.
    repeat: bool,
    pub sink: Option<Box<sink::Cq>>,
}

impl Cq {
    fn channel(&self) -> Option<&Channel> {
        // SAFETY: it is null or one of our handles, which cannot be destroyed before its CQs.
        unsafe { self.base.channel.cast::<Channel>().as_ref() }
    }

    fn address(&self) -> usize {
        std::ptr::from_ref(self) as usize
    }

    #[inline(always)]
    fn current(&self) -> &Completion {
        // SAFETY: it is made zeroed, and only ever overwritten whole.
        unsafe { self.current[0].assume_init_ref() }
    }

    /// Shows the completion that was polled into `current`, if there was one.
    #[inline(always)]
    fn show(&mut self, count: usize) -> c_int {
        if count == 0 {
            return libc::ENOENT;
        }
        (self.base.wr_id, self.base.status) = (self.current().wr_id, self.current().status);
        0
    }
}

pub(crate) extern "C" fn ibv_create_comp_channel(context: &Context) -> *mut Channel {
    create("create_comp_channel", || {
        let events = EventQueue::new()?;
        let base = ibv_comp_channel { context: c_pointer(context), fd: events.fd(), refcnt: 0 };
        Ok(Box::new(Channel { base, id: adapter::with(|adapter| adapter.core.new_id()), events }))
    })
}

pub(crate) extern "C" fn ibv_destroy_comp_channel(channel: *mut Channel) -> c_int {
    destroy("destroy_comp_channel", channel, |channel| {
        adapter::with(|adapter| adapter.core.require_unused(channel.id))
    })
}

pub(crate) extern "C" fn ibv_get_cq_event(
    channel: &Channel,
    cq: &mut *mut Cq,
    user: &mut *mut c_void,
) -> c_int {
    minus_one_on_error("get_cq_event", || {
        *cq = channel.events.take()?.element as *mut Cq;
        // SAFETY: a CQ is not freed before its events are acknowledged.
        *user = unsafe { (**cq).base.cq_context };
        Ok(())
    })
}

pub(crate) extern "C" fn ibv_ack_cq_events(cq: &Cq, count: u32) {
    cq.channel().inspect(|channel| channel.events.acknowledge(cq.address(), count));
}

pub(crate) extern "C" fn ibv_create_cq(
    context: &Context,
    cqe: u32,
    cq_context: *mut c_void,
    channel: *mut ibv_comp_channel,
    comp_vector: u32,
) -> *mut Cq {
    create_cq_ex(context, &ibv_cq_init_attr_ex { cqe, cq_context, channel, comp_vector, ..blank() })
}

pub(super) extern "C" fn create_cq_ex(context: &Context, attr: &ibv_cq_init_attr_ex) -> *mut Cq {
    create("create_cq", || {
        let device = context.device;
        require(
            (1..=device.max_cqe).contains(&attr.cqe) && attr.comp_vector < VECTORS,
            libc::EINVAL,
        )?;
        let is_plain = attr.wc_flags & !STANDARD_FIELDS == 0
            && attr.comp_mask & !(HAS_FLAGS | HAS_PARENT_DOMAIN) == 0
            && (attr.comp_mask & HAS_FLAGS == 0 || attr.flags & !SINGLE_THREADED == 0);
        require(is_plain, libc::EOPNOTSUPP)?;
        let rounded = ((attr.cqe + 1).next_power_of_two() - 1).min(device.max_cqe);
        let size = if device.rounding { rounded } else { attr.cqe };
        let base = ibv_cq_ex {
            context: c_pointer(context),
            channel: attr.channel,
            cq_context: attr.cq_context,
            cqe: size as c_int,
            ..extended_operations(device.sink, attr.wc_flags)
        };
        let current = [MaybeUninit::new(Completion::default())];
        let mut cq = Box::new(Cq { base, current, repeat: false, sink: None });
        let errors = context.reporter(&*cq);
        let events =
            cq.channel().map(|it| Reporter { queue: it.events.clone(), element: cq.address() });
        cq.sink =
            device.sink.then(|| Box::new(sink::Cq::new(size, events.clone(), errors.clone())));
        adapter::with(|adapter| {
            cq.base.handle = adapter.core.new_id();
            adapter.core.cqs.insert(cq.base.handle, adapter::Cq::new(size, events, errors));
            cq.channel().inspect(|channel| adapter.core.hold(channel.id));
        });
        Ok(cq)
    })
}

/// As on mlx5, a field that was not asked for has no reader.
fn extended_operations(sink: bool, fields: u64) -> ibv_cq_ex {
    let mut cq: ibv_cq_ex = blank();
    macro_rules! readers {
        ($($wanted:expr => $entry:ident $field:ident,)*) => {$({
            extern "C" fn read(cq: &Cq) -> u32 {
                cq.current().$field.into()
            }
            if $wanted {
                cq.$entry = operation!(read);
            }
        })*};
    }
    let has = |bit: u32| fields >> bit & 1 == 1;
    readers! {
        true => read_opcode opcode,
        true => read_vendor_err vendor_err,
        true => read_wc_flags flags,
        has(0) => read_byte_len byte_len,
        has(1) => read_imm_data immediate,
        has(2) => read_qp_num qp_num,
        has(3) => read_src_qp src_qp,
        has(4) => read_slid slid,
        has(5) => read_sl sl,
        has(6) => read_dlid_path_bits dlid_path_bits,
    }
    extern "C" fn end_poll(_: &Cq) {}
    cq.end_poll = operation!(end_poll);
    cq.start_poll = if sink { operation!(next_from_sink) } else { operation!(start_poll) };
    cq.next_poll = if sink { operation!(next_from_sink) } else { operation!(next_poll) };
    cq
}

pub(crate) extern "C" fn ibv_destroy_cq(cq: *mut Cq) -> c_int {
    destroy("destroy_cq", cq, |cq| {
        adapter::with(|adapter| {
            adapter
                .core
                .require_unused(cq.base.handle)
                .map(|()| adapter.core.cqs.remove(cq.base.handle))
        })?;
        Context::of(cq.base.context).events.retire(cq.address());
        if let Some(channel) = cq.channel() {
            channel.events.retire(cq.address());
            adapter::with(|adapter| adapter.core.release(channel.id));
        }
        Ok(())
    })
}

pub(super) extern "C" fn req_notify_cq(cq: &Cq, solicited_only: c_int) -> c_int {
    status("req_notify_cq", || {
        match &cq.sink {
            Some(sink) => sink.arm(),
            None => adapter::with(|adapter| adapter.arm(cq.base.handle, solicited_only != 0)),
        }
        Ok(())
    })
}

/// What the classic and the extended poll share, the faults of an empty CQ included.
fn poll(cq: Id, into: &mut [MaybeUninit<Completion>]) -> Result<usize, Errno> {
    faults().enter("poll_cq")?;
    loop {
        match adapter::poll(cq, into) {
            0 if fault(Fault::PollNegative) => return Err(libc::EIO),
            0 if fault(Fault::PollBlocks) => {}
            count => return Ok(count),
        }
    }
}

/// # Safety
/// `first` points to room for `count` completions.
#[inline(always)]
unsafe fn room<'a>(first: *mut Completion, count: c_int) -> &'a mut [MaybeUninit<Completion>] {
    if count > 0 {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(first.cast(), count as usize) }
    } else {
        &mut []
    }
}

pub(super) extern "C" fn poll_cq(cq: &Cq, count: c_int, into: *mut Completion) -> c_int {
    // SAFETY: the program passes an array of that length.
    match poll(cq.base.handle, unsafe { room(into, count) }) {
        Err(errno) => -errno,
        Ok(0) => 0,
        Ok(_) if faults().strikes(Fault::PollFull) => count,
        Ok(_) if faults().strikes(Fault::PollExcess) => count + 1,
        Ok(polled) => {
            if faults().strikes(Fault::PollPastEnd) {
                // SAFETY: none; corrupting the program's memory is the fault that was asked for.
                unsafe { into.add(count as usize).write(into.read()) };
            }
            polled as c_int
        }
    }
}

extern "C" fn start_poll(cq: &mut Cq) -> c_int {
    match poll(cq.base.handle, &mut cq.current) {
        Ok(count) => {
            cq.repeat = count > 0 && faults().strikes(Fault::PollFull);
            cq.show(count)
        }
        Err(errno) => errno,
    }
}

extern "C" fn next_poll(cq: &mut Cq) -> c_int {
    let count = adapter::with(|adapter| adapter.take_completions(cq.base.handle, &mut cq.current));
    if count == 0 && std::mem::take(&mut cq.repeat) { 0 } else { cq.show(count) }
}

pub(super) extern "C" fn poll_sink(cq: &Cq, count: c_int, into: *mut Completion) -> c_int {
    // SAFETY: the program passes an array of that length.
    cq.sink.as_ref().map_or(0, |sink| sink.poll(unsafe { room(into, count) }) as c_int)
}

extern "C" fn next_from_sink(cq: &mut Cq) -> c_int {
    let count = cq.sink.as_ref().map_or(0, |sink| sink.poll(&mut cq.current));
    cq.show(count)
}
