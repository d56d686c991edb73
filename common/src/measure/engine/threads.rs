//! Running a burst, with a thread for each lane that has anything to do.

use std::sync::Arc;
use std::sync::atomic::Ordering::AcqRel;
use std::thread;

use anyhow::Context;

use super::job::{Event, Job};
use super::lane::Lane;
use super::worker::Worker;
use super::worker_status::WorkerStatus;
use super::{bandwidth, latency};
use crate::connect::SideQp;
use crate::measure::spec::{Burst, Layout, Plan, PostCalls};
use crate::{Result, os};

/// What one end's queues do in a burst. An end that has no such queue leaves a setting unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct QueueSettings {
    pub(crate) tx_depth: Option<u32>,
    pub(crate) rx_depth: Option<u32>,
    /// The entries of the largest completion queue, and the number of them.
    pub(crate) cq_depth: Option<u32>,
    pub(crate) cqs: Option<u32>,
    pub(crate) post_list: Option<u32>,
    pub(crate) cq_mod: Option<u32>,
    pub(crate) inline: Option<bool>,
    pub(crate) thread_domain: Option<bool>,
    pub(crate) post_calls: Option<PostCalls>,
}

impl QueueSettings {
    /// These settings, with what they lack taken from `other`.
    pub(crate) fn or(&self, other: &Self) -> Self {
        Self {
            tx_depth: self.tx_depth.or(other.tx_depth),
            rx_depth: self.rx_depth.or(other.rx_depth),
            cq_depth: self.cq_depth.or(other.cq_depth),
            cqs: self.cqs.or(other.cqs),
            post_list: self.post_list.or(other.post_list),
            cq_mod: self.cq_mod.or(other.cq_mod),
            inline: self.inline.or(other.inline),
            thread_domain: self.thread_domain.or(other.thread_domain),
            post_calls: self.post_calls.or(other.post_calls),
        }
    }
}

pub(crate) struct Engine<'a> {
    plan: &'a Plan,
    layout: &'a Layout,
    workers: Vec<Worker>,
    /// Carries the markers round the window, where the plan has any.
    markers: Option<SideQp>,
}

impl<'a> Engine<'a> {
    /// The `lanes`, and the `side_qp` if the plan uses markers, are connected to the peer's.
    pub(crate) fn new(
        plan: &'a Plan,
        layout: &'a Layout,
        lanes: Vec<Lane>,
        side_qp: Option<SideQp>,
    ) -> Result<Self> {
        let workers = lanes.into_iter().map(|lane| Worker::new(plan, layout, lane));
        Ok(Self { plan, layout, workers: workers.collect::<Result<_>>()?, markers: side_qp })
    }

    /// Each lane's status, set back for a new burst.
    pub(crate) fn fresh_statuses(&self) -> Vec<Arc<WorkerStatus>> {
        for worker in &self.workers {
            worker.status.reset();
        }
        self.workers.iter().map(|worker| worker.status.clone()).collect()
    }

    /// Does all that must be done before the peer hears that this end is ready.
    pub(crate) fn prepare(&mut self, burst: &Burst) -> Result<QueueSettings> {
        let plan = self.plan;
        if let (Some(markers), true) = (&mut self.markers, plan.uses_markers()) {
            let opening = plan.spec.is_bidirectional() && !plan.leads();
            let closing = plan.has_closing_marker_from(plan.side.other());
            markers.expect_markers(u32::from(opening) + u32::from(closing))?;
        }
        for worker in &mut self.workers {
            worker.prepare(plan, burst)?;
        }
        Ok(self.settings())
    }

    fn settings(&self) -> QueueSettings {
        let (layout, first) = (self.layout, &self.workers[0]);
        let sender = first.sender.as_ref();
        let is_always_extended = self.plan.spec.transport.has_only_extended_calls();
        QueueSettings {
            tx_depth: (layout.tx_depth > 0).then_some(layout.tx_depth),
            rx_depth: (layout.rx_depth > 0).then_some(layout.rx_depth),
            cq_depth: self.plan.spec.queues.cq_depth.or(Some(layout.fullest_cq().max(1))),
            cqs: Some(layout.lanes.iter().map(|lane| lane.cqs.len() as u32).sum()),
            post_list: sender.map(|sender| sender.batching.list),
            cq_mod: sender.map(|sender| sender.batching.signal_every),
            inline: sender.map(|sender| sender.inline),
            thread_domain: sender
                .map(|_| self.workers.iter().all(|it| it.lane.qps.has_thread_domain())),
            post_calls: sender.map(|sender| match sender.extended || is_always_extended {
                true => PostCalls::Extended,
                false => PostCalls::Classic,
            }),
        }
    }

    /// The threads of a burst. The target of a plain WRITE has none, and sleeps.
    pub(crate) fn threads(&self) -> usize {
        self.workers.iter().filter(|worker| worker.is_active()).count()
    }

    /// Runs the prepared burst. `drive` is given the function that starts the threads, and must
    /// return only when all have finished. A thread that has failed never does.
    pub(crate) fn run<T>(
        &mut self,
        job: &Job<'_>,
        drive: impl FnOnce(&mut dyn FnMut() -> Result<()>) -> T,
    ) -> T {
        let mut markers = if job.plan.uses_markers() { self.markers.as_mut() } else { None };
        let mut waiting = self.workers.iter_mut().filter(|worker| worker.is_active()).enumerate();
        thread::scope(|scope| {
            drive(&mut || {
                for (index, worker) in &mut waiting {
                    let markers = markers.take();
                    let work = move || run_thread(worker, job, index == 0, markers);
                    thread::Builder::new()
                        .spawn_scoped(scope, work)
                        .context("starting a thread")?;
                }
                Ok(())
            })
        })
    }
}

/// The first thread opens the window, and is given the `markers`.
fn run_thread(worker: &mut Worker, job: &Job<'_>, is_first: bool, markers: Option<&mut SideQp>) {
    worker.status.set_running(true);
    let outcome = run_loop(worker, job, is_first, markers);
    worker.publish();
    if let Err(failure) = outcome {
        (job.tell)(Event::Failed(failure));
        worker.halt(None);
    }
    worker.status.set_running(false);
    (job.tell)(Event::Finished);
}

fn run_loop(
    worker: &mut Worker,
    job: &Job<'_>,
    is_first: bool,
    markers: Option<&mut SideQp>,
) -> Result<()> {
    os::set_affinity(&worker.lane.cpus).context("moving a thread to its CPUs")?;
    job.status.window.started.fetch_add(1, AcqRel);
    if job.plan.spec.is_latency {
        latency::run(worker, job)?;
    } else {
        bandwidth::run(worker, job, is_first, markers)?;
    }
    // A repeat of the last completion would otherwise go unseen.
    worker.poll().map(drop)
}
