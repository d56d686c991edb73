//! rdma-plot: the right chart, with each value where it belongs, from files as people keep them.

use std::fs;

use harness::{Host, Outcome, Rig, Signal, on, quote};

const SWEEP: &str = "#device op dir bytes gbps\n\
    a:1 write out 64 0\na:1 write out 1024 50.125\na:1 write out 16384 100\n";

fn plot(options: &str, input: impl Into<Vec<u8>>) -> Outcome {
    let command = Host::plain().command(format!("rdma-plot {options}"));
    command.env("LC_ALL", "C").env("COLUMNS", "80").input(input).run()
}

#[track_caller]
fn line<'a>(outcome: &'a Outcome, start: &str) -> &'a str {
    let mut lines = outcome.ok().stdout.lines();
    lines.find(|line| line.trim_start().starts_with(start)).expect("the chart has that line")
}

fn mesh(hosts: u32, figure: &str, value: impl Fn(u32, u32, &str) -> Option<u32>) -> String {
    let mut text = format!("#from from_device to to_device verdict {figure}\n");
    for (from, to) in (1..=hosts).flat_map(|from| (1..=hosts).map(move |to| (from, to))) {
        for rail in ["a:1", "b:1"].into_iter().filter(|_| from != to) {
            let result = value(from, to, rail).map_or("FAIL -".into(), |v| format!("PASS {v}"));
            text += &format!("n{from} {rail} n{to} {rail} {result}\n");
        }
    }
    text
}

#[test]
fn a_sweep_has_each_mark_level_with_its_value_and_above_its_size() {
    let chart = plot("--columns gbps --height 13", SWEEP);
    let sizes = line(&chart, "64 ");
    for (value, size) in [("0 +", "64"), ("50 +", "1K"), ("100 +", "16K")] {
        let mark = line(&chart, value).find('*').unwrap();
        assert!(mark.abs_diff(sizes.find(size).unwrap() + 1) <= 1, "{value} at {size}");
    }
    chart.prints("gbps over bytes: a:1 write out");
}

#[test]
fn intervals_are_drawn_over_time_and_each_run_apart() {
    let run = |start| format!("#bytes gbps at_s\n64 5 {start}\n64 7 2.01\n");
    plot("", run(1.01) + &run(1.02)).ok().prints("over at_s").prints("* run 1  o run 2");
}

/// Two sizes, and a `tx_depth` that changes with the size as the tools' own does.
fn with_post_list(list: u32) -> String {
    format!(
        "#bytes gbps cq_mod post_list tx_depth\n64 1 {list} {list} 128\n1024 9 {list} {list} 64\n"
    )
}

#[test]
fn series_are_labelled_by_the_setting_in_which_they_differ() {
    let legend = "\n* post_list=1  o post_list=32\n";
    plot("", with_post_list(1) + &with_post_list(32)).ok().prints(legend);
    let host = Host::plain();
    for (name, list) in [("a", 1), ("b", 32), ("c", 32)] {
        fs::write(host.scratch().join(name), with_post_list(list)).unwrap();
    }
    host.run("rdma-plot --ascii a b").ok().prints(legend);
    host.run("rdma-plot --ascii b c").ok().prints("\n* b  o c\n");
    host.run("rdma-plot --ascii a b c").ok().prints("* a post_list=1  o b post_list=32  # c post");
    assert!(!plot("", with_post_list(1)).ok().stdout.contains("tx_depth"));
    let bars = plot("", "#bytes gbps post_list\n64 1 1\n64 2 32\n");
    assert!(line(&bars, "post_list=32 ").ends_with(" 2"));
}

#[test]
fn repeats_are_drawn_as_their_median_and_range() {
    let repeats = "#bytes gbps\n64 25\n64 100\n64 50\n1024 0\n";
    let chart = plot("--height 13", repeats);
    chart.ok().prints("gbps over bytes, median and range\n");
    for (value, glyph) in
        [("100 +", '|'), ("75 +", '|'), ("50 +", '*'), ("25 +", '|'), ("0 +", ' ')]
    {
        assert!(line(&chart, value).split_once('+').unwrap().1.starts_with(glyph), "{value}");
    }
    let svg = plot("--svg", repeats);
    assert_eq!(
        svg.ok().prints("<title>64: 50 (25 - 100)</title>").stdout.matches("<circle").count(),
        2
    );
    plot("", repeats.replace("1024 0", "64 60")).ok().prints("@ 55 (25 - 100)\n");
}

