//! What each state lets a queue pair do, and SQD, in which it finishes only the sends that it has begun.

use rdma_sys::ibv_event_type::IBV_EVENT_SQ_DRAINED;
use rdma_sys::ibv_qp_state::{IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_SQD};

use super::post::Work;
use super::{Core, Qp};
use crate::config::{Provider, QpFault, config, fault};

/// The drivers of mlx5 and EFA refuse the state.
pub(super) fn has_sqd() -> bool {
    matches!(config().host.provider, None | Some(Provider::Mlx4))
}

impl Qp {
    /// Whether it carries out requests.
    pub(super) fn is_serving(&self) -> bool {
        match self.attr.qp_state {
            IBV_QPS_INIT => fault(QpFault::InitServes),
            IBV_QPS_RTR => !fault(QpFault::RtrDeaf),
            state => matches!(state, IBV_QPS_RTS | IBV_QPS_SQD),
        }
    }

    /// Whether it hears answers, and sends again what gets none.
    pub(super) fn is_sending(&self) -> bool {
        matches!(self.attr.qp_state, IBV_QPS_RTS | IBV_QPS_SQD)
    }

    pub(super) fn sends_early(&self) -> bool {
        self.attr.qp_state == IBV_QPS_RTR && fault(QpFault::SendsEarly)
    }

    pub(super) fn may_send(&self, work: &Work) -> bool {
        match self.attr.qp_state {
            IBV_QPS_RTS => true,
            IBV_QPS_SQD => work.started || fault(QpFault::DrainSends),
            _ => self.sends_early(),
        }
    }

    /// Does what a change of state from `before` means for draining.
    pub(super) fn follow_drain(&mut self, core: &mut Core, before: u32, wants_event: bool) {
        match (before, self.attr.qp_state) {
            (IBV_QPS_RTS, IBV_QPS_SQD) => {
                (self.attr.sq_draining, self.attr.en_sqd_async_notify) = (1, wants_event.into());
                self.check_drained();
            }
            (IBV_QPS_SQD, IBV_QPS_SQD) => {}
            (IBV_QPS_SQD, _) => {
                self.attr.sq_draining = 0;
                if !fault(QpFault::DrainStuck) {
                    self.schedule(core);
                }
            }
            _ => {}
        }
    }

    pub(super) fn check_drained(&mut self) {
        if self.attr.sq_draining == 0 || self.requester.queue.front().is_some_and(|it| it.started) {
            return;
        }
        self.attr.sq_draining = 0;
        let has_gone_round = self.requester.freed > self.setup.cap.max_send_wr.into();
        let is_silent =
            fault(QpFault::DrainSilent) || has_gone_round && fault(QpFault::DrainSilentUsed);
        if self.attr.en_sqd_async_notify != 0 && !is_silent {
            self.setup.errors.raise(IBV_EVENT_SQ_DRAINED);
        }
    }
}
