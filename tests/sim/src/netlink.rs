//! The one question of RDMA netlink that is answered: the counters of a device's memory regions.
//!
//! The program gets one end of a pair of sockets, and a thread at the other end plays the kernel.

use std::ffi::c_int;
use std::os::fd::IntoRawFd;
use std::os::unix::net::UnixDatagram;

use crate::config::{CounterNames, config};
use crate::{Errno, adapter};

const STAT_GET: u16 = 5 << 10 | 17;
const DUMP: u16 = (libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16;
const NESTED: u16 = libc::NLA_F_NESTED as u16;

pub(crate) fn open() -> Result<c_int, Errno> {
    let (ours, theirs) = UnixDatagram::pair().map_err(|_| libc::EMFILE)?;
    std::thread::spawn(move || {
        let mut request = [0; 64];
        let len = ours.recv(&mut request).unwrap_or(0);
        for datagram in answer(&request[..len]) {
            let _ = ours.send(&datagram);
        }
    });
    Ok(theirs.into_raw_fd())
}

/// A datagram for each region, and one for the end.
fn answer(request: &[u8]) -> Vec<Vec<u8>> {
    let status = |kind: c_int, code: c_int| message(kind as u16, 0, &code.to_ne_bytes());
    let asks_of = |index: usize| {
        let about =
            [attribute(1, &(index as u32).to_ne_bytes()), attribute(75, &40u32.to_ne_bytes())];
        request == message(STAT_GET, DUMP, &about.concat())
    };
    let devices = &config().host.devices;
    let Some(index) = (0..devices.len()).find(|&index| asks_of(index)) else {
        return vec![status(libc::NLMSG_ERROR, -libc::EINVAL)];
    };
    let is_counted = matches!(devices[index].counters, CounterNames::Mlx5);
    let mut datagrams = Vec::new();
    for faults in adapter::with(|adapter| adapter.core.regions.page_faults()) {
        let mut region = attribute(62, &(datagrams.len() as u32).to_ne_bytes());
        if let (Some(faults), true) = (faults, is_counted) {
            let counters = [counter("page_faults\0", faults), counter("page_prefetch\0", 1)];
            region.extend(attribute(80 | NESTED, &counters.concat()));
        }
        let body = attribute(40, &attribute(41, &region));
        datagrams.push(message(STAT_GET, libc::NLM_F_MULTI as u16, &body));
    }
    datagrams.push(status(libc::NLMSG_DONE, 0));
    datagrams
}

fn counter(name: &str, value: u64) -> Vec<u8> {
    let parts = [attribute(82, name.as_bytes()), attribute(83, &value.to_ne_bytes())];
    attribute(81 | NESTED, &parts.concat())
}

fn attribute(kind: u16, contents: &[u8]) -> Vec<u8> {
    let len = 4 + contents.len() as u16;
    let mut bytes = [&len.to_ne_bytes(), &kind.to_ne_bytes(), contents].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn message(kind: u16, flags: u16, body: &[u8]) -> Vec<u8> {
    let len = 16 + body.len() as u32;
    [&len.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], body].concat()
}
