//! Traffic between stand-in GPUs. The CPU crashes if it touches their memory, so a run that ends
//! well has not.

use harness::{Record, Release, Rig, binaries, on, quote};

use crate::measuring::{both_fail, in_full, in_parallel, tools};

/// In the profile `gpus`, GPU 3 is the one on the adapter's switch.
pub(crate) const NEAREST: &str = "0000:1b:00.0";
pub(crate) const FARTHEST: &str = "0000:9b:00.0";
pub(crate) const AMD: &str = "roce pci=0000:10/10:01.0; gpu 0000:10/10:02.0 vendor=amd";

pub(crate) fn with_profile<'a>(rig: &'a mut Rig, profile: &str) -> &'a mut Rig {
    rig.a.profile(profile);
    rig.b.profile(profile);
    rig
}

/// The record's `columns`, with spaces between.
pub(crate) fn fields(record: &Record, columns: &str) -> String {
    columns.split(' ').map(|column| record.text(column)).collect::<Vec<_>>().join(" ")
}

fn counted(record: &Record) -> u64 {
    record.count(if record.columns().contains(&"messages") { "messages" } else { "samples" })
}

on!(every_tool_moves_checked_bytes_by_each_path: sim);
fn every_tool_moves_checked_bytes_by_each_path(_: &Rig) {
    let ways = [("gpus", "dmabuf"), ("gpus", "peermem"), (AMD, "dmabuf"), (AMD, "peermem")];
    let cases = Vec::from_iter(tools().flat_map(|tool| ways.map(|way| (tool, way))));
    in_parallel(&cases, |rig, &(tool, (profile, path))| {
        let size = if tool.contains("atomic") { "" } else { "-s 5001" };
        let line = format!("{tool} --gpu auto --gpu-path {path} --verify -n 40 -t 8 {size}");
        let record = in_full(with_profile(rig, profile), &line);
        let place = if profile == AMD { "0000:10:02.0 PHB" } else { "0000:1b:00.0 PIX" };
        assert_eq!(fields(&record, "gpu gpu_distance gpu_path"), format!("{place} {path}"));
        let far = fields(&record, "peer_gpu peer_gpu_distance peer_gpu_path");
        assert_eq!((far, counted(&record)), (format!("{place} {path}"), 40), "{line}");
    });
}

on!(every_tool_moves_checked_bytes_over_a_real_driver: rxe);
fn every_tool_moves_checked_bytes_over_a_real_driver(rig: &Rig) {
    over_a_real_driver(rig, "dmabuf", "peermem");
}

on!(they_do_so_with_the_ends_paths_swapped: rxe_full);
fn they_do_so_with_the_ends_paths_swapped(rig: &Rig) {
    over_a_real_driver(rig, "peermem", "dmabuf");
}

fn over_a_real_driver(rig: &Rig, path: &str, far_path: &str) {
    let library = binaries().join("librdma_sim.so").display().to_string();
    let stand_ins = format!(
        "env LD_PRELOAD={} RDMA_SIM_ONLY_GPUS=1 RDMA_SIM_FABRIC=/tmp/gpus RDMA_SIM_PROFILE='{}'",
        quote(&library),
        "roce; gpu 0000:10/1b:00.0"
    );
    // Each end takes the first path that works.
    let only =
        |path| if path == "peermem" { "RDMA_SIM_FAULT=gpu-no-export" } else { "RDMA_SIM_FAULT=" };
    let via = format!("{} {stand_ins} {}", rig.b.via(), only(far_path));
    let stand_ins = format!("{stand_ins} {}", only(path));
    for tool in tools() {
        let size = if tool.contains("atomic") { "" } else { "-s 5001" };
        let options = format!("--gpu auto --verify -n 5 -t 4 --warmup 0 {size}");
        let line = format!("{stand_ins} {tool} {options} --format json --via {}", quote(&via));
        let record = rig.a.run(line).ok().record();
        let found = fields(&record, "device gpu gpu_path peer_gpu_path");
        assert_eq!((found, counted(&record)), (format!("rxe0:1 {NEAREST} {path} {far_path}"), 5));
    }
}

