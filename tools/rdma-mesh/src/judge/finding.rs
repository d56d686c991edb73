//! One suspect or note, with its evidence in words. The judgement deals in figures. This says what
//! they mean, and quotes the reason that a typical record gave.

use common::blame::{
    Flow, Health, Judgement, Kind, Ledger, Obstacle, Recurrence, Reference, Suspect,
};
use common::record::Verdict;

use super::scope::{Run, rounded};

/// Below this share of its link, a whole fabric is worth a note.
const NEAR_LINE_RATE: f32 = 0.75;

pub(super) struct Finding {
    pub(super) verdict: Verdict,
    pub(super) kind: Kind,
    /// The host and the device, and then the peer's; empty where there is none.
    pub(super) names: [String; 4],
    pub(super) switch: String,
    pub(super) dir: &'static str,
    pub(super) detail: String,
}

pub(super) struct Wording<'a> {
    pub(super) ledger: &'a Ledger,
    pub(super) judgement: &'a Judgement,
    pub(super) run: &'a Run,
}

fn rail_note([one, other]: [&str; 2], detail: String) -> Finding {
    let names = ["", one, "", other].map(String::from);
    Finding {
        verdict: Verdict::Note,
        kind: Kind::Rail,
        names,
        switch: String::new(),
        dir: "both",
        detail,
    }
}

