//! rdma-diff: what is matched with what, and what is called worse.
//!
//! `statistics` holds it to its rates of false alarms and of misses, `meshes` has the grouping by
//! port, and `tools` gives it the records of real runs.

mod meshes;
mod statistics;
mod tools;

use std::fs;

use harness::{Host, Outcome};

fn diff(options: &str, before: &str, after: &str) -> Outcome {
    let host = Host::plain();
    fs::write(host.scratch().join("before"), before).unwrap();
    host.command(format!("rdma-diff {options} before -")).input(after).run()
}

/// Each record as `test figure result`.
fn results(outcome: &Outcome) -> Vec<String> {
    let line =
        |it: &harness::Record| ["test", "figure", "result"].map(|name| it.text(name)).join(" ");
    outcome.records().iter().map(line).collect()
}

/// The samples of one figure of one test.
fn samples(figure: &str, values: &str) -> String {
    format!("#bytes {figure}\n")
        + &String::from_iter(values.split(' ').map(|it| format!("64 {it}\n")))
}

#[test]
fn a_change_must_pass_the_tolerance_and_the_spread_in_the_worse_direction() {
    for (options, figure, before, after, result) in [
        ("", "gbps", "390 391 392", "370 371 372", "worse"),
        ("", "gbps", "320 390 350", "330 375 315", "noise"),
        ("", "gbps", "320 390 350", "310 365 305", "noise"),
        ("", "gbps", "370 371 372", "390 391 392", "better"),
        ("", "gbps", "390 391 392", "380 381 382", "same"),
        ("--tolerance 2%", "gbps", "390 391 392", "380 381 382", "worse"),
        ("", "gbps", "390 391 392", "350 351 20", "worse"),
        ("", "gbps", "320 390 350 300 400", "320", "noise"),
        ("", "gbps", "100", "95", "same"),
        ("", "gbps", "100", "94.9", "worse"),
        ("", "gbps", "100", "0", "worse"),
        ("", "gbps", "100", "-", "gone"),
        ("", "gbps", "100 100", "100 -", "gone"),
        ("", "mpps", "100", "94", "worse"),
        ("", "p50_us", "2", "2.19", "same"),
        ("", "p50_us", "2", "2.21", "worse"),
        ("", "p99_us", "2", "1", "better"),
        ("", "max_us", "2", "3", "worse"),
        ("", "errors", "0 0 0", "0 1 0", "worse"),
        ("", "peer_flaps", "0", "-", "gone"),
        ("", "retransmits", "3", "4", "noise"),
        ("", "retransmits", "0 0 0", "100 5000 20", "worse"),
        ("", "page_faults", "100", "1000", "worse"),
        ("", "peer_page_faults", "1000", "100", "better"),
    ] {
        let outcome = diff(options, &samples(figure, before), &samples(figure, after));
        let status = i32::from(["worse", "gone"].contains(&result));
        assert_eq!(outcome.exits(status).record().text("result"), result, "{before} to {after}");
    }
}

#[test]
fn it_prints_both_means_and_says_when_the_tolerance_alone_decided() {
    let repeated = diff("", &samples("gbps", "399 400 401"), &samples("gbps", "299 301"));
    let record = repeated.record();
    assert_eq!(
        ["before", "after", "change_pct"].map(|it| record.number(it)),
        [400.0, 300.0, -25.0]
    );
    assert_eq!(record.text("verdict"), "FAIL");
    assert!(!repeated.stderr.contains("alone"));
    diff("", &samples("gbps", "400"), &samples("gbps", "399")).ok().says("the tolerance alone");
}

#[test]
fn tests_are_matched_in_any_order_and_one_that_vanished_is_worse() {
    let before = "#op bytes gbps\nwrite 64 1\nwrite 128 2\nread 64 3\n";
    let outcome = diff("", before, "gbps,bytes,op\n3,64,read\n9,256,write\n1,64,write\n");
    let expected = [
        "write,bytes=64 gbps same",
        "write,bytes=128 - gone",
        "read,bytes=64 gbps same",
        "write,bytes=256 - new",
    ];
    assert_eq!(results(outcome.exits(1)), expected);
}

