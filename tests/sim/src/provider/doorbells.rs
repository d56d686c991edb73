//! Sets the adapter going, as a doorbell would.
//!
//! Each of the provider's calls that rings a doorbell is wrapped: the provider's own code runs, and
//! then the adapter reads what it left in memory. A poll is wrapped the other way round, so that a
//! polling program does the adapter's work here as it does without a provider.

use std::ffi::{CStr, c_int};
use std::mem::offset_of;
use std::sync::OnceLock;

use rdma_sys::{
    ibv_context, ibv_context_ops, ibv_cq, ibv_cq_ex, ibv_cq_init_attr_ex, ibv_device,
    ibv_poll_cq_attr, ibv_qp, ibv_qp_attr, ibv_qp_ex, ibv_recv_wr, ibv_send_wr, ibv_srq, ibv_wc,
    verbs_context,
};

use super::context::{self, Context};
use super::efa;
use super::library::{provider, real};
use crate::adapter::{self, Adapter};
use crate::config::{Fault, Provider, fault, faults};
use crate::{Errno, die, os};

/// The provider's operations, which are the same for all its contexts.
#[derive(Clone, Copy)]
struct Originals {
    post_send: extern "C" fn(*mut ibv_qp, *mut ibv_send_wr, *mut *mut ibv_send_wr) -> c_int,
    post_recv: extern "C" fn(*mut ibv_qp, *mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> c_int,
    post_srq_recv: extern "C" fn(*mut ibv_srq, *mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> c_int,
    poll_cq: extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int,
    req_notify_cq: extern "C" fn(*mut ibv_cq, c_int) -> c_int,
    create_cq_ex: extern "C" fn(*mut ibv_context, *mut ibv_cq_init_attr_ex) -> *mut ibv_cq_ex,
}

static ORIGINALS: OnceLock<Originals> = OnceLock::new();

fn originals() -> &'static Originals {
    ORIGINALS.get().expect("they are kept before they are replaced")
}

/// Where one of libibverbs' symbols leads under a provider.
pub(crate) fn function(name: &CStr) -> usize {
    let wrapper = match name.to_bytes() {
        b"ibv_open_device" => open_device as *const (),
        b"ibv_close_device" => close_device as *const (),
        b"ibv_modify_qp" => modify_qp as *const (),
        _ => return real(name),
    };
    wrapper as usize
}

/// The node and the handle of one of libibverbs' objects.
macro_rules! name_of {
    ($object:expr) => {
        // SAFETY: the program passes a live object, whose context outlives it.
        unsafe { ((*(*$object).context).cmd_fd, (*$object).handle) }
    };
}

/// Acts on an object that the program holds. Only a forked child can hold one that is unknown.
fn visit<T>(
    adapter: &mut Adapter,
    fd: c_int,
    action: impl FnOnce(&mut Context, &mut Adapter) -> Result<T, Errno>,
) -> T {
    context::with(adapter, fd, action).unwrap_or_else(|_| die("that object is another process's"))
}

fn with<T>(fd: c_int, action: impl FnOnce(&mut Context, &mut Adapter) -> Result<T, Errno>) -> T {
    adapter::with(|adapter| visit(adapter, fd, action))
}

extern "C" fn open_device(device: *mut ibv_device) -> *mut ibv_context {
    if let Err(errno) = context::enter("open_device") {
        os::set_errno(errno);
        return std::ptr::null_mut();
    }
    let open: extern "C" fn(*mut ibv_device) -> *mut ibv_context =
        operation!(real(c"ibv_open_device"));
    let opened = open(device);
    if !opened.is_null() {
        let whole = opened.wrapping_byte_sub(offset_of!(verbs_context, context));
        // SAFETY: a context ends a `verbs_context`, and nobody else has this one yet.
        let whole = unsafe { &mut *whole.cast::<verbs_context>() };
        wrap_operations(whole);
        with(whole.context.cmd_fd, |context, _| {
            context.has_doorbells = true;
            Ok(())
        });
    }
    opened
}

fn wrap_operations(whole: &mut verbs_context) {
    macro_rules! original {
        ($entry:expr) => {
            operation!($entry.expect("libibverbs fills every entry"))
        };
    }
    let ops: &mut ibv_context_ops = &mut whole.context.ops;
    ORIGINALS.get_or_init(|| Originals {
        post_send: original!(ops.post_send),
        post_recv: original!(ops.post_recv),
        post_srq_recv: original!(ops.post_srq_recv),
        poll_cq: original!(ops.poll_cq),
        req_notify_cq: original!(ops.req_notify_cq),
        create_cq_ex: original!(whole.create_cq_ex),
    });
    ops.post_send = operation!(post_send);
    ops.post_recv = operation!(post_recv);
    ops.post_srq_recv = operation!(post_srq_recv);
    ops.poll_cq = operation!(poll_cq);
    ops.req_notify_cq = operation!(req_notify_cq);
    whole.create_cq_ex = operation!(create_cq_ex);
}

/// The adapter lets go of the rings before the provider frees them.
extern "C" fn close_device(opened: *mut ibv_context) -> c_int {
    if let Err(errno) = faults().enter("close_device") {
        os::set_errno(errno);
        return -1;
    }
    // SAFETY: the program passes a live context.
    context::close(unsafe { (*opened).cmd_fd });
    let close: extern "C" fn(*mut ibv_context) -> c_int = operation!(real(c"ibv_close_device"));
    close(opened)
}

/// libmlx5 replaces `wr_complete` when the state changes, so it is wrapped after each change.
extern "C" fn modify_qp(qp: *mut ibv_qp, attr: *mut ibv_qp_attr, mask: c_int) -> c_int {
    let modify: extern "C" fn(*mut ibv_qp, *mut ibv_qp_attr, c_int) -> c_int =
        operation!(real(c"ibv_modify_qp"));
    let extend: extern "C" fn(*mut ibv_qp) -> *mut ibv_qp_ex = operation!(real(c"ibv_qp_to_qp_ex"));
    let errno = modify(qp, attr, mask);
    let (fd, handle) = name_of!(qp);
    // SAFETY: it is null or the same live queue pair.
    if let Some(extended) = unsafe { extend(qp).as_mut() }.filter(|_| errno == 0) {
        let current = extended.wr_complete.map_or(0, |function| function as usize);
        with(fd, |context, _| {
            if current != wr_complete as *const () as usize {
                context.qp(handle)?.wr_complete = current;
            }
            Ok(())
        });
        extended.wr_complete = operation!(wr_complete);
    }
    errno
}

fn ring_for_sends((fd, handle): (c_int, u32)) {
    super::doorbell_log::note();
    adapter::send(handle, |adapter| {
        visit(adapter, fd, |context, adapter| {
            let (qp, core) = adapter.qp(handle);
            context.qp(handle).map(|rings| rings.sends.fetch(qp, core))
        });
    });
}

/// Runs a posting verb of the provider's and then `ring`, unless a fault refuses the whole list.
fn post<W>(
    verb: &str,
    (first, bad): (*mut W, *mut *mut W),
    original: impl FnOnce() -> c_int,
    ring: impl FnOnce(),
) -> c_int {
    if let Err(errno) = faults().enter(verb) {
        // SAFETY: the program passes a place for the request that is refused.
        unsafe { *bad = first };
        return errno;
    }
    let errno = original();
    ring();
    errno
}

extern "C" fn post_send(
    qp: *mut ibv_qp,
    wr: *mut ibv_send_wr,
    bad: *mut *mut ibv_send_wr,
) -> c_int {
    let original = || (originals().post_send)(qp, wr, bad);
    post("post_send", (wr, bad), original, || ring_for_sends(name_of!(qp)))
}

extern "C" fn wr_complete(qp: *mut ibv_qp_ex) -> c_int {
    if let Err(errno) = faults().enter("post_send") {
        // SAFETY: the program passes a live queue pair, with a batch begun.
        unsafe { (*qp).wr_abort.inspect(|abort| abort(qp)) };
        return errno;
    }
    let (fd, handle) = name_of!(qp.cast::<ibv_qp>());
    let original = with(fd, |context, _| Ok(context.qp(handle)?.wr_complete));
    let original: extern "C" fn(*mut ibv_qp_ex) -> c_int = operation!(original);
    let errno = original(qp);
    ring_for_sends((fd, handle));
    errno
}

extern "C" fn post_recv(
    qp: *mut ibv_qp,
    wr: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    let (fd, handle) = name_of!(qp);
    let ring = || {
        with(fd, |context, adapter| {
            let (qp, core) = adapter.qp(handle);
            context.qp(handle).map(|rings| rings.receives.fetch(qp, core))
        });
    };
    post("post_recv", (wr, bad), || (originals().post_recv)(qp, wr, bad), ring)
}

extern "C" fn post_srq_recv(
    srq: *mut ibv_srq,
    wr: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    let (fd, handle) = name_of!(srq);
    let ring = || {
        with(fd, |context, adapter| {
            let is_sink = context.device.sink;
            let srq = context.srq(handle)?;
            srq.receives.fetch_shared(handle, &mut adapter.core);
            if is_sink {
                adapter.sink_shared_receives(handle, &mut srq.last_dealt);
            }
            Ok(())
        });
    };
    post("post_srq_recv", (wr, bad), || (originals().post_srq_recv)(srq, wr, bad), ring)
}

extern "C" fn poll_cq(cq: *mut ibv_cq, count: c_int, into: *mut ibv_wc) -> c_int {
    if let Err(errno) = faults().enter("poll_cq") {
        return -errno;
    }
    let (fd, handle) = name_of!(cq);
    adapter::await_entry(handle, |_| {});
    let found = (originals().poll_cq)(cq, count, into);
    if found <= 0 || !(fault(Fault::WrongId) || fault(Fault::RepeatCompletion)) {
        return found;
    }
    // SAFETY: the program passes room for `count` completions, which are plain integers.
    let room = unsafe { std::slice::from_raw_parts_mut(into.cast(), count as usize) };
    with(fd, |context, _| {
        Ok(efa::spoil_polled(room, found as usize, &mut context.cq(handle)?.owed) as c_int)
    })
}

extern "C" fn create_cq_ex(
    opened: *mut ibv_context,
    attr: *mut ibv_cq_init_attr_ex,
) -> *mut ibv_cq_ex {
    let cq = (originals().create_cq_ex)(opened, attr);
    // SAFETY: it is null or new, and nobody else has it yet.
    if let Some(new) = unsafe { cq.as_mut() } {
        let original = std::mem::replace(&mut new.start_poll, operation!(start_poll));
        let original = original.map_or(0, |function| function as usize);
        let (fd, handle) = name_of!(cq);
        with(fd, |context, _| context.cq(handle).map(|cq| cq.start_poll = original));
        if provider() == Provider::Efa {
            let original = std::mem::replace(&mut new.end_poll, operation!(end_efa_poll));
            let original = original.map_or(0, |function| function as usize);
            with(fd, |context, _| context.cq(handle).map(|cq| cq.end_poll = original));
        }
    }
    cq
}

/// libefa does not tell the adapter of what it has read once `next_poll` has run dry. Its call for
/// arming does, and arms nothing unless it comes through `req_notify_cq` here.
extern "C" fn end_efa_poll(cq: *mut ibv_cq_ex) {
    let (fd, handle) = name_of!(cq);
    let original = with(fd, |context, _| Ok(context.cq(handle)?.end_poll));
    let original: extern "C" fn(*mut ibv_cq_ex) = operation!(original);
    original(cq);
    (originals().req_notify_cq)(cq.cast(), 0);
}

extern "C" fn start_poll(cq: *mut ibv_cq_ex, attr: *mut ibv_poll_cq_attr) -> c_int {
    if let Err(errno) = faults().enter("poll_cq") {
        return errno;
    }
    let (fd, handle) = name_of!(cq);
    let mut original = 0;
    adapter::await_entry(handle, |adapter| {
        original = visit(adapter, fd, |context, _| Ok(context.cq(handle)?.start_poll));
    });
    let original: extern "C" fn(*mut ibv_cq_ex, *mut ibv_poll_cq_attr) -> c_int =
        operation!(original);
    original(cq, attr)
}

extern "C" fn req_notify_cq(cq: *mut ibv_cq, solicited_only: c_int) -> c_int {
    const SOLICITED_ONLY: u32 = 1;
    if let Err(errno) = faults().enter("req_notify_cq") {
        return errno;
    }
    let errno = (originals().req_notify_cq)(cq, solicited_only);
    let (fd, handle) = name_of!(cq);
    with(fd, |context, adapter| {
        let cq = context.cq(handle)?;
        let request = cq.arming.read();
        // A request carries the count of events that the provider has read, libmlx4's from one.
        // One from before the last event was read is a repeat, and is ignored.
        let raised = cq.channel.as_ref().map_or(0, |channel| channel.raised(cq.user));
        if provider() == Provider::Efa {
            if errno == 0 && efa::is_armed(cq.arming, raised) {
                adapter.arm(handle, false);
            }
        } else if request >> 28 & 3
            == raised.wrapping_add((provider() == Provider::Mlx4).into()) & 3
        {
            adapter.arm(handle, request >> 24 & 3 == SOLICITED_ONLY);
        }
        Ok(())
    });
    errno
}
