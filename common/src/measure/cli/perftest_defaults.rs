//! perftest's defaults, spelled out as our options.

use super::command::Command;
use super::given::Given;
use super::options::{Opt, Options};
use super::tool::Tool;
use crate::verbs::{Op, Transport};

/// The test that perftest would run with this command's options.
pub(super) fn with_defaults(Command { tool, given, options, .. }: &Command) -> Given {
    let mut given = given.clone();
    let usual_count = if tool.op == Op::Write && tool.is_bandwidth() { 5000 } else { 1000 };
    let is_counted = options.duration.is_none() && !options.run_infinitely;
    let count = is_counted.then(|| options.iters.unwrap_or(usual_count));
    if let Some(count) = count {
        given.set(Opt::Iters, count);
    }
    if options.warmup.is_none() && !options.perform_warm_up {
        given.set(Opt::Warmup, 0);
    }
    let is_one_window = !options.run_infinitely && options.interval.is_none();
    match (options.duration, options.margin) {
        (Some(time), None) if tool.is_bandwidth() && is_one_window => {
            given.set(Opt::Margin, time.as_secs() / 4)
        }
        _ => {}
    }
    given.set(Opt::CutToFit, "");
    let list = u64::from(options.post_list.unwrap_or(1));
    let depth = options.tx_depth.map_or(if tool.is_latency() { 1 } else { 128 }, u64::from);
    let depth = depth.min(count.unwrap_or(depth).max(list));
    given.set(Opt::TxDepth, depth);
    if tool.is_bandwidth() {
        given.set(Opt::PostList, list);
        given.set(Opt::CqMod, cq_mod(*tool, options, list).min(depth));
        if Opt::InlineSize.applies_to(*tool) {
            given.set(Opt::InlineSize, options.inline_size.unwrap_or(0));
        }
    }
    given
}

fn cq_mod(tool: Tool, options: &Options, list: u64) -> u64 {
    let size = options.size.as_ref().map_or(65536, |sizes| sizes[0]);
    let is_one_packet = options.connection.is_some_and(Transport::is_limited_to_mtu);
    let is_large =
        size > 8192 && tool.has_sizes() && !options.all && !options.events && !is_one_packet;
    let usual = if list > 1 || is_large { list } else { 100 };
    options.cq_mod.map_or(usual, u64::from)
}
