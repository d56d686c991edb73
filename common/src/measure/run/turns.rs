//! The order in which send queues are served.

/// A ring of queue numbers. It has room for each queue once.
pub(super) struct Turns {
    ring: Box<[u16]>,
    first: usize,
    end: usize,
}

impl Turns {
    /// Every queue, in order.
    pub(super) fn all(queues: usize) -> Self {
        let ring = (0..queues.next_power_of_two()).map(|queue| queue as u16).collect();
        Self { ring, first: 0, end: queues }
    }

    #[inline(always)]
    pub(super) fn push(&mut self, queue: usize) {
        self.ring[self.end & (self.ring.len() - 1)] = queue as u16;
        self.end += 1;
    }

    #[inline(always)]
    pub(super) fn pop(&mut self) -> Option<usize> {
        if self.first == self.end {
            return None;
        }
        let queue = self.ring[self.first & (self.ring.len() - 1)];
        self.first += 1;
        Some(queue as usize)
    }
}
