//! Sorting and counting for the steps of the judgement. Each use of a generic sort adds some
//! kilobytes to a binary, so the steps share this one.

use std::cmp::Ordering;

/// The numbers below `count`, sorted. Equal ones keep their order.
pub(super) fn sorted(count: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<usize> {
    let mut order: Vec<_> = (0..count).collect();
    order.sort_unstable_by(|&a, &b| compare(a, b).then(a.cmp(&b)));
    order
}

/// The place of the first item that `is_it` accepts. If there is none, `new` is added.
pub(super) fn place<T>(list: &mut Vec<T>, is_it: impl Fn(&T) -> bool, new: T) -> usize {
    list.iter().position(is_it).unwrap_or_else(|| {
        list.push(new);
        list.len() - 1
    })
}
