//! `scripts/lab` and its guests.

use harness::{Command, Host, Rig, Signal, on, quote, repository};

/// The lab keeps its own files in the host's scratch folder, where the test can look for them.
fn lab(host: &Host, arguments: &str) -> Command {
    let script = repository().join("scripts/lab");
    host.command(format!("{} {arguments}", quote(&script.to_string_lossy())))
        .env("TMPDIR", &host.scratch().to_string_lossy())
        .limit(600)
}

fn assert_nothing_is_left(host: &Host) {
    host.wait_until_idle();
    // QEMU and the relay run in the lab's folder, and show it as deleted if they outlive it.
    let left = r#"ls -A; find /proc/[0-9]*/cwd -maxdepth 0 -lname "$PWD/*" 2>/dev/null"#;
    host.shell(format!(r#"while [ -n "$({left})" ]; do sleep 0.1; done"#)).ok();
}

#[test]
fn a_wrong_option_is_the_labs_own_failure() {
    let host = Host::plain();
    for (arguments, complaint) in [
        ("--driver mlx5 true", "--driver takes rxe or siw, not 'mlx5'"),
        ("--limit=soon true", "--limit takes a whole number of seconds"),
        ("--kernel", "--kernel takes"),
        ("--triple true", "unknown option '--triple'"),
        ("--outside", "--outside needs a command"),
    ] {
        lab(&host, arguments).run().exits(125).says(complaint);
    }
    lab(&host, "--help").run().ok().prints("--driver");
}

#[test]
#[ignore = "boots a guest: scripts/test"]
fn input_output_and_status_pass_through() {
    let host = Host::plain();
    let script = "ibv_devices; cat; lab-on b true; echo $? >&2; sleep 1000 & exit 7";
    let outcome = lab(&host, &format!("sh -c '{script}'")).input("typed").run();
    outcome.exits(7).prints("rxe0").prints("typed").says("no guest b without --pair\n125");
    assert_nothing_is_left(&host);
}

on!(the_cable_is_the_only_network: rxe_full);
fn the_cable_is_the_only_network(rig: &Rig) {
    assert_eq!(rig.a.run("ls /sys/class/net").ok().stdout, "eth0\nlo\n");
    let ping = |address: String| rig.a.run(format!("busybox ping -c 1 -w 2 {address}"));
    rig.cut_cable();
    ping(rig.b.address()).exits(1);
    rig.a.run("lab-on b hostname").ok().prints("b\n");
    rig.netem("delay 1ms");
    for address in [rig.b.address(), rig.b.address6()] {
        rig.a.shell(format!("until busybox ping -c 1 -w 2 {address}; do :; done")).ok();
    }
}

on!(lab_on_ends_as_a_local_command_would: rxe);
fn lab_on_ends_as_a_local_command_would(rig: &Rig) {
    rig.a.run("lab-on b no-such-program").exits(127).says("no-such-program");
    rig.a.run("lab-on c true").exits(125).says("try a or b");
    rig.a.shell("lab-on b yes | head -n 1").exits(128 + Signal::Pipe as i32).prints("y\n");
    // A reader that never reads holds up no other command.
    let _blocked = rig.a.spawn("sh -c 'lab-on b yes | sleep 1000'");
    rig.b.run("lab-on a lab-on b hostname").ok().prints("b\n");
}

mod full {
    use super::*;

    #[test]
    #[ignore = "boots guests: scripts/test --full"]
    fn a_killed_lab_leaves_nothing() {
        for signal in [Signal::Kill, Signal::Term] {
            let host = Host::plain();
            let process = lab(&host, "--pair sh -c 'echo up; exec sleep 1000'").spawn();
            process.wait_for("up\n");
            process.signal(signal);
            let outcome = process.wait();
            match signal {
                Signal::Kill => outcome.dies_of(signal),
                _ => outcome.exits(128 + signal as i32),
            };
            assert_nothing_is_left(&host);
        }
    }

    #[test]
    #[ignore = "boots a guest: scripts/test --full"]
    fn the_limit_stops_a_command_on_the_older_kernel() {
        let host = Host::plain();
        let outcome = lab(&host, "--kernel 6.1 --limit 10 sh -c 'uname -r; sleep 1000'").run();
        outcome.exits(124).prints("6.1.").says("limit of 10 s");
        assert_nothing_is_left(&host);
    }

    #[test]
    #[ignore = "boots a guest: scripts/test --full"]
    fn a_crashed_guest_is_the_labs_own_failure() {
        let host = Host::plain();
        let outcome = lab(&host, "sh -c 'echo c >/proc/sysrq-trigger'").run();
        outcome.exits(125).says("a guest stopped").says("Kernel panic - not syncing: sysrq");
        assert_nothing_is_left(&host);
    }

    #[test]
    #[ignore = "boots a guest: scripts/test --full"]
    fn an_interrupted_boot_is_not_the_labs_failure() {
        let host = Host::plain();
        let process = lab(&host, "true").spawn();
        host.command("sh -c 'until [ -S */a.port ]; do sleep 0.1; done'").limit(600).run().ok();
        process.signal(Signal::Int);
        process.wait().exits(128 + Signal::Int as i32);
        assert_nothing_is_left(&host);
    }

    #[test]
    #[ignore = "downloads a kernel: scripts/test --full"]
    fn labs_that_start_together_fill_the_cache_once() {
        let host = Host::plain();
        let cache = host.scratch().to_string_lossy();
        let labs = [(); 3].map(|()| lab(&host, "--fetch").env("XDG_CACHE_HOME", &cache).spawn());
        let said: String = labs.map(|lab| lab.wait().ok().stderr.clone()).concat();
        assert_eq!(said.matches("fetching Linux").count(), 1);
        lab(&host, "--kernel 0.1 true")
            .env("XDG_CACHE_HOME", &cache)
            .run()
            .exits(125)
            .says("no Linux 0.1");
    }
}
