//! A run: the pattern's rounds with a record for each flow, and then the suspects again. A burn-in
//! repeats the rounds instead.
//!
//! `start` launches the hosts and settles the rails, `runner` runs what it is given and keeps the
//! records, `confirm` chooses what runs again, `failures` gives up on dead ports, and `load` adds up
//! what a loaded pattern carried.

mod confirm;
mod failures;
mod load;
mod runner;
mod start;

use std::time::{Duration, Instant};

use common::{Failure, Result, Status, os, text};

use crate::judge::Report;
use crate::options::Options;
use crate::progress::time_left;
use runner::{Runner, Stage};

pub(crate) fn run(options: &Options) -> Result<Status> {
    if options.duration.is_some() && options.retries.is_some() {
        let cause = "--retries has no effect with --duration, where every flow runs again anyway";
        return Err(Failure::usage(cause));
    }
    let mut runner = start::prepare(options)?;
    if options.dry_run {
        return runner.list().map(|()| Status::Yes);
    }
    let ran = start::launch(&mut runner, options).and_then(|()| match options.duration {
        Some(duration) => burn_in(&mut runner, duration),
        None => {
            rounds(&mut runner, 0, "")?;
            confirm::suspects(&mut runner, options.retries.unwrap_or(2))
        }
    });
    runner.progress.clear();
    runner.fleet.stop();
    ran.inspect_err(|failure| runner.printer.print_failure(failure))?;
    runner.run.remarks.extend(runner.load.summary(&runner.plan));
    let report = Report::new(&mut runner.ledger, &runner.run);
    if let Some(signal) = runner.fleet.interrupted {
        text::say("interrupted; this judges only the flows that had ended");
        report.say_all();
        os::die_by(signal);
    }
    report.say_all();
    Ok(report.status())
}

fn rounds(runner: &mut Runner, turn: usize, prefix: &str) -> Result<()> {
    let (start, rounds) = (Instant::now(), runner.plan.rounds());
    for round in 0..rounds {
        let legs = runner.plan.legs(round, turn);
        for (index, leg) in legs.iter().enumerate() {
            let left = time_left(start.elapsed(), round * legs.len() + index, rounds * legs.len());
            let text = format!("{prefix}round {} of {rounds}{left}", round + 1);
            let first_tries: Vec<_> = leg.iter().map(|&meeting| (meeting, 1)).collect();
            runner.measure(&first_tries, &Stage { round: Some((round, index)), text })?;
        }
    }
    Ok(())
}

/// The last pass is finished too, since a part of one would show a cut as bad ports.
fn burn_in(runner: &mut Runner, duration: Duration) -> Result<()> {
    let start = Instant::now();
    for pass in 0.. {
        runner.begin_pass(pass + 1, start);
        let (passed, whole) = (start.elapsed().as_secs(), duration.as_secs());
        rounds(runner, pass, &format!("{passed}s of {whole}s, pass {}, ", pass + 1))?;
        if start.elapsed() >= duration || runner.fleet.interrupted.is_some() {
            break;
        }
        if !runner.has_run_a_flow {
            text::warn("no two ports are left to run a flow, so the burn-in ends early");
            break;
        }
    }
    Ok(())
}
