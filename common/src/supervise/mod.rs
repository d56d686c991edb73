//! Never hanging: deadlines, signals, a device's events, and the loss of the peer.
//!
//! A thread that is stuck in a provider cannot be killed. So a tool's work, its *session*, runs on
//! a thread of its own, and the main thread becomes the *watchdog*. The watchdog owns every
//! deadline and calls no provider, so it can always say what happened and end the process.
//!
//! The session's waits therefore need no time limits of their own. It tells a [`Supervisor`] what
//! it is doing, and talks to the peer through it. Nothing here knows what the session measures:
//! its threads are seen only as a [`Workload`].

mod activity;
mod deadlines;
mod device_events;
mod ending;
mod hang;
mod pauses;
mod peer_link;
mod run;
mod supervisor;
mod watchdog;
mod workload;

pub(crate) use activity::Activity;
pub(crate) use hang::{HangDetector, LONGEST_STEP, RunningTime};
pub(crate) use pauses::Pauses;
pub(crate) use peer_link::PeerLink;
pub(crate) use run::{Settings, run, within_deadline};
pub(crate) use supervisor::Supervisor;
pub(crate) use workload::{Description, ThreadProgress, Workload};
