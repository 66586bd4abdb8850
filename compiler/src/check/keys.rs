//! A rule's keys: the one that it states, and those that follow from its steps and its inputs.

use std::sync::Arc;

use elt_plan::{Column, KeyedKind, Rule, SNAPSHOT_DATE, Slicing, VALID_FROM};

use crate::analysis::{Flow, Grain, Periods, SliceHint};
use crate::checker::CheckedNodes;

pub(super) struct Keys {
    pub(super) main: Vec<String>,
    pub(super) is_proved: bool,
    pub(super) others: Vec<Vec<String>>,
    pub(super) likely: Vec<Vec<String>>,
}

/// The columns of a typed rule. The three lists have one entry for each column.
#[derive(Clone, Copy)]
pub(super) struct ResultColumns<'a> {
    pub(super) columns: &'a [Column],
    /// Each column's index in the plan that `grain` is about. They ascend.
    pub(super) indices: &'a [usize],
    pub(super) flows: &'a [Arc<Flow>],
    pub(super) grain: &'a Grain,
}

pub(super) fn keys(rule: &Rule, result: ResultColumns, stated: &[String]) -> Keys {
    let ResultColumns { columns, indices, grain, .. } = result;
    let both = || columns.iter().zip(indices.iter().copied());
    let index = |name: &String| both().find(|(column, _)| column.name == *name).map(|(_, index)| index);
    let name = |index: usize| Some(columns.get(indices.binary_search(&index).ok()?)?.name.clone());
    let candidates: Vec<usize> =
        both().filter(|(column, _)| !column.data_type.is_nested()).map(|(_, index)| index).collect();
    let find = |must_be_sure| -> Vec<Vec<String>> {
        grain
            .keys(&candidates, must_be_sure)
            .into_iter()
            .map(|key| key.into_iter().filter_map(name).collect())
            .collect()
    };
    let (sure, likely) = (find(true), find(false));

    // A plain `dedupe` uses every column as its key, and a shorter key may exist.
    let keyed = rule.keyed().filter(|keyed| keyed.kind != KeyedKind::Dedupe || !keyed.latest.is_empty());
    let made = keyed.map(|keyed| {
        keyed.by.iter().cloned().chain((keyed.kind == KeyedKind::History).then(|| VALID_FROM.to_owned())).collect()
    });
    let is_proved = stated.is_empty() || grain.is_unique(&stated.iter().filter_map(index).collect::<Vec<_>>());
    let in_each_copy = |mut key: Vec<String>| {
        if rule.snapshot().is_some() && !key.iter().any(|part| part == SNAPSHOT_DATE) {
            key.insert(0, SNAPSHOT_DATE.to_owned());
        }
        key
    };
    let main = Some(stated.to_vec()).filter(|key| !key.is_empty()).or(made).or_else(|| sure.first().cloned());
    let main = main.map(in_each_copy).unwrap_or_default();
    // An edit may change any key except the main one, so the others may not hold for the stored history.
    if rule.keeps_history() {
        let likely = sure.into_iter().chain(likely).map(in_each_copy).collect();
        return Keys { main, is_proved, others: Vec::new(), likely };
    }
    let likely = likely.into_iter().filter(|key| !sure.contains(key)).collect();
    let adds_nothing = |key: &Vec<String>| !main.is_empty() && main.iter().all(|part| key.contains(part));
    Keys { others: sure.into_iter().filter(|key| !adds_nothing(key)).collect(), main, is_proved, likely }
}

/// Turns keys that hold within one slice into keys of the whole table.
pub(super) fn across_slices(
    keys: Keys,
    slicing: &Slicing,
    periods: &Periods,
    result: ResultColumns,
    stated: &[String],
    checked: &CheckedNodes,
) -> Keys {
    let columns = result.columns;
    let each = || {
        columns.iter().zip(result.indices).zip(result.flows).filter(|((_, index), _)| result.grain.is_present(**index))
    };
    let copy_of = |table: &str, name: &String| {
        let source = format!("{table}.{name}");
        each().find(|(_, flow)| flow.copy_of.as_deref() == Some(&source)).map(|((column, _), _)| column.name.clone())
    };
    // Each of these sets of columns identifies the slice: no two slices share its values.
    let mut marks: Vec<Vec<String>> = Vec::from_iter(slicing.keep.clone().map(|keep| vec![keep]));
    marks.extend(each().filter_map(|((column, &index), _)| match periods.hints[index] {
        SliceHint::Bound { .. } => Some(vec![column.name.clone()]),
        SliceHint::Time { .. } if slicing.overlap == 0 => Some(vec![column.name.clone()]),
        _ => None,
    }));
    for (table, time) in &slicing.on {
        // If the table is scanned twice, the parts of its key could come from different rows.
        let is_in_one_slice = slicing.overlap == 0 || periods.scans == 1 && copy_of(table, time) == slicing.keep;
        let own = checked
            .node(table)
            .into_iter()
            .flat_map(|node| node.proved_keys())
            .filter(|key| is_in_one_slice && (key.len() == 1 || periods.scans == 1 && !key.is_empty()));
        marks.extend(own.filter_map(|key| key.iter().map(|part| copy_of(table, part)).collect::<Option<Vec<_>>>()));
    }
    let is_marked = |key: &[String]| marks.iter().any(|mark| mark.iter().all(|part| key.contains(part)));
    let widened = |key: &Vec<String>| match is_marked(key) {
        true => Some(key.clone()),
        false => marks.first().map(|mark| mark.iter().filter(|part| !key.contains(part)).chain(key).cloned().collect()),
    };
    let inferred = Some(&keys.main).filter(|main| stated.is_empty() && !main.is_empty());
    let mut others: Vec<Vec<String>> = inferred.into_iter().chain(&keys.others).filter_map(widened).collect();
    let main = if stated.is_empty() && !others.is_empty() { others.remove(0) } else { stated.to_vec() };
    let is_proved = stated.is_empty() || keys.is_proved && is_marked(stated);
    Keys { main, is_proved, others, likely: keys.likely.iter().filter_map(widened).collect() }
}
