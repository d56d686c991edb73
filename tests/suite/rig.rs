//! The harness itself: each back end is what the other tests take it for, and checks can fail.

use std::fs;

use harness::{Backend, Host, Record, Rig, Signal, on};

on!(hosts_share_the_scratch_folder: sim, rxe);
fn hosts_share_the_scratch_folder(rig: &Rig) {
    fs::write(rig.a.scratch().join("note"), "test\n").unwrap();
    rig.a.shell("echo a >>note").ok();
    rig.b.shell("echo b >>note").ok();
    assert_eq!(fs::read_to_string(rig.b.scratch().join("note")).unwrap(), "test\na\nb\n");
}

on!(via_passes_input_output_and_status: sim, rxe, siw);
fn via_passes_input_output_and_status(rig: &Rig) {
    let text: String = (0..50_000).map(|number| format!("{number}\n")).collect();
    let line = format!("{} sh -c 'cat; echo $RDMA_SIM_HOST$(hostname) >&2; exit 7'", rig.b.via());
    let outcome = rig.a.command(line).input(text.clone()).run();
    assert!(outcome.exits(7).stdout == text);
    assert!(outcome.stderr.starts_with(if rig.backend == Backend::Sim { "2" } else { "b\n" }));
}

on!(signals_reach_a_command: sim, rxe);
fn signals_reach_a_command(rig: &Rig) {
    // It starts no child: a shell that is waiting in vfork does not show as stopped.
    let catcher = "trap 'echo woken' CONT; echo ready $$; while :; do :; done";
    for signal in [Signal::Int, Signal::Kill] {
        let process = rig.b.spawn(format!("sh -c \"{catcher}\""));
        process.wait_for("\n");
        let id = process.stdout().replace("ready", "");
        process.signal(Signal::Stop);
        rig.b.shell(format!("until grep -q stopped /proc/{}/status; do :; done", id.trim())).ok();
        process.signal(Signal::Cont);
        process.wait_for("woken");
        process.signal(signal);
        process.wait().dies_of(signal);
        rig.b.wait_until_idle();
    }
}

on!(ports_count_the_packets_of_a_stock_program: debian, rxe);
fn ports_count_the_packets_of_a_stock_program(rig: &Rig) {
    let counts = || [rig.a.packets_sent(), rig.b.packets_received()];
    rig.a.run("ibv_devices").ok().prints(&rig.a.device());
    rig.b.run("ibv_devices").ok().prints(&rig.b.device());
    let before = counts();
    let pingpong = "ibv_ud_pingpong -g 1 -e -s 64 -n 20";
    let (client, server) = rig.pair(pingpong, pingpong);
    client.ok();
    server.ok();
    assert_eq!(counts(), before.map(|count| count + 20));
}

#[test]
#[should_panic(expected = "in vain until `here: sleep 30` ended")]
fn a_command_that_outlasts_its_limit_fails_the_test() {
    Host::plain().command("sleep 30").limit(0).run();
}

#[test]
#[should_panic(expected = "ended before it printed")]
fn waiting_for_output_fails_once_none_can_come() {
    Host::plain().spawn("echo something").wait_for("else");
}

#[test]
fn both_formats_give_the_same_record() {
    let table = "#bytes  cpu detail\n   64    - 1 of  2\n#bytes\n8\n";
    let json = "{\"bytes\":64,\"cpu\":null,\"detail\":\"1 of  2\"}\n{\"bytes\":8}\n";
    let records = Record::parse(table);
    assert_eq!(records, Record::parse(json));
    assert_eq!((records[0].count("bytes"), records[0].text("detail")), (64, "1 of  2"));
}

#[test]
#[should_panic(expected = "is not a record")]
fn stray_output_is_not_a_record() {
    Record::parse("#bytes\n64\nwarning: slow\n");
}

mod full {
    use super::*;

    #[test]
    #[ignore = "boots guests twice: scripts/test --full"]
    fn a_test_that_crashes_a_guest_fails_alone() {
        let crash = std::thread::spawn(|| {
            let rig = Rig::new(Backend::Rxe);
            rig.b.shell("echo c >/proc/sysrq-trigger").ok();
        });
        assert!(crash.join().is_err());
        Rig::new(Backend::Rxe).b.run("true").ok();
    }
}
