//! The page faults that a device has taken on memory that is paged on demand.
//!
//! They are not in sysfs. mlx5 counts pages for each region, and tells RDMA netlink, which is what
//! `rdma statistic show mr` prints. The answer names no process, so the sum is the whole device's.

use std::io::{self, Read, Write};
use std::time::Duration;

use socket2::{Domain, Socket, Type};

use crate::verbs::Device;

// From linux/netlink.h and rdma/rdma_netlink.h.
const HEADER: usize = 16;
const STAT_GET: u16 = 5 << 10 | 17;
const DEVICE_INDEX: u16 = 1;
const RESOURCE_KIND: u16 = 75;
const REGIONS: u16 = 40;
const REGION: u16 = 41;
const COUNTERS: u16 = 80;
const COUNTER: u16 = 81;
const NAME: u16 = 82;
const VALUE: u16 = 83;

/// The kernel cuts a dump into datagrams of at most this.
const DATAGRAM: usize = 32 << 10;
const PATIENCE: Duration = Duration::from_secs(1);

/// Names a device to the kernel. It does not keep the device open.
#[derive(Clone, Copy)]
pub(crate) struct PageFaults {
    device: u32,
}

impl PageFaults {
    pub(crate) fn of(device: &Device) -> Option<Self> {
        Some(Self { device: device.kernel_index()? })
    }

    /// The sum over the regions that there are now; unknown if the driver counts for none.
    pub(crate) fn read(self) -> Option<u64> {
        self.ask().ok().flatten()
    }

    fn ask(self) -> io::Result<Option<u64>> {
        let (domain, protocol) = (Domain::from(libc::AF_NETLINK), libc::NETLINK_RDMA.into());
        let mut socket = Socket::new(domain, Type::DGRAM, Some(protocol))?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.write_all(&self.request())?;
        let (mut datagram, mut sum) = (vec![0; DATAGRAM], None);
        loop {
            let len = socket.read(&mut datagram)?;
            let mut rest = &datagram[..len];
            loop {
                let (kind, body) = take_message(&mut rest).ok_or(io::ErrorKind::InvalidData)?;
                if kind != STAT_GET {
                    // The end of a dump, like an error, carries a status.
                    return Ok(sum.filter(|_| body.starts_with(&[0; 4])));
                }
                sum = faults_in(body).chain(sum).reduce(u64::wrapping_add);
                if rest.is_empty() {
                    break;
                }
            }
        }
    }

    fn request(self) -> Vec<u8> {
        let flags = (libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16;
        let mut bytes = (HEADER as u32 + 16).to_ne_bytes().to_vec();
        bytes.extend([STAT_GET, flags].map(u16::to_ne_bytes).as_flattened());
        bytes.resize(HEADER, 0);
        for (kind, value) in [(DEVICE_INDEX, self.device), (RESOURCE_KIND, REGIONS.into())] {
            bytes.extend([8, kind].map(u16::to_ne_bytes).as_flattened());
            bytes.extend(value.to_ne_bytes());
        }
        bytes
    }
}

/// Takes a message off the front of `rest`, and gives its kind and its body.
fn take_message<'a>(rest: &mut &'a [u8]) -> Option<(u16, &'a [u8])> {
    let len = u32::from_ne_bytes(*rest.first_chunk()?) as usize;
    let body = rest.get(HEADER..len)?;
    let kind = u16::from_ne_bytes([rest[4], rest[5]]);
    *rest = rest.get(len.next_multiple_of(4)..).unwrap_or_default();
    Some((kind, body))
}

/// The contents of each attribute of the kind `wanted`.
fn attributes(mut rest: &[u8], wanted: u16) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        loop {
            let len = usize::from(u16::from_ne_bytes(*rest.first_chunk()?));
            let contents = rest.get(4..len)?;
            let kind = u16::from_ne_bytes([rest[2], rest[3]]) & libc::NLA_TYPE_MASK as u16;
            rest = rest.get(len.next_multiple_of(4)..).unwrap_or_default();
            if kind == wanted {
                return Some(contents);
            }
        }
    })
}

fn faults_in(body: &[u8]) -> impl Iterator<Item = u64> {
    attributes(body, REGIONS)
        .flat_map(|regions| attributes(regions, REGION))
        .flat_map(|region| attributes(region, COUNTERS))
        .flat_map(|counters| attributes(counters, COUNTER))
        .filter(|counter| attributes(counter, NAME).any(|name| name == b"page_faults\0"))
        .filter_map(|counter| attributes(counter, VALUE).next()?.try_into().ok())
        .map(u64::from_ne_bytes)
}
