//! The installed completions: what they offer, and that each shell takes it.

use std::fs;

use harness::{Command, Host, Rig, on, quote};

use crate::install::{install, tools};

/// Installs under `usr` in the scratch folder, and has the simulator write its sysfs.
fn prepare(rig: &mut Rig) -> &Host {
    rig.a.profile("multi-port");
    install(&rig.a).env("DESTDIR", ".").run().ok();
    rig.a.run("rdma-ports").ok();
    &rig.a
}

fn with_sysfs(host: &Host, line: &str) -> Command {
    host.command(format!("env -u LD_PRELOAD SYSFS_PATH=fabric/host1 {line}"))
}

/// The kind of completion, and then the candidates. A line that ends in a space starts a word.
fn offered(host: &Host, line: &str) -> Vec<String> {
    let words: Vec<_> = line.split(' ').map(quote).collect();
    let command = format!("usr/share/rdma-toolkit/candidates {}", words.join(" "));
    let outcome = with_sysfs(host, &command).run();
    assert_eq!(outcome.ok().stderr, "", "{line}");
    outcome.stdout.lines().map(|line| line.split('\t').next().unwrap().to_owned()).collect()
}

on!(every_option_is_offered: sim);
fn every_option_is_offered(rig: &mut Rig) {
    let host = prepare(rig);
    for tool in tools() {
        let help = host.run(format!("{tool} --help")).stdout;
        // An entry's long option starts in this column, and its description further right.
        let headings = help.lines().filter_map(|line| line.get(6..)?.split(' ').next());
        let mut options: Vec<_> = headings.filter(|word| word.starts_with("--")).collect();
        options.sort();
        let mut candidates = offered(host, &format!("{tool} -")).split_off(1);
        candidates.sort();
        assert!(options.contains(&"--version"), "{help}");
        assert_eq!(candidates, options, "{tool}");
    }
}

on!(values_and_operands_are_offered: sim);
fn values_and_operands_are_offered(rig: &mut Rig) {
    let host = prepare(rig);
    for (line, expected) in [
        ("rdma-sendbw -d sim0", "words sim0"),
        ("rdma-sendbw --peer_dev sim0:", "words sim0:1 sim0:2"),
        ("rdma-ports --ib-dev=sim1,sim0", "words --ib-dev=sim1,sim0"),
        ("rdma-sendbw -bc ", "words RC SRD UC UD"),
        ("rdma-sendbw --format ", "words csv json perftest table tsv"),
        ("rdma-sendbw --post-calls ", "words classic extended"),
        ("rdma-sendbw -m 2", "words 2048 256"),
        ("rdma-sendbw -s ", "words"),
        ("rdma-sendbw -s64 ", "hosts"),
        ("rdma-sendbw --via ", "commands"),
        ("rdma-sendlat --max p999", "words p999_us="),
        ("rdma-ports --check --columns device,verd", "words device,verdict"),
        ("rdma-inline-probe --op ", "words send write"),
        ("rdma-plot --svg ", "files"),
        ("rdma-plot --columns ", "words"),
        ("rdma-mesh --pattern ", "words all-to-all bisection incast pairs ring"),
        ("rdma-mesh -- rdma-w", "words rdma-writebw rdma-writelat"),
        ("rdma-mesh -- rdma-po", "words rdma-ports"),
        ("rdma-mesh -- rdma-ports --che", "words --check"),
        ("rdma-mesh -- rdma-sendbw --bidi", "words --bidirectional"),
        ("rdma-mesh --suspects ", "files"),
        ("rdma-mesh -- rdma-cou", "words rdma-counters"),
        ("rdma-mesh -- rdma-counters --dur", "words --duration"),
        ("rdma-counters --max fla", "words flaps="),
        ("rdma-counters --raw --columns cou", "words counter"),
        ("rdma-counters -- ", "commands"),
        ("rdma-counters -- ./job -", "files"),
        ("rdma-diff before ", "files"),
        ("rdma-diff --columns noi", "words noise_pct"),
    ] {
        assert_eq!(offered(host, line).join(" "), expected, "{line}");
    }
    let probes = host.run("rdma-cqprobe --list").stdout;
    assert_eq!(offered(host, "rdma-cqprobe ").len(), 1 + probes.lines().count());

    let netdev = host.run("rdma-ports -d sim0:1").record().text("netdev").to_owned();
    fs::create_dir(host.scratch().join("fabric/host1/class/infiniband/$(odd)")).unwrap();
    let devices = offered(host, "rdma-sendbw -d ");
    assert!(devices.contains(&netdev), "{devices:?}");
    assert!(!devices.iter().any(|name| name.contains("odd")), "{devices:?}");
}

/// What is typed, and what the line then holds.
const TYPING: [(&str, &str); 6] = [
    ("rdma-sendbw --forma\tj\t", "rdma-sendbw --format json"),
    ("rdma-sendbw --connection=R\t", "rdma-sendbw --connection=RC"),
    ("rdma-sendlat --max p999\t5", "rdma-sendlat --max p999_us=5"),
    ("rdma-writebw -d sim0:2\t-a", "rdma-writebw -d sim0:2 -a"),
    ("rdma-ports -d sim0,lone\t", "rdma-ports -d sim0,lonely0"),
    ("rdma-plot swe\t", "rdma-plot sweep.txt"),
];

/// Types each line at the shell's prompt, and then puts an `echo` before it.
fn type_into(rig: &mut Rig, shell: &str, setup: &str) {
    let host = prepare(rig);
    let here = host.scratch().to_string_lossy();
    fs::write(host.scratch().join("sweep.txt"), "").unwrap();
    fs::create_dir(host.scratch().join("fabric/host1/class/infiniband/lonely0")).unwrap();
    let keys: String = TYPING.map(|(keys, _)| format!("{keys}\x01echo >>lines \n")).concat();
    with_sysfs(host, &format!("env -u XDG_CONFIG_HOME script -qec {} /dev/null", quote(shell)))
        .env("HOME", &here)
        .env("TERM", "vt100")
        .env("SHELL", "/bin/sh")
        .env("XDG_DATA_DIRS", &format!("{here}/usr/share"))
        .input(format!("{setup}\n{keys}exit\n"))
        .run()
        .ok();
    let lines = fs::read_to_string(host.scratch().join("lines")).unwrap();
    assert_eq!(lines.lines().collect::<Vec<_>>(), TYPING.map(|(_, line)| line));
}

on!(bash_completes: debian);
fn bash_completes(rig: &mut Rig) {
    type_into(rig, "bash --norc", ". /usr/share/bash-completion/bash_completion");
}

on!(zsh_completes: debian);
fn zsh_completes(rig: &mut Rig) {
    let setup =
        "bindkey -e; fpath+=(~/usr/share/zsh/site-functions); autoload compinit; compinit -u";
    type_into(rig, "zsh -f", setup);
}

on!(fish_completes: debian);
fn fish_completes(rig: &mut Rig) {
    // Without this folder, fish first reads every manual page in the background.
    fs::create_dir_all(rig.a.scratch().join(".local/share/fish/generated_completions")).unwrap();
    type_into(rig, "fish", "");
}
