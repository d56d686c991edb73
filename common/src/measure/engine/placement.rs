//! Which CPUs each thread runs on. Buffers follow, since each is first touched from there.

use crate::host::Port;
use crate::text::join;
use crate::{Failure, Result, os};

pub(crate) fn check_cpus(chosen: Option<&[usize]>) -> Result<()> {
    let allowed = os::affinity();
    let Some(cpu) = chosen.into_iter().flatten().find(|cpu| !allowed.contains(cpu)) else {
        return Ok(());
    };
    Err(Failure::usage(format!(
        "--cpus: this process may not use CPU {cpu}, only {}",
        join(&allowed, ",")
    )))
}

/// The CPUs of each thread: one each from `--cpus`, or else all of the device's NUMA node.
pub(super) fn cpus(chosen: Option<&[usize]>, port: &Port, threads: usize) -> Vec<Vec<usize>> {
    if let Some(chosen) = chosen {
        return chosen.iter().cycle().take(threads).map(|&cpu| vec![cpu]).collect();
    }
    let allowed = os::affinity();
    let mut local = port.local_cpus().unwrap_or_default();
    local.retain(|cpu| allowed.contains(cpu));
    vec![if local.len() >= threads { local } else { allowed }; threads]
}
