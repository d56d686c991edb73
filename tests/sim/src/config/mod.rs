//! What this host has and what is wrong with it, read once from the environment.

mod counter_names;
mod efa;
mod faults;
mod gpu;
mod host;
mod keys;
mod leaf;
mod port;
mod profile;
mod provider;
mod sysfs;
mod sysfs_pci;
mod tree;
mod values;

use std::ffi::CString;
use std::path::PathBuf;
use std::sync::OnceLock;

pub(crate) use counter_names::{Counter, CounterNames};
pub(crate) use efa::Efa;
pub(crate) use faults::{Fault, MemoryFault, QpFault};
use faults::{Faults, Named};
pub(crate) use gpu::{Gpu, Vendor};
pub(crate) use host::{Device, Host, Node};
pub(crate) use port::{GID_TABLE_LENGTH, Gid, GidType, Interface, MAX_HOSTS, MAX_PORTS, Port};
pub(crate) use provider::Provider;
pub(crate) use sysfs::c_path;

pub(crate) struct Config {
    pub host: Host,
    pub faults: Faults,
    pub fabric: PathBuf,
    /// This host's stand-in for /sys.
    pub sysfs: PathBuf,
    pub sysfs_for_c: CString,
}

pub(crate) fn config() -> &'static Config {
    static CONFIG: OnceLock<Config> = OnceLock::new();
    CONFIG.get_or_init(|| load().unwrap_or_else(|message| crate::die(message)))
}

/// Whether the machine's own adapters are used, so that only the GPUs are simulated.
pub(crate) fn has_real_adapters() -> bool {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    *ANSWER.get_or_init(|| std::env::var_os("RDMA_SIM_ONLY_GPUS").is_some_and(|it| !it.is_empty()))
}

pub(crate) fn faults() -> &'static Faults {
    &config().faults
}

/// Whether a fault was asked for and has begun.
pub(crate) fn fault(which: impl Named) -> bool {
    faults().number(which).is_some()
}

fn load() -> Result<Config, String> {
    let number = variable("RDMA_SIM_HOST")?.unwrap_or_else(|| "1".into());
    let number = host::parse_number(&number).map_err(|why| format!("RDMA_SIM_HOST: {why}"))?;
    let faults = Faults::parse(&variable("RDMA_SIM_FAULT")?.unwrap_or_default())
        .map_err(|why| format!("RDMA_SIM_FAULT: {why}"))?;
    let profile = variable("RDMA_SIM_PROFILE")?.unwrap_or_else(|| "roce".into());
    let mut host =
        profile::load(&profile, number).map_err(|why| format!("RDMA_SIM_PROFILE: {why}"))?;
    if let Some(name) = variable("RDMA_SIM_PROVIDER")? {
        let unusable = |why| format!("RDMA_SIM_PROVIDER: {why}");
        let provider = Provider::named(&name).map_err(unusable)?;
        host.use_provider(provider).map_err(unusable)?;
        provider.allows(&faults).map_err(|why| format!("RDMA_SIM_FAULT: {why}"))?;
    }
    host.suffer(&faults);

    let fabric = variable("RDMA_SIM_FABRIC")?
        .ok_or("RDMA_SIM_FABRIC must name a directory; scripts/sim makes one")?;
    let unusable = |error| format!("RDMA_SIM_FABRIC: cannot use {fabric}: {error}");
    std::fs::create_dir_all(&fabric).map_err(unusable)?;
    let directory = std::fs::canonicalize(&fabric).map_err(unusable)?;
    let sysfs = sysfs::publish(&directory, &host).map_err(unusable)?;
    Ok(Config { host, faults, fabric: directory, sysfs_for_c: c_path(&sysfs), sysfs })
}

/// A variable's value; an empty one counts as unset.
fn variable(name: &str) -> Result<Option<String>, String> {
    let Some(value) = std::env::var_os(name) else { return Ok(None) };
    let value = value.into_string().map_err(|_| format!("{name} is not UTF-8"))?;
    Ok(Some(value).filter(|value| !value.trim().is_empty()))
}
