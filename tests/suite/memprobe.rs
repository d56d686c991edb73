//! rdma-memprobe: each probe on healthy devices, on simulated faults and on real drivers.

use harness::{Backend, Outcome, Rig, on, repository};

use crate::probe_checks::{Catch, every_probe_catches, listed, with};

const TOOL: &str = "rdma-memprobe";

/// The probes whose names begin with one of `starts`.
fn starting_with(starts: &str) -> Vec<String> {
    let begins = |probe: &String| starts.split_whitespace().any(|start| probe.starts_with(start));
    listed(TOOL).into_iter().filter(begins).collect()
}

const OF_WINDOWS: &str =
    "window- bind- invalidate-l invalidate-s invalidate-rep invalidate-i invalidate-d";

#[track_caller]
fn passes_all_but(outcome: &Outcome, skipped: &str) {
    assert_eq!(with("SKIP", outcome.ok()), starting_with(skipped));
    assert_eq!(outcome.records().len(), listed(TOOL).len());
}

on!(a_healthy_device_passes_every_probe_that_it_can_take: sim);
fn a_healthy_device_passes_every_probe_that_it_can_take(rig: &mut Rig) {
    let small = format!("{OF_WINDOWS} odp- bounds-atomic");
    for (profile, skipped) in [
        ("roce", String::new()),
        ("tiny", format!("{small} domain-srq")),
        ("iwarp", format!("{small} access-qp")),
    ] {
        let outcome = rig.a.profile(profile).run(TOOL);
        passes_all_but(&outcome, &skipped);
        assert_eq!(with("NOTE", &outcome), [""; 0], "{profile}");
    }
}

on!(no_real_provider_fails: sim);
fn no_real_provider_fails(rig: &mut Rig) {
    let lacking = format!("{OF_WINDOWS} odp-");
    for provider in ["mlx5", "mlx4"] {
        if rig.provider(provider) {
            passes_all_but(&rig.a.run(TOOL), &lacking);
        }
    }
    if rig.provider("efa") {
        let outcome = rig.a.run(TOOL);
        outcome.ok().prints("needs RC, which the device lacks");
        let passed = with("PASS", &outcome);
        for probe in ["control", "bounds-read", "bounds-receive", "key-local", "domain-remote"] {
            assert!(passed.iter().any(|it| it == probe), "{probe}");
        }
    }
}

on!(only_the_memory_of_the_port_under_test_needs_the_features: sim);
fn only_the_memory_of_the_port_under_test_needs_the_features(rig: &mut Rig) {
    let small = "device small max_sge=1 max_srq=0 atomics=no extended=no; port; gid 0 v2 ipv4";
    rig.a.profile(&format!("roce; {small}"));
    passes_all_but(&rig.a.run(format!("{TOOL} --peer-dev small")), "bounds-atomic");
}

