//! From the options to hosts that are ready, each with a port or an obstacle for every rail.

use common::blame::{Ledger, hostlist};
use common::{Failure, Result, text};

use super::runner::Runner;
use crate::options::{Devices, Options};
use crate::plan::Plan;
use crate::rails::{Listed, Rails};
use crate::remote::Fleet;
use crate::schedule::{Pattern, Schedule};
use crate::test::Test;
use crate::{hosts, judge};

const MAX_RAILS: usize = 64;

/// Checks all that can be checked without a host, and starts nothing.
pub(super) fn prepare(options: &Options) -> Result<Runner> {
    let test = Test::new(&options.tool)?;
    let planned = ["from", "from_device", "to", "to_device", "round"].to_vec();
    let defaults =
        if options.dry_run { planned } else { test.defaults(options.duration.is_some()) };
    let printer = options.printer(&test.columns(), &defaults)?;
    let criteria = judge::criteria(options, &test.tool)?;
    let devices = options.devices()?;
    let hosts = hosts::gather(&options.hosts, &options.host_file, 2)?;
    let (names, logins): (Vec<_>, Vec<_>) =
        hosts.iter().map(|it| (it.name.clone(), it.login.clone())).unzip();
    let leaves = criteria.topology.leaves(&names);
    if let Some(path) = options.topology.as_ref().filter(|_| leaves.iter().all(Option::is_none)) {
        return Err(Failure::usage(format!("{path} has none of the hosts, such as {}", names[0])));
    }
    let pattern = options.pattern.unwrap_or_default();
    let schedule = Schedule { pattern, hosts: hosts.len(), both_ways: test.both_ways() };
    let plan = Plan::new(schedule, options.cross_rail, leaves);
    let fleet = Fleet::new(hosts, options.launch(test.tool.timeout))?;
    let mut runner = Runner::new(fleet, plan, test, printer, Ledger::new(criteria));
    runner.flows_at_once = options.flows.unwrap_or(usize::MAX);
    (runner.run.logins, runner.run.launch) = (logins, options.launch_words());
    describe_pattern(&mut runner);
    match devices {
        Devices::Named(rails) => set_rails(&mut runner, &vec![rails.to_vec(); names.len()])?,
        Devices::First => set_rails(&mut runner, &vec![vec![String::new()]; names.len()])?,
        Devices::All if options.dry_run => {
            let cause = "--dry-run asks no host, so it cannot know what -d all means";
            return Err(Failure::usage(cause).remedy("name the rails with -d"));
        }
        Devices::All => {}
    }
    Ok(runner)
}

fn describe_pattern(runner: &mut Runner) {
    let (Schedule { pattern, hosts, .. }, run) = (runner.plan.schedule, &mut runner.run);
    run.share_of_link = match pattern {
        Pattern::Incast | Pattern::AllToAll => 1.0 / (hosts - 1) as f32,
        Pattern::Bisection => 1.0 / runner.ledger.criteria.oversubscription,
        Pattern::Pairs | Pattern::Ring => 1.0,
    };
    if hosts > 3 && !matches!(pattern, Pattern::Bisection | Pattern::AllToAll) {
        run.not_covered.push("the uplinks under full load (--pattern bisection)".into());
    }
}

/// `asked` has each host's name for each rail.
fn set_rails(runner: &mut Runner, asked: &[Vec<String>]) -> Result<()> {
    let rails = &asked[0];
    if rails.len() > MAX_RAILS || (1..rails.len()).any(|at| rails[..at].contains(&rails[at])) {
        return Err(Failure::usage(format!("--ib-dev takes up to {MAX_RAILS} devices, each once")));
    }
    runner.fleet.set_rails(asked);
    runner.plan.set_rails(rails.len(), runner.flows_at_once)
}

pub(super) fn launch(runner: &mut Runner, options: &Options) -> Result<()> {
    runner.fleet.start(&mut |text| runner.progress.show(text))?;
    let devices = options.devices()?;
    if !matches!(devices, Devices::Named(_)) {
        let lists = runner.fleet.list_ports();
        runner.progress.clear();
        choose_rails(runner, &lists, devices == Devices::All)?;
    }
    runner.fleet.find_ports();
    runner.make_room();
    let fleet = &runner.fleet;
    for port in 0..fleet.ports() {
        let (host, device) = (fleet.host(port), fleet.device(port));
        if runner.ledger.port(host, device) != Ok(port as u32) {
            let cause = format!("--ib-dev: two of the names mean {device} on {host}");
            return Err(Failure::usage(cause));
        }
    }
    fleet.require_a_port()
}

/// A host's list is `None` if it is lost, or has a release that cannot make one.
fn choose_rails(runner: &mut Runner, lists: &[Option<Vec<Listed>>], wants_all: bool) -> Result<()> {
    let known: Vec<_> = lists.iter().flatten().map(Vec::as_slice).collect();
    let rails = Rails::of(&known);
    let is_old = |&host: &usize| lists[host].is_none() && runner.fleet.obstacle(host).is_none();
    let old: Vec<_> = (0..lists.len()).filter(is_old).map(|host| runner.fleet.host(host)).collect();
    let old = hostlist::compress(&old);
    if wants_all && rails.names.is_empty() && !old.is_empty() {
        let cause = format!("-d all: the rdma-mesh on {old} is too old to list its ports");
        return Err(Failure::could_not_start(cause)
            .remedy("install this release, or name the rails with -d"));
    }
    if !wants_all && !old.is_empty() {
        text::warn(format_args!(
            "the rdma-mesh on {old} is too old to list its ports, and chooses one by itself"
        ));
    }
    let wanted = if wants_all { rails.names.len().max(1) } else { 1 };
    let mut asked = Vec::new();
    for list in lists {
        let has_active_port = list.iter().flatten().any(|port| port.gbps.is_some());
        let mut names = rails.on(list.as_deref().unwrap_or_default());
        if !has_active_port && !wants_all {
            names.clear();
        }
        names.resize(wanted, String::new());
        asked.push(names);
    }
    if rails.names.len() > wanted {
        let (count, names) = (rails.names.len(), rails.names[wanted..].join(", "));
        let left_out = format!("{} of the {count} rails ({names})", count - wanted);
        text::warn(format_args!("leaving out {left_out}; -d all runs them too"));
        runner.run.not_covered.push(left_out);
    }
    let others = other_ports(lists, &rails);
    if !others.is_empty() {
        runner
            .run
            .not_covered
            .push(format!("ports that are slower, down or on no rail ({})", others.join(", ")));
    }
    if known.is_empty() && !old.is_empty() {
        runner.run.not_covered.push("any other rails".into());
    }
    if wants_all && rails.names.is_empty() {
        // No host has an active port, and asking for any will say why.
        return Ok(());
    }
    set_rails(runner, &asked)
}

/// The names of the ports that are on no rail.
fn other_ports<'a>(lists: &'a [Option<Vec<Listed>>], rails: &Rails) -> Vec<&'a str> {
    let mut others = Vec::new();
    for ports in lists.iter().flatten() {
        let used = rails.on(ports);
        for Listed { name, .. } in ports {
            if !used.contains(name) && !others.contains(&name.as_str()) {
                others.push(name.as_str());
            }
        }
    }
    others
}
