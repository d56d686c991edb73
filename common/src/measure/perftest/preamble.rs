//! What perftest prints above its rows: the title, the settings and the addresses.

use std::net::Ipv6Addr;

use crate::measure::plan::{Plan, Side};
use crate::measure::report::Setting;
use crate::record::Record;
use crate::text::join;
use crate::verbs::{Link, Op};

pub(super) const RULE: &str =
    "---------------------------------------------------------------------------------------\n";

pub(super) fn title(plan: &Plan) -> String {
    let op = match plan.op {
        Op::Send => "Send",
        Op::Write => "RDMA_Write",
        Op::Read => "RDMA_Read",
        Op::FetchAdd => "Atomic FETCH_AND_ADD",
        Op::CompareSwap => "Atomic CMP_AND_SWAP",
    };
    let both = if plan.both_ways { " Bidirectional" } else { "" };
    let list = if plan.given.post_list > Some(1) { " Post List" } else { "" };
    format!("{op}{both}{list} {} Test", if plan.latency { "Latency" } else { "BW" })
}

/// The settings that apply: each one's label in the table, its key in the file, and its value.
pub(super) fn settings(
    Setting { plan, path, .. }: &Setting<'_>,
    record: &Record,
) -> Vec<(&'static str, &'static str, String)> {
    let number = |column| record.get(column).number().map(|number| number.to_string());
    let word = |word: &str| Some(word.to_owned());
    let switch = |on| word(if on { "ON" } else { "OFF" });
    let link = path.ends.link;
    // Of a ping-pong, perftest shows the client as the sender and the server as the receiver.
    let sends = plan.sends(path.side) && !(plan.latency && path.side == Side::Server);
    let receives = plan.receives(path.side) && !(plan.latency && path.side == Side::Client);
    let moderation = number("cq_mod").or(plan.given.cq_mod.map(|every| every.to_string()));
    let inline =
        if record.get("inline").number() == Some(1.0) { number("bytes") } else { word("0") };
    let inline = plan.given.inline_size.map(|size| size.to_string()).or(inline);
    let all = [
        ("Dual-port       ", "Dual_port", switch(false)),
        ("Device         ", "Device", word(&path.port.device.name)),
        ("Number of qps   ", "Number_of_qps", number("qps")),
        ("Transport type ", "Transport_type", word(if link == Link::Iwarp { "IW" } else { "IB" })),
        ("Connection type ", "Connection_type", Some(plan.transport.to_string())),
        ("Using SRQ      ", "Using_SRQ", switch(plan.given.use_srq)),
        ("PCIe relax order", "PCIe_relax_order", switch(!plan.order_matters())),
        (
            "ibv_wr* API     ",
            "ibv_wr_API",
            switch(record.get("post_calls").to_string() == "extended"),
        ),
        ("TX depth        ", "TX_depth", number("tx_depth").filter(|_| sends)),
        ("Post List       ", "Post_List", number("post_list").filter(|list| list != "1")),
        ("RX depth        ", "RX_depth", number("rx_depth").filter(|_| receives)),
        ("CQ Moderation   ", "CQ_Moderation", moderation.filter(|_| !plan.latency)),
        ("Mtu             ", "Mtu", Some(path.mtu.to_string())),
        (
            "Link type       ",
            "Link_type",
            word(if link == Link::InfiniBand { "IB" } else { "Ethernet" }),
        ),
        (
            "GID index       ",
            "GID_index",
            number("gid_index").filter(|_| path.route(plan).global.is_some()),
        ),
        ("Max inline data ", "Max_inline_data", inline.filter(|_| plan.pushes())),
        ("Outstand reads  ", "Outstand_reads", number("outs")),
        ("rdma_cm QPs\t ", "rdma_cm_QPs", switch(path.socket.is_some())),
        ("Data ex. method ", "Data_ex_method", word("Ethernet")),
    ];
    all.into_iter().filter_map(|(label, key, value)| Some((label, key, value?))).collect()
}

pub(super) fn preamble(setting: &Setting<'_>, record: &Record) -> String {
    let Setting { plan, path, in_force, .. } = setting;
    let mut text = format!("{RULE}{:20}{}\n", "", title(plan));
    for (index, (label, key, value)) in settings(setting, record).into_iter().enumerate() {
        let unit = if matches!(key, "Mtu" | "Max_inline_data") { "[B]" } else { "" };
        let (start, end) = match index {
            0 | 2 | 4 => (" ", "\t\t"),
            1 | 3 | 5 => ("", "\n"),
            _ => (" ", "\n"),
        };
        text += &format!("{start}{label}: {value}{unit}{end}");
    }
    let global = path.route(plan).global.is_some();
    let address = |whose: &str, lid: u16, qp: u32, gid: Ipv6Addr| {
        let bytes = join(gid.octets().map(|byte| format!("{byte:02}")), ":");
        let gid = if global { format!(" GID: {bytes}\n") } else { String::new() };
        let lid = if lid == 0 { "0000".into() } else { format!("{lid:#04x}") };
        format!(" {whose} address: LID {lid} QPN {qp:#06x}\n{gid}")
    };
    text += RULE;
    for &(qp, _) in &in_force.numbers {
        text += &address("local", path.port.attributes.lid, qp, path.address.gid);
    }
    for &(_, qp) in &in_force.numbers {
        text += &address("remote", path.far_port.lid, qp, path.far_address.gid);
    }
    text + RULE
}
