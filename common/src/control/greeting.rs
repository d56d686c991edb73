//! The first 16 bytes from each end.
//!
//! They are a version as perftest sends it, padded with NULs, and ours has a mark after the
//! number. So either program can open a conversation with the other, and we can tell which it is.

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Greeting {
    Ours,
    /// A version without our mark. Frames must not be sent to such a peer.
    Unmarked(String),
}

impl Greeting {
    pub(super) const OURS: &[u8; 16] = b"6.06 rdma-tk/1\0\0";

    pub(super) fn recognise(bytes: &[u8]) -> Option<Self> {
        let text = std::str::from_utf8(bytes).ok().filter(|_| bytes.len() == 16)?;
        let (text, padding) = text.split_once('\0')?;
        padding.bytes().all(|byte| byte == 0).then(|| Self::from_text(text))?
    }

    pub(crate) fn from_text(text: &str) -> Option<Self> {
        let (version, rest) = text.split_once(' ').unwrap_or((text, ""));
        let (major, minor) = version.split_once('.')?;
        major.parse::<u8>().and(minor.parse::<u8>()).ok()?;
        Some(if rest.starts_with("rdma-tk/") { Self::Ours } else { Self::Unmarked(version.into()) })
    }

    pub(crate) fn text(&self) -> &str {
        match self {
            Self::Ours => "6.06 rdma-tk/1",
            Self::Unmarked(version) => version,
        }
    }
}
