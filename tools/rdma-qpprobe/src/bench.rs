//! What all the queue pairs of one probe share: the memory of both ends, and what has been noticed.

use std::cell::{Cell, RefCell};

use common::probe::{ProbeContext, Probed};

use crate::buffer::Arena;

pub(crate) struct Bench<'a> {
    pub(crate) context: &'a ProbeContext,
    /// The near end's and the far end's.
    pub(crate) arenas: [Arena; 2],
    /// Set when an unreliable message does not arrive, which is no FAIL by itself.
    pub(crate) has_lost_a_message: Cell<bool>,
    pub(crate) notes: RefCell<Vec<&'static str>>,
    last_id: Cell<u64>,
}

impl<'a> Bench<'a> {
    /// `len` is the size of each of the four regions.
    pub(crate) fn new(context: &'a ProbeContext, len: usize) -> Probed<Self> {
        Ok(Self {
            context,
            arenas: [Arena::new(context, len, 1)?, Arena::new(context.far(), len, 2)?],
            has_lost_a_message: Cell::new(false),
            notes: RefCell::default(),
            last_id: Cell::new(0),
        })
    }

    pub(crate) fn new_id(&self) -> u64 {
        self.last_id.set(self.last_id.get() + 1);
        self.last_id.get()
    }
}