#[test]
fn an_interrupt_of_the_whole_pipe_still_draws_what_came() {
    // More than a pipe holds, so rdma-plot is reading by the time that the writer goes on.
    let script = "mkfifo pipe; { cat; yes '# a comment' | head -n 9999; kill -INT $$; } <&0 >pipe & \
        exec rdma-plot <pipe";
    let command = Host::plain().command(format!("bash -c {}", quote(script)));
    command.input(SWEEP).run().dies_of(Signal::Int).prints("gbps over bytes");
}

#[test]
fn a_histogram_keeps_every_sample_and_shows_an_outlier() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut text, mut total) = ("#from_us to_us samples\n9000 9100 1\n".to_owned(), 1);
        for bucket in 0..random.u32(1..200) {
            let samples = random.u64(500..1000);
            text += &format!("{bucket} {} {samples}\n", bucket + 1);
            total += samples;
        }
        let chart = plot("", text);
        let count = |line: &str| {
            line.split_once('|')?.1.trim_start_matches('@').split_whitespace().next()?.parse().ok()
        };
        let counts: Vec<u64> = chart.ok().stdout.lines().filter_map(count).collect();
        assert_eq!((counts.iter().sum(), counts.last()), (total, Some(&1)), "seed {seed}");
        assert!(counts.len() <= 16, "seed {seed}");
    }
}

#[test]
fn a_heat_map_shows_the_bad_row_and_names_its_port() {
    let gbps = |from, to, rail: &str| match (from, to, rail) {
        (3, _, _) | (_, 3, _) => None,
        (10, _, "b:1") => Some(10),
        _ => Some(100),
    };
    let chart = plot("--width 40", mesh(20, "gbps", gbps));
    assert_eq!(line(&chart, "n10 "), "n10 @@X@@@@@@ @@@@@@@@@@ <");
    assert_eq!(line(&chart, "n9 "), " n9 ..X..... ...........");
    chart.prints("< from n3: failed; to n3: failed\n< from n10 b:1: 10\n\n");
    let latency = mesh(3, "p50_us", |_, to, _| Some(if to == 2 { 30 } else { 2 }));
    plot("", latency).ok().prints("\n< to n2: 30\n");
}

#[test]
fn a_flow_that_passed_its_second_try_is_drawn_as_sound() {
    let first = mesh(4, "gbps", |from, to, _| ((from, to) != (1, 2)).then_some(100));
    let again = first.clone() + "n1 a:1 n2 a:1 PASS 100\nn1 b:1 n2 b:1 PASS 100\n";
    assert!(line(&plot("", first), "n1 ").contains('X'));
    assert!(!line(&plot("", again), "n1 ").contains('X'));
}

#[test]
fn every_chart_fits_the_width_in_ascii_and_in_unicode() {
    let long = "é".repeat(90);
    let inputs = [
        SWEEP.to_owned() + &format!("{long} send in 1 99999999999999999\n"),
        format!("#device from_us to_us samples\n{long} 1 2 3\nb:1 0.00001 70000 99999999999\n"),
        format!("#device gbps\n{long} 1\nb:1 -\n"),
        mesh(100, "gbps", |from, _, _| Some(from)).replace("n7 ", &format!("{long} ")),
    ];
    for (input, width) in inputs.iter().flat_map(|input| [(input, 40), (input, 133)]) {
        for locale in ["C", "en_GB.UTF-8"] {
            let command = Host::plain().command("rdma-plot").input(input.as_str());
            let chart = command.env("COLUMNS", &width.to_string()).env("LC_ALL", locale).run();
            assert!(chart.ok().stdout.lines().all(|line| line.chars().count() <= width));
            assert_eq!(chart.stdout.is_ascii(), locale == "C");
        }
    }
}