const CATCHES: &[Catch] = &[
    ("control", "pad-overrun", "the memory has 3 wrong bytes, the first at offset 165"),
    ("control", "flip-bit=1", "wrong byte"),
    ("alignment", "pad-overrun", "1 byte at offset"),
    ("large", "region-clamp", "expected success"),
    ("many", "keys-repeat", "different keys"),
    ("register-flags", "register-any-flags", "REMOTE_WRITE: ibv_reg_mr succeeded"),
    ("register-range", "register-any-pages", "ibv_reg_mr succeeded"),
    ("register-read-only", "register-any-pages", "a read-only page: ibv_reg_mr succeeded"),
    ("access-remote", "access-ignored=2", "WRITE target: a region with no flag"),
    ("access-remote", "access-ignored=4", "the partner's buffer has 96 changed bytes"),
    ("access-remote", "access-ignored=8", "fetch-add target"),
    ("access-remote", "refusal-late", "IBV_WC_REM_ACCESS_ERR, but too late"),
    ("access-local", "access-ignored=1", "READ sink: a region with no flag"),
    ("access-qp", "qp-access-ignored=2", "no flag: RC WRITE target"),
    ("access-qp", "qp-access-ignored=8", "no flag: RC fetch-add target"),
    ("access-qp-change", "qp-access-ignored=4", "REMOTE_READ taken away"),
    ("bounds-write", "bounds-end", "1 byte at offset 78: it was not refused"),
    ("bounds-write", "bounds-start", "1 byte at offset -1"),
    ("bounds-read", "bounds-end", "1 byte at offset 78"),
    ("bounds-read", "bounds-start", "1 byte at offset -1"),
    ("bounds-atomic", "bounds-end", "8 bytes at offset 71"),
    ("bounds-atomic", "bounds-start", "8 bytes at offset -1"),
    ("bounds-source", "bounds-end", "1 byte at offset 78"),
    ("bounds-sink", "bounds-start", "1 byte at offset -1"),
    ("bounds-receive", "bounds-end", "65 bytes at offset 14"),
    ("wrap-address", "address-wraps", "bit 32 of the address"),
    ("wrap-length", "length-wraps", "2147483647 bytes"),
    ("wrap-sum", "length-wraps", "[4294967295, 97] bytes"),
    ("empty-write", "zero-length-checked", "0 bytes beyond its end"),
    ("empty-read", "zero-length-checked", "0 bytes beyond its end"),
    ("iova", "iova-ignored", "an iova of 0"),
    ("iova", "bounds-end", "it was not refused"),
    ("zero-based", "iova-ignored", "expected success"),
    ("overlap", "overlap-merged", "with fewer rights"),
    ("key-remote", "key-bits-ignored", "bit 31 of the key"),
    ("key-remote", "key-bits-ignored=4096", "bit 12 of the key"),
    ("key-local", "key-bits-ignored=8192", "bit 13 of the key"),
    ("key-list", "key-first-only", "entry 2 has a wrong key"),
    ("key-list", "access-ignored=1", "lacks the right"),
    ("stale-remote", "key-stale", "deregistered: it was not refused"),
    ("stale-local", "key-stale", "deregistered: it was not refused"),
    ("stale-posted", "key-stale", "after it was posted"),
    ("domain-remote", "domain-ignored", "another domain"),
    ("domain-local", "domain-ignored", "another domain"),
    ("domain-srq", "domain-of-qp", "in the SRQ's domain"),
    ("domain-srq", "domain-ignored", "in the queue pair's domain"),
    ("domain-busy", "domain-freed", "with a region in it"),
    ("status-remote", "refusal-status", "expected IBV_WC_REM_ACCESS_ERR"),
    ("status-source", "refusal-status", "expected IBV_WC_LOC_PROT_ERR"),
    ("status-sink", "refusal-status", "expected IBV_WC_LOC_PROT_ERR"),
    ("status-receive", "refusal-status", "expected IBV_WC_LOC_PROT_ERR"),
    ("event-key", "refusal-silent", "no event"),
    ("event-access", "refusal-silent", "no event"),
    ("refusal-sizes", "domain-ignored", "another domain: 1 byte"),
    ("refusal-stops", "refusal-goes-on", "still in RTS"),
    ("refusal-stops", "refusal-skips", "a SEND behind the refused request arrived"),
    ("rereg-access", "rereg-ignored", "to no flag"),
    ("rereg-range", "rereg-ignored", "shrunk"),
    ("rereg-domain", "rereg-ignored", "moved into"),
    ("rereg-invalid", "register-any-flags", "to REMOTE_WRITE"),
    ("rereg-invalid", "register-any-pages", "a read-only page"),
    ("window-access", "access-ignored=4", "READ target: a window with no flag"),
    ("window-bounds", "window-unbounded", "1 byte at offset 510"),
    ("window-whole", "bounds-start", "1 byte at offset -1"),
    ("window-zero-based", "iova-ignored", "expected success"),
    ("window-key", "window-tag-ignored", "bit 0 of the key"),
    ("window-key", "window-stays", "deallocated"),
    ("window-qp", "window-any-qp", "type 2"),
    ("window-qp", "domain-ignored", "a queue pair of another domain"),
    ("window-region", "window-region-freed", "while a window was bound"),
    ("window-region", "window-stays", "with no window left"),
    ("bind-again", "window-tag-ignored", "the key from before"),
    ("bind-rights", "bind-unchecked", "without MW_BIND"),
    ("bind-domain", "bind-unchecked", "of another domain"),
    ("bind-type", "bind-unchecked", "type 1: ZERO_BASED"),
    ("bind-bounds", "bind-unchecked", "past the region's end"),
    ("bind-wrap", "bind-unchecked", "2^64 - 1"),
    ("invalidate-local", "window-stays", "the window after it"),
    ("invalidate-send", "window-stays", "after a SEND with invalidate"),
    ("invalidate-report", "invalidate-unreported", "has no IBV_WC_WITH_INV"),
    ("invalidate-invalid", "invalidate-unchecked", "bit 0 of the key"),
    ("invalidate-domain", "invalidate-unchecked", "another domain"),
    ("invalidate-region", "invalidate-unchecked", "another domain"),
    ("odp-untouched", "odp-no-fault", "wrong bytes"),
    ("odp-replaced", "odp-stale", "a page mapped anew"),
    ("odp-unmapped", "odp-hole", "unmapped: it succeeded"),
    ("odp-protection", "bounds-end", "it was not refused"),
    ("odp-prefetch", "advise-unchecked", "a page past the end"),
];

