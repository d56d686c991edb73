//! The openings of both control protocols, as a release spoke them.
//!
//! Each of today's ends hears the release's other end, and must say all that the release said in
//! its place. It may say more, since a reader ignores what it does not know. What comes after an
//! opening holds random numbers and cannot be replayed; `peers` covers it.

use std::fs;
use std::path::Path;

use harness::{Rig, quote};

const CLIENT: &str = "rdma-writebw -n 10 -s 64,4K -q 2 -b --verify";
const GREETING_BYTES: usize = 16;

/// The lines of `text` up to the first that begins with `last`.
fn up_to(text: &str, last: &str) -> String {
    let start = text.find(&format!("\n{last}")).unwrap_or_else(|| panic!("no {last} in {text:?}"));
    let length = text[start + 1..].find('\n').unwrap();
    text[..start + length + 2].to_owned()
}

pub(super) fn save(rig: &Rig, tools: &Path, samples: &Path) {
    let path = format!("PATH={}:$PATH", quote(tools.to_str().unwrap()));
    // Each line is in the file before it is passed on, so the launcher may be killed at the end.
    let tap = r#"copy() { while IFS= read -r line; do echo "$line" >>$1; echo "$line"; done; }
        host=$1; shift; copy to$host | RDMA_SIM_HOST=$host "$@" | copy from$host"#;
    fs::write(rig.a.scratch().join("tap-lines"), tap).unwrap();
    fs::write(rig.a.scratch().join("tap"), r#"tee client | RDMA_SIM_HOST=2 "$@" | tee server"#)
        .unwrap();
    rig.a.shell(format!("{path} {CLIENT} --via 'sh tap'")).ok();
    let mesh = "rdma-mesh --hosts 1,2 --via 'bash tap-lines {}' --min gbps=0 -- rdma-writebw -n 5";
    rig.a.shell(format!("rm -f to1 from1; {path} {mesh}")).ok();
    for (name, tapped, last) in [
        ("client", "client", "try "),
        ("server", "server", "ports"),
        ("controller", "to1", "find "),
        ("agent", "from1", "found "),
    ] {
        let text = fs::read_to_string(rig.a.scratch().join(tapped)).unwrap();
        let opening = up_to(&text, last).replace("alive 0 \n", "");
        fs::write(samples.join(format!("{name}.opening")), opening).unwrap();
    }
}

pub(super) fn check(rig: &Rig, samples: &Path) {
    let released =
        |name: &str| fs::read_to_string(samples.join(format!("{name}.opening"))).unwrap();
    let here = rig.a.scratch();
    // Says an opening, and keeps the channel open until it has heard the last line of the answer.
    let stand_in = |opening: &str, last: &str| {
        fs::write(here.join("opening"), opening).unwrap();
        let script = format!("cat opening; sed '/^{last}/q' >heard; true");
        fs::write(here.join("stand-in"), script).unwrap();
    };
    let heard = || fs::read_to_string(here.join("heard")).unwrap();
    let facing = |command: &str| {
        rig.b.shell(format!("rm -f back; mkfifo back; sh stand-in <back | {command} >back"))
    };

    stand_in(&released("server"), "try ");
    rig.a.run(format!("{CLIENT} --via 'sh stand-in'"));
    assert_says_all(&heard(), &released("client"));

    stand_in(&up_to(&released("client"), "ports"), "ports");
    facing("rdma-writebw --stdio");
    assert_says_all(&heard(), &released("server"));

    stand_in(&released("controller"), "found ");
    facing("rdma-mesh --agent");
    assert_eq!(heard().replace("alive 0 \n", ""), released("agent"));
}

#[track_caller]
fn assert_says_all(today: &str, released: &str) {
    assert_eq!(today.get(..GREETING_BYTES), released.get(..GREETING_BYTES), "the greeting");
    let is_its_own = |word: &str| word.starts_with("host=") || word.starts_with("version=");
    let mut lines = today[GREETING_BYTES..].lines();
    for expected in released[GREETING_BYTES..].lines() {
        let says_it = |line: &str| {
            let has = |word| is_its_own(word) || line.split(' ').any(|said| said == word);
            expected.split(' ').all(has)
        };
        assert!(lines.any(says_it), "'{expected}' is missing or out of turn in:\n{today}");
    }
}
