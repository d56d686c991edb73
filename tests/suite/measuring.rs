//! What the tests of the measuring tools share.

use harness::{Outcome, Record, Rig};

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
    let (near, far) = (near.ok().records(), far.ok().records());
    assert_eq!(near.len(), far.len(), "{client}");
    for (near, far) in near.iter().zip(&far) {
        for column in far.columns().into_iter().filter(|column| !["device", "dir"].contains(column))
        {
            assert_eq!(near.text(column), far.text(column), "{column} of {client}");
        }
    }
    near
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
