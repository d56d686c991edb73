//! The faults that can be asked for, and when each strikes. README.md describes them.
//!
//! Each family of faults is a file here with an enum of its own, and a row in `FAMILIES`.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::values::{number, scaled};
use crate::{Errno, os};

/// What a fault takes after `=`, with its default.
#[derive(Clone, Copy)]
enum Takes {
    Nothing,
    Number(u64),
    /// A period, which cannot be zero.
    Every(u64),
    Range(u64, u64),
    /// A percentage, kept in millionths of the whole.
    Share(u64),
    Verb,
}

/// A fault of any family.
pub(crate) trait Named: Copy {
    fn name(self) -> &'static str;
}

/// Declares a family: its enum, and `KNOWN`, its entry for `FAMILIES`.
macro_rules! faults {
    ($family:ident: $($variant:ident $name:literal $takes:expr,)*) => {
        #[derive(Clone, Copy, PartialEq)]
        pub(crate) enum $family { $($variant),* }

        pub(super) const KNOWN: &[(&str, super::Takes)] = {
            use super::Takes::*;
            &[$(($name, $takes)),*]
        };

        impl super::Named for $family {
            fn name(self) -> &'static str {
                KNOWN[self as usize].0
            }
        }
    };
}

mod general;
mod memory;
mod queue_pairs;

pub(crate) use general::Fault;
pub(crate) use memory::MemoryFault;
pub(crate) use queue_pairs::QpFault;

/// The faults of each family.
const FAMILIES: &[&[(&str, Takes)]] = &[general::KNOWN, memory::KNOWN, queue_pairs::KNOWN];

fn known() -> impl Iterator<Item = (&'static str, Takes)> {
    FAMILIES.iter().flat_map(|family| family.iter().copied())
}

/// The calls that `fail`, `hang` and `crash` can name, less their `ibv_`.
const VERBS: &str = "get_device_list open_device close_device query_device query_port query_gid \
    query_gid_table query_pkey alloc_pd dealloc_pd alloc_td dealloc_td alloc_parent_domain reg_mr \
    dereg_mr create_comp_channel destroy_comp_channel create_cq destroy_cq create_qp modify_qp \
    query_qp destroy_qp create_srq modify_srq query_srq destroy_srq create_ah destroy_ah \
    attach_mcast detach_mcast post_send post_recv post_srq_recv poll_cq req_notify_cq \
    get_cq_event get_async_event advise_mr reg_dmabuf_mr gpu_init gpu_query gpu_context gpu_alloc gpu_free \
    gpu_copy gpu_export rereg_mr alloc_mw dealloc_mw";

macro_rules! errnos {
    ($($name:ident)*) => { &[$((stringify!($name), libc::$name)),*] };
}
const ERRNOS: &[(&str, Errno)] = errnos![
    EPERM ENOENT EINTR EIO EAGAIN ENOMEM EACCES EFAULT EBUSY ENODEV EINVAL EMFILE ENOSPC ENOSYS
    ENODATA EOPNOTSUPP ENETUNREACH EHOSTUNREACH ETIMEDOUT EPROTONOSUPPORT
];

struct Chosen {
    name: &'static str,
    /// A number twice, or the ends of a range: for a verb, of the calls affected.
    values: (u64, u64),
    verb: String,
    errno: Errno,
    /// Messages that pass before it begins.
    after: u64,
    occasions: AtomicU64,
}

impl Chosen {
    fn covers(&self, value: u64) -> bool {
        (self.values.0..=self.values.1).contains(&value)
    }

    /// Counts an occasion, and gives its number from 1.
    fn occasion(&self) -> u64 {
        self.occasions.fetch_add(1, Relaxed) + 1
    }
}

pub(crate) struct Faults {
    chosen: Vec<Chosen>,
    messages: AtomicU64,
}

impl Faults {
    pub(super) fn parse(list: &str) -> Result<Self, String> {
        let words = list.split(',').map(str::trim).filter(|word| !word.is_empty());
        let chosen = words.map(|word| choose(word).map_err(|why| format!("in '{word}': {why}")));
        Ok(Self { chosen: chosen.collect::<Result<_, _>>()?, messages: AtomicU64::new(0) })
    }

