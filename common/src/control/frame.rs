//! One message between two of our ends: a line, `KIND key=value ...`, with values %-escaped.
//!
//! A reader ignores kinds and keys that it does not know, so a later release may add both.

use std::fmt::Display;
use std::str::FromStr;

use super::line::{escape_word, take_lines, unescape};
use crate::failure::Kind;
use crate::text::join;
use crate::{Failure, Result, Status};

const MAX_LINE: usize = 64 << 10;
/// Keeps a failure's frame well inside a line, however much is escaped.
const MAX_FACTS: usize = 24;
const MAX_FACT_CHARS: usize = 600;
/// The kinds of failure that the peer tells apart, by their names on the wire.
const KINDS: [(Kind, &str); 2] = [(Kind::Stall, "stall"), (Kind::NoRdmaCm, "no-rdma-cm")];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Frame {
    kind: String,
    fields: Vec<(String, String)>,
}

impl Frame {
    pub(crate) fn new(kind: &str) -> Self {
        Self { kind: kind.into(), fields: Vec::new() }
    }

    pub(crate) fn kind(&self) -> &str {
        &self.kind
    }

    pub(crate) fn with(mut self, key: &str, value: impl Display) -> Self {
        self.fields.push((key.into(), value.to_string()));
        self
    }

    pub(crate) fn with_some(self, key: &str, value: Option<impl Display>) -> Self {
        if let Some(value) = value { self.with(key, value) } else { self }
    }

    pub(crate) fn with_list<T: Display>(
        self,
        key: &str,
        items: impl IntoIterator<Item = T>,
    ) -> Self {
        self.with(key, join(items, ","))
    }

    pub(crate) fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.fields.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    pub(crate) fn text(&self, key: &str) -> Option<&str> {
        self.fields().find(|field| field.0 == key).map(|field| field.1)
    }

    pub(crate) fn optional<T: FromStr>(&self, key: &str) -> Result<Option<T>> {
        self.text(key).map(|text| text.parse().map_err(|_| self.bad(key))).transpose()
    }

    pub(crate) fn get<T: FromStr>(&self, key: &str) -> Result<T> {
        self.optional(key)?.ok_or_else(|| self.bad(key))
    }

    pub(crate) fn list<T: FromStr>(&self, key: &str) -> Result<Vec<T>> {
        let items = self.text(key).ok_or_else(|| self.bad(key))?.split_terminator(',');
        items.map(|item| item.parse().map_err(|_| self.bad(key))).collect()
    }

    pub(crate) fn bad(&self, key: &str) -> Failure {
        violation(format_args!("its '{}' message has no valid '{key}'", self.kind))
    }

    pub(crate) fn out_of_turn(&self) -> Failure {
        violation(format_args!("it said '{}' out of turn", self.kind))
    }

    pub(crate) fn encode(&self) -> String {
        let mut line = self.kind.clone();
        for (key, value) in &self.fields {
            line += &format!(" {key}={}", escape_word(value.as_bytes()));
        }
        line + "\n"
    }

    /// `line` is without its ending.
    pub(crate) fn decode(line: &[u8]) -> Option<Self> {
        let is_name = |name: &&str| {
            (1..=64).contains(&name.len())
                && name.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_".contains(&c))
        };
        let mut words = std::str::from_utf8(line).ok()?.split(' ');
        let kind = words.next().filter(is_name)?.into();
        let field = |word: &str| {
            let (key, value) = word.split_once('=').filter(|(key, _)| is_name(key))?;
            Some((key.to_owned(), String::from_utf8_lossy(&unescape(value)?).into_owned()))
        };
        Some(Self { kind, fields: words.map(field).collect::<Option<_>>()? })
    }

    pub(crate) fn from_failure(kind: &str, failure: &Failure) -> Self {
        let cut = |text: &str| text.chars().take(MAX_FACT_CHARS).collect::<String>();
        let mut frame = Self::new(kind)
            .with("status", failure.status as u8)
            .with("step", cut(&failure.step))
            .with("cause", cut(&failure.cause))
            .with("remedy", cut(&failure.remedy))
            .with_some("kind", KINDS.iter().find(|it| it.0 == failure.kind).map(|it| it.1));
        for fact in failure.evidence.iter().take(MAX_FACTS) {
            frame = frame.with("evidence", cut(fact));
        }
        frame
    }

