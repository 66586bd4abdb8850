//! The `load` statement.

use elt_grammar::internal::{Name, NodeName, StatementKind, Value, ValueKind};
use elt_plan::{Changed, Column, DatabaseKind, Load, MICROSECONDS_PER_DAY, SourceKind, Text, Type, Watermark};

use crate::checker::{BlockRules, CheckedBlock, Checker};
use crate::diagnostic::{Code, Problem};
use crate::scalar::read_value;

/// `columns` is `None` if some have errors.
pub(super) fn check_load(
    checker: &mut Checker,
    body: CheckedBlock,
    owner: &NodeName,
    source: &SourceKind,
    columns: Option<&[Column]>,
) -> Option<Load> {
    let (kinds, example): (&[&str], _) = match source {
        SourceKind::Files(_) => (&["full", "files"], "load full` or `load files"),
        SourceKind::Database(database) if matches!(database.kind, DatabaseKind::Postgres | DatabaseKind::Mysql) => {
            (&["full", "watermark", "changes"], "load full`, `load watermark COLUMN` or `load changes")
        }
        SourceKind::Singer(_) | SourceKind::Airbyte(_) => (&["full", "state"], "load full` or `load state"),
        _ => (&["full", "watermark"], "load full` or `load watermark COLUMN"),
    };
    let statement = checker.required(body.statement("load"), body, owner.span, example)?;
    let StatementKind::Load { kind, column, options } = statement else { return None };
    let problem = match (kind.value.as_str(), column) {
        ("changes", _) if matches!(source, SourceKind::Database(_)) && !kinds.contains(&"changes") => {
            Problem::new(Code::Misplaced, kind.span, "`load changes` reads the log of a `postgres` or `mysql` source")
                .help("write `load watermark COLUMN { deletes = true }`, with a `key`")
        }
        (word @ ("files" | "watermark" | "changes" | "state"), _) if !kinds.contains(&word) => {
            Problem::new(Code::Misplaced, kind.span, format!("a `{}` source has no `load {word}`", source.name()))
                .help(format!("write `{example}`"))
        }
        ("state", Some(column)) => Problem::new(Code::Syntax, column.span, "`load state` takes no column")
            .help(format!("to choose the connector's cursor, write `load state {{ cursor = '{}' }}`", column.value)),
        ("state", None) => {
            checker.body(options, &BlockRules::settings("`load state`", &["cursor"]));
            return Some(Load::State);
        }
        ("full" | "files" | "changes", Some(column)) => {
            Problem::new(Code::Syntax, column.span, format!("`load {}` takes no column", kind.value))
        }
        ("full", None) => {
            checker.body(options, &BlockRules::settings("`load full`", &[]));
            return Some(Load::Full);
        }
        ("files", None) => {
            let options = checker.body(options, &BlockRules::settings("`load files`", &["changed"]));
            let changed =
                checker.choice(options.get("changed"), &[("replace", Changed::Replace), ("add", Changed::Add)]);
            return Some(Load::Files { changed: changed.unwrap_or(Changed::Replace) });
        }
        ("changes", None) => {
            checker.body(options, &BlockRules::settings("`load changes`", &[]));
            let Some(query) = body.get("query").filter(|_| !has_own_table(body)) else { return Some(Load::Changes) };
            Problem::new(Code::Misplaced, query.span, "the log has the changes of tables, and not of a query")
                .help("write `table = 'sales.orders'`, and move the query into a rule")
        }
        ("watermark", Some(column)) => {
            let settings = BlockRules::settings("`load watermark`", &["start", "window", "lookback", "deletes"]);
            let options = checker.body(options, &settings);
            let deletes = check_deletes(checker, options, body, source);
            return check_watermark(checker, column, options, columns, deletes).map(Load::Watermark);
        }
        ("watermark", None) => Problem::new(Code::Missing, kind.span, "`load watermark` needs a column")
            .help("name the one that grows with each change, as in `load watermark updated_at`"),
        (other, _) => Problem::unknown(Code::UnknownName, kind.span, "kind of load", other, kinds),
    };
    checker.refuse(problem)
}

/// A stream's own `table` overrides a `query` among the defaults of its source.
fn has_own_table(body: CheckedBlock) -> bool {
    CheckedBlock { defaults: None, ..body }.get("table").is_some()
}

fn check_deletes(checker: &mut Checker, options: CheckedBlock, stream: CheckedBlock, source: &SourceKind) -> bool {
    let setting = options.get("deletes");
    let (Some(true), Some(Value { span, .. })) = (checker.flag(setting), setting) else { return false };
    if !matches!(source, SourceKind::Database(_)) {
        let message = format!("a `{}` source cannot list its keys, which `deletes` needs", source.name());
        checker.report(Problem::new(Code::Misplaced, *span, message).help("remove it, or use `load full`"));
    } else if stream.statement("key").is_none() {
        let problem = Problem::new(Code::Missing, *span, "`deletes` compares keys, and this stream has no `key`");
        checker.report(problem.help("name the columns that identify a row, as in `key order_id`"));
    }
    true
}

fn check_watermark(
    checker: &mut Checker,
    name: &Name,
    options: CheckedBlock,
    columns: Option<&[Column]>,
    deletes: bool,
) -> Option<Watermark> {
    let column = checker.names_among([name], columns?).pop()?;
    let data_type = &columns?.iter().find(|own| own.name == column)?.data_type;
    if !data_type.is_time() && !data_type.is_integer() {
        let problem = Problem::new(Code::InvalidType, name.span, format!("a watermark cannot be a {data_type}"));
        return checker.refuse(problem.help(match data_type {
            Type::Binary => "declare SQL Server's `rowversion` as `int64`; for other bytes, use `load full`",
            _ => "choose a timestamp, a date or an integer, or use `load full`",
        }));
    }
    let start = options.get("start").and_then(|start| check_watermark_start(checker, start, data_type));
    let lookback = options.get("lookback").and_then(|lookback| check_watermark_length(checker, lookback, data_type));
    let window = options.get("window").and_then(|window| match check_watermark_length(checker, window, data_type)? {
        0 => checker.expected(window, "a window above zero"),
        length if *data_type == Type::Date && length % MICROSECONDS_PER_DAY != 0 => {
            checker.expected(window, "whole days, since the column is a date")
        }
        length => Some(length),
    });
    Some(Watermark { column, start, window, lookback: lookback.unwrap_or(0), deletes })
}

fn check_watermark_start(checker: &mut Checker, start: &Value, data_type: &Type) -> Option<Text> {
    let check = |text: &str| read_value(text, data_type).map_err(|cause| format!("is wrong: {cause}"));
    match &start.value {
        ValueKind::Number(digits) if data_type.is_integer() => {
            checker.checked_text("start", &Value { value: ValueKind::String(digits.clone()), span: start.span }, check)
        }
        _ => checker.checked_text("start", start, check),
    }
}

fn check_watermark_length(checker: &mut Checker, value: &Value, data_type: &Type) -> Option<i64> {
    match data_type.is_integer() {
        true => checker.count(Some(value), 0).map(|count| count.try_into().unwrap_or(i64::MAX)),
        false => checker.duration(value),
    }
}
