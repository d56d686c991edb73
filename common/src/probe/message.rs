//! What a probe's process tells its parent: frames on its standard output.
//!
//! Providers print there too, so our lines begin with a mark.

use std::io::{self, Write};

use super::finding::Finding;
use crate::control::Frame;

const MARK: char = '\u{1}';

pub(super) enum Message {
    Column(String, u32),
    SoFar(Finding),
    Done(Finding),
}

impl Message {
    pub(super) fn send(&self) {
        let frame = match self {
            Self::Column(name, value) => {
                Frame::new("column").with("name", name).with("value", value)
            }
            Self::SoFar(finding) => finding_frame("so-far", finding),
            Self::Done(finding) => finding_frame("done", finding),
        };
        // If the parent is gone, this process is about to be killed.
        let _ = io::stdout().write_all(format!("\n{MARK}{}", frame.encode()).as_bytes());
    }

    /// `None` for a line of the provider's.
    pub(super) fn parse(line: &str) -> Option<Self> {
        let frame = Frame::decode(line.strip_prefix(MARK)?.as_bytes())?;
        match frame.kind() {
            "column" => Some(Self::Column(frame.get("name").ok()?, frame.get("value").ok()?)),
            "so-far" => finding(&frame).map(Self::SoFar),
            "done" => finding(&frame).map(Self::Done),
            _ => None,
        }
    }
}

fn finding_frame(kind: &str, finding: &Finding) -> Frame {
    let frame = match &finding.trouble {
        Some(failure) => Frame::from_failure(kind, failure),
        None => Frame::new(kind),
    };
    frame.with("verdict", finding.verdict).with("detail", &finding.detail)
}

fn finding(frame: &Frame) -> Option<Finding> {
    let mut finding = Finding::new(frame.get("verdict").ok()?, frame.text("detail")?);
    finding.trouble = frame.has_failure().then(|| frame.to_failure());
    Some(finding)
}
