//! The records of real runs of the other tools, in every format and through jq.

use std::fs;

use harness::{Host, Rig, on, repository};

use super::{diff, results};

const FORMATS: [&str; 4] = ["table", "tsv", "csv", "json"];

#[test]
fn every_column_of_every_tool_is_known() {
    let tools = crate::install::tools()
        .filter(|it| !["rdma-diff", "rdma-plot", "rdma-mesh"].contains(&&**it));
    let others =
        ["rdma-ports --check", "rdma-ports --gids", "rdma-ports --gpus", "rdma-mesh --suspects"];
    let lines = tools.chain(others.map(String::from)).map(|line| format!("{line} --columns help"));
    for line in lines.chain(["rdma-mesh --hosts a,b --columns help -- rdma-writebw".into()]) {
        let listed = Host::plain().run(&line);
        let names = listed.ok().stdout.lines().map(|line| line.split(' ').next().unwrap());
        let members = Vec::from_iter(names.map(|name| format!("\"{name}\":null")));
        let record = format!("{{{}}}\n", members.join(","));
        let said = diff("", &record, &record).stderr;
        assert!(!said.contains("is not known"), "{line}: {said}");
    }
}

#[test]
fn a_release_s_records_agree_in_every_two_formats() {
    let samples = repository().join("tests/suite/compatibility/samples/62668ea");
    for name in ["sweep", "latency", "histogram", "mesh"] {
        let read = |format| fs::read_to_string(samples.join(format!("{name}.{format}"))).unwrap();
        for (before, after) in FORMATS.iter().zip(FORMATS.iter().cycle().skip(1)) {
            // They are separate runs on a simulator, whose speeds are chance.
            let outcome = diff("--tolerance 10000", &read(before), &read(after));
            let found = results(outcome.ok());
            assert!(found.iter().any(|it| it.ends_with(" same")), "{name}.{before}: {found:?}");
            assert!(!found.iter().any(|it| it.ends_with(" new")), "{name}.{before}: {found:?}");
        }
    }
}

#[test]
fn each_tool_s_own_records_show_its_fault() {
    // A tool, and the profile and the fault that make it worse.
    let cases = [
        (
            "rdma-writebw -e -s 4K -t 2 -n 8 --warmup 0 --via 'env RDMA_SIM_HOST=2'",
            "rate=0.001",
            "",
        ),
        ("rdma-sendlat -e -n 5 --histogram --via 'env RDMA_SIM_HOST=2'", "delay=30ms", ""),
        ("rdma-cqprobe poll-empty", "", "poll-negative"),
        ("rdma-inline-probe -c RC --op send", "max_inline=32", ""),
        ("rdma-ports", "speed=50", ""),
        ("rdma-ports --check", "", "pcie-slow"),
        ("rdma-counters -D 10ms", "foreign=yes", ""),
    ];
    crate::measuring::in_parallel(&cases, |rig, (tool, profile, fault)| {
        rig.a.profile("roce max_inline=64").shell(format!("{tool} --format json >before"));
        rig.a.run("rdma-diff before before").ok().says("0 worse");
        let mut after = rig.a.simulated(3);
        after.profile(&format!("roce {profile}")).fault(fault).shell(format!("{tool} >after"));
        rig.a.run("rdma-diff before after").exits(1).prints(" FAIL ");
    });
}

on!(json_that_went_through_jq_compares_the_same: debian);
fn json_that_went_through_jq_compares_the_same(rig: &Rig) {
    rig.a.shell("rdma-writebw --loopback -e -s 8,64 -n 5 --format json >before").ok();
    let expected = rig.a.run("rdma-diff before before");
    for filter in [".", "-S .", "-s .", "-sc .", "'with_entries(select(.value != null))'"] {
        let outcome = rig.a.shell(format!("jq {filter} before | rdma-diff before -"));
        assert_eq!(outcome.ok().stdout, expected.ok().stdout, "{filter}");
    }
    let slower = rig.a.shell("jq -s 'map(.gbps *= 0.9)' before | rdma-diff before -");
    slower.exits(1).says("2 worse");
}
