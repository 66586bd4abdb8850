//! Infers a stream for each table of a database, or each stream of a connector.

use std::collections::HashSet;

use elt_compiler::{Plan, SourceFile};
use elt_io::base::{Cause, ErrorKind, Result};
use elt_io::connect::database::{Connection, ConnectionMode, Connector, Dialect};
use elt_io::connect::source;
use elt_plan::{Database, Pipeline, SourceKind, Tier, is_plain_name, nearest};

use super::connector;
use super::quoting::{identifier, setting_literal, unused_name};
use crate::exec::environment::Environment;
use crate::exec::workspace::Workspace;

/// How many of a database's tables are named when none matches the pattern.
const MAX_EXAMPLES: usize = 5;

#[derive(Debug, thiserror::Error)]
enum InferTablesError {
    #[error("the project has no source `{name}`{}", .similar.iter().map(|name| format!("; did you mean `{name}`?")).collect::<String>())]
    UnknownSource { name: String, similar: Option<String> },
    #[error("`{name}` is a `{kind}` source, whose tables cannot be listed; save a sample, and pass that file alone")]
    NotADatabase { name: String, kind: String },
    #[error("`{pattern}` is not a valid pattern: {cause}")]
    InvalidPattern { pattern: String, cause: globset::ErrorKind },
    #[error("no table of `{name}` matches `{pattern}`; it shows none to this user")]
    NoTables { name: String, pattern: String },
    #[error("no table of `{name}` matches `{pattern}`; it has `{}`", .examples.join("`, `"))]
    NoMatch { name: String, pattern: String, examples: Vec<String> },
}

impl Cause for InferTablesError {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::UnknownSource { .. } | Self::NotADatabase { .. } | Self::InvalidPattern { .. } => ErrorKind::Usage,
            Self::NoTables { .. } | Self::NoMatch { .. } => ErrorKind::Failure,
        }
    }
}

/// Returns the text of a `stream` for each table and view of `source` that matches `pattern`. A pattern that has a dot
/// is matched against `schema.table`. This function blocks, so an async caller must run it on another thread.
pub fn infer_tables(plan: &Plan, environment: &Environment, source: &str, pattern: &str) -> Result<String> {
    let pipeline = plan.pipeline();
    let glob = globset::GlobBuilder::new(pattern).case_insensitive(true).backslash_escape(false).build();
    let glob = glob
        .map_err(|error| InferTablesError::InvalidPattern { pattern: pattern.to_owned(), cause: error.kind().clone() })?
        .compile_matcher();
    let zone = pipeline.zones.iter().find(|(_, zone)| zone.tier == Tier::Raw).map_or("bronze", |(name, _)| name);
    let workspace = Workspace::new(plan, environment)?;
    if let Some(SourceKind::Singer(_) | SourceKind::Airbyte(_)) = pipeline.sources.get(source).map(|own| &own.kind) {
        return workspace.block_on(async { connector_streams(&workspace, source, zone, &glob) });
    }
    let database = database_of(pipeline, source)?;
    workspace.block_on(async {
        let mut connection = Connector::new(&workspace.settings, &format!("`{source}`"), database, &workspace.cancel)?
            .connect(ConnectionMode::Reading)?;
        let (all, dialect) = (connection.tables()?, connection.dialect());
        let matches = |(schema, table, is_in_default_schema): &&(String, String, bool)| match pattern.contains('.') {
            true => glob.is_match(format!("{schema}.{table}")),
            false => glob.is_match(table) && (*is_in_default_schema || !dialect.is_mysql()),
        };
        let tables: Vec<_> = all.iter().filter(matches).collect();
        tracing::info!(source, tables = all.len(), matching = tables.len(), "listed the tables");
        if tables.is_empty() {
            let (name, pattern) = (source.to_owned(), pattern.to_owned());
            if all.is_empty() {
                return Err(InferTablesError::NoTables { name, pattern }.into());
            }
            let examples =
                all.iter().take(MAX_EXAMPLES).map(|(schema, table, _)| format!("{schema}.{table}")).collect();
            return Err(InferTablesError::NoMatch { name, pattern, examples }.into());
        }
        let (mut taken, mut text) = (HashSet::new(), String::new());
        for (schema, table, is_in_default_schema) in &tables {
            let is_name_repeated = tables.iter().filter(|other| other.1 == *table).count() > 1;
            let base = stream_name(&if is_name_repeated { format!("{schema}_{table}") } else { table.clone() });
            let name = unused_name(&base, |name| taken.contains(&name.to_lowercase()));
            taken.insert(name.to_lowercase());
            let parts = if *is_in_default_schema { vec![table.clone()] } else { vec![schema.clone(), table.clone()] };
            let body = stream_body(&mut *connection, schema, &parts)
                .map_err(|error| error.map(|cause| format!("cannot describe `{schema}.{table}`: {cause}")))?;
            text += &declaration(source, &name, zone, &body);
        }
        Ok(elt_compiler::format(&SourceFile::new("", &text)).unwrap_or(text))
    })
}

