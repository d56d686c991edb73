//! The device list, contexts and asynchronous events.

use std::ffi::c_int;
use std::mem::offset_of;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, OnceLock};

use rdma_sys::ibv_event_type::*;
use rdma_sys::{ibv_context, ibv_device, ibv_node_type, ibv_transport_type, verbs_context};

use super::{blank, c_pointer, cq, create, destroy, domain, minus_one_on_error, status};
use super::{post, qp, query, sink_post, srq, windows};
use crate::config::{Device, Node, config};
use crate::events::{Event, EventQueue, Reporter};
use crate::plain::set_text;
use crate::{adapter, require};

#[repr(C)]
pub(crate) struct DeviceHandle {
    base: ibv_device,
    index: usize,
}

#[repr(C)]
pub(crate) struct Context {
    base: ibv_context,
    pub device: &'static Device,
    pub events: Arc<EventQueue>,
}

const EXTENDED_BYTES: usize = offset_of!(verbs_context, context);

/// `struct verbs_context`, which has the extended operations before the context that C is given.
#[repr(C)]
struct ExtendedContext {
    operations: [usize; EXTENDED_BYTES / size_of::<usize>()],
    context: Context,
}

impl Context {
    /// The context that a handle's C struct names.
    pub(super) fn of<'a>(base: *mut ibv_context) -> &'a Self {
        // SAFETY: every context is one of ours, and outlives its objects.
        unsafe { &*base.cast() }
    }

    /// Where the asynchronous events of the object at `handle` go.
    pub(super) fn reporter<T>(&self, handle: &T) -> Reporter {
        Reporter { queue: self.events.clone(), element: c_pointer::<T, ()>(handle) as usize }
    }
}

fn handles() -> &'static [DeviceHandle] {
    static HANDLES: OnceLock<Vec<DeviceHandle>> = OnceLock::new();
    let describe = |(index, device): (usize, &Device)| {
        let mut base: ibv_device = blank();
        (base.node_type, base.transport_type) = match device.is_iwarp() {
            true => (ibv_node_type::IBV_NODE_RNIC, ibv_transport_type::IBV_TRANSPORT_IWARP),
            false => (ibv_node_type::IBV_NODE_CA, ibv_transport_type::IBV_TRANSPORT_IB),
        };
        let (node, class) = (format!("uverbs{index}"), config().sysfs.join("class"));
        set_text(&mut base.name, device.name.as_bytes());
        set_text(&mut base.dev_name, node.as_bytes());
        let paths = [
            class.join("infiniband_verbs").join(node),
            class.join("infiniband").join(&device.name),
        ];
        set_text(&mut base.dev_path, paths[0].as_os_str().as_bytes());
        set_text(&mut base.ibdev_path, paths[1].as_os_str().as_bytes());
        DeviceHandle { base, index }
    };
    HANDLES.get_or_init(|| config().host.devices.iter().enumerate().map(describe).collect())
}

