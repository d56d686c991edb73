//! What joins the processes of one fabric: shared files, on which nobody ever waits for a lock.
//!
//! The fabric itself loses nothing. Where a real one would, the sender is told, and only then
//! starts its retry timer, so that a peer which is merely slow to be scheduled causes no timeout.

mod counters;
mod inbox;
mod packet;
mod switch;
mod wire;

use std::fs::File;
use std::io;
use std::path::Path;

pub(crate) use counters::Counters;
pub(crate) use inbox::{Doorbell, Inbox};
use memmap2::MmapRaw;
pub(crate) use packet::{Kind, MAX_PAYLOAD, PSN_MASK, Packet, Route};
pub(crate) use switch::{Endpoint, ProcessId, Switch};
pub(crate) use wire::Wire;

/// Maps a sparse file that other processes map too. A new one reads as zeroes.
fn map_shared(path: &Path, bytes: usize, create: bool) -> io::Result<(File, MmapRaw)> {
    let file = File::options().read(true).write(true).create(create).truncate(false).open(path)?;
    if file.metadata()?.len() < bytes as u64 {
        file.set_len(bytes as u64)?;
    }
    let map = MmapRaw::map_raw(&file)?;
    // Reading ahead would fill megabytes of holes with zeroes.
    map.advise(memmap2::Advice::Random)?;
    Ok((file, map))
}
