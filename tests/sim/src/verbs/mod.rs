//! The C interface: the symbols that stand in front of libibverbs', and the tables of operations
//! that its header's inline functions call.
//!
//! Each handle is a `repr(C)` struct that begins with the one that C knows. Arguments are typed as
//! references, since a program that passes anything but a live handle has no more luck with the
//! real library. The calls that only turn numbers into names are left to that library.

/// A function as an entry in a C table, whose type names C's structs in place of our handles.
macro_rules! operation {
    ($function:expr) => {
        // SAFETY: the function takes the entry's arguments, with handles for pointers to them.
        unsafe {
            #[allow(clippy::missing_transmute_annotations)]
            std::mem::transmute::<*const (), _>($function as *const ())
        }
    };
}

mod cq;
mod device;
mod domain;
mod extended_post;
mod post;
mod qp;
mod query;
mod sink_post;
mod srq;
mod system;

use std::ffi::c_int;
use std::ptr;

use crate::config::faults;
use crate::{Errno, adapter, os, require};

/// A C struct for which all zeroes are a value.
pub(crate) trait Plain {}

macro_rules! plain {
    ($($name:ident)*) => { $(impl Plain for rdma_sys::$name {})* };
}
plain! {
    ibv_device verbs_context ibv_device_attr ibv_device_attr_ex ibv_port_attr ibv_cq_ex ibv_qp_ex
    ibv_qp_attr ibv_qp_init_attr_ex ibv_cq_init_attr_ex ibv_srq
}

pub(crate) fn blank<T: Plain>() -> T {
    // SAFETY: that is what `Plain` says.
    unsafe { std::mem::zeroed() }
}

/// Runs a verb that returns zero or an errno.
fn status(verb: &str, body: impl FnOnce() -> Result<(), Errno>) -> c_int {
    let result = faults().enter(verb).and_then(|()| body());
    result.inspect_err(|&errno| os::set_errno(errno)).err().unwrap_or(0)
}

/// Runs a verb that returns zero, or -1 with errno set.
fn minus_one_on_error(verb: &str, body: impl FnOnce() -> Result<(), Errno>) -> c_int {
    -c_int::from(status(verb, body) != 0)
}

/// Runs a verb that returns a new object, or null with errno set.
fn create<T>(verb: &str, body: impl FnOnce() -> Result<Box<T>, Errno>) -> *mut T {
    let mut object = ptr::null_mut();
    status(verb, || {
        require(!adapter::is_dead(), libc::EIO)?;
        object = Box::into_raw(body()?);
        Ok(())
    });
    object
}

/// Runs a verb that frees what `create` made, unless it fails.
fn destroy<T>(verb: &str, object: *mut T, body: impl FnOnce(&T) -> Result<(), Errno>) -> c_int {
    status(verb, || {
        // SAFETY: the program passes a live handle.
        body(unsafe { &*object })?;
        // SAFETY: `create` boxed it, and the program gives it up.
        drop(unsafe { Box::from_raw(object) });
        Ok(())
    })
}

/// A handle as C knows it.
fn c_pointer<T, C>(handle: &T) -> *mut C {
    ptr::from_ref(handle).cast_mut().cast()
}

/// Calls that the real library would pass to a provider that is not there.
macro_rules! unsupported {
    ($($name:ident -> $kind:ty = $failure:expr;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> $kind {
            os::set_errno(libc::EOPNOTSUPP);
            $failure
        }
    )*};
}
unsupported! {
    ibv_resize_cq -> c_int = libc::EOPNOTSUPP;
    ibv_query_ece -> c_int = libc::EOPNOTSUPP;
    ibv_set_ece -> c_int = libc::EOPNOTSUPP;
    ibv_query_port_speed -> c_int = libc::EOPNOTSUPP;
    ibv_rereg_mr -> c_int = -1;
    ibv_init_ah_from_wc -> c_int = -1;
    ibv_create_ah_from_wc -> *mut () = ptr::null_mut();
    ibv_reg_dmabuf_mr -> *mut () = ptr::null_mut();
    ibv_import_pd -> *mut () = ptr::null_mut();
    ibv_import_mr -> *mut () = ptr::null_mut();
    ibv_import_dm -> *mut () = ptr::null_mut();
}
