//! Decides which thread does the adapter's work, and when each may sleep.
//!
//! A program that polls does the work itself, and naps when there is none, so that its peer gets
//! the processor. The engine thread stands in when the program stops polling, and at once for
//! one-sided requests.

use std::cell::Cell;
use std::ffi::{CString, c_void};
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, Once, OnceLock};
use std::time::Duration;

use super::{Adapter, Id};
use crate::config::c_path;
use crate::fabric::{Doorbell, Inbox, Switch};
use crate::os::{self, MICROSECOND, MILLISECOND, NEVER, Nanos, Thread};
use crate::work::Completion;
use crate::{Errno, die};

/// Empty polls return at once for this long, and then one naps.
const SPIN: Nanos = 20 * MICROSECOND;
const NAP: Nanos = 250 * MICROSECOND;
/// How much earlier than a packet a sleeper wakes, to meet it on time.
const EARLY: Nanos = 100 * MICROSECOND;
/// How long after a poll the program is trusted to poll again.
const ATTENTION: Nanos = MILLISECOND;
/// How long a peer is given to answer a WRITE with one of its own.
const ANSWER: Nanos = 2 * MILLISECOND;
/// With more packets waiting than this it is a stream, in which exact times do not show.
const FEW: usize = 4;

#[derive(Default)]
pub(super) struct Engine {
    thread: Option<Thread>,
    stopping: bool,
    /// When the thread will next look by itself.
    due: Nanos,
    pub next_chores: Nanos,
}

struct Shared {
    adapter: Mutex<Adapter>,
    doorbell: &'static Doorbell,
    inbox_path: CString,
    pid: u32,
}

/// Null until it is needed, and again after a fork: the child is a new process on the fabric.
static SHARED: AtomicPtr<OnceLock<Shared>> = AtomicPtr::new(ptr::null_mut());
/// The parent's state, kept in sight of leak checkers.
static INHERITED: AtomicPtr<OnceLock<Shared>> = AtomicPtr::new(ptr::null_mut());

fn slot() -> Option<&'static OnceLock<Shared>> {
    // SAFETY: the pointer is null or leaked.
    unsafe { SHARED.load(SeqCst).as_ref() }
}

fn shared() -> &'static Shared {
    loop {
        if let Some(slot) = slot() {
            return slot.get_or_init(join_fabric);
        }
        let fresh = Box::into_raw(Box::default());
        if SHARED.compare_exchange(ptr::null_mut(), fresh, SeqCst, SeqCst).is_err() {
            // SAFETY: nobody else has seen it.
            drop(unsafe { Box::from_raw(fresh) });
        }
    }
}

fn join_fabric() -> Shared {
    extern "C" fn forked() {
        INHERITED.store(SHARED.swap(ptr::null_mut(), SeqCst), SeqCst);
    }
    static HOOKS: Once = Once::new();
    // SAFETY: the hooks are functions of a library that is never unloaded.
    HOOKS.call_once(|| unsafe {
        libc::pthread_atfork(None, None, Some(forked));
        libc::atexit(leave_fabric);
    });
    let joined = Switch::join().and_then(|switch| Ok((Inbox::open(switch.me, true)?, switch)));
    let joined = joined.unwrap_or_else(|error| die(format!("cannot join the fabric: {error}")));
    let (inbox, switch) = &*Box::leak(Box::new(joined));
    Shared {
        adapter: Mutex::new(Adapter::new(switch, inbox)),
        doorbell: inbox.doorbell(),
        inbox_path: c_path(&Inbox::path(switch.me)),
        pid: std::process::id(),
    }
}

