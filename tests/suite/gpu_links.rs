//! perftest's flags for other kinds of memory, under its names.

use std::fs;

use harness::{Host, Rig, on};

use crate::gpu::{AMD, FARTHEST, NEAREST, fields, with_profile};
use crate::perftesting::{Role, TOOLS, facing, linked, row};

on!(a_health_check_s_line_runs_unchanged: sim_full);
fn a_health_check_s_line_runs_unchanged(rig: &mut Rig) {
    with_profile(rig, "gpus");
    let line = linked(&rig.a, "ib_write_bw -F -s 8388608 --report_gbits --use_cuda=3 -d sim0");
    let (server, port) = rig.listen(&line);
    // The simulator copies 40 GB.
    let client = rig.a.command(format!("{line} -p {port} 127.0.0.1")).limit(600).run();
    let server = server.wait();
    assert_eq!(row(&client)[..2], [8388608.0, 5000.0]);
    assert_eq!(row(&server)[..2], [8388608.0, 5000.0]);
}

on!(the_flags_come_in_any_order_and_hold_for_one_end: sim);
fn the_flags_come_in_any_order_and_hold_for_one_end(rig: &mut Rig) {
    for (profile, flags, gpu, path) in [
        ("gpus", "--use_cuda 0", FARTHEST, "peermem"),
        ("gpus", "--use_cuda_dmabuf --use_cuda=3", NEAREST, "dmabuf"),
        ("gpus", "--use_cuda_bus_id=0000:1B:00.0 --use_cuda=0", NEAREST, "peermem"),
        ("gpus", "--use_cuda_pcie_mapping --use_cuda=3 --use_cuda_dmabuf", NEAREST, "dmabuf"),
        (AMD, "--use_rocm=0", "0000:10:02.0", "peermem"),
        (AMD, "--use_rocm_dmabuf --use_rocm=0", "0000:10:02.0", "dmabuf"),
    ] {
        let link = linked(&with_profile(rig, profile).a, &format!("ib_send_bw -n 5 {flags}"));
        let own = "rdma-sendbw -n 5 --format json";
        for own in [rig.pair(&link, own).1, rig.pair(own, &link).0] {
            let found = fields(&own.ok().record(), "gpu peer_gpu peer_gpu_path");
            assert_eq!(found, format!("- {gpu} {path}"), "{flags}");
        }
    }
}

on!(a_flag_gets_what_it_names_or_nothing: sim);
fn a_flag_gets_what_it_names_or_nothing(rig: &mut Rig) {
    let mapped = "--use_cuda=3 --use_cuda_dmabuf --use_cuda_pcie_mapping";
    for (fault, flags, cause) in [
        ("", "--use_rocm=0", "libamdhip64"),
        ("gpu-no-peermem", "--use_cuda=3", "no peer-memory module"),
        ("gpu-no-pcie-mapping", mapped, "no mapping through PCIe"),
    ] {
        with_profile(rig, "gpus").a.fault(fault);
        let server = linked(&rig.b, "ib_read_bw");
        rig.pair(format!("{server} {flags}"), &server).0.exits(3).says(cause);
    }
    let server = linked(&rig.b, "ib_read_bw");
    rig.pair(format!("{server} -n 5 --use_cuda=3 --out_json"), &server).0.ok();
    let file = fs::read_to_string(rig.a.scratch().join("perftest_out.json")).unwrap();
    assert!(file.contains("\"cuda_device\": 3\n"), "{file}");
}

#[test]
fn the_help_has_the_word_that_scripts_look_for_and_wrong_flags_are_named() {
    let host = Host::plain();
    for tool in TOOLS {
        host.run(linked(&host, &format!("ib_{tool} --help"))).ok().prints("use_cuda");
    }
    for (flags, cause) in [
        ("--use_cuda_dmabuf", "--use_cuda_dmabuf needs --use_cuda"),
        ("--use_cuda=0 --use_rocm_dmabuf", "--use_rocm_dmabuf needs --use_rocm"),
        ("--use_cuda=0 --use_rocm=0", "exclude each other"),
        ("--use_cuda=0 --use_cuda_pcie_mapping", "needs --use_cuda_dmabuf"),
        ("--use_cuda=auto", "expected a GPU's number"),
        ("--use_cuda_bus_id=3", "expected a bus id"),
        ("--use_cuda=0 -I 64", "cannot work with --gpu"),
        ("--use_cuda=0 --mmap=file", "exclude each other"),
        ("--mmap-offset=4096", "--mmap-offset needs --mmap"),
    ] {
        host.run(linked(&host, &format!("ib_write_bw {flags} localhost"))).exits(2).says(cause);
    }
}

on!(a_file_holds_the_buffers: sim);
fn a_file_holds_the_buffers(rig: &Rig) {
    let file = rig.b.scratch().join("buffer");
    fs::write(&file, [7; 3 * 4096]).unwrap();
    let run = |flags: &str| {
        let server = linked(&rig.b, &format!("ib_atomic_bw {flags}"));
        rig.pair(linked(&rig.a, "ib_atomic_bw -n 50 --data_validation"), server).0
    };
    run("--mmap-offset=4096 --mmap=buffer").ok();
    let bytes = fs::read(&file).unwrap();
    assert_eq!(bytes[4096..4104], 50u64.to_ne_bytes());
    assert!(bytes[..4096].iter().chain(&bytes[8192..]).all(|&byte| byte == 7));
    run("--mmap=buffer --mmap-offset=12288")
        .exits(3)
        .says("it has 12 KiB, and the buffers reach to 16");
    run("--mmap=buffer --mmap-offset=1").exits(3).says("no multiple of 4096");
    run("--mmap=nowhere").exits(3).says("--mmap nowhere: No such file");
}

on!(a_real_perftest_is_the_far_end: debian);
fn a_real_perftest_is_the_far_end(rig: &mut Rig) {
    with_profile(rig, "gpus");
    for role in [Role::Client, Role::Server] {
        for tool in ["write_bw", "read_bw", "send_lat"] {
            let line = format!("ib_{tool} -F -n 50 -x 3");
            let link = linked(&rig.a, &format!("{line} --use_cuda=3"));
            let (ours, theirs) = facing(rig, role, &link, &line);
            assert_eq!((row(&ours)[1], theirs.status.code()), (50.0, Some(0)), "{tool}");
        }
    }
    let against = |ours: &str, theirs| facing(rig, Role::Client, ours, theirs).0;
    let own = against("rdma-writebw --gpu auto --format json", "ib_write_bw -F -x 3");
    own.ok().says("--gpu holds for this end only");
    assert_eq!(fields(&own.record(), "gpu peer_gpu"), format!("{NEAREST} -"));
    against("rdma-writebw --peer-gpu 0", "ib_write_bw").exits(2).says("--peer-gpu cannot work");
    against("rdma-writelat --gpu 3", "ib_write_lat").exits(2).says("--write_with_imm");
}
