//! A pipe of fixed-size records, for the descriptors that a real library reads or polls itself.
//!
//! It is a named pipe, so that this side has an open file of its own. That one never blocks,
//! whatever flags the program sets on its end, and can take records back.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::config::{c_path, config};
use crate::{Errno, os};

pub(crate) struct Pipe(File);

fn errno(error: io::Error) -> Errno {
    error.raw_os_error().unwrap_or(libc::EIO)
}

fn open(path: &Path, read: bool, write: bool) -> Result<File, Errno> {
    File::options().read(read).write(write).custom_flags(libc::O_NONBLOCK).open(path).map_err(errno)
}

impl Pipe {
    /// Makes one at `path`, and gives the program's end too.
    pub(crate) fn at(path: &Path) -> Result<(Self, File), Errno> {
        os::make_fifo(&c_path(path))?;
        let (ours, theirs) = (open(path, true, true)?, open(path, true, false)?);
        os::make_blocking(&theirs);
        Ok((Self(ours), theirs))
    }

    /// Makes one that no other process can find.
    pub(crate) fn private() -> Result<(Self, File), Errno> {
        let path = config().fabric.join(format!("pipe-{:x}", os::random_numbers().u64(..)));
        let ends = Self::at(&path);
        let _ = std::fs::remove_file(path);
        ends
    }

    /// Another's pipe, while its owner lives.
    pub(crate) fn reach(path: &Path) -> Option<Self> {
        // Opening it only for writing needs a reader. Being one too avoids SIGPIPE afterwards.
        open(path, false, true).and_then(|_| open(path, true, true)).ok().map(Self)
    }

    /// Says whether there was room.
    pub(crate) fn send(&self, record: &[u8]) -> bool {
        let write = || (&self.0).write(record).is_ok();
        write() || os::grow_pipe(&self.0) && write()
    }

    /// Fills `record` with the oldest one, and says whether there was any.
    pub(crate) fn receive(&self, record: &mut [u8]) -> bool {
        (&self.0).read(record).is_ok_and(|bytes| bytes == record.len())
    }

    /// Takes back the unread records that are `unwanted`.
    pub(crate) fn withdraw(&self, size: usize, unwanted: impl Fn(&[u8]) -> bool) -> Vec<Vec<u8>> {
        let next = || {
            let mut record = vec![0; size];
            self.receive(&mut record).then_some(record)
        };
        let (taken, kept): (Vec<_>, Vec<_>) =
            std::iter::from_fn(next).partition(|record| unwanted(record));
        for record in kept {
            self.send(&record);
        }
        taken
    }
}
