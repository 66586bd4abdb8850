//! The `format` statement.

use std::collections::BTreeMap;

use elt_grammar::internal::{self as syntax, Block, Name, NodeName, Spanned, StatementKind, Value, ValueKind};
use elt_plan::{
    CsvFormat, CsvOptions, FileFormat, FileKind, FileOptions, Format, FormatError, HiveSerde, OptionError, Text,
    check_separators, member_segments,
};

use crate::checker::{BlockRules, CheckedBlock, Checker, struct_fields};
use crate::diagnostic::{Code, Problem};

const FORMATS: &[&str] = &[
    "csv", "json", "jsonl", "xml", "fixed", "xlsx", "xlsm", "xlsb", "xls", "ods", "excel", "parquet", "orc", "avro",
    "arrow", "feather", "rcfile", "delta",
];

/// The options of every format that holds values as text.
const NOTATION_OPTIONS: &[&str] = &["decimal", "thousands", "date_format", "timestamp_format", "nulls"];

/// The kind of declaration that has the `format` statement.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FormatOwner {
    Stream,
    External,
    Api,
}

pub(super) fn check_format(
    checker: &mut Checker,
    body: CheckedBlock,
    owner: &NodeName,
    reader: FormatOwner,
) -> Option<Format> {
    let format = check_statement(checker, body, owner, reader);
    let Some(member) = body.get("member") else { return format };
    if let Some(Format::Delta) = format {
        let problem = Problem::new(Code::Misplaced, member.span, "a Delta table cannot be read from a zip archive");
        return checker.refuse(problem.help("unpack it, and remove `member`"));
    }
    let member = checker.checked_text("member", member, |member| member_segments(member).map(drop));
    Some(Format::Zip { member: member?, entries: Box::new(format?) })
}

fn check_statement(checker: &mut Checker, body: CheckedBlock, owner: &NodeName, reader: FormatOwner) -> Option<Format> {
    let example = if reader == FormatOwner::Api { "format json" } else { "format csv" };
    let statement = checker.required(body.statement("format"), body, owner.span, example)?;
    let StatementKind::Format { kind, options } = statement else { return None };
    Some(match kind.value.as_str() {
        "csv" => Format::Csv(check_csv(checker, kind, options)),
        "json" => Format::Json(check_file_format(checker, FileKind::Json, kind, options)),
        "jsonl" => Format::Jsonl(check_file_format(checker, FileKind::Jsonl, kind, options)),
        "xml" => Format::Xml(check_file_format(checker, FileKind::Xml, kind, options)),
        "fixed" => Format::Fixed(check_file_format(checker, FileKind::Fixed, kind, options)),
        "xlsx" | "xlsm" | "xlsb" | "xls" | "ods" | "excel" => {
            Format::Xlsx(check_file_format(checker, FileKind::Xlsx, kind, options))
        }
        "avro" => Format::Avro(check_file_format(checker, FileKind::Avro, kind, options)),
        "arrow" | "feather" => Format::Arrow(check_file_format(checker, FileKind::Arrow, kind, options)),
        "orc" => Format::Orc(check_file_format(checker, FileKind::Orc, kind, options)),
        "rcfile" => {
            if let Some(StatementKind::Columns { columns, .. }) = body.statement("columns") {
                check_rcfile_columns(checker, columns, false);
            }
            Format::Rcfile(check_file_format(checker, FileKind::Rcfile, kind, options))
        }
        "parquet" => match check_file_format(checker, FileKind::Parquet, kind, options) {
            plain if plain.options.is_empty() => Format::Parquet,
            wrapped => Format::WrappedParquet(wrapped),
        },
        "delta" if reader == FormatOwner::External => {
            if let Some(span) = options.settings.first().map(|setting| setting.name.span) {
                let problem = Problem::new(Code::UnknownSetting, span, "`format delta` has no options");
                return checker.refuse(problem.help("the table's log says how to read it"));
            }
            checker.body(options, &BlockRules::settings("`format delta`", &[]));
            if let Some(Value { value: ValueKind::String(path), span }) = body.get("path")
                && path.contains(['*', '?'])
            {
                let problem = Problem::new(Code::InvalidValue, *span, "a Delta table's `path` is not a pattern");
                checker.report(problem.help("name the one folder that holds its `_delta_log`"));
            }
            Format::Delta
        }
        "delta" => {
            let problem = Problem::new(Code::Misplaced, kind.span, "a Delta table is read in place, not landed");
            let help = "declare it as an `external` of a `files` source, with the table's folder as its `path`";
            return checker.refuse(problem.help(help));
        }
        "zip" => {
            let problem = Problem::new(Code::InvalidValue, kind.span, "`format` is that of the files in the archive");
            return checker.refuse(problem.help("write `format csv`, and choose them with `member = '**/*.csv'`"));
        }
        other => return checker.refuse(Problem::unknown(Code::UnknownName, kind.span, "format", other, FORMATS)),
    })
}

fn check_csv(checker: &mut Checker, kind: &Name, block: &Block) -> CsvFormat {
    let names = [CsvOptions::TEXT_OPTIONS, &["header", "skip", "nulls", "type_defaults"]].concat();
    let body = checker.body(block, &BlockRules::settings("`format csv`", &names));
    let mut known = CsvOptions::default();
    let options = text_options(checker, body, CsvOptions::TEXT_OPTIONS, |name, text| known.set(name, text));
    check_together(checker, kind, &options, known.check());
    CsvFormat {
        nulls: check_nulls(checker, body.get("nulls")).unwrap_or_else(|| vec![Text::Template(String::new())]),
        header: checker.flag(body.get("header")).unwrap_or(true),
        skip: checker.count(body.get("skip"), 0).unwrap_or(0),
        type_defaults: checker.flag(body.get("type_defaults")).unwrap_or(false),
        options,
    }
}

