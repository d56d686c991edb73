//! `ibv_query_qp` against what was set, and the limits against what can be had.

use common::probe::{Finding, ProbeContext, Probed, Sweep};
use common::require;
use common::verbs::Attribute::{self, *};
use common::verbs::{Capacity, Qp, QpSpec, QpState, Srq, Transport};

use super::shared;
use crate::end::End;
use crate::mode::{BY_HAND, CONNECTED, EVERY, both, classic};
use crate::plan::{NEAR, Plan, in_modes};
use crate::rules::{self, PATH, WAY_UP, mtu_code};

/// A queue that is deeper than this takes too long to make, and too much memory.
const DEEPEST: u32 = 32_768;

/// Valid values that use every bit of the attribute's field.
fn values_of(plan: &Plan<'_>, attribute: Attribute) -> Vec<u32> {
    let powers = |most: u32| (0..8).map(|bit| 1 << bit).filter(|&it| it <= most).collect();
    match attribute {
        Access => (0..16).filter(|flags| flags & !plan.rights() == 0).rev().collect(),
        Qkey => vec![0x7fff_ffff, 1, 0x5555_5555, 0x2aaa_aaaa],
        Mtu => (1..=mtu_code(plan.mtu)).collect(),
        PeerQp => vec![0xff_fffe, 0x55_5555, 0xaa_aaaa, 2],
        SendPsn => vec![0xff_ffff, 0x55_5555, 0xaa_aaaa, 0],
        ReceivePsn => vec![0, 0xaa_aaaa, 0x55_5555, 0xff_ffff],
        ReadsIssued => powers(plan.limit(|limits| limits.reads_issued)),
        ReadsServed => {
            let rising: Vec<_> = powers(plan.limit(|limits| limits.reads_served));
            rising.into_iter().rev().collect()
        }
        Timeout => vec![31, 21, 26, 0],
        RnrTimer => vec![0, 10, 21, 31],
        RetryCount => (0..8).collect(),
        RnrRetry => (0..8).rev().collect(),
        _ => Vec::new(),
    }
}

fn all_read_back(end: &End<'_>, which: &[Attribute]) -> Probed<()> {
    let now = end.qp.read_back(which)?;
    for &attribute in which {
        // Drivers add the local right, which means nothing here.
        let found = now.get(attribute) & !u32::from(attribute == Access);
        let set = end.get(attribute);
        require!(found == set, "{attribute} was set to {set:#x}, and reads back as {found:#x}");
    }
    Ok(())
}

pub(super) fn attributes(context: &ProbeContext) -> Probed {
    const ROUNDS: usize = 8;
    let claim = "every attribute read back as it was set, in each later state";
    in_modes(context, classic(BY_HAND), claim, |plan, sweep| {
        let plan = plan.by_hand()?;
        let end = plan.end(NEAR)?;
        for round in 0..ROUNDS {
            end.advance(&[QpState::RESET])?;
            let mut so_far = Vec::new();
            for &state in &WAY_UP[1..] {
                for attribute in rules::needed_for(plan.mode.transport, state) {
                    let values = values_of(&plan, attribute);
                    if !values.is_empty() {
                        end.set(attribute, values[round % values.len()]);
                    }
                    so_far.extend((attribute != PATH).then_some(attribute));
                }
                sweep.case(format_args!("in {state}"), |_| {
                    end.advance(&[state])?;
                    all_read_back(&end, &so_far)
                })?;
            }
        }
        Ok(())
    })
}

/// The SL and the hop limit are left out, since on RoCE the kernel may choose them.
pub(super) fn path(context: &ProbeContext) -> Probed {
    in_modes(context, classic(CONNECTED), "the path read back as it was set", |plan, sweep| {
        let end = plan.by_hand()?.unconnected()?.near;
        let is_global = end.get(IsGlobal) != 0;
        for (class, label) in [(0, 0), (0xa8, 0x5_5555), (0x54, 0xa_aaaa)] {
            sweep.case(format_args!("traffic class {class:#x}, flow label {label:#x}"), |_| {
                end.set(TrafficClass, class);
                end.set(FlowLabel, label);
                end.restart_in(QpState::RTS)?;
                if !is_global {
                    return all_read_back(&end, &[PeerLid]);
                }
                all_read_back(&end, &[IsGlobal, SourceGid, TrafficClass, FlowLabel])?;
                let found = end.qp.read_back(&[PATH])?.peer_gid();
                let set = end.values.borrow().peer_gid();
                require!(found == set, "the GID was set to {set}, and reads back as {found}");
                Ok(())
            })?;
        }
        Ok(())
    })
}

