//! Each thing that can be in the way of GPU memory, and what is said of it.

use harness::{Rig, on};

use crate::gpu::{AMD, fields, with_profile};
use crate::measuring::{both_fail, in_full, in_parallel};

/// Faults, the client's options, and what both ends must say when either has those faults.
type Case = (&'static str, &'static str, &'static [&'static str]);

fn refused_at_either_end(profile: &'static str, cases: &[Case]) {
    let cases = Vec::from_iter(cases.iter().flat_map(|case| [(case, true), (case, false)]));
    in_parallel(&cases, |rig, &(&(faults, options, words), at_client)| {
        with_profile(rig, profile);
        if at_client { &mut rig.a } else { &mut rig.b }.fault(faults);
        let ends = rig.pair(format!("rdma-writebw --gpu auto {options}"), "rdma-writebw");
        both_fail(&ends, 3, words);
        let (faulty, sound) = if at_client { (&ends.0, &ends.1) } else { (&ends.1, &ends.0) };
        sound.says(") failed while");
        assert!(!faulty.stderr.contains(") failed while"), "{faults}");
    });
}

on!(a_driver_that_does_not_start_is_explained: sim);
fn a_driver_that_does_not_start_is_explained(_: &Rig) {
    refused_at_either_end(
        "gpus",
        &[
            ("gpu-no-library", "", &["--gpu auto: no GPU driver's library", "libcuda.so.1"]),
            ("fail=gpu_init:100", "", &["finds no GPU", "CUDA_VISIBLE_DEVICES"]),
            ("fail=gpu_init:802", "", &["cuInit failed with error 802", "nvidia-fabricmanager"]),
            ("fail=gpu_init:803", "", &["the kernel module are of different releases"]),
            ("fail=gpu_context:46", "", &["another process has the GPU to itself"]),
            ("fail=gpu_alloc:2:3", "", &["gives no memory", "OUT_OF_MEMORY", "smaller buffers"]),
        ],
    );
}

on!(a_refused_registration_is_explained: sim);
fn a_refused_registration_is_explained(_: &Rig) {
    const DMABUF: &str = "--gpu-path dmabuf";
    refused_at_either_end(
        "gpus",
        &[
            (
                "gpu-no-peermem",
                "--gpu-path peermem",
                &["no peer-memory module", "Bad address", "modprobe", "use dmabuf, which works"],
            ),
            ("gpu-no-rdma", "", &["has no GPUDirect RDMA", "by dmabuf", "by peermem"]),
            ("fail=reg_dmabuf_mr:95", DMABUF, &["this adapter's driver has no dma-buf"]),
            ("fail=reg_dmabuf_mr:93", DMABUF, &["RDMA core is too old", "Linux 5.12"]),
            ("fail=reg_dmabuf_mr:524", DMABUF, &["refuses the PCI topology", "dmesg"]),
            ("fail=reg_dmabuf_mr:EINVAL", DMABUF, &["a bug of rdma-toolkit"]),
            (
                "gpu-proprietary,gpu-no-peermem",
                "",
                &["proprietary kernel module", "open kernel module", "modprobe nvidia-peermem"],
            ),
        ],
    );
    refused_at_either_end(
        AMD,
        &[("gpu-no-export,gpu-no-peermem", "", &["CONFIG_PCI_P2PDMA", "amdgpu-dkms"])],
    );
}

on!(the_default_path_falls_back_to_peermem: sim);
fn the_default_path_falls_back_to_peermem(rig: &mut Rig) {
    for fault in ["gpu-proprietary", "fail=reg_dmabuf_mr:EOPNOTSUPP"] {
        with_profile(rig, "gpus").b.fault(fault);
        let record = in_full(rig, "rdma-readbw --gpu auto --verify -s 4K -n 20");
        assert_eq!(fields(&record, "gpu_path peer_gpu_path"), "dmabuf peermem");
    }
}

on!(a_full_bar1_is_named_with_both_sizes: sim);
fn a_full_bar1_is_named_with_both_sizes(rig: &mut Rig) {
    with_profile(rig, "roce; gpu 0000:10/1b:00.0 bar1=2");
    for path in ["dmabuf", "peermem"] {
        let line = format!("rdma-writebw --gpu 0 --gpu-path {path} -n 2");
        let refused = rig.via(format!("{line} -s 3M"));
        refused.exits(3).says("not the test's 3 MiB: its BAR1 is probably full");
        refused.says("BAR1 has 2 MiB");
        rig.via(format!("{line} -s 2M")).ok();
    }
}

on!(an_end_without_that_gpu_never_falls_back: sim);
fn an_end_without_that_gpu_never_falls_back(rig: &mut Rig) {
    with_profile(rig, "gpus").b.profile("roce; gpu 0000:10/1b:00.0");
    let ends = rig.pair("rdma-sendbw --gpu 3", "rdma-sendbw");
    both_fail(&ends, 3, &["--gpu 3: there is no such GPU", "one of GPU 0 (0000:1b:00.0)"]);
    let hidden = rig.a.run("env CUDA_VISIBLE_DEVICES=0 rdma-sendbw --loopback --gpu 1b:00.0");
    hidden.exits(3).says("CUDA_VISIBLE_DEVICES=0 hides");
    let none = rig.a.run("env CUDA_VISIBLE_DEVICES= rdma-sendbw --loopback --gpu auto");
    none.exits(3).says("finds no GPU");
}

