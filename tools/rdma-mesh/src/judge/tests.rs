//! Faults planted at random in made-up clusters are named, and nothing else is.

use std::collections::BTreeSet;

use common::blame::{BAD_DATA, Criteria, Health, Ledger, Obstacle};
use common::record::Record;

use super::{Report, Run};

fn ledger() -> Ledger {
    Ledger::new(Criteria::new("gbps", true))
}

fn flow(from: usize, to: usize, rail: usize, attempt: u8, result: Result<f64, String>) -> Record {
    let record = Record::default().with("from", format!("n{from}")).with("to", format!("n{to}"));
    let record =
        record.with("from_device", format!("d{rail}")).with("to_device", format!("d{rail}"));
    record.with("try", attempt).with("gbps", result.clone().ok()).with("detail", result.err())
}

fn all_pairs(hosts: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..hosts)
        .flat_map(move |from| (0..hosts).filter(move |&to| to != from).map(move |to| (from, to)))
}

fn findings(ledger: &mut Ledger, verdict: &str) -> BTreeSet<String> {
    let name = |record: Record| {
        let mut hosts = ["host", "peer"].map(|column| record.get(column).to_string());
        hosts.sort();
        format!("{} {} {} {}", hosts[1], hosts[0], record.get("device"), record.get("dir"))
    };
    Report::new(ledger, &Run::default())
        .records()
        .filter(|record| record.get("verdict").to_string() == verdict)
        .map(name)
        .collect()
}

#[test]
fn planted_faults_are_named_whatever_the_size_noise_and_order() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (hosts, rails) = (random.usize(9..24), random.usize(1..4));
        let mut places: Vec<_> = (0..hosts).collect();
        random.shuffle(&mut places);
        let [slow, sender, receiver, dead, one, other] = places[..6].try_into().unwrap();
        let bad: [_; 4] = std::array::from_fn(|_| random.usize(..rails));
        let mut records = Vec::new();
        for (rail, (from, to)) in
            (0..rails).flat_map(|rail| all_pairs(hosts).map(move |pair| (rail, pair)))
        {
            let has = |host| from == host || to == host;
            let faults = [has(slow), from == sender, to == receiver, has(one) && has(other)];
            let is_slow = faults.iter().zip(bad).any(|(fault, bad)| *fault && bad == rail);
            let share = if is_slow { 0.7 * random.f64() } else { 0.95 + 0.1 * random.f64() };
            let lost = Obstacle::Host.prefix(&format!("n{dead}"), "") + "no answer";
            let result = if has(dead) { Err(lost) } else { Ok(share * [400.0, 25.0, 100.0][rail]) };
            records.push(flow(from, to, rail, 1, result));
        }
        random.shuffle(&mut records);
        let mut ledger = ledger();
        records.iter().for_each(|record| ledger.add(record).unwrap());
        let (one, other) = (format!("n{one}"), format!("n{other}"));
        let expected = [
            format!("n{slow} - d{} both", bad[0]),
            format!("n{sender} - d{} out", bad[1]),
            format!("n{receiver} - d{} in", bad[2]),
            format!("{} {} d{} both", (&one).max(&other), (&one).min(&other), bad[3]),
            format!("n{dead} - - both"),
        ];
        assert_eq!(findings(&mut ledger, "FAIL"), expected.into(), "seed {seed}");
        assert_eq!(findings(&mut ledger, "NOTE").len(), rails - 1, "seed {seed}");
    }
}

#[test]
fn one_slow_host_in_three_is_not_taken_for_the_median() {
    let mut ledger = ledger();
    for (from, to) in all_pairs(3) {
        ledger.add(&flow(from, to, 0, 1, Ok(if from.min(to) == 0 { 10.0 } else { 99.0 }))).unwrap();
    }
    assert_eq!(findings(&mut ledger, "FAIL"), ["n0 - d0 both".to_owned()].into());
}

