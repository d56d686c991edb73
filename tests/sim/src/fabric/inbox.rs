//! A process's incoming packets: a file with a doorbell and one ring for each sender, so that a
//! sender which dies or stops half-way blocks nobody.

use std::cell::UnsafeCell;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::SeqCst};

use memmap2::MmapRaw;

use super::packet::{MAX_PAYLOAD, Packet};
use super::switch::{ProcessId, Switch};
use crate::config::config;
use crate::os::{self, Nanos};

const SENDERS: usize = 128;
const RING_BYTES: usize = 512 * 1024;
/// Data waits at this level, which leaves room for acknowledgements.
const HIGH_WATER: usize = RING_BYTES * 3 / 4;

/// Wakes whichever of a process's threads should look at its inbox.
#[repr(C, align(64))]
pub(crate) struct Doorbell {
    rings: AtomicU32,
    napping: AtomicU32,
    kicks: AtomicU32,
    engine_asleep: AtomicBool,
    /// The program is polling, so that it will find a packet by itself.
    pub attended: AtomicBool,
    /// Threads of the program that are sure to read the inbox again, even for urgent packets.
    pub watchers: AtomicU32,
}

impl Doorbell {
    pub(crate) fn ring(&self, urgent: bool) {
        let is_watched = self.rouse() || self.watchers.load(SeqCst) > 0;
        if !is_watched && (urgent || !self.attended.load(SeqCst)) {
            self.kick();
        }
    }

    /// Wakes the program's threads that nap in a poll, and says whether there were any.
    pub(crate) fn rouse(&self) -> bool {
        self.rings.fetch_add(1, SeqCst);
        let napping = self.napping.load(SeqCst) > 0;
        if napping {
            os::futex_wake(&self.rings);
        }
        napping
    }

    /// Wakes the engine thread.
    pub(crate) fn kick(&self) {
        self.kicks.fetch_add(1, SeqCst);
        if self.engine_asleep.swap(false, SeqCst) {
            os::futex_wake(&self.kicks);
        }
    }

    pub(crate) fn rings(&self) -> u32 {
        self.rings.load(SeqCst)
    }

    pub(crate) fn kicks(&self) -> u32 {
        self.kicks.load(SeqCst)
    }

    /// Waits in a poll for the count of rings to pass `seen`. The caller must then read the inbox.
    pub(crate) fn nap(&self, seen: u32, deadline: Nanos) {
        self.napping.fetch_add(1, SeqCst);
        os::futex_wait(&self.rings, seen, deadline);
        self.napping.fetch_sub(1, SeqCst);
    }

    /// Waits in the engine thread for the count of kicks to pass `seen`.
    pub(crate) fn sleep(&self, seen: u32, deadline: Nanos) {
        self.engine_asleep.store(true, SeqCst);
        os::futex_wait(&self.kicks, seen, deadline);
        self.engine_asleep.store(false, SeqCst);
    }
}

#[repr(C, align(64))]
struct Cursors {
    sender: AtomicU32,
    wants_room: AtomicBool,
    written: AtomicU64,
    read: AtomicU64,
}

/// A record that starts near the end runs on into the spare bytes rather than wrapping.
type RingBytes = UnsafeCell<[u8; RING_BYTES + 2 * MAX_PAYLOAD as usize]>;

#[repr(C)]
struct Layout {
    doorbell: Doorbell,
    rings_used: AtomicU32,
    cursors: [Cursors; SENDERS],
    bytes: [RingBytes; SENDERS],
}

pub(crate) struct Inbox(MmapRaw);

impl Inbox {
    pub(crate) fn path(process: ProcessId) -> PathBuf {
        config().fabric.join(format!("inbox{process}"))
    }

    pub(crate) fn open(process: ProcessId, create: bool) -> io::Result<Self> {
        Ok(Self(super::map_shared(&Self::path(process), size_of::<Layout>(), create)?.1))
    }

    fn layout(&self) -> &Layout {
        // SAFETY: the mapping is aligned and long enough, and holds only atomics and cells.
        unsafe { &*self.0.as_ptr().cast() }
    }

