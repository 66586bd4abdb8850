//! Guards a table that holds a past, which raw cannot give back, against an edit or a time that would lose some of it.

use elt_compiler::internal::{IS_CURRENT, VALID_FROM, VALID_TO};

use super::decide::{Situation, Work};
use crate::error::{Error, Result};
use crate::table::Past;
use crate::value::instant;

/// How far, in microseconds, the clocks of machines that share a lake may differ.
const MAX_CLOCK_SKEW: i64 = 10 * 60 * 1_000_000;

/// What an edit would cost.
pub(super) enum Loss {
    /// The whole past, with the cause.
    All(String),
    /// The past values of columns that the rule no longer has.
    Columns(Vec<String>),
}

impl Loss {
    pub(super) fn cause(&self) -> String {
        match self {
            Loss::All(cause) => cause.clone(),
            Loss::Columns(names) => format!("it no longer has `{}`", names.join("`, `")),
        }
    }

    pub(super) fn refusal(&self) -> Error {
        let cause = self.cause();
        Error::new(match self {
            Loss::All(_) => format!(
                "{cause}, and the table holds a past that cannot be made again; undo that, or start over with `--discard-history`"
            ),
            Loss::Columns(names) => format!(
                "{cause}, whose past values cannot be made again; to keep them, keep the column here, and drop or rename it in a rule that reads this one; to lose them, run once with `--discard-column {}`",
                names.join(" --discard-column ")
            ),
        })
    }
}

impl Situation<'_> {
    pub(super) fn loss_of_past(&self) -> Option<Loss> {
        let all = |cause: &str| Some(Loss::All(cause.to_owned()));
        match (self.stored.map(|stored| &stored.past), &self.wanted.past) {
            (None, Some(_)) if self.columns.is_some() => all("its state is lost"),
            (Some(None), Some(_)) if self.rule.keyed().is_some() && self.has_versions() => {
                all("its history no longer reads only streams, so it would start again")
            }
            (Some(Some(_)), None) => all("it no longer keeps a history or snapshots of its own"),
            (Some(Some(before)), Some(now)) if before.key != now.key => all("its key or its measure of time changed"),
            (Some(Some(before)), Some(now)) if before.redaction != now.redaction => all("its redaction changed"),
            (Some(Some(before)), Some(now)) => retyped(before, now).or_else(|| self.dropped(now)),
            _ => None,
        }
    }

    fn has_versions(&self) -> bool {
        [VALID_FROM, VALID_TO, IS_CURRENT]
            .iter()
            .all(|name| self.columns.into_iter().flatten().any(|column| column.name == *name))
    }

    fn dropped(&self, now: &Past) -> Option<Loss> {
        let names = self.columns?.iter().map(|column| &column.name);
        let lost = names.filter(|name| !now.types.contains_key(*name) && !self.options.discard_columns.contains(name));
        Some(Vec::from_iter(lost.cloned())).filter(|lost| !lost.is_empty()).map(Loss::Columns)
    }

    pub(super) fn discards_future(&self) -> bool {
        let before = self.stored.and_then(|stored| stored.past.as_ref());
        self.options.discard_future
            && before.zip(self.wanted.past.as_ref()).is_some_and(|(before, now)| before.time > now.time)
    }

    /// The work that adds the present to the past, `before`. A run that is earlier than that past is refused.
    pub(super) fn carry_past_on(&self, before: &Past) -> Result<Work> {
        let now = self.wanted.past.as_ref().map_or(before.time, |now| now.time);
        // Otherwise it comes from a run that overlaps this one, and started a little later.
        let is_ahead = before.time > self.present.saturating_add(MAX_CLOCK_SKEW);
        let (work, is_earlier) = match self.rule.snapshot() {
            Some(period) => {
                let (last, own) = (period.start(before.time), period.start(now));
                (Work::Snapshot { replaces: last >= own }, last > own || is_ahead)
            }
            None => {
                let has_run_times = self.rule.keyed().is_some_and(|keyed| keyed.at.is_none() || keyed.delete_missing);
                (Work::Merge { afresh: false }, has_run_times && is_ahead)
            }
        };
        match () {
            _ if !is_earlier || self.options.discard_future => Ok(work),
            _ if !is_ahead => Ok(Work::Nothing),
            _ => Err(Error::new(format!(
                "the run's time is {}, and the table's past already reaches to {}, so today's rows cannot be added to it; correct the clock or `--now`; or, if that later time was the wrong one, run once with `--discard-future`, which removes what was recorded after the run's time",
                instant(now),
                instant(before.time)
            ))),
        }
    }
}

fn retyped(before: &Past, now: &Past) -> Option<Loss> {
    let mut types = now.types.iter();
    let (name, _) =
        types.find(|(name, now)| before.types.get(*name).is_some_and(|before| before.to_arrow() != now.to_arrow()))?;
    Some(Loss::All(format!("the type of `{name}` changed")))
}
