//! The verdict on saved records of made-up fabrics: the right cause, and nothing else.

mod burn_in;
mod planted;
mod topology;

use harness::{Host, Outcome};

const HEALTHY: f64 = 392.0;

/// The records of all pairs on 400 Gb/s links. `share` takes two hosts and a rail, each from 1.
fn fabric(hosts: usize, rails: usize, share: impl Fn(usize, usize, usize) -> f64) -> String {
    with_links(hosts, rails, |_, _| 400.0, share)
}

/// `link` takes a host and a rail.
fn with_links(
    hosts: usize,
    rails: usize,
    link: impl Fn(usize, usize) -> f64,
    share: impl Fn(usize, usize, usize) -> f64,
) -> String {
    let mut text = "#from from_device to to_device op gbps link_pct retransmits\n".to_owned();
    for (from, to) in (1..=hosts).flat_map(|from| (1..=hosts).map(move |to| (from, to))) {
        for rail in (1..=rails).filter(|_| from != to) {
            let percent = share(from, to, rail) * HEALTHY / 4.0;
            let gbps = percent / 100.0 * link(from, rail).min(link(to, rail));
            text += &format!(
                "n{from:02} d{rail}:1 n{to:02} d{rail}:1 write {gbps:.2} {percent:.3} 0\n"
            );
        }
    }
    text
}

fn half_if(is_slow: bool) -> f64 {
    if is_slow { 0.5 } else { 1.0 }
}

fn judge_on(host: &Host, options: &str, records: &str) -> Outcome {
    host.command(format!("rdma-mesh --suspects --format json {options}")).input(records).run()
}

/// Each record's verdict, kind, names and direction. The status must follow from them.
#[track_caller]
pub(crate) fn causes(judged: &Outcome) -> Vec<String> {
    let columns = ["verdict", "kind", "host", "device", "peer", "switch", "dir"];
    let mut causes = Vec::new();
    for record in judged.records() {
        let words = columns.map(|column| record.text(column));
        causes.push(words.into_iter().filter(|&word| word != "-").collect::<Vec<_>>().join(" "));
    }
    judged.exits(causes.iter().any(|cause| cause.starts_with("FAIL")).into());
    causes
}

#[track_caller]
fn verdict(options: &str, records: &str) -> Vec<String> {
    causes(&judge_on(&Host::plain(), options, records))
}

const NOTHING: [&str; 0] = [];

#[test]
fn failed_uplinks_are_a_cut_on_each_rail() {
    let halves = fabric(16, 2, |from, to, _| half_if((from <= 8) != (to <= 8)));
    let expected = ["FAIL cut n[01-08] d1:1 n[09-16] both", "FAIL cut n[01-08] d2:1 n[09-16] both"];
    assert_eq!(verdict("", &halves), expected);
    assert_eq!(verdict("--min gbps=380", &halves), expected);
    let is_on_leaf = |host| host % 4 == 2;
    let leaf = fabric(32, 1, |from, to, _| half_if(is_on_leaf(from) && !is_on_leaf(to)));
    let [cut] = &verdict("", &leaf)[..] else { panic!("one cause") };
    assert!(cut.starts_with("FAIL cut n[02,06,10,14,18,22,26,30] d1:1 n[01,03-05,"), "{cut}");
    assert!(cut.ends_with(" out"), "{cut}");
    let smallest = fabric(4, 1, |from, to, _| half_if(from % 2 != to % 2));
    assert_eq!(verdict("", &smallest), ["FAIL cut n[01,03] d1:1 n[02,04] both"]);
}

#[test]
fn a_cut_holds_although_some_flows_had_the_uplinks_to_themselves() {
    let records =
        fabric(32, 1, |from, to, _| half_if((from <= 8) != (to <= 8) && (from + to) % 5 != 0));
    assert_eq!(verdict("", &records), ["FAIL cut n[01-08] d1:1 n[09-32] both"]);
}

#[test]
fn a_rail_below_its_equals_fails_and_a_slower_link_does_not() {
    let slow_rail = fabric(16, 8, |_, _, rail| half_if(rail == 3));
    assert_eq!(verdict("", &slow_rail), ["FAIL rail d3:1 both"]);
    assert_eq!(verdict("--min link_pct=90", &slow_rail), ["FAIL rail d3:1 both"]);
    let link = |_, rail| if rail == 3 { 100.0 } else { 400.0 };
    assert_eq!(verdict("", &with_links(16, 8, link, |_, _, _| 1.0)), NOTHING);
    let both = with_links(16, 8, link, |_, _, rail| half_if(rail == 3));
    assert_eq!(verdict("", &both), ["FAIL rail d3:1 both"]);
}

#[test]
fn most_of_the_ports_may_be_the_bad_ones() {
    let found = verdict("", &fabric(16, 1, |from, to, _| half_if(from.min(to) <= 10)));
    assert_eq!(found, Vec::from_iter((1..=10).map(|n| format!("FAIL port n{n:02} d1:1 both"))));
    let found = verdict("", &fabric(16, 4, |from, to, _| half_if(from.min(to) <= 13)));
    assert_eq!(found, Vec::from_iter((1..=13).map(|n| format!("FAIL host n{n:02} both"))));
}

