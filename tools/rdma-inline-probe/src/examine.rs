//! Examining one transport and operation: every size, then the top sizes in harder ways.
//!
//! A classic queue pair is examined first, and then an extended one if the device has any. They
//! share a record, which has the worse verdict. A second lane carries ordinary messages as a control,
//! so that silence is blamed on a size only while the device is seen to work.

use std::time::Duration;

use common::Failure;
use common::probe::{Finding, ProbeContext, Probed, remark, step, until};
use common::record::Verdict;
use common::verbs::{Capacity, Transport};

use crate::calls::Calls;
use crate::faults::Faults;
use crate::grant::{self, Grant};
use crate::lane::{Lane, Progress};
use crate::options::{Case, MOST_BYTES, Options};
use crate::trial::{Fault, Style, Trial};

const TOP_SIZES: u32 = 2;
const SGES: u32 = 3;

/// A message is called hung only when this many controls, all posted after it, have arrived.
const CONTROLS: u32 = 8;
/// Above a size that is known to be bad, the wait decides only how far a range is said to reach.
const BRIEF: Duration = Duration::from_millis(1);
/// How often an unreliable transport may lose a message before that is more than chance.
const LOSSES: u32 = 5;

pub(crate) fn examine(context: &ProbeContext, case: Case, options: &Options) -> Probed {
    // Every grant is on record before any trial, so one that a crash left unverified can be seen.
    let mut grants = Vec::new();
    for calls in grant::kinds(context, case)? {
        let grant = grant::find(context, case, calls, options.inline_size);
        if let Ok(grant) = &grant {
            context.set(calls.columns().0, grant.returned.inline);
        }
        grants.push(grant);
    }
    let mut findings = grants.into_iter().map(|grant| {
        grant
            .and_then(|grant| examine_grant(context, case, &grant, options))
            .unwrap_or_else(|early| early)
    });
    let classic = findings.next().ok_or_else(|| Finding::skip("there is no queue pair to try"))?;
    if classic.could_not_run() {
        return Err(classic);
    }
    Ok(match findings.next() {
        Some(extended) => classic.joined_with(extended.under("extended")),
        None => classic,
    })
}

fn examine_grant(context: &ProbeContext, case: Case, grant: &Grant, options: &Options) -> Probed {
    let granted = grant.returned.inline;
    let mtu = if case.transport == Transport::Ud { context.mtu() } else { u32::MAX };
    let most = mtu.min(MOST_BYTES);
    if let Some(size) = options.size.filter(|&size| size > most) {
        return Err(Finding::skip(format!("a datagram of {size} bytes is over the MTU, {mtu}")));
    }
    // Nothing promises that SRD takes an empty message.
    let (least, top) = (u32::from(case.transport == Transport::Srd), granted.min(most));
    let (sizes, over) = match options.size {
        Some(size) if size > top => (None, Some(size)),
        Some(size) => (Some((size, size)), None),
        None => (Some((least.min(top), top)), (top < most).then_some(top + 1)),
    };
    let mut exam = Exam::new(context, case, grant, over.unwrap_or(top))?;
    let mut finding = match sizes {
        Some((low, high)) => exam.within_grant(low, high)?,
        None => Finding::note(format!("the grant is {granted}")),
    };
    if let Some(size) = over {
        finding = exam.over_grant(size, finding)?;
    } else if options.size.is_none() && granted >= MOST_BYTES {
        finding = finding.noting(format!("the search stops at {MOST_BYTES}, which was granted"));
    }
    if let Some(shortfall) = grant.shortfall() {
        finding = Finding::fail(shortfall).and(finding.detail);
    }
    step("");
    Ok(grant.describe(exam.qualify(finding)))
}

struct Exam<'a> {
    context: &'a ProbeContext,
    case: Case,
    calls: Calls,
    capacity: Capacity,
    longest: u32,
    /// Missing when the last trial left it unusable.
    lane: Option<Lane>,
    control: Lane,
    immediates: bool,
    faults: Faults,
    hang_confirmed: bool,
    /// Trials that were sent again because a message was lost.
    losses: u32,
    /// Whether the grant could be had with several SGEs.
    several_sges: bool,
}

