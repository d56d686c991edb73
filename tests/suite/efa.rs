//! SRD, on the real libefa over the simulator's model of EFA, which keeps nothing in order.

use harness::{Host, Record, Rig, on};

use crate::gpu::{fields, with_profile};
use crate::measuring::{against_bare_server, agreed, both_fail, in_full, in_parallel};
use crate::perftesting::{Role, facing, linked, row};

/// Puts both hosts on EFA, with these keys of the profile.
pub(crate) fn on_efa<'a>(rig: &'a mut Rig, keys: &str) -> &'a mut Rig {
    rig.a.provider("efa");
    rig.b.provider("efa");
    with_profile(rig, &format!("roce {keys}"))
}

fn counted(record: &Record) -> u64 {
    record.count(if record.columns().contains(&"messages") { "messages" } else { "samples" })
}

/// Runs each line with 300 messages, and sees that it counts that many times its factor.
fn run_each(cases: &[(&str, u64)], keys: &str) {
    in_parallel(cases, |rig, &(line, factor)| {
        let record = in_full(on_efa(rig, keys), &format!("{line} -n 300"));
        assert_eq!((record.text("transport"), counted(&record)), ("SRD", 300 * factor), "{line}");
    });
}

on!(send_and_read_run_on_srd_unasked: sim);
fn send_and_read_run_on_srd_unasked(rig: &mut Rig) {
    if !rig.provider("efa") {
        return;
    }
    assert_eq!(agreed(rig, "rdma-sendbw -n 100")[0].count("bytes"), 8928);
    let cases = [
        ("rdma-sendbw -c SRD -s 8", 1),
        ("rdma-sendbw --verify -q 3 -t 7", 3),
        ("rdma-sendbw --verify -b -s 24 -t 16 -r 16 -l 4", 2),
        ("rdma-sendbw --verify --threads 2 -q 4 -e -s 100", 4),
        ("rdma-sendbw --imm --reversed -s 100 -r 2", 1),
        ("rdma-readbw", 1),
        ("rdma-readbw --verify -b -q 2 -s 70001 -t 9", 4),
        ("rdma-sendlat", 1),
        ("rdma-sendlat --verify -e -s 8928", 1),
        ("rdma-readlat --verify -s 5001", 1),
    ];
    run_each(&cases, "");
}

on!(write_runs_where_libefa_has_it: sim);
fn write_runs_where_libefa_has_it(rig: &mut Rig) {
    if !rig.provider("efa") {
        return;
    }
    let tried = rig.via("rdma-writebw -n 5");
    if !tried.status.success() {
        tried.exits(3).says("SRD has no WRITE here").says("rdma-core 46");
        return;
    }
    let cases = [
        ("rdma-writebw", 1),
        ("rdma-writebw --verify -b -q 2 -s 70001 -t 9", 4),
        ("rdma-writelat", 1),
        ("rdma-writelat --verify -s 70001", 1),
    ];
    run_each(&cases, "");
}

on!(an_efa_that_waits_for_no_receive_is_never_sent_too_much: sim);
fn an_efa_that_waits_for_no_receive_is_never_sent_too_much(rig: &mut Rig) {
    if rig.provider("efa") {
        let cases = [
            ("rdma-sendbw -s 64 -r 4", 1),
            ("rdma-sendbw --verify -b -q 2 -s 64 -r 16", 4),
            ("rdma-sendlat", 1),
        ];
        run_each(&cases, "efa_rnr_retry=no efa_read=no efa_write=no efa_events=no");
    }
}

on!(ud_and_gpus_work_there_too: sim);
fn ud_and_gpus_work_there_too(rig: &mut Rig) {
    if !rig.provider("efa") {
        return;
    }
    for tool in ["rdma-sendbw", "rdma-sendlat"] {
        let record = in_full(rig, &format!("{tool} -c UD --verify -s 100 -n 100"));
        assert_eq!(
            (record.text("transport"), counted(&record) + record.count("lost")),
            ("UD", 100)
        );
    }
    for tool in ["rdma-sendbw", "rdma-readbw"] {
        let line = format!("{tool} --gpu auto --verify -s 5001 -n 40 -t 8");
        let record = in_full(with_profile(rig, "gpus"), &line);
        assert_eq!(fields(&record, "transport gpu_path messages"), "SRD dmabuf 40");
    }
}

on!(a_sweep_ends_at_the_devices_limit: sim);
fn a_sweep_ends_at_the_devices_limit(rig: &mut Rig) {
    if rig.provider("efa") {
        rig.b.profile("roce efa_max_rdma=32768");
        for (tool, largest) in [("rdma-sendbw", 8192), ("rdma-readbw", 32768)] {
            let records = agreed(rig, &format!("{tool} -a -n 5"));
            assert_eq!(records.last().unwrap().count("bytes"), largest);
        }
    }
}

