//! Figures on slow and long links, under a rate limit, and when a path dies or an end is stopped.
//!
//! Load can only make a run slower. So these tests bound a figure from the side that the link sets,
//! and otherwise look at counts and words. `scripts/bench accuracy` bounds the other side.

use std::time::{Duration, Instant};

use harness::{Rig, Signal, on, wait_until};

use crate::measuring::{against_bare_server, both_fail, in_full, in_parallel};

fn link(rig: &mut Rig, settings: &str) {
    for host in [&mut rig.a, &mut rig.b] {
        host.profile(&format!("roce {settings}"));
    }
}

#[test]
fn a_slow_answer_is_neither_lost_nor_taken_for_the_next() {
    let cases = [
        ("rate=1", "rdma-sendlat -c UC -s 8M", 67_108.0),
        ("rate=0.1", "rdma-writelat -c UC -s 1M", 83_886.0),
        ("rate=0.1", "rdma-sendlat -c UC -s 1M -e --verify", 83_886.0),
        ("delay=80ms", "rdma-sendlat -c UD --no-check", 80_000.0),
    ];
    in_parallel(&cases, |rig, &(settings, line, least_us)| {
        link(rig, settings);
        let record = in_full(rig, &format!("{line} -n 4 --warmup 0"));
        assert_eq!([record.count("samples"), record.count("lost")], [4, 0], "{line}");
        assert!(record.number("min_us") >= least_us, "{record:?}");
    });
}

on!(an_answer_that_was_given_up_is_still_timed_from_its_own_message: sim);
fn an_answer_that_was_given_up_is_still_timed_from_its_own_message(rig: &mut Rig) {
    link(rig, "delay=450ms");
    let record = in_full(rig, "rdma-sendlat -c UD --no-check -n 2 --warmup 0");
    assert_eq!([record.count("samples"), record.count("lost")], [2, 0]);
    assert!(record.number("min_us") >= 450_000.0, "{record:?}");
}

on!(a_long_path_gets_the_time_that_a_steady_rate_needs: sim);
fn a_long_path_gets_the_time_that_a_steady_rate_needs(rig: &mut Rig) {
    link(rig, "rate=1 delay=10ms");
    let (near, far) = against_bare_server(rig, "rdma-writebw -s 256K -D 0.1");
    for end in [&near, &far] {
        let record =
            end.ok().says("100ms is too short for a steady rate").says("extended").record();
        assert!(record.number("seconds") >= 1.0 && record.number("gbps") <= 1.0, "{record:?}");
    }
    rig.via("rdma-writebw -n 5").ok().says("so the rate is too low; raise -n");
    rig.via("rdma-writebw -n 5 --interval 50ms").ok().says("--interval 50ms is too short");
}

#[test]
fn queues_that_cannot_fill_a_long_path_are_named_with_what_would() {
    // 2.5 Gb/s for 40 ms is 3,052 of these messages, or a few more if the trial was slow.
    let cases = [
        ("rdma-writebw -t 8", "(-t 8)", "-t"),
        ("rdma-sendbw -t 1 -b", "(-t 1)", "-t"),
        ("rdma-readbw", "(-o 16)", "-q"),
    ];
    in_parallel(&cases, |rig, &(line, limit, option)| {
        link(rig, "speed=2.5 delay=20ms");
        let outcome = rig.via(format!("{line} -s 4K -n 60 --warmup 0"));
        let said = &outcome.ok().says(&format!("the queues' depth {limit} limits")).stderr;
        let advice = said.split(" would fill").next().unwrap().rsplit("; ").next().unwrap();
        let number = advice.rsplit(&format!("{option} ")).next().unwrap().parse::<u32>().unwrap();
        let in_flight = if option == "-q" { 16 * number } else { number };
        assert!((3052..6000).contains(&in_flight), "{advice}");
    });
}

on!(queues_that_fill_the_path_are_not_blamed: sim);
fn queues_that_fill_the_path_are_not_blamed(rig: &mut Rig) {
    link(rig, "rate=0.1 delay=5ms");
    for line in ["rdma-writebw", "rdma-sendbw -c UC -t 1"] {
        assert!(!rig.via(format!("{line} -n 40")).ok().stderr.contains("depth"), "{line}");
    }
}

