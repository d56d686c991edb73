//! Our tools under perftest's names: its flags, its defaults and its output.

use std::fs;

use harness::{Backend, Host, Outcome, Rig, Signal, on, quote};

use crate::perftesting::{Role, TOOLS, close, facing, linked, links, our_name, row, rows};

/// The client's outcome of a line that both ends are given.
#[track_caller]
fn on_both_ends(rig: &Rig, line: &str) -> Outcome {
    let line = linked(&rig.a, line);
    let (client, server) = rig.pair(&line, &line);
    assert_eq!(server.status, client.status);
    client
}

/// The test that a link's flags describe, as our own server reports it.
#[track_caller]
fn described(rig: &Rig, line: &str) -> harness::Record {
    let tool = our_name(&line.split(' ').next().unwrap()[3..]);
    let (client, server) = rig.pair(linked(&rig.a, line), format!("{tool} --format json"));
    client.ok();
    server.ok().record()
}

/// Runs a script's line with the links on `PATH`, against a bare server and then one with the
/// client's flags.
#[track_caller]
fn as_a_script(rig: &Rig, line: &str, check: impl Fn(&Outcome)) {
    let mut line = line.replace("rxe0", &rig.a.device()).replace("HOST", &rig.b.address());
    let mut port = if line.contains("-p 10000") { 10000 } else { 18515 };
    // Simulated hosts share this machine's ports.
    if rig.backend == Backend::Sim {
        port = rig.port();
        line = line.replace(" -p 10000", "").replacen(' ', &format!(" -p {port} "), 1);
    }
    let same = line.split(" |").next().unwrap().replace(&rig.b.address(), "");
    let bare = format!("{} -p {port}", line.split(' ').next().unwrap());
    for server in [bare, same.replace("x.json", "server.json")] {
        let server = rig.b.spawn(linked(&rig.b, &server));
        server.wait_for_port(port);
        let script = format!("PATH={}:$PATH; {line}", quote(&links(&rig.a)));
        let client =
            rig.a.command(format!("bash -o pipefail -c {}", quote(&script))).limit(600).run();
        check(client.ok());
        assert!(!server.wait().ok().stderr.contains("overrides"));
    }
}

#[track_caller]
fn one_figure(outcome: &Outcome) {
    assert!(outcome.stdout.trim_end().parse::<f64>().unwrap() > 0.0);
}

fn json(host: &Host, file: &str) -> serde_json::Value {
    serde_json::from_str(&fs::read_to_string(host.scratch().join(file)).unwrap()).unwrap()
}

on!(a_script_cuts_a_field_out: sim, rxe_full);
fn a_script_cuts_a_field_out(rig: &Rig) {
    let line = "ib_write_bw -F -q 2 -x 1 --report_gbits -d rxe0 HOST \
                | grep '65536      10000' | awk '{print $4}'";
    as_a_script(rig, line, one_figure);
}

on!(a_script_reads_the_json_file: sim_full, rxe_full);
fn a_script_reads_the_json_file(rig: &Rig) {
    let line = "ib_write_bw -d rxe0 -D 4 HOST -s 65536 -p 10000 -F --report_gbit -b -q 2 \
                --out_json --out_json_file=x.json";
    as_a_script(rig, line, |client| {
        let file = json(&rig.a, "x.json");
        assert_eq!(file["test_info"]["test"], "RDMA_Write_Bidirectional_BW_Test");
        assert_eq!(file["results"]["BW_average"], row(client)[3]);
        assert!(row(client.prints("BW average[Gb/sec]"))[3] > 0.0);
    });
}

on!(a_script_uses_rdma_cm: rxe_full);
fn a_script_uses_rdma_cm(rig: &Rig) {
    as_a_script(rig, "ib_write_bw -F -R -T 41 -q 4 --report_gbits -d rxe0 HOST", |client| {
        assert_eq!(row(client.prints("rdma_cm QPs\t : ON"))[..2], [65536.0, 20000.0]);
    });
}

on!(a_script_asks_for_one_figure: sim, rxe_full);
fn a_script_asks_for_one_figure(rig: &Rig) {
    as_a_script(rig, "ib_send_lat -F -n 1000 --output=latency HOST", one_figure);
}

on!(a_link_uses_rdma_cm: rxe);
fn a_link_uses_rdma_cm(rig: &Rig) {
    let record = described(rig, "ib_write_bw -F -R -T 41 -q 4 -n 5");
    assert_eq!([record.count("rdma_cm"), record.count("tclass") >> 2], [1, 41 >> 2]);
    assert_eq!(record.count("messages"), 20);
}