    pub(crate) fn doorbell(&self) -> &Doorbell {
        &self.layout().doorbell
    }

    pub(crate) fn ring(&self, index: usize) -> Ring<'_> {
        Ring { cursors: &self.layout().cursors[index], bytes: &self.layout().bytes[index] }
    }

    pub(crate) fn rings(&self) -> impl Iterator<Item = Ring<'_>> {
        (0..self.layout().rings_used.load(SeqCst) as usize).map(|index| self.ring(index))
    }

    /// Takes a ring for this process to write to: a fresh one, or one whose sender has died.
    pub(super) fn claim(&self, switch: &Switch) -> usize {
        let index = self.layout().cursors.iter().position(|cursors| {
            let old = cursors.sender.load(SeqCst);
            (old == 0 || old == switch.me || !switch.is_alive(old))
                && cursors.sender.compare_exchange(old, switch.me, SeqCst, SeqCst).is_ok()
        });
        let index =
            index.unwrap_or_else(|| crate::die(format!("over {SENDERS} processes send to one")));
        self.layout().rings_used.fetch_max(index as u32 + 1, SeqCst);
        index
    }
}

/// Packets from one process to another. Each end is used under its process's lock.
pub(crate) struct Ring<'a> {
    cursors: &'a Cursors,
    bytes: &'a RingBytes,
}

impl Ring<'_> {
    fn record_size(packet: &Packet) -> usize {
        size_of::<Packet>() + (packet.length as usize).next_multiple_of(align_of::<Packet>())
    }

    fn record(&self, cursor: &AtomicU64) -> *mut Packet {
        self.bytes.get().wrapping_byte_add(cursor.load(SeqCst) as usize % RING_BYTES).cast()
    }

    pub(crate) fn used(&self) -> usize {
        (self.cursors.written.load(SeqCst) - self.cursors.read.load(SeqCst)) as usize
    }

    /// If so, the reader will ring the sender's doorbell when it has made room.
    pub(super) fn is_crowded(&self) -> bool {
        self.used() > HIGH_WATER && {
            self.cursors.wants_room.store(true, SeqCst);
            self.used() > HIGH_WATER
        }
    }

    /// The sender, if it waits to hear that there is room.
    pub(crate) fn waiting_sender(&self) -> Option<ProcessId> {
        let wants_room = &self.cursors.wants_room;
        (wants_room.load(SeqCst) && self.used() <= HIGH_WATER && wants_room.swap(false, SeqCst))
            .then(|| self.sender())
    }

    pub(crate) fn sender(&self) -> ProcessId {
        self.cursors.sender.load(SeqCst)
    }

    /// Says whether there was room.
    pub(super) fn push(&self, packet: &Packet, payload: &[u8]) -> bool {
        assert!(payload.len() == packet.length as usize && packet.length <= MAX_PAYLOAD);
        if self.used() + Self::record_size(packet) > RING_BYTES {
            return false;
        }
        let record = self.record(&self.cursors.written);
        // SAFETY: the record is aligned, within the ring and its spare bytes, and not yet the
        // reader's.
        unsafe {
            record.write(*packet);
            record.add(1).cast::<u8>().copy_from_nonoverlapping(payload.as_ptr(), payload.len());
        }
        self.cursors.written.fetch_add(Self::record_size(packet) as u64, SeqCst);
        true
    }

    /// Shows the oldest packet to `take`, and removes it if that says so.
    pub(crate) fn offer(&self, take: impl FnOnce(&Packet, &[u8]) -> bool) -> bool {
        if self.used() == 0 {
            return false;
        }
        let record = self.record(&self.cursors.read);
        // SAFETY: `push` wrote this record, and leaves it alone until the cursor moves.
        let (packet, payload) = unsafe {
            (&*record, crate::work::array(record.add(1).cast(), (*record).length as usize))
        };
        let taken = take(packet, payload);
        if taken {
            self.cursors.read.fetch_add(Self::record_size(packet) as u64, SeqCst);
        }
        taken
    }
}
