//! Shows what libmlx5 writes to its doorbell pages, which on an adapter would cross PCIe.
//!
//! With `RDMA_SIM_DOORBELLS=FILE` the pages are filled with a pattern. After each posting call the
//! model looks at what has changed, and adds a line to the file: the number of bytes. Eight bytes
//! are a doorbell. More are a BlueFlame copy of a whole descriptor, which rings the doorbell too.

use std::ffi::c_void;
use std::fs::File;
use std::io::Write;
use std::sync::{LazyLock, Mutex};

const PAGE: usize = 0x1000;
const PATTERN: u64 = 0xa5a5_a5a5_a5a5_a5a5;
/// Where a page's send registers lie, in words. The completion queues' doorbell comes before them.
const REGISTERS: std::ops::Range<usize> = 0x800 / 8..PAGE / 8;

struct Log {
    file: File,
    pages: Vec<usize>,
}

static LOG: LazyLock<Option<Mutex<Log>>> = LazyLock::new(|| {
    let file = crate::open_log("RDMA_SIM_DOORBELLS")?;
    Some(Mutex::new(Log { file, pages: Vec::new() }))
});

/// Restores the pattern, and gives the bytes that did not have it.
///
/// # Safety
/// `page` must be a mapped doorbell page.
unsafe fn wipe(page: usize) -> usize {
    // SAFETY: as the caller promises.
    let was = |word| unsafe { (page as *mut u64).add(word).replace(PATTERN) };
    8 * REGISTERS.filter(|&word| was(word) != PATTERN).count()
}

/// Watches a doorbell page of shared memory. The log keeps a mapping of its own, since the provider
/// may unmap this one.
pub(crate) fn watch(page: *mut c_void) {
    let Some(log) = &*LOG else { return };
    // SAFETY: an old size of zero makes a new mapping of a shared one, and changes no other.
    let alias = unsafe { libc::mremap(page, 0, PAGE, libc::MREMAP_MAYMOVE) };
    if alias == libc::MAP_FAILED {
        crate::die("cannot watch a doorbell page");
    }
    // SAFETY: it has just been mapped.
    unsafe { wipe(alias as usize) };
    log.lock().expect("no holder panics").pages.push(alias as usize);
}

/// Notes what the posting call that has just returned wrote.
pub(super) fn note() {
    let Some(log) = &*LOG else { return };
    let mut log = log.lock().expect("no holder panics");
    // SAFETY: the log never unmaps its pages.
    let bytes: usize = log.pages.iter().map(|&page| unsafe { wipe(page) }).sum();
    let _ = log.file.write_all(format!("{bytes}\n").as_bytes());
}
