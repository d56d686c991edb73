//! The counters that each column sums, by their names in Linux's drivers.
//!
//! A driver has only its own names, so no table is chosen by vendor. In a name, `#` stands for the
//! digit of a priority.

/// Where a counter is kept.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    /// The port's `counters`, which InfiniBand's performance management defines.
    Standard,
    /// The port's `hw_counters`.
    Driver,
    /// The sysfs folder of an Ethernet interface.
    Interface,
    /// That interface's ethtool statistics.
    Ethtool,
}

/// The ports on which a counter means what its column says.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scope {
    Any,
    /// On Ethernet the files exist too, but describe no link: mlx4 leaves them at zero.
    InfiniBand,
    /// irdma has the counter in both of its modes, but it counts TCP's segments.
    Iwarp,
    /// Where no Ethernet interface counts the same thing.
    WithoutInterface,
    /// Where the driver has no counter of its own for the column. bnxt_re can have both, and hfi1
    /// puts flits of 8 bytes where words of 4 belong.
    WithoutDriverCounter,
}

/// What a counter does when it is full.
#[derive(Clone, Copy)]
pub(super) enum Width {
    /// It has 64 bits, and never is.
    Wide,
    /// It has this many bits, and stays at its maximum.
    Sticks(u32),
    /// It has 32 bits, and starts again.
    Wraps,
}

pub(super) struct Group {
    pub(super) column: &'static str,
    pub(super) place: Place,
    pub(super) scope: Scope,
    pub(super) width: Width,
    /// How many of the column's units one count is.
    pub(super) unit: u64,
    /// With spaces between.
    names: &'static str,
}

const fn group(place: Place, column: &'static str, names: &'static str) -> Group {
    Group { column, place, scope: Scope::Any, width: Width::Wide, unit: 1, names }
}

/// Most devices have these in 64 bits, which are all but never read at exactly 2^32 - 1.
const fn traffic(column: &'static str, name: &'static str, unit: u64) -> Group {
    let (scope, width) = (Scope::WithoutDriverCounter, Width::Sticks(32));
    Group { scope, width, unit, ..group(Place::Standard, column, name) }
}

const fn link(column: &'static str, bits: u32, names: &'static str) -> Group {
    let width = Width::Sticks(bits);
    Group { scope: Scope::InfiniBand, width, ..group(Place::Standard, column, names) }
}

const fn driver(column: &'static str, names: &'static str) -> Group {
    group(Place::Driver, column, names)
}

const fn narrow(column: &'static str, names: &'static str) -> Group {
    Group { width: Width::Wraps, ..driver(column, names) }
}

const fn ethtool(column: &'static str, names: &'static str) -> Group {
    group(Place::Ethtool, column, names)
}

