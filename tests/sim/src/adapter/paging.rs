//! On-demand paging: the pages of a region that the adapter has mapped, and the wait for the rest.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

use crate::config::{MemoryFault, fault};
use crate::os::{self, Nanos};

pub(super) struct Paging {
    delay: Nanos,
    /// By page number.
    mapped: RefCell<BTreeSet<u64>>,
    faults: Cell<u64>,
}

impl Paging {
    pub(super) fn new(delay: Nanos) -> Self {
        Self { delay, mapped: RefCell::default(), faults: Cell::new(0) }
    }

    pub(super) fn faults(&self) -> u64 {
        self.faults.get()
    }

    /// Maps the pages of a range, and says how many were new; `None` if the program has a hole there.
    pub(super) fn map(&self, start: u64, length: u64) -> Option<u64> {
        let page = os::page_size();
        let pages = start / page..(start + length).div_ceil(page);
        let mut mapped = self.mapped.borrow_mut();
        if !os::is_mapped(pages.start * page, (pages.end - pages.start) * page) {
            mapped.retain(|number| !pages.contains(number));
            return None;
        }
        Some(pages.filter(|&number| mapped.insert(number)).count() as u64)
    }

    /// The same for work, which has to wait. The whole adapter waits with it. Gives the place that
    /// the work then uses.
    pub(super) fn touch(&self, start: *mut u8, length: usize) -> Option<*mut u8> {
        let was_mapped = self.mapped.borrow().contains(&(start as u64 / os::page_size()));
        let Some(new) = self.map(start as u64, length as u64) else {
            return fault(MemoryFault::OdpHole).then(|| elsewhere(length));
        };
        let misses = if was_mapped { MemoryFault::OdpStale } else { MemoryFault::OdpNoFault };
        if fault(misses) && !os::is_resident(start as u64) {
            return Some(elsewhere(length));
        }
        if new > 0 {
            self.faults.set(self.faults.get() + new);
            std::thread::sleep(Duration::from_nanos(new * self.delay));
        }
        Some(start)
    }
}

/// Memory that is not the program's, and holds nonsense.
fn elsewhere(length: usize) -> *mut u8 {
    vec![0xdead_beef_dead_beef_u64; length.div_ceil(8)].leak().as_mut_ptr().cast()
}
