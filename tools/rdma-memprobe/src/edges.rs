//! The cases at the two ends of a region or a window: the last that fit, and the first that do not.

use common::probe::Probed;

use crate::arena::{Grant, Piece};
use crate::tester::Tester;
use crate::way::{WORD, Way};

/// Where the first and the last piece of the shortest length lie.
fn outermost(way: Way, grant: &Grant) -> (i64, i64) {
    let (word, first) = (i64::from(WORD), grant.first_word());
    match way.is_atomic() {
        true => (first, first + (grant.len - first).div_euclid(word) * word - word),
        false => (0, grant.len - i64::from(way.shortest())),
    }
}

/// Its first bytes, its last, and all of it.
pub(crate) fn inside(way: Way, grant: &Grant) -> Vec<Piece> {
    let ((first, last), shortest) = (outermost(way, grant), way.shortest());
    let cases = [(first, shortest), (last, shortest), (0, grant.len as u32)];
    cases.into_iter().filter(|_| first <= last).map(|(at, len)| grant.piece(way, at, len)).collect()
}

/// The shortest pieces that reach past its end and before its start, as little as they can.
pub(crate) fn just_outside(way: Way, grant: &Grant) -> Vec<Piece> {
    let (first, last) = outermost(way, grant);
    let step = if way.is_atomic() { WORD.into() } else { 1 };
    pieces(way, grant, &[(last + step, way.shortest()), (first - step, way.shortest())])
}

/// Those, the pieces that lie across each end, and one that is a byte longer than the whole.
pub(crate) fn outside(way: Way, grant: &Grant) -> Vec<Piece> {
    let across = [(grant.len - 1, 2), (-1, 2), (0, grant.len as u32 + 1)];
    [just_outside(way, grant), pieces(way, grant, &across)].concat()
}

/// Addresses that wrap below 0 are left to a probe of their own.
fn pieces(way: Way, grant: &Grant, cases: &[(i64, u32)]) -> Vec<Piece> {
    let cases = cases.iter().filter(|(at, _)| grant.address.checked_add_signed(*at).is_some());
    cases.map(|&(at, len)| grant.piece(way, at, len)).collect()
}

pub(crate) fn check_all(tester: &mut Tester<'_>, way: Way, pieces: &[Piece]) -> Probed<()> {
    pieces.iter().try_for_each(|piece| tester.check(piece, way, piece))
}

/// What fits works, and on the main ways one step more at either end does not.
pub(crate) fn check_ends(tester: &mut Tester<'_>, way: Way, grant: &Grant) -> Probed<()> {
    check_all(tester, way, &inside(way, grant))?;
    if way.is_main() { check_all(tester, way, &just_outside(way, grant)) } else { Ok(()) }
}