    /// The name of the first of these faults that was asked for, whether or not it has begun.
    pub(super) fn first_of(&self, faults: &[impl Named]) -> Option<&'static str> {
        let mut names = self.chosen.iter().map(|chosen| chosen.name);
        names.find(|name| faults.iter().any(|fault| fault.name() == *name))
    }

    /// Counts a message sent, or received from another process, towards `@N`.
    pub(crate) fn count_message(&self) {
        self.messages.fetch_add(1, Relaxed);
    }

    fn begun(&self) -> impl Iterator<Item = &Chosen> {
        let begun = |it: &&Chosen| it.after == 0 || self.messages.load(Relaxed) > it.after;
        self.chosen.iter().filter(begun)
    }

    fn instances(&self, fault: impl Named) -> impl Iterator<Item = &Chosen> {
        self.begun().filter(move |chosen| chosen.name == fault.name())
    }

    /// The argument of a fault that has begun.
    pub(crate) fn number(&self, fault: impl Named) -> Option<u64> {
        self.instances(fault).next().map(|chosen| chosen.values.0)
    }

    pub(crate) fn covers(&self, fault: impl Named, value: u64) -> bool {
        self.instances(fault).any(|chosen| chosen.covers(value))
    }

    /// Counts an occasion for a periodic fault, and says whether it is the Nth.
    pub(crate) fn strikes(&self, fault: impl Named) -> bool {
        self.instances(fault).any(|chosen| chosen.occasion() % chosen.values.0 == 0)
    }

    /// The argument of a fault that happens once, the first time that it is asked for.
    pub(crate) fn once(&self, fault: impl Named) -> Option<u64> {
        self.instances(fault).find(|chosen| chosen.occasion() == 1).map(|chosen| chosen.values.0)
    }

    /// Called on entry to a verb, which fails, hangs or crashes here if it is to.
    pub(crate) fn enter(&self, verb: &str) -> Result<(), Errno> {
        let mut result = Ok(());
        for chosen in self.begun().filter(|it| it.verb == verb && it.covers(it.occasion())) {
            if chosen.name == Fault::Hang.name() {
                os::hang();
            } else if chosen.name == Fault::Crash.name() {
                os::crash();
            }
            result = Err(chosen.errno);
        }
        result
    }
}

fn choose(word: &str) -> Result<Chosen, String> {
    let (word, after) = word.split_once('@').unwrap_or((word, "0"));
    let (name, argument) = word.split_once('=').map_or((word, None), |(n, a)| (n, Some(a)));
    let (name, takes) = known().find(|known| known.0 == name).ok_or_else(|| {
        let names: Vec<_> = known().map(|known| known.0).collect();
        format!("no such fault; there are {}", names.join(", "))
    })?;
    let (mut verb, mut errno) = (String::new(), 0);
    let twice = |value| (value, value);
    let values = match (takes, argument) {
        (Takes::Nothing, None) => twice(0),
        (Takes::Nothing, Some(_)) => return Err("this fault takes no argument".into()),
        (Takes::Number(value) | Takes::Every(value) | Takes::Share(value), None) => twice(value),
        (Takes::Number(_), Some(text)) => twice(number(text)?),
        (Takes::Every(_), Some(text)) => twice(number::<std::num::NonZeroU64>(text)?.get()),
        (Takes::Share(_), Some(text)) => twice(scaled(text.trim_end_matches('%'), 1e4)?),
        (Takes::Range(low, high), None) => (low, high),
        (Takes::Range(..), Some(text)) => range(text)?,
        (Takes::Verb, text) => {
            let mut parts = text.unwrap_or_default().splitn(2 + (name == "fail") as usize, ':');
            verb = verb_named(parts.next().unwrap_or_default())?;
            if name == Fault::Fail.name() {
                errno = errno_named(parts.next().ok_or("expected fail=VERB:ERRNO[:CALLS]")?)?;
            }
            range(parts.next().unwrap_or("1-"))?
        }
    };
    Ok(Chosen { name, values, verb, errno, after: number(after)?, occasions: AtomicU64::new(0) })
}

/// `A`, `A-B` or `A-`.
fn range(text: &str) -> Result<(u64, u64), String> {
    let (low, high) = text.split_once('-').unwrap_or((text, text));
    let (low, high) = (number(low)?, if high.is_empty() { u64::MAX } else { number(high)? });
    if low <= high { Ok((low, high)) } else { Err(format!("the range {text} is empty")) }
}

fn verb_named(text: &str) -> Result<String, String> {
    let name = text.strip_prefix("ibv_").unwrap_or(text);
    let verb = VERBS.split(' ').find(|verb| *verb == name);
    verb.map(String::from).ok_or_else(|| format!("'{text}' is not one of the verbs {VERBS}"))
}

fn errno_named(text: &str) -> Result<Errno, String> {
    let named = ERRNOS.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|it| it.1);
    let errno = named.or(text.parse().ok()).filter(|errno| *errno > 0);
    errno.ok_or_else(|| format!("'{text}' is not a known errno; give its number"))
}

#[test]
fn the_readme_describes_every_fault() {
    let readme = include_str!("../../../README.md");
    for (name, _) in known() {
        assert_eq!(known().filter(|other| other.0 == name).count(), 1, "{name}");
        assert!(["`", "="].iter().any(|end| readme.contains(&format!("`{name}{end}"))), "{name}");
    }
}

#[test]
fn a_bad_fault_is_named() {
    let cases = [
        ("cable-cut,nonsense", "in 'nonsense': no such fault"),
        ("no-sm=1", "takes no argument"),
        ("poll-full=0", "'0' is not a number that fits"),
        ("inline-hang=9-8", "the range 9-8 is empty"),
        ("cable-cut@soon", "'soon' is not a number"),
        ("hang=ibv_frob", "'ibv_frob' is not one of the verbs"),
        ("fail=reg_mr", "expected fail=VERB:ERRNO"),
        ("fail=reg_mr:EWHAT", "'EWHAT' is not a known errno"),
    ];
    for (list, cause) in cases {
        let error = Faults::parse(list).err().unwrap();
        assert!(error.contains(cause), "{error}");
    }
}
