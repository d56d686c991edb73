//! False alarms and misses over many seeded pairs of runs, and the size of file that it can take.

use std::f64::consts::TAU;
use std::fmt::Write;
use std::fs;

use fastrand::Rng;
use harness::Host;

use super::meshes::mesh;
use super::{diff, results};

pub(super) fn normal(random: &mut Rng) -> f64 {
    (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (TAU * random.f64()).cos()
}

fn sweep(figure: &str, sizes: u32, repeats: u32, mut value: impl FnMut(u32) -> f64) -> String {
    let mut text = format!("#bytes {figure}\n");
    for size in (1..=sizes).flat_map(|size| (0..repeats).map(move |_| size)) {
        writeln!(text, "{size} {:.4}", value(size).max(0.0)).unwrap();
    }
    text
}

/// In how many of the seeded pairs of runs something is called worse. `run` makes those of a side.
fn alarms(pairs: u64, run: impl Fn(&mut Rng, usize) -> String) -> u64 {
    let host = Host::plain();
    for seed in 0..pairs {
        let mut random = Rng::with_seed(seed);
        for side in 0..2 {
            fs::write(host.scratch().join(format!("{seed}.{side}")), run(&mut random, side))
                .unwrap();
        }
    }
    let script = "for run in *.0; do rdma-diff $run ${run%0}1 >/dev/null 2>&1; echo $?; done";
    let statuses = host.shell(script).stdout;
    let count = |status| statuses.lines().filter(|&line| line == status).count() as u64;
    assert_eq!(count("0") + count("1"), pairs);
    count("1")
}

/// The sizes, the repeats, the noise, and whether that has a long tail.
const NOISY: [(u32, u32, f64, bool); 8] = [
    (1, 3, 0.1, false),
    (23, 3, 0.05, false),
    (23, 5, 0.2, true),
    (1, 1, 0.01, false),
    (1, 2, 0.2, false),
    (1, 10, 0.2, true),
    (23, 2, 0.03, false),
    (23, 3, 0.2, true),
];

fn check_false_alarms(pairs: u64, cases: &[(u32, u32, f64, bool)]) {
    for &(sizes, repeats, noise, has_tail) in cases {
        let found = alarms(pairs, |random, _| match has_tail {
            true => sweep("p50_us", sizes, repeats, |_| 2.0 * (noise * normal(random)).exp()),
            false => sweep("gbps", sizes, repeats, |_| 400.0 * (1.0 + noise * normal(random))),
        });
        println!("{sizes} sizes, {repeats} repeats, noise {noise}: {found} of {pairs}");
        assert!(found * 20 < pairs);
    }
}

fn check_losses(pairs: u64, cases: &[(u32, u32)]) {
    for &(sizes, repeats) in cases {
        let found = alarms(pairs, |random, side| {
            let level = |size| if (side, size) == (1, 1) { 360.0 } else { 400.0 };
            sweep("gbps", sizes, repeats, |size| level(size) * (1.0 + 0.01 * normal(random)))
        });
        assert_eq!(found, pairs, "{sizes} sizes, {repeats} repeats");
    }
}

#[test]
fn false_alarms_are_under_one_in_twenty() {
    check_false_alarms(200, &NOISY[..3]);
}

#[test]
fn a_tenth_lost_in_a_hundredth_of_noise_is_always_found() {
    check_losses(100, &[(1, 3), (23, 3)]);
}

#[test]
fn a_loss_that_a_whole_sweep_has_is_found_in_noise_that_would_hide_it_at_one_size() {
    let mut random = Rng::with_seed(1);
    let [before, after] =
        [400.0, 280.0].map(|level| sweep("gbps", 23, 3, |_| level + 30.0 * normal(&mut random)));
    let found = results(diff("", &before, &after).exits(1));
    assert!(found.iter().filter(|line| line.ends_with("worse")).count() > 15, "{found:?}");
}

#[test]
fn a_million_records_are_compared() {
    let host = Host::plain();
    for (file, slow) in [("before", 400.0), ("after", 360.0)] {
        let sizes = sweep("gbps", 500, 1, |size| if size == 77 { slow } else { 400.0 });
        let (header, records) = sizes.split_once('\n').unwrap();
        fs::write(host.scratch().join(file), format!("{header}\n{}", records.repeat(1000)))
            .unwrap();
    }
    let outcome = host.run("rdma-diff --columns +after_samples before after");
    let worse = &outcome.exits(1).says("1 worse, 499 same").records()[76];
    assert_eq!([worse.text("result"), worse.text("after_samples")], ["worse", "1000"]);
}

mod full {
    use super::*;

    #[test]
    #[ignore = "slow: scripts/test --full"]
    fn false_alarms_and_misses_in_every_shape_of_run() {
        check_false_alarms(1000, &NOISY);
        check_losses(500, &[(1, 1), (1, 3), (1, 5), (23, 3)]);
    }

    #[test]
    #[ignore = "slow: scripts/test --full"]
    fn a_mesh_has_few_false_alarms_and_never_misses_a_port() {
        let run = |random: &mut Rng, hosts, noise: f64, slow: u32| {
            mesh(hosts, |from, _| {
                let level = if from == slow { 360.0 } else { 400.0 };
                Some(level * (1.0 + noise * normal(random)))
            })
        };
        for (hosts, noise) in [(4, 0.01), (8, 0.05), (32, 0.01), (32, 0.05)] {
            let found = alarms(200, |random, _| run(random, hosts, noise, 0));
            println!("{hosts} hosts, noise {noise}: {found} of 200");
            assert!(found < 10);
        }
        for hosts in [3, 6, 32] {
            assert_eq!(alarms(100, |random, side| run(random, hosts, 0.01, side as u32)), 100);
        }
    }
}
