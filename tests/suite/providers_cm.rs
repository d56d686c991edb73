//! rdma_cm between two simulated hosts: the real librdmacm over the simulator's kernel side.

use std::time::Duration;

use harness::{Rig, on, wait_until};

use crate::measuring::{agreed, in_parallel, tools};

const LINKS: [&str; 3] = ["roce", "infiniband", "iwarp"];

on!(the_tools_connect_on_every_link: sim);
fn the_tools_connect_on_every_link(_: &Rig) {
    let cases = LINKS.into_iter().flat_map(|link| tools().map(move |tool| (link, tool)));
    let is_possible = |(link, tool): &(&str, &str)| *link != "iwarp" || !tool.contains("atomic");
    in_parallel(&Vec::from_iter(cases.filter(is_possible)), |rig, (link, tool)| {
        rig.a.profile(link);
        rig.b.profile(link);
        let (options, counted, count) =
            if tool.ends_with("bw") { ("-q 3", "messages", 150) } else { ("", "samples", 50) };
        let record = &agreed(rig, &format!("{tool} -R -n 50 --verify {options}"))[0];
        assert_eq!(record.count(counted), count);
    });
}

on!(infiniband_needs_ipoib: sim);
fn infiniband_needs_ipoib(rig: &mut Rig) {
    rig.a.profile("no-ipoib");
    rig.b.profile("infiniband");
    rig.via("rdma-writebw -n 5").ok();
    rig.via("rdma-writebw -n 5 -R").exits(3).says("IPoIB");
}

on!(perftest_connects_on_every_link: debian);
fn perftest_connects_on_every_link(rig: &mut Rig) {
    for (link, port) in LINKS.into_iter().zip(7..) {
        rig.a.profile(link);
        rig.b.profile(link);
        let line = format!("ib_read_bw -R -F -n 200 -p {port}");
        let binding = rig.b.scratch().join(format!("fabric/cm/106-10.0.0.2-{port}"));
        // The link's text ends with the number of the id that listens, or with 0.
        let listens = || binding.read_link().is_ok_and(|to| !to.to_string_lossy().ends_with(":0"));
        let attempt = || {
            let server = rig.b.spawn(&line);
            wait_until("the server listened", Duration::from_secs(60), listens);
            let client = rig.a.run(format!("{line} 10.0.0.2"));
            // perftest connects twice, and its client does not wait for the second listener.
            let came_too_early = client.stderr.contains("RDMA_CM_EVENT_REJECTED");
            if came_too_early {
                server.signal(harness::Signal::Kill);
            }
            let server = server.wait();
            // A server that was killed leaves its binding behind.
            let _ = std::fs::remove_file(&binding);
            (!came_too_early).then_some((client, server))
        };
        let (client, server) = crate::perftesting::calibrated(|| {
            (0..10).find_map(|_| attempt()).expect("ten clients in a row were rejected")
        });
        server.ok();
        client.ok().prints(" 200 ");
    }
}
