//! The ethtool statistics of the host's interfaces: the files in each one's `ethtool` folder.
//!
//! An interface without that folder has no statistics. Where it is a file, the request fails.

use std::ffi::CStr;
use std::fs;

use crate::Errno;
use crate::config::config;

const GET_STRINGS: u32 = 0x1b;
const GET_STATISTICS: u32 = 0x1d;
const GET_SET_SIZES: u32 = 0x37;

/// `None` for an interface that is not simulated.
///
/// # Safety
/// `request` is that of a SIOCETHTOOL, with room for the whole answer.
pub(crate) unsafe fn ioctl(request: *mut libc::ifreq) -> Option<Result<(), Errno>> {
    // SAFETY: the request has a name and a command.
    let (name, data) =
        unsafe { (CStr::from_ptr((*request).ifr_name.as_ptr()), (*request).ifr_ifru.ifru_data) };
    let interface = config().sysfs.join("class/net").join(name.to_str().ok()?);
    let folder = interface.join("ethtool");
    let Ok(files) = fs::read_dir(&folder) else {
        let errno = if folder.exists() { libc::EIO } else { libc::EOPNOTSUPP };
        return interface.exists().then_some(Err(errno));
    };
    let mut files: Vec<_> = files.flatten().collect();
    files.sort_by_key(fs::DirEntry::file_name);
    let mut answer = (files.len() as u32).to_ne_bytes().to_vec();
    // SAFETY: every command begins with its number.
    let offset = match unsafe { data.cast::<u32>().read_unaligned() } {
        GET_SET_SIZES => 16,
        GET_STRINGS => {
            for file in &files {
                let name = file.file_name().into_encoded_bytes();
                answer.extend(name.into_iter().chain([0; 32]).take(32));
            }
            8
        }
        GET_STATISTICS => {
            for file in &files {
                let text = fs::read_to_string(file.path()).unwrap_or_default();
                answer.extend(text.trim().parse::<u64>().unwrap_or(0).to_ne_bytes());
            }
            4
        }
        _ => return Some(Err(libc::EOPNOTSUPP)),
    };
    // SAFETY: the caller has left room, after the command's header.
    unsafe { data.cast::<u8>().add(offset).copy_from(answer.as_ptr(), answer.len()) };
    Some(Ok(()))
}
