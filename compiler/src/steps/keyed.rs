//! The keyed steps `dedupe`, `merge` and `history` keep one row for each key, or one for each version of a key. Here
//! they are only checked and typed. The runtime carries them out, since it has the stored rows.
//!
//! ```elt
//! dedupe by id latest changed
//! merge by id latest changed { delete_when = op = 'D' }
//! history by id at changed { track = [tier, city] }
//! ```

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion_expr::{ExprSchemable, Extension, LogicalPlan, ident, lit};
use elt_grammar::internal::{Name, Selector, Statement, Value, ValueKind};
use elt_plan::{
    BATCH, IS_CURRENT, Keyed, KeyedKind, Load, Node, NodeKind, ROW, Step, Type, VALID_FROM, VALID_TO, describe_type,
};

use super::builder::{Accepts, RuleBuilder};
use super::planned::PlannedStep;
use super::syntax::{Placement, StepHelp, StepSyntax};
use crate::checker::{BlockRules, Checker};
use crate::diagnostic::{Code, Problem};
use crate::lower::{KeyedNode, LowerResult, Lowering, refuse};
use crate::notation::{clause, column_list, options_block, word};
use crate::schema::Indexed;

pub(super) const SYNTAX: &[StepSyntax] = &[
    StepSyntax {
        help: StepHelp {
            keyword: "dedupe",
            usage: "`dedupe` or `dedupe by KEY, … latest COLUMN, …`",
            summary: "Removes repeated rows, or keeps the latest row of each key.",
            ..StepHelp::L1
        },
        placement: Placement::WholeTable,
        check,
        ..StepSyntax::ROW_STEP
    },
    StepSyntax {
        help: StepHelp {
            keyword: "merge",
            usage: "`merge by KEY, … [latest COLUMN, …] [{ OPTION = VALUE }]`",
            summary: "Inserts, updates and deletes rows by key.",
            ..StepHelp::L1
        },
        placement: Placement::WholeTable,
        check,
        ..StepSyntax::ROW_STEP
    },
    StepSyntax {
        help: StepHelp {
            keyword: "history",
            usage: "`history by KEY, … [at COLUMN] [{ OPTION = VALUE }]`",
            summary: "Keeps every version of each key, with the time in which it was valid.",
            ..StepHelp::L1
        },
        placement: Placement::WholeTable,
        check,
        ..StepSyntax::ROW_STEP
    },
];

fn check(checker: &mut Checker, builder: &mut RuleBuilder, statement: &Statement) -> Option<()> {
    let arguments = statement.arguments()?;
    let (selectors, at) = (arguments.columns(), arguments.names.first());
    let latest = arguments.column_lists.get(1).map_or(&[][..], Vec::as_slice);
    let (before, span) = (checker.errors, statement.keyword.span);
    let (kind, settings): (_, &[&str]) = match statement.keyword.value.as_str() {
        "dedupe" => (KeyedKind::Dedupe, &[]),
        "merge" => (KeyedKind::Merge, &["delete_when", "delete_missing"]),
        _ => (KeyedKind::History, &["track", "delete_when", "delete_missing"]),
    };
    let options = checker.body(&arguments.options, &BlockRules::settings("this step", settings));
    let by = stored_columns(checker, builder, selectors, Accepts::SCALARS);
    let latest = stored_columns(checker, builder, latest, Accepts::SCALARS);
    let times = Accepts(
        |found| found.is_integer() || Type::from_arrow(found).is_some_and(|found| found.is_time()),
        "a date, a time or an integer after `at`",
    );
    let time = stored_columns(checker, builder, &Vec::from_iter(at.cloned().map(Selector::Name)), times);
    let listed = options.get("track").map(|list| {
        checker.list(list, "[tier, city]").iter().filter_map(|item| selector(checker, item)).collect::<Vec<_>>()
    });
    let track = stored_columns(checker, builder, listed.as_deref().unwrap_or_default(), Accepts::ANY);
    let (by, latest, at_column, track) = (by?, latest?, time?.pop(), track?);

    for column in by.iter().chain(&at_column).filter(|column| builder.lowering.is_nullable(column)) {
        let names = selectors.iter().filter_map(Selector::name);
        let span = names.chain(at).find(|name| name.value == *column).map_or(span, |name| name.span);
        let message = format!("`{column}` may be null, so rows cannot be told apart by it");
        checker.report(Problem::new(Code::InvalidType, span, message).help(format!(
            "remove its `?`, or put `fill {column} = …` or `filter {column} is not null` before this step"
        )));
    }
    let is_regrouped = builder.steps.iter().any(Step::regroups);
    let load = |node: &&Node| if let NodeKind::Stream(stream) = &node.kind { Some(stream.load.clone()) } else { None };
    let all_are = |wanted: &dyn Fn(&&Node) -> bool| {
        !builder.sources.is_empty() && !is_regrouped && builder.sources.iter().all(wanted)
    };
    let by_commit = kind == KeyedKind::History && all_are(&|source| source.has_current_rows());
    let by_batch = by_commit || all_are(&|source| load(source).is_some() && !source.has_current_rows());
    // A history by commit sees each delete anyway.
    let delete_missing = checker.flag(options.get("delete_missing")).unwrap_or(false) && !by_commit;
    if let Some(at) = at.filter(|_| by_commit && at_column.iter().any(|at| builder.type_of(at).is_integer())) {
        let message = "a deleted row is dated by its commit, so `at` must be a date or a time";
        checker.report(Problem::new(Code::InvalidType, at.span, message).help("remove `at`, to date each version so"));
    }
    if let (true, Some(setting)) = (delete_missing, options.get("delete_missing")) {
        let refusal = if by_batch && !builder.sources.iter().map(load).eq([Some(Load::Full)]) {
            Some("needs each batch to be a whole extract: one `load full` stream, or a table")
        } else if at_column.as_ref().is_some_and(|at| builder.type_of(at).is_integer()) {
            Some("dates a key that goes missing by the load time, so `at` must be a date or a time")
        } else {
            None
        };
        if let Some(cause) = refusal {
            let problem = Problem::new(Code::Misplaced, setting.span, format!("`delete_missing` {cause}"));
            checker.report(problem.help("remove it, or mark deleted rows and use `delete_when`"));
        }
    }
    if checker.errors > before || builder.lowering.has_placeholders {
        return None;
    }

    let shown = || builder.lowering.visible_columns().map(str::to_owned);
    let others = || shown().filter(|name| !by.contains(name) && Some(name) != at_column.as_ref()).collect();
    let track = if kind == KeyedKind::History && listed.is_none() { others() } else { track };
    let by = if selectors.is_empty() { shown().collect() } else { by };
    let allow_empty = builder.allow_empty;
    let (at, delete_when) = (at_column, None);
    let keyed = Keyed { kind, by, latest, at, track, delete_when, delete_missing, allow_empty, by_batch, by_commit };
    match options.get("delete_when").map(|value| &value.value) {
        Some(ValueKind::Sql(sql)) => {
            let step = |condition| Keyed { delete_when: Some(condition), ..keyed.clone() };
            builder.add_with_sql(checker, sql, step)?.then_some(())
        }
        _ => builder.add(checker, keyed, span),
    }
}

