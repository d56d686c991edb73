//! Each driver's quirk, and each kind of host, shows as the README says.

use std::ffi::CStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;

use rdma_sys::ibv_qp_type::{IBV_QPT_RC, IBV_QPT_UC};
use rdma_sys::ibv_wc_status::IBV_WC_LOC_QP_OP_ERR;
use rdma_sys::*;

use super::rig::*;
use super::strictness::writes;
use crate::config::config;
use crate::os::{errno, set_errno};
use crate::plain::{blank, copy_in};
use crate::socket_address::{Address, Storage};
use crate::verbs::query::_ibv_query_gid_table;
use crate::work::{Completion, Op, SIGNALED, array};

/// `name "PROFILE" "FAULTS": trial => outcome;`
macro_rules! cases {
    ($($name:ident $profile:literal $faults:literal: $trial:expr => $outcome:expr;)*) => {
        $(simulated!($name, $profile, $faults, assert_eq!($trial, $outcome));)*
    };
}

const FLUSHED: u32 = ibv_wc_status::IBV_WC_WR_FLUSH_ERR;
const FAST: &str = "16.0 GT/s PCIe x16";
const SLOW: &str = "8.0 GT/s PCIe x4";

cases! {
    lists_work "roce" "": batches() => [vec![0], vec![0, 0]];
    wr_list_error "roce" "wr-list-error": batches() => [vec![0], vec![IBV_WC_LOC_QP_OP_ERR, FLUSHED]];
    wr_list_stall "roce" "wr-list-stall": batches() => [vec![0], vec![]];
    uc_no_errno "roce" "uc-no-errno": [IBV_QPT_RC, IBV_QPT_UC].map(refusal) => [None, Some(0)];
    iwarp_has_only_rc "iwarp max_inline=128" "": refusal(IBV_QPT_UC) => Some(libc::EOPNOTSUPP);

    the_path_reads_back "roce" "": read_back() => (1, 3, 106);
    query_blank "roce" "query-blank": read_back() => (0, 0, 0);
    query_sl_zero "roce" "query-sl-zero": read_back() => (1, 0, 106);
    query_class_shifted "roce" "query-class-shifted": read_back() => (1, 3, 26);

    fdr "fdr" "": speed_codes() => (2, 16);
    old_kernel_at_400 "roce speed=400" "old-eth-speed": (speed_codes(), read("class/net/simeth0/speed")) => ((2, 32), "400000".into());
    old_kernel_at_50 "roce speed=50" "old-eth-speed": speed_codes() => (2, 32);
    old_kernel_at_25 "roce speed=25" "old-eth-speed": speed_codes() => (1, 32);
    bond "bond" "": (speed_codes(), bond_speeds()) => ((2, 64), vec![400_000, 200_000, 200_000]);
    bond_less_a_member "bond members_down=1" "": bond_speeds() => [200_000, 200_000, -1];

    a_sound_slot "roce" "": links("device") => [FAST; 2];
    uplink "roce uplink=8x4" "": links("device") => [FAST, FAST, SLOW, SLOW];
    pcie_uplink_slow "roce" "pcie-uplink-slow": links("device") => [FAST, FAST, SLOW, SLOW];
    a_vf_has_its_pfs_link "vf" "": (links("device"), links("device/physfn")) => (vec!["Unknown x0".into(), FAST.into()], vec![FAST.into(); 2]);
    a_guest_has_no_link "vf function=guest" "": (links("device"), device("device/physfn").exists()) => (vec!["Unknown x0".into()], false);
    a_vf_has_no_guid "vf" "": guids() => (0, 0, "0000:0000:0000:0000".into());
    a_pf_has_a_guid "roce" "": guids().2 => "0200:5e00:0000:0101";

    a_pod_lacks_nodes "pod" "": (listed(), traces("sim1", 1)) => (vec!["sim0".into()], [true, true, false]);
    smi_has_no_verbs "smi" "": (listed(), traces("smi0", 1)) => (vec!["sim0".into()], [true, false, false]);
    a_pod_has_only_its_own_address "pod" "": addresses() => ["net1 10.0.16.1"];
    a_pod_sees_every_gid "busy-pod" "": (gid_interfaces().len(), addresses()) => (22, vec!["net1 10.0.168.1".into()]);
    a_foreign_gid_names_no_interface "pod" "": gid_interfaces() => [false, false, false, false, false, false, true, true];
    a_pod_has_no_parent "pod" "": (read("class/net/net1/mtu"), device("device/net").exists()) => ("1500".into(), false);
    a_vlan_has_a_parent "vlan" "": ["mtu", "lower_simeth0/mtu"].map(|it| read(&format!("class/net/simeth0.100/{it}"))) => ["1500", "9000"];
    ipoib "infiniband" "": addresses() => ["simib0 10.0.0.1", "simib0 fd00::1"];
    no_ipoib "no-ipoib" "": addresses().len() => 0;

    mlx5s_counters "roce" "congestion=2,retransmit=4": moved(["rp_cnp_handled", "packet_seq_err"]) => [2, 1];
    irdmas_counters "roce counters=irdma" "congestion=2,retransmit=4": moved(["cnpHandled", "tcpRetransSegs"]) => [2, 0];
    bnxt_res_counters "roce counters=bnxt_re" "congestion=2,retransmit=4": moved(["rx_cnp_pkts", "seq_err_naks_rcvd"]) => [2, 1];
}