on!(a_wrong_bit_in_gpu_memory_is_found: sim);
fn a_wrong_bit_in_gpu_memory_is_found(rig: &mut Rig) {
    with_profile(rig, "gpus").a.fault("flip-bit=20@10");
    let line = "rdma-writebw --gpu auto --verify -s 1500001 -n 40 -t 2 -r 2";
    rig.via(line).exits(1).says("did not verify").says("the buffers are on GPU 3");
    rig.a.fault("");
    // A large message is read back in several copies.
    rig.b.fault("gpu-spoiled");
    rig.via(line).exits(1).says("byte 1048576 of 1500001 in message 0");
    rig.b.fault("");
    assert_eq!(in_full(rig, &line.replace("-n 40", "-n 3")).count("messages"), 3);
}

on!(every_mode_works: sim);
fn every_mode_works(_: &Rig) {
    let cases = [
        ("rdma-writebw -b --verify", 40),
        ("rdma-writebw -s 8 --buffer-size 1M", 20),
        ("rdma-writebw -s 8 --post-calls extended --reversed", 20),
        ("rdma-writebw -c UC -s 8", 20),
        ("rdma-readbw --threads 3 --verify -s 64", 60),
        ("rdma-sendbw --threads 2 --use-srq --verify -b -s 16", 80),
        ("rdma-sendbw -c UD --verify -s 100", 20),
        ("rdma-sendbw -c UD --mcg --mcg-qps 2 --verify -s 100", 40),
        ("rdma-sendbw -R -e --verify -s 100", 20),
        ("rdma-sendlat", 20),
        ("rdma-sendlat -c UD", 20),
        ("rdma-sendlat -c UD --verify", 20),
        ("rdma-sendlat -c UD --use-srq --peer-gpu none", 20),
        ("rdma-writelat -e", 20),
        ("rdma-writelat -c UC", 20),
        ("rdma-writelat --peer-gpu none --no-check", 20),
    ];
    in_parallel(&cases, |rig, &(line, count)| {
        let record = in_full(with_profile(rig, "gpus"), &format!("{line} --gpu auto -n 20"));
        let lost = if line.contains("-c U") { record.count("lost") } else { 0 };
        assert_eq!((counted(&record) + lost, record.text("inline")), (count, "0"), "{line}");
        // A loaded machine may hold an answer up for longer than it is waited for.
        assert!(lost < count / 2, "{line}");
    });
}

on!(a_write_ping_pong_uses_immediates_and_says_so: sim);
fn a_write_ping_pong_uses_immediates_and_says_so(rig: &mut Rig) {
    let said = "the CPU cannot watch GPU memory, so this measures WRITE with immediate";
    let client = "rdma-writelat -n 20 --format json";
    let (near, far) = with_profile(rig, "gpus").pair(client, "rdma-writelat --gpu auto");
    assert_eq!(
        fields(&near.ok().says(said).record(), "imm gpu peer_gpu"),
        format!("1 - {NEAREST}")
    );
    far.ok().says(said);
    assert_eq!(rig.via(format!("{client} --gpu auto --imm")).ok().stderr, "");
    with_profile(rig, "iwarp; gpu 0000:10/1b:00.0");
    rig.via(format!("{client} --gpu 0")).exits(3).says("--gpu: only immediate data").says("iWARP");
    assert_eq!(in_full(rig, "rdma-sendlat --gpu 0 -n 20 --verify").count("samples"), 20);
}

on!(the_far_end_follows_unless_it_is_told_or_chooses: sim);
fn the_far_end_follows_unless_it_is_told_or_chooses(rig: &mut Rig) {
    with_profile(rig, "gpus");
    for (client, server, near_gpu, far_gpu) in [
        ("", "", "-", "-"),
        ("--gpu 0", "", FARTHEST, FARTHEST),
        ("--gpu 1B:00.0", "", NEAREST, NEAREST),
        ("--gpu 0", "--gpu auto", FARTHEST, NEAREST),
        ("--gpu 3", "--gpu none", NEAREST, "-"),
        ("--gpu 3 --peer-gpu none", "", NEAREST, "-"),
        ("--peer-gpu auto", "", "-", NEAREST),
        ("--gpu 3 --peer-gpu 0", "--gpu 0", NEAREST, FARTHEST),
    ] {
        let line = |options| format!("rdma-sendbw --columns gpu,peer_gpu {options}");
        let (near, far) = rig.pair(line(client) + " -n 5", line(server));
        assert_eq!(fields(&near.ok().record(), "gpu peer_gpu"), format!("{near_gpu} {far_gpu}"));
        assert_eq!(fields(&far.ok().record(), "peer_gpu gpu"), format!("{near_gpu} {far_gpu}"));
        assert!(!far.stderr.contains("overrides"));
    }
    let looped = rig.a.run("rdma-readbw --loopback --gpu 0 -n 5 --format json");
    assert_eq!(
        fields(&looped.ok().record(), "peer_gpu peer_gpu_path"),
        format!("{FARTHEST} dmabuf")
    );
    let (near, _) =
        rig.pair("rdma-readbw --gpu 3 -n 5 --format json", "rdma-readbw --gpu-path peermem");
    assert_eq!(fields(&near.ok().record(), "gpu_path peer_gpu_path"), "dmabuf peermem");
    let ends = rig.pair("rdma-sendbw --peer-gpu none", "rdma-sendbw --gpu 3");
    both_fail(&ends, 3, &["--peer-gpu none contradicts the server's --gpu 3"]);
}