/// Publishes the counters and ends the engine, as the process ends.
pub(crate) extern "C" fn leave_fabric() {
    let shared = slot().and_then(OnceLock::get);
    let Some(shared) = shared.filter(|shared| shared.pid == std::process::id()) else { return };
    // In a signal handler, this very thread may hold the lock.
    let pause = |_| std::thread::sleep(Duration::from_millis(1));
    let adapter = (0..200).find_map(|_| shared.adapter.try_lock().map_err(pause).ok());
    let Some(mut adapter) = adapter else { return };
    let Adapter { qps, core, engine, .. } = &mut *adapter;
    qps.values_mut().for_each(|qp| qp.count_sunk_work(core));
    core.counters.publish();
    engine.stopping = true;
    let thread = engine.thread.take();
    drop(adapter);
    shared.doorbell.kick();
    if let Some(thread) = thread {
        thread.join();
    }
    // SAFETY: the path is a C string.
    unsafe { libc::unlink(shared.inbox_path.as_ptr()) };
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Adapter> {
        self.adapter.lock().expect("a panic aborts")
    }

    /// Unlocks, and wakes the program's threads if there are completions for them.
    fn unlock(&self, mut adapter: MutexGuard<'_, Adapter>) {
        adapter.core.wire.announce();
        let completed = std::mem::take(&mut adapter.core.cqs.have_grown);
        drop(adapter);
        if completed {
            self.doorbell.rouse();
        }
    }
}

thread_local! {
    /// Since when this thread has done nothing but poll in vain.
    static IDLE_SINCE: Cell<Nanos> = const { Cell::new(NEVER) };
}

/// Runs `action` on the adapter, and leaves to the engine whatever work that sets for later.
pub(crate) fn with<T>(action: impl FnOnce(&mut Adapter) -> T) -> T {
    IDLE_SINCE.set(NEVER);
    let shared = shared();
    let mut adapter = shared.lock();
    let result = action(&mut adapter);
    let due = adapter.engine_needed_at();
    let sooner = due < adapter.engine.due;
    if sooner {
        adapter.engine.due = due;
    }
    shared.unlock(adapter);
    if sooner {
        shared.doorbell.kick();
    }
    result
}

/// Does the adapter's work and asks `find`, napping briefly if that has been in vain for a while.
fn look<T>(mut find: impl FnMut(&mut Adapter) -> Option<T>) -> Option<T> {
    let (doorbell, idle_since) = (shared().doorbell, IDLE_SINCE.get());
    let seen = doorbell.rings();
    let mut glance = || {
        with(|adapter| {
            adapter.attend();
            let (worked, now) = (adapter.progress(), adapter.core.last_poll);
            (find(adapter), (!worked).then(|| (now, adapter.alarm(now).min(now + NAP))))
        })
    };
    match glance() {
        (None, Some((now, until))) if now.saturating_sub(idle_since) > SPIN && until > now => {
            doorbell.nap(seen, until);
            glance().0
        }
        (None, Some((now, _))) => {
            IDLE_SINCE.set(idle_since.min(now));
            None
        }
        (found, _) => found,
    }
}

pub(crate) fn poll(cq: Id, into: &mut [MaybeUninit<Completion>]) -> usize {
    look(|adapter| Some(adapter.take_completions(cq, into)).filter(|&count| count > 0)).unwrap_or(0)
}

/// The adapter's part in a poll of a provider's ring. `meanwhile` runs under the lock: a separate
/// visit would not look like an idle poll.
pub(crate) fn await_entry(cq: Id, mut meanwhile: impl FnMut(&mut Adapter)) {
    look(|adapter| {
        meanwhile(adapter);
        (!adapter.core.cqs.is_empty(cq)).then_some(())
    });
}

/// Posts sends on a queue pair, and starts on them.
///
/// A program that trades WRITEs with its peer spins on memory next, on a processor that the peer
/// may need. So once that pattern shows, the post itself naps until the answer has landed.
pub(crate) fn send<T>(qp: u32, post: impl FnOnce(&mut Adapter) -> T) -> T {
    let (result, round_trip) = with(|adapter| {
        let result = post(adapter);
        let round_trip = adapter.qp(qp).0.awaited_write();
        adapter.progress();
        (result, round_trip)
    });
    if let Some(deadline) = round_trip.map(|time| os::now() + time + ANSWER) {
        let landed =
            |adapter: &mut Adapter| adapter.qp(qp).0.awaited_write().is_none().then_some(());
        let watchers = &shared().doorbell.watchers;
        watchers.fetch_add(1, SeqCst);
        while look(landed).is_none() && os::now() < deadline {}
        watchers.fetch_sub(1, SeqCst);
        with(Adapter::progress);
    }
    result
}