through!(mlx5: mlx5_forgets_the_sl_on_roce, "roce", "", assert_eq!(read_back(), (1, 0, 106)));
through!(mlx4: mlx4_remembers_the_sl, "roce", "", assert_eq!(read_back(), (1, 3, 106)));
through!(mlx4 mlx5: the_real_library_drops_devices_without_nodes, "pod; device smi0 node=smi; port", "", {
    assert_eq!(listed(), [config().host.devices[0].name.clone()]);
});

/// The statuses that come of one WRITE through `ibv_wr_*`, and then of two in one batch. A classic
/// list goes first, and always works.
fn batches() -> [Vec<u32>; 2] {
    let (mut a, b) = (End::new(IBV_QPT_RC), End::new(IBV_QPT_RC));
    let (send_cq, recv_cq, pd, cap) = (a.cq, a.cq, a.pd, a.cap);
    let mut init =
        ibv_qp_init_attr_ex { send_cq, recv_cq, pd, cap, qp_type: IBV_QPT_RC, ..blank() };
    (init.comp_mask, init.send_ops_flags) = (0x41, 1);
    a.qp = c!(verbs(a.context).create_qp_ex.unwrap()(a.context, &mut init));
    let (a, b) = join(a, b, |_, _| {});
    assert_eq!((writes(&a, &b, 2, 1), a.next().status, a.next().status), (Ok(()), 0, 0));
    let qp = c!(ibv_qp_to_qp_ex(a.qp));
    [1, 2].map(|count| {
        c!(ibv_wr_start(qp));
        for _ in 0..count {
            c!((*qp).wr_flags = SIGNALED);
            c!(ibv_wr_rdma_write(qp, b.mr.rkey, b.mr.addr as u64));
            c!(ibv_wr_set_sge(qp, a.mr.lkey, a.mr.addr as u64, 8));
        }
        assert_eq!(c!(ibv_wr_complete(qp)), 0);
        let mut done = [Completion::default(); 4];
        let count = a.poll(&mut done) as usize;
        done[..count].iter().map(|completion| completion.status).collect()
    })
}

/// The errno that a refused queue pair leaves, where there was none before.
fn refusal(qp_type: u32) -> Option<i32> {
    let End { pd, cq, cap, .. } = End::new(IBV_QPT_RC);
    let mut init = ibv_qp_init_attr_ex { send_cq: cq, recv_cq: cq, cap, qp_type, ..blank() };
    set_errno(0);
    c!(ibv_create_qp(pd, (&raw mut init).cast())).is_null().then(errno)
}

/// Whether a working path reads back as global, and its SL and class.
fn read_back() -> (u8, u8, u8) {
    let (a, b) = rc_with(|a, _| (a.attr.ah_attr.sl, a.attr.ah_attr.grh.traffic_class) = (3, 106));
    assert_eq!(a.attempt(Op::Write, 8, &b), 0);
    let (mut attr, mut init): (ibv_qp_attr, ibv_qp_init_attr_ex) = (blank(), blank());
    assert_eq!(c!(ibv_query_qp(a.qp, &mut attr, 0x81, (&raw mut init).cast())), 0);
    (attr.ah_attr.is_global, attr.ah_attr.sl, attr.ah_attr.grh.traffic_class)
}

fn open_first() -> *mut ibv_context {
    c!(ibv_open_device(*ibv_get_device_list(null_mut())))
}