    pub(crate) fn has_failure(&self) -> bool {
        self.text("status").is_some()
    }

    /// Never a success, whatever the peer says.
    pub(crate) fn to_failure(&self) -> Failure {
        let status = match self.text("status") {
            Some("1") => Status::No,
            Some("2" | "3") => Status::CouldNotStart,
            _ => Status::Broke,
        };
        let text = |key| self.text(key).unwrap_or("");
        let kind = KINDS.iter().find(|it| it.1 == text("kind")).map_or(Kind::Other, |it| it.0);
        let failure = Failure::new(status, text("cause"))
            .of_kind(kind)
            .during(text("step"))
            .remedy(text("remedy"));
        let evidence = self.fields().filter(|field| field.0 == "evidence").take(MAX_FACTS);
        evidence.fold(failure, |failure, (_, fact)| failure.evidence(fact))
    }
}

fn violation(what: impl Display) -> Failure {
    Failure::broke(format!("the peer broke the control protocol: {what}")).remedy(
        "check that both ends run rdma-toolkit, and that nothing else writes to the channel",
    )
}

/// Turns a stream of bytes into frames, holding at most one line.
#[derive(Default)]
pub(crate) struct Decoder(Vec<u8>);

impl Decoder {
    pub(crate) fn feed(&mut self, bytes: &[u8]) -> Result<Vec<Frame>> {
        self.0.extend(bytes);
        let lines = take_lines(&mut self.0);
        if lines.iter().chain([&self.0]).any(|line| line.len() > MAX_LINE) {
            return Err(violation("a message is longer than 64 KiB"));
        }
        let decode = |line: &Vec<u8>| {
            let line = &line[..line.len() - 1];
            let start = || String::from_utf8_lossy(&line[..line.len().min(60)]);
            Frame::decode(line).ok_or_else(|| violation(format_args!("it sent '{}'", start())))
        };
        lines.iter().map(decode).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_frame(random: &mut fastrand::Rng) -> Frame {
        let mut frame = Frame::new("kind");
        for index in 0..random.usize(..5) {
            let value: String =
                (0..random.usize(..20)).map(|_| random.char('\0'..'\u{300}')).collect();
            frame = frame.with(&format!("key{index}"), value);
        }
        frame
    }

    #[test]
    fn frames_survive_any_text_and_any_split() {
        for seed in 0..3000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let sent: Vec<_> = (0..4).map(|_| random_frame(&mut random)).collect();
            let (stream, mut decoder) =
                (join(sent.iter().map(Frame::encode), ""), Decoder::default());
            let pieces = stream.as_bytes().chunks(random.usize(1..50));
            let received: Vec<_> = pieces.flat_map(|piece| decoder.feed(piece).unwrap()).collect();
            assert_eq!(received, sent, "seed {seed}");
        }
    }

    #[test]
    fn damaged_frames_are_refused_or_read_as_what_they_say() {
        let mut refused = 0;
        for seed in 0..20_000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut bytes = random_frame(&mut random).encode().into_bytes();
            for _ in 0..random.usize(1..4) {
                let at = random.usize(..bytes.len());
                bytes[at] = [b'%', b' ', b'=', b'\n', random.u8(..)][random.usize(..5)];
            }
            match Decoder::default().feed(&bytes) {
                Ok(frames) => {
                    let again = join(frames.iter().map(Frame::encode), "");
                    assert_eq!(
                        Decoder::default().feed(again.as_bytes()).unwrap(),
                        frames,
                        "seed {seed}"
                    );
                }
                Err(_) => refused += 1,
            }
        }
        assert!(refused > 1000);
    }

    #[test]
    fn a_line_without_end_is_refused_at_the_limit() {
        let mut decoder = Decoder::default();
        assert!(decoder.feed(&[b'a'; MAX_LINE]).is_ok());
        assert!(decoder.feed(b"a").is_err());
    }
}