#[test]
fn files_overlay_and_their_names_stay_text_in_svg() {
    let host = Host::plain();
    for name in ["before", "<a>&\x1b"] {
        fs::write(host.scratch().join(name), SWEEP).unwrap();
    }
    host.run("rdma-plot --ascii before '<a>&\x1b'").ok().prints("* before  o <a>&\n");
    let svg = host.run("rdma-plot --svg before '<a>&\x1b'");
    svg.ok().prints(">before</text>").prints(">&lt;a&gt;&amp;</text>").prints(">16K</text>");
    assert_eq!(svg.stdout.matches("<circle").count(), 6);
}

#[test]
fn every_format_and_a_spreadsheet_s_copy_draw_the_same() {
    let plain = SWEEP.trim_start_matches('#');
    let json = [(64, 0.0), (1024, 50.125), (16384, 100.0)].map(|(bytes, gbps)| {
        format!(r#"{{"device":"a:1","op":"write","dir":"out","bytes":{bytes},"gbps":{gbps}}}"#)
    });
    let german = plain.replace(' ', ";").replace('.', ",").replace("16384", "16.384");
    let windows = format!("\u{feff}{SWEEP}").replace('\n', "\r\n");
    let expected = plot("--svg", SWEEP);
    for input in [
        plain.replace(' ', "\t").into_bytes(),
        plain.replace(' ', ",").into(),
        json.join("\n").into(),
        german.into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        assert_eq!(plot("--svg", input).ok().stdout, expected.ok().stdout);
    }
}

#[test]
fn bad_input_is_refused_with_its_line() {
    for (options, input, complaint) in [
        ("", format!("{SWEEP}a:1 write out 8 fast\n"), "line 5: gbps 'fast' is not a number"),
        ("", format!("{SWEEP}a:1 write\n"), "line 5: expected 5 fields"),
        ("", format!("{SWEEP}a:1 write out 8 -3\n"), "line 5: gbps is -3e0"),
        ("--columns bytes,gpbs", SWEEP.into(), "no column gpbs"),
        ("", "#device probe verdict\na:1 x PASS\n".into(), "no figure to draw"),
        ("", "#bytes gbps\n1 -\n".into(), "gbps is unknown in every record"),
        ("", "{\"error\":\"no path\"}\n".into(), "line 1: a run failed: no path"),
        ("", String::new(), "standard input holds no records"),
        ("/dev/zero", String::new(), "this is not text"),
        ("missing", String::new(), "cannot read missing"),
    ] {
        assert_eq!(plot(options, input).exits(2).says(complaint).stdout, "");
    }
}

on!(each_tool_s_own_records_get_their_chart: sim);
fn each_tool_s_own_records_get_their_chart(rig: &Rig) {
    for (tool, title) in [
        ("rdma-writebw --loopback -e -s 64..1K -n 20", "gbps over bytes"),
        ("rdma-writebw --loopback -e -s 64 -D 0.3 --interval 0.1", "gbps over at_s"),
        ("rdma-sendlat --loopback -e -s 8,64 -n 20", "p50_us over bytes"),
        ("rdma-sendlat --loopback -e -n 20 --histogram", "samples by latency"),
        ("rdma-ports", "gbps: "),
    ] {
        for format in ["table", "csv", "json"] {
            rig.a.shell(format!("{tool} --format {format} | rdma-plot")).ok().prints(title);
        }
    }
}

#[test]
fn a_slow_row_names_the_port_that_most_of_its_flows_share() {
    let mut records = String::from("from,from_device,to,to_device,gbps\n");
    for (from, to) in (1..=6).flat_map(|from| (1..=6).map(move |to| (from, to))) {
        // The middle one of n1's slow flows, that to n4, is as slow on the other rail.
        for (rail, slow) in [("a", from == 1), ("b", (from, to) == (1, 4))] {
            let gbps = if slow { 10 + to } else { 400 };
            if from != to {
                records += &format!("n{from},{rail},n{to},{rail},{gbps}\n");
            }
        }
    }
    Host::plain().command("rdma-plot").input(records).run().ok().prints("< from n1 a: 14\n");
}
