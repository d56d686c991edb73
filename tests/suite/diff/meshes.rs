//! A mesh's changes are told by port, and by flow only where no port explains them.

use std::fmt::Write;

use super::statistics::normal;
use super::{diff, results};

/// All pairs of hosts. A flow without a figure has failed.
pub(super) fn mesh(hosts: u32, mut gbps: impl FnMut(u32, u32) -> Option<f64>) -> String {
    let mut text = "#from from_device to to_device try verdict op bytes gbps detail\n".to_owned();
    for (from, to) in (1..=hosts).flat_map(|from| (1..=hosts).map(move |to| (from, to))) {
        let sound = |gbps| format!("PASS write 64 {gbps:.3} -");
        let result = gbps(from, to).map_or("FAIL - - - it timed out".into(), sound);
        if from != to {
            writeln!(text, "n{from} a:1 n{to} a:1 1 {result}").unwrap();
        }
    }
    text
}

#[test]
fn a_bad_port_has_one_line_and_so_has_a_bad_pair() {
    let mut random = fastrand::Rng::with_seed(0);
    let mut run = |hosts, share: fn(u32, u32) -> Option<f64>| {
        mesh(hosts, |from, to| Some(share(from, to)? * (400.0 + 4.0 * normal(&mut random))))
    };
    let sound = run(12, |_, _| Some(1.0));
    let dead = run(12, |from, _| (from != 5).then_some(1.0));
    let slow_sender = run(12, |from, _| Some(if from == 3 { 0.9 } else { 1.0 }));
    let slow_receiver = run(12, |_, to| Some(if to == 4 { 0.9 } else { 1.0 }));
    let slow_pair = run(12, |from, to| Some(if (from, to) == (1, 2) { 0.5 } else { 1.0 }));
    for (before, after, status, expected) in [
        (&sound, run(12, |_, _| Some(1.0)), 0, ""),
        (&sound, slow_sender, 1, "from=n3,a:1,write,bytes=64 gbps worse"),
        (&sound, slow_receiver, 1, "to=n4,a:1,write,bytes=64 gbps worse"),
        (&sound, slow_pair, 1, "from=n1,a:1,to=n2,a:1,write,bytes=64 gbps worse"),
        (&sound, dead.clone(), 1, "from=n5,a:1 verdict worse"),
        (&dead, dead.clone(), 0, "from=n5,a:1 verdict known"),
        (&dead, sound.clone(), 0, "from=n5,a:1 verdict mended"),
        (
            &sound,
            run(11, |_, _| Some(1.0)),
            1,
            "from=n12,a:1 verdict gone; to=n12,a:1 verdict gone",
        ),
    ] {
        let mut found = results(diff("", before, &after).exits(status));
        found.retain(|line| !line.ends_with(" same"));
        assert_eq!(found.join("; "), expected);
    }
}

#[test]
fn a_mesh_that_is_slower_throughout_is_worse_at_every_port() {
    let outcome = diff("", &mesh(8, |_, _| Some(400.0)), &mesh(8, |_, _| Some(370.0)));
    assert_eq!(outcome.exits(1).says("16 worse").records().len(), 16);
    diff("", &mesh(8, |_, _| Some(400.0)), &mesh(8, |_, _| None)).exits(1).says("16 worse");
}