#[test]
fn a_rate_limit_holds_whole_messages_however_large() {
    let cases = [("", 1), ("-e --reversed", 1), ("--interval 0.1", 1), ("-q 3 --threads 2", 3)];
    in_parallel(&cases, |rig, &(options, messages)| {
        let outcome = rig.via(format!("rdma-writebw --rate-limit 0.1 -s 4M -D 0.1 {options}"));
        let record = outcome.ok().says("whole number of messages").record();
        assert_eq!(record.count("messages"), messages, "{options}");
        assert!(record.number("gbps") <= 0.1001, "{record:?}");
    });
}

on!(no_interval_is_without_a_message: sim);
fn no_interval_is_without_a_message(rig: &mut Rig) {
    link(rig, "rate=0.25");
    for line in ["rdma-writebw", "rdma-sendbw -c UC", "rdma-readbw -b"] {
        let records = rig.via(format!("{line} -s 1M -n 5 --interval 10ms")).ok().records();
        let counts = Vec::from_iter(records.iter().map(|record| record.count("messages")));
        assert!(!counts.contains(&0), "{line}: {counts:?}");
        assert_eq!(counts.iter().sum::<u64>(), if line.ends_with("-b") { 10 } else { 5 });
    }
}

#[test]
fn an_end_that_was_stopped_is_named_on_both() {
    let cases = [("rdma-writebw", false), ("rdma-sendbw", true), ("rdma-sendlat -c UD", true)];
    in_parallel(&cases, |rig, &(line, stop_server)| {
        link(rig, "rate=1");
        let (server, port) = rig.listen(line.split(' ').next().unwrap());
        let client = rig.connect(format!("{line} -D 2 --warmup 0 --no-check --columns lost"), port);
        // More than the trials, on which a server insists before it echoes anything.
        wait_until("traffic flowed", Duration::from_secs(60), || rig.a.packets_sent() > 20);
        let (stopped, other) = if stop_server { (server, client) } else { (client, server) };
        stopped.signal(Signal::Stop);
        // The pause is the subject. It is long enough for several answers to be given up.
        let since = Instant::now();
        wait_until("it was over", Duration::MAX, || since.elapsed().as_secs_f64() > 1.2);
        stopped.signal(Signal::Cont);
        let (stopped, other) = (stopped.wait(), other.wait());
        stopped.ok().says("this end was suspended");
        other.ok().says("the peer was suspended");
        assert_eq!(if stop_server { other } else { stopped }.record().count("lost"), 0);
    });
}

#[test]
fn a_path_that_dies_is_status_4_on_every_transport() {
    let cases = [
        ("cable-cut", "rdma-sendlat -c UC -D 0.5", "no message arrived"),
        ("cable-cut", "rdma-sendlat -c UD -e -n 27", "no message arrived"),
        ("cable-cut", "rdma-writelat -c UC -D 0.5", "no message arrived"),
        ("cable-cut", "rdma-sendlat -D 600", "RETRY_EXC_ERR"),
        ("cable-cut", "rdma-sendbw -c UD -D 0.5", "RETRY_EXC_ERR"),
        // The markers still cross.
        ("loss=100", "rdma-sendbw -c UD -D 1.5", "no message arrived"),
        ("loss=100", "rdma-writebw -c UC -D 1.5", "no message arrived"),
    ];
    in_parallel(&cases, |rig, &(fault, line, cause)| {
        link(rig, "rate=0.05");
        rig.a.fault(&format!("{fault}@50"));
        let line = format!("{line} -s 1K --warmup 0 --no-check --timeout 2");
        both_fail(&against_bare_server(rig, &line), 4, &[cause]);
    });
}

on!(a_message_without_payload_keeps_its_place_on_a_paced_link: sim);
fn a_message_without_payload_keeps_its_place_on_a_paced_link(rig: &mut Rig) {
    link(rig, "rate=1");
    // An empty SEND follows each verified WRITE.
    let record = in_full(rig, "rdma-writebw --verify -n 50");
    assert_eq!([record.count("messages"), record.count("peer_sequence_errors")], [50, 0]);
}