#[test]
fn a_setting_is_reported_unless_it_tells_tests_apart() {
    let header = "#bytes post_list mtu firmware gbps\n";
    let (one, other) =
        (format!("{header}64 1 4096 28.1 10\n"), format!("{header}64 32 1024 28.2 50\n"));
    diff("", &one, &other).ok().says("also differ in mtu, post_list, firmware").prints("28.1");
    let both = format!("{header}64 1 4096 28.1 10\n64 32 4096 28.1 50\n");
    let swapped = format!("{header}64 32 4096 28.1 10\n64 1 4096 28.1 50\n");
    let expected = ["bytes=64,post_list=1 gbps better", "bytes=64,post_list=32 gbps worse"];
    assert_eq!(results(diff("", &both, &swapped).exits(1)), expected);
}

#[test]
fn no_figure_is_left_out_in_silence() {
    let table = "#bytes gbps mpps\n0 0 10\n64 5 10\n";
    let empty_messages = diff("", table, &table.replace("0 0 10", "0 0 5"));
    assert!(results(empty_messages.exits(1)).contains(&"bytes=0 mpps worse".into()));
    let (sound, damaged) = ("#bytes gbps errors\n64 5 0\n", "#bytes gbps errors\n64 5 3\n");
    assert_eq!(results(diff("", sound, damaged).exits(1))[1], "bytes=64 errors worse");
    diff("", "#bytes gbps\n64 5\n", damaged).ok().says("only standard input has them: errors");
    diff("", sound, "#bytes gbps new_us\n64 5 1\n").ok().says("the column 'new_us' is not known");
    let without_nulls = "{\"bytes\":0,\"gbps\":0,\"mpps\":10}\n{\"bytes\":64,\"mpps\":null}\n";
    diff("", table, without_nulls).exits(1).prints("it has become unknown");
    let failed = format!("{sound}{{\"error\":\"the peer died\",\"status\":4}}\n");
    diff("", sound, &failed).exits(1).prints("the peer died");
    let (idle, busy) = ("#bytes gbps cpu_pct\n64 5 10\n", "#bytes gbps cpu_pct\n64 5 15\n");
    diff("", idle, busy).ok();
    diff("--figures cpu_pct", idle, busy).exits(1);
}

#[test]
fn a_run_with_paging_on_demand_can_be_compared_with_one_without() {
    let (with, without) =
        ("#bytes gbps odp page_faults\n64 5 1 80\n", "#bytes gbps odp page_faults\n64 5 0 -\n");
    diff("", with, without).ok().says("page_faults, odp");
}

#[test]
fn a_probe_is_worse_only_if_it_newly_fails_or_no_longer_runs() {
    let probe = |verdict: &str, kernel: &str| {
        let other = format!("a:1 other {kernel} PASS -\n");
        let own = format!("a:1 flush {kernel} {verdict} the reason\n");
        format!(
            "#device probe kernel verdict detail\n{other}{}",
            if verdict.is_empty() { "" } else { &own }
        )
    };
    for (before, after, result, status) in [
        ("PASS", "FAIL", "worse", 1),
        ("SKIP", "FAIL", "worse", 1),
        ("", "FAIL", "worse", 1),
        ("FAIL", "FAIL", "known", 0),
        ("FAIL", "PASS", "mended", 0),
        ("FAIL", "SKIP", "gone", 1),
        ("PASS", "SKIP", "gone", 1),
        ("PASS", "", "gone", 1),
        ("", "PASS", "new", 0),
        ("PASS", "NOTE", "differs", 0),
    ] {
        let outcome = diff("", &probe(before, "6.1"), &probe(after, "6.12"));
        let found = results(outcome.exits(status).says("also differ in kernel"));
        assert_eq!(found[1], format!("a:1,flush verdict {result}"), "{before} to {after}");
    }
}

