//! The manual: it has its sections, agrees with `--help`, and its examples and jobs run.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use harness::{Backend, Host, Rig, binaries, repository};

use crate::measuring;

const SECTIONS: [&str; 7] =
    ["NAME", "SYNOPSIS", "OPTIONS", "OUTPUT", "EXIT STATUS", "EXAMPLES", "CAVEATS"];

/// Each page's file name and source.
fn pages() -> Vec<(String, String)> {
    let files = fs::read_dir(repository().join("man")).unwrap().map(Result::unwrap);
    let page = |file: fs::DirEntry| {
        (file.file_name().into_string().unwrap(), fs::read_to_string(file.path()).unwrap())
    };
    files.map(page).collect()
}

fn page(name: &str) -> String {
    fs::read_to_string(repository().join("man").join(name)).expect(name)
}

/// A section's lines, without the escapes that the pages use.
fn section(page: &str, name: &str) -> Option<String> {
    let (_, rest) = page.split_once(&format!("\n.SH {name}\n"))?;
    let escapes = [("\\-", "-"), ("\\~", " "), ("\\&", ""), ("\\(aq", "'"), ("\\e", "\\")];
    let fonts = ["\\fB", "\\fI", "\\fR"].map(|font| (font, ""));
    let text = rest.split("\n.SH ").next()?.to_owned();
    Some(fonts.iter().chain(&escapes).fold(text, |text, (from, to)| text.replace(from, to)))
}

/// The options in `text`, each long one with the letter that stands before it: `-s --size`.
fn options_in(text: &str) -> BTreeSet<String> {
    let words = text.split([' ', '\n', ',', '"']).filter(|word| word.starts_with('-'));
    let (mut options, mut letter) = (BTreeSet::new(), "");
    for word in words {
        if word.starts_with("--") {
            options.insert(format!("{} {word}", std::mem::take(&mut letter)));
        } else {
            letter = word;
        }
    }
    options
}

/// The options in the entries' tags, and in the lists that stand under the tags of `.TP 12`.
fn documented(page: &str) -> BTreeSet<String> {
    let options = format!("\n{}", section(page, "OPTIONS").unwrap());
    let entry = |entry: &str| match entry.split_once('\n').unwrap() {
        (" 12", list) => options_in(list),
        (_, rest) => options_in(rest.lines().next().unwrap()),
    };
    options.split("\n.TP").skip(1).flat_map(entry).collect()
}

fn in_help(tool: &str) -> BTreeSet<String> {
    let help = Host::plain().run(format!("{tool} --help"));
    let entries = help.ok().stdout.lines().filter(|line| line.get(6..8) == Some("--"));
    entries.flat_map(|line| options_in(line.trim().split("  ").next().unwrap())).collect()
}

#[test]
fn every_page_has_the_usual_sections() {
    for (name, page) in pages() {
        SECTIONS
            .iter()
            .for_each(|title| assert!(section(&page, title).is_some(), "{name}: {title}"));
    }
}

#[test]
fn the_pages_and_help_have_the_same_options() {
    for tool in crate::install::tools() {
        let help = in_help(&tool);
        assert!(help.contains("-V --version"), "{tool}: {help:?}");
        assert_eq!(documented(&page(&format!("{tool}.1"))), help, "{tool}");
    }
    let shared = measuring::tools().flat_map(in_help).collect();
    assert_eq!(documented(&page("rdma-toolkit.7")), shared);
}