on!(every_probe_catches_its_faults: sim);
fn every_probe_catches_its_faults(rig: &Rig) {
    every_probe_catches(rig, TOOL, CATCHES);
}

on!(a_window_need_not_pass_atomics: sim);
fn a_window_need_not_pass_atomics(rig: &mut Rig) {
    let probes = starting_with(OF_WINDOWS).join(" ");
    let outcome = rig.a.fault("window-no-atomics").run(format!("{TOOL} {probes}"));
    assert_eq!(with("NOTE", outcome.ok().prints("not through a window")), ["window-access"]);
}

on!(too_little_locked_memory_is_no_fail: sim);
fn too_little_locked_memory_is_no_fail(rig: &mut Rig) {
    let outcome =
        rig.a.fault("memlock").run(format!("prlimit --memlock=1048576 {TOOL} control large"));
    assert_eq!(with("SKIP", outcome.exits(3).says("locked")), ["large"]);
}

fn manual() -> String {
    let page = std::fs::read_to_string(repository().join("man/rdma-memprobe.1")).unwrap();
    page.replace("\\-", "-")
}

#[test]
fn the_manual_gives_every_probe() {
    let manual = manual();
    let tags = manual.split("\n.SH OPTIONS").next().unwrap().split("\n.TP\n").skip(1);
    let words = tags.flat_map(|entry| entry.lines().next().unwrap().split([' ', ',', '"']).skip(1));
    assert_eq!(Vec::from_iter(words.filter(|word| !word.is_empty())), listed(TOOL));
}

/// The probes that the manual says fail on a driver.
fn known_defects(rig: &Rig) -> Vec<String> {
    let title = if rig.backend == Backend::Siw { "Software iWARP" } else { "Soft-RoCE" };
    let manual = manual();
    let section = manual.split("\n.S").find(|it| it.starts_with(&format!("S {title}\n"))).unwrap();
    let tags = section.lines().filter_map(|line| line.strip_prefix("FAIL "));
    tags.flat_map(|tag| tag.split(", ")).map(str::to_owned).collect()
}

/// A newer kernel or provider library may have mended any of the defects.
fn fails_only_where_the_manual_says(rig: &Rig, probes: &str) -> Outcome {
    let outcome = rig.a.command(format!("{TOOL} {probes}")).limit(600).run();
    let (failed, defects) = (with("FAIL", &outcome), known_defects(rig));
    outcome.exits(if failed.is_empty() { 0 } else { 1 });
    for probe in failed {
        assert!(defects.contains(&probe), "the manual does not say that {probe} fails");
    }
    outcome
}

on!(real_drivers_protect_their_regions: rxe, siw);
fn real_drivers_protect_their_regions(rig: &Rig) {
    let probes = "control access-remote bounds-write stale-local invalidate-region";
    assert_eq!(with("PASS", &fails_only_where_the_manual_says(rig, probes)).join(" "), probes);
}

on!(real_drivers_fail_only_where_the_manual_says: rxe_full, siw_full);
fn real_drivers_fail_only_where_the_manual_says(rig: &Rig) {
    let outcome = fails_only_where_the_manual_says(rig, "");
    assert_eq!(outcome.records().len(), listed(TOOL).len());
    let lacking = match rig.backend {
        Backend::Siw => format!("rereg- odp- access-qp bounds-atomic {OF_WINDOWS}"),
        _ => "rereg- odp- zero-based".into(),
    };
    let lacking = starting_with(&lacking);
    assert!(with("SKIP", &outcome).iter().all(|probe| lacking.contains(probe)));
}

on!(connections_avoid_the_tcp_ports_of_other_programs: siw);
fn connections_avoid_the_tcp_ports_of_other_programs(rig: &Rig) {
    let hold = |port: u16| (rig.a.spawn(format!("rdma-sendbw -p {port}")), port);
    let servers = Vec::from_iter((40_000..40_100).step_by(10).map(hold));
    servers.iter().for_each(|(server, port)| server.wait_for_port(*port));
    let outcome = rig.a.shell(format!(
        "range=/proc/sys/net/ipv4/ip_local_port_range; usual=$(cat $range)
         trap 'echo $usual >$range' EXIT; echo 40000 40099 >$range; {TOOL} access-remote"
    ));
    assert_eq!(with("PASS", outcome.ok()), ["access-remote"]);
}
