//! SIGINT and SIGTERM end every tool, wherever it is blocked and however it inherited them.

use std::fs;
use std::time::{Duration, Instant};

use harness::{Process, Rig, Signal, on, quote, repository, wait_until};

use crate::measuring::in_parallel;

/// The promise is a second. The rest is for a loaded machine, and far below any other deadline here.
const LIMIT: Duration = Duration::from_secs(5);

/// Standard input never ends, and standard output and error are a pipe that is full.
const BLOCKED: &str = "trap '' INT TERM; mkfifo in out; exec <>in 3<>out; \
    dd if=/dev/zero of=out oflag=nonblock bs=4096 2>/dev/null; exec \"$@\" >&3 2>&3";

fn spawn_blocked(rig: &Rig, line: &str) -> Process {
    let process = rig.a.spawn(format!("sh -c {} sh {line}", quote(BLOCKED)));
    // A thread of the tool is asleep in a read of descriptor 0, or a write to 1 or 2.
    let calls = [(libc::SYS_read, 0), (libc::SYS_write, 1), (libc::SYS_write, 2)]
        .map(|(call, fd)| format!("{call} {fd:#x} "));
    wait_until(&format!("`{line}` was blocked"), Duration::from_secs(60), || {
        fs::read_dir(format!("/proc/{}/task", process.id())).unwrap().flatten().any(|thread| {
            let read = |name| fs::read_to_string(thread.path().join(name)).unwrap_or_default();
            let call = read("syscall");
            read("comm").starts_with("rdma-") && calls.iter().any(|it| call.starts_with(it))
        })
    });
    process
}

#[track_caller]
fn assert_ends(rig: &Rig, process: Process, signal: Signal) {
    let sent = Instant::now();
    process.signal(signal);
    process.wait().dies_of(signal);
    assert!(sent.elapsed() < LIMIT);
    rig.a.wait_until_idle();
}

fn blocking_line(tool: &str) -> String {
    let arguments = match tool {
        "rdma-mesh" => "--dry-run --hosts a,b -- rdma-writebw",
        "rdma-cqprobe" => "flush",
        "rdma-qpprobe" => "fence",
        _ if crate::measuring::tools().any(|it| it == tool) => "--loopback -n 5",
        _ => "",
    };
    format!("{tool} {arguments}")
}

#[test]
fn every_tool_dies_of_either_signal_on_a_full_pipe_though_it_inherited_them_as_ignored() {
    let tools = fs::read_dir(repository().join("tools")).unwrap().flatten();
    let mut lines =
        Vec::from_iter(tools.map(|it| blocking_line(&it.file_name().to_string_lossy())));
    assert!(lines.len() >= 13);
    // Before a session begins, and where the watchdog itself is the one that writes.
    lines.push("rdma-writebw --loopback -s -".into());
    lines.push("env RDMA_SIM_FAULT=no-device rdma-sendbw --loopback".into());
    lines.push(
        "env RDMA_SIM_FAULT=async-event=99 rdma-sendbw --loopback -e -D 600 --rate-limit 0.01"
            .into(),
    );
    let both = |line| [(line, Signal::Int), (line, Signal::Term)];
    in_parallel(&Vec::from_iter(lines.iter().flat_map(both)), |rig, &(line, signal)| {
        assert_ends(rig, spawn_blocked(rig, line), signal);
    });
}

on!(a_blocked_listener_dies_of_a_signal: sim);
fn a_blocked_listener_dies_of_a_signal(rig: &Rig) {
    let line = format!("rdma-writebw --serve -v --bind 127.0.0.1 -p {}", rig.port());
    assert_ends(rig, spawn_blocked(rig, &line), Signal::Term);
}

on!(a_mesh_that_cannot_print_dies_of_a_signal_with_its_agents: sim);
fn a_mesh_that_cannot_print_dies_of_a_signal_with_its_agents(rig: &Rig) {
    let line = "rdma-mesh --via 'env RDMA_SIM_HOST={}' --hosts 1,2 -- rdma-writebw -n 5";
    let run = rig.a.spawn(format!("sh -c {} sh {line}", quote(BLOCKED)));
    wait_until("a message was sent", Duration::from_secs(60), || rig.a.packets_sent() > 0);
    assert_ends(rig, run, Signal::Term);
}

on!(a_signal_does_not_wait_for_a_hung_call: sim);
fn a_signal_does_not_wait_for_a_hung_call(rig: &mut Rig) {
    let line = "rdma-writebw --loopback -D 600 --timeout 600 --no-check";
    let run = rig.a.fault("hang=poll_cq@1").spawn(line);
    wait_until("a message was sent", Duration::from_secs(60), || rig.a.packets_sent() > 0);
    assert_ends(rig, run, Signal::Int);
}

on!(deadlines_hold_though_reading_an_event_blocks: sim);
fn deadlines_hold_though_reading_an_event_blocks(rig: &mut Rig) {
    let line = "rdma-writebw --loopback -D 0.2 --timeout 2";
    rig.a.fault("async-event=99,channel-blocks").run(line).ok().says("unknown type 99").record();
    let hung = rig.a.fault("async-event=99,hang=get_async_event").run(line);
    hung.exits(4).says("ibv_get_async_event has not returned");
}
