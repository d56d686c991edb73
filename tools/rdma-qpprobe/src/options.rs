//! The command line, which has only the options that every table of probes has.

common::table_options! {
    /// Checks that each active port's queue pairs, their states and their operations keep the verbs
    /// contract. It needs no peer.
    #[argh(example = "rdma-qpprobe --format tap", example = "rdma-qpprobe -d mlx5_0 --peer-dev mlx5_1")]
    pub(crate) struct Options {}
}
