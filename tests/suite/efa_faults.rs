//! Faults on SRD, where disorder must hide none of them.

use harness::{Rig, on};

use crate::efa::on_efa;
use crate::measuring::{against_bare_server, both_fail, in_parallel};

/// A command line, the faults of the client and of the server, the status, and what both say.
type Case<'a> = (&'a str, &'a str, &'a str, i32, &'a str);

fn each_is_found(rig: &mut Rig, cases: &[Case<'_>]) {
    if !rig.provider("efa") {
        return;
    }
    in_parallel(cases, |rig, &(line, client, server, status, cause)| {
        on_efa(rig, "").a.fault(client);
        rig.b.fault(server);
        both_fail(&against_bare_server(rig, line), status, &[cause]);
    });
}

on!(a_repeated_or_unknown_completion_is_found: sim);
fn a_repeated_or_unknown_completion_is_found(rig: &mut Rig) {
    let mut cases = Vec::new();
    let faults = [
        ("repeat-completion@200", "repeated a completion"),
        ("wrong-id@200", "unknown completion"),
    ];
    for (fault, cause) in faults {
        // On a busy machine a timed run can end before the fault strikes.
        for line in [
            "rdma-sendbw -s 64 -n 2000",
            "rdma-sendbw --verify -q 2 -s 64 -n 2000",
            "rdma-sendlat -n 2000",
        ] {
            cases.extend([(line, fault, "", 4, cause), (line, "", fault, 4, cause)]);
        }
        cases.push(("rdma-readbw -s 64 -n 2000", fault, "", 4, cause));
    }
    each_is_found(rig, &cases);
}

on!(a_lost_completion_is_found: sim);
fn a_lost_completion_is_found(rig: &mut Rig) {
    let lost = "lose-completion@200";
    let cases = [
        ("rdma-sendbw -s 64 -n 2000 --timeout 1", lost, "", 4, "a completion is lost"),
        ("rdma-sendbw -s 64 -n 2000 --timeout 1", "", lost, 4, "stalled"),
        ("rdma-sendbw -s 64 -n 2000 --timeout 1 --verify", "", lost, 4, "stalled"),
        // The rest of the queue could keep such a run going.
        ("rdma-readbw -s 64 -D 1h --timeout 1", lost, "", 4, "a completion is lost"),
    ];
    each_is_found(rig, &cases);
}

on!(a_wrong_bit_is_found: sim);
fn a_wrong_bit_is_found(rig: &mut Rig) {
    let cases = [
        ("rdma-sendbw --verify -q 2 -s 5001 -n 2000", "flip-bit=20@200", "", 1, "did not verify"),
        ("rdma-readbw --verify -s 5001 -n 2000", "", "flip-bit=20@200", 1, "did not verify"),
    ];
    each_is_found(rig, &cases);
}

on!(a_dead_path_names_the_security_group: sim);
fn a_dead_path_names_the_security_group(rig: &mut Rig) {
    let (group, for_ever) = ("security group", "cable-cut,retry-limit-ignored");
    let cases = [
        ("rdma-sendbw", "cable-cut", "", 3, "the peer has never answered"),
        ("rdma-readlat", "", "cable-cut", 3, group),
        ("rdma-sendbw --timeout 1", for_ever, "", 3, group),
        ("rdma-sendbw -D 1h", "cable-cut@200", "", 4, "the peer does not answer"),
        ("rdma-readbw -D 1h --timeout 1", "cable-cut@200,retry-limit-ignored", "", 4, group),
        // The trial's large message is SRD's own largest, which is above the port's MTU.
        ("rdma-sendbw", "drop-large=5000", "", 3, "8928"),
    ];
    each_is_found(rig, &cases);
}
