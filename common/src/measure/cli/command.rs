//! A command line whose values have been parsed.

use super::given::Given;
use super::options::Options;
use super::start::Role;
use super::tool::Tool;
use crate::Result;
use crate::connect::PortChoice;
use crate::measure::session::{MemorySettings, Settings, Start};

#[derive(Clone, Debug)]
pub(super) struct Command {
    pub(super) tool: Tool,
    pub(super) given: Given,
    pub(super) options: Options,
    pub(super) role: Role,
}

impl Command {
    pub(super) fn new(tool: Tool, given: Given) -> Result<Self> {
        let options = given.parse()?;
        let role = Role::new(tool, &options, &given.operands)?;
        Ok(Self { tool, given, options, role })
    }

    /// What this end decides for itself.
    pub(super) fn settings(&self) -> Settings {
        let options = self.options.clone();
        Settings {
            tool_name: self.tool.name,
            port: PortChoice {
                device: options.ib_dev,
                port_number: options.ib_port,
                gid_index: options.gid_index,
                prefers_ipv6: options.ipv6,
            },
            peer_device: options.peer_dev,
            peer_gid_index: options.peer_gid_index,
            cpus: options.cpus,
            memory: MemorySettings {
                gpu: options.gpu,
                gpu_path: options.gpu_path,
                gpu_vendor: options.gpu_vendor,
                maps_through_pcie: options.gpu_pcie_mapping,
                file: options.mmap.map(|name| (name, options.mmap_offset.unwrap_or(0))),
            },
            max_memory: options.max_memory,
            timeout: options.timeout,
            connect_timeout: options.connect_timeout,
            waives_trials: options.no_check,
            is_verbose: options.verbose,
            is_loopback: self.role == Role::Session(Start::Loopback),
            is_the_clients_own: self.role == Role::Session(Start::Stdio),
        }
    }
}
