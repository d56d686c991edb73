//! Distances between ports and GPUs, and the GPU that each port is given.

use std::fs;

use harness::{Outcome, Rig, on, quote};

use crate::gpu::{FARTHEST, NEAREST, fields, with_profile};

/// Each port's automatic GPU, by `columns`.
fn automatic(list: &Outcome, columns: &str) -> Vec<String> {
    let records = list.ok().records();
    let chosen = records.iter().filter(|record| record.text("auto") == "1");
    chosen.map(|record| fields(record, columns)).collect()
}

fn in_domains(domains: &str) -> Vec<String> {
    domains.chars().map(|domain| format!("000{domain}:00:00.0")).collect()
}

on!(each_distance_is_told: sim);
fn each_distance_is_told(rig: &mut Rig) {
    let records = rig.a.profile("gpus").run("rdma-ports --gpus").ok().records();
    let rows = records.iter().map(|it| fields(it, "device gpu_index gpu distance nearest auto"));
    let expected = [
        "sim0:1 0 0000:9b:00.0 SYS 0 0",
        "sim0:1 1 0000:4b:00.0 NODE 0 0",
        "sim0:1 2 0000:2b:00.0 PHB 0 0",
        "sim0:1 3 0000:1b:00.0 PIX 1 1",
        "sim0:1 4 0000:1e:00.0 PXB 0 0",
    ];
    assert_eq!(Vec::from_iter(rows), expected);
    let renumbered = rig.a.run("env CUDA_VISIBLE_DEVICES=0,4,2 rdma-ports --gpus --format json");
    assert_eq!(automatic(&renumbered, "gpu_index gpu gpu_name"), ["1 0000:1e:00.0 Stand-in_N"]);
    rig.a.run("rdma-ports --gpus --check").exits(2);
    rig.a.fault("gpu-no-library").run("rdma-ports --gpus").exits(3).says("no GPU driver's library");
}

on!(a_distant_gpu_or_a_redirecting_switch_draws_a_warning: sim);
fn a_distant_gpu_or_a_redirecting_switch_draws_a_warning(rig: &mut Rig) {
    let line = "rdma-writebw -n 5 --gpu 3";
    assert_eq!(with_profile(rig, "gpus").via(line).ok().stderr, "");
    let far = rig.via(format!("{line} --peer-gpu 0"));
    far.ok().says(&format!("at the peer: GPU 0 ({FARTHEST}) is SYS from sim0:1"));
    far.says(&format!("the nearest is GPU 3 ({NEAREST}), at PIX"));
    rig.a.fault("acs");
    rig.via(line).ok().says("warning: sim0:1 and GPU 3").says("share a switch, but ACS on");
}

on!(each_port_of_a_cloud_machine_gets_a_gpu_on_its_own_switch: sim);
fn each_port_of_a_cloud_machine_gets_a_gpu_on_its_own_switch(rig: &mut Rig) {
    // NDv4's switches hold adapters 1 and 2 with GPUs 1 and 2, 3 and 4 with 3 and 4, and so on.
    // The driver may number the GPUs in any order.
    let list = "env CUDA_VISIBLE_DEVICES=2,3,0,1,7,6,4,5 rdma-ports --gpus";
    assert_eq!(automatic(&rig.a.profile("azure-ndv4").run(list), "gpu"), in_domains("1234bcde"));
    assert_eq!(automatic(&rig.a.profile("azure-ndv5").run(list), "gpu"), in_domains("12389abc"));
    let on_buses = ["10", "20", "90", "a0"].map(|bus| format!("0000:{bus}:1c.0 PHB"));
    assert_eq!(automatic(&rig.a.profile("aws-p4d").run(list), "gpu distance"), on_buses);

    // Neither a management port nor one that is down moves the others' GPUs.
    rig.a.profile("azure-ndv5; set device=sim1 state=down; device an0 pci=0100:00/00:02.0; port");
    let rails = rig.a.run("rdma-ports --gpus -d sim0,sim2,sim3");
    assert_eq!(automatic(&rails, "gpu"), in_domains("138"));
}

on!(a_topology_file_replaces_the_guess: sim);
fn a_topology_file_replaces_the_guess(rig: &mut Rig) {
    let line = "rdma-writebw --loopback -d sim0 --gpu auto -n 5 --columns gpu,gpu_distance";
    let guessed = rig.a.profile("azure-ndv4").run(line);
    guessed.ok().says("is a guess: 2 GPUs").says("NCCL_TOPO_FILE");
    assert_eq!(fields(&guessed.record(), "gpu gpu_distance"), "0001:00:00.0 NODE");
    let topology = r#"<system version="1"><cpu numaid="1">
        <pci busid="ffff:ff:01.0" class="0x060400" link_speed="16 GT/s" link_width="16">
          <pci busid="0002:00:00.0" class="0x030200"/><pci busid="0101:00:00.0" class="0x020700"/>
        </pci></cpu></system>"#;
    fs::write(rig.a.scratch().join("topo.xml"), topology).unwrap();
    let told = rig.a.run(format!("env NCCL_TOPO_FILE=topo.xml {line}"));
    assert_eq!(fields(&told.ok().record(), "gpu gpu_distance"), "0002:00:00.0 PIX");
    assert_eq!(told.stderr, "");
    rig.a.run(format!("env NCCL_TOPO_FILE=none.xml {line}")).ok().says("none.xml is no topology");
}

on!(a_mesh_gives_each_rail_its_own_gpu: sim);
fn a_mesh_gives_each_rail_its_own_gpu(rig: &mut Rig) {
    let mesh = format!(
        "rdma-mesh --hosts 1,2 -d sim0,sim1,sim6,sim7 --via {} --min gbps=0 --format json \
         -- rdma-writebw --gpu auto -n 5",
        quote("env RDMA_SIM_HOST={}")
    );
    let records = rig.a.profile("azure-ndv4").run(&mesh).ok().records();
    let mut flows = Vec::from_iter(records.iter().map(|it| fields(it, "from_device gpu peer_gpu")));
    flows.sort();
    let rails = ["sim0", "sim1", "sim6", "sim7"].into_iter().zip(in_domains("12de"));
    let expected = rails.flat_map(|(rail, gpu)| vec![format!("{rail}:1 {gpu} {gpu}"); 2]);
    assert_eq!(flows, Vec::from_iter(expected));
    let isolated = rig.a.run(format!("{mesh} --peer-gpu none")).ok().records();
    assert!(isolated.iter().all(|it| it.text("gpu") != "-" && it.text("peer_gpu") == "-"));
}