fn check_file_format(checker: &mut Checker, kind: FileKind, name: &Name, block: &Block) -> FileFormat {
    let names = match kind {
        FileKind::Json | FileKind::Jsonl | FileKind::Xml => {
            [&["records", "compression", "encoding"], NOTATION_OPTIONS].concat()
        }
        FileKind::Xlsx => [&["sheet", "skip", "header", "compression"], NOTATION_OPTIONS].concat(),
        FileKind::Fixed => [&["skip", "encoding", "compression"], NOTATION_OPTIONS].concat(),
        FileKind::Parquet | FileKind::Orc | FileKind::Avro | FileKind::Arrow => vec!["compression"],
        FileKind::Rcfile => vec!["serde", "check_serde", "nulls", "timezone", "calendar", "compression"],
    };
    let body = checker.body(block, &BlockRules::settings(&format!("`format {}`", name.value), &names));
    if kind == FileKind::Xml {
        checker.required(body.get("records"), body, name.span, "records = 'orders/order'");
    }
    let mut known = FileOptions::new(kind);
    let is_text = |name: &&str| !["header", "skip", "nulls", "check_serde"].contains(name);
    let texts: Vec<_> = names.iter().copied().filter(is_text).collect();
    let options = text_options(checker, body, &texts, |name, text| known.set(name, text));
    check_together(checker, name, &options, check_separators(&known.notation));
    if kind == FileKind::Rcfile {
        checker.required(body.get("serde"), body, name.span, "serde = columnar` or `serde = lazy_binary");
        if options.get("serde").is_some_and(|serde| checker.known_value(serde).is_some()) {
            check_serde_options(checker, body, known.hive.serde);
        }
    }
    let get = |name| body.get(name).filter(|_| names.contains(&name));
    FileFormat {
        header: checker.flag(get("header")),
        skip: checker.count(get("skip"), 0),
        nulls: check_nulls(checker, get("nulls")),
        check_serde: checker.flag(get("check_serde")),
        options,
    }
}

/// Refuses the options that only the other SerDe has, since they would do nothing.
fn check_serde_options(checker: &mut Checker, body: CheckedBlock, serde: HiveSerde) {
    let (names, other) = match serde {
        HiveSerde::Columnar => (&["timezone", "calendar"][..], "lazy_binary"),
        HiveSerde::LazyBinary => (&["nulls"][..], "columnar"),
    };
    for name in names {
        if let Some(value) = body.get(name) {
            let message = format!("`{name}` applies only to `serde = {other}`");
            checker.report(Problem::new(Code::Misplaced, value.span, message).help("remove it"));
        }
    }
}

/// An RCFile has no names. A column is found by its position, and a struct has all of its fields in order.
fn check_rcfile_columns(checker: &mut Checker, columns: &[syntax::Column], are_fields: bool) {
    for column in columns {
        match &column.from {
            Some(from) if are_fields => {
                let problem = Problem::new(Code::Misplaced, from.span, "a struct's field in an RCFile takes no `from`");
                checker.report(problem.help("declare all the fields of the struct, in Hive's order"));
            }
            Some(Value { value: ValueKind::String(_), span }) => {
                let problem = Problem::new(Code::InvalidValue, *span, "an RCFile does not name its columns");
                checker.report(problem.help("give the column's position, as in `from 3`"));
            }
            _ => {}
        }
        check_rcfile_columns(checker, struct_fields(&column.data_type), true);
    }
}

fn text_options(
    checker: &mut Checker,
    body: CheckedBlock,
    names: &[&str],
    mut set: impl FnMut(&str, &str) -> Result<(), OptionError>,
) -> BTreeMap<String, Text> {
    let mut options = BTreeMap::new();
    for &name in names {
        let Some(value) = body.get(name) else { continue };
        // `tab` and the names of compressions, SerDes and calendars may be written without quotes.
        let as_string = match (name, &value.value) {
            ("delimiter", ValueKind::Word(word)) if word == "tab" => Some(word),
            ("compression" | "serde" | "calendar", ValueKind::Word(word)) => Some(word),
            _ => None,
        };
        let as_string = as_string.map(|word| Spanned { value: ValueKind::String(word.clone()), span: value.span });
        let text = checker.checked_text(name, as_string.as_ref().unwrap_or(value), |text| set(name, text));
        options.extend(text.map(|text| (name.to_owned(), text)));
    }
    options
}

/// Reports that options contradict each other, unless one of them depends on a secret or an unset param.
fn check_together(
    checker: &mut Checker,
    kind: &Name,
    options: &BTreeMap<String, Text>,
    result: Result<(), FormatError>,
) {
    if let (Err(cause), true) = (result, options.values().all(|text| checker.known_value(text).is_some())) {
        checker.report(Problem::new(Code::InvalidValue, kind.span, cause));
    }
}

fn check_nulls(checker: &mut Checker, nulls: Option<&Value>) -> Option<Vec<Text>> {
    Some(checker.list(nulls?, "['', 'NULL']").iter().filter_map(|null| checker.text(null)).collect())
}
