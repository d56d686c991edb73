//! The tools and Debian's programs on the real libmlx5 and libmlx4, over the simulator's model.

use std::fs;
use std::os::unix::fs::symlink;

use harness::{Host, Outcome, Rig, binaries, on, quote, repository};

use crate::measuring::{agreed, in_parallel, tools};

const PROVIDERS: [&str; 2] = ["mlx5", "mlx4"];
const LINKS: [&str; 2] = ["roce", "infiniband"];

fn use_profile(rig: &mut Rig, profile: &str) {
    rig.a.profile(profile);
    rig.b.profile(profile);
}

/// A command line for each cell of the manual's table of modes that InfiniBand and RoCE allow.
fn cells() -> Vec<String> {
    let page = fs::read_to_string(repository().join("man/rdma-toolkit.7")).unwrap();
    let table = page.split(".SH TOOLS AND MODES").nth(1).unwrap().split(".TE").next().unwrap();
    let mut lines = Vec::new();
    // This machine may have no huge pages.
    for row in table.lines().filter(|row| row.starts_with("\\-") && !row.contains("hugepages")) {
        let row = row.replace("\\-", "-");
        let (options, cells) = row.split_once('\t').unwrap();
        for (tool, _) in tools().zip(cells.split('\t')).filter(|(_, cell)| *cell != "no") {
            let size = if tool.contains("atomic") { "" } else { "-s 200" };
            // The tools refuse --verify with these.
            let unchecked = tool.contains("write") && options.contains("UC")
                || options.contains("--buffer-size");
            let verify = if unchecked || options.contains("--verify") { "" } else { "--verify" };
            lines.push(format!("{tool} -n 300 {size} {options} {verify}"));
        }
    }
    assert!(lines.len() > 60);
    lines
}

/// Runs every `step`th cell on each provider and link, starting one further on each time.
fn check_cells(rig: &mut Rig, step: usize) {
    let mut cases = Vec::new();
    let set_ups = PROVIDERS.into_iter().flat_map(|provider| LINKS.map(|link| (provider, link)));
    for (start, (provider, link)) in set_ups.enumerate() {
        if rig.provider(provider) {
            let lines = cells().into_iter().skip(start % step).step_by(step);
            cases.extend(lines.map(|line| (provider, link, line)));
        }
    }
    in_parallel(&cases, |rig, (provider, link, line)| {
        rig.a.provider(provider).profile(link);
        rig.b.provider(provider).profile(link);
        let record = &agreed(rig, line)[0];
        assert_eq!(record.text("device"), format!("{provider}_0:1"));
        let counted = if line.contains("bw ") { "messages" } else { "samples" };
        assert!(record.count(counted) >= 300, "{line}");
    });
}

on!(each_mode_runs_on_one_provider: sim);
fn each_mode_runs_on_one_provider(rig: &mut Rig) {
    check_cells(rig, 4);
}

on!(each_mode_runs_on_each_provider_and_link: sim_full);
fn each_mode_runs_on_each_provider_and_link(rig: &mut Rig) {
    check_cells(rig, 1);
}

on!(mlx5_takes_both_kinds_of_call_in_thread_domains: sim);
fn mlx5_takes_both_kinds_of_call_in_thread_domains(rig: &mut Rig) {
    if !rig.provider("mlx5") {
        return;
    }
    for calls in ["classic", "extended"] {
        for line in ["rdma-writebw -s 64", "rdma-sendbw -c UC -s 64", "rdma-readbw", "rdma-sendbw"]
        {
            let options = format!("-n 200 -q 2 --threads 2 --post-calls {calls}");
            let record = rig.via(format!("{line} {options} --format json")).ok().record();
            assert_eq!([record.count("messages"), record.count("thread_domain")], [400, 1]);
        }
    }
}

on!(front_ends_reach_each_other: sim);
fn front_ends_reach_each_other(rig: &mut Rig) {
    if !rig.provider("mlx4") || !rig.provider("mlx5") {
        return;
    }
    for far in ["mlx4", ""] {
        rig.b.provider(far);
        for line in ["rdma-sendbw -c UD -s 900", "rdma-writebw -b --imm", "rdma-atomiclat"] {
            rig.via(format!("{line} -n 50 --verify")).ok();
        }
    }
}

on!(profiles_the_sink_and_faults_apply: sim);
fn profiles_the_sink_and_faults_apply(rig: &mut Rig) {
    for provider in PROVIDERS {
        if !rig.provider(provider) {
            return;
        }
        let ports = rig.a.clone().profile("multi-port").run("rdma-ports");
        ports.ok().prints(&format!("{provider}_0:2")).prints(&format!("{provider}_1:1"));
        for mode in ["", "--use-srq -q 2"] {
            let line = format!("rdma-sendbw --loopback -n 5000 -s 64 --no-check {mode}");
            assert!(
                rig.a.clone().profile("sink").run(line).ok().record().count("messages") >= 5000
            );
        }
        for (fault, status, text) in [
            ("flip-bit=100", 1, "did not verify"),
            ("cable-cut@100", 4, "IBV_WC_RETRY_EXC_ERR"),
            ("port-down@100", 4, "went down"),
            ("error-completion=10@100", 4, "IBV_WC_REM_ACCESS_ERR"),
            ("bad-wr", 2, "bad-wr cannot be put into the real lib"),
        ] {
            rig.a.fault(fault);
            rig.via("rdma-sendbw -n 1000 -s 300 --verify").exits(status).says(text);
        }
        rig.a.fault("");
    }
}

