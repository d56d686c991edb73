//! The words that scripts look for in perftest's output.
//!
//! A script tells one failure from another by a phrase, and a failed run from a sound one by the
//! words "error" and "warning". So a failure ends with perftest's phrase for it, after our own
//! diagnosis, and a run that succeeds says neither word.

use crate::control::Side;
use crate::failure::Kind;
use crate::{Failure, Status, text};

/// Makes this process speak so. A client names its `server`, as `HOST:PORT`.
pub(crate) fn adopt_phrases(server: Option<String>, port: u16) {
    text::call_warnings_notes();
    Failure::end_reports_with(move |failure| phrases(failure, server.as_deref(), port));
}

fn phrases(failure: &Failure, server: Option<&str>, port: u16) -> String {
    let side = if server.is_some() { Side::Client } else { Side::Server };
    let phrase = match failure.kind {
        _ if failure.status == Status::Usage => return "Parser function exited with Error".into(),
        // Scripts try again after this one, and give up at an "error".
        Kind::NoServer => return format!("Couldn't connect to {}", server.unwrap_or_default()),
        Kind::CannotListen => format!("Couldn't listen to port {port}"),
        Kind::NoDevice => "Unable to find the Infiniband/RoCE device".into(),
        Kind::CannotOpenDevice | Kind::PortDown => "Couldn't get context for the device".into(),
        Kind::CannotRegister => "Couldn't allocate MR".into(),
        Kind::CannotCreateCq => "Couldn't create CQ".into(),
        Kind::CannotCreateQp => "Unable to create QP.".into(),
        Kind::CannotModifyQp => "Failed to modify QP".into(),
        Kind::NoPath | Kind::NoRdmaCm => "Unable to Connect the HCA's through the link".into(),
        Kind::ErrorCompletion(status) => {
            format!("Completion with error at {side}\nFailed status {status}")
        }
        Kind::PeerLost => "Failed to exchange data between server and clients".into(),
        Kind::Stall | Kind::Other => return ENDED.into(),
    };
    format!("{phrase}\n{ENDED}")
}

const ENDED: &str = "The test ended with an error";