on!(what_an_efa_lacks_is_refused_by_name: sim);
fn what_an_efa_lacks_is_refused_by_name(rig: &mut Rig) {
    if !rig.provider("efa") {
        return;
    }
    // Only the server has the keys, since either end may be the older.
    let cases = [
        ("rdma-sendbw -c RC", "", "EFA has no --connection RC"),
        ("rdma-sendlat -c UC", "", "EFA has no --connection UC"),
        ("rdma-atomicbw", "", "EFA has no atomic operations"),
        ("rdma-sendbw -s 8929", "", "8928"),
        ("rdma-readbw -s 65537", "efa_max_rdma=65536", "65536"),
        ("rdma-readlat", "efa_read=no", "SRD has no READ here"),
        ("rdma-writebw", "efa_write=no", "SRD has no WRITE here"),
        ("rdma-sendbw -e", "efa_events=no", "-e"),
        ("rdma-sendlat -I 33 -s 33", "", "inline"),
        ("rdma-sendbw --use-srq", "", "--use-srq"),
        ("rdma-sendbw -Q 8", "", "--cq-mod has no effect on EFA"),
        ("rdma-readbw -o 4", "", "--outs has no effect on EFA"),
        ("rdma-sendbw --sl 3", "", "--sl has no effect on EFA"),
        ("rdma-sendbw -m 1024", "", "--mtu has no effect on EFA"),
        ("rdma-sendbw -u 10", "", "--qp-timeout has no effect on EFA"),
        ("rdma-sendbw -R", "", "rdma_cm"),
    ];
    in_parallel(&cases, |rig, &(line, keys, cause)| {
        on_efa(rig, "").b.profile(&format!("roce {keys}"));
        both_fail(&against_bare_server(rig, line), 3, &[cause]);
    });
}

on!(srd_is_refused_on_other_links: sim);
fn srd_is_refused_on_other_links(rig: &Rig) {
    let cause = "--connection SRD needs an EFA, and this link is";
    both_fail(&against_bare_server(rig, "rdma-sendbw -c SRD"), 3, &[cause]);
}

on!(an_efas_port_is_listed_and_passes: sim);
fn an_efas_port_is_listed_and_passes(rig: &mut Rig) {
    if rig.provider("efa") {
        let port = rig.a.run("rdma-ports --format json").ok().record();
        assert_eq!(fields(&port, "state link gid_index"), "active efa 0");
        let checks = rig.a.run("rdma-ports --check --format json").ok().records();
        let gid = checks.iter().find(|check| check.text("probe") == "gid").unwrap();
        assert_eq!(gid.text("verdict"), "PASS");
    }
}

on!(a_mesh_runs_on_srd: sim);
fn a_mesh_runs_on_srd(rig: &mut Rig) {
    if rig.provider("efa") {
        let hosts = "--hosts 1,2,3 --via 'env RDMA_SIM_HOST={}' --columns verdict,transport";
        let flows = rig.a.run(format!("rdma-mesh {hosts} --min gbps=0 -- rdma-sendbw -n 50"));
        assert_eq!(flows.ok().stdout.lines().filter(|line| *line == "PASS     SRD").count(), 6);
    }
}

#[test]
fn no_tool_needs_libefa_to_start() {
    for tool in crate::install::tools() {
        let libraries = Host::plain().shell(format!("ldd \"$(command -v {tool})\""));
        assert!(!libraries.ok().prints("libc.so").stdout.contains("libefa"), "{tool}");
    }
}

on!(perftest_is_met_on_srd_in_either_role: debian);
fn perftest_is_met_on_srd_in_either_role(rig: &mut Rig) {
    if !rig.provider("efa") {
        return;
    }
    let tools = ["send_bw", "send_lat", "read_bw", "read_lat"];
    let cases =
        Vec::from_iter(tools.iter().flat_map(|it| [(it, Role::Client), (it, Role::Server)]));
    in_parallel(&cases, |rig, &(tool, role)| {
        let line = format!("ib_{tool} -c SRD -x 0 -s 4096 -n 200 -F");
        let ours = linked(&on_efa(rig, "").a, &line);
        let (ours, perftest) = facing(rig, role, &ours, &line);
        ours.ok().prints("Connection type : SRD");
        let client = if role == Role::Client { &ours } else { perftest.ok() };
        assert_eq!(row(client)[..2], [4096.0, 200.0], "{line}");
        perftest.ok();
    });
}
