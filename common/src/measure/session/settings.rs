//! What one end decides for itself, apart from the test.

use std::io::{self, IsTerminal};
use std::net::IpAddr;
use std::os::fd::RawFd;
use std::time::Duration;

use crate::connect::PortChoice;
use crate::control::Greeting;
use crate::host::gpu::{GpuChoice, PathChoice};
use crate::verbs::Vendor;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_MAX_MEMORY: u64 = 4 << 30;

/// How this end meets the other.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Start {
    /// As the server of one client, which a listener has already greeted.
    Accepted(RawFd, Greeting),
    /// As a server that its client has started.
    Stdio,
    /// As the client of a listener. The `hint` is evidence to add if none answers.
    Connect { host: String, port: u16, from: Option<IpAddr>, hint: Option<&'static str> },
    /// As a client that starts this program again as its server.
    Loopback,
    /// As a client that starts its server with these words.
    Via(Vec<String>),
    /// As a client whose control channel rdma-mesh relays.
    Relayed(RawFd),
}

/// What this end was told of the memory for its own buffers.
#[derive(Clone, Debug, Default)]
pub(crate) struct MemorySettings {
    pub(crate) gpu: Option<GpuChoice>,
    pub(crate) gpu_path: Option<PathChoice>,
    pub(crate) gpu_vendor: Option<Vendor>,
    /// Whether a dma-buf is mapped through BAR1, where the platform has another way too.
    pub(crate) maps_through_pcie: bool,
    /// A file to map, and the offset to begin at.
    pub(crate) file: Option<(String, u64)>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub(crate) tool_name: &'static str,
    pub(crate) port: PortChoice,
    /// What a client asks of the server's port.
    pub(crate) peer_device: Option<String>,
    pub(crate) peer_gid_index: Option<u8>,
    pub(crate) cpus: Option<Vec<usize>>,
    pub(crate) memory: MemorySettings,
    /// Unless these were given, a server may take the client's.
    pub(crate) max_memory: Option<u64>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) connect_timeout: Option<Duration>,
    /// Whether this end would send to a peer that no trial has proved.
    pub(crate) waives_trials: bool,
    pub(crate) is_verbose: bool,
    /// Whether this is a client whose server is on the same host.
    pub(crate) is_loopback: bool,
    /// Whether the client started this end, and speaks for it.
    pub(crate) is_the_clients_own: bool,
}

impl Settings {
    pub(crate) fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(DEFAULT_TIMEOUT)
    }

    pub(crate) fn connect_timeout(&self) -> Duration {
        self.connect_timeout.unwrap_or(self.timeout())
    }

    pub(crate) fn max_memory(&self) -> u64 {
        self.max_memory.unwrap_or(DEFAULT_MAX_MEMORY)
    }

    /// Whether to say which path was chosen, and how far a run has come.
    pub(crate) fn shows_progress(&self) -> bool {
        !self.is_the_clients_own && (self.is_verbose || io::stderr().is_terminal())
    }
}
