//! The measuring tools' formats, columns and judging.

use harness::{Host, Rig, on};

const LINE: &str = "rdma-writebw --loopback -n 7 -s 64,128";

on!(each_format_has_the_same_fields: sim);
fn each_format_has_the_same_fields(rig: &Rig) {
    let cases = [
        ("--format tsv", "op\tbytes\tlink_pct\nwrite\t64\t-\nwrite\t128\t-\n"),
        ("--format csv --no-header", "write,64,-\nwrite,128,-\n"),
        (
            "--format json",
            "{\"op\":\"write\",\"bytes\":64,\"link_pct\":null}\n{\"op\":\"write\",\"bytes\":128,\"link_pct\":null}\n",
        ),
        ("", "#op     bytes  link_pct\nwrite      64         -\nwrite     128         -\n"),
    ];
    for (options, expected) in cases {
        assert_eq!(
            rig.a.run(format!("{LINE} --columns op,bytes,link_pct {options}")).ok().stdout,
            expected
        );
    }
}

on!(a_plus_adds_to_the_default_columns_of_every_tool: sim);
fn a_plus_adds_to_the_default_columns_of_every_tool(rig: &Rig) {
    for (line, added, ending) in [
        (LINE, "+errors,gbps,+flaps", "link_pct errors flaps"),
        ("rdma-ports", "+firmware", "numa firmware"),
        ("rdma-cqprobe poll-empty", "+kernel", "verdict kernel detail"),
    ] {
        let header = |options: &str| {
            rig.a.run(format!("{line} {options}")).ok().records()[0].columns().join(" ")
        };
        let (usual, wider) = (header(""), header(&format!("--columns {added}")));
        assert!(wider.starts_with(usual.trim_end_matches(" detail")), "{wider}");
        assert!(wider.ends_with(ending), "{wider}");
    }
    rig.a.run("rdma-ports --columns +nope").exits(2).says("no column is called 'nope'");
}

on!(repeat_gives_that_many_records_of_each_size_on_both_ends: sim);
fn repeat_gives_that_many_records_of_each_size_on_both_ends(rig: &Rig) {
    for (tool, count) in [("rdma-writebw", "messages"), ("rdma-sendlat", "samples")] {
        let (client, server) = rig.pair(format!("{tool} -e -n 7 -s 8,64 --repeat 3"), tool);
        for end in [client, server] {
            let records = end.ok().records();
            let sizes: Vec<_> = records.iter().map(|record| record.count("bytes")).collect();
            assert_eq!(sizes, [8, 8, 8, 64, 64, 64]);
            assert!(records.iter().all(|record| record.count(count) == 7));
        }
    }
    rig.a.run("rdma-writebw --repeat 2").exits(2).says("give it to the client");
}

on!(json_has_every_listed_column_and_reports_errors: sim);
fn json_has_every_listed_column_and_reports_errors(rig: &Rig) {
    for tool in ["rdma-readbw", "rdma-sendlat"] {
        let listed = Host::plain().run(format!("{tool} --columns help"));
        let mut listed: Vec<_> =
            listed.ok().stdout.lines().map(|line| line.split(' ').next().unwrap()).collect();
        let record = rig.via(format!("{tool} -n 5 --format json")).ok().record();
        let mut printed = record.columns();
        listed.sort_unstable();
        printed.sort_unstable();
        assert_eq!(listed, printed);
    }
    let failed = rig.via("rdma-readbw --peer-dev nope --format json").exits(3).record();
    assert!(failed.text("error").contains("'nope'") && failed.count("status") == 3);
}

on!(every_listed_column_has_a_value_in_some_run: sim);
fn every_listed_column_has_a_value_in_some_run(rig: &mut Rig) {
    rig.a.profile("gpus");
    rig.b.profile("gpus");
    let bandwidth = [
        "rdma-readbw -n 5 --rate-limit 1 --gpu auto",
        "rdma-sendbw -c UD --mcg -s 64 -n 5",
        "rdma-writebw -e -D 50ms --interval 10ms --odp",
    ];
    let latency = [
        "rdma-sendlat -n 5 --histogram --gpu auto",
        "rdma-sendlat -e -D 50ms --interval 10ms --odp",
    ];
    for lines in [&bandwidth[..], &latency] {
        let mut records = Vec::new();
        for line in lines {
            records.extend(rig.via(format!("{line} --format json")).ok().records());
        }
        let listed = Host::plain().run(format!("{} --columns help", lines[0]));
        let mut unset: Vec<_> =
            listed.ok().stdout.lines().map(|line| line.split(' ').next().unwrap()).collect();
        assert!(!unset.is_empty());
        unset.retain(|column| records.iter().all(|record| record.text(column) == "-"));
        assert!(unset.is_empty(), "none of {lines:?} gives a value to {unset:?}");
    }
}

on!(bounds_judge_every_record_and_an_unknown_value_fails: sim);
fn bounds_judge_every_record_and_an_unknown_value_fails(rig: &Rig) {
    rig.a.run(format!("{LINE} --min messages=7 --max bytes=128")).ok();
    let missed = rig.a.run(format!("{LINE} --min bytes=100"));
    assert_eq!(
        missed.exits(1).says("bytes is 64, which misses --min bytes=100").records().len(),
        2
    );
    rig.a.run(format!("{LINE} --max link_pct=100")).exits(1).says("link_pct is unknown");
}

on!(a_closed_pipe_ends_the_tool_quietly: sim);
fn a_closed_pipe_ends_the_tool_quietly(rig: &Rig) {
    let outcome =
        rig.a.shell("rdma-writebw --loopback --run-infinitely --interval 10ms | head -n 1");
    assert_eq!((outcome.stdout.lines().count(), outcome.stderr.as_str()), (1, ""));
}

on!(the_path_is_shown_only_when_asked_for: sim);
fn the_path_is_shown_only_when_asked_for(rig: &Rig) {
    assert_eq!(rig.a.run(LINE).ok().stderr, "");
    rig.a.run(format!("{LINE} -v")).ok().says("sim0:1 GID 3 (roce-v2 10.0.0.1) to");
}
