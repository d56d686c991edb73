//! What the program at the peer can do.
//!
//! A plan asks these questions, and never which program it is. So the loops have no branch for any
//! particular peer.

#[derive(Clone, Copy, Debug)]
pub(crate) struct PeerAbilities {
    /// It begins each burst, a warm-up too, only when both ends are ready for it.
    pub(crate) keeps_in_step: bool,
    /// It says how many messages it has sent and received, and shares one window with this end.
    /// Otherwise each end times what it can see.
    pub(crate) reports_counts: bool,
    /// It accepts immediate data that nobody asked for, and answers a numbered message in kind.
    pub(crate) echoes_numbers: bool,
    /// It says which port and GID index it uses.
    pub(crate) names_its_port: bool,
    /// It sends the first message of a ping-pong, although this end keeps its own time.
    pub(crate) opens_ping_pong: bool,
    /// It expects a region of its own for each queue pair, of at least this many bytes.
    pub(crate) least_region: Option<usize>,
}

impl PeerAbilities {
    /// Those of another of our tools.
    pub(crate) const FULL: Self = Self {
        keeps_in_step: true,
        reports_counts: true,
        echoes_numbers: true,
        names_its_port: true,
        opens_ping_pong: false,
        least_region: None,
    };
}
