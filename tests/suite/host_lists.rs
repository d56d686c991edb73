//! Host lists as schedulers, inventories and people write them. Nothing is launched.

use harness::{Host, Outcome, quote};

/// Should a run start by mistake, it reaches no one.
const PLAN: &str = "rdma-mesh --via 'false {}' --dry-run --pattern incast";

fn hosts(plan: &Outcome) -> String {
    let flows = plan.ok().records();
    let senders = flows.iter().map(|flow| flow.text("from"));
    [flows[0].text("to")].into_iter().chain(senders).collect::<Vec<_>>().join(" ")
}

fn piped(list: &str) -> Outcome {
    Host::plain().command(format!("{PLAN} -- rdma-writebw")).input(list).run()
}

fn as_an_option(list: &str) -> Outcome {
    Host::plain().run(format!("{PLAN} --hosts {} -- rdma-writebw", quote(list)))
}

#[test]
fn what_has_one_meaning_is_read() {
    for list in [
        // Slurm
        "gpu01 idle\ngpu02 idle\n",
        "gpu01 drain*\ngpu02 IDLE+CLOUD\n",
        "gpu[01-02] mix~\n",
        "NODELIST NODES PARTITION STATE\ngpu01 1 batch* idle\ngpu02 1 batch* alloc\n",
        "NODELIST STATE\ngpu01,gpu02 idle\n",
        // PBS and Torque
        "gpu01\ngpu01\ngpu02\ngpu02\n",
        "gpu01 down,offline\ngpu02 job-busy\n",
        "gpu01 np=8 gpus=2 bigmem rack1\ngpu02 np=8\n",
        "gpu01/0+gpu01/1+gpu02/0*8\n",
        // LSF
        "gpu01 gpu01 gpu02 gpu02\n",
        "gpu01 8 gpu02 8\n",
        "8*gpu01:8*gpu02\n",
        "HOST_NAME STATUS JL/U MAX\ngpu01 ok - 8\ngpu02 closed - 8\n",
        "gpu01 ok - 8\ngpu02 unavail - 8\n",
        // Grid Engine
        "gpu01 8 all.q@gpu01 UNDEFINED\ngpu02 8 all.q@gpu02 <NULL>\n",
        "HOSTNAME ARCH NCPU\n------------\nglobal - -\ngpu01 lx-amd64 8\ngpu02 lx-amd64 8\n",
        // kubectl
        "NAME STATUS ROLES AGE\ngpu01 Ready <none> 5d\ngpu02 NotReady worker 5d\n",
        "gpu01 Ready,SchedulingDisabled <none> 5d v1.29.3\ngpu02 NotReady worker 5d v1.29.3\n",
        "gpu01 1/1 Running 0 5d\ngpu02 0/1 Pending 2 (3h ago) 5d\n",
        "NAME READY IP NODE NOMINATED NODE\ngpu01 1/1 10.0.0.1 n1 <none>\ngpu02 1/1 10.0.0.2 n2 x\n",
        // Ansible
        "; ours\n[gpu]\ngpu[01:02]\n[gpu:vars]\nansible_user=me\n[all:children]\ngpu\n",
        "gpu01 ansible_host=10.0.0.1 place=\"rack one\"\ngpu02 groups=big,fast\n",
        "  hosts (2):\n    gpu01\n    gpu02\n",
        // MPI, and spreadsheets
        "gpu01 slots=8 gpu02 slots=8\n",
        "gpu01:8\ngpu02 4\n",
        "Host,Rack\ngpu01,left one\ngpu02,r2\n",
        "Host;Rack\ngpu01;r1\ngpu02;r2\nTotal;2\n",
        "Server\tRack\ngpu01\tr1\ngpu02\tr2\n",
    ] {
        assert_eq!(hosts(&piped(list)), "gpu01 gpu02", "{list}");
        assert_eq!(hosts(&as_an_option(list)), "gpu01 gpu02", "{list}");
    }
}

#[test]
fn names_parted_by_spaces_are_all_hosts() {
    for list in [
        "head gpu01 gpu02\n",
        "gpu01 gpu02\ngpu03 gpu04\ngpu05\n",
        "gpu01 gpu02\ngpu03 login\n",
        "red green\nblue white\n",
        "server\nclient\n",
        "192.0.2.1 192.0.2.2\n192.0.2.3 192.0.2.4\n",
        "pod/1\npod/2\n",
    ] {
        assert_eq!(hosts(&piped(list)), Vec::from_iter(list.split_whitespace()).join(" "));
    }
    assert_eq!(hosts(&as_an_option("gpu01,idle,192.0.2.1")), "gpu01 idle 192.0.2.1");
}

#[test]
fn the_rest_is_refused_with_the_way_to_the_hosts() {
    for (list, cause, way) in [
        ("gpu01 batch\ngpu02 batch\n", "column 2, with 'batch'", "sinfo -h -o %N"),
        ("gpu01 batch\ngpu02 debug\n", "column 2", "sinfo -h -o %N"),
        ("batch gpu01\nbatch gpu02\n", "column 2", "sinfo -h -o %N"),
        ("gpu01,rack1\ngpu02,rack2\n", "column 2, with 'rack1'", "awk"),
        ("gpu01 gpu01-ib\ngpu02 gpu02-ib\n", "column 2", "one a line"),
        ("gpu01 idle\ngpu02 asleep\n", "line 2: 'asleep' stands where", "sinfo -h -o %N"),
        ("Rack,GPUs\nr1,8\n", "'GPUs' stands where", "awk"),
        ("Host,Rack\ngpu01 spare,r1\n", "line 2", "is not one host"),
        ("gpu01 1 batch idle\n", "'1' is from another column", "sinfo -h -o %N"),
        ("batch up infinite 2 idle gpu[01-02]\n", "'up' is from another", "sinfo -h -o %N"),
        ("idle gpu[01-02]\n", "'idle' is from another", "sinfo -h -o %N"),
        ("PARTITION AVAIL NODES STATE NODELIST\n", "heads a table", "sinfo -h -o %N"),
        ("NodeName=gpu01 CPUs=8\n", "is a setting", "sinfo -h -o %N"),
        ("gpu01\nn/a\n", "line 2: 'n/a'", "no hosts"),
        ("gpu01\n     state = free\n", "is a setting", "pbsnodes -a | grep"),
        ("all.q@gpu01\nall.q@gpu02\n", "is a queue", "cut -d@ -f2"),
        ("group_name @all\nhostlist gpu01 gpu02\n", "is qconf's", "-shgrp_resolved"),
        ("NAMESPACE NAME READY\n", "heads a table", "kubectl get pods -o name"),
        ("ml p1 1/1 Running 0 5d\n", "'Running' is from another", "kubectl get pods -o name"),
        ("p-a node1\np-b node2\n", "column 2", "kubectl get pods -o name"),
        ("gpu01: up 3 days\n", "as pdsh does", "cut -d: -f1"),
        ("all:\n  hosts:\n    gpu01:\n", "YAML", "--list-hosts"),
        ("127.0.0.1 localhost\n", "/etc/hosts", "print $2"),
        ("gpu01 gpu01.cluster\n", "may be one host", "a line of its own"),
        ("rank 0=gpu01 slot=1\n", "rank file", "host file"),
    ] {
        assert_eq!(piped(list).exits(2).says(cause).says(way).stdout, "", "{list}");
    }
}
