//! Shows where in memory a program's messages lie, which sets their speed on an adapter.

use std::fs::File;
use std::io::Write;
use std::sync::LazyLock;

use crate::adapter::Request;

static LOG: LazyLock<Option<File>> = LazyLock::new(|| crate::open_log("RDMA_SIM_ADDRESSES"));

/// Adds a line with the queue pair's number, the request's local address and its remote one.
pub(super) fn note(qp: u32, request: &Request) {
    let (Some(mut log), Some(span)) = (LOG.as_ref(), request.sges.first()) else { return };
    let line = format!("{qp} {} {}\n", span.addr, request.address);
    if let Err(error) = log.write_all(line.as_bytes()) {
        crate::die(format!("RDMA_SIM_ADDRESSES: {error}"));
    }
}
