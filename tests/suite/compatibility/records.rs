//! A release's saved records, in all four formats, are drawn and judged rightly today.

use std::fs;
use std::path::Path;

use harness::{Host, Rig, quote};

const FORMATS: [&str; 4] = ["table", "tsv", "csv", "json"];

/// A name, the tool and options that make its records, and the title of their chart.
const RUNS: [(&str, &str, &str, &str); 3] = [
    ("sweep", "rdma-writebw", "-s 64,1K,16K", "gbps over bytes: "),
    ("latency", "rdma-sendlat", "-s 8,64,512", "p50_us over bytes: "),
    ("histogram", "rdma-readlat", "--histogram", "samples by latency"),
];

/// Host 2 sends far more slowly than the others. Paced links keep that so on a busy machine.
const PROFILE: &str = "roce rate=0.002; set host=2 send_rate=0.0002";
const MESH: &str = "--hosts 1,2,3 --via 'env RDMA_SIM_HOST={}' --retries 1 --tolerance 75";
const MESH_TOOL: &str = "rdma-writebw -e -s 4K -t 2 -n 8 --warmup 0";

pub(super) fn save(rig: &Rig, tools: &Path, samples: &Path) {
    let path = format!("PATH={}:$PATH", quote(tools.to_str().unwrap()));
    for format in FORMATS {
        for (name, tool, options, _) in RUNS {
            let line = format!("{path} {tool} --loopback -e -n 3 {options} --format {format}");
            let run = rig.a.shell(line);
            fs::write(samples.join(format!("{name}.{format}")), &run.ok().stdout).unwrap();
        }
        let line = format!("{path} rdma-mesh {MESH} --format {format} -- {MESH_TOOL}");
        let run = rig.a.clone().profile(PROFILE).shell(line);
        fs::write(samples.join(format!("mesh.{format}")), &run.exits(1).stdout).unwrap();
    }
}

pub(super) fn check(samples: &Path) {
    for format in FORMATS {
        let read = |line: &str, name: &str| {
            let records = fs::read(samples.join(format!("{name}.{format}"))).unwrap();
            Host::plain().command(line).input(records).run()
        };
        for (name, _, _, title) in RUNS {
            assert_eq!(read("rdma-plot --ascii", name).ok().prints(title).stderr, "");
        }
        for name in ["sweep", "latency"] {
            let points = read("rdma-plot --svg", name).ok().stdout.matches("<circle").count();
            assert_eq!(points, 3, "{name}.{format}");
        }
        let chart = read("rdma-plot --ascii", "mesh");
        chart.ok().prints("gbps between 3 hosts").prints("\n< from 2 sim0:1: 0.000");
        let judged = read("rdma-mesh --suspects --tolerance 75", "mesh");
        let mut suspects = judged.exits(1).says("1 suspect in 6 flows between 3 hosts").records();
        suspects.retain(|record| record.text("verdict") == "FAIL");
        let suspect = ["host", "device", "dir"].map(|column| suspects[0].text(column));
        assert_eq!(suspect, ["2", "sim0:1", "out"], "mesh.{format}");
    }
}
