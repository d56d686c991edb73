//! `scripts/install`.

use std::fs;

use harness::{Command, Host, binaries, quote, repository};

pub(crate) fn tools() -> impl Iterator<Item = String> {
    let folders = fs::read_dir(repository().join("tools")).unwrap();
    folders.map(|folder| folder.unwrap().file_name().into_string().unwrap())
}

pub(crate) fn install(host: &Host) -> Command {
    host.command(quote(&repository().join("scripts/install").to_string_lossy()))
        .env("BINARIES", &binaries().to_string_lossy())
        .env("DESTDIR", "staging area")
        .env("PREFIX", "/usr")
}

#[test]
fn every_tool_is_installed_with_its_page() {
    let host = Host::plain();
    // The second run is an upgrade.
    install(&host).run().ok();
    install(&host).run().ok();
    let prefix = host.scratch().join("staging area/usr");
    for name in tools() {
        host.run(format!("'staging area/usr/bin/{name}' --version")).ok().prints(&name);
        assert!(prefix.join(format!("share/man/man1/{name}.1")).is_file(), "{name} has no page");
    }
    let links = prefix.join("lib/rdma-toolkit/perftest");
    assert_eq!(fs::read_dir(&links).unwrap().count(), 8);
    let target = links.join(fs::read_link(links.join("ib_atomic_lat")).unwrap());
    assert!(target.ends_with("rdma-atomiclat"));
    assert_eq!(target.parent().unwrap().canonicalize().unwrap(), prefix.join("bin"));
}

#[test]
fn nothing_is_installed_when_something_is_wrong() {
    let host = Host::plain();
    install(&host).env("BINARIES", "unbuilt").run().exits(1).says("cargo build --release");
    install(&host).env("PREFIX", "usr").run().exits(2).says("absolute");
    assert_eq!(fs::read_dir(host.scratch()).unwrap().count(), 0);
}
