//! Attaching queue pairs to multicast groups, and what they then receive.

use std::net::Ipv6Addr;
use std::time::Duration;

use common::probe::{Finding, ProbeContext, Probed, SETTLE};
use common::require;
use common::verbs::Transport::{Rc, Ud};
use common::verbs::{Attribute, LinkKind, Part};

use crate::end::End;
use crate::message::Message;
use crate::mode::{Mode, SEND, both, classic};
use crate::plan::{FAR, NEAR, Plan, in_modes};
use crate::rules::WAY_UP;
use crate::transfer::Transfer;

/// The destination of every multicast datagram.
const MULTICAST_QP: u32 = 0xff_ffff;
/// Attaching needs a LID in the multicast range on InfiniBand, even without a join.
const SOME_LID: u16 = 0xc123;
/// How long a fabric is given to start delivering a new group.
const FIRST_DELIVERY: Duration = Duration::from_millis(300);

fn needs_multicast(plan: &Plan<'_>) -> Probed<()> {
    let has_it = plan.limit(|limits| limits.multicast_qps) > 0;
    if has_it { Ok(()) } else { Err(Finding::skip("the device has no multicast")) }
}

/// A group, and another that differs from it in its last bit.
fn two_groups(context: &ProbeContext) -> [Ipv6Addr; 2] {
    let group = context.unused_group();
    [group, Ipv6Addr::from_bits(group.to_bits() | 1)]
}

/// Detaches when it is dropped, since an attached queue pair cannot be destroyed.
struct Member<'a> {
    end: End<'a>,
    group: Ipv6Addr,
    lid: u16,
}

impl Member<'_> {
    fn attach(&self) -> Probed<()> {
        self.end.qp.attach_to(self.group, self.lid).map_err(|error| match error.errno {
            libc::EINVAL => Finding::fail(error),
            _ => error.into(),
        })
    }

    fn detach(&self) -> Probed<()> {
        self.end.qp.detach_from(self.group, self.lid).map_err(Finding::fail)
    }
}

impl Drop for Member<'_> {
    fn drop(&mut self) {
        let _ = self.detach();
    }
}

fn ready<'a>(plan: &Plan<'a>, side: usize) -> Probed<End<'a>> {
    let end = plan.end(side)?;
    end.advance(&WAY_UP[1..]).map(|()| end)
}

pub(super) fn attach(context: &ProbeContext) -> Probed {
    let claim =
        "only UD attached, one detach undid it, and an attached queue pair was not destroyed";
    in_modes(context, classic(&[Ud]), claim, |plan, sweep| {
        needs_multicast(&plan)?;
        let lid =
            if context.port.attributes.link_kind == LinkKind::InfiniBand { SOME_LID } else { 0 };
        let [group, other] = two_groups(context);
        let member = Member { end: ready(&plan, NEAR)?, group, lid };
        let qp = &member.end.qp;
        for times in [1, 2] {
            sweep.case(format_args!("attached {times} times"), |_| {
                (0..times).try_for_each(|_| member.attach())?;
                let harm = Finding::fail("an attached queue pair was destroyed");
                context.must_not_destroy(qp, Part::Qp, harm);
                require!(qp.detach_from(other, lid).is_err(), "it was detached from another group");
                member.detach()?;
                require!(qp.detach_from(group, lid).is_err(), "it was detached twice");
                Ok(())
            })?;
        }
        sweep.case("an address that is not a group's", |_| {
            let unicast = Member { end: ready(&plan, NEAR)?, group: context.source_gid(), lid };
            require!(unicast.attach().is_err(), "it was attached");
            Ok(())
        })?;
        sweep.case("an RC queue pair", |_| {
            let reliable = Plan { mode: Mode { transport: Rc, ..plan.mode }, ..plan.clone() };
            let wrong = Member { end: reliable.end(NEAR)?, group, lid };
            require!(wrong.attach().is_err(), "it was attached");
            Ok(())
        })
    })
}

/// Sends one datagram to the sender's group, and gives how many copies each member got. Each has
/// receives for two, and all are taken away afterwards.
fn copies(sender: &End<'_>, members: &[Member<'_>], patience: Duration) -> Probed<Vec<usize>> {
    let (message, payload) = (Message::new(SEND, 100), sender.arena.noise(100));
    let stage =
        |end| [(); 2].map(|()| Transfer::carrying(sender, end, message.clone(), payload.clone()));
    let receives: Vec<_> = members.iter().map(|member| stage(&member.end)).collect();
    receives.iter().flatten().try_for_each(Transfer::post_receive)?;
    let mut work = receives[0][0].work();
    work.datagram = work.datagram.map(|(handle, _)| (handle, MULTICAST_QP));
    sender.post(&[work])?;
    receives[0][0].completes()?;
    members[0].end.received.has_entry(patience)?;
    sender.sent.stay_empty(2 * SETTLE)?;
    let mut counts = Vec::new();
    for (member, own) in members.iter().zip(&receives) {
        let mut count = 0;
        while let Some(entry) = member.end.received.next(Duration::ZERO)? {
            let transfer = &own[count.min(1)];
            transfer.is_announced_by(&entry).and_then(|()| transfer.has_landed())?;
            count += 1;
        }
        counts.push(count);
        member.end.advance(&WAY_UP)?;
    }
    Ok(counts)
}

pub(super) fn delivery(context: &ProbeContext) -> Probed {
    let claim = "each attached queue pair got one copy, and no other got any";
    in_modes(context, both(&[Ud]), claim, |plan, sweep| {
        needs_multicast(&plan)?;
        let [group, other] = two_groups(context);
        let joined = context.far().join(group)?;
        let _own = context.has_peer().then(|| context.join(group)).transpose()?;
        let (mut sender, lid) = (ready(&plan, NEAR)?, joined.lid());
        sender.set(Attribute::PeerLid, lid.into());
        sender.values.borrow_mut().route_to(context.gid(), group);
        // No router passes it on, and without a second port it need not leave the host.
        sender.set(Attribute::HopLimit, context.has_peer().into());
        sender.handle = Some(sender.values.borrow().address_handle(&context.domain)?);
        let member = |group| Ok(Member { end: ready(&plan, FAR)?, group, lid });
        let members = [group, group, other].map(member).into_iter().collect::<Probed<Vec<_>>>()?;
        members.iter().try_for_each(Member::attach)?;
        if copies(&sender, &members, FIRST_DELIVERY)?.iter().all(|&count| count == 0) {
            return Err(Finding::skip("the fabric delivered no multicast to this port"));
        }
        let check = |expected: [usize; 3]| {
            let found = copies(&sender, &members, context.grace())?;
            let is_short = found.iter().zip(expected).all(|(&found, expected)| found <= expected);
            plan.bench.has_lost_a_message.set(is_short && found != expected);
            require!(found == expected, "they got {found:?} copies; expected {expected:?}");
            Ok(())
        };
        sweep.case("two members, and one of another group", |_| check([1, 1, 0]))?;
        sweep.case("the second attached twice", |_| members[1].attach().and(check([1, 1, 0])))?;
        sweep.case("the second detached", |_| members[1].detach().and(check([1, 0, 0])))
    })
}
