//! What someone types before reading the manual: `-h`, and the words of other tools.

use harness::Host;

#[test]
fn an_unknown_option_is_answered_by_its_meaning_or_its_spelling() {
    for (line, hint) in [
        ("rdma-writebw --inline 64", "did you mean --inline-size?"),
        ("rdma-writebw --qps 4", "did you mean --qp?"),
        ("rdma-writebw --device mlx5_0", "did you mean --ib-dev?"),
        ("rdma-writebw --json", "did you mean --format json?"),
        ("rdma-writebw --time 5", "did you mean --duration?"),
        ("rdma-writebw --connect x", "did you mean --connection or --connect-timeout?"),
        ("rdma-writebw --duraiton 5", "did you mean --duration?"),
        ("rdma-ports --device=mlx5_0", "did you mean --ib-dev?"),
        ("rdma-mesh --hostfile x", "did you mean --host-file?"),
        // iperf3
        ("rdma-writebw --parallel 4", "did you mean --qp?"),
        ("rdma-writebw -P 4", "did you mean --qp?"),
        ("rdma-writebw -J", "did you mean --format json?"),
        ("rdma-writebw --bitrate 1G", "did you mean --rate-limit?"),
        ("rdma-writebw -s", "start the tool with no host"),
        ("rdma-writebw --server", "start the tool with no host"),
        ("rdma-writebw -c 127.0.0.1", "give the host by itself"),
        // qperf and ucx_perftest
        ("rdma-sendbw --msg_size 64", "did you mean --size?"),
        ("rdma-sendbw localhost rc_rdma_read_lat", "run rdma-readlat"),
        ("rdma-sendbw -t ucp_put_bw localhost", "run rdma-writebw"),
        ("rdma-sendbw -m cuda localhost", "use --gpu"),
        // Neither an option that the tool lacks nor a hidden one is offered.
        ("rdma-sendlat --qps 4", "--help lists them"),
        ("rdma-sendlat --control", "--help lists them"),
    ] {
        let refusal = Host::plain().run(line);
        assert_eq!(refusal.exits(2).says(hint).stderr.lines().count(), 1, "{line}");
    }
}

#[test]
fn the_short_help_is_one_screen_with_two_examples() {
    for tool in crate::install::tools() {
        let [brief, whole] =
            ["-h", "--help"].map(|flag| Host::plain().run(format!("{tool} {flag}")));
        let brief = &brief.ok().prints("Usage:").prints("--help lists every option").stdout;
        assert!(brief.lines().count() <= 30, "{brief}");
        assert!(brief.lines().all(|line| line.len() <= 80), "{brief}");
        let examples = brief.split("Examples:\n").nth(1).unwrap().lines();
        let examples = Vec::from_iter(examples.take_while(|line| !line.is_empty()));
        assert_eq!(examples.len(), 2, "{brief}");
        for example in examples {
            let own = example.split(&tool).nth(1).unwrap().split(" -- ").next().unwrap();
            for option in own.split(' ').filter(|word| word.starts_with('-')) {
                whole.prints(&format!(" {option}"));
            }
        }
    }
}
