//! Streams and externals.

use std::collections::BTreeMap;

use elt_grammar::internal::{Block, Name, NodeName, Spanned, StatementKind, ValueKind};

use super::Checker;
use super::settings::{Body, Shape};
use crate::diagnostic::{Code, Problem};
use crate::plan::format::{CsvFormat, CsvOptions, Format};
use crate::plan::model::{Changed, Dataset, ExtraColumns, Load, Node, NodeKind, Stream, Tier, path_segments};
use crate::plan::text::Text;

pub(super) const STREAM: Shape = Shape {
    owner: "a stream",
    settings: &["path", "extra_columns", "enabled", "manual", "tags"],
    statements: &["format", "load", "columns", "key", "rejects", "retry"],
    steps: &[],
    later: &[],
};

const EXTERNAL: Shape = Shape { owner: "an external", statements: &["format", "columns", "key", "rejects"], ..STREAM };

const LATER_FORMATS: &[&str] = &["json", "jsonl", "xml", "xlsx", "parquet", "orc", "delta"];

impl Checker<'_> {
    /// A stream, or with no `zone` an external. `None` if anything is wrong with it.
    pub(super) fn dataset(
        &mut self,
        name: &NodeName,
        zone: Option<&Name>,
        block: &Block,
        doc: Option<String>,
    ) -> Option<Node> {
        let before = self.errors;
        let declared = self.declare_node(name);
        let source = &name.parent;
        if !self.pipeline.sources.contains_key(&source.value) {
            // The settings depend on the kind of source, so there is nothing to check them against.
            if self.broken.contains(&source.value) {
                return None;
            }
            let known: Vec<_> = self.pipeline.sources.keys().collect();
            self.report(Problem::unknown(Code::UnknownName, source.span, "source", &source.value, &known));
        }
        if let Some(zone) = zone {
            self.zone_of_tier(zone, Tier::Raw, "a stream");
        }
        let own = self.body(block, if zone.is_some() { &STREAM } else { &EXTERNAL });
        let body = Body { defaults: self.defaults.get(&source.value).copied(), ..own };
        let path = self.required(body.get("path"), body, name.span, "path = 'orders/*.csv'");
        let path = path.and_then(|path| self.checked_text("path", path, |path| path_segments(path).map(drop)));
        let format = self.format(body, name);
        let load = zone.and_then(|_| self.load(body, name));
        let choices = [("ignore", ExtraColumns::Ignore), ("fail", ExtraColumns::Fail)];
        let extra_columns = self.choice(body.get("extra_columns"), &choices).unwrap_or(ExtraColumns::Ignore);
        let (rejects, schedule) = (self.rejects(body), self.schedule(body));

        let statement = self.required(body.statement("columns"), body, name.span, "columns { id: int64, … }");
        let Some(StatementKind::Columns { columns: written, complete }) = statement else { return None };
        if written.is_empty() && *complete {
            self.report(
                Problem::new(Code::Missing, name.span, "`columns` is empty").help("declare at least one column"),
            );
        }
        let columns = self.declared_columns(written, !matches!(&format, Some(Format::Csv(csv)) if !csv.header));
        zone.inspect(|zone| self.check_landed_labels(&zone.value, written));
        let key = match body.statement("key") {
            Some(StatementKind::Key(names)) if *complete => {
                self.column_names(names, &written.iter().map(|column| column.name.value.as_str()).collect::<Vec<_>>())
            }
            _ => Vec::new(),
        };

        let dataset = Dataset { path: path?, format: format?, extra_columns, rejects };
        let kind = match zone {
            Some(zone) => NodeKind::Stream(Stream { zone: zone.value.clone(), load: load?, dataset }),
            None => NodeKind::External(dataset),
        };
        let sound = declared.is_some() && *complete && body.understood && self.errors == before;
        sound.then(|| Node { name: name.full(), doc, kind, columns, key, schedule })
    }

    fn load(&mut self, body: Body, owner: &NodeName) -> Option<Load> {
        let statement = self.required(body.statement("load"), body, owner.span, "load full` or `load files")?;
        let StatementKind::Load { kind, column, options } = statement else { return None };
        match (kind.value.as_str(), column) {
            ("watermark", _) => self.refuse(Problem::unsupported(kind.span, "`load watermark`")),
            ("full" | "files", Some(column)) => {
                self.refuse(Problem::new(Code::Syntax, column.span, format!("`load {}` takes no column", kind.value)))
            }
            ("full", None) => {
                self.body(options, &Shape::settings("`load full`", &[]));
                Some(Load::Full)
            }
            ("files", None) => {
                let options = self.body(options, &Shape::settings("`load files`", &["changed"]));
                let changed =
                    self.choice(options.get("changed"), &[("replace", Changed::Replace), ("add", Changed::Add)]);
                Some(Load::Files { changed: changed.unwrap_or(Changed::Replace) })
            }
            (other, _) => {
                self.refuse(Problem::unknown(Code::UnknownName, kind.span, "kind of load", other, &["full", "files"]))
            }
        }
    }

    fn format(&mut self, body: Body, owner: &NodeName) -> Option<Format> {
        let statement = self.required(body.statement("format"), body, owner.span, "format csv")?;
        let StatementKind::Format { kind, options } = statement else { return None };
        match kind.value.as_str() {
            "csv" => Some(Format::Csv(self.csv(kind, options))),
            other if LATER_FORMATS.contains(&other) => {
                self.refuse(Problem::unsupported(kind.span, format_args!("`format {other}`")))
            }
            other => self.refuse(Problem::unknown(Code::UnknownName, kind.span, "format", other, &["csv"])),
        }
    }

    fn csv(&mut self, kind: &Name, block: &Block) -> CsvFormat {
        let names = [CsvOptions::TEXT_OPTIONS, &["header", "skip", "nulls", "type_defaults"]].concat();
        let body = self.body(block, &Shape::settings("`format csv`", &names));
        let mut known = CsvOptions::default();
        let mut options = BTreeMap::new();
        for &name in CsvOptions::TEXT_OPTIONS {
            let Some(value) = body.get(name) else { continue };
            // `tab` and the compressions are words, and mean the same as strings.
            let as_string = match (name, &value.value) {
                ("delimiter", ValueKind::Word(word)) if word == "tab" => Some(word),
                ("compression", ValueKind::Word(word)) => Some(word),
                _ => None,
            };
            let as_string = as_string.map(|word| Spanned { value: ValueKind::String(word.clone()), span: value.span });
            let text = self.checked_text(name, as_string.as_ref().unwrap_or(value), |text| known.set(name, text));
            options.extend(text.map(|text| (name.to_owned(), text)));
        }
        if let (Err(cause), true) = (known.check(), options.values().all(|text| self.known_value(text).is_some())) {
            self.report(Problem::new(Code::InvalidValue, kind.span, cause));
        }
        let nulls = match body.get("nulls") {
            Some(nulls) => self.list(nulls, "['', 'NULL']").iter().filter_map(|null| self.text(null)).collect(),
            None => vec![Text::Template(String::new())],
        };
        CsvFormat {
            header: self.flag(body.get("header")).unwrap_or(true),
            skip: self.count(body.get("skip"), 0).unwrap_or(0),
            nulls,
            type_defaults: self.flag(body.get("type_defaults")).unwrap_or(false),
            options,
        }
    }
}