fn selector(checker: &mut Checker, item: &Value) -> Option<Selector> {
    match &item.value {
        ValueKind::Word(name) => Some(Selector::Name(Name { value: name.clone(), span: item.span })),
        ValueKind::String(pattern) => Some(Selector::Pattern(Name { value: pattern.clone(), span: item.span })),
        _ => checker.expected(item, "a column's name"),
    }
}

/// The next batch is compared with the table, so the table must have these columns.
fn stored_columns(
    checker: &mut Checker,
    builder: &RuleBuilder,
    selectors: &[Selector],
    accepts: Accepts,
) -> Option<Vec<String>> {
    let columns = builder.required_columns(checker, selectors, accepts)?;
    let is_hidden = |name: &&Name| !builder.lowering.visible_columns().any(|visible| visible == name.value);
    let hidden = selectors.iter().filter_map(Selector::name).find(is_hidden);
    let Some(Name { value: name, span }) = hidden else { return Some(columns) };
    let message = format!("`{name}` is not stored, so later batches could not be compared by it");
    let problem = Problem::new(Code::UnknownColumn, *span, message);
    checker.refuse(
        problem.help(format!("put `derive {} = {name}` before this step, and use that", name.trim_start_matches('_'))),
    )
}

impl PlannedStep for Keyed {
    fn lower(&self, lowering: &mut Lowering) -> LowerResult {
        let deleted = match &self.delete_when {
            Some(condition) => lowering.condition(condition)?.is_true(),
            None => lit(false),
        };
        let (mut columns, mut fields) = (Vec::new(), Vec::new());
        for name in lowering.visible_columns() {
            let found = lowering.type_of(&ident(name))?;
            let Some(stored) = Type::from_arrow(&found) else {
                return refuse(
                    Code::InvalidType,
                    format!("`{name}` has the type {}, which a table cannot store", describe_type(&found)),
                );
            };
            columns.push(ident(name).cast_to(&stored.to_arrow(), &Indexed(lowering.plan.schema()))?.alias(name));
            // Stored history has nulls in a column that was added to the rule later.
            let may_lack = self.keeps_history() && !self.by.iter().chain(&self.at).any(|key| key == name);
            fields.push(Field::new(name, stored.to_arrow(), may_lack || lowering.is_nullable(name)));
        }
        if self.kind == KeyedKind::History {
            let at = fields.iter().find(|field| Some(field.name()) == self.at.as_ref());
            let time = at.map_or(Type::Timestamptz.to_arrow(), |field| field.data_type().clone());
            lowering.check_unused([VALID_FROM, VALID_TO, IS_CURRENT], &[])?;
            fields.extend([
                Field::new(VALID_FROM, time.clone(), false),
                Field::new(VALID_TO, time, true),
                Field::new(IS_CURRENT, DataType::Boolean, false),
            ]);
        }
        columns.extend([ident(BATCH), ident(ROW), deleted.alias(KeyedNode::DELETED)]);
        lowering.project(columns)?;
        let fold =
            KeyedNode::new(std::mem::take(&mut lowering.plan), self.clone(), Arc::new(Schema::new(fields).try_into()?));
        lowering.start_from(LogicalPlan::Extension(Extension { node: Arc::new(fold) }))
    }

    fn describe(&self) -> String {
        let clauses =
            [clause("by", &self.by), clause("latest", &self.latest), clause("at", self.at.as_slice())].concat();
        let options = options_block([
            (!self.track.is_empty()).then(|| format!("track = [{}]", column_list(&self.track))),
            self.delete_when.as_ref().map(|condition| format!("delete_when = {condition}")),
            self.delete_missing.then(|| "delete_missing = true".to_owned()),
        ]);
        format!("{}{clauses}{options}{}", word(self.kind), if self.allow_empty { " (allow empty)" } else { "" })
    }

    fn sql_mut(&mut self) -> Option<&mut String> {
        self.delete_when.as_mut()
    }
}
