//! What rdma-mesh reads: hosts, options and saved records. Nothing is launched.

use std::fs;

use harness::{Host, Outcome};

/// Should a run start by mistake, it reaches no one.
const PLAN: &str = "rdma-mesh --via 'false {}' --dry-run --pattern incast";

fn hosts(plan: &Outcome) -> String {
    let flows = plan.ok().records();
    let senders = flows.iter().map(|flow| flow.text("from"));
    [flows[0].text("to")].into_iter().chain(senders).collect::<Vec<_>>().join(" ")
}

#[test]
fn hosts_come_from_a_list_a_file_a_pipe_or_the_allocation() {
    let host = Host::plain();
    let file = "\u{feff}# rack 1\r\nroot@a slots=8\r\n\r\nb, c # spare\r\nA\r\ngpu[09-10]:4";
    fs::write(host.scratch().join("hosts"), file).unwrap();
    let plan = |options: &str, input: &str| {
        let command = host.command(format!("{PLAN} {options} -- rdma-writebw")).input(input);
        hosts(&command.env("SLURM_JOB_NODELIST", "s[1-2,4],t").run())
    };
    assert_eq!(plan("--host-file hosts", ""), "a b c gpu09 gpu10");
    assert_eq!(plan("", file), "a b c gpu09 gpu10");
    assert_eq!(plan("--hosts 'x[1-2]' --hosts y", file), "x1 x2 y");
    assert_eq!(plan("", ""), "s1 s2 s4 t");
}

#[test]
fn a_name_cannot_be_an_option_or_a_command() {
    for name in ["-oProxyCommand", "-v@a", "a@-v", "$(true)", "a;true", "`true`", "../a", "a'b"] {
        let command = Host::plain().command(format!("{PLAN} -- rdma-writebw"));
        command.input(format!("a\nb\n{name}\n")).run().exits(2).says("line 3").says("not a host");
    }
}

#[test]
fn a_wrong_command_line_is_refused_by_name() {
    for (options, complaint) in [
        ("--hosts a,b", "name a measuring tool"),
        ("--hosts a,b -- true", "true"),
        ("--hosts a,A -- rdma-writebw", "two hosts or more"),
        ("--hosts 'a[1-99999999]' -- rdma-writebw", "at most 4096 hosts"),
        ("--hosts a,b -- rdma-writebw -d mlx5_0", "before the --"),
        ("--hosts a,b -- rdma-writebw --loopback", "--loopback"),
        ("--hosts a,b -- rdma-writebw c", "no host"),
        ("--hosts a,b -- rdma-writebw -s -", "standard input"),
        ("--hosts a,b -- rdma-sendlat --histogram", "one figure"),
        ("--hosts a,b --min p50_us=1 -- rdma-writebw", "no numeric column"),
        ("--hosts a,b --min gbps=1 --tolerance 5 -- rdma-writebw", "--tolerance"),
        ("--hosts a,b --min gbps=1 --oversubscription 2 -- rdma-writebw", "--oversubscription"),
        ("--hosts a,b --oversubscription 0.5 -- rdma-writebw", "from 1 to 100"),
        ("--hosts a,b --oversubscription 2 -- rdma-sendlat", "not latency"),
        ("--hosts a,b -d all -- rdma-writebw", "what -d all means"),
        ("--hosts a,b -d all,mlx5_0 -- rdma-writebw", "either all or a list"),
        ("--hosts a,b --cross-rail -- rdma-writebw", "two rails or more"),
        ("--hosts a,b --duration 1 --retries 1 -- rdma-writebw", "--retries has no effect"),
        ("--hosts a,b -- rdma-ports", "runs no flows"),
        ("--suspects", "no effect with --suspects"),
    ] {
        Host::plain().run(format!("{PLAN} {options}")).exits(2).says(complaint);
    }
    for (options, complaint) in [
        ("--hosts 'n[1-65]' --pattern all-to-all -- rdma-writebw", "the limits are 4096 and 256"),
        ("--hosts 'n[1-8]' --pattern bisection --flows 3 -- rdma-writebw", "--flows forbids"),
        ("--hosts a -- rdma-ports --format=json", "before the --"),
        ("--hosts a -- rdma-inline-probe --safe", "prints no records"),
    ] {
        Host::plain()
            .run(format!("rdma-mesh --via 'false {{}}' {options}"))
            .exits(2)
            .says(complaint);
    }
    for via in ["ssh", "{} x"] {
        Host::plain().run(format!("rdma-mesh --dry-run --via '{via}'")).exits(2).says("'ssh {}'");
    }
}

#[test]
fn saved_records_can_be_judged_by_another_standard() {
    let mut saved = "from;from_device;to;to_device;try;verdict;p50_us;detail\r\n".to_owned();
    for (from, to) in (1..=4).flat_map(|from| (1..=4).map(move |to| (from, to))) {
        let time = if from == 3 || to == 3 { "2,5" } else { "2" };
        saved.extend((from != to).then(|| format!("0{from};d:1;0{to};d:1;1;PASS;{time};\r\n")));
    }
    let judge = |options: &str, input: &str| {
        Host::plain().command(format!("rdma-mesh --suspects {options}")).input(input).run()
    };
    assert_eq!(judge("", &saved).ok().says("no suspect in 12 flows").stdout, "");
    for options in ["--tolerance 20", "--max p50_us=2.2"] {
        let suspect = judge(options, &saved).exits(1).prints("in 6 of 6 flows").record();
        assert_eq!(suspect.columns(), ["host", "device", "dir", "verdict", "detail"]);
        assert_eq!(["host", "device", "dir"].map(|c| suspect.text(c)), ["03", "d:1", "both"]);
    }
    judge("", &(saved + "01;d:1;02\r\n")).exits(2).says("line 14");
    judge("", "#device gbps\nd:1 5\n").exits(2).says("no column from");
    judge("", "#from to op gbps\na b write 5\nb a send 5\n").exits(2).says("one test at a time");
}

mod full {
    use super::*;

    #[test]
    #[ignore = "slow: scripts/test --full"]
    fn a_thousand_hosts_are_planned_and_judged_in_500_mb() {
        let judged = Host::plain().shell(
            "ulimit -v 500000
            rdma-mesh --via 'false {}' --dry-run --hosts 'n[1-1024]' -d d:1 -- rdma-writebw |
                awk '{ print $0, NR == 1 ? \"gbps\" : $1 == \"n700\" ? 100 : 390 }' |
                rdma-mesh --suspects",
        );
        let suspect = judged.exits(1).says("1047552 flows between 1024 hosts").record();
        assert_eq!([suspect.text("host"), suspect.text("dir")], ["n700", "out"]);
    }
}
