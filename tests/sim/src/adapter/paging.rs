//! On-demand paging: the pages of a region that the adapter has mapped, and the wait for the rest.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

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

    /// The same for work, which has to wait. The whole adapter waits with it.
    pub(super) fn touch(&self, start: u64, length: u64) -> Option<()> {
        let new = self.map(start, length)?;
        if new > 0 {
            self.faults.set(self.faults.get() + new);
            std::thread::sleep(Duration::from_nanos(new * self.delay));
        }
        Some(())
    }
}
