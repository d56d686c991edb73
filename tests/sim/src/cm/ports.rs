//! Which id has which address and port, over the whole fabric.
//!
//! Each binding is a symbolic link, which appears whole or not at all. Its text names the id's
//! channel, and the id too once that listens. A link whose process has died counts for nothing.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::channel::{Mailbox, directory};
use crate::{Errno, os};

/// The kernel's default range.
const EPHEMERAL: std::ops::Range<u16> = 32_768..61_000;

/// A port on some of a host's addresses, held until this is dropped.
pub(super) struct Binding {
    pub port: u16,
    links: Vec<PathBuf>,
}

fn path(space: u16, address: SocketAddr) -> PathBuf {
    directory().join(format!("{space:x}-{}-{}", address.ip(), address.port()))
}

fn link(path: &Path, owner: Mailbox) -> std::io::Result<()> {
    symlink(format!("{:x}:{:x}", owner.channel, owner.id), path)
}

fn owner(path: &Path) -> Option<Mailbox> {
    let text = fs::read_link(path).ok()?;
    let (channel, id) = text.to_str()?.split_once(':')?;
    let [channel, id] = [channel, id].map(|number| u64::from_str_radix(number, 16).ok());
    Some(Mailbox { channel: channel?, id: id? }).filter(|owner| owner.is_alive())
}

pub(super) fn listener(space: u16, address: SocketAddr) -> Option<Mailbox> {
    owner(&path(space, address)).filter(|owner| owner.id != 0)
}

impl Binding {
    /// Takes `port`, or any free one for 0.
    pub(super) fn new(space: u16, ips: &[IpAddr], port: u16, channel: u64) -> Result<Self, Errno> {
        let take = |port| {
            let mut binding = Self { port, links: Vec::new() };
            for &ip in ips {
                let path = path(space, (ip, port).into());
                if path.is_symlink() && owner(&path).is_none() {
                    let _ = fs::remove_file(&path);
                }
                link(&path, Mailbox { channel, id: 0 }).ok()?;
                binding.links.push(path);
            }
            Some(binding)
        };
        if port != 0 {
            return take(port).ok_or(libc::EADDRINUSE);
        }
        let start = os::random_numbers().u16(EPHEMERAL);
        (start..EPHEMERAL.end)
            .chain(EPHEMERAL.start..start)
            .find_map(take)
            .ok_or(libc::EADDRNOTAVAIL)
    }

    pub(super) fn listen(&self, owner: Mailbox) -> Result<(), Errno> {
        let draft = directory().join(format!("draft-{:x}-{:x}", owner.channel, owner.id));
        for path in &self.links {
            link(&draft, owner).and_then(|()| fs::rename(&draft, path)).map_err(|_| libc::EIO)?;
        }
        Ok(())
    }
}

impl Drop for Binding {
    fn drop(&mut self) {
        for path in &self.links {
            let _ = fs::remove_file(path);
        }
    }
}
