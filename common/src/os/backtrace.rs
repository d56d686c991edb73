//! Keeps the standard library's backtrace printer out of a release build.
//!
//! It is a quarter of the binary, and has no symbols to print from a stripped one. Only the
//! unwinder's walk leads to it, so with a walk that ends at once the link drops it. A panic still
//! gives its message and its place, and a debugger still has the unwind tables.

use std::ffi::{c_int, c_void};

const END_OF_STACK: c_int = 5;

#[unsafe(no_mangle)]
extern "C" fn _Unwind_Backtrace(_visit: *const c_void, _argument: *mut c_void) -> c_int {
    END_OF_STACK
}