pub(super) const GROUPS: &[Group] = &[
    // mlx5, mlx4 and any other driver that answers management datagrams.
    traffic("tx_bytes", "port_xmit_data", 4),
    traffic("rx_bytes", "port_rcv_data", 4),
    traffic("tx_packets", "port_xmit_packets", 1),
    traffic("rx_packets", "port_rcv_packets", 1),
    link("errors", 16, "symbol_error port_rcv_errors port_rcv_remote_physical_errors"),
    link("errors", 4, "local_link_integrity_errors excessive_buffer_overrun_errors"),
    link("discards", 16, "port_xmit_discards port_rcv_switch_relay_errors"),
    link("discards", 8, "port_xmit_constraint_errors port_rcv_constraint_errors"),
    link("flaps", 8, "link_downed link_error_recovery"),
    link("xmit_wait", 32, "port_xmit_wait"),
    // Any Ethernet driver.
    group(Place::Interface, "errors", "statistics/rx_errors"),
    group(Place::Interface, "flaps", "carrier_down_count"),
    // mlx5
    narrow("retransmits", "local_ack_timeout_err roce_adp_retrans duplicate_request"),
    narrow("rnr", "rnr_nak_retry_err out_of_buffer"),
    narrow("sequence_errors", "packet_seq_err implied_nak_seq_err out_of_sequence"),
    driver("congestion", "np_ecn_marked_roce_packets np_cnp_sent rp_cnp_handled rp_cnp_ignored"),
    driver("errors", "rx_icrc_encapsulated"),
    ethtool("errors", "rx_symbol_err_phy"),
    ethtool("discards", "rx_discards_phy tx_discards_phy"),
    ethtool("rx_pauses", "rx_prio#_pause rx_global_pause"),
    ethtool("tx_pauses", "tx_prio#_pause tx_global_pause"),
    ethtool("rx_pause_us", "rx_prio#_pause_duration rx_global_pause_duration"),
    ethtool("tx_pause_us", "tx_prio#_pause_duration tx_global_pause_duration"),
    // mlx4, which does not say in what unit its pauses last.
    narrow("retransmits", "sq_num_to rq_num_dup"),
    narrow("rnr", "sq_num_rnr rq_num_rnr"),
    narrow("sequence_errors", "sq_num_oos rq_num_oos"),
    ethtool("rx_pauses", "rx_pause_prio_# rx_pause"),
    ethtool("tx_pauses", "tx_pause_prio_# tx_pause"),
    // bnxt_re and efa
    driver("tx_bytes", "tx_bytes"),
    driver("rx_bytes", "rx_bytes"),
    driver("tx_packets", "tx_pkts"),
    driver("rx_packets", "rx_pkts"),
    // bnxt_re, whose interface leaves frames with a wrong checksum out of its rx_errors.
    driver("errors", "rx_roce_errors tx_roce_errors"),
    ethtool("errors", "rx_fcs_err_frames rx_align_err_frames"),
    driver("discards", "rx_roce_discards tx_roce_discards"),
    driver("retransmits", "to_retransmits dup_req"),
    driver("rnr", "rnr_naks_rcvd rx_out_of_buffer"),
    driver("sequence_errors", "seq_err_naks_rcvd oos_drop_count"),
    driver("congestion", "rx_ecn_marked_pkts tx_cnp_pkts rx_cnp_pkts np_cnp_pkts rp_cnp_pkts"),
    ethtool("rx_pauses", "rx_pfc_frames rx_pause_frames"),
    ethtool("tx_pauses", "tx_pfc_frames tx_pause_frames"),
    ethtool("rx_pause_us", "pfc_pri#_rx_duration_us"),
    ethtool("tx_pause_us", "pfc_pri#_tx_duration_us"),
    // efa
    driver("discards", "rx_drops"),
    driver("retransmits", "retrans_pkts"),
    // irdma, above ice or i40e.
    driver("tx_bytes", "ip4OutOctets ip6OutOctets"),
    driver("rx_bytes", "ip4InOctets ip6InOctets"),
    driver("tx_packets", "ip4OutPkts ip6OutPkts"),
    driver("rx_packets", "ip4InPkts ip6InPkts"),
    driver("errors", "ip4InTruncatedPkts ip6InTruncatedPkts"),
    driver("discards", "ip4InDiscards ip6InDiscards"),
    Group { scope: Scope::Iwarp, ..driver("retransmits", "RetransSegs tcpRetransSegs") },
    driver("congestion", "RxECNMrkd cnpSent cnpHandled cnpIgnored"),
    ethtool("rx_pauses", "rx_priority_#_xoff.nic link_xoff_rx.nic"),
    ethtool("tx_pauses", "tx_priority_#_xoff.nic link_xoff_tx.nic"),
    ethtool("rx_pauses", "port.rx_priority_#_xoff_rx port.link_xoff_rx"),
    ethtool("tx_pauses", "port.tx_priority_#_xoff_tx port.link_xoff_tx"),
    // hfi1
    Group { unit: 4, ..driver("tx_bytes", "TxWords") },
    Group { unit: 4, ..driver("rx_bytes", "RxWords") },
    driver("retransmits", "RcResend RcDupRew"),
    driver("rnr", "RnrNak"),
    driver("sequence_errors", "SeqNak RcSeqNak RdmaSeq"),
    // rxe, which also has mlx5's duplicate_request.
    driver("tx_packets", "sent_pkts"),
    driver("rx_packets", "rcvd_pkts"),
    driver("discards", "send_err"),
    Group { scope: Scope::WithoutInterface, ..driver("flaps", "link_downed") },
    driver("retransmits", "completer_retry_err"),
    driver("rnr", "rcvd_rnr_err send_rnr_err"),
    driver("sequence_errors", "rcvd_seq_err out_of_seq_request"),
];

impl Group {
    pub(super) fn names(&self) -> impl Iterator<Item = &'static str> {
        self.names.split(' ')
    }

    pub(super) fn has(&self, name: &str) -> bool {
        let fits =
            |(wanted, found): (u8, u8)| wanted == found || wanted == b'#' && found.is_ascii_digit();
        self.names().any(|own| own.len() == name.len() && own.bytes().zip(name.bytes()).all(fits))
    }
}
