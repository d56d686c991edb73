//! The remarks that name the suspects, as in `from n3 sim0:1: 10`. The judgement alone decides what
//! has one, and each has one line.

use common::blame::{Flow, Health, Judgement, Kind, Samples, Suspect};
use common::text::printable;

use crate::axis::number;

pub(super) struct Marks {
    /// Each host's lines, in the order of the mesh's hosts.
    pub(super) remarks: Vec<Vec<String>>,
    /// The lines of rails and cuts.
    pub(super) footnotes: Vec<String>,
    /// For each host, whether it is behind each cut.
    pub(super) blocks: Vec<Vec<bool>>,
}

pub(super) fn marks(samples: &Samples, judgement: &Judgement) -> Marks {
    let hosts = samples.hosts.len();
    let mut marks = Marks {
        remarks: vec![Vec::new(); hosts],
        footnotes: Vec::new(),
        blocks: vec![Vec::new(); hosts],
    };
    for suspect in &judgement.suspects {
        let line = printable(&line(suspect, samples, judgement));
        match suspect.kind {
            Kind::Rail | Kind::Cut => marks.footnotes.push(line),
            _ => marks.remarks[suspect.sides[0][0]].push(line),
        }
        if suspect.kind == Kind::Cut {
            for (host, block) in marks.blocks.iter_mut().enumerate() {
                block.push(suspect.sides[0].contains(&host));
            }
        }
    }
    marks
}

fn line(suspect: &Suspect, samples: &Samples, judgement: &Judgement) -> String {
    let [host, device, peer, peer_device] = &suspect.names;
    let words = |words: &[&str]| words.join(" ").split_whitespace().collect::<Vec<_>>().join(" ");
    let trouble = |flow: Option<Flow>| trouble(flow, samples, judgement);
    let subject = match suspect.kind {
        Kind::Rail => {
            words(&["rail", device, if peer_device.is_empty() { "" } else { "with" }, peer_device])
        }
        Kind::Cut => words(&["cut", &suspect.switch, device, host, "|", peer]),
        Kind::Pair => words(&["pair", host, device, "with", peer, peer_device]),
        Kind::Host | Kind::Port => {
            let [from, to] = suspect.typical;
            let is_both = samples.both_ways || from.is_some() == to.is_some();
            let mut parts = Vec::new();
            for (way, flow) in [("from", from), ("to", to)] {
                if is_both || flow.is_some() {
                    parts.push(format!(
                        "{}: {}",
                        words(&[way, host, device]),
                        trouble(flow.or(suspect.quoted))
                    ));
                }
            }
            return parts.join("; ");
        }
    };
    format!("{subject}: {}", trouble(suspect.quoted))
}

fn trouble(flow: Option<Flow>, samples: &Samples, judgement: &Judgement) -> String {
    let Some(flow) = flow.filter(|flow| flow.health < Health::Failed) else {
        return "failed".into();
    };
    let mut text = number(flow.value.into());
    // The cells show only the largest size, where this port may be sound.
    if let Some(bytes) = samples.sizes[usize::from(flow.size)] {
        if Some(flow.size) != judgement.largest_size {
            text += &format!(" at {bytes} bytes");
        }
    }
    text
}
