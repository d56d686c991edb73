//! What the tests of the measuring tools share.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use harness::{Backend, Outcome, Record, Rig};

pub(crate) const BANDWIDTH: [&str; 4] =
    ["rdma-writebw", "rdma-sendbw", "rdma-readbw", "rdma-atomicbw"];
pub(crate) const LATENCY: [&str; 4] =
    ["rdma-writelat", "rdma-sendlat", "rdma-readlat", "rdma-atomiclat"];

pub(crate) fn tools() -> impl Iterator<Item = &'static str> {
    BANDWIDTH.into_iter().chain(LATENCY)
}

/// Runs `client` against a server of the same tool that is given no options.
#[track_caller]
pub(crate) fn against_bare_server(rig: &Rig, client: &str) -> (Outcome, Outcome) {
    rig.pair(client, client.split(' ').next().unwrap())
}

/// The client's records, after seeing that both ends succeeded and printed the same figures.
#[track_caller]
pub(crate) fn agreed(rig: &Rig, client: &str) -> Vec<Record> {
    let (near, far) = against_bare_server(rig, client);
    assert_same_figures(&near, &far, client);
    near.records()
}

/// Sees that both ends of the run of `client` succeeded and printed the same figures.
#[track_caller]
pub(crate) fn assert_same_figures(near: &Outcome, far: &Outcome, client: &str) {
    let (near, far) = (near.ok().records(), far.ok().records());
    assert_eq!(near.len(), far.len(), "{client}");
    for (near, far) in near.iter().zip(&far) {
        for column in far.columns().into_iter().filter(|column| !["device", "dir"].contains(column))
        {
            assert_eq!(near.text(column), far.text(column), "{column} of {client}");
        }
    }
}

/// The one record of `client`, with every column.
#[track_caller]
pub(crate) fn in_full(rig: &Rig, client: &str) -> Record {
    rig.via(format!("{client} --format json")).ok().record()
}

/// Sees that both ends failed with `status`, gave each of `texts`, and printed no figure.
#[track_caller]
pub(crate) fn both_fail((near, far): &(Outcome, Outcome), status: i32, texts: &[&str]) {
    for end in [near, far] {
        end.exits(status);
        texts.iter().for_each(|text| _ = end.says(text));
        assert_eq!(end.stdout, "");
    }
}

/// Each case on a fabric of its own, several at once, since most of the time is spent waiting.
pub(crate) fn in_parallel<T: Sync>(cases: &[T], check: impl Fn(&mut Rig, &T) + Sync) {
    let (waiting, failures) = (Mutex::new(cases.iter()), AtomicUsize::new(0));
    let next = || waiting.lock().unwrap().next();
    let work = || {
        while let Some(case) = next() {
            let checked =
                catch_unwind(AssertUnwindSafe(|| check(&mut Rig::new(Backend::Sim), case)));
            failures.fetch_add(checked.is_err().into(), Relaxed);
        }
    };
    thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(work)));
    assert_eq!(failures.into_inner(), 0, "cases failed");
}