extern "C" fn run_engine(_: *mut c_void) -> *mut c_void {
    os::wake_promptly();
    let shared = shared();
    loop {
        let seen = shared.doorbell.kicks();
        let mut adapter = shared.lock();
        if adapter.engine.stopping {
            return ptr::null_mut();
        }
        let now = os::now();
        if now >= adapter.core.last_poll + ATTENTION {
            shared.doorbell.attended.store(false, SeqCst);
        }
        adapter.progress();
        adapter.do_chores(now);
        let (due, exact) = (adapter.engine_needed_at(), adapter.one_sided_due());
        adapter.engine.due = due;
        shared.unlock(adapter);
        if due == exact && due != NEVER {
            shared.doorbell.sleep(seen, due.saturating_sub(EARLY));
            while os::now() < due && shared.doorbell.kicks() == seen {
                std::hint::spin_loop();
            }
        } else {
            shared.doorbell.sleep(seen, due);
        }
    }
}

impl Adapter {
    pub(super) fn start_engine(&mut self) -> Result<(), Errno> {
        if self.engine.thread.is_none() {
            self.engine.thread = Some(Thread::spawn(run_engine)?);
        }
        Ok(())
    }

    /// Notes a poll. A program with an armed CQ may sleep at any moment, so it does not count.
    fn attend(&mut self) {
        self.core.last_poll = os::now();
        let attended = &self.inbox.doorbell().attended;
        if self.core.cqs.armed == 0 && self.engine.thread.is_some() && !attended.load(SeqCst) {
            attended.store(true, SeqCst);
        }
    }

    pub(crate) fn arm(&mut self, cq: Id, solicited_only: bool) {
        self.core.cqs.arm(cq, solicited_only);
        self.inbox.doorbell().attended.store(false, SeqCst);
        self.progress();
    }

    /// When a timer runs out, or something that had to wait may go on.
    fn next_timer(&self) -> Nanos {
        self.core.timers.peek().map_or(NEVER, |timer| timer.0.0).min(self.core.retry_at)
    }

    fn next_arrival(&self) -> Nanos {
        if self.core.wire.stalled { NEVER } else { self.core.wire.next_due() }
    }

    /// When a polling thread must be awake.
    fn alarm(&self, now: Nanos) -> Nanos {
        let due = self.next_arrival();
        let is_stream = self.core.wire.waiting().len() > FEW;
        let packet = if is_stream { due.max(now + EARLY) } else { due.saturating_sub(EARLY) };
        packet.min(self.next_timer())
    }

    /// When a lone one-sided request arrives, for which the program may be watching memory.
    fn one_sided_due(&self) -> Nanos {
        let mut waiting = self.core.wire.waiting();
        let is_watched = self.inbox.doorbell().watchers.load(SeqCst) > 0;
        if is_watched || waiting.len() > FEW || self.core.wire.stalled {
            return NEVER;
        }
        waiting.find(|packet| packet.is_one_sided()).map_or(NEVER, |packet| packet.due)
    }

    fn engine_needed_at(&self) -> Nanos {
        if self.inbox.doorbell().attended.load(SeqCst) {
            return self.one_sided_due().min(self.core.last_poll + ATTENTION);
        }
        let has_chores = self.core.counters.stale || self.core.wire.has_links();
        let chores = if has_chores { self.engine.next_chores } else { NEVER };
        self.next_arrival().min(self.next_timer()).min(chores)
    }
}