impl<'a> Exam<'a> {
    /// Checks first that ordinary messages arrive, and whether the device has immediates.
    fn new(context: &'a ProbeContext, case: Case, grant: &Grant, longest: u32) -> Probed<Self> {
        let (calls, capacity) = (grant.calls, grant.asked);
        let open = || Lane::new(context, case, calls, capacity, longest);
        let mut exam = Self {
            context,
            case,
            calls,
            capacity,
            longest,
            lane: None,
            control: open()?,
            immediates: true,
            faults: Faults::default(),
            hang_confirmed: false,
            losses: 0,
            several_sges: true,
        };
        let plain = Trial { size: longest, immediate: false, style: Style::NotInline };
        exam.run_control(plain)?;
        let fault = run(context, &mut open()?, Trial { immediate: true, ..plain })?;
        exam.immediates =
            !fault.is_some_and(|it| context.is_iwarp() || matches!(it, Fault::Refused(_)));
        Ok(exam)
    }

    /// Adds what could not be tried, and what was lost by chance.
    fn qualify(&self, mut finding: Finding) -> Finding {
        if !self.immediates {
            finding = finding.and("the device has no immediates");
        }
        if !self.several_sges {
            finding = finding.and("the grant cannot be had with several SGEs");
        }
        if self.losses > 0 && finding.verdict != Verdict::Fail {
            finding = finding.noting(format!("{} messages were lost by chance", self.losses));
        }
        finding
    }

    fn within_grant(&mut self, low: u32, high: u32) -> Probed {
        (low..=high).try_for_each(|size| self.try_size(size, Style::Single))?;
        self.try_top(low, high, Style::RoundTheQueue)?;
        // The extended calls take no key with inline data.
        if self.calls == Calls::Classic {
            self.try_top(low, high, Style::WrongKey)?;
        }
        self.try_several_sges(low, high)?;
        if let Some(verified) = self.verified(low, high) {
            self.context.set(self.calls.columns().1, verified);
        }
        let mut faults = self.faults.describe(self.immediates);
        if self.hang_confirmed && !faults.is_empty() {
            faults.push("a fresh queue pair hung too, while a control passed".into());
        }
        Ok(match faults.is_empty() {
            true if low == high => Finding::pass(format!("{low} arrived intact")),
            true => Finding::pass(format!("{low}-{high} arrived intact")),
            false => Finding::fail(faults.join("; ")),
        })
    }

    fn verified(&self, low: u32, high: u32) -> Option<u32> {
        self.faults.smallest().map_or(Some(high), |bad| (bad > low).then(|| bad - 1))
    }

    /// Tries the largest sizes that have worked so far and, if any of them fails, all below.
    fn try_top(&mut self, low: u32, high: u32, style: Style) -> Probed<()> {
        let Some(top) = self.verified(low, high) else { return Ok(()) };
        let from = top.saturating_sub(TOP_SIZES - 1).max(low);
        (from..=top).try_for_each(|size| self.try_size(size, style))?;
        if self.verified(low, high) == Some(top) {
            return Ok(());
        }
        (low..from).try_for_each(|size| self.try_size(size, style))
    }

    /// More SGEs can change what is granted, so they get a queue pair of their own.
    fn try_several_sges(&mut self, low: u32, high: u32) -> Probed<()> {
        let usual = self.capacity;
        let several =
            Capacity { send_sges: SGES.min(self.context.port.device.limits.sges), ..usual };
        let lane = Lane::new(self.context, self.case, self.calls, several, self.longest).ok();
        if several.send_sges < 2 || lane.as_ref().is_none_or(|lane| lane.granted() < high) {
            self.several_sges = false;
            return Ok(());
        }
        (self.capacity, self.lane) = (several, lane);
        self.try_top(low, high, Style::SeveralSges)?;
        (self.capacity, self.lane) = (usual, None);
        Ok(())
    }

    /// Refusing and delivering are both allowed. Accepting and then failing silently is not.
    fn over_grant(&mut self, size: u32, finding: Finding) -> Probed {
        let fault = self.confirmed(Trial { size, immediate: false, style: Style::Single })?;
        Ok(match fault {
            Some(fault @ Fault::Refused(_)) => finding.and(format!("{size} {fault}")),
            Some(fault @ Fault::Failed(_)) => {
                finding.noting(format!("{size}, over the grant, {fault}"))
            }
            None => finding.noting(format!("{size}, over the grant, arrived intact")),
            Some(fault) => {
                let accepted = format!("{size}, over the grant, was accepted and {fault}");
                Finding::fail(finding.detail).and(accepted)
            }
        })
    }

