//! The loops' short cuts, which a long and plain run spends nearly all its time in.

use harness::{Rig, on};

const LATENCY_TOOLS: [&str; 4] =
    ["rdma-sendlat", "rdma-writelat", "rdma-readlat", "rdma-atomiclat"];

on!(every_round_trip_is_one_sample: sim);
fn every_round_trip_is_one_sample(rig: &Rig) {
    // Around the ends of a volley, and past the 256 numbers that a WRITE's last byte can carry.
    for tool in LATENCY_TOOLS {
        for count in [2, 33, 65, 300] {
            let outcome = rig.via(format!("{tool} -n {count}"));
            assert_eq!(outcome.ok().record().count("samples"), count, "{tool}");
        }
    }
}

on!(a_device_that_lies_in_mid_run_is_caught: sim);
fn a_device_that_lies_in_mid_run_is_caught(rig: &mut Rig) {
    let faults = [
        ("repeat-completion=50", "repeated a completion"),
        ("lose-completion=50", "out of order"),
        ("wrong-id=50", "unknown completion"),
        ("poll-excess=5", "ibv_poll_cq returned"),
        ("error-completion=21@100", "IBV_WC_GENERAL_ERR"),
        ("fail=post_send:ENOMEM@100", "ibv_post_send"),
    ];
    for (fault, cause) in faults {
        rig.a.fault(fault);
        for line in ["rdma-writebw -s 64 -l 4 -Q 4 -n 4000", "rdma-writelat -n 400"] {
            rig.via(format!("{line} --no-check --warmup 0")).exits(4).says(cause);
        }
    }
}
