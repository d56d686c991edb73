//! The bandwidth tools when all is well: amounts, directions, queues and records.

use harness::{Backend, Rig, Signal, on};

use crate::measuring::{against_bare_server, agreed, in_full};

on!(figures_follow_from_the_counts: sim, rxe);
fn figures_follow_from_the_counts(rig: &Rig) {
    for tool in ["rdma-writebw", "rdma-sendbw"] {
        let (near, far) = against_bare_server(rig, &format!("{tool} -n 50 -q 3 -s 1k"));
        let record = near.ok().record();
        assert_eq!(
            record.columns().join(" "),
            "device op dir bytes qps messages seconds gbps mpps link_pct"
        );
        assert_eq!(record.text("device"), format!("{}:1", rig.a.device()));
        assert_eq!((record.text("dir"), far.ok().record().text("dir")), ("out", "in"));
        assert_eq!((record.count("bytes"), record.count("messages")), (1024, 150));
        let rate = 150.0 / record.number("seconds");
        assert!((record.number("mpps") * 1e6 / rate - 1.0).abs() < 1e-3);
        assert!((record.number("gbps") * 1e9 / (rate * 8192.0) - 1.0).abs() < 1e-3);
    }
}

on!(link_share_is_of_the_slower_port_and_doubles_both_ways: sim);
fn link_share_is_of_the_slower_port_and_doubles_both_ways(rig: &mut Rig) {
    rig.b.profile("roce speed=25");
    for (options, capacity) in [("", 25.0), ("-b", 50.0)] {
        let record = &agreed(rig, &format!("rdma-writebw -n 20 {options}"))[0];
        assert!(
            (record.number("link_pct") / record.number("gbps") * capacity / 100.0 - 1.0).abs()
                < 1e-3
        );
    }
    assert_eq!(rig.a.run("rdma-writebw --loopback -n 5").ok().record().text("link_pct"), "-");
}

on!(messages_agree_with_the_devices_counters: sim, rxe);
fn messages_agree_with_the_devices_counters(rig: &Rig) {
    for amount in ["rdma-writebw -n 333 -q 2", "rdma-sendbw -n 333", "rdma-writebw -D 0.3"] {
        // Without a time limit on acknowledgements, a slow guest sends nothing twice.
        let before = rig.a.packets_sent();
        let record = &agreed(rig, &format!("{amount} -s 512 --no-check --warmup 0 -u 22"))[0];
        assert_eq!(rig.a.packets_sent() - before, record.count("messages"), "{amount}");
    }
}

on!(sizes_come_from_lists_ranges_and_standard_input: sim, rxe);
fn sizes_come_from_lists_ranges_and_standard_input(rig: &Rig) {
    let sizes = |records: Vec<harness::Record>| {
        records.iter().map(|record| record.count("bytes")).collect::<Vec<_>>()
    };
    assert_eq!(
        sizes(agreed(rig, "rdma-sendbw -n3 --size=4KiB,1,64..256 --verify")),
        [4096, 1, 64, 128, 256]
    );
    let piped = rig
        .a
        .command("rdma-writebw --loopback -n 3 -s -")
        .input("\u{feff}# sizes\r\n64\r\n\r\n1k, 2K\r\n");
    assert_eq!(sizes(piped.run().ok().records()), [64, 1024, 2048]);
    assert_eq!(
        sizes(agreed(rig, "rdma-writebw -a -n 1 --warmup 0")),
        Vec::from_iter((1..=23).map(|power| 1 << power))
    );
}

on!(a_timed_run_on_a_slow_link_queues_little: sim);
fn a_timed_run_on_a_slow_link_queues_little(rig: &mut Rig) {
    rig.a.profile("roce rate=0.25");
    // The link carries 6 of these in the time; a full send queue would be 128.
    let record = in_full(rig, "rdma-writebw -s 1M -D 0.2");
    assert!(record.count("messages") <= 12 && record.number("seconds") >= 0.2, "{record:?}");
}

on!(directions_are_each_ends_own: sim, rxe);
fn directions_are_each_ends_own(rig: &Rig) {
    for tool in ["rdma-writebw", "rdma-sendbw"] {
        for (option, own, other, messages) in
            [("--reversed", "in", "out", 40), ("-b", "both", "both", 80)]
        {
            let (near, far) = against_bare_server(rig, &format!("{tool} -n 40 -s 300 {option}"));
            let (near, far) = (near.ok().record(), far.ok().record());
            assert_eq!(
                (near.text("dir"), far.text("dir"), near.count("messages")),
                (own, other, messages)
            );
            assert_eq!(near.text("seconds"), far.text("seconds"));
        }
        let record = in_full(rig, &format!("{tool} -b -e -D 0.2"));
        assert!(record.count("out_messages") > 0 && record.count("in_messages") > 0);
        assert_eq!(
            record.count("out_messages") + record.count("in_messages"),
            record.count("messages")
        );
    }
}