/// Stand-ins for what a cluster has. The host's number is the one in its name.
const STUBS: [(&str, &str); 6] = [
    ("ssh", r#"RDMA_SIM_HOST=${1##*[a-z]}; RDMA_SIM_HOST=${RDMA_SIM_HOST#0}; shift; exec "$@""#),
    ("salloc", r#"shift; SLURM_JOB_NODELIST='gpu[01-02]' exec "$@""#),
    ("srun", r#"shift 3; exec ssh "$@""#),
    ("kubectl", r#"[ $1 = get ] && exec printf 'pod/p%s\n' 1 2; h=$3; shift 4; exec ssh $h "$@""#),
    ("git", r#"shift 2; exec "$@""#),
    ("build.sh", "true"),
];

/// What the examples read, and the devices that they name.
const FILES: &str = "rdma-writebw --loopback -s 2..64 -n 5 | tee before.txt >after.txt
    rdma-mesh --hosts n1,n2 -d mlx5_3 --min gbps=0 -- rdma-writebw -n 5 >mesh.txt
    echo SwitchName=leaf1 Nodes=gpu[01-02] >topology.conf";

fn profile() -> String {
    let device = |number| format!("device mlx5_{number}; port; gid 1 v2 ipv4; gid 3 v2 ipv6;");
    (0..4).map(device).chain(["gpu 0000:10/1b:00.0".to_owned()]).collect()
}

/// The examples that find something wrong: a part of their text, the fault, and their status.
const FAULTS: [(&str, &str, i32); 7] = [
    // The simulator is nowhere near so fast.
    ("--suspects --min gbps=380", "", 1),
    ("-D 10m", "poll-full", 1),
    ("retry-limit", "retry-7-forever", 0),
    ("probe -c RC\n", "inline-928", 1),
    ("-I 928", "inline-928", 1),
    ("control bounds-write", "bounds-end", 1),
    ("qpprobe write fence", "tail-lost", 1),
];

/// The commands in the section `title`, each with the output that is shown under it.
fn examples(page: &str, title: &str) -> Vec<(String, String)> {
    let mut examples: Vec<(String, String)> = Vec::new();
    for block in section(page, title).unwrap().split(".nf\n").skip(1) {
        let lines = block.split("\n.fi").next().unwrap().lines();
        let mut prompted = false;
        for line in lines.filter(|line| !line.starts_with('.')) {
            match (line.strip_prefix("$ "), examples.last_mut()) {
                (None, Some((_, shown))) if prompted => *shown += &format!("{line}\n"),
                (None, Some((command, _))) if line.starts_with(' ') => {
                    *command += &format!("{line}\n")
                }
                (command, _) => {
                    prompted = command.is_some();
                    examples.push((format!("{}\n", command.unwrap_or(line)), String::new()));
                }
            }
        }
    }
    examples
}

fn verdicts(text: &str) -> Vec<&str> {
    text.split_whitespace().filter(|word| ["PASS", "FAIL", "NOTE"].contains(word)).collect()
}

fn run_examples(rig: &mut Rig, page: &str, title: &str) {
    let here = rig.a.scratch().to_owned();
    for (name, script) in STUBS {
        fs::write(here.join(name), format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(here.join(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    symlink(binaries().join("rdma-writebw"), here.join("ib_write_bw")).unwrap();
    let path = format!("PATH={}:$PATH", harness::quote(&here.to_string_lossy()));
    rig.b.profile(&profile());
    rig.a.profile(&profile()).shell(format!("{path}; {FILES}")).ok();
    if page.starts_with(".TH RDMA-TOOLKIT-EFA ") && !rig.provider("efa") {
        return;
    }
    let examples = examples(page, title);
    assert!(!examples.is_empty());
    for (command, shown) in examples {
        // Those that show their output were run on a host with one port.
        rig.a.profile(&if shown.is_empty() { profile() } else { "roce".into() });
        let found = FAULTS.into_iter().find(|(text, ..)| command.contains(text));
        let (_, fault, status) = found.unwrap_or_default();
        rig.a.fault(fault);
        let mut command = command.replace("gpu[01-64]", "gpu[01-02]").replace("-D 10 ", "-D 1 ");
        command = command.replace("--duration 8h", "--duration 1").replace("link_pct=85", "gbps=0");
        command = command.replace("-D 10\n", "-D 1\n");
        // Two simulated runs differ by chance, so only a collapse counts as worse.
        command = command.replace("rdma-diff before.json", "rdma-diff --tolerance 99 before.json");
        // A host that is connected to, and not started by ssh, is a server on a local port.
        let connects = command.contains(" node2") && !command.contains("ssh node2");
        let server = connects
            .then(|| rig.listen(command.split(' ').next().unwrap().replace("ib_", "./ib_")));
        if let Some((_, port)) = &server {
            command = command.replace("node2", &format!("127.0.0.1:{port}"));
        }
        // How fast simulated hosts are is chance, so a bound that all meet replaces the median.
        if !command.contains("--min")
            && !command.contains("-- rdma-ports")
            && !command.contains("-- rdma-counters")
        {
            let speed = if command.contains("lat") { "p50_us" } else { "gbps" };
            command = command.replace("rdma-mesh ", &format!("rdma-mesh --min {speed}=0 "));
        }
        let outcome = rig.a.shell(format!("{path}; {command}"));
        outcome.exits(status);
        if !shown.is_empty() {
            assert_eq!(verdicts(&outcome.stdout), verdicts(&shown), "{command}");
        }
    }
}

#[test]
#[ignore = "takes half a minute: scripts/test"]
fn the_examples_run() {
    measuring::in_parallel(&pages(), |rig, (_, page)| run_examples(rig, page, "EXAMPLES"));
}

#[test]
#[ignore = "runs every probe: scripts/test"]
fn the_common_jobs_run() {
    let page = page("rdma-toolkit.7");
    let jobs = section(&page, "COMMON JOBS").unwrap();
    let jobs = Vec::from_iter(jobs.split("\n.SS ").skip(1));
    assert!(jobs.len() >= 12);
    for job in jobs {
        assert!(job.contains("\n.nf\n"), "this job has no command: {job}");
    }
    run_examples(&mut Rig::new(Backend::Sim), &page, "COMMON JOBS");
}
