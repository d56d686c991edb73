//! What cluster checks that were written for perftest rely on, beyond its flags and its table.

use std::os::unix::fs::symlink;

use harness::{Host, Rig, binaries, on};

use crate::perftesting::{Role, facing, linked, row};

on!(any_name_that_begins_with_perftests_counts: sim);
fn any_name_that_begins_with_perftests_counts(rig: &Rig) {
    for name in ["ib_write_bw_nongdr", "ib_write_bw.cuda", "ib_write_bw-6.23"] {
        let link = rig.a.scratch().join(name);
        symlink(binaries().join("rdma-writebw"), &link).unwrap();
        let line = format!("{} -n 5", harness::quote(&link.to_string_lossy()));
        let (client, server) = rig.pair(&line, &line);
        assert_eq!([row(&client)[1], row(&server)[1]], [5.0; 2]);
    }
}

on!(the_peak_is_printed_wherever_perftest_prints_one: sim);
fn the_peak_is_printed_wherever_perftest_prints_one(rig: &Rig) {
    for (line, has_peak) in [
        ("ib_write_bw -s 4096", [true, true]),
        ("ib_write_bw -n 5", [true, true]),
        ("ib_read_bw -s 4096 -q 2 -b", [true, true]),
        ("ib_send_bw -s 64 -c UD", [true, false]),
        ("ib_write_bw -n 5 -N", [false, false]),
        ("ib_write_bw -s 64 -n 20001 -l 32", [false, false]),
        ("ib_write_bw -D 1", [false, false]),
    ] {
        let line = linked(&rig.a, line);
        let (client, server) = rig.pair(&line, &line);
        for (row, has_peak) in [row(&client), row(&server)].into_iter().zip(has_peak) {
            assert!(if has_peak { row[2] >= row[3] } else { row[2] == 0.0 }, "{line}: {row:?}");
        }
    }
}

on!(the_peak_is_not_brought_down_by_a_pause: sim);
fn the_peak_is_not_brought_down_by_a_pause(rig: &mut Rig) {
    rig.a.profile("roce rate=1");
    let line = linked(&rig.a, "ib_write_bw -n 4000 -t 16 --report_gbits");
    let (server, port) = rig.listen(&line);
    let client = rig.connect(&line, port);
    let minute = std::time::Duration::from_secs(60);
    harness::wait_until("traffic", minute, || rig.a.packets_sent() > 1000);
    // The length of the pause is what is tested. It takes the average to a half at most.
    client.signal(harness::Signal::Stop);
    std::thread::sleep(std::time::Duration::from_millis(2100));
    client.signal(harness::Signal::Cont);
    let [client, server] = [client, server].map(|end| row(&end.wait()));
    assert_eq!(client[2], server[2]);
    assert!(client[2] > 1.2 * client[3] && client[2] < 1.2, "{client:?}");
}

on!(a_peak_crosses_to_and_from_perftest: debian);
fn a_peak_crosses_to_and_from_perftest(rig: &Rig) {
    for role in [Role::Client, Role::Server] {
        let line = "ib_write_bw -F -s 4096";
        let (ours, perftest) = facing(rig, role, &linked(&rig.a, line), line);
        let [ours, perftest] = [&ours, &perftest].map(row);
        assert!(ours[2] >= ours[3] && (ours[2] / perftest[2] - 1.0).abs() < 0.01, "{ours:?}");
    }
}

on!(a_failure_has_perftests_phrase_beside_our_diagnosis: sim);
fn a_failure_has_perftests_phrase_beside_our_diagnosis(rig: &mut Rig) {
    let port = rig.port();
    let line = linked(&rig.a, &format!("ib_write_bw --timeout 0.2 -p {port} 127.0.0.1"));
    let phrase = format!("\nCouldn't connect to 127.0.0.1:{port}\n");
    rig.a.run(&line).exits(3).says("no server answered").says(&phrase);
    rig.a.run(format!("{line} -d none")).exits(3).says("Unable to find the Infiniband/RoCE device");
    rig.a.run(format!("{line} -s x")).exits(2).says("Parser function exited with Error");

    let line = linked(&rig.a, "ib_write_bw -n 500 -s 64 -Q 1");
    for (fault, ours, phrase) in [
        ("fail=reg_mr:ENOMEM", "ibv_reg_mr", "\nCouldn't allocate MR\n"),
        ("fail=create_cq:EINVAL", "ibv_create_cq", "\nCouldn't create CQ\n"),
        ("fail=create_qp:EINVAL", "ibv_create_qp", "\nUnable to create QP.\n"),
        ("error-completion=12@100", "RETRY_EXC_ERR", "error at client\nFailed status 12\n"),
    ] {
        rig.a.fault(fault);
        let (client, server) = rig.pair(&line, &line);
        client.says(ours).says(phrase).says("ended with an error");
        server.says("Failed to exchange data").says("ended with an error");
        assert!(!client.stderr.contains("Couldn't connect"));
    }
}

on!(a_run_that_succeeds_says_neither_error_nor_warning: sim);
fn a_run_that_succeeds_says_neither_error_nor_warning(rig: &mut Rig) {
    rig.a.fault("retransmit=10,pcie-slow");
    let line = linked(&rig.a, "ib_write_bw -n 50 --mr_per_qp -m 9000");
    let (client, server) = rig.pair(&line, &line);
    for end in [client, server] {
        end.ok().says("note: --mr_per_qp has no effect").says("counters moved");
        let all = (end.stdout.clone() + &end.stderr).to_lowercase();
        assert!(!all.contains("error") && !all.contains("warning"), "{all}");
    }
}

#[test]
fn the_help_gives_the_transports() {
    let host = Host::plain();
    for (tool, transports) in
        [("send_bw", "RC/UC/UD/SRD"), ("write_lat", "RC/UC/SRD"), ("atomic_bw", "RC")]
    {
        let [short, long] =
            ["-h", "--help"].map(|it| host.run(linked(&host, &format!("ib_{tool} {it}"))));
        long.ok().prints(&format!("  -c, --connection=<{transports}> ")).prints("--port=<port>  ");
        assert_eq!(short.stdout, long.stdout);
    }
}

on!(rdma_cm_takes_the_gid_from_the_address: sim, rxe_full);
fn rdma_cm_takes_the_gid_from_the_address(rig: &Rig) {
    let line = linked(&rig.a, "ib_write_bw -n 5 -R -x 77");
    assert_eq!(row(&rig.pair(&line, &line).0)[1], 5.0);
    rig.via("rdma-writebw -n 5 -R -x 77").exits(3).says("77");
}
