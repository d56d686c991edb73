//! Every access flag against every operation: ibv_reg_mr(3) for regions, and ibv_modify_qp(3) for
//! queue pairs.

use common::probe::{Finding, ProbeContext, Probed};
use common::verbs::{AccessFlags, Attribute, QpState};

use crate::arena::{Arena, Grant, Piece, page};
use crate::tester::Tester;
use crate::way::{EVERY, REMOTE, Role, Way};

/// Every subset of `all`, the smallest first.
pub(super) fn combinations(all: AccessFlags) -> impl Iterator<Item = AccessFlags> {
    let next = move |last: &u32| (*last != all.0).then(|| last.wrapping_sub(all.0) & all.0);
    std::iter::successors(Some(0), next).map(AccessFlags)
}

/// Whether a region may have them.
pub(super) fn is_valid(flags: AccessFlags) -> bool {
    let writes = flags.has(AccessFlags::REMOTE_WRITE) || flags.has(AccessFlags::REMOTE_ATOMIC);
    !writes || flags.has(AccessFlags::LOCAL_WRITE)
}

/// On iWARP the answer to a READ is a WRITE, so a device may ask REMOTE_WRITE of the sink.
pub(super) fn is_free_choice(context: &ProbeContext, way: Way, flags: AccessFlags) -> bool {
    context.is_iwarp()
        && way.role == Role::ReadSink
        && flags.has(way.needs())
        && !flags.has(AccessFlags::REMOTE_WRITE)
}

pub(super) fn of_region(context: &ProbeContext, roles: &[Role]) -> Probed {
    let mut tester = Tester::new(context)?;
    let (arena, all) = (Arena::new(1)?, tester.all_flags);
    let has_windows = !context.port.device.window_types()?.is_empty();
    // These two flags give no rights of their own.
    let idle = AccessFlags::RELAXED_ORDERING
        | if has_windows { AccessFlags::MW_BIND } else { AccessFlags::NONE };
    tester.each_way(roles, |tester, way| {
        let (_open_region, open) = tester.register(&arena, (0, page() / 2), all)?;
        let cases = combinations(all).chain([way.all_but_needed(all) | idle]);
        let cases = cases.filter(|&flags| is_valid(flags) && !is_free_choice(context, way, flags));
        for flags in cases {
            tester.case(format_args!("a region with {flags}"), |tester| {
                let (_region, grant) = tester.register(&arena, (page() / 2, page() / 2), flags)?;
                // The rights of the request before must not carry over.
                tester.expect(way, &[open.sample(way)])?;
                tester.expect(way, &[grant.sample(way)])
            })?;
        }
        Ok(())
    })?;
    tester.finish("each operation went through exactly if the region had its flag")
}

fn ways_with_flags(tester: &Tester<'_>, roles: &[Role]) -> Probed<Vec<Way>> {
    tester.rc_ways(roles, "a queue pair's access")?;
    if tester.context.is_iwarp() {
        return Err(Finding::skip("on iWARP, rdma_cm sets a queue pair's access"));
    }
    Ok(tester.ways(roles))
}

fn through(flags: AccessFlags, way: Way, grant: &Grant) -> Piece {
    let is_barred = way.is_remote() && !flags.has(way.needs());
    if is_barred { grant.sample(way).barred() } else { grant.sample(way) }
}

pub(super) fn of_queue_pair(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let (_region, grant) = tester.new_region(tester.all_flags)?;
    let (ways, remote) =
        (ways_with_flags(&tester, EVERY)?, tester.all_flags - AccessFlags::LOCAL_WRITE);
    for flags in combinations(remote) {
        tester.ends[0].qp_flags = flags;
        tester.swap_link(None);
        // The flags limit only what the other end asks for.
        let ways = ways.iter().copied().filter(|way| way.is_remote() || flags == AccessFlags::NONE);
        tester.case(format_args!("a queue pair with {flags}"), |tester| {
            tester.each(ways, |tester, way| tester.expect(way, &[through(flags, way, &grant)]))
        })?;
    }
    tester.finish("each remote operation went through exactly if the queue pair had its flag")
}

pub(super) fn changed(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let (_region, grant) = tester.new_region(tester.all_flags)?;
    let remote = tester.all_flags - AccessFlags::LOCAL_WRITE;
    tester.each(ways_with_flags(&tester, REMOTE)?, |tester, way| {
        let less = remote - way.needs();
        for (name, from, to) in [("given", less, remote), ("taken away", remote, less)] {
            tester.case(format_args!("{} {name} in RTS", way.needs()), |tester| {
                tester.ends[0].qp_flags = from;
                tester.swap_link(None);
                if from == remote {
                    tester.expect(way, &[grant.sample(way)])?;
                }
                let mut values = context.attributes();
                values.set(Attribute::Access, to.0);
                let changed =
                    tester.link(way)?.own.change(Some(QpState::RTS), &[Attribute::Access], &values);
                changed.map_err(Finding::note)?;
                tester.expect(way, &[through(to, way, &grant)])
            })?;
        }
        Ok(())
    })?;
    tester.finish("a change of a queue pair's flags held from the next request")
}