on!(traffic_that_fails_only_on_a_gpu_names_the_end_and_the_obstacle: sim);
fn traffic_that_fails_only_on_a_gpu_names_the_end_and_the_obstacle(_: &Rig) {
    const WORKS: &str = "GPU 3 (0000:1b:00.0) by dmabuf, although host memory works";
    refused_at_either_end(
        "gpus",
        &[
            (
                "gpu-unreachable,acs",
                "",
                &[WORKS, "ACS on 0000:12:00.0 and 0000:12:01.0 redirects", "ATS", "passes"],
            ),
            ("gpu-astray,iommu", "", &[WORKS, "byte 0 is wrong", "(DMA-FQ)", "iommu=pt"]),
            ("gpu-stall,acs-hidden", "--timeout 2", &[WORKS, "never completed", "sudo lspci"]),
        ],
    );
}

on!(the_trial_names_the_direction: sim);
fn the_trial_names_the_direction(rig: &mut Rig) {
    with_profile(rig, "gpus").b.fault("gpu-unreachable");
    let line = "rdma-readlat --gpu auto -n 5";
    rig.via(line).exits(3).says("the server's sim0:1 cannot write to").says("IBV_WC_REM_OP_ERR");
    rig.via(format!("{line} --peer-gpu none")).ok();
    rig.a.fault("gpu-unreachable");
    rig.via(line).exits(3).says("the client's sim0:1 cannot read from").says("IBV_WC_LOC_PROT_ERR");
}

on!(a_call_that_hangs_or_fails_is_named: sim);
fn a_call_that_hangs_or_fails_is_named(rig: &mut Rig) {
    let cases = [
        ("hang=gpu_init", "cuInit has not returned"),
        ("hang=gpu_export", "cuMemGetHandleForAddressRange has not returned"),
        ("hang=gpu_copy@30", "cuMemcpyDtoH_v2"),
        ("fail=gpu_copy:700@30", "GPU 3 (0000:1b:00.0) failed a copy: cuMemcpyDtoH_v2 failed"),
    ];
    in_parallel(&cases, |rig, &(fault, words)| {
        with_profile(rig, "gpus").b.fault(fault);
        let client = "rdma-sendbw --gpu auto --verify -s 100 -n 1000 --timeout 1";
        both_fail(&rig.pair(client, "rdma-sendbw"), 4, &[words]);
        rig.a.wait_until_idle();
    });
    with_profile(rig, "gpus").a.fault("hang=gpu_copy@30");
    let sender = rig.via("rdma-writebw --gpu auto --verify -s 100 --timeout 1");
    sender.exits(4).says("cuMemcpyHtoD_v2 has not returned").says("it is stuck in cuMemcpyHtoD_v2");
}

on!(the_check_of_a_host_covers_its_gpus: sim);
fn the_check_of_a_host_covers_its_gpus(rig: &mut Rig) {
    let integrated = "roce; gpu 000f:00/01:00.0 integrated=yes";
    for (profile, fault, verdicts, words) in [
        ("roce", "", "", "pcie"),
        ("gpus", "", "PASS PASS PASS", "GPU 3 (0000:1b:00.0) registers by dmabuf"),
        ("gpus", "gpu-proprietary", "PASS PASS PASS", "registers by peermem"),
        ("gpus", "gpu-proprietary,gpu-no-peermem", "FAIL PASS PASS", "modprobe nvidia-peermem"),
        ("gpus", "gpu-no-rdma", "NOTE PASS PASS", "no GPUDirect RDMA"),
        ("gpus", "acs", "PASS FAIL PASS", "turn ACS redirection off"),
        ("gpus", "acs,acs-hidden", "PASS SKIP PASS", "sudo lspci -vvv"),
        ("gpus", "iommu", "PASS PASS NOTE", "iommu=pt"),
        ("gpus", "gpu-no-library", "SKIP", "no GPU driver's library"),
        ("gpus", "fail=gpu_init:803", "FAIL", "different releases"),
        ("gpus", "hang=gpu_init", "FAIL", "registering GPU memory: the driver did not answer"),
        (AMD, "acs", "PASS SKIP PASS", "no PCIe switch"),
        (integrated, "", "NOTE SKIP PASS", "is integrated"),
    ] {
        let timeout = if fault.starts_with("hang") { 2 } else { 30 };
        let line = format!("rdma-ports --check --timeout {timeout}");
        let check = rig.a.profile(profile).fault(fault).run(line);
        let records = check.exits(verdicts.contains("FAIL").into()).prints(words).records();
        let of_gpus = records.iter().filter(|record| record.text("probe").starts_with("gpu-"));
        let found = Vec::from_iter(of_gpus.map(|record| record.text("verdict")));
        assert_eq!(found.join(" "), verdicts, "{fault}");
    }
}
