//! Changes to one node.

use elt_plan::{
    Bindings, Changed, Column, Dataset, Format, KeyedKind, Load, Node, NodeKind, Pipeline, Publish, RefreshMode, Rule,
    Selection, Text, Watermark, fingerprint,
};

use super::changes::{ChangeList, NodeVersion, code, names, resolved};
use super::{checks, steps};
use crate::explain::{Strategy, explain};
use crate::notation::{describe_retry, describe_slicing, word};

pub(super) fn changes(old: NodeVersion, new: NodeVersion) -> ChangeList {
    let (mut changes, (before, now)) = (ChangeList::default(), (old.1, new.1));
    // A publish has the columns and the schedule of its rule, so those changes are reported for the rule.
    if let (Some(before), Some(now)) = (before.publish(), now.publish()) {
        publish((old.0, before), (new.0, now), &mut changes);
        return changes;
    }
    columns(before, now, &mut changes);
    key(before, now, &mut changes);
    if before.rule().is_some() && now.rule().is_none() {
        changes.breaks("it is no longer a table");
    }
    let is_other_kind = changes.setting("its kind", before.kind_name(), now.kind_name());
    // A change between `l1` and `l2` does not affect a rule's rows.
    changes.rebuilds |= is_other_kind && before.rule().and(now.rule()).is_none();
    if let (Some(before), Some(now)) = (before.rule(), now.rule()) {
        rule((old, before), (new, now), &mut changes);
        strategy((old.1, before), (new.1, now), &mut changes);
    }
    if let (Some(before), Some(now)) = (before.dataset(), now.dataset()) {
        dataset((old, before), (new, now), &mut changes);
    }
    if let (Some(before), Some(now)) = (location_of(old), location_of(new))
        && before != now
    {
        changes.breaks(format!("it moves from {} to {}, and starts empty there", code(before), code(now)));
        changes.rebuilds = true;
    }
    checks::changes(old, new, &mut changes);
    changes.setting("`enabled`", before.schedule.enabled, now.schedule.enabled);
    changes.setting("`manual`", before.schedule.manual, now.schedule.manual);
    changes.setting(
        "its retrying",
        code(describe_retry(before.schedule.retry)),
        code(describe_retry(now.schedule.retry)),
    );
    changes.setting("`tags`", names(&before.schedule.tags), names(&now.schedule.tags));
    changes
}

fn location_of((pipeline, node): NodeVersion) -> Option<String> {
    let zone = match &node.kind {
        NodeKind::Stream(stream) => &stream.zone,
        NodeKind::External(_) | NodeKind::Publish(_) => return None,
        NodeKind::L1(_) | NodeKind::L2(_) => node.name_parts().0,
    };
    Some(folder(pipeline, &pipeline.zones.get(zone)?.place.location))
}

fn folder(pipeline: &Pipeline, location: &Text) -> String {
    resolved(pipeline, location).trim_start_matches("./").trim_end_matches('/').to_owned()
}

fn columns(before: &Node, now: &Node, changes: &mut ChangeList) {
    let typed = |column: &Column| code(column.declared_type());
    // A change to a stream's column is breaking only where it reaches a table.
    let serious = if now.rule().is_some() { ChangeList::breaks } else { ChangeList::note };
    for old in before.columns.iter().filter(|old| now.column(&old.name).is_none()) {
        serious(changes, format!("the column {} is removed", code(&old.name)));
    }
    for new in &now.columns {
        let name = code(&new.name);
        let Some(old) = before.column(&new.name) else {
            changes.note(format!("the column {name} is added, as {}", typed(new)));
            continue;
        };
        let retyped = format!("{name} is now {}, and was {}", typed(new), typed(old));
        let is_same_type = old.data_type.to_string() == new.data_type.to_string();
        if !is_same_type || new.nullable && !old.nullable {
            serious(changes, retyped);
        } else if old.nullable != new.nullable {
            changes.note(retyped);
        }
        changes.setting(&format!("the label of {name}"), names(&old.labels), names(&new.labels));
        // A type's text shows neither how its fields are read nor which of them may be null.
        let parts_differ = is_same_type
            && before.dataset().and(now.dataset()).is_some()
            && (&old.data_type, &old.fields) != (&new.data_type, &new.fields);
        let names_differ = (&old.from, &old.other_names) != (&new.from, &new.other_names);
        if parts_differ || names_differ || (old.optional, &old.format) != (new.optional, &new.format) {
            changes.note(format!("{name} is read differently"));
        }
    }
    let shared = |one: &Node, other: &Node| -> Vec<String> {
        one.columns.iter().map(|column| column.name.clone()).filter(|name| other.column(name).is_some()).collect()
    };
    if shared(before, now) != shared(now, before) {
        changes.note("its columns are in another order");
    }
}

