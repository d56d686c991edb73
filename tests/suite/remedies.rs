//! Each diagnosis's remedy, held against its cause, and the warnings of a fallback.
//!
//! A remedy must have the words of its own cause and those of no other, so that a general remedy
//! cannot stand in for a known one.

use harness::{Outcome, Rig, on};

use crate::measuring::{against_bare_server, in_parallel};

/// What tells each remedy from all the others.
const HUNG: &str = "the driver or the device is hung";
const LOST_EVENT: &str = "leave -e out";
const CABLE: &str = "check the cable and the peer";
const NO_NEIGHBOUR: &str = "ip neigh show 10.0.0.";
const NO_ROUTE: &str = "has no route";
const NO_INTERFACE: &str = "ip link show simeth0";
const REFUSED: &str = "refused an attribute";
const NO_RDMA_CM: &str = "modprobe rdma_ucm";
const DROPPED: &str = "UDP port 4791";
const NO_ROUTER: &str = "cross no router";
const NOT_ALIKE: &str = "addresses of one kind";
const MTU: &str = "raise the MTU";
const PORT_DOWN: &str = "the switch port";
const DEVICE_FATAL: &str = "may need a reset";
const NO_ANSWER: &str = "raise -u";
const DRIVER: &str = "rdma-cqprobe can narrow it down";
const PARTITION: &str = "one subnet and one partition";
const ALL: [&str; 17] = [
    PARTITION,
    HUNG,
    LOST_EVENT,
    CABLE,
    NO_NEIGHBOUR,
    NO_ROUTE,
    NO_INTERFACE,
    REFUSED,
    NO_RDMA_CM,
    DROPPED,
    NO_ROUTER,
    NOT_ALIKE,
    MTU,
    PORT_DOWN,
    DEVICE_FATAL,
    NO_ANSWER,
    DRIVER,
];

/// One GID, so that a search that fails is short.
const ONE_GID: &str = "device sim0; port; gid 0 v2 ipv4";

#[track_caller]
fn assert_remedy(outcome: &Outcome, status: i32, cause: &str, remedies: &[&str]) {
    let said = &outcome.exits(status).says(cause).stderr;
    let (_, remedy) = said.rsplit_once("\n  remedy:").expect("there is a remedy");
    let found = Vec::from_iter(ALL.into_iter().filter(|words| remedy.contains(words)));
    assert_eq!(found, remedies, "for '{cause}'");
}

#[test]
fn a_run_that_breaks_gets_the_remedy_of_its_cause_on_both_ends() {
    let cases = [
        ("hang=poll_cq@100", "", "rdma-writebw", "stuck in ibv_poll_cq", HUNG),
        ("hang=post_send@100", "", "rdma-sendlat", "stuck in ibv_post_send", HUNG),
        ("", "hang=post_recv@50", "rdma-sendbw -r 8", "stuck in ibv_post_recv", HUNG),
        ("", "hang=poll_cq@100", "rdma-sendlat", "stuck in ibv_poll_cq", HUNG),
        ("hang=reg_mr", "", "rdma-readbw", "ibv_reg_mr has not returned", HUNG),
        ("lose-event@20", "", "rdma-readlat -e", "an event was lost", LOST_EVENT),
        ("retry-limit-ignored,cable-cut@100", "", "rdma-writebw", "found nothing", CABLE),
        ("cable-cut@100", "", "rdma-writebw", "RETRY_EXC_ERR", NO_ANSWER),
        ("port-down@100", "", "rdma-writebw", "PORT_ERR", PORT_DOWN),
        ("device-fatal@100", "", "rdma-writebw", "DEVICE_FATAL", DEVICE_FATAL),
        ("wrong-id=50@20", "", "rdma-readlat", "completion", DRIVER),
    ];
    in_parallel(&cases, |rig, &(at_client, at_server, line, cause, remedy)| {
        rig.a.profile("roce delay=100us").fault(at_client);
        rig.b.fault(at_server);
        let (near, far) = against_bare_server(rig, &format!("{line} -s 300 -D 600 --timeout 1.5"));
        assert_remedy(&near, 4, cause, &[remedy]);
        assert_remedy(&far, 4, cause, &[remedy]);
    });
}

#[test]
fn a_connection_that_fails_gets_the_remedy_of_its_errno_in_every_tool() {
    let errors = [
        ("ETIMEDOUT", "no answer to ARP", NO_NEIGHBOUR),
        ("ENETUNREACH", "no route from 10.0.0.", NO_ROUTE),
        ("ENODEV", "simeth0, is down, gone or in another network namespace", NO_INTERFACE),
        ("EINVAL", "Invalid argument", REFUSED),
    ];
    in_parallel(&errors, |rig, &(errno, cause, remedy)| {
        let fault = format!("fail=modify_qp:{errno}:2-");
        for (at_client, at_server) in [(fault.as_str(), ""), ("", &fault)] {
            rig.a.fault(at_client);
            rig.b.fault(at_server);
            for line in ["rdma-writebw", "rdma-sendlat --no-check"] {
                let (near, far) = against_bare_server(rig, line);
                assert_remedy(&near, 3, cause, &[remedy]);
                assert_remedy(&far, 3, cause, &[remedy]);
            }
        }
        assert_remedy(&rig.b.run("rdma-cqprobe flush"), 3, cause, &[remedy]);
        rig.a.fault(&format!("fail=create_ah:{errno}"));
        rig.b.fault("");
        assert_remedy(&rig.via("rdma-sendbw -c UD"), 3, cause, &[remedy]);
    });
}

