//! Choosing ports and GIDs, and saying why none will do.

use harness::{Record, Rig, on};

use crate::measuring::{against_bare_server, both_fail, in_full};

const LINE: &str = "rdma-writebw -n 5";

fn chosen(record: &Record) -> String {
    ["device", "gid_index", "peer_device", "peer_gid_index"]
        .map(|column| record.text(column))
        .join(" ")
}

on!(finds_the_active_port_and_each_ends_own_index: sim);
fn finds_the_active_port_and_each_ends_own_index(rig: &mut Rig) {
    rig.b.profile("multi-port");
    assert_eq!(chosen(&in_full(rig, LINE)), "sim0:1 3 sim0:2 7");
    assert_eq!(chosen(&in_full(rig, &format!("{LINE} -x 5"))).split(' ').nth(1), Some("5"));
    rig.a.profile("infiniband");
    rig.b.profile("infiniband");
    assert_eq!(in_full(rig, LINE).text("link"), "infiniband");
}

on!(prefers_a_fast_port_to_the_management_one: sim);
fn prefers_a_fast_port_to_the_management_one(rig: &mut Rig) {
    rig.a.profile("gpu-node");
    rig.b.profile("gpu-node");
    for (options, device) in [
        ("", "sim1:1"),
        ("-d sim5", "sim5:1"),
        ("--peer-dev sim3:1", "sim3:1"),
        ("-d simeth0", "sim0:1"),
    ] {
        let record = in_full(rig, &format!("{LINE} {options}"));
        assert_eq!(
            (record.text("device"), record.text("peer_device")),
            (device, device),
            "{options}"
        );
    }
    assert_eq!(
        rig.a
            .run(format!("{LINE} --loopback -d sim4 --columns peer_device"))
            .ok()
            .record()
            .text("peer_device"),
        "sim4:1"
    );
}

on!(a_dead_gid_gives_way_and_link_local_comes_last: sim);
fn a_dead_gid_gives_way_and_link_local_comes_last(rig: &mut Rig) {
    rig.a.fault("dead-gid=3");
    assert_eq!(chosen(&in_full(rig, LINE)), "sim0:1 5 sim0:1 5");
    rig.a.fault("dead-gid=2-5");
    assert_eq!(chosen(&in_full(rig, &format!("{LINE} --connect-timeout 60"))), "sim0:1 1 sim0:1 1");
}

on!(moving_to_another_port_draws_a_warning: sim);
fn moving_to_another_port_draws_a_warning(rig: &mut Rig) {
    rig.a.profile(
        "device sim0; port speed=400; gid 0 v2 ipv4 dead=yes; device sim1; port; gid 4 v2 ipv4",
    );
    let (near, far) = against_bare_server(rig, LINE);
    assert_eq!(near.ok().says("warning: moved to another port").record().text("device"), "sim1:1");
    far.ok().says("moved to another port");
}

on!(reaches_a_peer_over_ipv6: rxe, siw);
fn reaches_a_peer_over_ipv6(rig: &Rig) {
    let (server, port) = rig.listen("rdma-sendbw");
    let client =
        rig.a.run(format!("rdma-sendbw -n 5 --columns peer_gid [{}]:{port}", rig.b.address6()));
    assert_eq!(client.ok().record().text("peer_gid"), rig.b.address6());
    server.wait().ok();
}

on!(gids_that_cannot_meet_show_both_tables: sim);
fn gids_that_cannot_meet_show_both_tables(rig: &mut Rig) {
    let tables = ["client sim0:1 (roce): ", "server sim0:1 (roce): ", "GID 3 (roce-v2 10.0.0.2)"];
    let failure = |rig: &Rig, options: &str, cause| {
        both_fail(
            &against_bare_server(rig, &format!("{LINE} {options}")),
            3,
            &[&tables[..], &[cause]].concat(),
        );
    };
    failure(rig, "-x 77", "GID 77 is empty on the client's");
    failure(rig, "-x 3 --peer-gid-index 5", "no pair of GIDs reaches each other");
    rig.a.fault("dead-gid");
    failure(rig, "-x 3", "GID 3 (roce-v2 10.0.0.1) to sim0:1 GID 3");
    rig.b.run("rdma-writebw -x 77").exits(3).says("GID 77 is empty on the server's");
}

on!(names_the_largest_mtu_that_works: sim);
fn names_the_largest_mtu_that_works(rig: &mut Rig) {
    rig.b.fault("drop-large=1024");
    both_fail(
        &against_bare_server(rig, LINE),
        3,
        &["the largest MTU that works is 1024", "-m 1024"],
    );
    assert_eq!(in_full(rig, &format!("{LINE} -m 1024")).count("mtu"), 1024);
}