on!(a_link_has_perftests_defaults: sim);
fn a_link_has_perftests_defaults(rig: &Rig) {
    let columns = ["bytes", "messages", "tx_depth", "post_list", "cq_mod", "inline"];
    for (line, expected) in [
        ("ib_write_bw -s 64", [64, 5000, 128, 1, 100, 0]),
        ("ib_read_bw", [65536, 1000, 128, 1, 1, 0]),
        ("ib_send_bw -c UD -n 50 -q 2", [4096, 100, 50, 1, 50, 0]),
        ("ib_atomic_bw -l 8", [8, 1000, 128, 8, 8, 0]),
    ] {
        let record = described(rig, line);
        assert_eq!(columns.map(|column| record.count(column)), expected, "{line}");
    }
    let record = described(rig, "ib_write_lat");
    assert_eq!(["bytes", "samples", "inline"].map(|column| record.count(column)), [2, 1000, 1]);
    // There is no warm-up: beside the trial messages, only what is counted crosses the link.
    let before = rig.a.packets_sent();
    described(rig, "ib_write_bw -s 64 -n 1000");
    assert!((1000..1020).contains(&(rig.a.packets_sent() - before)));
}

on!(a_link_takes_every_spelling: sim);
fn a_link_takes_every_spelling(rig: &Rig) {
    for flags in [
        "-s1K -n0x10 -q2 -Fb",
        "--size=1024 --iters=020 --qp=2 --bidirectional --CPU-freq",
        "--si 1K --it 16 --qp 2 --bid --CPU --report_ --noP --use_old",
        "-s 64 -s 1K -n 16 -q 2 -b -r 512 -u 14 -i 1 -z --report-gbits",
    ] {
        let record = described(rig, &format!("ib_write_bw {flags}"));
        assert_eq!([record.count("bytes"), record.count("messages")], [1024, 64], "{flags}");
    }
}

on!(a_link_cuts_what_perftest_cuts: sim);
fn a_link_cuts_what_perftest_cuts(rig: &mut Rig) {
    rig.b.profile("roce mtu=1024");
    let client = on_both_ends(rig, "ib_read_bw -n 5 -m 4096 -o 64 --mr_per_qp");
    client.ok().prints("Mtu             : 1024[B]").prints("Outstand reads  : 16");
    client.says("--mtu 4096 is above the 1024").says("--outs 64 is above the 16");
    client.says("--mr_per_qp has no effect");
    on_both_ends(rig, "ib_read_bw -n 5 -m 9000").ok().says("--mtu 9000 has no effect");
    rig.via("rdma-readbw -n 5 -m 4096").exits(3).says("--mtu 4096");
}

on!(a_link_leaves_the_margins_out: sim);
fn a_link_leaves_the_margins_out(rig: &Rig) {
    // A quarter of -D at each end.
    let record = described(rig, "ib_write_bw -D 4 -s 1024 --rate_limit 500 --rate_units p");
    assert!(record.number("seconds") < 3.5);
    assert!(record.count("messages") + 100 < rig.a.packets_sent());
    assert!(record.number("at_s") > 3.9);
}

on!(a_link_follows_the_rarer_flags: sim);
fn a_link_follows_the_rarer_flags(rig: &Rig) {
    assert!(described(rig, "ib_send_bw -n 5 --ipv6").text("gid").contains(':'));
    assert_eq!(described(rig, "ib_write_bw -n 5 --write_with_imm").count("imm"), 1);
    let client =
        on_both_ends(rig, "ib_send_bw -n 50 -s 64 -b --report-both --disable_pcie_relaxed");
    client.ok().prints("PCIe relax order: OFF").prints("\n Remote results: \n");
    let rates: Vec<f64> = rows(&client).iter().map(|row| row[4].parse().unwrap()).collect();
    assert!(close(rates[0], rates[1] + rates[2], 2e-6));
    let listed = on_both_ends(rig, "ib_read_lat -n 7 -H");
    assert!(listed.ok().prints("#, usec\n1, ").prints("\n7, ").stdout.find("\n8, ").is_none());
    let counted = on_both_ends(rig, "ib_read_bw -n 5 -W hw_counters/out_of_buffer");
    counted.ok().prints("\n\thw_counters/out_of_buffer=0\n\n---");
    on_both_ends(rig, "ib_read_bw -W counters/none").exits(3).says("has no counters/none");
}

