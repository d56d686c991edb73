//! The probes that a command line asks for.

use common::cli::units;
use common::{Failure, Result};

use crate::options::Options;
use crate::probes::{ALL, Probe};

/// The probes that were named, each once. An option that none of them uses is an error.
pub(crate) fn selection(options: &Options) -> Result<Vec<&'static Probe>> {
    let mut selected: Vec<&Probe> = Vec::new();
    for name in &options.probes {
        for name in units::list(name).unwrap_or_else(|_| vec![name.clone()]) {
            let probe = named(&name)?;
            if selected.iter().all(|known| known.name != probe.name) {
                selected.push(probe);
            }
        }
    }
    if selected.is_empty() {
        selected.extend(&ALL);
    }
    refuse_unused(options, &selected).map(|()| selected)
}

fn refuse_unused(options: &Options, selected: &[&Probe]) -> Result<()> {
    if let Some(option) = options.shared().record_option().filter(|_| options.list) {
        return Err(Failure::usage(format!("{option} does not apply to --list")));
    }
    let given = [
        ("--cq-depth", options.cq_depth.is_some()),
        ("--outstanding", options.outstanding.is_some()),
        ("--poll-batch", options.poll_batch.is_some()),
        ("--tx-depth", options.tx_depth.is_some()),
        ("--rx-depth", options.rx_depth.is_some()),
        ("--rnr-retry", options.rnr_retry.is_some()),
        ("--retry-count", options.retry_count.is_some()),
    ];
    for (option, _) in given.into_iter().filter(|(_, given)| *given) {
        let uses = |probe: &&Probe| probe.options.contains(&option);
        if !selected.iter().any(uses) {
            let users: Vec<_> = ALL.iter().filter(uses).map(|probe| probe.name).collect();
            let cause = format!("{option} applies only to {}", users.join(", "));
            return Err(Failure::usage(cause));
        }
    }
    Ok(())
}

fn named(name: &str) -> Result<&'static Probe> {
    let spelling = name.to_ascii_lowercase().replace('_', "-").replace("signaled", "signalled");
    ALL.iter().find(|probe| probe.name == spelling).ok_or_else(|| {
        Failure::usage(format!("no probe is called '{name}'; --list prints their names"))
    })
}
