//! One request, as a probe describes it. It displays as the case that a FAIL names.

use std::fmt;

use common::text::join;
use common::verbs::Op;

use crate::mode::Operation;

#[derive(Clone)]
pub(crate) struct Message {
    pub(crate) operation: Operation,
    /// The lengths in the request's own list.
    pub(crate) list: Vec<u32>,
    /// The lengths in the list of its receive, UD's header included. The default is one that fits.
    pub(crate) receive: Option<Vec<u32>>,
    /// How far into a page the near and the far buffers begin.
    pub(crate) in_page: Option<[usize; 2]>,
    /// The `wr_id` of the request and of its receive.
    pub(crate) ids: Option<[u64; 2]>,
    pub(crate) immediate: Option<u32>,
    /// What an atomic finds, what it adds or compares with, and what it swaps in.
    pub(crate) words: Option<[u64; 3]>,
    /// The default is the receiver's.
    pub(crate) qkey: Option<u32>,
    pub(crate) signalled: bool,
    pub(crate) fenced: bool,
    pub(crate) solicited: bool,
    pub(crate) inline: bool,
}

impl Message {
    /// An atomic has 8 bytes, whatever `size` is. A size of 0 has an empty list.
    pub(crate) fn new(operation: Operation, size: u32) -> Self {
        let size = if operation.is_atomic() { 8 } else { size };
        Self::gathered(operation, if size == 0 { Vec::new() } else { vec![size] })
    }

    pub(crate) fn gathered(operation: Operation, list: Vec<u32>) -> Self {
        Self {
            operation,
            list,
            receive: None,
            in_page: None,
            ids: None,
            immediate: None,
            words: None,
            qkey: None,
            signalled: true,
            fenced: false,
            solicited: false,
            inline: false,
        }
    }

    pub(crate) fn size(&self) -> u32 {
        self.list.iter().sum()
    }

    pub(crate) fn received_in(self, lengths: Vec<u32>) -> Self {
        Self { receive: Some(lengths), ..self }
    }
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let flags = [
            (!self.signalled, "unsignalled"),
            (self.fenced, "fenced"),
            (self.solicited, "solicited"),
            (self.inline, "inline"),
        ];
        for (_, flag) in flags.into_iter().filter(|(is_set, _)| *is_set) {
            write!(f, "{flag} ")?;
        }
        write!(f, "{}", self.operation)?;
        match (self.immediate, self.words, self.operation.op) {
            (Some(immediate), ..) => write!(f, " {immediate:#x}")?,
            (_, Some([found, added, _]), Op::FetchAdd) => {
                write!(f, " of {added:#x} to {found:#x}")?
            }
            (_, Some([found, compared, new]), _) => {
                write!(f, " of {found:#x}, comparing with {compared:#x}, for {new:#x}")?;
            }
            _ if self.operation.is_atomic() => {}
            _ if self.list.is_empty() => write!(f, " of 0 bytes")?,
            _ => write!(f, " of {} bytes", join(&self.list, "+"))?,
        }
        match &self.receive {
            Some(lengths) if lengths.is_empty() => write!(f, " into a receive with no entries")?,
            Some(lengths) => write!(f, " into a receive of {}", join(lengths, "+"))?,
            None => {}
        }
        if let Some([near, far]) = self.in_page {
            write!(f, " at page offsets {near} and {far}")?;
        }
        if let Some([own, receive]) = self.ids {
            write!(f, " with wr_ids {own:#x} and {receive:#x}")?;
        }
        self.qkey.map_or(Ok(()), |qkey| write!(f, " with Q_Key {qkey:#x}"))
    }
}
