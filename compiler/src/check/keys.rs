//! A rule's keys: the one that it states, and those that follow from its steps and its inputs.

use crate::analysis::Grain;
use crate::plan::rule::{KeyedKind, Rule, SNAPSHOT_DATE, VALID_FROM};
use crate::types::Column;

pub(super) struct Keys {
    pub(super) main: Vec<String>,
    pub(super) is_proved: bool,
    pub(super) others: Vec<Vec<String>>,
    pub(super) likely: Vec<Vec<String>>,
}

/// `places` has each column's index in the plan that `grain` is about.
pub(super) fn keys(rule: &Rule, columns: &[Column], places: &[usize], grain: &Grain, stated: &[String]) -> Keys {
    let both = || columns.iter().zip(places.iter().copied());
    let place = |name: &String| both().find(|(column, _)| column.name == *name).map(|(_, place)| place);
    let name = |place: usize| both().find(|(_, own)| *own == place).map(|(column, _)| column.name.clone());
    let candidates: Vec<usize> =
        both().filter(|(column, _)| !column.data_type.is_nested()).map(|(_, place)| place).collect();
    let find = |must_be_sure| -> Vec<Vec<String>> {
        grain
            .keys(&candidates, must_be_sure)
            .into_iter()
            .map(|key| key.into_iter().filter_map(name).collect())
            .collect()
    };
    let (sure, likely) = (find(true), find(false));

    // A plain `dedupe` is by every column, and fewer may do.
    let keyed = rule.keyed().filter(|keyed| keyed.kind != KeyedKind::Dedupe || !keyed.latest.is_empty());
    let made = keyed.map(|keyed| {
        keyed.by.iter().cloned().chain((keyed.kind == KeyedKind::History).then(|| VALID_FROM.to_owned())).collect()
    });
    let is_proved = stated.is_empty() || grain.is_unique(&stated.iter().filter_map(place).collect::<Vec<_>>());
    let in_each_copy = |mut key: Vec<String>| {
        if rule.snapshot().is_some() && !key.iter().any(|part| part == SNAPSHOT_DATE) {
            key.insert(0, SNAPSHOT_DATE.to_owned());
        }
        key
    };
    let main = Some(stated.to_vec()).filter(|key| !key.is_empty()).or(made).or_else(|| sure.first().cloned());
    let main = main.map(in_each_copy).unwrap_or_default();
    // Only the main key is kept from changing, so no other is sure to hold for rows from before an edit.
    if rule.holds_past() {
        let likely = sure.into_iter().chain(likely).map(in_each_copy).collect();
        return Keys { main, is_proved, others: Vec::new(), likely };
    }
    let likely = likely.into_iter().filter(|key| !sure.contains(key)).collect();
    let adds_nothing = |key: &Vec<String>| !main.is_empty() && main.iter().all(|part| key.contains(part));
    Keys { others: sure.into_iter().filter(|key| !adds_nothing(key)).collect(), main, is_proved, likely }
}
