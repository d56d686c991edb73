//! Keeping libmlx5 from copying small messages into GPU memory with the CPU.
//!
//! It has them delivered in the completion, and copies them during the poll, unless
//! `MLX5_SCATTER_TO_CQE` is 0 when their queue pair is made. A server learns that it needs a GPU
//! only when it has threads, and by then no variable may be set. So the variable is put in place
//! beforehand, as a string of our own, and later only its last character changes.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

const TEXT: &[u8; 22] = b"MLX5_SCATTER_TO_CQE=1\0";
const VALUE: usize = TEXT.len() - 2;

static VARIABLE: [AtomicU8; TEXT.len()] = [const { AtomicU8::new(0) }; TEXT.len()];

/// It must be called before the process has a second thread. It keeps the user's setting.
pub(crate) fn prepare_scatter_switch() {
    if std::env::var_os("MLX5_SCATTER_TO_CQE").is_some_and(|value| value == "0") {
        return;
    }
    for (place, &byte) in VARIABLE.iter().zip(TEXT) {
        place.store(byte, Relaxed);
    }
    // SAFETY: the string is static and ends in a NUL, and no other thread reads the environment.
    unsafe { libc::putenv(VARIABLE.as_ptr().cast_mut().cast()) };
}

/// It holds for the queue pairs that this thread makes from now on.
pub(crate) fn turn_scatter_off() {
    VARIABLE[VALUE].store(b'0', Relaxed);
}