fn key(before: &Node, now: &Node, changes: &mut ChangeList) {
    if before.rule().is_some() && !before.key.is_empty() && !now.is_unique_by(&before.key) {
        let instead = if now.key.is_empty() { String::new() } else { format!(": it is now {}", names(&now.key)) };
        changes.breaks(format!("the key {} no longer holds{instead}", names(&before.key)));
    } else {
        changes.setting("its key", names(&before.key), names(&now.key));
    }
}

fn rule((old, before): (NodeVersion, &Rule), (new, now): (NodeVersion, &Rule), changes: &mut ChangeList) {
    for name in now.params.iter().filter(|name| before.params.contains(name)) {
        let value = |(pipeline, _): NodeVersion| {
            pipeline.params.get(name).map(|param| (param.data_type.clone(), param.value.clone()))
        };
        if value(old) != value(new) {
            changes.note(format!("it uses the param {}, which changed", code(name)));
            changes.rebuilds = true;
        }
    }
    if let (Some(before), Some(now)) = (&before.slicing, &now.slicing) {
        changes.setting("`parallel`", before.parallel, now.parallel);
        changes.setting("`ignore_changes`", names(&before.ignore_changes), names(&now.ignore_changes));
    }
    if before.fingerprint == now.fingerprint {
        return;
    }
    changes.rebuilds = true;
    let slicing = |rule: &Rule| rule.slicing.as_ref().map(describe_slicing).map_or("none".to_owned(), code);
    changes.setting("its slicing", slicing(before), slicing(now));
    steps::changes((old, before), (new, now), changes);
    changes.setting("its limit on rejects", code(before.rejects), code(now.rejects));
    changes.setting("`partition by`", names(&before.partition_by), names(&now.partition_by));
    if changes.list.is_empty() {
        changes.note(if before.other_keys == now.other_keys {
            "its definition changed"
        } else {
            "other columns are unique in it"
        });
    }
    let retyped = new.1.columns.iter().any(|column| {
        old.1.column(&column.name).is_some_and(|earlier| earlier.data_type.to_arrow() != column.data_type.to_arrow())
    });
    let redactions = |rule: &Rule| fingerprint(&rule.sorted_redactions());
    match (before.keeps_history(), now.keeps_history()) {
        (true, true)
            if !retyped
                && before.history_key(&old.1.key) == now.history_key(&new.1.key)
                && redactions(before) == redactions(now) =>
        {
            let dropped = old.1.columns.iter().filter(|column| new.1.column(&column.name).is_none());
            let flags: Vec<String> = dropped.map(|column| format!("--discard-column {}", column.name)).collect();
            if flags.is_empty() {
                changes.note("it holds a past, so only its future rows change");
            } else {
                changes.breaks(format!("it would lose past values, so the next run needs `{}`", flags.join(" ")));
            }
        }
        (true, _) => changes.breaks("its past cannot be carried on, so the next run needs `--discard-history`"),
        (false, true)
            if now.keyed().is_some() && before.keyed().is_some_and(|keyed| keyed.kind == KeyedKind::History) =>
        {
            changes.breaks("its history would start again, so the next run needs `--discard-history`");
        }
        (false, _) => {}
    }
}

