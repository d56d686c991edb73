//! `ibv_modify_qp`: which changes it must make, and which it must refuse.

use common::probe::{Finding, ProbeContext, Probed, Sweep};
use common::require;
use common::verbs::{Attribute, QpState, Transport};

use crate::end::End;
use crate::mode::{BY_HAND, both, classic};
use crate::plan::{Plan, in_modes};
use crate::rules::{self, WAY_UP, name};

/// A program can reach all but the last by itself.
const STATES: [QpState; 7] = [
    QpState::RESET,
    QpState::INIT,
    QpState::RTR,
    QpState::RTS,
    QpState::SQD,
    QpState::ERR,
    QpState::SQE,
];

/// The changes that take attributes, and two that take none.
const STEPS: [(QpState, QpState); 7] = [
    (QpState::RESET, QpState::INIT),
    (QpState::INIT, QpState::INIT),
    (QpState::INIT, QpState::RTR),
    (QpState::RTR, QpState::RTS),
    (QpState::RTS, QpState::RTS),
    (QpState::RTS, QpState::ERR),
    (QpState::RTS, QpState::RESET),
];

/// The call fails, and leaves the queue pair in `from`.
fn is_refused(
    end: &End<'_>,
    from: QpState,
    to: Option<QpState>,
    which: &[Attribute],
) -> Probed<()> {
    require!(end.try_change(to, which).is_err(), "ibv_modify_qp accepted it");
    end.is_in(from).map_err(|found| found.under("after the refusal"))
}