/// The codes of the width and the speed.
fn speed_codes() -> (u8, u8) {
    let mut attr: ibv_port_attr = blank();
    assert_eq!(c!(ibv_query_port(open_first(), 1, (&raw mut attr).cast())), 0);
    (attr.active_width, attr.active_speed)
}

fn read(path: &str) -> String {
    fs::read_to_string(config().sysfs.join(path)).unwrap().trim().into()
}

fn device(path: &str) -> PathBuf {
    config().sysfs.join("class/infiniband/sim0").join(path)
}

/// The speeds of the GIDs' interface and of its members.
fn bond_speeds() -> Vec<i32> {
    let bond = read("class/infiniband/sim0/ports/1/gid_attrs/ndevs/3");
    let members = read(&format!("class/net/{bond}/bonding/slaves"));
    let names = std::iter::once(bond.as_str()).chain(members.split(' '));
    names.map(|name| read(&format!("class/net/{name}/speed")).parse().unwrap()).collect()
}

/// The current links from a PCI function up to the root.
fn links(function: &str) -> Vec<String> {
    let link = |directory: &Path| {
        let [speed, width] = ["speed", "width"]
            .map(|which| fs::read_to_string(directory.join(format!("current_link_{which}"))).ok());
        Some(format!("{} x{}", speed?.trim(), width?.trim()))
    };
    device(function).canonicalize().unwrap().ancestors().map_while(link).collect()
}

/// The node GUID from the device list, from a query and from sysfs.
fn guids() -> (u64, u64, String) {
    let (context, mut attr) = (open_first(), blank::<ibv_device_attr>());
    assert_eq!(c!(ibv_query_device(context, &mut attr)), 0);
    let listed = c!(ibv_get_device_guid((*context).device));
    (listed, attr.node_guid, read("class/infiniband/sim0/node_guid"))
}

fn listed() -> Vec<String> {
    let mut count = 0;
    let list = c!(ibv_get_device_list(&mut count));
    let name = |&device: &*mut ibv_device| c!(CStr::from_ptr((*device).name.as_ptr()));
    c!(array(list, count as usize)).iter().map(|it| name(it).to_string_lossy().into()).collect()
}

/// Whether a device is in sysfs, has a verbs entry there, and has a node.
fn traces(name: &str, index: u32) -> [bool; 3] {
    let class = config().sysfs.join("class");
    let node = PathBuf::from(format!("/dev/infiniband/uverbs{index}"));
    [
        class.join("infiniband").join(name),
        class.join(format!("infiniband_verbs/uverbs{index}")),
        node,
    ]
    .map(|path| path.exists())
}

/// What `getifaddrs` lists of the interfaces that are in the host's sysfs.
fn addresses() -> Vec<String> {
    let mut first = null_mut();
    assert_eq!(c!(libc::getifaddrs(&mut first)), 0);
    let entries = std::iter::successors(c!(first.as_ref()), |it| c!(it.ifa_next.as_ref()));
    let describe = |entry: &libc::ifaddrs| {
        let name = c!(CStr::from_ptr(entry.ifa_name)).to_str().ok()?;
        config().sysfs.join("class/net").join(name).exists().then_some(())?;
        match copy_in::<Storage>(c!(array(entry.ifa_addr.cast(), 28))).address()? {
            Address::Ip(socket) => Some(format!("{name} {}", socket.ip())),
            Address::Gid(_) => None,
        }
    };
    let found = entries.filter_map(describe).collect();
    c!(libc::freeifaddrs(first));
    found
}

/// For each GID, whether its interface's index names one here.
fn gid_interfaces() -> Vec<bool> {
    let mut table: [ibv_gid_entry; 32] = c!(std::mem::zeroed());
    let size = size_of::<ibv_gid_entry>();
    let count =
        _ibv_query_gid_table(c!(&*open_first().cast()), table.as_mut_ptr().cast(), 32, 0, size);
    let is_here = |entry: &ibv_gid_entry| {
        !c!(libc::if_indextoname(entry.ndev_ifindex, [0; libc::IF_NAMESIZE].as_mut_ptr())).is_null()
    };
    table[..count as usize].iter().map(is_here).collect()
}

/// Two hardware counters after four WRITEs.
fn moved(names: [&str; 2]) -> [u64; 2] {
    let (a, b) = rc();
    assert_eq!([(); 4].map(|()| a.attempt(Op::Write, 8, &b)), [0; 4]);
    names.map(|name| counter(&format!("hw_counters/{name}")))
}
