//! An iWARP queue pair's states. The kernel connects it, and its program can only break it.

use rdma_sys::ibv_qp_state::{
    IBV_QPS_ERR, IBV_QPS_INIT, IBV_QPS_RESET, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_SQD,
};

use super::memory::{REMOTE_READ, REMOTE_WRITE};
use super::{Adapter, Core, Qp};
use crate::config::Port;
use crate::fabric::Route;
use crate::{Errno, require};

/// What the two ends of a connection have agreed, as one of them sees it.
pub(crate) struct Stream {
    pub far_qp: u32,
    pub mtu: u32,
    pub reads_issued: u8,
    pub reads_served: u8,
}

impl Qp {
    /// librdmacm asks for INIT and RTR before it connects, which changes nothing, and for SQD to
    /// close the connection.
    pub(super) fn modify_stream(&mut self, core: &mut Core, state: u32) -> Result<(), Errno> {
        match state {
            IBV_QPS_SQD | IBV_QPS_ERR => self.enter_error(core),
            IBV_QPS_RESET => {
                self.reset(core);
                self.attr.qp_state = IBV_QPS_INIT;
            }
            IBV_QPS_INIT | IBV_QPS_RTR => {
                require(self.attr.qp_state == IBV_QPS_INIT, libc::EINVAL)?
            }
            _ => require(state == self.attr.qp_state, libc::EINVAL)?,
        }
        Ok(())
    }
}

impl Adapter {
    /// Whether a queue pair of this process is on `port` and waits for a connection.
    pub(crate) fn is_idle_stream(&self, number: u32, port: &Port) -> bool {
        let qp = self.qps.get(&number);
        qp.is_some_and(|qp| qp.port.id == port.id && qp.attr.qp_state == IBV_QPS_INIT)
    }

    pub(crate) fn open_stream(
        &mut self,
        number: u32,
        port: &Port,
        to: Stream,
    ) -> Result<(), Errno> {
        require(self.is_idle_stream(number, port), libc::EINVAL)?;
        let (qp, core) = self.qp(number);
        let attr = &mut qp.attr;
        (attr.qp_state, attr.port_num) = (IBV_QPS_RTS, port.number);
        (attr.dest_qp_num, attr.path_mtu) = (to.far_qp, to.mtu.ilog2() - 7);
        (attr.max_rd_atomic, attr.max_dest_rd_atomic) = (to.reads_issued, to.reads_served);
        attr.qp_access_flags = REMOTE_WRITE | REMOTE_READ;
        // RC's retries stand for TCP's. A SEND that finds no receive is not tried again.
        (attr.timeout, attr.retry_cnt, attr.rnr_retry) = (14, 7, 0);
        qp.route = Route { ethernet: true, ..Route::default() };
        core.wire.switch.place(number, port);
        Ok(())
    }

    /// The connection has ended, and with it the queue pair, if that is still there.
    pub(crate) fn close_stream(&mut self, number: u32) {
        self.progress();
        if let Some(qp) = self.qps.get_mut(&number) {
            qp.enter_error(&mut self.core);
        }
    }
}
