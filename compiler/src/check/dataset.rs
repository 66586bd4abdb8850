//! Streams and externals.

use elt_grammar::internal::{Block, Name, NodeName, StatementKind};
use elt_plan::{
    Dataset, ExtraColumns, FileFormat, Format, Node, NodeKind, Selection, SourceKind, StorageLocation, Stream, Tier,
    path_segments, table_parts,
};

use super::columns::check_declared_columns;
use super::for_each::check_for_each;
use super::format::{FormatOwner, check_format};
use super::freshness::check_freshness;
use super::labels::check_landed_labels;
use super::load::check_load;
use super::names::declare_node;
use super::program::{check_command, check_connector_stream};
use super::project::check_zone_tier;
use super::request::check_request;
use super::run_settings::{check_rejects, check_schedule};
use super::stream_rules::stream_rules;
use crate::checker::{BlockRules, CheckedBlock, Checker};
use crate::diagnostic::{Code, Problem};

/// Checks a stream, or an external if there is no `zone`. Returns `None` if it has any error.
pub(super) fn check_dataset(
    checker: &mut Checker,
    name: &NodeName,
    zone: Option<&Name>,
    block: &Block,
    doc: Option<String>,
) -> Option<Node> {
    let before = checker.errors;
    let declared = declare_node(checker, name);
    if let Some(zone) = zone {
        check_zone_tier(checker, zone, Tier::Raw, "a stream");
    }
    let source = source_of(checker, name, block, zone.is_none())?;
    let rules = stream_rules(source.name());
    let unscheduled: Vec<_> =
        rules.statements.iter().copied().filter(|word| !["load", "retry", "expect"].contains(word)).collect();
    let retained = [rules.settings, &["retain"]].concat();
    let rules = match zone {
        Some(_) => BlockRules { settings: &retained, ..rules },
        None => BlockRules { owner: "an external", statements: &unscheduled, ..rules },
    };
    let body =
        CheckedBlock { defaults: checker.defaults.get(&name.parent.value).copied(), ..checker.body(block, &rules) };
    let format = match source {
        SourceKind::Files(_) => {
            check_format(checker, body, name, zone.map_or(FormatOwner::External, |_| FormatOwner::Stream))
        }
        SourceKind::Rest(_) | SourceKind::Command(_) => check_format(checker, body, name, FormatOwner::Api),
        SourceKind::Singer(_) | SourceKind::Airbyte(_) => Some(Format::Jsonl(FileFormat::default())),
        SourceKind::Database(_) | SourceKind::Kusto { .. } => Some(Format::Parquet),
    };
    let choices = [("ignore", ExtraColumns::Ignore), ("fail", ExtraColumns::Fail)];
    let extra_columns = checker.choice(body.get("extra_columns"), &choices).unwrap_or(ExtraColumns::Ignore);
    let (rejects, schedule) = (check_rejects(checker, body), check_schedule(checker, body));

    let (written, complete) =
        match checker.required(body.statement("columns"), body, name.span, "columns { id: int64, … }") {
            Some(StatementKind::Columns { columns, complete }) => (columns.as_slice(), *complete),
            _ => (&[][..], false),
        };
    if written.is_empty() && complete {
        checker
            .report(Problem::new(Code::Missing, name.span, "`columns` is empty").help("declare at least one column"));
    }
    let columns = check_declared_columns(checker, written, format.as_ref());
    zone.inspect(|zone| check_landed_labels(checker, &zone.value, written));
    let key = match body.statement("key") {
        Some(StatementKind::Key(names)) if complete => {
            checker.column_names(names, &written.iter().map(|column| column.name.value.as_str()).collect::<Vec<_>>())
        }
        _ => Vec::new(),
    };
    let typed = Some(columns.as_slice()).filter(|typed| complete && typed.len() == written.len());
    let load = zone.and_then(|_| check_load(checker, body, name, &source, typed));
    let freshness = zone.map(|_| check_freshness(checker, body, typed)).unwrap_or_default();
    let retain = body.get("retain").and_then(|length| checker.duration(length));
    let selection = match source {
        SourceKind::Files(_) => check_path(checker, body, name),
        SourceKind::Rest(_) => check_request(checker, body, name, load.as_ref(), &columns),
        SourceKind::Command(_) => Some(check_command(checker, body, name, load.as_ref(), &columns)),
        SourceKind::Singer(_) | SourceKind::Airbyte(_) => check_connector_stream(checker, body, name),
        SourceKind::Database(_) | SourceKind::Kusto { .. } => check_table_or_query(checker, body, name),
    };

    let for_each = body.get("for_each").filter(|_| matches!(source, SourceKind::Rest(_)));
    let for_each = for_each.and_then(|column| check_for_each(checker, column, name));

    let dataset = Dataset { selection: selection?, format: format?, extra_columns, rejects };
    let kind = match zone {
        Some(zone) => {
            NodeKind::Stream(Stream { zone: zone.value.clone(), load: load?, for_each, freshness, retain, dataset })
        }
        None => NodeKind::External(dataset),
    };
    let is_valid = declared.is_some() && complete && body.is_understood && checker.errors == before;
    is_valid.then(|| Node { name: name.full(), doc, kind, columns, key, schedule })
}

