//! What the table of options can say of one.

use super::tool::Tool;
use crate::cli::getopt::Flag;

/// A condition without which an option would have no effect, so that it is refused.
#[derive(Clone, Copy)]
pub(super) enum Need {
    /// A TCP control channel. The word is what such a channel has.
    Tcp(&'static str),
    Via,
    Client,
    /// The client, since it alone decides which bursts run.
    ChoosesBursts,
    Receives,
    RetrySettings,
    CmTransport,
    MulticastTransport,
    Multicast,
    CompletionForEachArrival,
    OneSize,
    RoomForMargins,
    Gpu,
    File,
    RecordFormat,
    PerftestFormat,
}

/// `O` is the type that names an option.
pub(super) struct Row<O: 'static> {
    pub(super) flag: Flag,
    pub(super) value_name: Option<&'static str>,
    pub(super) is_hidden: bool,
    /// Whether it describes the test. A client sends these to the server, which takes no others.
    pub(super) is_sent: bool,
    pub(super) applies_to: fn(Tool) -> bool,
    pub(super) excludes: &'static [O],
    pub(super) needs: &'static [Need],
    pub(super) applies_on_iwarp: bool,
}

/// An option without a value, for every tool, that concerns only the end that is given it.
pub(super) fn named<O>(long: &'static str) -> Row<O> {
    Row {
        flag: Flag { long, short: None, takes_value: false },
        value_name: None,
        is_hidden: false,
        is_sent: false,
        applies_to: |_| true,
        excludes: &[],
        needs: &[],
        applies_on_iwarp: true,
    }
}

impl<O> Row<O> {
    pub(super) fn short(self, letter: char) -> Self {
        Self { flag: Flag { short: Some(letter), ..self.flag }, ..self }
    }

    /// It takes a value, which `--help` calls `name`.
    pub(super) fn value(self, name: &'static str) -> Self {
        Self { flag: Flag { takes_value: true, ..self.flag }, value_name: Some(name), ..self }
    }

    pub(super) fn hidden(self) -> Self {
        Self { is_hidden: true, ..self }
    }

    pub(super) fn sent(self) -> Self {
        Self { is_sent: true, ..self }
    }

    pub(super) fn only(self, applies_to: fn(Tool) -> bool) -> Self {
        Self { applies_to, ..self }
    }

    pub(super) fn excludes(self, others: &'static [O]) -> Self {
        Self { excludes: others, ..self }
    }

    pub(super) fn needs(self, needs: &'static [Need]) -> Self {
        Self { needs, ..self }
    }

    pub(super) fn not_on_iwarp(self) -> Self {
        Self { applies_on_iwarp: false, ..self }
    }
}

/// The field that holds an option's value of type `T`.
pub(super) trait Slot<T> {
    fn store(&mut self, value: Result<T, String>) -> Result<(), String>;
}

/// A switch may be repeated.
impl Slot<()> for bool {
    fn store(&mut self, _: Result<(), String>) -> Result<(), String> {
        *self = true;
        Ok(())
    }
}

impl<T> Slot<T> for Option<T> {
    fn store(&mut self, value: Result<T, String>) -> Result<(), String> {
        if self.is_some() {
            return Err("it is given twice".into());
        }
        *self = Some(value?);
        Ok(())
    }
}

impl<T> Slot<T> for Vec<T> {
    fn store(&mut self, value: Result<T, String>) -> Result<(), String> {
        self.push(value?);
        Ok(())
    }
}
