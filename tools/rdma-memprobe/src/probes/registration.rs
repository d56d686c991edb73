//! What `ibv_reg_mr` must refuse: ibv_reg_mr(3), and the kernel's `ib_check_mr_access` and
//! `ib_umem_get`.

use std::rc::Rc;

use common::probe::{Finding, ProbeContext, Probed};
use common::require;
use common::verbs::AccessFlags;

use super::access::{combinations, is_valid};
use crate::arena::{Arena, page};
use crate::edges::{check_all, inside};
use crate::tester::Tester;
use crate::way::{Role, SOURCES};

fn must_refuse(
    tester: &Tester<'_>,
    arena: &Rc<Arena>,
    range: (usize, usize),
    flags: AccessFlags,
) -> Probed<()> {
    let is_refused = arena.register(&tester.domain(), range, None, flags).is_err();
    require!(is_refused, "ibv_reg_mr succeeded; expected a refusal");
    Ok(())
}

pub(super) fn flags(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let arena = Arena::new(1)?;
    let has_windows = !context.port.device.window_types()?.is_empty();
    let claimed =
        if has_windows { tester.all_flags | AccessFlags::MW_BIND } else { tester.all_flags };
    let every = AccessFlags::LOCAL_WRITE
        | AccessFlags::REMOTE_WRITE
        | AccessFlags::REMOTE_READ
        | AccessFlags::REMOTE_ATOMIC
        | AccessFlags::MW_BIND;
    // A device that does not know an optional flag must ignore it.
    let optional = AccessFlags::RELAXED_ORDERING;
    let cases = combinations(every | optional)
        .filter(|&flags| !is_valid(flags) || (claimed | optional).has(flags));
    tester.each(cases, |tester, flags| match is_valid(flags) {
        true => tester.register(&arena, (0, page()), flags).map(drop),
        false => must_refuse(tester, &arena, (0, page()), flags),
    })?;
    tester.finish(
        "remote writes and atomics needed LOCAL_WRITE, and the other combinations registered",
    )
}

pub(super) fn range(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let (arena, page, flags) = (Arena::new(3)?, page(), AccessFlags::LOCAL_WRITE);
    let to_the_top = (arena.pages.address() as usize + page).wrapping_neg();
    for len in [to_the_top, to_the_top + page, usize::MAX - page + 1, usize::MAX] {
        tester.case(format_args!("a length of {len:#x}"), |tester| {
            must_refuse(tester, &arena, (0, len), flags)
        })?;
    }
    for (name, range, is_mapped) in [
        ("the page before a hole", (0, page), true),
        ("the page after a hole", (2 * page, page), true),
        ("a page that is not mapped", (page, page), false),
        ("a range whose last byte is not mapped", (0, page + 1), false),
        ("a range whose first byte is not mapped", (2 * page - 1, page), false),
        ("a range with a hole in the middle", (0, 3 * page), false),
    ] {
        tester.case(name, |tester| {
            // The hole is open no longer than it must be, since the library may map something
            // there.
            arena.pages.unmap(2)?;
            let outcome = match is_mapped {
                true => tester.register(&arena, range, flags).map(drop),
                false => must_refuse(tester, &arena, range, flags),
            };
            arena.pages.replace(2)?;
            outcome
        })?;
    }
    tester.finish("only ranges that are mapped throughout, and do not wrap, were registered")
}

pub(super) fn read_only(context: &ProbeContext) -> Probed {
    let mut tester = Tester::new(context)?;
    let (arena, page) = (Arena::new(3)?, page());
    arena.pages.protect(2)?;
    let ranges = [
        ("a read-only page", (page, page)),
        ("a read-only last byte", (0, page + 1)),
        ("a read-only first byte", (2 * page - 1, page)),
        ("a read-only page in the middle", (0, 3 * page)),
    ];
    let writable =
        combinations(tester.all_flags).filter(|flags| flags.has(AccessFlags::LOCAL_WRITE));
    tester.each(writable, |tester, flags| {
        ranges.iter().try_for_each(|&(name, range)| {
            tester.case(name, |tester| must_refuse(tester, &arena, range, flags))
        })
    })?;
    let readable = tester.all_flags
        - AccessFlags::LOCAL_WRITE
        - AccessFlags::REMOTE_WRITE
        - AccessFlags::REMOTE_ATOMIC;
    tester.case("a read-only page, registered for reading", |tester| {
        let registered = arena.register(&tester.domain(), (page, page), None, readable);
        let (_region, grant) = registered.map_err(Finding::note)?;
        tester.each_way(&[&[Role::Read], SOURCES].concat(), |tester, way| {
            check_all(tester, way, &inside(way, &grant))
        })
    })?;
    tester.finish("read-only pages could be registered for reading, and not for writing")
}
