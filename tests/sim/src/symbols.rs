//! The symbols that stand in front of libibverbs', and where each one leads.
//!
//! Without a provider they lead to `verbs`. With one they lead on to the real library, except for
//! the few that `provider` has to see. The calls that only turn numbers into names are not here.
//!
//! Every argument and result is an integer or a pointer, and travels in a register of its own. So
//! each is passed on as a word, and the functions at the peer give the types.

use std::ffi::CStr;
use std::sync::OnceLock;

use crate::config::{config, has_real_adapters};
use crate::gpu::registration::{self, Range};
use crate::verbs::{self, cq, device, domain, qp, query, srq};
use crate::{Errno, os, provider};

fn choose(name: &str, simulated: *const ()) -> usize {
    let name = CStr::from_bytes_with_nul(name.as_bytes()).expect("the macro adds one NUL");
    if has_real_adapters() {
        return real(name);
    }
    if config().host.provider.is_some() { provider::function(name) } else { simulated as usize }
}

fn real(name: &CStr) -> usize {
    // SAFETY: the names are C strings.
    unsafe {
        libc::dlsym(libc::dlopen(c"libibverbs.so.1".as_ptr(), libc::RTLD_NOW), name.as_ptr())
            as usize
    }
}

macro_rules! symbols {
    (@word $argument:ident) => { usize };
    (@one $name:ident($($argument:ident)*) $simulated:path) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: usize),*) -> usize {
            static TARGET: OnceLock<usize> = OnceLock::new();
            let name = concat!(stringify!($name), "\0");
            let target = *TARGET.get_or_init(|| choose(name, $simulated as *const ()));
            let call: extern "C" fn($(symbols!(@word $argument)),*) -> usize = operation!(target);
            call($($argument),*)
        }
    };
    ($($module:ident::$name:ident $arguments:tt;)*) => {
        $(symbols!(@one $name $arguments $module::$name);)*
    };
    ($($name:ident $arguments:tt => $simulated:path;)*) => {
        $(symbols!(@one $name $arguments $simulated);)*
    };
}

symbols! {
    device::ibv_get_device_list(count);
    device::ibv_free_device_list(list);
    device::ibv_get_device_guid(device);
    device::ibv_get_device_index(device);
    device::ibv_open_device(device);
    device::ibv_close_device(context);
    device::ibv_get_async_event(context event);
    device::ibv_ack_async_event(event);
    query::ibv_query_device(context into);
    query::ibv_query_port(context port into);
    query::ibv_query_gid(context port index into);
    query::ibv_query_gid_type(context port index into);
    query::_ibv_query_gid_ex(context port index into flags bytes);
    query::_ibv_query_gid_table(context into room flags bytes);
    query::ibv_query_pkey(context port index into);
    query::ibv_get_pkey_index(context port pkey);
    domain::ibv_alloc_pd(context);
    domain::ibv_dealloc_pd(pd);
    domain::ibv_rereg_mr(mr flags pd address length access);
    domain::ibv_dereg_mr(mr);
    domain::ibv_create_ah(pd attr);
    domain::ibv_destroy_ah(ah);
    cq::ibv_create_comp_channel(context);
    cq::ibv_destroy_comp_channel(channel);
    cq::ibv_get_cq_event(channel cq user);
    cq::ibv_ack_cq_events(cq count);
    cq::ibv_create_cq(context entries user channel vector);
    cq::ibv_destroy_cq(cq);
    qp::ibv_create_qp(pd init);
    qp::ibv_qp_to_qp_ex(qp);
    qp::ibv_modify_qp(qp attr mask);
    qp::ibv_query_qp(qp attr mask init);
    qp::ibv_query_qp_data_in_order(qp op flags);
    qp::ibv_destroy_qp(qp);
    qp::ibv_attach_mcast(qp gid lid);
    qp::ibv_detach_mcast(qp gid lid);
    srq::ibv_create_srq(pd init);
    srq::ibv_modify_srq(srq attr mask);
    srq::ibv_query_srq(srq attr);
    srq::ibv_destroy_srq(srq);
}

symbols! {
    ibv_resize_cq(cq entries) => verbs::unsupported_status;
    ibv_query_ece(qp ece) => verbs::unsupported_status;
    ibv_set_ece(qp ece) => verbs::unsupported_status;
    ibv_init_ah_from_wc(context port wc grh attr) => verbs::unsupported_minus_one;
    ibv_create_ah_from_wc(pd wc grh port) => verbs::unsupported_null;
    ibv_import_pd(context handle) => verbs::unsupported_null;
    ibv_import_mr(pd handle) => verbs::unsupported_null;
    ibv_import_dm(context handle) => verbs::unsupported_null;
}

/// Every registration ends here, with a GPU's memory in its alias.
fn register(pd: usize, range: Result<Range, Errno>, length: u64, access: u32) -> usize {
    static TARGET: OnceLock<usize> = OnceLock::new();
    let simulated = domain::ibv_reg_mr_iova2 as *const ();
    let target = *TARGET.get_or_init(|| choose("ibv_reg_mr_iova2\0", simulated));
    let call: extern "C" fn(usize, u64, u64, u64, u32) -> usize = operation!(target);
    match range {
        Ok(Range { start, iova }) => call(pd, start, length, iova, access),
        Err(errno) => {
            os::set_errno(errno);
            0
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_reg_mr_iova2(
    pd: usize,
    start: u64,
    length: u64,
    iova: u64,
    access: u32,
) -> usize {
    let range = registration::by_address(start, length, iova).unwrap_or(Ok(Range { start, iova }));
    register(pd, range, length, access)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_reg_mr_iova(pd: usize, start: u64, length: u64, iova: u64, access: u32) -> usize {
    ibv_reg_mr_iova2(pd, start, length, iova, access)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_reg_mr(pd: usize, start: u64, length: u64, access: u32) -> usize {
    ibv_reg_mr_iova2(pd, start, length, start, access)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_reg_dmabuf_mr(
    pd: usize,
    offset: u64,
    length: u64,
    iova: u64,
    fd: std::ffi::c_int,
    access: u32,
) -> usize {
    register(pd, registration::by_dmabuf(fd, offset, length, iova), length, access)
}

/// Few kernels have this, and nor does the model.
#[unsafe(no_mangle)]
extern "C" fn ibv_query_port_speed() -> std::ffi::c_int {
    verbs::unsupported_status()
}

/// The real library asks this too, and so finds the host's devices.
#[unsafe(no_mangle)]
extern "C" fn ibv_get_sysfs_path() -> *const std::ffi::c_char {
    if has_real_adapters() { c"/sys".as_ptr() } else { config().sysfs_for_c.as_ptr() }
}

/// libmlx4 asks for a neighbour's Ethernet address. The fabric has no use for one, nor for a VLAN.
#[unsafe(no_mangle)]
extern "C" fn ibv_resolve_eth_l2_from_gid(
    _context: usize,
    _attr: usize,
    mac: &mut [u8; 6],
    vlan: Option<&mut u16>,
) -> std::ffi::c_int {
    *mac = [2, 0, 0, 0, 0, 0];
    if let Some(vlan) = vlan {
        *vlan = u16::MAX;
    }
    0
}
