//! What the docs page says about each part of the plan. It reads no secret, and shows only paths that the project states.

use std::path::Path;

use elt_compiler::internal::{
    DatasetName, Naming, describe_assertion, describe_freshness, describe_slicing, describe_step, explain,
};
use elt_plan::{Column, Load, Node, NodeKind, Origin, Pipeline, Rejects, Selection, SourceKind, Step, Text, Tier};
use serde::Serialize;
use serde_json::{Value, json};

use super::layout::{Band, Position};

/// A box in the graph: a source, or a node of the plan.
#[derive(Serialize)]
pub(super) struct Described {
    pub(super) name: String,
    kind: &'static str,
    /// The second line in its box.
    caption: String,
    doc: Option<String>,
    pub(super) inputs: Vec<String>,
    columns: Vec<Value>,
    /// The inputs' columns that filter, join or group its rows.
    pickers: Vec<String>,
    facts: Vec<(&'static str, String)>,
    sql: Option<String>,
    steps: Vec<String>,
    pub(super) band: Band,
    #[serde(flatten)]
    pub(super) position: Position,
}

/// The sources and the nodes, each after its inputs.
pub(super) fn nodes(pipeline: &Pipeline) -> Vec<Described> {
    let naming = Naming { pipeline, directory: Path::new(""), variable: &|_| None };
    let sources = pipeline.sources.iter().map(|(name, source)| {
        let secret = if let Text::Secret { secret } = source.kind.address() { Some(secret.clone()) } else { None };
        Described {
            name: name.clone(),
            kind: "source",
            caption: source.kind.name().to_owned(),
            doc: source.doc.clone(),
            inputs: Vec::new(),
            columns: Vec::new(),
            pickers: Vec::new(),
            facts: present_facts([("Kind", Some(source.kind.name().to_owned())), ("Address in the secret", secret)]),
            sql: None,
            steps: Vec::new(),
            band: Band::Sources,
            position: Position::default(),
        }
    });
    sources.chain(pipeline.nodes.iter().map(|node| describe(naming, node))).collect()
}

/// The zones and sinks.
pub(super) fn places(pipeline: &Pipeline) -> Vec<Value> {
    let zones = pipeline.zones.iter().map(|(name, zone)| (name, band(zone.tier), &zone.deny, &zone.doc));
    let sinks = pipeline.sinks.iter().map(|(name, sink)| (name, Band::Sinks, &sink.deny, &sink.doc));
    let place = |(name, band, deny, doc)| json!({ "name": name, "band": band, "deny": deny, "doc": doc });
    zones.chain(sinks).map(place).collect()
}

fn band(tier: Tier) -> Band {
    match tier {
        Tier::Raw => Band::Raw,
        Tier::Trusted => Band::Trusted,
        Tier::Curated => Band::Curated,
    }
}

fn describe(naming: Naming, node: &Node) -> Described {
    let strategy = || explain(node).map(|explanation| explanation.strategy.to_string()).unwrap_or_default();
    let (band, caption) = match &node.kind {
        NodeKind::Stream(stream) => (Band::Raw, format!("load {}", stream.load.name())),
        NodeKind::External(_) => (Band::Raw, "read in place".to_owned()),
        NodeKind::L1(_) => (Band::Trusted, strategy()),
        NodeKind::L2(_) => (Band::Curated, strategy()),
        NodeKind::Publish(publish) => (Band::Sinks, safe_to_show(naming, &publish.target)),
    };
    let source = node.dataset().map(|_| node.name_parts().0.to_owned());
    let steps = node.rule().map_or(&[][..], |rule| &rule.steps);
    let sql = match (steps.first(), node.dataset().map(|dataset| &dataset.selection)) {
        (Some(Step::Sql(step)), _) => Some(step.query.clone()),
        (_, Some(Selection::Query { query })) => naming.plain(query),
        _ => None,
    };
    let slicing = node.rule().and_then(|rule| rule.slicing.as_ref()).map(describe_slicing);
    let steps = steps.iter().filter(|step| !matches!(step, Step::Sql(_))).map(describe_step).chain(slicing);
    let steps = steps.chain(node.assertions().iter().map(describe_assertion));
    Described {
        name: node.name.clone(),
        kind: node.kind_name(),
        caption,
        doc: node.doc.clone(),
        inputs: source.into_iter().chain(node.dependencies().into_iter().cloned()).collect(),
        columns: columns(node),
        pickers: node.rule().map(|rule| rule.lineage.rows.clone()).unwrap_or_default(),
        facts: facts(naming, node),
        sql,
        steps: steps.collect(),
        band,
        position: Position::default(),
    }
}

fn columns(node: &Node) -> Vec<Value> {
    let origins = node.rule().map(|rule| &rule.lineage);
    let declared = node.columns.iter().map(|column| {
        let copied = node.publish().map(|publish| vec![format!("{}.{}", publish.rule, column.name)]);
        json!({
            "name": column.name,
            "type": column.declared_type(),
            "doc": column.doc,
            "labels": column.labels,
            "inSource": names_in_source(column, ""),
            "isKey": node.key.contains(&column.name),
            "direct": copied.or_else(|| origins?.direct.get(&column.name).cloned()).unwrap_or_default(),
            "indirect": origins.and_then(|origins| origins.indirect.get(&column.name).cloned()).unwrap_or_default(),
        })
    });
    let each = node.for_each().map(|each| {
        json!({
            "name": "_each",
            "type": each.data_type.to_string(),
            "doc": "The value that the row was requested for.",
            "labels": each.labels,
            "inSource": [],
            "isKey": false,
            "direct": [format!("{}.{}", each.node, each.column)],
            "indirect": [],
        })
    });
    declared.chain(each).collect()
}

/// What the source calls a column and the fields of its struct, where that is not their own name. `field` is the path
/// from the node's column to this one.
fn names_in_source(column: &Column, field: &str) -> Vec<Value> {
    let position = if let Some(Origin::Position(position)) = column.from { Some(position) } else { None };
    let names = Vec::from_iter(column.field_names());
    let own =
        (names != [column.name.as_str()]).then(|| json!({ "field": field, "position": position, "names": names }));
    let nested = column.fields.iter().flat_map(|inner| names_in_source(inner, &format!("{field}.{}", inner.name)));
    own.into_iter().chain(nested).collect()
}

fn facts(naming: Naming, node: &Node) -> Vec<(&'static str, String)> {
    let (rule, schedule) = (node.rule(), &node.schedule);
    let list = |names: &[String]| Some(names.join(", ")).filter(|list| !list.is_empty());
    let stream = if let NodeKind::Stream(stream) = &node.kind { Some(stream) } else { None };
    let freshness = Vec::from_iter(stream.into_iter().flat_map(|stream| &stream.freshness).map(describe_freshness));
    let load = stream.map(|stream| match &stream.load {
        Load::Full => "full: each batch is a whole extract".to_owned(),
        Load::Files { .. } => "files: each new or changed file is a batch".to_owned(),
        Load::Watermark(watermark) => format!("watermark: each range of {} is a batch", watermark.column),
        Load::State => "state: what the connector sends after its last state is a batch".to_owned(),
        Load::Changes => "changes: a copy of the table, and then each change in the server's log".to_owned(),
    });
    let is_files = matches!(
        naming.pipeline.sources.get(node.name_parts().0).map(|source| &source.kind),
        Some(SourceKind::Files(_))
    );
    // A name in the catalogue has no credentials in it.
    let read = node
        .dataset()
        .filter(|dataset| !matches!(dataset.selection, Selection::Query { .. } | Selection::Command { .. }))
        .map(|dataset| {
            naming
                .origin(node)
                .filter(|_| !is_files)
                .map_or_else(|| safe_to_show(naming, dataset.selection.setting().1), full_name)
        });
    let rejects = rule.map(|rule| rule.rejects).or(node.dataset().map(|dataset| dataset.rejects));
    let runs = [(!schedule.enabled, "never: it is disabled"), (schedule.manual, "only when it is selected")];
    present_facts([
        ("Strategy", explain(node).map(|own| format!("{}: {}", own.heading(), own.reason)).or(load)),
        ("Key", list(&node.key)),
        ("Partitioned by", rule.and_then(|rule| list(&rule.partition_by))),
        ("Reads", read),
        ("Freshness", list(&freshness)),
        (if node.is_stored() { "Stored in" } else { "Written to" }, {
            naming.home(node).filter(|_| !matches!(node.kind, NodeKind::External(_))).map(full_name)
        }),
        (
            "Rejects allowed",
            rejects.filter(|limit| *limit != Rejects::Count { limit: 0 }).map(|limit| limit.to_string()),
        ),
        ("Runs", runs.iter().find(|(holds, _)| *holds).map(|(_, when)| (*when).to_owned())),
        ("Tags", list(&schedule.tags)),
    ])
}

fn present_facts(facts: impl IntoIterator<Item = (&'static str, Option<String>)>) -> Vec<(&'static str, String)> {
    facts.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

fn full_name(DatasetName { namespace, name }: DatasetName) -> String {
    if namespace == "file" { name } else { format!("{namespace}/{}", name.trim_start_matches('/')) }
}

/// A table's name or a path, without any query string.
fn safe_to_show(naming: Naming, text: &Text) -> String {
    elt_plan::without_credentials(&match text {
        Text::Template(template) => naming.plain(text).unwrap_or_else(|| template.clone()),
        Text::Secret { secret } => format!("secret('{secret}')"),
    })
}