#[test]
fn only_a_bound_on_a_speed_replaces_the_comparison() {
    let records = fabric(16, 1, |from, to, _| if from == 5 || to == 5 { 0.3 } else { 1.0 });
    for options in ["--max retransmits=0", "--max retransmits=0 --tolerance 60"] {
        assert_eq!(verdict(options, &records), ["FAIL port n05 d1:1 both"]);
    }
    assert_eq!(verdict("--min gbps=100", &records), NOTHING);
    let expected = ["FAIL rail d1:1 both", "FAIL port n05 d1:1 both"];
    assert_eq!(verdict("--min retransmits=1", &records), expected);
}

#[test]
fn a_link_that_trained_down_is_no_design_but_a_group_of_them_is() {
    let with_slow = |last: usize| {
        with_links(16, 1, move |host, _| 400.0 * half_if(host <= last), |_, _, _| 1.0)
    };
    let judged = judge_on(&Host::plain(), "", &with_slow(1));
    assert_eq!(causes(judged.prints("its link is 200 Gb/s")), ["FAIL port n01 d1:1 both"]);
    let judged = judge_on(&Host::plain(), "", &with_slow(6));
    assert_eq!(causes(judged.says("links of 200 and 400 Gb/s")), NOTHING);
}

#[test]
fn luck_sets_no_standard_and_a_fault_that_all_share_is_a_note() {
    let lucky = fabric(16, 2, |from, to, _| half_if(from + to != 3));
    let judged = judge_on(&Host::plain(), "", &lucky);
    assert_eq!(causes(judged.prints("far below line rate")), ["NOTE rail both"]);
}

#[test]
fn a_port_or_a_pair_that_is_worse_than_its_host_or_cut_is_named_too() {
    let records = fabric(16, 3, |from, to, rail| match () {
        _ if (from == 2 || to == 2) && rail == 1 => 0.1,
        _ if (from, to, rail) == (5, 12, 3) => 0.1,
        _ => half_if(from == 2 || to == 2) * half_if(rail == 3 && (from <= 8) != (to <= 8)),
    });
    let expected = [
        "FAIL host n02 both",
        "FAIL cut n[01-08] d3:1 n[09-16] both",
        "FAIL port n02 d1:1 both",
        "FAIL pair n05 d3:1 n12 out",
    ];
    assert_eq!(verdict("", &records), expected);
}

#[test]
fn a_longer_path_is_no_slow_latency_but_most_hosts_being_slow_is() {
    let latencies = |time: fn(usize, usize) -> f64| {
        let text = fabric(16, 1, |from, to, _| time(from, to) / HEALTHY);
        text.replace("gbps link_pct", "p50_us stdev_us")
    };
    let leaves = latencies(|from, to| if (from - 1) / 4 == (to - 1) / 4 { 1.0 } else { 1.7 });
    assert_eq!(verdict("", &leaves), NOTHING);
    assert_eq!(
        verdict("", &latencies(|from, to| if from.min(to) <= 10 { 3.0 } else { 1.0 })).len(),
        10
    );
}

#[test]
fn devices_with_other_names_stay_on_their_rails() {
    let records = fabric(8, 2, |from, to, rail| half_if(rail == 2 && (from == 3 || to == 3)));
    let renamed = records.replace("n03 d2:1", "n03 d7:1").replace("n03 d1:1", "n03 d2:1");
    assert_eq!(verdict("", &renamed), ["FAIL port n03 d7:1 both"]);
}

#[test]
fn the_summary_says_what_is_covered_and_what_to_run_next() {
    let records = fabric(8, 2, |from, to, rail| match rail {
        1 => half_if(from == 3),
        _ => half_if((from <= 3) != (to <= 3)),
    });
    let some: Vec<_> = records.lines().filter(|line| !line.starts_with("n08 d1:1 n07")).collect();
    judge_on(&Host::plain(), "", &some.join("\n"))
        .exits(1)
        .says("covered: 111 of the 112 flows that the hosts can have on 2 rails (d1:1, d2:1)")
        .says("not covered: the other 1 flows; flows between unlike rails")
        .says("next, for n03 d1:1: rdma-mesh --hosts n03 -d d1:1 -- rdma-ports --check\n")
        .says("--hosts 'n[01-03]' --hosts 'n[04-06]' -d d2:1 --pattern bisection --min gbps=333.2 -- rdma-writebw\n");
}

#[test]
fn the_heat_map_shows_a_cut_as_blocks_and_names_a_slow_rail() {
    let records = fabric(
        6,
        2,
        |from, to, rail| if rail == 1 { half_if(from % 2 != to % 2) * 0.999 } else { 0.4 },
    );
    let chart = Host::plain().command("rdma-plot --ascii --width 80").input(records.as_str()).run();
    let rows = chart.ok().stdout.lines().filter(|line| line.starts_with("n0"));
    let rows: Vec<String> = rows.map(|row| row[..3].to_owned()).collect();
    assert_eq!(rows, ["n01", "n03", "n05", "n02", "n04", "n06"]);
    chart.prints("\n< rail d2:1: 156.8\n< cut d1:1 n[01,03,05] | n[02,04,06]: ");
    assert_eq!(chart.stdout.matches("\n< ").count(), 2);
    Host::plain()
        .command("rdma-plot --svg")
        .input(records)
        .run()
        .ok()
        .prints("cut d1:1 n[01,03,05]");
}
