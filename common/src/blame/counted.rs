//! The errors that ports counted during one pass of a burn-in.
//!
//! A counter belongs to a port, so it shows on every flow that the port had at the time. Errors at
//! both ends of a flow point to that flow. Errors at one end count only if no such flow explains
//! them, or a lossy port would drag its neighbours' other flows in.

use super::samples::{Health, Samples};

/// The counters that a burn-in wants at zero: the client's two, and then the server's.
pub const ERROR_COLUMNS: [&str; 4] =
    ["retransmits", "sequence_errors", "peer_retransmits", "peer_sequence_errors"];

/// Each entry is an index into the samples, which must not be sorted meanwhile, and the counts.
#[derive(Default)]
pub(super) struct Counted(Vec<(usize, [u32; 4])>);

fn ends(counts: [u32; 4]) -> [bool; 2] {
    [counts[..2] != [0, 0], counts[2..] != [0, 0]]
}

impl Counted {
    pub(super) fn note(&mut self, sample: usize, counts: [u32; 4]) {
        if counts != [0; 4] {
            self.0.push((sample, counts));
        }
    }

    /// Makes the samples bad that the errors point to.
    pub(super) fn mark(self, samples: &mut Samples) {
        let mut is_explained = vec![false; samples.ports.len()];
        for &(at, _) in self.0.iter().filter(|(_, counts)| ends(*counts) == [true; 2]) {
            for port in samples.list[at].ports {
                is_explained[port as usize] = true;
            }
        }
        for (at, counts) in self.0 {
            let (ports, [client, server]) = (samples.list[at].ports, ends(counts));
            let stands = client && server || !is_explained[ports[usize::from(server)] as usize];
            if !stands || samples.list[at].health > Health::Slow {
                continue;
            }
            let mut parts = Vec::new();
            for (column, count) in counts.into_iter().enumerate().filter(|&(_, count)| count > 0) {
                let [host, device] = samples.names(ports[column / 2]);
                parts
                    .push(format!("{host} {device} counted {count} {}", ERROR_COLUMNS[column % 2]));
            }
            samples.list[at].health = Health::MissedBound;
            samples.note_detail(ports, Health::MissedBound, parts.join("; "));
        }
    }
}