on!(intervals_add_up_to_the_whole: sim, rxe);
fn intervals_add_up_to_the_whole(rig: &Rig) {
    for options in ["", "-b", "--reversed"] {
        let records = agreed(
            rig,
            &format!("rdma-sendbw -n 100 -s 1250 --rate-limit 0.002 --interval 0.1 {options}"),
        );
        let messages: u64 = records.iter().map(|record| record.count("messages")).sum();
        let seconds: f64 = records.iter().map(|record| record.number("seconds")).sum();
        let last = records.last().unwrap();
        assert_eq!(
            (messages, last.columns()[10]),
            (if options == "-b" { 200 } else { 100 }, "at_s")
        );
        assert!(records.len() > 1 && (seconds / last.number("at_s") - 1.0).abs() < 1e-3);
    }
}

on!(no_interval_follows_the_last_message: sim);
fn no_interval_follows_the_last_message(rig: &mut Rig) {
    // Long after the window has closed, this end still waits for the messages that were lost.
    rig.b.fault("loss=50");
    let line = "rdma-sendbw -c UD -b -n 50 -s 64 --no-check --warmup 0 --interval 10ms";
    let records = rig.via(line).ok().records();
    let times = Vec::from_iter(records.iter().map(|record| record.number("at_s")));
    assert!(times.is_sorted(), "{times:?}");
}

on!(verifies_both_ways_with_awkward_queues: sim, rxe, siw_full);
fn verifies_both_ways_with_awkward_queues(rig: &Rig) {
    let cases = [
        ("-t 500 -r 1 -n 60", 120),
        ("-t 1 -r 500 -n 60", 120),
        ("-q 16 -e -n 9", 288),
        ("-l 7 -Q 5 -t 9 -r 3 -n 53", 106),
        ("-l 3 -Q 8 -n 1", 2),
    ];
    for tool in ["rdma-sendbw", "rdma-writebw"] {
        for (options, messages) in cases {
            let records = agreed(rig, &format!("{tool} -b --verify -s 13,1500 {options}"));
            assert!(
                records.len() == 2
                    && records.iter().all(|record| record.count("messages") == messages)
            );
        }
    }
}

on!(completion_queues_hold_everything_and_split_at_the_limit: sim);
fn completion_queues_hold_everything_and_split_at_the_limit(rig: &mut Rig) {
    let line = "rdma-sendbw -b -q 4 -t 30 -r 50 -n 500 -s 64 -Q 1";
    let record = in_full(rig, line);
    assert_eq!((record.count("cq_depth"), record.count("cqs")), (320, 1));
    rig.a.profile("roce max_cqe=60");
    for events in ["", "-e"] {
        let record = in_full(rig, &format!("{line} {events}"));
        assert_eq!(
            (record.count("cq_depth"), record.count("cqs"), record.count("messages")),
            (50, 8, 4000)
        );
    }
}

on!(defaults_fit_a_small_device: sim);
fn defaults_fit_a_small_device(rig: &mut Rig) {
    rig.a.profile("tiny");
    for tool in ["rdma-writebw", "rdma-sendbw", "rdma-readbw"] {
        assert_eq!(
            agreed(rig, &format!("{tool} -b -q 2 -n 200 -s 8,200,4k --verify"))[2]
                .count("messages"),
            800
        );
    }
}

on!(inline_sizes_have_no_built_in_ceiling: sim);
fn inline_sizes_have_no_built_in_ceiling(rig: &mut Rig) {
    rig.a.profile("roce max_inline=4000");
    for (options, inline) in
        [("-s 4000 -I 4000", 1), ("-s 220", 1), ("-s 221", 0), ("-s 64 -I 0", 0)]
    {
        assert_eq!(
            in_full(rig, &format!("rdma-writebw -n 50 --verify {options}")).count("inline"),
            inline,
            "{options}"
        );
    }
}

on!(threads_share_the_queue_pairs_out: sim, rxe);
fn threads_share_the_queue_pairs_out(rig: &Rig) {
    for options in ["--verify", "-b -e", "--use-srq --verify"] {
        let record = in_full(rig, &format!("rdma-sendbw --threads 2 -q 5 -n 30 -s 100 {options}"));
        assert_eq!((record.count("threads"), record.count("out_messages")), (2, 150));
    }
}

on!(either_kind_of_post_call_moves_the_messages: sim, rxe);
fn either_kind_of_post_call_moves_the_messages(rig: &Rig) {
    for tool in ["rdma-writebw", "rdma-sendbw", "rdma-readbw"] {
        let records = rig
            .via(format!("{tool} -n 77 -s 64,2k --post-calls extended --format json"))
            .ok()
            .records();
        assert!(records.iter().all(
            |record| record.text("post_calls") == "extended" && record.count("messages") == 77
        ));
    }
}

