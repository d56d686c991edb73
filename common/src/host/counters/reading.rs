//! A port's counters at one moment, and what they have counted since another.

use std::collections::BTreeMap;

use super::names::{Group, Width};

/// A counter that fell from this near its end to this near its beginning has wrapped. Any other
/// fall is a reset.
const NEAR_AN_END: u64 = 1 << 28;

/// Why a column has no value.
#[derive(Clone, Debug, PartialEq)]
pub enum Unknown {
    /// The driver has none of its counters.
    NotCounted,
    /// A counter could not be followed, for the reason given.
    Lost(String),
}

/// One counter that has, or may have, moved.
pub struct Moved<'a> {
    /// `counters`, `hw_counters` or an interface's name.
    pub source: &'a str,
    pub name: &'a str,
    /// In the counter's own unit.
    pub change: Result<u64, String>,
    pub value: Option<u64>,
}

struct Counter {
    group: Option<&'static Group>,
    value: Option<u64>,
}

#[derive(Default)]
pub struct Reading {
    /// The inode of the port's folder. A device that is made anew has another, and counts from 0.
    identity: Option<u64>,
    /// By source and name.
    counters: BTreeMap<(String, String), Counter>,
    /// Only the Ethernet interface counts damaged frames, and it is not in this namespace.
    pub(super) hides_its_wire: bool,
}

impl Reading {
    pub(super) fn new(identity: Option<u64>) -> Self {
        Self { identity, ..Self::default() }
    }

    pub(super) fn add(
        &mut self,
        source: &str,
        name: &str,
        group: Option<&'static Group>,
        value: Option<u64>,
    ) {
        self.counters.insert((source.into(), name.into()), Counter { group, value });
    }

    pub(super) fn has(&self, column: &str) -> bool {
        self.counters.values().any(|it| it.group.is_some_and(|group| group.column == column))
    }

    /// Why nothing can be subtracted, if that is so. The default reading is that of no port.
    pub fn break_since(&self, earlier: &Self) -> Option<&'static str> {
        match (earlier.identity, self.identity) {
            (_, None) => Some("the device is gone"),
            (None, _) => Some("the device is new"),
            (then, now) if then != now => Some("the device was removed and came back"),
            _ => None,
        }
    }

    /// What the counters of `column` have counted since `earlier`.
    pub fn change(&self, earlier: &Self, column: &str) -> Result<u64, Unknown> {
        if let Some(why) = self.break_since(earlier) {
            return Err(Unknown::Lost(why.into()));
        }
        let (mut sum, mut lost) = (None, None);
        for (group, moved) in self.each_since(earlier) {
            let Some(group) = group.filter(|group| group.column == column) else { continue };
            match moved.change {
                Ok(change) => {
                    sum = Some(change.saturating_mul(group.unit).saturating_add(sum.unwrap_or(0)));
                }
                Err(why) => lost = lost.or(Some(format!("{} {why}", moved.name))),
            }
        }
        if column == "errors" && self.hides_its_wire {
            lost = Some("no physical interface of the port is in this network namespace".into());
        }
        match (lost, sum) {
            (Some(why), Some(sum @ 1..)) => {
                Err(Unknown::Lost(format!("{why}, and other counters counted {sum}")))
            }
            (Some(why), _) => Err(Unknown::Lost(why)),
            (None, sum) => sum.ok_or(Unknown::NotCounted),
        }
    }

    /// The counters that differ from `earlier`, and those that are stuck and so cannot.
    pub fn moved<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = Moved<'a>> {
        let all = self.each_since(earlier).map(|(_, moved)| moved);
        all.filter(|moved| moved.value.is_some() && moved.change != Ok(0))
    }

    /// Each counter that either reading has.
    fn each_since<'a>(
        &'a self,
        earlier: &'a Self,
    ) -> impl Iterator<Item = (Option<&'static Group>, Moved<'a>)> {
        let gone = earlier.counters.iter().filter(|(key, _)| !self.counters.contains_key(key));
        self.counters.iter().chain(gone).map(move |(key, &Counter { group, .. })| {
            let [then, value] = [earlier, self].map(|it| it.counters.get(key)?.value);
            let change = difference(then, value, group.map_or(Width::Wide, |group| group.width));
            (group, Moved { source: &key.0, name: &key.1, change, value })
        })
    }
}

fn difference(then: Option<u64>, now: Option<u64>, width: Width) -> Result<u64, String> {
    let (Some(then), Some(now)) = (then, now) else { return Err("could not be read".into()) };
    match width {
        Width::Sticks(bits) if now == (1 << bits) - 1 => {
            Err(format!("is stuck at its maximum of {now} (perfquery -R clears it)"))
        }
        _ if now >= then => Ok(now - then),
        Width::Wraps if now < NEAR_AN_END && ((1 << 32) - NEAR_AN_END..1 << 32).contains(&then) => {
            Ok(now + (1 << 32) - then)
        }
        _ => Err("went down, as after a reset".into()),
    }
}
