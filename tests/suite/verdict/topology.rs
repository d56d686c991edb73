//! `--topology` in its three forms, and `--oversubscription`.

use std::fs;

use harness::{Host, Outcome};

use super::{NOTHING, causes, fabric, half_if, judge_on, verdict};

const SLURM: &str = "# rack A\nSwitchName=leaf1 Nodes=n[01-04]\nswitchname=leaf2 \\\n \
    nodes=n[05-07],n08 LinkSpeed=400\nSwitchName=leaf3 Nodes=n[09-12]\n\
    SwitchName=leaf4 Nodes=n[13-16]\nSwitchName=pod1 Switches=leaf[1-2]\n\
    SwitchName=pod2 Switches=leaf[3-4]\nSwitchName=core Switches=pod[1-2]\n";

fn leaf(host: usize) -> usize {
    host.div_ceil(4)
}

fn behind(weak: usize) -> impl Fn(usize, usize, usize) -> f64 {
    move |from, to, _| half_if((leaf(from) == weak) != (leaf(to) == weak))
}

fn with_topology(topology: &str, options: &str, records: &str) -> Outcome {
    let host = Host::plain();
    fs::write(host.scratch().join("switches"), topology).unwrap();
    judge_on(&host, &format!("--topology switches {options}"), records)
}

/// Each rail has leaves of its own.
fn discovered() -> String {
    let mut text = "#\n# Topology file: generated on Mon Dec 28 10:00:00 2026\n#\n".to_owned();
    for (rail, switch) in (1..=2).flat_map(|rail| (1..=4).map(move |switch| (rail, switch))) {
        text += &format!(
            "\nvendid=0x2c9\nswitchguid=0xb8{rail}{switch}(b8{rail}{switch})\n\
             Switch\t65 \"S-b8{rail}{switch}\"\t\t# \"MF0;r{rail}-leaf{switch}:MQM9700/U1\" enhanced port 0 lid 3 lmc 0\n\
             [33]\t\"S-ff\"[1]\t\t# \"spine\" lid 1 4xNDR\n\
             [65]\t\"H-aa\"[1](aa) \t\t# \"Mellanox Technologies Aggregation Node\" lid 2 4xNDR\n"
        );
        for host in (1..=16).filter(|&host| leaf(host) == switch) {
            text += &format!(
                "[{host}]\t\"H-{rail}{host}\"[1]({rail}{host}) \t\t# \"n{host:02} d{rail}\" lid 9 4xNDR\n"
            );
        }
    }
    text + "\ncaguid=0x11\nCa\t1 \"H-11\"\t\t# \"n01 d1\"\n[1](11) \t\"S-b811\"[1]\t\t# lid 9 lmc 0 \"x\" lid 3 4xNDR\n"
}

#[test]
fn a_cut_has_its_switch_s_name_from_any_form() {
    let columns = |line: fn(usize) -> String| String::from_iter((1..=16).map(line));
    for topology in [
        SLURM.to_owned(),
        columns(|host| format!("n{host:02} leaf{}\n", leaf(host))),
        "Cabling, hall 2\r\nSwitch;Host\r\n".to_owned()
            + &columns(|host| format!("leaf{};N{host:02}.example.org\r\n", leaf(host))),
        "rack,Host Name,note,switch\n".to_owned()
            + &columns(|host| format!(",n{host:02},\"a, b\",leaf{}\n", leaf(host))),
        "n[01-04],leaf1\n\"n[05,06-08]\",\"leaf2\"\nn[09-16],rest\n".to_owned(),
    ] {
        let found = causes(&with_topology(&topology, "", &fabric(16, 1, behind(2))));
        assert_eq!(found, ["FAIL cut n[05-08] d1:1 n[01-04,09-16] leaf2 both"], "{topology}");
    }
    let found = causes(&with_topology(&discovered(), "", &fabric(16, 2, behind(4))));
    let cut = |rail| format!("FAIL cut n[13-16] d{rail}:1 n[01-12] r{rail}-leaf4 both");
    assert_eq!(found, [cut(1), cut(2)]);
    let pods = fabric(16, 1, |from, to, _| half_if((from <= 8) != (to <= 8)));
    assert_eq!(
        causes(&with_topology(SLURM, "", &pods)),
        ["FAIL cut n[01-08] d1:1 n[09-16] pod1,pod2 both"]
    );
}

#[test]
fn uplinks_that_give_what_they_are_designed_to_are_no_fault() {
    let designed = |from, to| half_if(leaf(from) != leaf(to));
    let sound = fabric(16, 1, |from, to, _| designed(from, to));
    assert_eq!(verdict("", &sound).len(), 4);
    assert_eq!(verdict("--oversubscription 3:2", &sound).len(), 4);
    let weak = fabric(16, 1, |from, to, rail| designed(from, to) * behind(3)(from, to, rail));
    let port = fabric(16, 1, |from, to, _| designed(from, to).min(half_if(from == 6 || to == 6)));
    for (records, expected) in [
        (&sound, &NOTHING[..]),
        (&weak, &["FAIL cut n[09-12] d1:1 n[01-08,13-16] leaf3 both"]),
        (&port, &["FAIL port n06 d1:1 both"]),
    ] {
        assert_eq!(causes(&with_topology(SLURM, "--oversubscription 2", records)), expected);
        let unnamed: Vec<_> = expected.iter().map(|it| it.replace(" leaf3", "")).collect();
        assert_eq!(verdict("--oversubscription 2", records), unnamed);
    }
    let chart =
        |options| Host::plain().command(format!("rdma-plot {options}")).input(sound.as_str()).run();
    assert_eq!(chart("").ok().stdout.matches("< cut").count(), 4);
    assert!(!chart("--oversubscription 2").ok().stdout.contains("< "));
}

#[test]
fn a_wrong_topology_is_refused_with_its_line() {
    let records = fabric(4, 1, |_, _, _| 1.0);
    for (topology, complaint) in [
        ("", "puts no host on a switch"),
        ("SwitchName=a Nodes=n[4-1]\n", "line 1: [4-1] is not a rising range"),
        ("SwitchName=a Nodes=n01\nNodes=n02\n", "line 2: 'Nodes' is out of place"),
        ("SwitchName= Nodes=n01\n", "line 1: SwitchName has no value"),
        ("SwitchName=a Nodes=n01 \\", "ends in a backslash"),
        ("n01 a\nn02 a b\n", "line 2: expected a host and its switch, but found 3"),
    ] {
        with_topology(topology, "", &records).exits(2).says(complaint);
    }
    let circle = "SwitchName=a Switches=b\nSwitchName=b Switches=a Nodes=n[01-02]\n";
    with_topology(circle, "", &records).ok().says("the switch of n[03-04], which --topology lacks");
}