#[test]
fn a_path_that_cannot_be_found_gets_the_remedy_of_its_cause() {
    const LINK_LOCAL: &str = "device sim0; port; gid 0 v2 link-local";
    const IPV6: &str = "device sim0; port; gid 0 v2 ipv6";
    let cases: [(_, _, _, _, _, &[_]); 8] = [
        (ONE_GID, ONE_GID, "dead-gid", "", "no pair of GIDs", &[DROPPED]),
        (ONE_GID, IPV6, "", "", "no pair of GIDs", &[NOT_ALIKE]),
        (LINK_LOCAL, "roce", "dead-gid", "", "only link-local", &[DROPPED, NO_ROUTER]),
        (ONE_GID, LINK_LOCAL, "", "", "only link-local", &[NO_ROUTER, NOT_ALIKE]),
        ("infiniband", "infiniband", "cable-cut", "", "no pair of GIDs", &[PARTITION]),
        ("roce", "roce", "drop-large=1024", "", "small packets pass", &[MTU]),
        ("roce", "roce", "no-rdma-cm", "-R", "rdma_cm cannot be used", &[NO_RDMA_CM]),
        ("iwarp", "iwarp", "no-rdma-cm", "", "rdma_cm cannot be used", &[NO_RDMA_CM]),
    ];
    in_parallel(&cases, |rig, &(client, server, fault, options, cause, remedies)| {
        rig.a.profile(client).fault(fault);
        rig.b.profile(server);
        let (near, far) = against_bare_server(rig, &format!("rdma-writebw {options}"));
        assert_remedy(&near, 3, cause, remedies);
        assert_remedy(&far, 3, cause, remedies);
    });
}

on!(a_missing_rdma_cm_is_named_wherever_it_is_needed: sim);
fn a_missing_rdma_cm_is_named_wherever_it_is_needed(rig: &mut Rig) {
    const CAUSE: &str = "rdma_cm cannot be used";
    rig.b.fault("no-rdma-cm");
    let at_the_server = rig.via("rdma-sendlat -R");
    assert_remedy(&at_the_server, 3, &format!("at the peer, {CAUSE}"), &[NO_RDMA_CM]);
    assert!(!at_the_server.stderr.contains("no pair of GIDs"));
    assert_remedy(&rig.b.profile("iwarp").run("rdma-cqprobe flush"), 3, CAUSE, &[NO_RDMA_CM]);
    let multicast = rig.b.profile("infiniband").run("rdma-sendbw --loopback -c UD --mcg");
    assert_remedy(&multicast, 3, CAUSE, &[NO_RDMA_CM]);
}

on!(a_fallback_from_the_address_that_was_named_draws_a_warning: sim);
fn a_fallback_from_the_address_that_was_named_draws_a_warning(rig: &mut Rig) {
    let profile = "device sim0; port; gid 0 v2 ipv4; gid 1 v2 127.0.0.1 netdev=net1 dead=yes";
    rig.a.profile(profile);
    rig.b.profile(profile);
    let (near, far) = against_bare_server(rig, "rdma-writebw -n 5");
    for end in [near, far] {
        end.ok().says("fell back to sim0:1 GID 0 (roce-v2 10.0.0.1) to ");
        end.says("because sim0:1 GID 1 (roce-v2 127.0.0.1) to ").says("(from net1)");
    }
}

on!(a_fallback_to_another_version_or_a_smaller_mtu_draws_a_warning: sim);
fn a_fallback_to_another_version_or_a_smaller_mtu_draws_a_warning(rig: &mut Rig) {
    rig.a.profile("device sim0; port; gid 0 v1 ipv4; gid 1 v2 ipv4 dead=yes");
    for run in [rig.via("rdma-sendlat -n 5"), rig.a.run("rdma-cqprobe flush")] {
        let (used, failed) = run.ok().says("fell back to").stderr.split_once("because").unwrap();
        assert!(used.contains("roce-v1") && failed.contains("roce-v2"));
    }
    rig.a.profile("roce mtu=1024");
    rig.via("rdma-writebw -n 5")
        .ok()
        .says("the MTU is 1024, because this port has 1024 and the peer's 4096");
    assert!(!rig.via("rdma-writebw -n 5 -m 1024").ok().stderr.contains("MTU"));
    rig.a.profile("vlan");
    rig.b.profile("vlan");
    rig.via("rdma-writebw -n 5 -R").ok().says("the MTU is 1024, not the ports' 4096");
}
