//! `scripts/package`, and the other ways in which users get the tools. All take the last commit.

use harness::{Command, Host, quote, repository};

fn package(host: &Host, kinds: &str) -> Command {
    let script = repository().join("scripts/package");
    host.command(format!("{} {kinds}", quote(&script.to_string_lossy()))).env("OUTPUT", "out")
}

#[test]
fn an_unknown_kind_is_refused() {
    package(&Host::plain(), "deb snap").run().exits(2).says("cannot make 'snap'");
}

mod full {
    use std::fs;
    use std::path::Path;

    use harness::{Backend, Rig};

    use super::*;
    use crate::install::tools;

    const BUILD_SECONDS: u64 = 3600;
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Measures between two simulated hosts, with no tools on `PATH` but those in `bin`.
    fn run_the_main_job(rig: &Rig, bin: &Path) {
        let line = format!("rdma-writebw -n 100 --verify --via {}", quote(&rig.b.via()));
        let path = format!("{}:/usr/bin", bin.display());
        assert!(bin.join("rdma-writebw").is_file());
        let outcome = rig.a.command(line).env("PATH", &path).run();
        assert_eq!(outcome.ok().record().count("messages"), 100);
    }

    fn check_contents(prefix: &Path, zsh_folder: &str) {
        for tool in tools() {
            let size = fs::metadata(prefix.join("bin").join(&tool)).unwrap().len();
            assert!(size < 1_500_000, "{tool} has {size} bytes");
            // Whether rpm compresses pages depends on the system that it runs on.
            let page = |ending| prefix.join(format!("share/man/man1/{tool}.{ending}")).is_file();
            assert!(page("1.gz") || page("1"), "{tool} has no page");
        }
        assert!(prefix.join("share/zsh").join(zsh_folder).join("_rdma-toolkit").is_file());
        assert!(prefix.join("lib/rdma-toolkit/perftest/ib_write_bw").is_file());
    }

    #[test]
    #[ignore = "slow: scripts/test --full"]
    fn the_deb_and_the_rpm_are_sound() {
        let (rig, host) = (Rig::new(Backend::Sim), Host::plain());
        let prefix = host.scratch().join("unpacked/usr");
        package(&host, "deb rpm").limit(BUILD_SECONDS).run().ok();

        let lintian = "sh -c 'lintian --fail-on error,warning out/*.deb'";
        host.command(lintian).limit(BUILD_SECONDS).run().ok();
        let depends = host.shell("dpkg-deb --field out/*.deb Depends");
        depends.ok().prints("ibverbs-providers").prints("libibverbs1").prints("librdmacm1");
        host.shell("apt-get install --simulate --no-remove ./out/*.deb perftest").ok();
        host.shell("dpkg-deb --extract out/*.deb unpacked").ok();
        check_contents(&prefix, "vendor-completions");
        let copyright = host.run("cat unpacked/usr/share/doc/rdma-toolkit/copyright");
        copyright.ok().prints("== rdma-sys-").prints("Redistribution and use in source and binary");
        run_the_main_job(&rig, &prefix.join("bin"));

        let rpm = format!("out/rdma-toolkit-{VERSION}-1.$(uname -m).rpm");
        host.shell(format!("rpm -qp --requires {rpm}")).ok().prints("libibverbs.so.1");
        host.shell(format!("rm -r unpacked/* && rpm2archive - <{rpm} | tar -xzC unpacked")).ok();
        check_contents(&prefix, "site-functions");
        run_the_main_job(&rig, &prefix.join("bin"));
    }

    #[test]
    #[ignore = "slow: scripts/test --full"]
    fn the_source_tarball_passes_its_tests_offline() {
        let host = Host::plain();
        package(&host, "source").limit(BUILD_SECONDS).run().ok();
        host.run(format!("tar -xf out/rdma-toolkit-{VERSION}.tar.xz")).ok();
        let fresh =
            format!("env -C rdma-toolkit-{VERSION} -u CARGO_TARGET_DIR -u RDMA_TEST_PACKAGES");
        let cargo = host.command(format!("{fresh} cargo test --frozen"));
        let empty_home = host.scratch().join("cargo-home");
        let outcome =
            cargo.env("CARGO_HOME", &empty_home.to_string_lossy()).limit(BUILD_SECONDS).run();
        outcome.ok().prints("every_tool_is_installed_with_its_page ... ok");
    }

    #[test]
    #[ignore = "slow: scripts/test --full"]
    fn cargo_installs_the_tools_from_git() {
        let (rig, host) = (Rig::new(Backend::Sim), Host::plain());
        let url = format!("file://{}", repository().display());
        let install = "cargo install --root installed --target-dir target rdma-writebw rdma-ports";
        host.command(format!("{install} --git {}", quote(&url))).limit(BUILD_SECONDS).run().ok();
        let bin = host.scratch().join("installed/bin");
        run_the_main_job(&rig, &bin);
        rig.a.run(quote(&bin.join("rdma-ports").to_string_lossy())).ok().prints("sim0:1");
    }
}