on!(the_figures_are_the_records: sim);
fn the_figures_are_the_records(rig: &Rig) {
    let both = |line: &str, server: &str| {
        let (client, server) = rig.pair(linked(&rig.a, line), format!("{server} --format json"));
        (client, server.ok().record())
    };
    for (flag, unit) in [("", 1e9 / f64::from(8 << 20)), ("--report_gbits", 1.0)] {
        let (client, record) = both(&format!("ib_send_bw -n 50 {flag}"), "rdma-sendbw");
        let row = row(&client);
        assert_eq!(row[..3], [65536.0, 50.0, row[3]]);
        assert!(close(row[3], record.number("gbps") * unit, 0.006));
        assert!(close(row[4], record.number("mpps"), 1e-6));
    }
    let (client, record) = both("ib_send_lat -n 50 --out_json", "rdma-sendlat");
    let columns = ["min_us", "max_us", "p50_us", "mean_us", "stdev_us", "p99_us", "p999_us"];
    let members =
        ["t_min", "t_max", "t_typical", "t_avg", "t_stdev", "percentile_99", "percentile_99.9"];
    let file = json(&rig.a, "perftest_out.json");
    for ((column, member), field) in columns.iter().zip(members).zip(&row(&client)[2..]) {
        assert!(close(*field, record.number(column), 0.006), "{column}");
        assert_eq!(file["results"][member], *field);
    }
    for (line, tool, column) in [
        ("ib_read_bw --report_gbits --output=bandwidth", "rdma-readbw", "gbps"),
        ("ib_read_bw --output message_rate", "rdma-readbw", "mpps"),
        ("ib_read_lat --output=latency", "rdma-readlat", "mean_us"),
    ] {
        let (client, record) = both(&format!("{line} -n 50"), tool);
        let figure = client.ok().stdout.trim_end().parse().unwrap();
        assert!(close(figure, record.number(column), 1e-6), "{line}");
    }
}

on!(limits_set_the_status: sim);
fn limits_set_the_status(rig: &Rig) {
    on_both_ends(rig, "ib_read_bw -n 50 -w 0.01 -y 0.000001").ok();
    for (flags, missed) in
        [("-w 1000000 --report_gbits", "--limit_bw"), ("-y 9999", "--limit_msgrate")]
    {
        let client = on_both_ends(rig, &format!("ib_read_bw -n 50 {flags}"));
        assert_eq!(rows(client.exits(1).says(missed)).len(), 1);
    }
}

on!(a_file_that_cannot_be_written_is_a_failure: sim);
fn a_file_that_cannot_be_written_is_a_failure(rig: &Rig) {
    let line = linked(&rig.a, "ib_read_bw -n 5 --out_json --out_json_file=no/such");
    assert_eq!(rows(rig.pair(line, "rdma-readbw").0.exits(4).says("writing no/such")).len(), 1);
}

on!(our_names_take_perftests_habits: sim);
fn our_names_take_perftests_habits(rig: &Rig) {
    let habits = "-F --report_gbits -N --perform_warm_up -T 40 -n 5";
    assert_eq!(
        rig.via(format!("rdma-writebw {habits} --columns tclass")).ok().record().count("tclass"),
        40
    );
    let table = rig.via(format!("rdma-writebw {habits} --format perftest"));
    assert_eq!(row(table.prints("BW average[Gb/sec]"))[..3], [65536.0, 5.0, 0.0]);
    let endless = rig.a.spawn("rdma-writebw --loopback --run_infinitely -D 0.05");
    endless.wait_for_record();
    endless.signal(Signal::Int);
    assert!(endless.wait().dies_of(Signal::Int).records()[0].count("messages") > 0);
}

#[test]
fn what_we_lack_is_refused_by_name() {
    let host = Host::plain();
    for (flags, name) in [
        (
            "--use_data_direct",
            "--use_data_direct is not supported: rdma-toolkit has no Data Direct",
        ),
        (
            "--cuda_mem_type=1",
            "--cuda_mem_type is not supported: rdma-toolkit has no managed memory",
        ),
        ("--use_neuron_dmabuf", "--use_neuron_dmabuf is not supported"),
        ("--use_neur 1", "--use_neur is not supported"),
        ("--gpu_touch=once", "--gpu_touch is not supported"),
        ("-c XRC", "XRC"),
        ("--connection=DC", "DC"),
        ("-FO", "-O is not supported"),
        ("--phantom", "there is no option --phantom"),
    ] {
        for tool in [linked(&host, "ib_write_bw"), "rdma-writebw".to_owned()] {
            assert_eq!(
                host.run(format!("{tool} {flags} localhost")).exits(2).says(name).stdout,
                ""
            );
        }
    }
}

