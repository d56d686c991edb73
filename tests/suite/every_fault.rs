//! Every fault of the simulator against the measuring tools: a right result or a diagnosis.

use harness::{Outcome, Rig, on, repository};

use crate::measuring::{in_parallel, tools};

const MESSAGES: u64 = 400;
const SET_UP_CALLS: [&str; 19] = [
    "get_device_list",
    "open_device",
    "query_device",
    "query_port",
    "query_gid_table",
    "query_qp",
    "alloc_pd",
    "alloc_td",
    "alloc_parent_domain",
    "reg_mr",
    "create_comp_channel",
    "create_cq",
    "create_qp",
    "create_srq",
    "create_ah",
    "modify_qp",
    "attach_mcast",
    "post_recv",
    "post_srq_recv",
];

/// The faults that the simulator's manual lists, with a few of the generic ones spelled out.
fn faults() -> Vec<String> {
    let manual = std::fs::read_to_string(repository().join("tests/sim/README.md")).unwrap();
    let rows =
        manual.split("## Faults").nth(1).unwrap().lines().filter(|line| line.starts_with("| `"));
    let names = rows.flat_map(|row| row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2));
    let mut faults: Vec<_> =
        names.filter(|name| !name.contains("VERB")).map(str::to_owned).collect();
    assert!(faults.len() > 60);
    faults.extend(
        [
            "fail=post_send:ENOMEM@50",
            "fail=poll_cq:EIO@50",
            "hang=post_send@50",
            "crash=poll_cq@50",
        ]
        .map(String::from),
    );
    faults
}

#[track_caller]
fn assert_right_or_explained(outcome: &Outcome, case: &str) {
    match outcome.status.code() {
        Some(0) => {
            let record = outcome.record();
            let counted = record.count(if record.columns().contains(&"samples") {
                "samples"
            } else {
                "messages"
            });
            assert_eq!(counted, MESSAGES, "{case}");
        }
        Some(1 | 3 | 4) => {
            assert!(outcome.stdout.is_empty() && outcome.stderr.contains("remedy:"), "{case}")
        }
        _ => panic!("{case}: {}", outcome.status),
    }
}

fn check(rig: &mut Rig, (tool, fault, at_client): &(&str, String, bool)) {
    // A crash on the client's own end kills it, as it would any program.
    let faulty = if *at_client && !fault.starts_with("crash") { &mut rig.a } else { &mut rig.b };
    faulty.fault(fault);
    let size = if tool.contains("atomic") { "" } else { "-s 100" };
    let events = match fault.contains("event") || fault.contains("channel") {
        true if *tool == "rdma-writelat" => "-e --imm",
        true => "-e",
        false => "",
    };
    // Without --verify the loops take their short cuts, which must be as hard to fool.
    let spoils_data = ["flip-bit", "inline-"].iter().any(|name| fault.starts_with(name));
    let verify = if spoils_data || !at_client { "--verify" } else { "" };
    let line =
        format!("{tool} -n {MESSAGES} {size} {events} {verify} --timeout 1 --connect-timeout 3");
    let outcome = rig.via(&line);
    assert_right_or_explained(&outcome, &format!("{line} with {fault}"));
    rig.a.wait_until_idle();
}

on!(each_against_one_tool: sim);
fn each_against_one_tool(_: &Rig) {
    let tools = ["rdma-sendbw", "rdma-writebw", "rdma-sendlat"].into_iter().cycle();
    in_parallel(
        &Vec::from_iter(tools.zip(faults()).map(|(tool, fault)| (tool, fault, true))),
        check,
    );
}

on!(each_against_every_tool_on_either_end: sim_full);
fn each_against_every_tool_on_either_end(_: &Rig) {
    let cases = |fault: String| {
        tools().flat_map(move |tool| [true, false].map(|end| (tool, fault.clone(), end)))
    };
    in_parallel(&Vec::from_iter(faults().into_iter().flat_map(cases)), check);
}

on!(every_set_up_call_failing_in_turn_leaves_nothing_behind: sim);
fn every_set_up_call_failing_in_turn_leaves_nothing_behind(_: &Rig) {
    in_parallel(&SET_UP_CALLS, |rig, verb| {
        let mode = if ["create_ah", "attach_mcast"].contains(verb) {
            "-c UD --mcg"
        } else {
            "--use-srq -b"
        };
        // From its first call on, then from its second, until the run no longer gets that far.
        for call in 1.. {
            rig.a.fault(&format!("fail={verb}:EIO:{call}-"));
            let outcome = rig
                .a
                .run(format!("rdma-sendbw --loopback -e -n 2 -s 300 -r 4 --warmup 0 -x 3 {mode}"));
            rig.a.wait_until_idle();
            if outcome.status.success() {
                let optional = verb.ends_with("_td") || verb.ends_with("_domain");
                assert!(call > 1 || optional, "{verb} is never called");
                break;
            }
            assert!(
                matches!(outcome.status.code(), Some(3 | 4)),
                "{verb}, call {call}: {}",
                outcome.status
            );
            outcome.says(&format!("ibv_{verb}")).says("Input/output error");
        }
    });
}

on!(the_verbs_wrapper_is_clean_under_valgrind: debian);
fn the_verbs_wrapper_is_clean_under_valgrind(rig: &Rig) {
    let valgrind = "valgrind -q --error-exitcode=99 --trace-children=yes --fair-sched=yes";
    let lines = [
        "rdma-writebw -b -e --verify -q 2 -s 64,4k",
        "rdma-sendbw --use-srq --post-calls extended -s 64",
        "rdma-sendbw -c UD --mcg --mcg-qps 2",
        "rdma-atomiclat --verify",
    ];
    for line in lines {
        let outcome = rig
            .a
            .command(format!("{valgrind} {line} --loopback -n 20 --timeout 100"))
            .limit(300)
            .run();
        assert!(!outcome.ok().stderr.contains("=="), "{line}");
    }
}
