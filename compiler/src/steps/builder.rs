//! A rule whose steps are being checked. Each step's check finds its columns here, and adds its planned steps.

use std::collections::{HashMap, HashSet};

use arrow::datatypes::DataType;
use elt_grammar::internal::{Name, NodeName, Selector, Span, Sql};
use elt_plan::{Column, Node, Step, Type, describe_type, path_glob};

use super::planned::PlannedStep;
use crate::checker::{CheckedNodes, Checker};
use crate::diagnostic::{Code, Problem};
use crate::lower::Lowering;
use crate::sql::{Expansion, Scope, SqlText};

/// Each planned step lists all the columns again, so a rule's time and memory grow with both numbers.
const MAX_STEPS_TIMES_COLUMNS: usize = 2_000_000;

pub(crate) struct RuleBuilder<'a> {
    pub(crate) lowering: Lowering<'a>,
    pub(crate) checked: &'a CheckedNodes,
    /// The inputs of the rule's `from`.
    pub(crate) sources: Vec<&'a Node>,
    pub(crate) steps: Vec<Step>,
    /// The declaration of each column that no step has changed since. It has the doc, and a string's length.
    pub(crate) declared: HashMap<String, Column>,
    /// Where a step gave a column its name.
    pub(crate) named_at: HashMap<String, Span>,
    /// The query of the rule's `sql`.
    pub(crate) query: Option<Expansion>,
    /// Where the aggregate of the rule's `pivot` is.
    pub(crate) pivot: Option<Span>,
    pub(super) is_l1: bool,
    pub(super) allow_empty: bool,
}

