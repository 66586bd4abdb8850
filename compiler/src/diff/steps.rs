//! Changes to a rule's steps.

use std::collections::{BTreeSet, HashSet};

use elt_plan::{PythonStep, Rule, Step};

use super::changes::{ChangeList, NodeVersion, code};
use crate::steps::{describe_step, with_lowercase_keywords};

pub(super) fn changes(old: (NodeVersion, &Rule), new: (NodeVersion, &Rule), changes: &mut ChangeList) {
    let names: HashSet<&str> = column_names(old).chain(column_names(new)).collect();
    let (mut removed, mut added) = (meanings(old.1, &names), meanings(new.1, &names));
    if let (Some((_, Step::Sql(_))), Some((_, Step::Sql(_)))) = (removed.first(), added.first())
        && removed.remove(0).0 != added.remove(0).0
    {
        changes.note("its query changed");
    }
    edited_scripts(old.1, new.1).into_iter().for_each(|message| changes.note(message));
    let differ = removed.iter().map(|(meaning, _)| meaning).ne(added.iter().map(|(meaning, _)| meaning));
    added.retain(|(meaning, _)| {
        removed.iter().position(|(earlier, _)| earlier == meaning).map(|index| removed.remove(index)).is_none()
    });
    if differ && removed.is_empty() && added.is_empty() {
        changes.note("its steps are in another order");
    }
    for (steps, fate) in [(removed, "removed"), (added, "added")] {
        // A `select` is not reported, since the changes to the columns say more than its list would.
        for (_, step) in steps.iter().filter(|(_, step)| !matches!(step, Step::Select(_))) {
            changes.note(format!("the step {} is {fate}", code(describe_step(step))));
        }
    }
}

/// A message for each Python file that differs between two steps with the same script.
fn edited_scripts(old: &Rule, new: &Rule) -> BTreeSet<String> {
    let mut messages = BTreeSet::new();
    for PythonStep { script, files, .. } in new.python_steps() {
        let Some(before) = old.python_steps().find(|before| before.script == *script) else { continue };
        let edited = files.keys().chain(before.files.keys()).filter(|path| files.get(*path) != before.files.get(*path));
        messages.extend(edited.map(|path| match (files.contains_key(path), before.files.contains_key(path)) {
            _ if path == script => format!("its script {} changed", code(path)),
            (true, true) => format!("the module {}, which its script imports, changed", code(path)),
            (true, false) => format!("its script now imports {}", code(path)),
            (false, _) => format!("its script no longer imports {}", code(path)),
        }));
    }
    messages
}

/// The names of columns. Their case matters, even if a column is named like a keyword.
fn column_names<'a>(((pipeline, node), rule): (NodeVersion<'a>, &'a Rule)) -> impl Iterator<Item = &'a str> {
    let nodes = rule.inputs.iter().filter_map(|input| pipeline.node(input)).chain([node]);
    nodes.flat_map(|node| &node.columns).map(|column| column.name.as_str())
}

/// Each step, with a text for comparing it in which the case of SQL's keywords makes no difference.
fn meanings<'a>(rule: &'a Rule, names: &HashSet<&str>) -> Vec<(String, &'a Step)> {
    rule.steps.iter().map(|step| (describe_step(&with_lowercase_keywords(step, names)), step)).collect()
}