on!(path_options_are_read_back: sim, rxe);
fn path_options_are_read_back(rig: &Rig) {
    let modes: &[_] =
        if rig.backend == Backend::Sim { &[("", 3), ("-R", 3)] } else { &[("", 0), ("-R", 0)] };
    for &(mode, sl) in modes {
        let line = format!("rdma-readbw -n 5 -m 512 --tclass 104 -o 2 {mode}");
        let record = in_full(rig, &format!("{line} -S {sl}"));
        assert_eq!(
            ["mtu", "sl", "tclass", "outs"].map(|column| record.count(column)),
            [512, sl, 104, 2]
        );
        // Soft-RoCE accepts a service level, and ignores it.
        if rig.backend == Backend::Rxe {
            assert_eq!(in_full(rig, &format!("{line} -S 3")).text("sl"), "-");
        }
    }
}

on!(outstanding_reads_suit_both_devices: sim);
fn outstanding_reads_suit_both_devices(rig: &mut Rig) {
    rig.b.profile("roce max_rd_atom=3");
    assert_eq!(in_full(rig, "rdma-readbw -n 50 -b").count("outs"), 3);
    rig.via("rdma-readbw -o 4").exits(3).says("--outs 4 is above the 3");
}

on!(a_rate_limit_is_never_exceeded: sim);
fn a_rate_limit_is_never_exceeded(rig: &Rig) {
    for options in ["-n 30", "-D 0.2 -e", "-n 15 --threads 2"] {
        assert!(
            in_full(rig, &format!("rdma-writebw --rate-limit 0.1 {options}")).number("gbps")
                <= 0.1001
        );
    }
}

on!(lost_messages_are_counted_and_not_waited_for: sim);
fn lost_messages_are_counted_and_not_waited_for(rig: &mut Rig) {
    rig.a.fault("loss=10");
    for line in [
        "rdma-sendbw -c UD --verify",
        "rdma-sendbw -c UC -e",
        "rdma-writebw -c UC",
        "rdma-sendbw -c UD -b",
    ] {
        let outcome = rig.via(format!("{line} -n 500 -s 100 --format json"));
        let record = outcome.ok().says("were lost").record();
        assert!(
            record.count("lost") > 0 && record.count("out_messages") + record.count("lost") == 500,
            "{record:?}"
        );
    }
    rig.a.fault("loss=100");
    rig.via("rdma-sendbw -c UD -n 50").exits(4).says("none of 50 messages");
}

on!(datagrams_stop_at_the_mtu: sim);
fn datagrams_stop_at_the_mtu(rig: &mut Rig) {
    rig.b.profile("roce mtu=1024");
    assert_eq!(
        agreed(rig, "rdma-sendbw -c UD -a -n 2 -q 2 --verify").last().unwrap().count("bytes"),
        1024
    );
    rig.via("rdma-sendbw -c UD -s 1025").exits(3).says("--size 1025 is above the 1024");
}

on!(every_member_of_a_group_gets_its_copy: sim, rxe);
fn every_member_of_a_group_gets_its_copy(rig: &Rig) {
    for (options, due) in [("", 60), ("-b", 120), ("--mgid 239.1.2.4", 60)] {
        let record = in_full(
            rig,
            &format!("rdma-sendbw -c UD --mcg --mcg-qps 3 -n 20 -r 100 --verify {options}"),
        );
        assert_eq!((record.count("messages"), record.count("lost")), (due, 0));
        assert_eq!(record.count("cq_depth"), if options == "-b" { 428 } else { 128 });
    }
}

on!(the_target_of_a_write_runs_no_loop: sim);
fn the_target_of_a_write_runs_no_loop(rig: &mut Rig) {
    rig.b.fault("crash=poll_cq");
    assert_eq!(agreed(rig, "rdma-writebw -n 100 --no-check")[0].count("messages"), 100);
}

on!(a_signal_prints_what_was_measured_and_tells_the_peer: sim, rxe);
fn a_signal_prints_what_was_measured_and_tells_the_peer(rig: &Rig) {
    for (signal, line, at_server) in
        [(Signal::Int, "rdma-writebw", false), (Signal::Term, "rdma-sendbw", true)]
    {
        let (server, port) = rig.listen(line);
        let client = rig.connect(format!("{line} --run-infinitely -D 0.2"), port);
        client.wait_for_record();
        let (signalled, other) = if at_server { (server, client) } else { (client, server) };
        signalled.signal(signal);
        let (signalled, other) = (signalled.wait(), other.wait());
        other.exits(4).says("was interrupted");
        assert!(signalled.dies_of(signal).records().len() > 1);
        assert_eq!(signalled.records().len(), other.records().len());
    }
}
