//! One way of sending one size, and what can go wrong with it.

use std::fmt;

use common::verbs::CompletionStatus;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Style {
    /// The control: an ordinary message from registered memory.
    NotInline,
    Single,
    /// Enough messages to pass through every slot of the send queue.
    RoundTheQueue,
    SeveralSges,
    /// An inline request's key must not be checked (ibv_post_send(3)).
    WrongKey,
}

#[derive(Clone, Copy)]
pub(crate) struct Trial {
    pub(crate) size: u32,
    pub(crate) immediate: bool,
    pub(crate) style: Style,
}

impl Trial {
    pub(crate) fn control(self) -> Self {
        Self { style: Style::NotInline, ..self }
    }
}

impl fmt::Display for Style {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotInline => " when not inline",
            Self::Single => "",
            Self::RoundTheQueue => " going round the queue",
            Self::SeveralSges => " as several SGEs",
            Self::WrongKey => " under a wrong lkey",
        })
    }
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let immediate = if self.immediate { " with an immediate" } else { "" };
        write!(f, "{} bytes{immediate}{}", self.size, self.style)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fault {
    /// With the post's return value.
    Refused(i32),
    Hung,
    /// A fresh queue pair carried the same trial.
    HungOnce,
    Failed(CompletionStatus),
    /// The send completed, and nothing was received.
    Lost,
    CutShort,
    /// The device read the source after the post had returned.
    ReadLate,
    Corrupted,
    WrongImmediate,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(code) => write!(f, "refused ({code})"),
            Self::Hung => f.write_str("hung"),
            Self::HungOnce => f.write_str("hung once"),
            Self::Failed(status) => write!(f, "failed with {status}"),
            Self::Lost => f.write_str("never arrived"),
            Self::CutShort => f.write_str("arrived cut short"),
            Self::ReadLate => f.write_str("arrived as changed after the post"),
            Self::Corrupted => f.write_str("arrived corrupted"),
            Self::WrongImmediate => f.write_str("arrived with the wrong immediate"),
        }
    }
}
