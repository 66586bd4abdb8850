//! The state that a table will have once it is up to date.

use std::collections::BTreeMap;

use elt_io::base::Settings;
use elt_io::lake::table::{Declared, HistoryState, TableState};
use elt_plan::{Node, Rule, fingerprint};

use super::hash_keys::HashKeys;
use super::inputs::Inputs;
use crate::exec::read::Input;

/// `now` is the run's time. Without `hash_keys`, the keys are taken to be those of the `stored` state.
pub(crate) fn wanted_state(
    (node, rule): (&Node, &Rule),
    settings: &Settings,
    now: i64,
    inputs: &Inputs,
    hash_keys: Option<&HashKeys>,
    stored: Option<&TableState>,
) -> TableState {
    let mut state = TableState::new(rule.fingerprint.clone(), inputs.positions());
    state.params = param_hashes(rule, settings);
    state.declared = Some(declared(node, rule));
    state.copied_from = stored.and_then(|stored| stored.copied_from.clone());
    state.secrets = hash_keys.map(HashKeys::fingerprints).or_else(|| Some(stored?.secrets.clone())).unwrap_or_default();
    state.withheld = rule.refresh_plan().map(|plan| plan.withheld.clone()).unwrap_or_default();
    state.seen = inputs.seen.clone();
    state.loaded_through = inputs.opened.values().filter_map(Input::loaded_through).max();
    state.history = rule.keeps_history().then(|| HistoryState {
        key: rule.history_key(&node.key),
        redaction: match hash_keys {
            Some(keys) => fingerprint(&(rule.sorted_redactions(), keys.values.values().collect::<Vec<_>>())),
            None => stored.and_then(|stored| Some(stored.history.as_ref()?.redaction.clone())).unwrap_or_default(),
        },
        types: node.columns.iter().map(|column| (column.name.clone(), column.data_type.clone())).collect(),
        time: now,
        period: rule.snapshot().map(|period| period.start(now)),
    });
    state
}

pub(super) fn param_hashes(rule: &Rule, settings: &Settings) -> BTreeMap<String, String> {
    let value = |name: &String| fingerprint(&settings.params.get(name).map(|param| (&param.data_type, &param.value)));
    rule.params.iter().map(|name| (name.clone(), value(name))).collect()
}

fn declared(node: &Node, rule: &Rule) -> Declared {
    let labelled = node.columns.iter().filter(|column| !column.labels.is_empty()).map(|column| column.name.as_str());
    let private = labelled.chain(rule.redactions().map(|(column, _)| column)).map(str::to_owned).collect();
    Declared { key: node.key.clone(), other_keys: rule.other_keys.clone(), private }
}
