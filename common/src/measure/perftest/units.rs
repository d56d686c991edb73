//! perftest's two units of bandwidth.

/// The default one, 2^20 bytes a second, in Gb/s.
pub(crate) const MEBIBYTES: f64 = (8 << 20) as f64 / 1e9;

/// The unit that `--report_gbits` chooses or leaves, in Gb/s.
pub(super) fn unit(report_gbits: bool) -> f64 {
    if report_gbits { 1.0 } else { MEBIBYTES }
}
