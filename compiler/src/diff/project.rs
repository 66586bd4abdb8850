//! Changes outside the graph.

use std::collections::BTreeMap;

use super::{Change, Changes, code, names, resolved};
use crate::plan::model::{Pipeline, SourceKind, Zone};

pub(super) fn changes(old: &Pipeline, new: &Pipeline) -> Vec<Change> {
    let mut changes = Changes::default();
    each("zone", &old.zones, &new.zones, &mut changes, |name, before, now, changes| {
        changes.setting(
            &format!("the location of {name}"),
            code(resolved(old, &before.location)),
            code(resolved(new, &now.location)),
        );
        let tier = |zone: &Zone| format!("{:?}", zone.tier).to_lowercase();
        changes.setting(name, tier(before), tier(now));
        changes.setting(&format!("what {name} denies"), names(&before.deny), names(&now.deny));
    });
    each("source", &old.sources, &new.sources, &mut changes, |name, before, now, changes| {
        let (SourceKind::Files { location: before }, SourceKind::Files { location: now }) = (&before.kind, &now.kind);
        changes.setting(&format!("the location of {name}"), code(resolved(old, before)), code(resolved(new, now)));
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
    changes.setting("the ledger", code(resolved(old, &old.ledger)), code(resolved(new, &new.ledger)));
    changes.list
}

fn each<T>(
    noun: &str,
    old: &BTreeMap<String, T>,
    new: &BTreeMap<String, T>,
    changes: &mut Changes,
    compare: impl Fn(&str, &T, &T, &mut Changes),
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
