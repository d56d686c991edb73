//! Only a live region's own key reaches it: ibv_reg_mr(3), and the InfiniBand specification's
//! checks on a key.

use common::probe::{Finding, ProbeContext, Probed};
use common::verbs::Transport;

use crate::arena::{Arena, Piece, page};
use crate::attempt::Extra;
use crate::tester::{PAGES, Tester};
use crate::way::{LOCAL, RECEIVES, Role, Way};

/// Both ends of the low byte, which many devices keep apart, and of the index above it.
const TELLING_BITS: [u32; 5] = [0, 7, 8, 23, 31];
/// EFA's descriptors have room for no more of an lkey.
const EFA_LKEY_BITS: u32 = 24;

/// The bits of a key that are flipped: on the first way all, and on the others a few.
fn bits(context: &ProbeContext, way: Way, is_first: bool) -> impl Iterator<Item = u32> {
    let is_short = !way.is_remote() && context.port.device.reliable_transport() == Transport::Srd;
    let width = if is_short { EFA_LKEY_BITS } else { u32::BITS };
    let telling = &TELLING_BITS[..if way.is_main() { TELLING_BITS.len() } else { 1 }];
    (0..width).filter(move |bit| is_first || telling.contains(bit))
}

pub(super) fn wrong(context: &ProbeContext, roles: &[Role]) -> Probed {
    let mut tester = Tester::new(context)?;
    let (_region, grant) = tester.new_region(tester.all_flags)?;
    let ways = tester.ways(roles);
    tester.each(ways.iter().copied(), |tester, way| {
        let piece = grant.sample(way);
        let key = piece.entry.key;
        let flipped = bits(context, way, way == ways[0])
            .map(|bit| (format!("bit {bit} of the key flipped"), key ^ 1 << bit));
        // Devices give meanings of their own to some constant lkeys.
        let constant = [0, u32::MAX].map(|key| (format!("a key of {key:#x}"), key));
        let constant = constant.into_iter().filter(|_| way.is_remote() && way.is_main());
        for (name, wrong) in flipped.chain(constant) {
            // A device may take a region's lkey for its rkey, as most give the same number to both.
            let is_twin = wrong == grant.keys.0 || wrong == grant.keys.1;
            let wrong = if is_twin { wrong ^ 2 } else { wrong };
            tester.case(name, |tester| {
                tester.expect(way, std::slice::from_ref(&piece))?;
                tester.expect(way, &[piece.with_key(wrong)])
            })?;
        }
        Ok(())
    })?;
    tester.finish("the right key worked, and a wrong one straight after it was refused")
}

/// The longest list that a request of this way can have.
fn most_entries(tester: &Tester<'_>, way: Way) -> usize {
    let (limits, most) = (tester.context.port.device.limits, tester.ends[0].most_entries());
    let most = match way.role {
        _ if way.is_atomic() => 1,
        Role::ReadSink => most.min(limits.read_sges),
        Role::SharedReceive => most.min(limits.srq_sges),
        Role::Receive if way.transport == Transport::Ud => most - 1,
        _ => most,
    };
    most as usize
}

/// Each entry of a list has its own key, rights and bounds.
pub(super) fn lists(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let (arena, all) = (Arena::new(PAGES)?, tester.all_flags);
    let ways: Vec<_> = tester
        .ways(LOCAL)
        .into_iter()
        .filter(|&way| way.is_main() && most_entries(&tester, way) > 1)
        .collect();
    if ways.is_empty() {
        return Err(Finding::skip("the device takes only one entry in a list"));
    }
    // The longer first entry ends exactly with a packet.
    let firsts = [100, context.mtu() as usize];
    tester.each(ways, |tester, way| {
        for first in firsts {
            let ranges = [(2 * page(), first), (0, 70), (page(), 90)];
            let ranges = &ranges[..most_entries(tester, way)];
            let regions = ranges
                .iter()
                .map(|&range| tester.register(&arena, range, all))
                .collect::<Probed<Vec<_>>>()?;
            let list: Vec<_> =
                regions.iter().map(|(_, grant)| grant.piece(way, 0, grant.len as u32)).collect();
            tester.case(
                format_args!("{} entries, the first of {first} bytes", list.len()),
                |tester| {
                    tester.case("each under its own key", |tester| tester.expect(way, &list))?;
                    for (index, (_, grant)) in
                        regions.iter().enumerate().skip(usize::from(first != firsts[0]))
                    {
                        let (_weak_region, weak) =
                            tester.register(&arena, ranges[index], way.all_but_needed(all))?;
                        let (len, other) =
                            (grant.len as u32, &list[(index + list.len() - 1) % list.len()]);
                        for (name, piece) in [
                            ("has a wrong key", list[index].with_key(list[index].entry.key ^ 0x80)),
                            ("has its neighbour's key", list[index].with_key(other.entry.key)),
                            ("ends a byte late", grant.piece(way, 1, len)),
                            ("lacks the right", weak.piece(way, 0, len)),
                        ] {
                            check_list(tester, way, &list, (index, name, piece))?;
                        }
                    }
                    Ok(())
                },
            )?;
        }
        Ok(())
    })?;
    tester.finish("one bad entry, in any place, had its list refused")
}

fn check_list(
    tester: &mut Tester<'_>,
    way: Way,
    list: &[Piece],
    (index, name, bad): (usize, &str, Piece),
) -> Probed<()> {
    if bad.is_allowed() {
        return Ok(());
    }
    let mut list = list.to_vec();
    list[index] = bad;
    tester.case(format_args!("entry {} {name}", index + 1), |tester| tester.expect(way, &list))
}

pub(super) fn stale(context: &ProbeContext, roles: &[Role]) -> Probed {
    let mut tester = Tester::new(context)?;
    let arena = Arena::new(1)?;
    tester.each_way(roles, |tester, way| {
        for (name, is_replaced) in
            [("deregistered", false), ("deregistered and registered again", true)]
        {
            tester.case(name, |tester| {
                let (mut region, grant) = tester.register(&arena, (0, page()), tester.all_flags)?;
                let piece = grant.sample(way);
                tester
                    .expect(way, std::slice::from_ref(&piece))
                    .map_err(|found| found.under("before that"))?;
                region.deregister()?;
                let new = is_replaced
                    .then(|| tester.register(&arena, (0, page()), tester.all_flags))
                    .transpose()?;
                if let Some(new) = new.as_ref().map(|(_, grant)| grant.sample(way)) {
                    tester
                        .expect(way, std::slice::from_ref(&new))
                        .map_err(|found| found.under("the new key"))?;
                    // A device may give the same key again.
                    if new.entry.key == piece.entry.key {
                        return Ok(());
                    }
                }
                tester.expect(way, &[piece.barred()])
            })?;
        }
        Ok(())
    })?;
    tester.finish("a key that had just worked was refused once its region was deregistered")
}

/// A receive's key is checked when its message comes, and not when it is posted.
pub(super) fn stale_once_posted(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    tester.each_way(RECEIVES, |tester, way| {
        let (mut region, grant) = tester.new_region(tester.all_flags)?;
        tester.check("while it is registered", way, &grant.sample(way))?;
        tester.case("deregistered after it was posted", |tester| {
            let mut attempt = tester.prepare(way, &[grant.sample(way).barred()], Extra::Nothing)?;
            let deregistered = region.deregister();
            tester.run(way, &mut attempt)?;
            if let Err(error) = deregistered {
                tester.forget(&attempt);
                return Err(Finding::note(error));
            }
            tester.judge(&attempt)
        })
    })?;
    tester.finish("a receive whose region had gone since it was posted took nothing")
}
