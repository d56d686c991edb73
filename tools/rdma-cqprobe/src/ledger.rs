//! Matching completions to the work that was posted.

use std::collections::BTreeSet;

use common::probe::{Probed, Queue, SETTLE, until};
use common::require;
use common::verbs::{Completion, CompletionStatus};

use crate::link::Ids;

/// Waits for one successful completion for each of `ids`.
pub(crate) fn collect(queue: &mut Queue, ids: Ids) -> Probed<Vec<Completion>> {
    let taken = queue.take(ids.clone().count())?;
    all_have(&taken, CompletionStatus::SUCCESS)?;
    each_once(&taken, ids)?;
    Ok(taken)
}

pub(crate) fn each_once(taken: &[Completion], ids: Ids) -> Probed<()> {
    let (mut seen, (low, high)) = (BTreeSet::new(), ids.clone().into_inner());
    for id in taken.iter().map(Completion::id) {
        require!(ids.contains(&id), "wr_id {id} completed; expected only {low} to {high}");
        require!(seen.insert(id), "wr_id {id} completed twice; expected once");
    }
    let (came, due) = (taken.len(), ids.clone().count());
    let missing = ids.into_iter().find(|id| !seen.contains(id)).unwrap_or_default();
    require!(came == due, "{came} of {due} requests completed, and wr_id {missing} never did");
    Ok(())
}

pub(crate) fn all_have(taken: &[Completion], expected: CompletionStatus) -> Probed<()> {
    for (id, status) in taken.iter().map(|entry| (entry.id(), entry.status())) {
        require!(status == expected, "wr_id {id} completed with {status}; expected {expected}");
    }
    Ok(())
}

pub(crate) fn in_order(taken: &[Completion]) -> Probed<()> {
    for (earlier, later) in taken.windows(2).map(|pair| (pair[0].id(), pair[1].id())) {
        require!(earlier < later, "wr_id {earlier} completed before {later}, posted before it");
    }
    Ok(())
}

/// Watches for a moment that no more completions come.
pub(crate) fn nothing_more(queue: &mut Queue) -> Probed<()> {
    let mut extra = Vec::new();
    let came = until(SETTLE, || queue.poll_into(&mut extra))?;
    require!(!came, "wr_id {} completed ({}) when none was due", extra[0].id(), extra[0].status());
    Ok(())
}