pub(super) fn signalling(context: &ProbeContext) -> Probed {
    in_modes(context, both(EVERY), "sq_sig_all read back as it was asked for", |plan, sweep| {
        for signals_all in [true, false] {
            let asked = u8::from(signals_all);
            sweep.case(format_args!("sq_sig_all {asked}"), |_| {
                let end = Plan { signals_all, ..plan.clone() }.end(NEAR)?;
                let found = end.qp.reports_signalling_all()?;
                require!(found == signals_all, "ibv_query_qp gives {}", u8::from(found));
                Ok(())
            })?;
        }
        Ok(())
    })
}

const SIZES: [Attribute; 4] = [SendDepth, ReceiveDepth, SendSges, ReceiveSges];

/// Small sizes, those round some powers of two, the limit, and one beyond it.
fn sizes_to(limit: u32) -> Vec<u32> {
    let mut sizes = vec![1, 2, 3, 4, 5, 15, 16, 17, 255, 256, 257, limit, limit.saturating_add(1)];
    sizes.retain(|&size| size <= limit.min(DEEPEST) || size == limit.saturating_add(1));
    sizes.sort_unstable();
    sizes.dedup();
    sizes
}

/// ibv_query_device(3) does not promise that a limit can be reached, so a refusal is no FAIL.
fn judge_grant(asked: u32, limit: u32, made: Option<[u32; 2]>) -> Probed<()> {
    let Some([granted, queried]) = made else {
        let within = Finding::note(format!("refused, although the limit is {limit}"));
        return if asked <= limit { Err(within) } else { Ok(()) };
    };
    require!(granted >= asked, "creation succeeded, and granted only {granted}");
    require!(queried >= asked, "it was granted, but reads back as {queried}");
    if asked > limit { Err(Finding::note("granted, although beyond the limit")) } else { Ok(()) }
}

fn queue_pair_sizes(plan: &Plan<'_>, sweep: &mut Sweep) -> Probed<()> {
    let (context, transport) = (plan.context(), plan.mode.transport);
    let (limits, queue) = (context.port.device.limits, context.queue(2, None)?);
    for (index, size) in SIZES.into_iter().enumerate() {
        let limit = if index < 2 { limits.queue_depth } else { limits.sges };
        for asked in sizes_to(limit) {
            sweep.case(format_args!("{size} {asked}"), |_| {
                let [sends, receives, send_sges, receive_sges] =
                    SIZES.map(|other| if other == size { asked } else { 1 });
                let capacity = Capacity { sends, receives, send_sges, inline: 0 };
                let mut spec = QpSpec::new(&context.domain, transport, capacity, &queue.cq);
                spec.receive_sges = receive_sges;
                let Ok(qp) = Qp::new(&spec) else { return judge_grant(asked, limit, None) };
                let Capacity { sends, receives, send_sges, .. } = qp.granted();
                let granted = [sends, receives, send_sges, qp.granted_receive_sges()][index];
                judge_grant(asked, limit, Some([granted, qp.read_back(&[size])?.get(size)]))
            })?;
        }
    }
    Ok(())
}

pub(super) fn limits(context: &ProbeContext) -> Probed {
    let claim = "each queue was granted in full up to the device's limit, and refused beyond it";
    in_modes(context, classic(EVERY), claim, |plan, sweep| {
        queue_pair_sizes(&plan, sweep)?;
        let limit = context.port.device.limits.srq_depth;
        if limit == 0 || plan.mode.transport != Transport::Rc {
            return Ok(());
        }
        for asked in sizes_to(limit) {
            sweep.case(format_args!("an SRQ's max_wr {asked}"), |_| {
                let made = match Srq::with_sges(&context.domain, asked, 1) {
                    Ok(srq) => Some([srq.depth(), shared::query(&srq)?.map_or(asked, |it| it.0)]),
                    Err(_) => None,
                };
                judge_grant(asked, limit, made)
            })?;
        }
        Ok(())
    })
}
