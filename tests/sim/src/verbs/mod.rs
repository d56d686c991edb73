//! The front end that stands in for libibverbs: its functions, and the tables of operations that
//! its header's inline functions call.
//!
//! Each handle is a `repr(C)` struct that begins with the one that C knows. Arguments are typed as
//! references, since a program that passes anything but a live handle has no more luck with the
//! real library. The calls that only turn numbers into names are left to that library.

mod address_log;
pub(crate) mod cq;
pub(crate) mod device;
pub(crate) mod domain;
mod extended_post;
mod post;
pub(crate) mod qp;
pub(crate) mod query;
mod sink_post;
pub(crate) mod srq;
mod windows;

use std::ffi::c_int;
use std::ptr;

use crate::config::faults;
use crate::plain::blank;
use crate::{Errno, adapter, os, require};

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

/// Stand-ins for calls that the real library would pass to a provider that is not there.
macro_rules! unsupported {
    ($($name:ident -> $kind:ty = $failure:expr;)*) => {$(
        pub(crate) extern "C" fn $name() -> $kind {
            os::set_errno(libc::EOPNOTSUPP);
            $failure
        }
    )*};
}
unsupported! {
    unsupported_status -> c_int = libc::EOPNOTSUPP;
    unsupported_minus_one -> c_int = -1;
    unsupported_null -> *mut () = ptr::null_mut();
}