type DeviceList = [Option<&'static DeviceHandle>; crate::config::MAX_PORTS as usize + 1];

pub(crate) extern "C" fn ibv_get_device_list(count: Option<&mut c_int>) -> Option<Box<DeviceList>> {
    let mut list = Box::new([None; crate::config::MAX_PORTS as usize + 1]);
    let errno = status("get_device_list", || {
        require(config().host.has_kernel_support, libc::ENOSYS)?;
        let host = &config().host;
        let is_usable =
            |it: &&DeviceHandle| host.has_provider && host.devices[it.index].node == Node::Present;
        for (place, handle) in list.iter_mut().zip(handles().iter().filter(is_usable)) {
            *place = Some(handle);
        }
        Ok(())
    });
    if let Some(count) = count {
        *count = list.iter().flatten().count() as c_int;
    }
    (errno == 0).then_some(list)
}

pub(crate) extern "C" fn ibv_free_device_list(_list: Option<Box<DeviceList>>) {}

pub(crate) extern "C" fn ibv_get_device_guid(handle: &DeviceHandle) -> u64 {
    config().host.devices[handle.index].guid().to_be()
}

pub(crate) extern "C" fn ibv_get_device_index(handle: &DeviceHandle) -> c_int {
    handle.index as c_int
}

fn operations(device: &Device) -> verbs_context {
    let mut verbs: verbs_context = blank();
    let ops = &mut verbs.context.ops;
    if device.sink {
        ops.post_send = operation!(sink_post::post_send);
        ops.post_recv = operation!(sink_post::post_recv);
        ops.post_srq_recv = operation!(sink_post::post_srq_recv);
        ops.poll_cq = operation!(cq::poll_sink);
    } else {
        ops.post_send = operation!(post::post_send);
        ops.post_recv = operation!(post::post_recv);
        ops.post_srq_recv = operation!(post::post_srq_recv);
        ops.poll_cq = operation!(cq::poll_cq);
    }
    if device.has_windows() {
        ops.alloc_mw = operation!(windows::alloc_mw);
        ops.dealloc_mw = operation!(windows::dealloc_mw);
        ops.bind_mw = operation!(windows::bind_mw);
    }
    ops.req_notify_cq = operation!(cq::req_notify_cq);
    verbs.sz = size_of::<verbs_context>();
    verbs.context.abi_compat = usize::MAX as _;
    verbs.context.cmd_fd = -1;
    verbs.context.num_comp_vectors = cq::VECTORS as c_int;
    verbs.query_port = operation!(query::query_port);
    verbs.create_srq_ex = operation!(srq::create_srq_ex);
    if device.extended {
        verbs.query_device_ex = operation!(query::query_device_ex);
        verbs.create_qp_ex = operation!(qp::create_qp_ex);
        verbs.create_cq_ex = operation!(cq::create_cq_ex);
        verbs.advise_mr = operation!(domain::advise_mr);
        verbs.alloc_td = operation!(domain::alloc_td);
        verbs.dealloc_td = operation!(domain::dealloc_td);
        verbs.alloc_parent_domain = operation!(domain::alloc_parent_domain);
    }
    verbs
}

pub(crate) extern "C" fn ibv_open_device(handle: &DeviceHandle) -> *mut Context {
    let whole = create("open_device", || {
        let (device, events) = (&config().host.devices[handle.index], EventQueue::new()?);
        let mut verbs = operations(device);
        (verbs.context.device, verbs.context.async_fd) = (c_pointer(handle), events.fd());
        // SAFETY: the struct begins with that many words, and has no padding among them.
        let operations = unsafe { std::mem::transmute_copy(&verbs) };
        let context = Context { base: verbs.context, device, events };
        let whole = Box::new(ExtendedContext { operations, context });
        let listener = (device, whole.context.reporter(&whole.context));
        adapter::with(|adapter| adapter.contexts.push(listener));
        Ok(whole)
    });
    if whole.is_null() { whole.cast() } else { whole.wrapping_byte_add(EXTENDED_BYTES).cast() }
}

pub(crate) extern "C" fn ibv_close_device(context: *mut Context) -> c_int {
    let whole = context.wrapping_byte_sub(EXTENDED_BYTES).cast::<ExtendedContext>();
    let errno = destroy("close_device", whole, |_| {
        adapter::with(|adapter| {
            adapter.contexts.retain(|(_, listener)| listener.element != context as usize);
            adapter.publish_counters();
        });
        Ok(())
    });
    -c_int::from(errno != 0)
}

pub(crate) extern "C" fn ibv_get_async_event(context: &Context, event: &mut Event) -> c_int {
    minus_one_on_error("get_async_event", || context.events.take().map(|taken| *event = taken))
}

pub(crate) extern "C" fn ibv_ack_async_event(event: &Event) {
    let of_objects = [
        IBV_EVENT_CQ_ERR,
        IBV_EVENT_QP_FATAL,
        IBV_EVENT_QP_REQ_ERR,
        IBV_EVENT_QP_ACCESS_ERR,
        IBV_EVENT_SQ_DRAINED,
        IBV_EVENT_QP_LAST_WQE_REACHED,
        IBV_EVENT_SRQ_LIMIT_REACHED,
    ];
    // The `async-event` fault can give any type a port's number.
    if of_objects.map(|kind| kind as u32).contains(&event.kind) && event.element > u8::MAX.into() {
        // SAFETY: a CQ, queue pair or SRQ begins with its context, and waits for this call.
        let context = Context::of(unsafe { *(event.element as *const *mut ibv_context) });
        context.events.acknowledge(event.element, 1);
    }
}
