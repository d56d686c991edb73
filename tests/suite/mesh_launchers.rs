//! rdma-mesh through real launchers, which run only inside the lab's guests.

use std::fs;
use std::time::Duration;

use harness::{Host, Outcome, Process, Rig, Signal, binaries, on, wait_until};

/// Emulated guests are slow to start anything.
const PATIENCE: &str = "--timeout 60 --min gbps=0";

fn ran_both_ways(run: &Outcome) {
    let flow = |record: &harness::Record| {
        ["from", "to", "to_device", "verdict", "messages"].map(|name| record.text(name)).join(" ")
    };
    let flows: Vec<_> = run.ok().records().iter().map(flow).collect();
    assert_eq!(flows, ["a b rxe0:1 PASS 100", "b a rxe0:1 PASS 100"]);
}

fn is_running(host: &Host, pattern: &str) -> bool {
    host.shell(format!("grep -qs '^{pattern}' /proc/[0-9]*/comm")).status.success()
}

/// Kills the controller in the middle of a flow. `mesh` is the command up to its tool.
fn leaves_nothing_when_killed(rig: &Rig, mesh: &str) {
    let (before, limit) = (rig.b.packets_received(), Duration::from_secs(120));
    let run = rig.a.spawn(format!("{mesh} -- rdma-writebw -e -s 4K -t 4 -D 20m"));
    wait_until("data flowed", limit, || {
        is_running(&rig.b, "rdma-writebw") && rig.b.packets_received() > before + 100
    });
    rig.a.shell("kill -KILL $(cat controller)").ok();
    for host in [&rig.a, &rig.b] {
        wait_until("no tool was left", limit, || !is_running(host, "rdma-[mw]"));
    }
    drop(run);
}

/// rdma-mesh through `via`, having noted its process id.
fn mesh(via: &str) -> String {
    let path = binaries().join("rdma-mesh").display().to_string();
    format!(
        "sh -c 'echo $$ >controller; exec rdma-mesh \"$@\"' sh --via '{via}' --peer-path {path} {PATIENCE}"
    )
}

fn listening(host: &Host, script: &str, port: u16) -> Process {
    let daemon = host.spawn(format!("sh -ec {}", harness::quote(script)));
    daemon.wait_for_port(port);
    daemon
}

on!(runs_over_ssh: rxe_full);
fn runs_over_ssh(rig: &Rig) {
    rig.a.shell("ssh-keygen -q -t ed25519 -N '' -f key; echo \"* $(cat key.pub)\" >known").ok();
    let sshd = "mkdir -p /run/sshd; exec /usr/sbin/sshd -De -f /dev/null -h $PWD/key \
        -o AuthorizedKeysFile=$PWD/key.pub -o StrictModes=no -o PidFile=none";
    let _daemons = [&rig.a, &rig.b].map(|host| listening(host, sshd, 22));
    let mesh = mesh("ssh -F none -i key -o UserKnownHostsFile=known {}") + " --hosts root@a,b";
    ran_both_ways(&rig.a.run(format!("{mesh} -- rdma-writebw -e -s 4K -n 100")));
    let refused = rig.a.run(format!("{} -- rdma-writebw", mesh.replace("root@a,b", "a,nobody@b")));
    refused.exits(1).says("FAIL b: unreachable: ssh ended");
    leaves_nothing_when_killed(rig, &mesh);
}

const SLURM: &str = "ClusterName=lab
SlurmctldHost=a
SlurmUser=root
AuthInfo=socket=/run/slurm/munge
StateSaveLocation=/run/slurm
SlurmdSpoolDir=/run/slurm
ProctrackType=proctrack/linuxproc
MpiDefault=none
MessageTimeout=60
ReturnToService=2
NodeName=a,b
PartitionName=all Nodes=ALL Default=YES
";

on!(runs_in_a_slurm_allocation: rxe_full);
fn runs_in_a_slurm_allocation(rig: &Rig) {
    fs::write(rig.a.scratch().join("slurm.conf"), SLURM).unwrap();
    // The other plugin needs systemd; this one is loaded and never used.
    fs::write(rig.a.scratch().join("cgroup.conf"), "CgroupPlugin=cgroup/v1\n").unwrap();
    rig.a.shell("head -c 64 /dev/urandom >key").ok();
    let configured =
        "env SLURM_CONF=slurm.conf".replace('=', &format!("={}/", rig.a.scratch().display()));
    let munge = [&rig.a, &rig.b].map(|host| {
        host.shell("rm -rf /run/slurm; mkdir /run/slurm").ok();
        let munge =
            host.spawn("munged -Ff --key-file key -S /run/slurm/munge --pid-file /run/slurm/pid");
        host.shell("until [ -S /run/slurm/munge ]; do sleep 0.2; done").ok();
        munge
    });
    let controller = listening(&rig.a, &format!("exec {configured} slurmctld -D"), 6817);
    let nodes =
        [&rig.a, &rig.b].map(|host| listening(host, &format!("exec {configured} slurmd -D"), 6818));
    let mesh = format!("{configured} salloc -N2 {}", mesh("srun -N1 -n1 -w {}"));
    ran_both_ways(&rig.a.run(format!("{mesh} -- rdma-writebw -e -s 4K -n 100")));
    leaves_nothing_when_killed(rig, &mesh);
    for daemon in nodes.into_iter().chain([controller]).chain(munge) {
        daemon.signal(Signal::Term);
        daemon.wait();
    }
}