fn connector_streams(workspace: &Workspace, name: &str, zone: &str, glob: &globset::GlobMatcher) -> Result<String> {
    let all = source::Connector::new(&workspace.catalog, name, &workspace.cancel)?.discover()?;
    let (mut taken, mut text) = (HashSet::new(), String::new());
    for stream in all.iter().filter(|stream| glob.is_match(&stream.id) || glob.is_match(&stream.name)) {
        let is_name_repeated = all.iter().filter(|other| other.name == stream.name).count() > 1;
        let base = identifier(if is_name_repeated { &stream.id } else { &stream.name }, "stream");
        let own = unused_name(&stream_name(&base), |own| taken.contains(own));
        text += &declaration(name, &own, zone, &connector::stream_body(stream, &own));
        taken.insert(own);
    }
    let (name, pattern) = (name.to_owned(), glob.glob().to_string());
    if all.is_empty() {
        return Err(InferTablesError::NoTables { name, pattern }.into());
    } else if text.is_empty() {
        let examples = all.iter().take(MAX_EXAMPLES).map(|stream| stream.id.clone()).collect();
        return Err(InferTablesError::NoMatch { name, pattern, examples }.into());
    }
    Ok(elt_compiler::format(&SourceFile::new("", &text)).unwrap_or(text))
}

fn declaration(source: &str, name: &str, zone: &str, body: &str) -> String {
    let [source, name, zone] = [source, name, zone].map(quoted_if_needed);
    format!("stream {source}.{name} -> {zone} {{\n{body}}}\n\n")
}

fn database_of<'a>(pipeline: &'a Pipeline, source: &str) -> Result<&'a Database> {
    match pipeline.sources.get(source).map(|source| &source.kind) {
        Some(SourceKind::Database(database)) => Ok(database),
        Some(other) => {
            Err(InferTablesError::NotADatabase { name: source.to_owned(), kind: other.name().to_owned() }.into())
        }
        None => {
            let similar = nearest(source, pipeline.sources.keys().map(String::as_str)).map(str::to_owned);
            Err(InferTablesError::UnknownSource { name: source.to_owned(), similar }.into())
        }
    }
}

fn stream_body(connection: &mut dyn Connection, schema: &str, parts: &[String]) -> Result<String> {
    let dialect = connection.dialect();
    let query =
        format!("select * from {}", Vec::from_iter(parts.iter().map(|part| dialect.exact_name(part))).join("."));
    let fields = connection.describe(&query)?;
    let constraints = connection.constraints(schema, &parts[parts.len() - 1])?;
    let (mut key, mut columns, mut taken) = (Vec::new(), String::new(), HashSet::new());
    for (position, field) in (1..).zip(&fields) {
        // A column's name cannot contain a line end, or be the name of a hidden column.
        let is_usable = !field.name.is_empty()
            && !field.name.contains(['\n', '\r'])
            && !["_file", "_batch", "_loaded_at"].contains(&&*field.name);
        let (name, from) = match is_usable && !field.name.starts_with("elt ") && taken.insert(&field.name) {
            true => (quoted_if_needed(&field.name), String::new()),
            false => (format!("column_{position}"), format!(" from {position}")),
        };
        let constraint = constraints.iter().find(|constraint| constraint.column == field.name);
        key.extend(constraint.and_then(|constraint| constraint.key_place).map(|place| (place, name.clone())));
        let data_type = field.data_type.to_string().replace('>', "?>");
        let mark = if constraint.is_none_or(|constraint| constraint.nullable) { "?" } else { "" };
        let remark = field.foreign_type.as_ref().map(|own| format!(" -- {}", own.replace(['"', '\n', '\r'], "")));
        columns += &format!("{name}: {data_type}{mark}{from}{}\n", remark.unwrap_or_default());
    }
    key.sort();
    let key = key
        .into_iter()
        .map(|(_, name)| name)
        .reduce(|all, name| format!("{all}, {name}"))
        .map(|names| format!("key {names}\n"));
    let part =
        |part: &String| if part.contains(['.', '"', '[', '`']) { Dialect::Postgres.name(part) } else { part.clone() };
    let selection = match parts.iter().all(|part| dialect.stored_name(part) == *part) {
        true => format!("table = {}", setting_literal(&parts.iter().map(part).collect::<Vec<_>>().join("."))),
        // In Snowflake, `table` cannot name a table whose name is in lower case.
        false => format!("query = {}", setting_literal(&query)),
    };
    Ok(format!("{selection}\nload full\n{}columns {{\n{columns}}}\n", key.unwrap_or_default()))
}

/// The valid stream name that is closest to a table's name.
fn stream_name(name: &str) -> String {
    let safe: String = name.chars().take(30).map(|one| if one.is_alphanumeric() { one } else { '_' }).collect();
    [name.to_owned(), safe.trim_start_matches('_').to_owned()]
        .into_iter()
        .find(|name| is_plain_name(name))
        .unwrap_or("table".to_owned())
}

fn quoted_if_needed(name: &str) -> String {
    let is_word = name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && name.chars().all(|one| one.is_ascii_alphanumeric() || one == '_');
    if is_word { name.to_owned() } else { Dialect::Postgres.name(name) }
}