/// Calls `cases` for each of `STEPS`, with a queue pair that is ready for it.
fn each_step(
    plan: Plan<'_>,
    sweep: &mut Sweep,
    cases: impl Fn(&End<'_>, (QpState, QpState), &mut Sweep) -> Probed<()>,
) -> Probed<()> {
    let link = plan.by_hand()?.unconnected()?;
    for (from, to) in STEPS {
        sweep.case(format_args!("{from} to {to}"), |sweep| {
            link.near.restart_in(from)?;
            cases(&link.near, (from, to), sweep)
        })?;
    }
    Ok(())
}

pub(super) fn transitions(context: &ProbeContext) -> Probed {
    let claim = "each change of state that exists was made, and every other was refused";
    in_modes(context, both(BY_HAND), claim, |plan, sweep| {
        let link = plan.by_hand()?.unconnected()?;
        link.near.is_in(QpState::RESET).map_err(|found| found.under("when new"))?;
        for from in STATES.into_iter().filter(|&from| from != QpState::SQE) {
            for to in STATES {
                sweep.case(format_args!("{from} to {to}"), |_| transition(&link.near, from, to))?;
            }
        }
        Ok(())
    })
}

fn transition(end: &End<'_>, from: QpState, to: QpState) -> Probed<()> {
    let transport = end.mode.transport;
    if end.state()? != from {
        end.restart_in(from)?;
        end.is_in(from)?;
    }
    // The specification has this change, and Linux does not.
    if (from, to) == (QpState::RESET, QpState::ERR) {
        let is_made = end.try_change(Some(to), &[]).is_ok();
        return end.is_in(if is_made { to } else { from });
    }
    if !rules::exists(from, to) {
        is_refused(end, from, Some(to), &[])?;
        return is_refused(end, from, Some(to), &rules::needed_for(transport, to));
    }
    end.change(Some(to), &rules::needed(transport, from, to))?;
    end.is_in(to)?;
    end.finish_draining()
}

pub(super) fn needed(context: &ProbeContext) -> Probed {
    let claim = "a change that lacked any one attribute that it needs was refused";
    in_modes(context, classic(BY_HAND), claim, |plan, sweep| {
        each_step(plan, sweep, |end, (from, to), sweep| {
            let all = rules::needed(end.mode.transport, from, to);
            for &missing in &all {
                let rest: Vec<_> = all.iter().copied().filter(|&it| it != missing).collect();
                let case = format!("without {}", name(missing));
                sweep.case(case, |_| is_refused(end, from, Some(to), &rest))?;
            }
            end.change(Some(to), &all)
        })
    })
}

pub(super) fn forbidden(context: &ProbeContext) -> Probed {
    let claim = "a change with any one attribute that it does not take was refused";
    in_modes(context, classic(BY_HAND), claim, |plan, sweep| {
        each_step(plan, sweep, |end, (from, to), sweep| {
            let needed = rules::needed(end.mode.transport, from, to);
            for extra in rules::forbidden(end.mode.transport, from, to) {
                let all = [&needed[..], &[extra]].concat();
                let case = format!("with {}", name(extra));
                sweep.case(case, |_| is_refused(end, from, Some(to), &all))?;
            }
            end.change(Some(to), &needed)
        })
    })
}

/// A mask without `IBV_QP_STATE` is a change to the same state, and has that change's rules.
pub(super) fn stateless(context: &ProbeContext) -> Probed {
    let claim = "without IBV_QP_STATE, each attribute that the state does not take was refused";
    in_modes(context, classic(BY_HAND), claim, |plan, sweep| {
        let end = plan.by_hand()?.unconnected()?.near;
        for state in [QpState::INIT, QpState::RTS] {
            end.restart_in(state)?;
            for extra in rules::forbidden(end.mode.transport, state, state) {
                let case = format!("{} alone in {state}", name(extra));
                sweep.case(case, |_| is_refused(&end, state, None, &[extra]))?;
            }
        }
        Ok(())
    })
}

/// Another valid value, for the attributes that have one on every device.
fn other_value(end: &End<'_>, attribute: Attribute) -> u32 {
    match attribute {
        Attribute::Access => end.get(attribute) ^ 2,
        Attribute::Qkey | Attribute::RnrTimer => end.get(attribute) ^ 5,
        _ => end.get(attribute),
    }
}

fn reads_back(end: &End<'_>, attribute: Attribute, expected: u32) -> Probed<()> {
    let found = end.qp.read_back(&[attribute])?.get(attribute);
    // Drivers add the local right, which means nothing here.
    let found = if attribute == Attribute::Access { found & !1 } else { found };
    require!(
        found == expected,
        "ibv_query_qp gives {attribute} {found:#x}; expected {expected:#x}"
    );
    Ok(())
}

pub(super) fn optional(context: &ProbeContext) -> Probed {
    let claim = "each optional attribute was accepted, and took its new value";
    in_modes(context, classic(BY_HAND), claim, |plan, sweep| {
        each_step(plan, sweep, |end, (from, to), sweep| {
            let needed = rules::needed(end.mode.transport, from, to);
            let targets = if from == to { vec![Some(to), None] } else { vec![Some(to)] };
            for extra in rules::optional(end.mode.transport, from, to) {
                for &target in &targets {
                    let alone = if target.is_none() { " and no IBV_QP_STATE" } else { "" };
                    sweep.case(format_args!("with {extra}{alone}"), |_| {
                        end.restart_in(from)?;
                        end.set(extra, other_value(end, extra));
                        end.change(target, &[&needed[..], &[extra]].concat())?;
                        end.is_in(to)?;
                        reads_back(end, extra, end.get(extra))
                    })?;
                }
            }
            Ok(())
        })
    })
}

/// ibv_modify_qp(3): if anything is invalid, nothing is modified.
pub(super) fn all_or_nothing(context: &ProbeContext) -> Probed {
    let claim = "a refused change left its valid attributes as they were";
    in_modes(context, classic(BY_HAND), claim, |plan, sweep| {
        each_step(plan, sweep, |end, (from, to), sweep| {
            let transport = end.mode.transport;
            for valid in rules::optional(transport, from, to) {
                let (old, new) = (end.get(valid), other_value(end, valid));
                for invalid in rules::forbidden(transport, from, to).into_iter().step_by(4) {
                    sweep.case(format_args!("{valid} with {}", name(invalid)), |_| {
                        let all = [rules::needed(transport, from, to), vec![valid, invalid]];
                        end.set(valid, new);
                        is_refused(end, from, Some(to), &all.concat())?;
                        end.set(valid, old);
                        reads_back(end, valid, old)
                    })?;
                }
            }
            Ok(())
        })
    })
}

/// A value, and whether accepting it could do harm. The others are only too wide for their fields.
fn invalid_values(end: &End<'_>) -> Vec<(Attribute, u32, bool)> {
    let limits = end.context.port.device.limits;
    let mut values = vec![
        (Attribute::Port, 0, true),
        (Attribute::Port, 254, true),
        (Attribute::Mtu, 6, true),
        (Attribute::Mtu, 255, true),
        (Attribute::Timeout, 32, false),
    ];
    let most = limits.reads_issued.max(limits.reads_served);
    if most < 255 && end.mode.transport == Transport::Rc {
        values.push((Attribute::ReadsIssued, most + 1, true));
        values.push((Attribute::ReadsServed, most + 1, false));
    }
    values
}

pub(super) fn values(context: &ProbeContext) -> Probed {
    let claim = "a port, an MTU or a limit that the device does not have was refused";
    in_modes(context, classic(BY_HAND), claim, |plan, sweep| {
        let end = plan.by_hand()?.unconnected()?.near;
        for (attribute, value, does_harm) in invalid_values(&end) {
            let needed = |step: &[QpState]| rules::needed_for(end.mode.transport, step[1]);
            let Some(step) = WAY_UP.windows(2).find(|step| needed(step).contains(&attribute))
            else {
                continue;
            };
            sweep.case(format_args!("{attribute} {value}"), |_| {
                end.restart_in(step[0])?;
                let valid = end.get(attribute);
                end.set(attribute, value);
                let outcome = is_refused(&end, step[0], Some(step[1]), &needed(step));
                end.set(attribute, valid);
                outcome.map_err(|found| if does_harm { found } else { Finding::note(found.detail) })
            })?;
        }
        Ok(())
    })
}
