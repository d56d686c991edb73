//! What perftest prints above its rows: the title, the settings and the addresses.

use std::net::Ipv6Addr;

use crate::control::Side;
use crate::measure::report::{Measurement, RunContext};
use crate::measure::spec::{Plan, PostCalls};
use crate::text::join;
use crate::verbs::{LinkKind, Op};

pub(super) const RULE: &str =
    "---------------------------------------------------------------------------------------\n";

pub(super) fn title(plan: &Plan) -> String {
    let op = match plan.spec.op {
        Op::Send => "Send",
        Op::Write => "RDMA_Write",
        Op::Read => "RDMA_Read",
        Op::FetchAdd => "Atomic FETCH_AND_ADD",
        Op::CompareSwap => "Atomic CMP_AND_SWAP",
    };
    let both = if plan.spec.is_bidirectional() { " Bidirectional" } else { "" };
    let list = if plan.spec.queues.post_list > Some(1) { " Post List" } else { "" };
    format!("{op}{both}{list} {} Test", if plan.spec.is_latency { "Latency" } else { "BW" })
}

/// The settings that apply: each one's label in the table, its key in the file, and its value.
pub(super) fn settings(measurement: &Measurement<'_>) -> Vec<(&'static str, &'static str, String)> {
    let (RunContext { plan, path, .. }, queues) = (measurement.context, &measurement.queues);
    let number = |value: Option<u32>| value.map(|value| value.to_string());
    let word = |word: &str| Some(word.to_owned());
    let switch = |on| word(if on { "ON" } else { "OFF" });
    let (transport_type, link_type) = match path.limits.link {
        LinkKind::InfiniBand => ("IB", "IB"),
        LinkKind::Roce => ("IB", "Ethernet"),
        LinkKind::Iwarp => ("IW", "Ethernet"),
        LinkKind::Efa => ("Unknown", "IB"),
    };
    // Of a ping-pong, perftest shows the client as the sender and the server as the receiver.
    let sends = plan.sends() && !(plan.spec.is_latency && path.side == Side::Server);
    let receives = plan.receives() && !(plan.spec.is_latency && path.side == Side::Client);
    let moderation = number(queues.cq_mod.or(plan.spec.queues.cq_mod));
    let inline = if queues.inline == Some(true) { measurement.size } else { 0 };
    let inline = number(plan.spec.queues.inline.or(Some(inline)));
    let reads = (!plan.spec.op.carries_payload()).then(|| path.reads().into());
    let all = [
        ("Dual-port       ", "Dual_port", switch(false)),
        ("Device         ", "Device", word(&path.port.device.name)),
        ("Number of qps   ", "Number_of_qps", number(Some(plan.spec.qps))),
        ("Transport type ", "Transport_type", word(transport_type)),
        ("Connection type ", "Connection_type", Some(plan.spec.transport.to_string())),
        ("Using SRQ      ", "Using_SRQ", switch(plan.spec.queues.shares_receive_queue)),
        ("PCIe relax order", "PCIe_relax_order", switch(plan.uses_relaxed_ordering())),
        ("ibv_wr* API     ", "ibv_wr_API", switch(queues.post_calls == Some(PostCalls::Extended))),
        ("TX depth        ", "TX_depth", number(queues.tx_depth).filter(|_| sends)),
        ("Post List       ", "Post_List", number(queues.post_list).filter(|list| list != "1")),
        ("RX depth        ", "RX_depth", number(queues.rx_depth).filter(|_| receives)),
        ("CQ Moderation   ", "CQ_Moderation", moderation.filter(|_| !plan.spec.is_latency)),
        ("Mtu             ", "Mtu", Some(path.mtu.to_string())),
        ("Link type       ", "Link_type", word(link_type)),
        (
            "GID index       ",
            "GID_index",
            number(Some(path.address.index)).filter(|_| path.route().global.is_some()),
        ),
        ("Max inline data ", "Max_inline_data", inline.filter(|_| plan.spec.op.carries_payload())),
        ("Outstand reads  ", "Outstand_reads", number(reads)),
        ("rdma_cm QPs\t ", "rdma_cm_QPs", switch(path.socket.is_some())),
        ("Data ex. method ", "Data_ex_method", word("Ethernet")),
    ];
    all.into_iter().filter_map(|(label, key, value)| Some((label, key, value?))).collect()
}

pub(super) fn preamble(measurement: &Measurement<'_>) -> String {
    let RunContext { plan, path, in_force, .. } = measurement.context;
    let mut text = format!("{RULE}{:20}{}\n", "", title(plan));
    for (index, (label, key, value)) in settings(measurement).into_iter().enumerate() {
        let unit = if matches!(key, "Mtu" | "Max_inline_data") { "[B]" } else { "" };
        let (start, end) = match index {
            0 | 2 | 4 => (" ", "\t\t"),
            1 | 3 | 5 => ("", "\n"),
            _ => (" ", "\n"),
        };
        text += &format!("{start}{label}: {value}{unit}{end}");
    }
    let global = path.route().global.is_some();
    let address = |whose: &str, lid: u16, qp: u32, gid: Ipv6Addr| {
        let bytes = join(gid.octets().map(|byte| format!("{byte:02}")), ":");
        let gid = if global { format!(" GID: {bytes}\n") } else { String::new() };
        let lid = if lid == 0 { "0000".into() } else { format!("{lid:#04x}") };
        format!(" {whose} address: LID {lid} QPN {qp:#06x}\n{gid}")
    };
    text += RULE;
    for &(qp, _) in &in_force.qp_numbers {
        text += &address("local", path.port.attributes.lid, qp, path.address.gid);
    }
    for &(_, qp) in &in_force.qp_numbers {
        text += &address("remote", path.peer_port.lid, qp, path.peer_address.gid);
    }
    text + RULE
}