impl Wording<'_> {
    /// The way that data moves at a suspect that is bad as a client, as a server, or both.
    fn dir(&self, suspect: &Suspect) -> &'static str {
        let [as_client, as_server] = suspect.typical.map(|flow| flow.is_some());
        let client_receives = (self.run.dir == "in") != (self.run.op == "read");
        match as_client != client_receives {
            _ if as_client == as_server || self.ledger.samples.both_ways => "both",
            true => "out",
            false => "in",
        }
    }

    fn finding(&self, verdict: Verdict, suspect: &Suspect, detail: String) -> Finding {
        let Suspect { kind, names, switch, .. } = suspect;
        Finding {
            verdict,
            kind: *kind,
            names: names.clone(),
            switch: switch.clone(),
            dir: self.dir(suspect),
            detail,
        }
    }

    /// Names a size, if there were several.
    pub(super) fn at_size(&self, size: u16) -> String {
        let sizes = &self.ledger.samples.sizes;
        match sizes[usize::from(size)] {
            Some(bytes) if sizes.iter().flatten().count() > 1 => format!(" at {bytes} bytes"),
            _ => String::new(),
        }
    }

    fn evidence(&self, suspect: &Suspect, flow: &Flow) -> String {
        if flow.health > Health::Slow && !suspect.reason.is_empty() {
            return suspect.reason.clone();
        }
        if flow.value.is_nan() {
            return "see its records".into();
        }
        let (figure, at_size) = (&self.ledger.criteria.figure, self.at_size(flow.size));
        let (value, healthy) = (rounded(flow.value), rounded(flow.healthy));
        format!(
            "{figure} is {value}{at_size} against a healthy {healthy}{}",
            self.slow_link(suspect, flow)
        )
    }

    fn slow_link(&self, suspect: &Suspect, flow: &Flow) -> String {
        let usual = self.judgement.reference(flow.ports).map_or(0.0, |reference| reference.link);
        match suspect.ports.first().map(|&port| self.ledger.samples.ports[port as usize].link) {
            Some(own) if own > 0.0 && own < 0.8 * usual && suspect.kind != Kind::Pair => {
                format!("; its link is {own:.0} Gb/s, and the others' {usual:.0}")
            }
            _ => String::new(),
        }
    }

    /// Whom it is bad with.
    fn extent(&self, suspect: &Suspect) -> String {
        let Suspect { names: [_, device, peer, peer_device], switch, bad_flows, judged_on, .. } =
            suspect;
        let flows = match suspect.recurrence {
            Some(_) => String::new(),
            None => format!(" in {bad_flows} of {judged_on} flows"),
        };
        let is_across = self.judgement.rails.iter().any(|(names, _)| !names[1].is_empty());
        match suspect.kind {
            Kind::Pair => format!(" only with {peer} {peer_device}").trim_end().into(),
            Kind::Port => flows,
            Kind::Host => format!(" on all of its rails{flows}"),
            Kind::Cut if switch.is_empty() => format!(" across the cut to {peer}{flows}"),
            Kind::Cut => format!(" across the uplinks of {switch} to {peer}{flows}"),
            Kind::Rail if !peer_device.is_empty() => {
                format!(" between this rail and {peer_device}{flows}")
            }
            Kind::Rail if is_across && device.is_empty() => format!(" between unlike rails{flows}"),
            Kind::Rail if is_across => " between this rail and every other".into(),
            Kind::Rail if *judged_on == 0 => " throughout the rail".into(),
            Kind::Rail => format!(" throughout the rail{flows}"),
        }
    }

    /// How often it was bad.
    fn occasions(&self, suspect: &Suspect) -> String {
        if let Some(Recurrence { passes, span, seconds, flows }) = suspect.recurrence {
            let mut text = format!(" in {passes} of {} passes (", self.judgement.passes);
            text += &match span {
                [first, last] if first == last => format!("pass {first}"),
                [first, last] => format!("passes {first} to {last}"),
            };
            if seconds.iter().all(|second| second.is_finite()) {
                text += &format!(", from {:.1} s to {:.1} s", seconds[0], seconds[1]);
            }
            return text + &if flows > 0 { format!(", {flows} flows)") } else { ")".into() };
        }
        match suspect.to_confirm.iter().map(|flow| flow.tries).max() {
            _ if suspect.quoted.is_some_and(|flow| flow.health == Health::Corrupt) => String::new(),
            Some(tries @ 2..) => format!(" (bad in {tries} tries)"),
            Some(_) => " (not run again)".into(),
            None => String::new(),
        }
    }

    pub(super) fn suspect(&self, suspect: &Suspect) -> Finding {
        let (occasions, why) = (self.occasions(suspect), &suspect.reason);
        let may_be_no_speed =
            self.ledger.criteria.comparison.judges() || suspect.recurrence.is_some();
        let detail = match (suspect.obstacle, &suspect.quoted) {
            (Some(Obstacle::Host), _) => format!("unreachable{occasions}: {why}"),
            (Some(Obstacle::Port), _) | (_, None) => format!("unusable{occasions}: {why}"),
            (None, Some(flow)) => {
                let trouble = match flow.health {
                    Health::MissedBound if may_be_no_speed => "bad",
                    Health::Failed | Health::Corrupt => "fails",
                    _ => "slow",
                };
                format!(
                    "{trouble}{}{occasions}: {}",
                    self.extent(suspect),
                    self.evidence(suspect, flow)
                )
            }
        };
        self.finding(Verdict::Fail, suspect, detail)
    }

    pub(super) fn passing(&self, pair: &Suspect) -> Finding {
        let [_, _, peer, peer_device] = &pair.names;
        let failed = pair.quoted.is_some_and(|flow| flow.first_health >= Health::Failed);
        let trouble = if failed { "failed" } else { "slow" };
        let detail = match pair.recurrence {
            Some(_) => {
                format!("slow with {peer} {peer_device}{}, and never again", self.occasions(pair))
            }
            None => {
                format!("{trouble} at first with {peer} {peer_device}, but sound when run again")
            }
        };
        self.finding(Verdict::Note, pair, detail)
    }

    pub(super) fn at_largest_size(&self) -> impl Iterator<Item = &Reference> + Clone {
        let references = self.judgement.references().iter();
        references.filter(|reference| Some(reference.size) == self.judgement.largest_size)
    }

    /// The best of the references at the largest size that `wanted` accepts.
    pub(super) fn best(&self, wanted: &dyn Fn(&Reference) -> bool) -> Option<&Reference> {
        let comparison = self.ledger.criteria.comparison;
        let references = self.at_largest_size().filter(|reference| wanted(reference));
        references.reduce(
            |best, next| if comparison.is_better(next.value, best.value) { next } else { best },
        )
    }

    /// What the comparison cannot call a fault: a slower rail whose link is unknown, and links of
    /// one speed that are all far from full.
    pub(super) fn notes(&self) -> Vec<Finding> {
        let Ledger { criteria, samples, .. } = self.ledger;
        let Some(best) = self.best(&|_| true).filter(|_| criteria.comparison.judges()) else {
            return Vec::new();
        };
        let mut notes = Vec::new();
        for own in self.at_largest_size() {
            let (figure, value) = (&criteria.figure, rounded(own.value));
            let share = own.value / own.link / if samples.both_ways { 2.0 } else { 1.0 };
            let is_best_of_link =
                self.best(&|it| it.link == own.link).is_some_and(|it| it.rail == own.rail);
            let is_suspect = self
                .judgement
                .suspects
                .iter()
                .any(|it| it.kind == Kind::Rail && it.names[1] == own.rail[0]);
            if own.link == 0.0
                && criteria.comparison.is_better(criteria.comparison.limit(best.value), own.value)
            {
                let detail = format!(
                    "the whole rail is slower: its {figure} is {value}, and the best rail's {}; \
                     the records do not say whether its link is slower too",
                    rounded(best.value)
                );
                notes.push(rail_note([&own.rail[0], &own.rail[1]], detail));
            } else if figure == "gbps"
                && share < NEAR_LINE_RATE * self.run.share_of_link
                && is_best_of_link
                && !is_suspect
            {
                let detail = format!(
                    "everything on links of {:.0} Gb/s is far below line rate: the best flows reach \
                     {value}{}, or {}%; a fault that all share needs --min link_pct to be a FAIL",
                    own.link,
                    self.at_size(own.size),
                    rounded(100.0 * share)
                );
                notes.push(rail_note(["", ""], detail));
            }
        }
        notes
    }
}
