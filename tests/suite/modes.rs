//! Every cell of the table of tools and modes in rdma-toolkit(7), which is read from the page.

use harness::{Backend, Rig, on, repository};

use crate::measuring::{against_bare_server, agreed, tools};

/// Each row's options, and its cell for each tool.
fn table() -> Vec<(String, Vec<String>)> {
    let page = std::fs::read_to_string(repository().join("man/rdma-toolkit.7")).unwrap();
    let section = page.split(".SH TOOLS AND MODES").nth(1).unwrap().split(".TE").next().unwrap();
    let row = |line: &str| {
        let mut fields = line.split('\t').map(|field| field.replace("\\-", "-"));
        (fields.next().unwrap(), fields.collect())
    };
    let rows: Vec<_> = section.lines().filter(|line| line.starts_with("\\-")).map(row).collect();
    assert!(rows.len() > 15);
    rows
}

/// Sees that the refusal begins with the long name of one of the row's options.
fn assert_refused_by_name(rig: &Rig, line: &str, options: &str) {
    let long_name = |word| match word {
        "-A" => "--atomic-type",
        "-b" => "--bidirectional",
        "-c" => "--connection",
        "-e" => "--events",
        "-q" => "--qp",
        _ => word,
    };
    let refusal = rig.a.run(format!("{line} --loopback"));
    let subject = refusal.exits(2).stderr.split(' ').nth(1).unwrap();
    let is_named =
        subject.starts_with("--") && options.split(' ').any(|it| long_name(it) == subject);
    assert!(is_named, "`{line}` was refused for {subject}");
}

fn check_cells(rig: &Rig, wanted: fn(&str) -> bool) {
    if rig.backend != Backend::Sim {
        [&rig.a, &rig.b].iter().for_each(|host| _ = host.run("sysctl -q vm.nr_hugepages=8").ok());
    }
    for (options, cells) in table() {
        // This machine may have no huge pages.
        if rig.backend == Backend::Sim && options == "--use-hugepages" {
            continue;
        }
        for (tool, cell) in tools().zip(&cells).filter(|(tool, _)| wanted(tool)) {
            let size = if tool.contains("atomic") { "" } else { "-s 200" };
            let line = format!("{tool} -n 10 {size} {options}");
            match cell.as_str() {
                "no" if rig.backend == Backend::Sim => assert_refused_by_name(rig, &line, &options),
                "no" => {}
                "ib" if rig.backend == Backend::Siw => {
                    let (near, far) = against_bare_server(rig, &line);
                    assert!(
                        near.exits(3).stderr.contains("iWARP") || near.stderr.contains("no atomic")
                    );
                    far.exits(3);
                }
                "ib" | "all" => {
                    let counted = if tool.ends_with("bw") { "messages" } else { "samples" };
                    assert!(agreed(rig, &line)[0].count(counted) >= 10, "{line}");
                }
                other => panic!("{options}: what is '{other}'?"),
            }
        }
    }
}

on!(write: sim, rxe, siw_full);
fn write(rig: &Rig) {
    check_cells(rig, |tool| tool.contains("write"));
}

on!(send: sim, rxe, siw);
fn send(rig: &Rig) {
    check_cells(rig, |tool| tool.contains("send"));
}

on!(read_and_atomic: sim, rxe_full, siw_full);
fn read_and_atomic(rig: &Rig) {
    check_cells(rig, |tool| tool.contains("read") || tool.contains("atomic"));
}

on!(on_infiniband: sim);
fn on_infiniband(rig: &mut Rig) {
    rig.a.profile("infiniband");
    rig.b.profile("infiniband");
    for (line, counted, count) in [
        ("rdma-writebw -b", "messages", 40),
        ("rdma-sendbw -c UD -x 0", "messages", 20),
        ("rdma-sendlat -c UC -S 2", "samples", 20),
        ("rdma-atomicbw -A CMP_AND_SWAP -q 3", "messages", 60),
    ] {
        assert_eq!(agreed(rig, &format!("{line} -n 20 --verify"))[0].count(counted), count);
    }
}