#[test]
fn a_second_try_excuses_anything_but_bad_data() {
    let mut ledger = ledger();
    for (from, to) in all_pairs(6) {
        let result = match (from, to) {
            (0, 1) => Err("stalled".into()),
            (2, 3) => Err(format!("{BAD_DATA}byte 7")),
            (4, _) => Ok(1.0),
            _ => Ok(99.0),
        };
        ledger.add(&flow(from, to, 0, 1, result)).unwrap();
    }
    ledger.add(&flow(2, 3, 0, 2, Ok(99.0))).unwrap();
    let due = |ledger: &mut Ledger| {
        let mut flows = ledger.judge().suspects.into_iter().flat_map(|it| it.to_confirm);
        flows.find(|flow| flow.last_try == 1 && flow.health != Health::Corrupt)
    };
    while let Some(again) = due(&mut ledger) {
        let [from, to] = ledger.samples.hosts_of(again.ports);
        ledger.add(&flow(from, to, 0, 2, Ok(99.0))).unwrap();
    }
    assert_eq!(findings(&mut ledger, "FAIL"), ["n3 n2 d0 out".to_owned()].into());
    assert_eq!(findings(&mut ledger, "NOTE").len(), 1 + 5);
}

#[test]
fn the_reason_is_that_of_the_try_that_the_flow_is_judged_by() {
    let (missed, failed) = ((Some(99.0), "under its bound"), (None, "stalled"));
    for tries in [[missed, failed], [failed, missed]] {
        let mut ledger = ledger();
        for (from, to) in all_pairs(4).filter(|&pair| pair != (0, 1)) {
            ledger.add(&flow(from, to, 0, 1, Ok(99.0))).unwrap();
        }
        for (attempt, (gbps, reason)) in (1u8..).zip(tries) {
            let record = Record::default().with("from", "n0").with("to", "n1");
            let record = record.with("from_device", "d0").with("to_device", "d0");
            let record = record.with("try", attempt).with("gbps", gbps);
            ledger.add(&record.with("verdict", "FAIL").with("detail", reason)).unwrap();
        }
        let reasons = ledger.judge().suspects.into_iter().map(|suspect| suspect.reason);
        assert_eq!(Vec::from_iter(reasons), ["under its bound"], "{tries:?}");
    }
}

/// A run numbers its ports as the hosts were listed, and saved records as they first appear.
#[test]
fn equal_figures_give_the_same_words_however_the_ports_are_numbered() {
    for seed in 0..500 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (hosts, rails) = (random.usize(3..10), random.usize(1..3));
        let bad_below = random.usize(..hosts);
        let is_bad = |from: usize, to: usize| match seed % 4 {
            0 => from == bad_below || to == bad_below,
            1 => (from < bad_below) != (to < bad_below),
            2 => (from * 7 + to * 3) % 5 == 0,
            _ => from < bad_below || to < bad_below,
        };
        let mut records = Vec::new();
        for rail in 0..rails {
            for (from, to) in all_pairs(hosts) {
                let trouble = if seed % 8 < 4 { Ok(10.0) } else { Err(format!("{from} to {to}")) };
                let result = if is_bad(from, to) { trouble } else { Ok(100.0) };
                records.push(flow(from, to, rail, 1, result));
            }
        }
        let mut ports: Vec<_> = (0..hosts * rails).map(|at| (at / rails, at % rails)).collect();
        let mut words = || {
            let mut ledger = ledger();
            for (host, rail) in &ports {
                ledger.port(&format!("n{host}"), &format!("d{rail}")).unwrap();
            }
            random.shuffle(&mut ports);
            records.iter().for_each(|record| ledger.add(record).unwrap());
            let report = Report::new(&mut ledger, &Run::default());
            report.records().map(|record| format!("{record:?}")).collect::<BTreeSet<_>>()
        };
        assert_eq!(words(), words(), "seed {seed}");
    }
}

#[test]
fn a_bad_pair_within_one_host_is_named_from_its_first_device() {
    for numbered in [["d2", "d10"], ["d10", "d2"]] {
        let mut ledger = ledger();
        for device in numbered {
            ledger.port("n0", device).unwrap();
        }
        let devices = ["d0", "d1", "d2", "d10"];
        for (from, to) in all_pairs(devices.len()) {
            let record = Record::default().with("from", "n0").with("to", "n0");
            let record = record.with("from_device", devices[from]).with("to_device", devices[to]);
            ledger.add(&record.with("gbps", if from.min(to) == 2 { 10.0 } else { 100.0 })).unwrap();
        }
        assert_eq!(findings(&mut ledger, "FAIL"), ["n0 n0 d2 both".to_owned()].into());
    }
}