/// Reports an edit after which each change of an input makes the rule read all of them.
fn strategy((old, before): (&Node, &Rule), (new, now): (&Node, &Rule), changes: &mut ChangeList) {
    changes.setting("`refresh`", word(before.refresh), word(now.refresh));
    let reads_all = |rule: &Rule| rule.obstacle().is_some() || rule.refresh == RefreshMode::Full;
    if let (Some(old), Some(new)) = (explain(old), explain(new))
        && old.strategy != Strategy::Rebuild
        && !reads_all(before)
        && reads_all(now)
    {
        changes.note(format!("it loses its incremental strategy, {}: {}", code(old.heading()), new.reason));
    }
}

fn dataset((old, before): (NodeVersion, &Dataset), (new, now): (NodeVersion, &Dataset), changes: &mut ChangeList) {
    let [(_, taken), (setting, takes)] = [before, now].map(|dataset| dataset.selection.setting());
    let is_moved =
        changes.setting(&format!("its `{setting}`"), code(resolved(old.0, taken)), code(resolved(new.0, takes)));
    if let (Selection::Request { request: before }, Selection::Request { request: now }) =
        (&before.selection, &now.selection)
    {
        let [before, now] = [(before, old.1), (now, new.1)].map(|(request, node)| {
            [
                fingerprint(&request.params),
                fingerprint(&request.body),
                fingerprint(&(&request.paging, request.end_status)),
                fingerprint(&node.for_each()),
                fingerprint(&request.trusts_replies),
            ]
        });
        let settings = ["params", "body", "paginate", "for_each", "trust_replies"].into_iter().enumerate();
        settings
            .filter(|&(index, _)| before[index] != now[index])
            .for_each(|(_, name)| changes.note(format!("its `{name}` changed")));
    }
    if before.selection.runs_program() && now.selection.runs_program() {
        let [before, now] = [before, now].map(|dataset| serde_json::json!(dataset.selection));
        [("args", "args"), ("cursor", "cursor"), ("timeout_ms", "timeout")]
            .into_iter()
            .filter(|(field, _)| before[field] != now[field])
            .for_each(|(_, name)| changes.note(format!("its `{name}` changed")));
    }
    // A stream is read from the raw zone, wherever its batches came from.
    if let NodeKind::External(_) = new.1.kind {
        let location = |(pipeline, node): NodeVersion| {
            pipeline.sources.get(node.name_parts().0).map(|source| folder(pipeline, source.kind.address()))
        };
        let source_is_moved = location(old) != location(new);
        if source_is_moved {
            changes.note("its source is in another place");
        }
        changes.rebuilds |= is_moved || source_is_moved;
    }
    let member = |(pipeline, _): NodeVersion, dataset: &Dataset| match &dataset.format {
        Format::Zip { member, .. } => code(resolved(pipeline, member)),
        _ => "not set".to_owned(),
    };
    changes.rebuilds |= changes.setting("its `member`", member(old, before), member(new, now));
    let format = |(pipeline, _): NodeVersion, dataset: &Dataset| {
        let options = dataset.format.unpacked().resolve(Bindings { params: &pipeline.params, secret: &|_| None });
        options.map_or_else(|_| fingerprint(&dataset.format.unpacked()), |options| fingerprint(&options))
    };
    if format(old, before) != format(new, now) {
        changes.note("its `format` changed");
        changes.rebuilds = true;
    }
    let extra = |dataset: &Dataset| format!("{:?}", dataset.extra_columns).to_lowercase();
    changes.rebuilds |= changes.setting("`extra_columns`", extra(before), extra(now));
    changes.rebuilds |= changes.setting("its limit on rejects", code(before.rejects), code(now.rejects));
    let sample = |dataset: &Dataset| dataset.rejects.sample().map_or("not set".to_owned(), code);
    changes.rebuilds |= changes.setting("its `sample`", sample(before), sample(now));
    changes.rebuilds |= old.1.columns.iter().map(Column::as_read).ne(new.1.columns.iter().map(Column::as_read));
    if let (NodeKind::Stream(before), NodeKind::Stream(now)) = (&old.1.kind, &new.1.kind) {
        let load = |load: &Load| match load {
            Load::Files { changed: Changed::Add } => code("load files { changed = add }"),
            Load::Watermark(Watermark { deletes: true, .. }) => {
                code(format!("load {} {{ deletes = true }}", load.name()))
            }
            _ => code(format!("load {}", load.name())),
        };
        if before.load.name() == now.load.name() {
            changes.rebuilds |= changes.setting("it", load(&before.load), load(&now.load));
        } else {
            changes.breaks(format!(
                "{} cannot become {} once batches exist; declare a new stream",
                load(&before.load),
                load(&now.load)
            ));
        }
        if let (Load::Watermark(before), Load::Watermark(now)) = (&before.load, &now.load) {
            let start = |side: NodeVersion, watermark: &Watermark| optional(side.0, watermark.start.as_ref());
            changes.setting("its `start`", start(old, before), start(new, now));
            for (name, _) in [("window", before.window != now.window), ("lookback", before.lookback != now.lookback)]
                .into_iter()
                .filter(|(_, differs)| *differs)
            {
                changes.note(format!("its `{name}` changed"));
            }
        }
    }
}