on!(what_cannot_work_is_refused_by_name: sim);
fn what_cannot_work_is_refused_by_name(rig: &mut Rig) {
    with_profile(rig, "gpus");
    for (options, cause) in [
        ("--gpu 0 -I 1", "--inline-size 1 cannot work with --gpu"),
        ("--gpu 0 --use-hugepages", "--use-hugepages has no effect"),
        ("--gpu-path dmabuf", "--gpu-path needs --gpu or --peer-gpu"),
        ("--gpu 0 --gpu-path host", "expected one of auto, dmabuf, peermem"),
        ("--gpu 0,1", "--gpu '0,1': expected a GPU's number"),
        ("--use_cuda=0", "--use_cuda is for perftest's names; here, use --gpu"),
    ] {
        rig.via(format!("rdma-sendlat {options}")).exits(2).says(cause);
    }
    rig.a.run("rdma-sendlat --peer-gpu 0").exits(2).says("only the client chooses for the peer");
    let ends = rig.pair("rdma-sendlat -I 64", "rdma-sendlat --gpu auto");
    both_fail(&ends, 3, &["--inline-size 64 cannot work with --gpu"]);
    assert_eq!(in_full(rig, "rdma-sendbw --peer-gpu 3 -I 64 -s 64 -n 5").text("inline"), "1");
    assert_eq!(in_full(rig, "rdma-sendlat --gpu 3 -I 0 -n 5").text("inline"), "0");
}

on!(an_integrated_gpu_is_labelled_host_memory: sim);
fn an_integrated_gpu_is_labelled_host_memory(rig: &mut Rig) {
    for vendor in ["nvidia", "amd"] {
        with_profile(rig, &format!("roce; gpu 000f:00/01:00.0 integrated=yes vendor={vendor}"));
        let outcome = rig.via("rdma-writebw --gpu auto --verify -s 4K -n 20 --format json");
        outcome.ok().says("is integrated, so this measures host memory");
        assert_eq!(fields(&outcome.record(), "gpu_path peer_gpu_path"), "host host");
    }
}

on!(libmlx5_copies_no_small_message_into_gpu_memory: sim);
fn libmlx5_copies_no_small_message_into_gpu_memory(rig: &mut Rig) {
    if !with_profile(rig, "gpus").provider("mlx5") {
        return;
    }
    // The server hears of its GPU only from the client, and the variable asks for the worst.
    for (tool, options) in [("rdma-sendlat", ""), ("rdma-sendbw", "--use-srq --verify")] {
        let client = format!("{tool} --gpu auto -s 8 -n 20 {options} --format json");
        let (near, far) = rig.pair(client, format!("env MLX5_SCATTER_TO_CQE=1 {tool}"));
        far.ok();
        assert_eq!(fields(&near.ok().record(), "device peer_gpu"), format!("mlx5_0:1 {NEAREST}"));
    }
}

on!(an_earlier_release_is_refused_by_name: sim_full);
fn an_earlier_release_is_refused_by_name(rig: &mut Rig) {
    with_profile(rig, "gpus");
    let old = Release::all()[0].binaries().join("rdma-writebw");
    let old = quote(&old.to_string_lossy()).into_owned();
    both_fail(&rig.pair("rdma-writebw --gpu 3", &old), 3, &["cannot do --gpu"]);
    both_fail(&rig.pair("rdma-writebw --peer-gpu 3", &old), 3, &["cannot do --peer-gpu"]);
    both_fail(&rig.pair(&old, "rdma-writebw --gpu 3"), 3, &["cannot do the server's --gpu"]);
}
