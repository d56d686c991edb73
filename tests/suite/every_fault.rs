//! Every fault of the simulator against the measuring tools, with the outcome that
//! `fault_effects` gives for it.

use harness::{Rig, on};

use crate::fault_effects::{Role, effect};
use crate::faults::{self, Run};
use crate::measuring::{in_parallel, tools};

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

/// One fault at one end of a tool.
struct Case {
    fault: String,
    role: Role,
    run: Run,
}

impl Case {
    fn new(tool: &'static str, fault: &str, at_client: bool) -> Self {
        let verify = faults::spoils_data(fault) || !at_client;
        let mut run = Run { tool, at_client: String::new(), at_server: String::new(), verify };
        // A crash on the client's own end kills it, as it would any program.
        let at_client = at_client && !fault.starts_with("crash");
        if at_client {
            run.at_client = fault.into();
        } else {
            run.at_server = fault.into();
        }
        let role = match (tool, at_client) {
            ("rdma-writebw" | "rdma-sendbw", true) => Role::Sender,
            ("rdma-readbw" | "rdma-atomicbw", true) => Role::Reader,
            ("rdma-readlat" | "rdma-atomiclat", true) => Role::LatencyReader,
            ("rdma-writelat" | "rdma-sendlat", true) => Role::PingClient,
            ("rdma-writelat" | "rdma-sendlat", false) => Role::PingServer,
            ("rdma-sendbw", false) => Role::Receiver,
            ("rdma-writebw", false) if verify => Role::Receiver,
            _ => Role::Target,
        };
        Self { fault: fault.into(), role, run }
    }

    fn of_every_tool_and_end(fault: &str) -> Vec<Self> {
        tools().flat_map(|tool| [true, false].map(|end| Self::new(tool, fault, end))).collect()
    }
}

fn check(rig: &mut Rig, Case { fault, role, run }: &Case) {
    let effect = effect(fault);
    let outcome = run.right_or_explained(rig);
    let may_fail = effect.possible.contains(role) && !outcome.status.success();
    if effect.certain.contains(role) || may_fail {
        assert_eq!(outcome.status.code(), Some(effect.status), "{run:?}");
        let said = effect.words.iter().any(|words| outcome.stderr.contains(words));
        assert!(said, "{run:?} said none of {:?}", effect.words);
    } else {
        assert!(outcome.status.success(), "{run:?} failed, but its fault is harmless there");
    }
}

on!(each_against_one_tool: sim);
fn each_against_one_tool(_: &Rig) {
    let mut cases = Vec::new();
    for (turn, fault) in faults::all().iter().enumerate() {
        let tool = ["rdma-sendbw", "rdma-writebw", "rdma-sendlat"][turn % 3];
        let (case, certain) = (Case::new(tool, fault, true), effect(fault).certain);
        // If that end may never meet the fault, add one that must.
        if !certain.is_empty() && !certain.contains(&case.role) {
            let mut others = Case::of_every_tool_and_end(fault);
            others.retain(|other| certain.contains(&other.role));
            cases.push(others.swap_remove(turn % others.len()));
        }
        cases.push(case);
    }
    in_parallel(&cases, check);
}

on!(each_against_every_tool_on_either_end: sim_full);
fn each_against_every_tool_on_either_end(_: &Rig) {
    let faults = faults::all();
    let cases = faults.iter().flat_map(|fault| Case::of_every_tool_and_end(fault));
    in_parallel(&Vec::from_iter(cases), check);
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
