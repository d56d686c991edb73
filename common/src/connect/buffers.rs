//! Where one end keeps the bytes of a test's messages.
//!
//! Credits, markers and the trials of a path stay in host memory, whatever is chosen here.

use std::sync::Arc;

use super::create;
use crate::host::gpu::GpuMemory;
use crate::verbs::{Access, Domain, Memory, MemoryKind, SharedFile};
use crate::{Failure, Result};

pub(crate) enum Buffers {
    Host(MemoryKind),
    File(SharedFile),
    Gpu(GpuMemory),
}

impl Buffers {
    /// Registers `len` more bytes. `need` is all that the program will register.
    pub(crate) fn make(
        &self,
        domain: &Arc<Domain>,
        len: usize,
        access: Access,
        need: u64,
    ) -> Result<Arc<Memory>> {
        match self {
            Self::Host(kind) => create::memory(domain, *kind, len, access, need),
            Self::Gpu(memory) => memory.buffer(domain, len, access, need),
            Self::File(file) => {
                let refusal = |error: &dyn std::fmt::Display| {
                    Failure::could_not_start(format!("--mmap: {error}"))
                        .remedy("give a file that is long enough, on tmpfs, or a device")
                };
                let pages = file.take(len).map_err(|error| refusal(&error))?;
                Memory::on_pages(domain, pages, len, access).map_err(|error| refusal(&error))
            }
        }
    }
}
