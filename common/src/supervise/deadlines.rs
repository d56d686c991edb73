//! Telling a stall from a run that is only slow.
//!
//! A run has no deadline as a whole. It has stalled when a count that is due to move has stood
//! still for the timeout: a thread's completions, a thread's arrivals, or all that both ends do.
//! This is a pure function of what it is shown, so that tests can play any history to it.

use std::time::{Duration, Instant};

use super::activity::TimeLimits;
use super::workload::ThreadProgress;

/// How much longer an end that only waits holds out, so that the one with the evidence speaks.
const WAIT_FOR_THE_OTHER_END: Duration = Duration::from_millis(700);

const HEARTBEAT_WEIGHT: u64 = (1 << 48) + 1;

/// What has stood still.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stall {
    Completions,
    Arrivals,
    /// Nothing moves, and a call of set-up, of teardown or of a GPU has not returned.
    InACall,
    BothEnds,
}

/// This end as the watchdog finds it.
pub(super) struct Observation<'a> {
    pub(super) now: Instant,
    pub(super) limits: TimeLimits,
    pub(super) heartbeats: u64,
    pub(super) is_in_a_call: bool,
    pub(super) threads: &'a [ThreadProgress],
}

/// A count, and when it last changed.
#[derive(Clone, Copy, Default)]
struct LastChange(Option<(u64, Instant)>);

impl LastChange {
    /// For how long `count` has stood still while it was `due` to move.
    fn still_for(&mut self, count: u64, due: bool, now: Instant) -> Duration {
        match self.0 {
            Some((known, since)) if known == count && due => now - since,
            _ => {
                self.0 = Some((count, now));
                Duration::ZERO
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Deadlines {
    /// This end's progress in all, which the peer hears of.
    pub(super) own_progress: u64,
    pub(super) peer_progress: u64,
    /// Whether a relay has asked for patience since the last check.
    pub(super) is_held: bool,
    excused_checks: u64,
    anything: LastChange,
    calls: LastChange,
    /// For each thread, its completions and its arrivals.
    threads: Vec<(LastChange, LastChange)>,
}

impl Deadlines {
    pub(super) fn check(&mut self, seen: &Observation<'_>) -> Option<Stall> {
        let (now, limit) = (seen.now, seen.limits.timeout + seen.limits.allowance);
        let is_held = std::mem::take(&mut self.is_held);
        self.excused_checks += u64::from(seen.limits.excused);
        // The counts vanish with their workload, and the heartbeats that follow must not make up
        // for exactly that.
        self.own_progress = (seen.heartbeats + self.excused_checks).wrapping_mul(HEARTBEAT_WEIGHT);
        self.threads.resize_with(seen.threads.len(), Default::default);
        // A loop that hangs in a copy to or from a GPU stops its own counts too.
        let is_hung = self.calls.still_for(seen.heartbeats, seen.is_in_a_call, now) > limit / 2;
        let or_hung = |stall| Some(if is_hung { Stall::InACall } else { stall });
        for (thread, (completions, arrivals)) in seen.threads.iter().zip(&mut self.threads) {
            let counted = thread.completed.wrapping_add(thread.arrived);
            self.own_progress = self.own_progress.wrapping_add(counted);
            if completions.still_for(thread.completed, thread.awaits_completions, now) > limit {
                return or_hung(Stall::Completions);
            }
            let still = arrivals.still_for(thread.arrived, thread.awaits_arrivals && !is_held, now);
            if still > limit + WAIT_FOR_THE_OTHER_END {
                return or_hung(Stall::Arrivals);
            }
        }
        let both = self.own_progress.wrapping_add(self.peer_progress.rotate_left(32));
        let still = self.anything.still_for(both, !is_held, now);
        let has_evidence = seen.threads.iter().any(|thread| thread.is_running);
        if still <= limit {
            None
        } else if seen.is_in_a_call {
            Some(Stall::InACall)
        } else {
            (has_evidence || still > limit + WAIT_FOR_THE_OTHER_END).then_some(Stall::BothEnds)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SENDER: ThreadProgress = ThreadProgress {
        completed: 0,
        arrived: 0,
        is_running: true,
        awaits_completions: true,
        awaits_arrivals: false,
    };

    /// What a test changes at each tick.
    #[derive(Default)]
    struct End {
        deadlines: Deadlines,
        limits: TimeLimits,
        is_in_a_call: bool,
        threads: Vec<ThreadProgress>,
    }

    /// Plays a minute in ticks of 100 ms with a timeout of 1 s, and gives the first stall's tick.
    fn play(each_tick: impl Fn(u64, &mut End)) -> Option<(u64, Stall)> {
        let (start, mut end) = (Instant::now(), End::default());
        end.limits.timeout = Duration::from_secs(1);
        (0..600).find_map(|tick| {
            each_tick(tick, &mut end);
            let seen = Observation {
                now: start + Duration::from_millis(100 * tick),
                limits: end.limits,
                heartbeats: 0,
                is_in_a_call: end.is_in_a_call,
                threads: &end.threads,
            };
            Some((tick, end.deadlines.check(&seen)?))
        })
    }

    #[test]
    fn a_slow_thread_is_no_stall_but_a_busy_one_does_not_hide_a_stopped_one() {
        let slow = |tick| ThreadProgress { completed: tick / 10, ..SENDER };
        assert_eq!(play(|tick, end| end.threads = vec![slow(tick)]), None);
        let stopped = play(|tick, end| end.threads = vec![slow(10 * tick), slow(tick.min(50))]);
        assert_eq!(stopped, Some((61, Stall::Completions)));
    }

    #[test]
    fn the_end_with_the_evidence_speaks_first() {
        let receiver =
            ThreadProgress { awaits_completions: false, awaits_arrivals: true, ..SENDER };
        let beside_a_busy_peer = play(|tick, end| {
            (end.threads, end.deadlines.peer_progress) = (vec![receiver], tick);
        });
        assert_eq!(beside_a_busy_peer, Some((18, Stall::Arrivals)));
        assert_eq!(play(|_, end| end.threads = vec![receiver]), Some((11, Stall::BothEnds)));
        assert_eq!(play(|_, end| end.is_in_a_call = true), Some((11, Stall::InACall)));
        assert_eq!(play(|_, _| {}), Some((18, Stall::BothEnds)));
    }

    #[test]
    fn an_idle_end_waits_for_a_busy_peer_a_relay_or_a_slow_reader() {
        assert_eq!(play(|tick, end| end.deadlines.peer_progress = tick), None);
        assert_eq!(play(|_, end| end.deadlines.is_held = true), None);
        assert_eq!(play(|_, end| end.limits.excused = true), None);
        let allowed = play(|_, end| end.limits.allowance = Duration::from_secs(3));
        assert_eq!(allowed, Some((48, Stall::BothEnds)));
    }
}
