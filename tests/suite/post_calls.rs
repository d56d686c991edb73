//! The two kinds of post call, as the real libmlx5 sees them.

use std::fs;

use harness::{Rig, on};

on!(a_list_rings_one_doorbell_and_a_lone_request_is_copied: sim);
fn a_list_rings_one_doorbell_and_a_lone_request_is_copied(rig: &mut Rig) {
    if !rig.provider("mlx5") {
        return;
    }
    let log = rig.a.scratch().join("doorbells");
    for (options, calls, bytes) in [("", 20, "8"), ("-l 1 -I 0", 640, "64"), ("-l 1", 640, "128")] {
        for kind in ["classic", "extended"] {
            fs::write(&log, "").unwrap();
            let line = format!(
                "rdma-writebw --loopback --no-check --warmup 0 -s 64 -n 640 \
                 --post-calls {kind} {options}"
            );
            rig.a.command(line).env("RDMA_SIM_DOORBELLS", log.to_str().unwrap()).run().ok();
            let written = fs::read_to_string(&log).unwrap();
            assert_eq!(Vec::from_iter(written.lines()), vec![bytes; calls], "{kind} {options}");
        }
    }
}

on!(the_extended_calls_are_the_default: sim, rxe);
fn the_extended_calls_are_the_default(rig: &Rig) {
    // Without a warm-up nothing is timed.
    let record = rig.via("rdma-writebw -s 64 -n 100 --warmup 0 --format json").ok().record();
    assert_eq!(record.text("post_calls"), "extended");
    let table = rig.via("rdma-readlat -n 100 --warmup 0 --format perftest");
    table.ok().prints("ibv_wr* API     : ON");
}

on!(the_calls_do_not_change_once_the_measuring_has_begun: sim);
fn the_calls_do_not_change_once_the_measuring_has_begun(rig: &mut Rig) {
    // The sink's extended calls are much the dearer.
    let line = "rdma-writebw --loopback --no-check -s 64 -n 100000 --warmup 0 --repeat 2";
    let records = rig.a.profile("sink").run(format!("{line} --format json")).ok().records();
    assert_eq!([0, 1].map(|at| records[at].text("post_calls")), ["extended"; 2]);
}

on!(every_shape_of_list_completes_through_the_extended_calls: sim);
fn every_shape_of_list_completes_through_the_extended_calls(rig: &mut Rig) {
    if !rig.provider("mlx5") {
        return;
    }
    for tool in ["writebw", "writebw -I 0", "sendbw", "sendbw -I 0", "readbw"] {
        for shape in ["-l 1 -Q 1", "-l 2 -Q 5", "-l 8 -Q 2", "-l 8 -Q 8 -q 2"] {
            let line = format!("rdma-{tool} -s 64 -n 301 {shape} --post-calls extended");
            let record = rig.via(line).ok().record();
            assert_eq!(record.count("messages"), 301 * record.count("qps"), "{tool} {shape}");
        }
    }
}

on!(a_long_run_warms_up_with_whole_batches_on_many_queue_pairs: sim);
fn a_long_run_warms_up_with_whole_batches_on_many_queue_pairs(rig: &mut Rig) {
    let host = rig.a.profile("sink");
    host.run("rdma-writebw --loopback --no-check -s 64 -n 12800 -q 1024").ok();
    assert_eq!(host.packets_sent(), 1024 * (12800 + 128));
}
