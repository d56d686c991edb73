//! `scripts/bench`: its arithmetic and its refusals. Nothing here is timed or built for release.

use harness::{Host, Outcome, quote, repository};

/// Runs `script` with the functions that the benchmark's parts share.
fn with_functions(script: &str) -> Outcome {
    let functions = repository().join("scripts/bench.d/measure.sh");
    let script = format!("set -euo pipefail; . {}; {script}", quote(&functions.to_string_lossy()));
    Host::plain().run(format!("bash -c {}", quote(&script)))
}

fn words(script: &str) -> String {
    with_functions(script).ok().stdout.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn a_line_has_medians_spreads_a_ratio_and_a_verdict() {
    let figures = r"figures[ours]=$'110\n90\n100\n' figures[other]=$'48\n52\n'";
    for (target, verdict) in
        [("2..", "met"), ("2.1..", "MISSED"), ("..2", "met"), ("1..1.9", "MISSED")]
    {
        assert_eq!(
            words(&format!("{figures}; compare case Mpps ours other {target}")),
            format!("case Mpps 100 10.0 other 50 4.0 2.000 {target} {verdict}")
        );
    }
}

#[test]
fn being_level_allows_the_wider_spread_and_no_more() {
    for (theirs, verdict) in [(110, " met"), (112, " MISSED")] {
        let script =
            format!(r"figures[ours]=$'110\n90\n100\n'; compare case kpps ours it={theirs} level..");
        assert!(words(&script).ends_with(verdict), "against {theirs}");
    }
}

#[test]
fn contenders_take_turns_at_going_first() {
    let script =
        "note() { printf $1 >&2; echo 1; }; BENCH_ROUNDS=3 take_turns a 'note a' b 'note b'";
    assert_eq!(with_functions(script).ok().stderr, "abbaab");
}

#[test]
fn a_count_that_the_device_does_not_confirm_ends_the_benchmark() {
    with_functions("on_sink=yes; check_count it 100 110 10").ok();
    for counted in [99, 111] {
        with_functions(&format!("on_sink=yes; check_count it 100 {counted} 10"))
            .exits(3)
            .says(&format!("it stands for 100 messages, but the device counted {counted}"));
    }
}

#[test]
fn a_wrong_command_line_is_refused_before_anything_is_built() {
    let bench = repository().join("scripts/bench");
    for (arguments, cause) in [
        ("speed", "'speed' is not one of"),
        ("-d mlx5_0 scaling", "'scaling' is not one of: provider traffic"),
        ("-d", "-d needs a device"),
        ("-d mlx5_0,mlx5_1", "-d takes one device"),
        ("--rounds 0", "--rounds needs a number"),
        ("--fast", "unknown option '--fast'"),
    ] {
        let line = format!("{} {arguments}", quote(&bench.to_string_lossy()));
        Host::plain().run(line).exits(2).says(cause);
    }
}
