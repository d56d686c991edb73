//! Sorting, with one copy of the code: each use of the standard sort adds 5 KB to a binary.

use std::cmp::Ordering;

/// A stable sort.
pub(crate) fn sort_by_key<T, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
    let swaps = swaps(items.len(), &|one, other| key(&items[one]).cmp(&key(&items[other])));
    for (place, &other) in swaps.iter().enumerate() {
        items.swap(place, other);
    }
}

/// For each place in turn, the one to swap it with.
fn swaps(len: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<usize> {
    let mut from = Vec::from_iter(0..len);
    from.sort_unstable_by(|&one, &other| compare(one, other).then(one.cmp(&other)));
    for place in 0..len {
        // An item that stood in an earlier place has been swapped out of it.
        while from[place] < place {
            from[place] = from[from[place]];
        }
    }
    from
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_agrees_with_the_standard_stable_sort() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let len = random.usize(..100);
            let mut ours = Vec::from_iter((0..len).map(|index| (random.u8(..20), index)));
            let mut standard = ours.clone();
            super::sort_by_key(&mut ours, |item| item.0);
            standard.sort_by_key(|item| item.0);
            assert_eq!(ours, standard, "seed {seed}");
        }
    }
}