#[test]
fn a_link_refuses_a_wrong_command_line() {
    let host = Host::plain();
    for (line, cause) in [
        ("ib_write_bw -s 4k", "a capital K or M"),
        ("ib_write_bw -n many", "--iters 'many'"),
        ("ib_write_bw --re", "--re"),
        ("ib_write_bw -D 2 -f 1", "--margin needs a --duration of more than twice it"),
        ("ib_write_bw --output=latency", "this tool does not measure that"),
        (
            "ib_write_bw --rate_limit 1 --rate_limit_type=HW",
            "--rate_limit_type=HW is not supported",
        ),
        ("ib_write_bw -W ../../node_guid", "expected names like counters/"),
        ("ib_read_lat -b", "--bidirectional does not apply"),
        ("ib_atomic_bw -a", "--all does not apply"),
    ] {
        host.run(linked(&host, line)).exits(2).says(cause);
    }
    host.run("rdma-writebw --output=bandwidth").exits(2).says("needs --format perftest");
}

#[test]
fn the_guide_has_every_flag_of_the_links() {
    let host = Host::plain();
    let page = harness::repository().join("man/rdma-toolkit-perftest.7");
    let page = fs::read_to_string(page).unwrap().replace("\\-", "-").replace("\\fR", " ");
    let described: Vec<_> =
        page.split(|c: char| !c.is_alphanumeric() && !"-_".contains(c)).collect();
    for tool in TOOLS {
        let flags = long_flags(host.run(linked(&host, &format!("ib_{tool} -h"))).ok());
        assert!(flags.len() > 40);
        for flag in flags {
            assert!(described.iter().any(|word| word.trim_start_matches("fB") == flag), "{flag}");
        }
    }
    host.run(linked(&host, "ib_send_lat -V")).ok().prints("Version: 6.06\n").prints("rdma-toolkit");
}

/// The long flags that a help text lists.
fn long_flags(help: &Outcome) -> Vec<String> {
    let flag = |line: &str| {
        let word = line.split_whitespace().take(2).find(|word| word.starts_with("--"))?;
        Some(word.split('=').next()?.to_owned())
    };
    help.stdout.lines().filter(|line| line.trim_start().starts_with('-')).filter_map(flag).collect()
}

#[test]
#[ignore = "needs Debian's programs: scripts/test"]
fn a_link_knows_every_flag_of_perftests() {
    let host = Host::plain();
    let listed = TOOLS.iter().flat_map(|tool| long_flags(&host.run(format!("ib_{tool} -h"))));
    let flags = std::collections::BTreeSet::from_iter(listed);
    assert!(flags.len() > 60);
    for flag in flags {
        // Unless the flag is known, the complaint is of it and not of the one that follows.
        let outcome = host.run(linked(&host, &format!("ib_send_bw {flag} 1 --phantom")));
        let refused = outcome.exits(2).stderr.contains(&format!("{flag} is not supported"));
        assert!(refused || outcome.stderr.contains("there is no option --phantom"), "{flag}");
    }
}

/// A table with each number as `0`. The padding after a number depends on its length, so a row
/// keeps only what a pattern can rely on: its start, up to the count, and its tabs.
fn layout(table: &str) -> Vec<String> {
    let line = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, "address:", ..] => line.split(" QPN 0x").next().unwrap().to_owned(),
        [size, _, ref figures @ ..] if size.parse::<u32>().is_ok() => {
            let start = &line[..line.find('.').unwrap()].trim_end_matches(char::is_numeric);
            let decimals = figures.iter().map(|figure| figure.split('.').nth(1).unwrap().len());
            let tabs = line.split('\t').map(|part| part.split_whitespace().count());
            format!("{start}{:?} {:?}", Vec::from_iter(decimals), Vec::from_iter(tabs))
        }
        _ => line.to_owned(),
    };
    // perftest opens with one more rule when it has a notice for standard error.
    table.lines().skip_while(|line| line.starts_with("---")).map(line).collect()
}

on!(the_output_is_laid_out_as_perftests: debian);
fn the_output_is_laid_out_as_perftests(rig: &Rig) {
    for line in ["ib_write_bw -n 200 -q 2 -b", "ib_send_bw -n 600", "ib_send_lat -n 600 -I 0"] {
        let line = format!("{line} -F --out_json --out_json_file");
        let (ours, perftest) = (linked(&rig.a, &format!("{line} ours")), format!("{line} theirs"));
        let (our_client, their_server) = facing(rig, Role::Client, &ours, &perftest);
        let (our_server, their_client) = facing(rig, Role::Server, &ours, &perftest);
        assert_eq!(layout(&our_client.ok().stdout), layout(&their_client.ok().stdout));
        assert_eq!(layout(&our_server.ok().stdout), layout(&their_server.ok().stdout));
        // Debian's file is not JSON, but has a member on each line too.
        let results = |file: &str| {
            let text = fs::read_to_string(rig.a.scratch().join(file)).unwrap().replace('"', "");
            let names = text.lines().filter_map(|line| Some(line.split_once(':')?.0.to_owned()));
            Vec::from_iter(names.skip_while(|name| name != "results"))
        };
        assert_eq!(results("ours"), results("theirs"));
    }
}
