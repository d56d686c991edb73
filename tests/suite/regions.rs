//! Where the bandwidth tools' messages lie in the buffers.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use harness::{Rig, on};

/// For each queue pair, the local addresses and the remote ones that it used.
fn addresses(rig: &Rig, line: &str) -> Vec<[BTreeSet<u64>; 2]> {
    let log = rig.a.scratch().join("addresses");
    fs::write(&log, "").unwrap();
    let calls = if line.contains("atomic") { "" } else { "--post-calls classic" };
    let line = format!("{line} --loopback --no-check {calls}");
    rig.a.command(line).env("RDMA_SIM_ADDRESSES", log.to_str().unwrap()).run().ok();
    let mut queues = BTreeMap::<u64, [BTreeSet<u64>; 2]>::new();
    for line in fs::read_to_string(&log).unwrap().lines() {
        let numbers: Vec<u64> = line.split(' ').map(|word| word.parse().unwrap()).collect();
        let [local, remote] = queues.entry(numbers[0]).or_default();
        local.insert(numbers[1]);
        remote.insert(numbers[2]);
    }
    queues.into_values().collect()
}

fn cache_lines(queues: &[[BTreeSet<u64>; 2]]) -> [usize; 2] {
    [0, 1].map(|end| {
        let addresses = queues.iter().flat_map(|queue| &queue[end]);
        BTreeSet::from_iter(addresses.map(|address| address / 64)).len()
    })
}

on!(each_queue_pair_keeps_to_a_region_of_its_own: sim);
fn each_queue_pair_keeps_to_a_region_of_its_own(rig: &Rig) {
    // Beyond 32 regions, or 1 MiB more than the first, the queue pairs share them.
    for (tool, most) in [
        ("writebw -s 64 -I 0", 32),
        ("writebw -s 64k", 17),
        ("readbw -s 1000", 32),
        ("atomicbw", 32),
    ] {
        let alone = cache_lines(&addresses(rig, &format!("rdma-{tool} -n 150")));
        for (qps, regions) in [(5, 5), (40, most)] {
            let queues = addresses(rig, &format!("rdma-{tool} -n 150 -q {qps}"));
            assert_eq!(queues.len(), qps, "{tool}");
            assert!(queues.chunks(1).all(|queue| cache_lines(queue) == alone), "{tool} -q {qps}");
            assert_eq!(cache_lines(&queues), alone.map(|lines| lines * regions), "{tool} -q {qps}");
        }
    }
}