/// If the source is unknown but the block looks like that of a `files` source, it is checked as one.
fn source_of(checker: &mut Checker, node: &NodeName, block: &Block, is_external: bool) -> Option<SourceKind> {
    let Name { value: name, span } = &node.parent;
    let problem = match checker.pipeline.sources.get(name).map(|source| &source.kind) {
        Some(SourceKind::Rest(_)) if is_external => {
            Problem::new(Code::Misplaced, node.span, "an API cannot be read in place")
                .help(format!("land it: `stream {} -> RAW_ZONE {{ load full … }}`", node.full()))
        }
        Some(kind) if is_external && kind.executable().is_some() => {
            Problem::new(Code::Misplaced, node.span, "a program's output cannot be read in place")
                .help(format!("land it: `stream {} -> RAW_ZONE {{ load full … }}`", node.full()))
        }
        Some(kind) => return Some(kind.clone()),
        None if checker.broken.contains(name) => return None,
        None => {
            Problem::unknown(Code::UnknownName, *span, "source", name, &Vec::from_iter(checker.pipeline.sources.keys()))
        }
    };
    let has = |word: &str| block.statements.iter().any(|statement| statement.keyword.value == word);
    let is_of_api = has("paginate")
        || block.settings.iter().any(|setting| ["params", "body", "for_each"].contains(&&*setting.name.value));
    let looks_like_files = has("format") && !is_of_api && !checker.pipeline.sources.contains_key(name);
    checker.refuse(problem).or(looks_like_files.then(|| SourceKind::Files(StorageLocation::local("."))))
}

fn check_path(checker: &mut Checker, body: CheckedBlock, owner: &NodeName) -> Option<Selection> {
    let path = checker.required(body.get("path"), body, owner.span, "path = 'orders/*.csv'")?;
    Some(Selection::Files { path: checker.checked_text("path", path, |path| path_segments(path).map(drop))? })
}

fn check_table_or_query(checker: &mut Checker, body: CheckedBlock, owner: &NodeName) -> Option<Selection> {
    // If the stream sets `table` or `query`, both defaults of its source are ignored.
    let own = CheckedBlock { defaults: None, ..body };
    let chosen = if own.get("table").or(own.get("query")).is_some() { own } else { body };
    match (chosen.get("table"), chosen.get("query")) {
        (Some(_), Some(query)) => checker
            .refuse(Problem::new(Code::Duplicate, query.span, "`table` and `query` are both given").help("keep one")),
        (None, Some(query)) => Some(Selection::Query { query: checker.text(query)? }),
        (table, None) => {
            let table = checker.required(table, body, owner.span, "table = 'sales.orders'` or `query = 'select …'")?;
            Some(Selection::Table { table: checker.checked_text("table", table, table_parts)? })
        }
    }
}
