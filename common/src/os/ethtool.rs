//! The statistics of a network interface's driver, as `ethtool -S` lists them. They need no root.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use memmap2::MmapMut;
use nix::errno::Errno;
use socket2::{Domain, Socket, Type};

use super::memory::page_size;

const GET_STRINGS: u32 = 0x1b;
const GET_STATISTICS: u32 = 0x1d;
const GET_SET_SIZES: u32 = 0x37;
/// The set of strings that names the statistics.
const STATISTICS: u32 = 1;
const NAME_BYTES: usize = 32;

/// Each statistic's name and value.
pub(crate) fn ethtool_statistics(interface: &str) -> io::Result<Vec<(String, u64)>> {
    // The request reaches the interface through a socket of any family.
    let socket: OwnedFd = Socket::new(Domain::UNIX, Type::DGRAM, None)?.into();
    let ask = |header: &[u32], room| ask(&socket, interface, header, room);
    let sets = (1u64 << STATISTICS).to_ne_bytes();
    let count = word(&ask(&[GET_SET_SIZES, 0, word(&sets), word(&sets[4..])], 4)?[16..]);
    let names = ask(&[GET_STRINGS, STATISTICS, count], count as usize * NAME_BYTES)?;
    let values = ask(&[GET_STATISTICS, count], count as usize * size_of::<u64>())?;
    if [word(&names[8..]), word(&values[4..])] != [count; 2] {
        return Err(io::Error::other("the statistics changed while they were read"));
    }
    let pair = |(name, value): (&[u8], &[u8])| {
        let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
        let value = u64::from_ne_bytes(value.try_into().unwrap_or_default());
        (String::from_utf8_lossy(name).into_owned(), value)
    };
    Ok(names[12..].chunks(NAME_BYTES).zip(values[8..].chunks(size_of::<u64>())).map(pair).collect())
}

fn word(bytes: &[u8]) -> u32 {
    u32::from_ne_bytes(bytes.first_chunk().copied().unwrap_or_default())
}

/// Gives the header as the kernel left it, and the `room` bytes after it.
///
/// Older kernels write as many statistics as there are by then, whatever room there is. So the
/// buffer ends in a page that cannot be written, at which they fail.
fn ask(socket: &OwnedFd, interface: &str, header: &[u32], room: usize) -> io::Result<Vec<u8>> {
    let (length, page) = (size_of_val(header) + room, page_size().ok_or(Errno::EINVAL)?);
    let writable = length.next_multiple_of(page);
    let mut buffer = MmapMut::map_anon(writable + page)?;
    for (place, word) in buffer.chunks_mut(size_of::<u32>()).zip(header) {
        place.copy_from_slice(&word.to_ne_bytes());
    }
    let start = buffer.as_mut_ptr();
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_data: start.cast() },
    };
    for (place, byte) in request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(interface.bytes()) {
        *place = byte as libc::c_char;
    }
    // SAFETY: the last page is the buffer's own and is only read. The kernel writes forwards from
    // `start`, so it stops there at the latest.
    unsafe {
        Errno::result(libc::mprotect(start.add(writable).cast(), page, libc::PROT_READ))?;
        Errno::result(libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &mut request))?;
    }
    Ok(buffer[..length].to_vec())
}
