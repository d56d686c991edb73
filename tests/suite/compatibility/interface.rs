//! Flags, columns and default columns: what a script relies on.
//!
//! The sample has a line for each: its kind, a command, and the words that the command gave, with
//! tabs between the three.

use std::fs;
use std::path::Path;

use harness::{Rig, quote};

use crate::measuring;

const FILE: &str = "interface.tsv";
const MESH: &str = "rdma-mesh --hosts 1,2 --via 'env RDMA_SIM_HOST={}' --min bytes=0";

/// A command for each set of columns. The measuring tools' own are added to these.
fn commands() -> Vec<String> {
    let mut commands = Vec::from(
        [
            "rdma-writebw --loopback -e -D 50ms --interval 10ms",
            "rdma-sendlat --loopback -e -D 50ms --interval 10ms",
            "rdma-sendlat --loopback -n 5 --histogram",
            "rdma-ports",
            "rdma-ports --gids",
            "rdma-ports --check",
            "rdma-cqprobe poll-empty",
            "rdma-inline-probe -c RC --op send -s 8",
            "rdma-mesh --hosts 1,2 --dry-run -- rdma-writebw",
            "rdma-mesh --suspects failed.csv",
        ]
        .map(String::from),
    );
    commands.push(format!("{MESH} -- rdma-writebw -n 5"));
    commands.push(format!("{MESH} -- rdma-sendlat -n 5"));
    commands.extend(measuring::tools().map(|tool| format!("{tool} --loopback -n 5")));
    commands
}

/// What a command of that kind gives with the tools of one folder.
fn words(rig: &Rig, tools: &Path, kind: &str, command: &str) -> Vec<String> {
    fs::write(rig.a.scratch().join("failed.csv"), "from,to,verdict,gbps\na,b,FAIL,\n").unwrap();
    let outcome = rig.a.shell(format!("PATH={}:$PATH {command}", quote(tools.to_str().unwrap())));
    // A verdict is not the subject here, and that of rdma-ports --check depends on the machine.
    assert!(matches!(outcome.status.code(), Some(0 | 1)), "{command}: {}", outcome.status);
    let mut lines = outcome.stdout.lines();
    let words: Vec<String> = match kind {
        "flags" => lines.filter_map(flag).collect(),
        "columns" => lines.filter_map(|line| line.split(' ').next()).map(String::from).collect(),
        "defaults" => {
            let header = lines.next().and_then(|line| line.strip_prefix('#')).expect(command);
            header.split_whitespace().map(String::from).collect()
        }
        _ => panic!("{FILE} has a line of the unknown kind '{kind}'"),
    };
    assert!(words.len() > 2, "{command} gave only {words:?}");
    words
}

/// The flag of a line of `--help`, as `-s,--size` or `--verify`.
fn flag(line: &str) -> Option<String> {
    let long = line.get(6..).filter(|rest| rest.starts_with("--"))?.split(' ').next()?;
    Some(format!("{}{long}", line[..6].trim()))
}

pub(super) fn save(rig: &Rig, tools: &Path, samples: &Path) {
    let mut questions = Vec::new();
    for file in fs::read_dir(tools).unwrap() {
        let name = file.unwrap().file_name().into_string().unwrap();
        if name.starts_with("rdma-") && !name.contains('.') {
            questions.push(("flags", format!("{name} --help")));
        }
    }
    questions.sort();
    for command in commands() {
        let (tool, options) = command.split_once(' ').unwrap_or((&command, ""));
        questions.push(("columns", format!("{tool} --columns help {options}")));
        questions.push(("defaults", command));
    }
    let mut text = String::new();
    for (kind, command) in questions {
        text += &format!("{kind}\t{command}\t{}\n", words(rig, tools, kind, &command).join(" "));
    }
    fs::write(samples.join(FILE), text).unwrap();
}

pub(super) fn check(rig: &Rig, samples: &Path) {
    let text = fs::read_to_string(samples.join(FILE)).unwrap();
    assert!(!text.is_empty());
    for line in text.lines() {
        let [kind, command, released] = line.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{FILE} has the line {line:?}")
        };
        let today = words(rig, harness::binaries(), kind, command);
        for (place, word) in released.split(' ').enumerate() {
            let kept = match kind {
                // A script counts fields from the left, except that detail is the rest of the line.
                "defaults" if word == "detail" => today.last().is_some_and(|last| last == word),
                "defaults" => today.get(place).is_some_and(|column| column == word),
                // A flag may gain a letter.
                _ => today.iter().any(|it| it == word || it.ends_with(&format!(",{word}"))),
            };
            assert!(kept, "{word} is gone or has moved in the {kind} of `{command}`: {today:?}");
        }
    }
}
