//! The audit: rdma-ports and the probes on every host, and the odd ones out.

use harness::{Outcome, Rig, on};

use crate::mesh::mesh;

fn faults(audit: &Outcome) -> Vec<&str> {
    let mut faults: Vec<_> =
        audit.stderr.lines().filter_map(|line| line.strip_prefix("  FAIL ")).collect();
    faults.sort_unstable();
    faults
}

on!(equal_hosts_pass_with_a_record_for_each_port: sim);
fn equal_hosts_pass_with_a_record_for_each_port(rig: &mut Rig) {
    rig.a.profile("gpu-node guid=no; set device=sim8 state=down");
    let mesh = mesh(rig, 3, "");
    let audit = rig.a.run(format!("{mesh} -- rdma-ports"));
    let records =
        audit.ok().says("no fault in 27 ports").says("NOTE sim8:1 is active on no host").records();
    let hosts: Vec<_> = records.iter().map(|record| record.text("host")).collect();
    assert_eq!(hosts, [["n1"; 9], ["n2"; 9], ["n3"; 9]].concat());
    let chosen = rig
        .a
        .run(format!("{mesh} -d sim0,sim8 --columns host,numa,pci --min gbps=26 -- rdma-ports"));
    assert_eq!(chosen.exits(1).records()[0].columns(), ["host", "numa", "pci"]);
    chosen
        .says("FAIL n2 sim8:1: its state is down")
        .says("FAIL n[1-3] sim0:1: gbps is 25, which misses");
}

on!(each_odd_one_out_is_named: sim);
fn each_odd_one_out_is_named(rig: &mut Rig) {
    let ports = |names: &[&str], index: u32| {
        String::from_iter(
            names.iter().map(|name| format!("device {name}; port; gid {index} v2 ipv4;")),
        )
    };
    let odd = "set host=2 device=sim1 firmware=0.9; set host=2 device=sim0 state=down; \
        set host=3 device=sim1 speed=50; set host=4 device=sim0 mtu=1024 netdev_mtu=9000; \
        set host=4 device=sim1 pcie=8x4";
    rig.a.profile(&format!("{} set netdev_mtu=9000; {odd}", ports(&["sim0", "sim1"], 0)));
    let own = |names: &[&str], index| {
        format!("export RDMA_SIM_PROFILE='{} set netdev_mtu=9000'", ports(names, index))
    };
    let cases = format!(
        "n5) {};; n6) {};; n7) echo 'No route to host' >&2; exit 255;;",
        own(&["sim1"], 3),
        own(&["other0", "other1"], 0)
    );
    let audit = rig.a.run(format!("{} -- rdma-ports", mesh(rig, 7, &cases)));
    let expected = [
        "n2 sim0:1: its state is down",
        "n2 sim1:1: firmware is 0.9, but 1.0.0 on 5 of its namesakes",
        "n3 sim1:1: gbps is 50, but 100",
        "n4 sim0:1: mtu is 1024, but 4096",
        "n4 sim1:1: pcie is ",
        "n5 sim0:1: it is missing",
        "n5 sim1:1: gid_index is 3, but 0",
        "n7: unreachable: sh ended: No route to host",
    ];
    let found = faults(audit.exits(1));
    assert_eq!(found.len(), expected.len(), "{found:?}");
    for (found, expected) in found.iter().zip(expected) {
        assert!(found.starts_with(expected), "{found}");
    }
}

on!(checks_and_probes_group_their_equal_failures: sim);
fn checks_and_probes_group_their_equal_failures(rig: &Rig) {
    let mesh = mesh(
        rig,
        4,
        "n1 | n2 | n4) export RDMA_SIM_FAULT=pcie-slow,poll-negative,inline-corrupt=1-;;",
    );
    for (tool, case) in [
        ("rdma-ports --check", "pcie"),
        ("rdma-cqprobe poll-empty", "poll-empty"),
        ("rdma-inline-probe -c RC --op send -s 8", "RC send"),
    ] {
        let audit = rig.a.run(format!("{mesh} -- {tool}"));
        let [fault] = faults(audit.exits(1))[..] else { panic!("one fault") };
        assert!(fault.starts_with(&format!("n[1-2,4] sim0:1: {case}: ")), "{fault}");
        let is_sound =
            |it: &harness::Record| it.text("host") == "n3" && it.text("verdict") == "PASS";
        assert!(audit.records().iter().any(is_sound));
    }
}

on!(an_audit_says_why_it_cannot_run: sim);
fn an_audit_says_why_it_cannot_run(rig: &Rig) {
    let mesh = mesh(rig, 2, "n2) export RDMA_SIM_FAULT=no-device;;");
    rig.a.run(format!("{mesh} -- rdma-ports")).exits(1).says("FAIL n2: ");
    rig.a.run(format!("{mesh} -- rdma-ports --colour")).exits(2).says("--colour");
    rig.a.run(format!("{mesh} -- rdma-cqprobe no-such-probe")).exits(2).says("no-such-probe");
    rig.a.run(format!("{mesh} --peer-path /missing -- rdma-ports")).exits(3).says("/missing");
}