    fn try_size(&mut self, size: u32, style: Style) -> Probed<()> {
        for &immediate in &[false, true][..1 + usize::from(self.immediates)] {
            let trial = Trial { size, immediate, style };
            if let Some(fault) = self.confirmed(trial)? {
                self.faults.add(trial, fault);
            }
        }
        Ok(())
    }

    /// Runs a trial. Silence is believed only if a fresh queue pair is silent too.
    fn confirmed(&mut self, trial: Trial) -> Probed<Option<Fault>> {
        let decisive = self.faults.smallest().is_none_or(|bad| trial.size < bad);
        let wait = if decisive { self.context.grace() } else { BRIEF };
        let mut fault = self.attempt(trial, wait)?;
        if fault == Some(Fault::Hung) {
            let again = self.attempt(trial, wait / 4)?;
            self.hang_confirmed |= again == fault;
            fault = again.or(decisive.then_some(Fault::HungOnce));
        }
        for _ in 1..LOSSES {
            if self.may_be_chance(fault) {
                self.losses += 1;
                fault = self.attempt(trial, wait / 4)?;
            }
        }
        // Among so many messages, a lossy link loses one every time.
        Ok(fault.filter(|_| !self.may_be_chance(fault) || trial.style != Style::RoundTheQueue))
    }

    fn may_be_chance(&self, fault: Option<Fault>) -> bool {
        fault == Some(Fault::Lost) && matches!(self.case.transport, Transport::Uc | Transport::Ud)
    }

    /// Gives up after `wait` without progress, and only while controls keep arriving.
    fn attempt(&mut self, trial: Trial, wait: Duration) -> Probed<Option<Fault>> {
        step(trial);
        let open = || Lane::new(self.context, self.case, self.calls, self.capacity, self.longest);
        let mut lane = self.lane.take().map_or_else(open, Ok)?;
        lane.begin(trial);
        let mut controls = 0;
        let fault = loop {
            let wait = if controls == 0 { wait } else { Duration::ZERO };
            match follow(&mut lane, trial, wait).map_err(|found| found.under(trial))? {
                Some(Fault::Hung | Fault::Lost) if !lane.is_clear() && controls < CONTROLS => {}
                ended => break ended,
            }
            self.run_control(trial.control())?;
            controls += 1;
        };
        fault.inspect(|fault| remark("faults", format_args!("{trial}: {fault}")));
        self.lane = lane.is_clear().then_some(lane);
        Ok(fault)
    }

    /// If ordinary messages do not arrive, nothing can be learned about inline ones.
    fn run_control(&mut self, control: Trial) -> Probed<()> {
        let mut fault = run(self.context, &mut self.control, control)?;
        for _ in 1..LOSSES {
            if self.may_be_chance(fault) {
                self.control =
                    Lane::new(self.context, self.case, self.calls, self.capacity, self.longest)?;
                fault = run(self.context, &mut self.control, control)?;
            }
        }
        let Some(fault) = fault else { return Ok(()) };
        let cause = format!("a {} of {control} {fault}", self.case.op);
        let advice = "run rdma-cqprobe, and see the kernel's log (dmesg)";
        let failure = Failure::could_not_start(cause).remedy(advice);
        Err(failure
            .during(format_args!("trying {} on {}", self.case.transport, self.context.port))
            .into())
    }
}

fn run(context: &ProbeContext, lane: &mut Lane, trial: Trial) -> Probed<Option<Fault>> {
    lane.begin(trial);
    follow(lane, trial, context.timeout)
}

/// Advances a trial until it ends, or has not moved for `wait`.
fn follow(lane: &mut Lane, trial: Trial, wait: Duration) -> Probed<Option<Fault>> {
    loop {
        let mut progress = Progress::Moving;
        until(wait, || {
            progress = lane.advance(trial)?;
            Ok(!matches!(progress, Progress::Waiting(_)))
        })?;
        match progress {
            Progress::Moving => {}
            Progress::Waiting(silence) => return Ok(Some(silence)),
            Progress::Ended(fault) => return Ok(fault),
        }
    }
}
