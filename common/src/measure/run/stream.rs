//! The bandwidth loop.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::thread;
use std::time::Duration;

use super::gauge::Call;
use super::worker::{Run, Worker};
use crate::measure::agree::Line;
use crate::measure::watch::Event;
use crate::{Failure, Result, os};

/// In event mode, the longest sleep while something other than an event is awaited.
const NAP: Duration = Duration::from_millis(1);

impl Worker {
    pub(super) fn stream(
        &mut self,
        run: &Run<'_>,
        first: bool,
        mut markers: Option<&mut Line>,
    ) -> Result<()> {
        self.gauge.receiving.store(run.plan.lossy() && self.receiver.is_some(), Relaxed);
        if self.sender.is_some() {
            let start = self.start_together(run, first, markers.as_deref_mut())?;
            self.send_all(start)?;
            run.window.extend();
            if run.window.drained.fetch_add(1, AcqRel) + 1 == run.plan.threads as usize {
                run.watch.tell(Event::Drained);
            }
        }
        if let Some(markers) = markers {
            self.close_window(run, markers)?;
        }
        if run.plan.foreign && self.sender.is_none() {
            return self.time_arrivals(run);
        }
        self.receive_rest(run)
    }

    /// Waits for the window to open, and gives the time when it did. When both ends send, the
    /// leader's opening marker starts the other.
    fn start_together(
        &mut self,
        run: &Run<'_>,
        first: bool,
        markers: Option<&mut Line>,
    ) -> Result<u64> {
        while first && run.window.threads_started() < run.plan.threads as usize {
            thread::yield_now();
        }
        match markers.filter(|_| run.plan.both_ways) {
            Some(markers) if run.side == run.plan.leader => {
                run.window.open();
                markers.send_marker()?;
            }
            Some(markers) => {
                self.gauge.enter(Call::Poll);
                while !markers.take_marker()? {
                    self.is_asked_to_stop();
                    thread::yield_now();
                }
                run.window.open();
            }
            None if first => run.window.open(),
            None => {}
        }
        loop {
            match run.window.start() {
                Some(start) => return Ok(start),
                None => _ = self.is_asked_to_stop(),
            }
            thread::yield_now();
        }
    }

    #[inline(never)]
    fn send_all(&mut self, start: u64) -> Result<()> {
        self.sender.iter_mut().for_each(|sender| sender.start_at(start));
        self.gauge.sending.store(true, Relaxed);
        let cruises = self.can_cruise();
        loop {
            if cruises {
                self.cruise()?;
            }
            let stop = self.is_asked_to_stop();
            let Some(sender) = &mut self.sender else { break };
            if stop {
                sender.stop();
            }
            self.gauge.enter(Call::PostSend);
            sender.fill(&self.lane.qps)?;
            if sender.is_drained() || (stop && self.gauge.is_let_go()) {
                break;
            }
            self.gauge.posted.store(sender.posted, Relaxed);
            let limit = if sender.waits_for_time() { NAP } else { Duration::MAX };
            self.turn(limit)?;
        }
        self.publish();
        self.gauge.sending.store(false, Relaxed);
        Ok(())
    }

    /// Polls once, and refills or idles. It says whether anything came.
    #[inline(always)]
    fn turn(&mut self, longest_sleep: Duration) -> Result<bool> {
        let busy = self.poll()?;
        if busy {
            self.publish();
            self.refill()?;
        } else {
            self.idle(longest_sleep)?;
        }
        Ok(busy)
    }

    /// [`Self::turn`] for the loops that wait, which are not worth a copy each.
    #[inline(never)]
    fn wait_a_turn(&mut self, longest_sleep: Duration) -> Result<bool> {
        self.is_asked_to_stop();
        self.turn(longest_sleep)
    }

    /// Keeps the window open until both ends' last messages are known to have crossed.
    fn close_window(&mut self, run: &Run<'_>, markers: &mut Line) -> Result<()> {
        let mut to_send = run.plan.sends_closing_marker(run.side);
        let mut to_receive = run.plan.sends_closing_marker(run.side.other());
        loop {
            if to_send && run.window.drained.load(Acquire) == run.plan.threads as usize {
                markers.send_marker()?;
                to_send = false;
            }
            to_receive &= !markers.take_marker()?;
            if !to_send && !to_receive && markers.is_idle() {
                run.window.extend();
                return Ok(());
            }
            self.wait_a_turn(NAP)?;
        }
    }

    /// Where no sender tells the time, the window runs from the first arrival to the last.
    fn time_arrivals(&mut self, run: &Run<'_>) -> Result<()> {
        while !self.wait_a_turn(Duration::MAX)? && !self.gauge.is_let_go() {}
        let (early, opens) = (self.gauge.arrived(), run.window.start().is_none());
        if opens {
            run.window.open();
        }
        self.receive_rest(run)?;
        if opens && run.plan.threads == 1 {
            run.window.backdate(early, self.gauge.arrived());
        }
        Ok(())
    }

    /// Receives until all that the far end says it sent has come, or is lost.
    fn receive_rest(&mut self, run: &Run<'_>) -> Result<()> {
        let mut quiet_since = None;
        while let Some(arrived) = self.receiver.as_ref().map(|receiver| receiver.arrived) {
            let expected = self.gauge.expected();
            match expected {
                Some(sent) if arrived > sent && !run.plan.lossy() => {
                    let cause =
                        format!("{arrived} messages arrived, but the far end sent only {sent}");
                    return Err(
                        Failure::broke(cause).remedy("this is a fault of a device or its driver")
                    );
                }
                Some(sent) if arrived >= sent => break,
                _ if self.gauge.is_let_go() => break,
                _ => {}
            }
            let lingering = expected.is_some() && run.plan.lossy();
            if self.wait_a_turn(if lingering { NAP } else { Duration::MAX })? {
                quiet_since = None;
                // No marker closes the window.
                if run.plan.foreign {
                    run.window.extend();
                }
            } else if lingering {
                let now = os::now_ns();
                if now - *quiet_since.get_or_insert(now) > run.linger.as_nanos() as u64 {
                    break;
                }
            }
        }
        Ok(())
    }
}
