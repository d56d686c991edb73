//! rdma-ports: the list, and a verdict for each thing that can be wrong with a host.

use harness::{Outcome, Rig, on};

/// Each record's `columns`, with spaces between.
fn rows(outcome: &Outcome, columns: &str) -> Vec<String> {
    let row = |record: &harness::Record| {
        columns.split(' ').map(|column| record.text(column)).collect::<Vec<_>>().join(" ")
    };
    outcome.records().iter().map(row).collect()
}

fn remarks(outcome: &Outcome) -> Vec<String> {
    let mut rows = rows(outcome, "device probe verdict");
    // The locked-memory limit is that of whoever runs the tests.
    rows.retain(|row| !row.ends_with("PASS") && !row.ends_with("memlock NOTE"));
    rows
}

on!(lists_every_port_with_its_best_gid: sim);
fn lists_every_port_with_its_best_gid(rig: &mut Rig) {
    let list = rig.a.profile("multi-port").run("rdma-ports");
    let defaults = "device state link gbps mtu netdev gid_index address numa";
    assert_eq!(list.ok().records()[0].columns().join(" "), defaults);
    assert_eq!(
        rows(&list, "device state gbps mtu netdev gid_index"),
        [
            "sim0:1 down - 4096 simeth0 1",
            "sim0:2 active 100 4096 simeth1 7",
            "sim1:1 active 25 1024 simeth2 9"
        ]
    );
    let gids = rig.a.run("rdma-ports --gids -d simeth2,sim0:1");
    assert_eq!(
        rows(gids.ok(), "device gid_index type"),
        ["sim1:1 2 roce-v2", "sim1:1 9 roce-v2", "sim0:1 0 roce-v1", "sim0:1 1 roce-v2"]
    );
    rig.a.run("rdma-ports -d sim0:2,sim1 --min gbps=100").exits(1).says("sim1:1: gbps is 25");
    rig.a.run("rdma-ports -d sim7").exits(3).says("use one of sim0:1");
    rig.a.run("rdma-ports --gids --check").exits(2);
}

on!(knows_the_adapter_and_its_slot: sim);
fn knows_the_adapter_and_its_slot(rig: &mut Rig) {
    rig.a.profile("infiniband firmware=28.1 numa=1 pcie=16x8 pcie_max=32x16");
    let list = rig.a.run("rdma-ports --format json");
    let expected = ["infiniband simib0 28.1 1 16GT/s,x8 32GT/s,x16"];
    assert_eq!(rows(list.ok(), "link netdev firmware numa pcie max_pcie"), expected);
    assert!(list.record().text("pci").starts_with("0000:") && list.record().text("driver") != "-");
}

on!(a_real_driver_is_listed_and_passes: rxe, siw);
fn a_real_driver_is_listed_and_passes(rig: &Rig) {
    let expected = format!("{}:1 active eth0 {}", rig.a.device(), rig.a.address());
    assert_eq!(rows(rig.a.run("rdma-ports").ok(), "device state netdev address"), [expected]);
    let check = rig.a.run("rdma-ports --check -d eth0");
    assert!(rows(check.ok(), "probe verdict").contains(&"gid PASS".to_owned()));
}

on!(each_trouble_gets_its_own_verdict: sim);
fn each_trouble_gets_its_own_verdict(rig: &mut Rig) {
    let link_local = "device sim0; port; gid 0 v2 link-local";
    for (profile, fault, remark, words) in [
        ("roce", "no-node", "sim0 node FAIL", "--device /dev/infiniband"),
        ("roce", "no-provider", "sim0 provider FAIL", "ibverbs-providers"),
        ("roce", "fail=open_device:EACCES", "sim0 node FAIL", "access to /dev/infiniband"),
        ("roce", "pcie-slow", "sim0:1 pcie FAIL", "8GT/s,x4"),
        ("roce pcie_max=32x16", "", "sim0:1 pcie NOTE", "enough for this port"),
        ("roce netdev_mtu=1500", "", "sim0:1 mtu FAIL", "ip link set simeth0 mtu 4192"),
        ("roce mtu=1024", "", "sim0:1 mtu NOTE", "could be 4096"),
        (link_local, "", "sim0:1 gid NOTE", "an IP address"),
        ("roce state=down", "", "sim0:1 state FAIL", "check the cable"),
        ("infiniband", "no-sm", "sim0:1 state FAIL", "opensm"),
    ] {
        let check = rig.a.profile(profile).fault(fault).run("rdma-ports --check");
        check.exits(remark.ends_with("FAIL").into()).prints(words);
        let remarks = remarks(&check);
        assert_eq!(
            remarks.iter().filter(|row| !row.ends_with("SKIP")).collect::<Vec<_>>(),
            [remark]
        );
    }
}

on!(a_low_locked_memory_limit_fails_only_where_it_binds: sim);
fn a_low_locked_memory_limit_fails_only_where_it_binds(rig: &mut Rig) {
    let check = "ulimit -l 64; rdma-ports --check";
    rig.a.shell(check).ok().prints("is 64 KiB, but does not bind");
    rig.a.fault("memlock").shell(check).exits(1).prints("ulimit -l unlimited");
}

on!(a_vanished_device_fails_and_the_rest_are_checked: sim);
fn a_vanished_device_fails_and_the_rest_are_checked(rig: &mut Rig) {
    let check = rig.a.run("rdma-ports --check -d sim9,sim0:2,sim0,simeth0");
    assert_eq!(remarks(check.exits(1)), ["sim9 present FAIL", "sim0:2 present FAIL"]);
    assert_eq!(check.records().len(), 2 + 7);
    rig.a.fault("no-device").run("rdma-ports --check -d sim0").exits(1).prints("present FAIL");
    rig.a.run("rdma-ports --check --format json").exits(3).prints("\"error\"").says("rdma_rxe");
}

on!(a_stuck_driver_costs_one_timeout: sim);
fn a_stuck_driver_costs_one_timeout(rig: &mut Rig) {
    rig.a.fault("hang=query_port");
    rig.a.run("rdma-ports --timeout 0.2").exits(3).says("did not answer");
    rig.a.run("rdma-ports --timeout 0.2 --check").exits(1).prints("did not answer");
}
