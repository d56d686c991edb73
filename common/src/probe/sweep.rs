//! Trying many cases of one claim, and naming the first that fails.
//!
//! A probe lists its cases from the smallest and plainest, so the first to fail is the smallest
//! that shows the fault. Cases may be nested, and a FAIL, a hang or a crash then names each level.

use std::fmt::Display;

use super::finding::{Finding, Probed};
use super::trace::step;
use crate::record::Verdict;
use crate::text::join;

/// So many different NOTEs and reasons for skipping are shown.
const MOST_REMARKS: usize = 3;

#[derive(Default)]
pub struct Sweep {
    /// The labels of the cases under way, outermost first.
    path: Vec<String>,
    /// Cases that have begun, at any level.
    begun: u32,
    /// Innermost cases that were judged.
    judged: u32,
    /// Each different NOTE, with the first case that gave it.
    notes: Vec<(String, String)>,
    /// Each different reason for leaving cases out.
    skips: Vec<String>,
}

impl Sweep {
    pub fn new() -> Self {
        Self::default()
    }

    /// Tries one case, which may hold further ones. A NOTE or a SKIP that it returns is kept for
    /// [`Sweep::finish`], and the sweep goes on. A FAIL, or trouble in setting up, ends it.
    pub fn case(
        &mut self,
        label: impl Display,
        attempt: impl FnOnce(&mut Self) -> Probed<()>,
    ) -> Probed<()> {
        self.path.push(label.to_string());
        self.begun += 1;
        let begun = self.begun;
        step(self.place());
        let outcome = match attempt(self) {
            Err(found) if found.verdict == Verdict::Note => {
                self.note(found.detail);
                Ok(true)
            }
            Err(found) if found.verdict == Verdict::Skip && !found.could_not_run() => {
                if !self.skips.contains(&found.detail) {
                    self.skips.push(found.detail);
                }
                Ok(false)
            }
            outcome => outcome.map(|()| true),
        };
        let label = self.path.pop().unwrap_or_default();
        step(self.place());
        let was_judged = outcome.map_err(|found| found.under(label))?;
        self.judged += u32::from(was_judged && self.begun == begun);
        Ok(())
    }

    /// Keeps a free choice or a harmless departure of the case under way, which goes on.
    pub fn note(&mut self, departure: impl Display) {
        let departure = departure.to_string();
        if self.notes.iter().all(|(known, _)| *known != departure) {
            self.notes.push((departure, self.place()));
        }
    }

    /// A PASS that states `claim`, a NOTE if any case gave one, or a SKIP if none could be tried.
    pub fn finish(self, claim: impl Display) -> Probed {
        let skips = join(self.skips.iter().take(MOST_REMARKS), "; ");
        let mut finding = match self.judged {
            0 if skips.is_empty() => return Err(Finding::skip("no case suits this device")),
            0 => return Err(Finding::skip(skips)),
            1 => Finding::pass(claim),
            cases => Finding::pass(format_args!("{cases} cases: {claim}")),
        };
        for (departure, place) in self.notes.iter().take(MOST_REMARKS) {
            finding = match place.as_str() {
                "" => finding.noting(departure),
                _ => finding.noting(format_args!("{place}: {departure}")),
            };
        }
        if self.notes.len() > MOST_REMARKS {
            finding = finding.and(format_args!("and {} more", self.notes.len() - MOST_REMARKS));
        }
        Ok(if skips.is_empty() { finding } else { finding.and(format_args!("left out: {skips}")) })
    }

    fn place(&self) -> String {
        self.path.join(": ")
    }
}
