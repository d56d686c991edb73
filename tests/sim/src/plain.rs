//! C structs that are nothing but bytes: making them, and handing them to a caller.

use std::ffi::{c_char, c_void};

/// A type for which all zeroes are a value, as is whatever a C caller puts in one.
pub(crate) trait Plain {}

macro_rules! plain {
    ($($name:ident)*) => { $(impl Plain for rdma_sys::$name {})* };
}
plain! {
    ibv_device verbs_context ibv_device_attr ibv_device_attr_ex ibv_port_attr ibv_cq_ex ibv_qp_ex
    ibv_qp_attr ibv_qp_init_attr_ex ibv_cq_init_attr_ex ibv_srq ibv_ah_attr
}
impl Plain for libc::ifaddrs {}
impl Plain for u32 {}
impl Plain for u64 {}

pub(crate) fn blank<T: Plain>() -> T {
    // SAFETY: that is what `Plain` says.
    unsafe { std::mem::zeroed() }
}

/// Reads a caller's struct, with zeroes for the fields that its headers do not know.
pub(crate) fn copy_in<T: Plain>(from: &[u8]) -> T {
    let mut value: T = blank();
    let bytes = from.len().min(size_of::<T>());
    // SAFETY: both sides have that many bytes, and any are a value.
    unsafe { (&raw mut value).cast::<u8>().copy_from_nonoverlapping(from.as_ptr(), bytes) };
    value
}

/// Gives a caller as much of `value` as its own headers know, and zeroes for what only they do.
pub(crate) fn copy_out<T>(value: &T, into: *mut c_void, bytes: usize) {
    // SAFETY: the caller's struct has `bytes` bytes.
    unsafe {
        into.write_bytes(0, bytes);
        into.copy_from_nonoverlapping(std::ptr::from_ref(value).cast(), bytes.min(size_of::<T>()));
    }
}

/// Fills a zeroed C array with text that is known to fit.
pub(crate) fn set_text(array: &mut [c_char], text: &[u8]) {
    array.iter_mut().zip(text).for_each(|(place, byte)| *place = *byte as c_char);
}

/// Declares structs of the kernel's interface, which are all plain.
macro_rules! structs {
    ($($name:ident { $($field:ident: $kind:ty),* $(,)? })*) => {$(
        // Some are only ever copied in, which Rust 1.85 does not count as making one.
        #[allow(dead_code)]
        #[repr(C)]
        pub(super) struct $name { $(pub $field: $kind),* }
        impl $crate::plain::Plain for $name {}
    )*};
}
pub(crate) use structs;