/// The types of column that a step accepts, and their description for the message "this step takes …".
#[derive(Clone, Copy)]
pub(crate) struct Accepts(pub(crate) fn(&DataType) -> bool, pub(crate) &'static str);

impl Accepts {
    pub(super) const ANY: Accepts = Accepts(|_| true, "");
    pub(super) const SCALARS: Accepts =
        Accepts(|found| Type::from_arrow(found).is_some_and(|found| !found.is_nested()), "single values");
}

impl<'a> RuleBuilder<'a> {
    pub(crate) fn new(scope: Scope<'a>, checked: &'a CheckedNodes, is_l1: bool, allow_empty: bool) -> Self {
        RuleBuilder {
            lowering: Lowering::new(scope),
            checked,
            sources: Vec::new(),
            steps: Vec::new(),
            declared: HashMap::new(),
            named_at: HashMap::new(),
            query: None,
            pivot: None,
            is_l1,
            allow_empty,
        }
    }

    /// Where a column gets its name, in a step or in the query.
    pub(crate) fn span_of(&self, column: &str) -> Option<Span> {
        self.named_at.get(column).copied().or_else(|| {
            let query = self.query.as_ref()?;
            Some(query.locate(SqlText::new(&query.text).ok()?.result_span(column)))
        })
    }

    pub(super) fn type_of(&self, column: &str) -> &DataType {
        self.lowering.field(column).map_or(&DataType::Null, |field| field.data_type())
    }

    /// Notes that a column gets other values, so its declaration no longer applies.
    pub(super) fn mark_changed(&mut self, column: &str) {
        self.declared.remove(column);
    }

    /// Notes that a step creates or replaces a column.
    pub(super) fn mark_created(&mut self, column: &Name) {
        self.mark_changed(&column.value);
        self.named_at.insert(column.value.clone(), column.span);
    }

    /// Resolves names and patterns to columns, in the order given. A pattern matches only columns of an accepted type.
    pub(super) fn columns(
        &self,
        checker: &mut Checker,
        selectors: &[Selector],
        accepts: Accepts,
    ) -> Option<Vec<String>> {
        let before = checker.errors;
        let named = selectors.iter().filter_map(Selector::name);
        checker.column_names(named, &self.lowering.nameable_columns().collect::<Vec<_>>());
        let (mut found, mut seen) = (Vec::new(), HashSet::new());
        for selector in selectors {
            let matches: Vec<&str> = match selector {
                Selector::Name(name) => {
                    self.check_type(checker, name, accepts).map(|()| name.value.as_str()).into_iter().collect()
                }
                Selector::Pattern(pattern) => {
                    // A path's `*` stops at a `/`, but a column's must not.
                    let without_slashes = |name: &str| name.replace('/', "\u{1}");
                    let glob = match path_glob(&without_slashes(&pattern.value)) {
                        Ok(glob) => glob,
                        Err(cause) => {
                            return checker.refuse(Problem::new(
                                Code::InvalidValue,
                                pattern.span,
                                format!("this {cause}"),
                            ));
                        }
                    };
                    let matches = |name: &&str| glob.is_match(without_slashes(name)) && accepts.0(self.type_of(name));
                    self.lowering.visible_columns().filter(matches).collect()
                }
            };
            found.extend(matches.into_iter().filter(|name| seen.insert(*name)).map(str::to_owned));
        }
        (checker.errors == before).then_some(found)
    }

    /// Like `columns`, for a statement that adds a step for each.
    pub(super) fn columns_with_a_step_each(
        &self,
        checker: &mut Checker,
        selectors: &[Selector],
        accepts: Accepts,
    ) -> Option<Vec<String>> {
        let columns = self.columns(checker, selectors, accepts)?;
        if let Some(Selector::Name(first) | Selector::Pattern(first)) = selectors.first() {
            self.check_size(checker, columns.len(), first.span)?;
        }
        Some(columns)
    }

    /// Refuses to add this many steps to a rule that is too wide for them.
    pub(crate) fn check_size(&self, checker: &mut Checker, added: usize, span: Span) -> Option<()> {
        let (steps, columns) = (self.steps.len() + added, self.lowering.visible_columns().count());
        if steps * columns <= MAX_STEPS_TIMES_COLUMNS {
            return Some(());
        }
        let message =
            format!("this rule has {steps} steps over {columns} columns, and their product is above 2 million");
        let help = "a step such as `cast` counts once for each of its columns; declare the types in the stream, or change the columns in one `sql` select";
        checker.refuse(Problem::new(Code::TooLarge, span, message).help(help))
    }

    /// Like `columns`, but it is an error if the patterns match nothing.
    pub(crate) fn required_columns(
        &self,
        checker: &mut Checker,
        selectors: &[Selector],
        accepts: Accepts,
    ) -> Option<Vec<String>> {
        match (self.columns(checker, selectors, accepts)?, selectors.first()) {
            (found, Some(Selector::Pattern(pattern))) if found.is_empty() => {
                let message = format!("no column that this step can take matches '{}'", pattern.value);
                let problem = Problem::new(Code::UnknownColumn, pattern.span, message);
                checker.refuse(problem.help("a string is a pattern, and a name goes in double quotes"))
            }
            (found, _) => Some(found),
        }
    }

    /// Like `columns`, but no selectors mean every column of an accepted type.
    pub(super) fn columns_or_all(
        &self,
        checker: &mut Checker,
        selectors: &[Selector],
        accepts: Accepts,
    ) -> Option<Vec<String>> {
        if !selectors.is_empty() {
            return self.columns(checker, selectors, accepts);
        }
        let all = self.lowering.visible_columns().filter(|name| accepts.0(self.type_of(name)));
        Some(all.map(str::to_owned).collect())
    }

    pub(super) fn column(&self, checker: &mut Checker, name: &Name, accepts: Accepts) -> Option<String> {
        self.columns(checker, &[Selector::Name(name.clone())], accepts)?.pop()
    }

    fn check_type(&self, checker: &mut Checker, name: &Name, accepts: Accepts) -> Option<()> {
        let found = self.type_of(&name.value);
        if found.is_null() || accepts.0(found) {
            return Some(());
        }
        let message = format!("this step takes {}, and `{}` is {}", accepts.1, name.value, describe_type(found));
        checker.refuse(Problem::new(Code::TypeMismatch, name.span, message).help("leave it out, or `cast` it first"))
    }

    /// The table that a step looks up or references.
    pub(super) fn other_table(&self, checker: &mut Checker, name: &NodeName) -> Option<&'a Node> {
        let node = self.checked.node(&name.full())?;
        if node.rule().is_some() {
            return Some(node);
        }
        let problem = Problem::new(Code::WrongTier, name.span, format!("`{}` is not a table in a zone", node.name));
        checker.refuse(problem.help("load it with an `l1` rule, and name that"))
    }

    /// A keyed step compares new rows with stored ones, so no later step may replace a column that it has seen.
    pub(super) fn check_replaceable(&self, checker: &mut Checker, column: &Name) -> Option<()> {
        let follows_keyed = self.steps.iter().any(|step| matches!(step, Step::Keyed(_)));
        if !follows_keyed || self.lowering.visible_columns().all(|name| name != column.value) {
            return Some(());
        }
        let message = format!("after a keyed step, `{}` cannot be replaced", column.value);
        let problem = Problem::new(Code::Misplaced, column.span, message);
        checker.refuse(problem.help("give the result another name, or move this up"))
    }

    /// Lowers a step and adds it to the rule. Its problems are reported at `span`.
    pub(super) fn add(&mut self, checker: &mut Checker, step: impl PlannedStep + Into<Step>, span: Span) -> Option<()> {
        if let Err(error) = step.lower(&mut self.lowering) {
            error.problems.into_iter().for_each(|problem| checker.report(Problem { span, ..problem }));
            return None;
        }
        self.steps.push(step.into());
        Some(())
    }

    /// Adds one step for each selected column, which changes that column's values.
    pub(super) fn add_for_each<S: PlannedStep + Into<Step>>(
        &mut self,
        checker: &mut Checker,
        selectors: &[Selector],
        accepts: Accepts,
        span: Span,
        step: impl Fn(String) -> S,
    ) -> Option<()> {
        self.columns_with_a_step_each(checker, selectors, accepts)?.into_iter().try_for_each(|column| {
            self.mark_changed(&column);
            self.add(checker, step(column), span)
        })
    }

    /// Adds the step that `step` makes from some SQL, and returns whether that SQL is valid. The SQL is checked as it
    /// was typed, so that problems have exact spans, and is stored in its normal form.
    pub(super) fn add_with_sql<S: PlannedStep + Into<Step>>(
        &mut self,
        checker: &mut Checker,
        sql: &Sql,
        step: impl Fn(String) -> S,
    ) -> Option<bool> {
        let expansion = checker.expand(sql)?;
        let Err(error) = step(expansion.text.clone()).lower(&mut self.lowering) else {
            self.steps.push(step(expansion.normalised()?).into());
            return Some(true);
        };
        for problem in error.problems {
            let is_within = problem.span != Span::default() && problem.span.end <= expansion.text.len();
            checker.report(if is_within { expansion.relocate(problem) } else { Problem { span: sql.span, ..problem } });
        }
        Some(false)
    }
}
