//! The records of a burn-in: what was bad only now and then is named, with when and how often.

use harness::{Host, Outcome};

use super::{NOTHING, causes, judge_on};

/// Ten passes of ten seconds among six hosts. `result` takes the pass and the two hosts, and gives
/// the figure and the client's retransmissions.
fn passes(result: fn(u32, u32, u32) -> &'static str) -> String {
    let mut text = "#from from_device to to_device pass at_s gbps retransmits\n".to_owned();
    for pass in 1..=10 {
        for (from, to) in (1..=6).flat_map(|from| (1..=6).map(move |to| (from, to))) {
            if from != to {
                text +=
                    &format!("n{from} d n{to} d {pass} {} {}\n", 10 * pass, result(pass, from, to));
            }
        }
    }
    text
}

fn burn_in(result: fn(u32, u32, u32) -> &'static str) -> Outcome {
    judge_on(&Host::plain(), "", &passes(result))
}

#[test]
fn a_port_that_flapped_is_named_and_not_its_partners() {
    let flaps = |pass, from, to| match (pass, from, to) {
        (3, 2, 5) | (7, 1, 2) | (7, 2, 1) | (8, 4, 2) => "- -",
        _ => "390 0",
    };
    let judged = burn_in(flaps);
    assert_eq!(causes(&judged), ["FAIL port n2 d both"]);
    judged.prints("fails in 3 of 10 passes (passes 3 to 8, from 20.0 s to 80.0 s, 4 flows)");
    let chart = Host::plain().command("rdma-plot").input(passes(flaps)).run();
    assert_eq!(
        chart.ok().prints("< from n2 d: failed; to n2 d: failed\n").stdout.matches("\n< ").count(),
        1
    );
}

#[test]
fn what_slows_with_time_is_named_even_if_that_is_everything() {
    let port = burn_in(|pass, from, _| if pass > 6 && from == 4 { "200 0" } else { "390 0" });
    assert_eq!(
        causes(port.prints("slow in 4 of 10 passes (passes 7 to 10")),
        ["FAIL port n4 d out"]
    );
    let all = burn_in(|pass, _, _| if pass > 8 { "200 0" } else { "390 0" });
    assert_eq!(causes(all.prints("in 2 of 10 passes")), ["FAIL rail d both"]);
}

#[test]
fn counted_errors_fail_unless_a_bound_allows_them() {
    let counts = |pass, from, _| if pass == 5 && from == 3 { "390 7" } else { "390 0" };
    assert_eq!(
        causes(burn_in(counts).prints("n3 d counted 7 retransmits")),
        ["FAIL port n3 d out"]
    );
    assert_eq!(causes(&judge_on(&Host::plain(), "--max retransmits=7", &passes(counts))), NOTHING);
}

#[test]
fn one_slow_flow_is_a_note_and_the_same_one_twice_is_a_fault() {
    let once =
        burn_in(|pass, from, to| if (pass, from, to) == (2, 1, 2) { "200 0" } else { "390 0" });
    assert_eq!(causes(&once), ["NOTE pair n1 d n2 out"]);
    let twice =
        burn_in(|pass, from, to| if (pass % 5, from, to) == (2, 1, 2) { "200 0" } else { "390 0" });
    assert_eq!(causes(&twice), ["FAIL pair n1 d n2 out"]);
}

#[test]
fn memory_does_not_grow_with_the_passes() {
    let peak_kib = |passes: u32| {
        let judged = Host::plain().shell(format!(
            "mkfifo records; rdma-mesh --suspects <records & exec 3>records
            awk 'BEGIN {{ print \"#from to pass gbps\"; for (p = 1; p <= {passes}; p++)
                for (a = 1; a <= 20; a++) for (b = 1; b <= 20; b++)
                    if (a != b) print \"n\" a, \"n\" b, p, a == 3 ? 100 : 390 }}' >&3
            awk '/VmHWM/ {{ print $2 }}' /proc/$!/status; exec 3>&-; wait"
        ));
        judged.says(&format!("in {passes} passes"));
        judged.stdout.lines().next().unwrap().parse::<u64>().unwrap()
    };
    // The samples of the longer run would take 4,500 KiB more.
    assert!(peak_kib(800) < peak_kib(50) + 1500);
}