on!(mlx4_grants_928_bytes_of_which_912_work: sim);
fn mlx4_grants_928_bytes_of_which_912_work(rig: &mut Rig) {
    if !rig.provider("mlx4") {
        return;
    }
    let record = rig.a.run("rdma-inline-probe -c RC --op write --timeout 1").exits(1).record();
    assert_eq!([record.count("granted"), record.count("verified")], [928, 912]);
    rig.via("rdma-writebw -s 928 -I 928 -n 10 --timeout 1").exits(4).says("of 928 bytes");
    rig.via("rdma-writebw -s 912 -I 928 -n 10 --verify").ok();
}

on!(cqprobe_fails_neither_provider: sim);
fn cqprobe_fails_neither_provider(rig: &mut Rig) {
    for provider in PROVIDERS {
        if !rig.provider(provider) {
            return;
        }
        let records = rig.a.run("rdma-cqprobe").ok().records();
        let passed = records.iter().filter(|record| record.text("verdict") == "PASS");
        // The cost of a post is only a note, as is libmlx4's -1 for a full SRQ.
        assert!(records.len() > 15 && passed.count() >= records.len() - 2);
    }
}

/// The file of the libibverbs that the tools load.
fn installed_libibverbs(host: &Host) -> String {
    let outcome = host.shell("ldd \"$(command -v rdma-ports)\" | grep -o '/.*libibverbs.so.1 '");
    fs::canonicalize(outcome.ok().stdout.trim()).unwrap().display().to_string()
}

on!(only_a_known_release_is_modelled: sim);
fn only_a_known_release_is_modelled(rig: &mut Rig) {
    let installed = installed_libibverbs(&rig.a);
    assert!(rig.provider("mlx5") || !installed.contains(".44."), "Debian 12's was refused");
    let folder = rig.a.scratch().display().to_string();
    fs::copy(installed, format!("{folder}/libibverbs.so.1.14.9.0")).unwrap();
    symlink("libibverbs.so.1.14.9.0", format!("{folder}/libibverbs.so.1")).unwrap();
    let outcome = rig.a.command("rdma-ports").env("LD_LIBRARY_PATH", &folder).run();
    outcome.exits(2).says("cannot model libmlx5").says("libibverbs.so.1.14.9.0 is not from");
    rig.a.provider("hfi1").run("rdma-ports").exits(2).says("'hfi1' is not one of efa, mlx4, mlx5");
}

on!(a_child_inherits_the_provider_and_changes_only_its_host: sim);
fn a_child_inherits_the_provider_and_changes_only_its_host(rig: &mut Rig) {
    if !rig.provider("mlx5") {
        return;
    }
    let script = repository().join("scripts/sim");
    let far = "sh -c 'RDMA_SIM_HOST=7 rdma-ports --format json'";
    let line = format!("{} --provider mlx5 {far}", quote(script.to_str().unwrap()));
    let library = binaries().join("librdma_sim.so");
    let outcome = Host::plain().command(line).env("RDMA_SIM_LIBRARY", library.to_str().unwrap());
    outcome.run().ok().prints("mlx5_0:1").prints("10.0.0.7");
}

/// Runs the same line at both ends, and gives the client's outcome.
fn both(rig: &Rig, line: &str) -> Outcome {
    let (client, server) = crate::perftesting::calibrated(|| rig.pair(line, line));
    server.ok();
    client.ok();
    client
}

on!(debians_examples_run: debian);
fn debians_examples_run(rig: &mut Rig) {
    for provider in PROVIDERS {
        if !rig.provider(provider) {
            return;
        }
        for (link, gid) in [("roce", "-g 3"), ("infiniband", "")] {
            use_profile(rig, link);
            let info = rig.b.run("ibv_devinfo -v");
            info.ok()
                .prints(&format!("hca_id:\t{provider}_0"))
                .prints("fe80:0000:0000:0000:0200:5e00:0000:0201");
            for kind in ["rc_pingpong -c", "uc_pingpong -e", "ud_pingpong", "srq_pingpong -c -e"] {
                both(rig, &format!("ibv_{kind} -n 600 {gid}")).prints("600 iters");
            }
            if provider == "mlx5" {
                both(rig, &format!("ibv_rc_pingpong -N -c -n 600 {gid}")).prints("600 iters");
            }
        }
    }
}

fn perftest_on(rig: &mut Rig, provider: &str, link: &str) {
    if !rig.provider(provider) {
        return;
    }
    use_profile(rig, link);
    for tool in crate::perftesting::TOOLS {
        let size = if tool.starts_with("atomic") { "" } else { "-s 64" };
        let before = rig.a.packets_sent();
        both(rig, &format!("ib_{tool} -F -n 200 {size}")).prints(" 200 ");
        assert!(rig.a.packets_sent() >= before + 200, "{tool}");
    }
}

on!(perftest_runs_on_mlx5: debian);
fn perftest_runs_on_mlx5(rig: &mut Rig) {
    perftest_on(rig, "mlx5", "roce");
}

on!(perftest_runs_on_mlx4: debian);
fn perftest_runs_on_mlx4(rig: &mut Rig) {
    perftest_on(rig, "mlx4", "infiniband");
}
