//! Changes to the project's declarations other than nodes.

use std::collections::BTreeMap;

use elt_plan::{Pipeline, Text, Zone, fingerprint};

use super::changes::{ChangeList, code, names, resolved};
use super::report::Change;

pub(super) fn changes(old: &Pipeline, new: &Pipeline) -> Vec<Change> {
    let mut changes = ChangeList::default();
    each("zone", &old.zones, &new.zones, &mut changes, |name, before, now, changes| {
        changes.setting(
            &format!("the location of {name}"),
            code(resolved(old, &before.place.location)),
            code(resolved(new, &now.place.location)),
        );
        access(name, &before.place, &now.place, changes);
        let tier = |zone: &Zone| format!("{:?}", zone.tier).to_lowercase();
        changes.setting(name, tier(before), tier(now));
        changes.setting(&format!("`iceberg` of {name}"), code(before.iceberg), code(now.iceberg));
        changes.setting(&format!("what {name} denies"), names(&before.deny), names(&now.deny));
    });
    each("source", &old.sources, &new.sources, &mut changes, |name, before, now, changes| {
        changes.setting(&format!("the kind of {name}"), before.kind.name(), now.kind.name());
        address(&format!("the location of {name}"), (old, before.kind.address()), (new, now.kind.address()), changes);
        access(name, &before.kind, &now.kind, changes);
    });
    each("sink", &old.sinks, &new.sinks, &mut changes, |name, before, now, changes| {
        changes.setting(&format!("the kind of {name}"), before.kind.name(), now.kind.name());
        address(&format!("the location of {name}"), (old, before.kind.address()), (new, now.kind.address()), changes);
        access(name, &before.kind, &now.kind, changes);
        changes.setting(&format!("what {name} denies"), names(&before.deny), names(&now.deny));
    });
    let value = |value: Option<&String>| value.map_or("not set".to_owned(), code);
    each("param", &old.params, &new.params, &mut changes, |name, before, now, changes| {
        changes.setting(&format!("the type of {name}"), code(&before.data_type), code(&now.data_type));
        changes.setting(&format!("the default of {name}"), value(before.default.as_ref()), value(now.default.as_ref()));
    });
    each("env", &old.envs, &new.envs, &mut changes, |name, before, now, changes| {
        for param in new.params.keys() {
            changes.setting(&format!("in {name}, {}", code(param)), value(before.get(param)), value(now.get(param)));
        }
    });
    changes.setting("the project's name", value(old.project.as_ref()), value(new.project.as_ref()));
    address("the ledger", (old, &old.ledger), (new, &new.ledger), &mut changes);
    let none = Text::Template("not set".to_owned());
    let [before, now] = [old, new].map(|side| side.lineage_url.as_ref().unwrap_or(&none));
    address("`lineage_url`", (old, before), (new, now), &mut changes);
    let [before, now] = [old, new].map(|side| side.branches.as_ref().map_or(&none, |place| &place.location));
    address("`branches`", (old, before), (new, now), &mut changes);
    let [before, now] = [old, new].map(|side| code(resolved(side, side.python.as_ref().unwrap_or(&none))));
    changes.setting("`python`", before, now);
    changes.list
}

/// Compares two addresses. One that may contain a password is not shown.
fn address(what: &str, (old, before): (&Pipeline, &Text), (new, now): (&Pipeline, &Text), changes: &mut ChangeList) {
    let (before, now) = (resolved(old, before), resolved(new, now));
    if before != now && [&before, &now].iter().any(|text| text.contains(['@', '='])) {
        changes.note(format!("{what} changed"));
    } else {
        changes.setting(what, code(before), code(now));
    }
}

/// Names the connection settings that changed, other than the address. Their values are not shown.
fn access<T: serde::Serialize>(name: &str, before: &T, now: &T, changes: &mut ChangeList) {
    let [before, now] = [before, now].map(|side| serde_json::json!(side));
    for (field, setting) in [
        ("options", "options"),
        ("headers", "headers"),
        ("database", "database"),
        ("auth", "auth"),
        ("ambient", "auth"),
        ("run", "run"),
        ("variables", "variables"),
        ("config", "config"),
    ] {
        if fingerprint(&before[field]) != fingerprint(&now[field]) {
            changes.note(format!("the `{setting}` of {name} changed"));
        }
    }
}

fn each<T>(
    noun: &str,
    old: &BTreeMap<String, T>,
    new: &BTreeMap<String, T>,
    changes: &mut ChangeList,
    compare: impl Fn(&str, &T, &T, &mut ChangeList),
) {
    for (name, now) in new {
        let named = format!("the {noun} {}", code(name));
        match old.get(name) {
            Some(before) => compare(&named, before, now, changes),
            None => changes.note(format!("{named} is added")),
        }
    }
    old.keys()
        .filter(|name| !new.contains_key(*name))
        .for_each(|name| changes.note(format!("the {noun} {} is removed", code(name))));
}
