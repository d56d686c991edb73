//! Matching every completion to work that was posted.
//!
//! A device that loses, repeats or invents a completion would otherwise give a hang or a false
//! figure. A table of outstanding requests would catch that, but costs too much for each message.
//! So a request's id says where it stands in its queue, and a queue's account is two counters
//! against which an id is either the one that is due or a fault. A device that keeps no
//! order needs one bit for each request too, in `any_order`.
//!
//! The accounts also decide when a queue has room. They free a slot only when a completion has
//! been polled, as adapters do, although software drivers forgive an earlier post.

mod accounts;
mod any_order;
mod failures;

pub(crate) use accounts::{Fault, Ids, ReceiveAccount, SendAccount, SharedSlots};
pub(crate) use accounts::{is_of_first_send_queue, is_receive, queue_of, send_id};
pub(crate) use any_order::{AnyOrder, QpAccounts};
pub(crate) use failures::{
    CHECK_SECURITY_GROUP, bad_count, driver_fault, failed, post_refused, unsound,
};