fn optional(pipeline: &Pipeline, text: Option<&Text>) -> String {
    text.map_or("not set".to_owned(), |text| code(resolved(pipeline, text)))
}

fn publish((old, before): (&Pipeline, &Publish), (new, now): (&Pipeline, &Publish), changes: &mut ChangeList) {
    let (from, to) = (resolved(old, &before.target), resolved(new, &now.target));
    if from != to {
        changes.breaks(format!("it goes to {}, and {} is no longer kept up to date", code(to), code(from)));
    }
    changes.setting("its `after`", optional(old, before.after.as_ref()), optional(new, now.after.as_ref()));
    changes.setting("`escape_formulas`", before.escape_formulas, now.escape_formulas);
    let or_none = |value: Option<String>| value.map_or("not set".to_owned(), code);
    changes.setting("`creation_time`", or_none(before.creation_time.clone()), or_none(now.creation_time.clone()));
    let distribution = |publish: &Publish| or_none(publish.distribution.as_ref().map(ToString::to_string));
    changes.setting("`distribution`", distribution(before), distribution(now));
}

#[cfg(test)]
mod tests {
    use crate::{Plan, SourceFile, compile};

    const PROJECT: &str = "
        zone raw: raw { location = 'raw' }
        zone silver: trusted { location = 'silver' }
        source shop: files { location = 'data' }
        stream shop.orders -> raw {
          path = '*.json', format json, load full
          columns { buyer: struct { name: string } }
          rejects { limit = 1%, sample = 10 }
        }
        l1 silver.orders { from shop.orders }";

    fn plan(text: &str) -> Plan {
        compile(&[SourceFile::new("main.elt", text)]).plan.unwrap()
    }

    #[test]
    fn a_change_in_how_a_stream_is_read_reaches_its_readers() {
        for (old, new, reason) in [
            ("name: string", "name: string from 'full_name'", "`buyer` is read differently"),
            ("name: string", "name: string?", "`buyer` is read differently"),
            ("sample = 10", "sample = 20", "its `sample` is now `20`, and was `10`"),
        ] {
            let diff = plan(&PROJECT.replace(old, new)).diff(&plan(PROJECT));
            assert_eq!(diff.nodes[0].reason, reason);
            assert!(diff.nodes[1].rebuilds);
        }
    }
}
