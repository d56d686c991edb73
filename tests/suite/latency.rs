//! The latency tools when all is well.

use harness::{Rig, on};

use crate::measuring::{LATENCY, agreed, in_full};

on!(every_sample_is_kept_and_the_figures_are_in_order: sim, rxe);
fn every_sample_is_kept_and_the_figures_are_in_order(rig: &Rig) {
    for tool in LATENCY {
        // More than a WRITE's one-byte tag can count.
        let record = &agreed(rig, &format!("{tool} -n 300"))[0];
        assert_eq!(
            record.columns().join(" "),
            "device op bytes samples min_us p50_us mean_us p99_us p999_us max_us"
        );
        let figures =
            ["min_us", "p50_us", "p99_us", "p999_us", "max_us"].map(|column| record.number(column));
        assert!(
            record.count("samples") == 300 && figures[0] > 0.0 && figures.is_sorted(),
            "{record:?}"
        );
        assert!((figures[0]..=figures[4]).contains(&record.number("mean_us")));
    }
}

on!(send_and_write_report_half_a_round_trip: sim);
fn send_and_write_report_half_a_round_trip(rig: &mut Rig) {
    rig.a.profile("roce delay=20ms");
    rig.b.profile("roce delay=20ms");
    for (tool, trip, least) in [
        ("rdma-writelat", "half", 2e4),
        ("rdma-sendlat", "half", 2e4),
        ("rdma-readlat", "whole", 4e4),
    ] {
        let record = in_full(rig, &format!("{tool} -n 12 --warmup 0"));
        assert!(
            record.text("trip") == trip && (least..2.0 * least).contains(&record.number("min_us")),
            "{record:?}"
        );
    }
}

on!(the_histogram_and_the_intervals_hold_every_sample: sim);
fn the_histogram_and_the_intervals_hold_every_sample(rig: &mut Rig) {
    rig.a.profile("roce delay=200us");
    let buckets = agreed(rig, "rdma-sendlat -n 400 --histogram");
    assert_eq!(buckets[0].columns().join(" "), "device op bytes from_us to_us samples");
    assert!(buckets.windows(2).all(|pair| pair[0].number("to_us") <= pair[1].number("from_us")));
    let intervals = agreed(rig, "rdma-readlat -n 400 --interval 20ms");
    for records in [buckets, intervals] {
        assert!(records.len() > 1);
        assert_eq!(records.iter().map(|record| record.count("samples")).sum::<u64>(), 400);
    }
}

on!(a_sweep_of_writes_starts_afresh_for_each_size: sim);
fn a_sweep_of_writes_starts_afresh_for_each_size(rig: &Rig) {
    let records = agreed(rig, "rdma-writelat -n 257 -s 8,8,1,4k,8");
    assert_eq!(Vec::from_iter(records.iter().map(|record| record.count("samples"))), [257; 5]);
}

on!(a_lost_answer_is_counted_and_not_timed: sim);
fn a_lost_answer_is_counted_and_not_timed(rig: &mut Rig) {
    rig.b.fault("loss=12");
    for line in ["rdma-sendlat -c UD", "rdma-sendlat -c UC -e --verify", "rdma-writelat -c UC"] {
        let outcome = rig.via(format!("{line} -n 60 --warmup 0 --no-check --format json"));
        let record = outcome.ok().record();
        assert_eq!(record.count("samples") + record.count("lost"), 60);
        assert_eq!(outcome.stderr.contains("were lost"), record.count("lost") > 0);
    }
    rig.b.fault("loss=100");
    rig.via("rdma-sendlat -c UD -n 100000 --no-check --timeout 0.5")
        .exits(4)
        .says("no message arrived");
}
