//! A CQ with a completion channel of its own.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use common::os::wait_readable;
use common::probe::{Finding, ProbeContext, Probed, Queue, SETTLE, calling, until};
use common::verbs::{self, Channel};

use crate::link::{Link, Shape};

/// Counting stops here, in case events never do.
const MOST_EVENTS: u32 = 100_000;

pub(crate) struct EventCq {
    pub(crate) queue: Queue,
    pub(crate) channel: Arc<Channel>,
}

impl EventCq {
    pub(crate) fn new(context: &ProbeContext, depth: u32) -> Probed<Self> {
        let channel = Channel::new(&context.port.device)?;
        Ok(Self { queue: context.waking_queue(depth, &channel)?, channel })
    }

    /// A link whose near end completes on an [`EventCq`], and its peer's CQ.
    pub(crate) fn on_near_end(
        context: &ProbeContext,
        shape: &Shape,
    ) -> Probed<(Link, Self, Queue)> {
        let depth = shape.room(context);
        let (event_cq, far) = (Self::new(context, depth)?, context.far().queue(depth, None)?);
        Ok((shape.link(context, &event_cq.queue.cq, &far.cq)?, event_cq, far))
    }

    pub(crate) fn arm(&self, solicited_only: bool) -> Probed<()> {
        calling("ibv_req_notify_cq", || self.queue.cq.arm(solicited_only)).map_err(refusal)
    }

    /// Whether an event is waiting. It is not fetched.
    pub(crate) fn has_event(&self) -> bool {
        wait_readable(&[self.channel.as_fd()], Duration::ZERO)[0]
    }

    pub(crate) fn has_event_within(&self, within: Duration) -> Probed<bool> {
        until(within, || Ok(self.has_event()))
    }

    /// Fetches and acknowledges an event, and says whether there was one.
    pub(crate) fn take(&self) -> Probed<bool> {
        calling("ibv_get_cq_event", || self.channel.take_event()).map_err(refusal)
    }

    /// Takes every event: the first within `limit`, and those that closely follow it.
    pub(crate) fn count(&self, limit: Duration) -> Probed<u32> {
        let mut events = 0;
        while events < MOST_EVENTS
            && self.has_event_within(if events == 0 { limit } else { SETTLE })?
        {
            self.take()?;
            events += 1;
        }
        Ok(events)
    }
}

/// These calls use up nothing, so they have no reason to fail where they exist at all.
pub(crate) fn refusal(error: verbs::Error) -> Finding {
    if error.is_unsupported() { Finding::skip(error) } else { Finding::fail(error) }
}