#[test]
fn a_limit_or_a_state_has_no_tolerance() {
    let inline = |size| {
        format!("#device transport op granted verified verdict\na:1 RC send 828 {size} PASS\n")
    };
    diff("", &inline(828), &inline(827)).exits(1).says("1 worse");
    let port = |state, mtu| format!("#device state gbps mtu\na:1 {state} 400 {mtu}\n");
    diff("", &port("active", 4096), &port("init", 4096)).exits(1).says("1 worse");
    diff("", &port("active", 4096), &port("active", 1024)).exits(1).says("1 worse");
    diff("", &port("down", 1024), &port("active", 4096)).ok().says("2 better");
}

#[test]
fn a_histogram_is_judged_by_its_percentiles() {
    let histogram =
        |slow| format!("#bytes from_us to_us samples\n8 1 2 {}\n8 9 10 {slow}\n", 1000 - slow);
    let found = results(diff("", &histogram(5), &histogram(15)).exits(1));
    assert_eq!(found, ["bytes=8 p50_us same", "bytes=8 mean_us same", "bytes=8 p99_us worse"]);
}

#[test]
fn files_that_cannot_be_compared_give_2_and_the_reason() {
    let sweep = "#op bytes gbps\nwrite 64 1\nwrite 128 2\n";
    for (options, before, after, reason) in [
        ("", sweep, "#op bytes gbps\nread 64 1\n", "no test in common"),
        ("", sweep, "#op bytes p50_us\nwrite 64 1\n", "standard input has latencies"),
        ("", sweep, "#op bytes mpps\nwrite 64 1\nwrite 128 2\n", "no main figure in common"),
        ("", "#bytes gbps lost\n64 1 0\n", "#bytes lost\n64 0\n", "no main figure in common"),
        ("", "#bytes gbps\n64 -\n", "#bytes gbps\n64 -\n", "no main figure in common"),
        ("", sweep, "#op gbps\nwrite 1\n", "differ only in bytes"),
        ("", "#op gbps\nread 1\n", "#op gbps\nsend 1\n#dir gbps\nout 1\n", "differ only in op"),
        ("", sweep, "", "holds no records"),
        ("", sweep, "{\"error\":\"no path\"}\n", "no path"),
        ("", sweep, "#op bytes gbps\nwrite 64 fast\n", "line 2: gbps 'fast' is not a number"),
        ("", sweep, "#op bytes gbps\nwrite 64 -1\n", "line 2: gbps is -1e0"),
        ("", sweep, "#probe verdict\nflush FAILED\n", "line 2: verdict 'FAILED'"),
        ("", sweep, "#device counter at_s\na:1 rx_drops 1\n", "leave --raw out"),
        ("--figures errors", sweep, sweep, "do not both have a value of errors"),
        ("--figures bytes", sweep, sweep, "no figure that is better one way"),
        ("--tolerance nan", sweep, sweep, "expected a percentage"),
        ("third", sweep, sweep, "name two files"),
    ] {
        assert_eq!(diff(options, before, after).exits(2).says(reason).stdout, "");
    }
}

#[test]
fn a_spreadsheet_s_copy_compares_the_same() {
    let before = "#op bytes mtu gbps\nwrite 65536 4096 390.5\n";
    let expected = diff("", before, "#op bytes mtu gbps\nwrite 65536 4096 300.25\n");
    for after in [
        "\u{feff}Night run;;;\r\nOp;Bytes;MTU;Gbps\r\nwrite;65.536;4.096;300,25\r\n;;;\r\n",
        "op,bytes,mtu,gbps\n\"write\",\"65,536\",\"4,096\",3.0025E+02\n",
        "{\"op\":\" write \",\"bytes\":\"65536\",\"mtu\":4096.0,\"gbps\":300.25}",
        "op\tbytes\tmtu\tgbps\nWrite \t65536.00\t4096.00\t300.25\n",
    ] {
        assert_eq!(diff("", before, after).exits(1).stdout, expected.stdout, "{after}");
    }
}
