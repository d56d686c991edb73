//! A pod that shares its host's adapters, and so sees devices and GIDs that are not its own.

use harness::{Rig, on};

use crate::adapters::finding;
use crate::measuring::in_full;

on!(a_pod_is_not_failed_for_what_belongs_to_its_host: sim);
fn a_pod_is_not_failed_for_what_belongs_to_its_host(rig: &mut Rig) {
    for (profile, hidden) in [("pod", "sim1"), ("smi", "smi0")] {
        let check = rig.a.profile(profile).run("rdma-ports --check");
        let records = check.ok().records();
        let record = records.iter().find(|record| record.text("device") == hidden).unwrap();
        assert_eq!(record.text("verdict"), "NOTE");
        assert!(!check.stdout.contains("ip link set"), "{}", check.stdout);
        let named = rig.a.run(format!("rdma-ports --check -d sim0,{hidden}"));
        assert!(!named.exits(1).stdout.contains("modprobe"));
    }
    let vlan = finding(rig.a.profile("vlan").run("rdma-ports --check").ok(), "mtu");
    assert!(vlan.starts_with("PASS") && vlan.contains("simeth0 has"), "{vlan}");
}

on!(a_pod_uses_its_own_address: sim);
fn a_pod_uses_its_own_address(rig: &mut Rig) {
    for (profile, own) in [("pod", 7), ("busy-pod", 21)] {
        rig.a.profile(profile);
        rig.b.profile(profile);
        assert_eq!(rig.a.run("rdma-ports").ok().record().count("gid_index"), own);
        for mode in ["", "-R"] {
            let record = in_full(rig, &format!("rdma-writebw -n 5 {mode}"));
            assert_eq!([record.count("gid_index"), record.count("peer_gid_index")], [own, own]);
        }
    }
}

on!(a_pod_whose_address_is_dead_does_not_pass_on_its_host_s: sim);
fn a_pod_whose_address_is_dead_does_not_pass_on_its_host_s(rig: &mut Rig) {
    rig.a.profile("pod").fault("dead-gid=6-7");
    rig.via("rdma-writebw -n 5").exits(3);
    rig.via("rdma-writebw -n 5 -x 3").ok().says("in another network namespace");
}

on!(a_real_namespace_has_its_own_gid_and_no_say_in_the_mtu: rxe);
fn a_real_namespace_has_its_own_gid_and_no_say_in_the_mtu(rig: &Rig) {
    let with_pod = |command: &str| {
        rig.a.shell(format!(
            "set -e; ip netns add pod; trap 'ip -n pod link delete net1; ip netns delete pod' EXIT
             ip link add link eth0 name net1 mtu 600 netns pod type macvlan
             ip -n pod address add 192.0.2.7/24 dev net1; ip -n pod link set net1 up
             until rdma-ports --gids | grep -q 192.0.2.7; do :; done
             {command}"
        ))
    };
    let inside = "ip netns exec pod rdma-ports";
    assert_eq!(with_pod(inside).ok().record().text("address"), "192.0.2.7");
    assert!(finding(with_pod(&format!("{inside} --check")).ok(), "mtu").starts_with("SKIP"));
    let outside = with_pod("rdma-writebw -n 5 --loopback --format json").ok().record();
    assert_eq!(outside.text("gid"), rig.a.address());
}
