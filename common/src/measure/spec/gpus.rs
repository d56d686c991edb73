//! Which ends keep their buffers on a GPU.
//!
//! Either end's GPU changes what both do: no byte of a message can be watched or numbered. A server
//! may name a GPU of its own, so this is the one part of a test that is settled at the meeting.

use crate::control::Side;
use crate::host::gpu::{GpuChoice, PathChoice};
use crate::{Failure, Result};

#[derive(Clone, Debug, Default)]
pub(crate) struct GpuRequest {
    pub(crate) client: GpuChoice,
    pub(crate) server: GpuChoice,
    /// Whether the client asked for `server` by name, as against having it follow its own.
    pub(crate) names_server: bool,
    /// For an end that names no path itself.
    pub(crate) path: PathChoice,
}

impl GpuRequest {
    pub(crate) fn of(&self, side: Side) -> &GpuChoice {
        if side == Side::Client { &self.client } else { &self.server }
    }

    pub(crate) fn is_at(&self, side: Side) -> bool {
        *self.of(side) != GpuChoice::None
    }

    pub(crate) fn is_at_either_end(&self) -> bool {
        self.is_at(Side::Client) || self.is_at(Side::Server)
    }

    /// The request at a server whose own `--gpu` is `own`. One that the client started `obeys` it.
    pub(crate) fn at_server(&self, own: Option<&GpuChoice>, obeys: bool) -> Result<Self> {
        match own {
            Some(own) if !self.names_server => Ok(Self { server: own.clone(), ..self.clone() }),
            Some(own) if *own != self.server && !obeys => {
                let cause =
                    format!("--peer-gpu {} contradicts the server's --gpu {own}", self.server);
                Err(Failure::could_not_start(cause).remedy("give only one of them"))
            }
            _ => Ok(self.clone()),
        }
    }

    /// The request of an end whose peer is told nothing, and chooses its own memory.
    pub(crate) fn only_at(side: Side, choice: GpuChoice) -> Self {
        match side {
            Side::Client => Self { client: choice, ..Self::default() },
            Side::Server => Self { server: choice, ..Self::default() },
        }
    }
}
