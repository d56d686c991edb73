//! perftest's defaults, spelled out as our options.

use crate::Result;
use crate::cli::getopt::Word;
use crate::measure::args::Invocation;
use crate::verbs::{Op, Transport};

/// Options by our names. Each is there at most once.
#[derive(Default)]
pub(super) struct Words(pub(super) Vec<Word>);

impl Words {
    /// A switch has an empty value.
    pub(super) fn get(&self, option: &str) -> Option<&str> {
        self.0.iter().find_map(|word| match word {
            Word::Option(long, value) if *long == option => Some(value.as_deref().unwrap_or("")),
            _ => None,
        })
    }

    pub(super) fn has(&self, option: &str) -> bool {
        self.get(option).is_some()
    }

    pub(super) fn take(&mut self, option: &str) -> Option<String> {
        let value = self.get(option).map(str::to_owned);
        self.0.retain(|word| !matches!(word, Word::Option(long, _) if *long == option));
        value
    }

    pub(super) fn put(&mut self, option: &'static str, value: Option<String>) {
        self.take(option);
        self.0.push(Word::Option(option, value));
    }

    pub(super) fn set(&mut self, option: &'static str, value: impl ToString) {
        self.put(option, Some(value.to_string()));
    }
}

/// The test that perftest would run with these options.
pub(super) fn with_defaults(invocation: &Invocation) -> Result<Invocation> {
    let (tool, given) = (invocation.tool, &invocation.options);
    let mut words = Words(invocation.words.clone());
    let usual = if tool.op == Op::Write && !tool.latency { 5000 } else { 1000 };
    let counted = given.duration.is_none() && !given.run_infinitely;
    let count = counted.then(|| given.iters.unwrap_or(usual));
    count.iter().for_each(|count| words.set("iters", count));
    if given.warmup.is_none() && !words.has("perform-warm-up") {
        words.set("warmup", 0);
    }
    if let Some(time) = given.duration.filter(|_| !tool.latency && !given.run_infinitely) {
        if given.margin.is_none() && given.interval.is_none() {
            words.set("margin", time.as_secs() / 4);
        }
    }
    words.put("cut-to-fit", None);
    let list = u64::from(given.post_list.unwrap_or(1));
    let depth = given.tx_depth.map_or(if tool.latency { 1 } else { 128 }, u64::from);
    let depth = depth.min(count.unwrap_or(depth).max(list));
    words.set("tx-depth", depth);
    if !tool.latency {
        let size = given.size.as_ref().map_or(65536, |sizes| sizes[0]);
        let mixed = given.all || given.events || given.connection == Some(Transport::Ud);
        let large = size > 8192 && tool.takes("size") && !mixed;
        let usual = if list > 1 || large { list } else { 100 };
        words.set("post-list", list);
        words.set("cq-mod", given.cq_mod.map_or(usual, u64::from).min(depth));
        if tool.takes("inline-size") {
            words.set("inline-size", given.inline_size.unwrap_or(0));
        }
    }
    Invocation::from_words(tool, words.0)
}
