//! What a rule has to do: a pure function of the plan and the lake's state.

use std::collections::BTreeMap;

use elt_compiler::internal::{Rule, Strategy};

use crate::error::counted;
use crate::read::Input;
use crate::table::{Position, TableState};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Work {
    Nothing,
    /// Read the input's batches from this one on.
    Append(usize),
    Rebuild,
}

/// `wanted` is the state that the table would have once it is up to date.
pub(super) fn decide(
    rule: &Rule,
    stored: Option<&TableState>,
    wanted: &TableState,
    inputs: &BTreeMap<String, Input>,
    rebuild: bool,
) -> (Work, String) {
    let because = |reason: &str| (Work::Rebuild, reason.to_owned());
    let Some(stored) = stored else { return because("it has not been built") };
    if rebuild {
        return because("a rebuild was asked for");
    }
    if stored.semantics != wanted.semantics {
        return because("another release of elt built it");
    }
    if stored.fingerprint != wanted.fingerprint {
        return because("its definition changed");
    }
    if let Some(name) = wanted.params.keys().find(|name| stored.params.get(*name) != wanted.params.get(*name)) {
        return because(&format!("the param `{name}` changed"));
    }
    if rule.uses_now {
        return because("it uses the run's time");
    }
    let mut changes = inputs
        .iter()
        .filter_map(|(name, input)| change(name, stored.inputs.get(name), wanted.inputs.get(name)?, input));
    match changes.next() {
        None => (Work::Nothing, "it is up to date".to_owned()),
        Some((Work::Append(first), reason)) if rule.strategy == Strategy::Append => (Work::Append(first), reason),
        Some((_, reason)) => because(&reason),
    }
}

/// How an input has changed since the table read it, and the least work that could make up for it.
fn change(name: &str, before: Option<&Position>, now: &Position, input: &Input) -> Option<(Work, String)> {
    use Position::{External, Stream, Table};
    let rebuild = |reason: String| Some((Work::Rebuild, reason));
    match (before, now, input) {
        _ if before == Some(now) => None,
        // Compacting a table gives it a new version, and leaves its state alone.
        (Some(Table { id, state, .. }), Table { id: new_id, state: new_state, .. }, _)
            if (id, state) == (new_id, new_state) =>
        {
            None
        }
        (
            Some(Stream { settings: old, .. } | External { settings: old, .. }),
            Stream { settings, .. } | External { settings, .. },
            _,
        ) if old != settings => rebuild(format!("`{name}` is read differently now")),
        (Some(Stream { batches, digest, .. }), Stream { batches: all, .. }, Input::Files(files)) => {
            match all > batches && files.digest(*batches) == *digest {
                true => Some((Work::Append(*batches), format!("`{name}` has {}", counted(all - batches, "new batch")))),
                false => rebuild(format!("a batch of `{name}` was replaced")),
            }
        }
        _ => rebuild(format!("`{name}` changed")),
    }
}
