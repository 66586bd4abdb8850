//! A rule's steps, from statements to the plan's steps, and the columns that they leave.

use std::collections::{BTreeMap, HashMap};

use elt_grammar::internal::{Name, Selector, Span, Sql, Statement, StatementKind};

use super::Checker;
use crate::diagnostic::{Code, Problem};
use crate::lower::Lowering;
use crate::plan::model::{Node, Step};
use crate::sql::{Scope, SqlText};
use crate::types::{Column, Type, describe};

const MOST_STEPS: usize = 1_000;

/// A rule part-way through its steps.
pub(super) struct Typing<'a> {
    pub(super) lowering: Lowering<'a>,
    pub(super) steps: Vec<Step>,
    /// The input's declaration of each column that still holds the input's values.
    declared: HashMap<String, &'a Column>,
    /// Where a step gave a column its name.
    named_at: HashMap<String, Span>,
    query: Option<&'a Sql>,
}

impl<'a> Typing<'a> {
    pub(super) fn new(scope: Scope<'a>) -> Self {
        Typing {
            lowering: Lowering::new(scope),
            steps: Vec::new(),
            declared: HashMap::new(),
            named_at: HashMap::new(),
            query: None,
        }
    }

    fn place_of(&self, column: &str) -> Option<Span> {
        self.named_at.get(column).copied().or_else(|| {
            let query = self.query?;
            let Span { start, end } = SqlText::new(&query.value).ok()?.result_span(column);
            Some(Span { start: query.span.start + start, end: query.span.start + end })
        })
    }
}

impl Checker<'_> {
    pub(super) fn first_step<'a>(
        &mut self,
        typing: &mut Typing<'a>,
        start: &'a Statement,
        inputs: &[&'a Node],
    ) -> Option<()> {
        let before = self.errors;
        match (&start.kind, inputs) {
            (StatementKind::Sql(query), _) => {
                typing.query = Some(query);
                self.sql_step(typing, query, |query| Step::Sql { query })?;
            }
            (_, [input]) => {
                typing.declared = input.columns.iter().map(|column| (column.name.clone(), column)).collect();
                self.step(typing, Step::From { input: input.name.clone() }, start.keyword.span)?;
            }
            _ => return None,
        }
        (self.errors == before).then_some(())
    }

    /// `None` where the columns after the step are not known, so that later steps cannot be checked.
    pub(super) fn row_step(&mut self, typing: &mut Typing, statement: &Statement) -> Option<()> {
        let place = statement.keyword.span;
        if typing.steps.len() > MOST_STEPS {
            return self.refuse(
                Problem::new(Code::TooLarge, place, "this rule has more than 1,000 steps").help("split it up"),
            );
        }
        let step = match &statement.kind {
            StatementKind::Trim(selectors) => Step::Trim { columns: self.trimmed(typing, selectors)? },
            StatementKind::Rename(pairs) => Step::Rename { columns: self.renamed(typing, pairs)? },
            StatementKind::RenameAll { style } if style.value == "snake_case" => {
                return self.refuse(Problem::unsupported(style.span, "`rename snake_case`"));
            }
            StatementKind::RenameAll { style } => {
                return self.refuse(
                    Problem::new(Code::Syntax, style.span, "expected `{`").help("write `rename { OLD -> NEW, … }`"),
                );
            }
            StatementKind::Select(selectors) => {
                let columns = self.selected(typing, selectors)?;
                (columns.len() == selectors.len()).then_some(Step::Select { columns })?
            }
            StatementKind::Drop(selectors) => {
                let dropped = self.selected(typing, selectors)?;
                let kept = typing.lowering.shown().filter(|name| !dropped.iter().any(|column| column == name));
                Step::Select { columns: kept.map(str::to_owned).collect() }
            }
            StatementKind::Derive { column, expression } => {
                typing.declared.remove(&column.value);
                typing.named_at.insert(column.value.clone(), column.span);
                return self.sql_step(typing, expression, |expression| Step::Derive {
                    column: column.value.clone(),
                    expression,
                });
            }
            StatementKind::Filter(condition) => {
                return self.sql_step(typing, condition, |condition| Step::Filter { condition });
            }
            StatementKind::Unknown | StatementKind::Broken if statement.keyword.value != "filter" => return None,
            _ => return Some(()),
        };
        self.step(typing, step, place)
    }

    fn step(&mut self, typing: &mut Typing, step: Step, place: Span) -> Option<()> {
        if let Err(problems) = typing.lowering.apply(&step) {
            problems.into_iter().for_each(|problem| self.report(Problem { span: place, ..problem }));
            return None;
        }
        typing.steps.push(step);
        Some(())
    }

    /// Checks the SQL as typed, for its spans, and keeps it in its normal form.
    fn sql_step(&mut self, typing: &mut Typing, sql: &Sql, step: impl Fn(String) -> Step) -> Option<()> {
        if self.broken.iter().any(|name| sql.value.contains(&format!("${name}"))) {
            return None;
        }
        match typing.lowering.apply(&step(sql.value.clone())) {
            Ok(()) => typing.steps.push(step(SqlText::new(&sql.value).ok()?.normalised())),
            Err(problems) => problems.into_iter().for_each(|problem| self.report(problem.shifted(sql.span.start))),
        }
        Some(())
    }

    fn selected(&mut self, typing: &Typing, selectors: &[Selector]) -> Option<Vec<String>> {
        let names = selectors.iter().map(|selector| match selector {
            Selector::Name(name) => Some(name),
            Selector::Pattern(pattern) => self.refuse(
                Problem::unsupported(pattern.span, "a column pattern").help("a column's name goes in double quotes"),
            ),
        });
        let names: Vec<&Name> = names.collect::<Option<_>>()?;
        Some(self.column_names(names, &typing.lowering.names().collect::<Vec<_>>()))
    }

    fn trimmed(&mut self, typing: &Typing, selectors: &[Selector]) -> Option<Vec<String>> {
        let type_of = |name: &str| typing.lowering.field(name).map(|field| field.data_type());
        let mut columns = match selectors {
            [] => typing.lowering.shown().map(str::to_owned).collect(),
            _ => self.selected(typing, selectors)?,
        };
        for selector in selectors {
            if let Selector::Name(Name { value: name, span }) = selector
                && let Some(other) = type_of(name).filter(|found| !found.is_string() && !found.is_null())
            {
                let message = format!("`trim` takes strings, and `{name}` is {}", describe(other));
                self.report(Problem::new(Code::TypeMismatch, *span, message).help("leave it out"));
            }
        }
        columns.retain(|name| type_of(name).is_some_and(|found| found.is_string()));
        Some(columns)
    }

    /// All names change at once, so two columns can swap theirs.
    fn renamed(&mut self, typing: &mut Typing, pairs: &[(Name, Name)]) -> Option<BTreeMap<String, String>> {
        let before = self.errors;
        let old = self.column_names(pairs.iter().map(|(old, _)| old), &typing.lowering.names().collect::<Vec<_>>());
        let mut taken: Vec<&str> = typing.lowering.shown().filter(|name| !old.iter().any(|old| old == name)).collect();
        for (_, Name { value: new, span }) in pairs {
            if taken.contains(&new.as_str()) {
                let problem = Problem::new(Code::Duplicate, *span, format!("two columns would be named `{new}`"));
                self.report(problem.help("choose another name, or drop the other column first"));
            }
            taken.push(new);
        }
        let moved: Vec<_> = pairs.iter().map(|(old, new)| (new, typing.declared.remove(&old.value))).collect();
        for (new, declared) in moved {
            typing.named_at.insert(new.value.clone(), new.span);
            typing.declared.remove(&new.value);
            typing.declared.extend(declared.map(|declared| (new.value.clone(), declared)));
        }
        (self.errors == before).then(|| pairs.iter().map(|(old, new)| (old.value.clone(), new.value.clone())).collect())
    }

    /// The columns of the rule's table, each of which Delta must be able to store.
    pub(super) fn result_columns(&mut self, typing: &Typing, rule: Span) -> Option<Vec<Column>> {
        let before = self.errors;
        let mut columns = Vec::new();
        let mut folded = HashMap::new();
        for name in typing.lowering.shown() {
            let field = typing.lowering.field(name)?;
            let problem = |code, message: String| Problem::new(code, typing.place_of(name).unwrap_or(rule), message);
            if let Some(other) = folded.insert(name.to_lowercase(), name) {
                let message = format!("`{other}` and `{name}` differ only in case, which a Delta table does not allow");
                self.report(problem(Code::Duplicate, message).help("rename one"));
            }
            let declared = typing.declared.get(name);
            let Some(data_type) =
                declared.map(|column| column.data_type.clone()).or_else(|| Type::from_arrow(field.data_type()))
            else {
                let found = describe(field.data_type());
                let problem =
                    problem(Code::InvalidType, format!("`{name}` has the type {found}, which a table cannot store"));
                self.report(problem.help("give it another with `cast(… as TYPE)`, or take a part of it"));
                continue;
            };
            if name.contains([' ', ',', ';', '{', '}', '(', ')', '\n', '\t', '=']) {
                let message = format!("some engines cannot read a Delta column named `{name}`");
                self.report(
                    problem(Code::AwkwardColumnName, message).help("give it a plain name with `rename` or `as`"),
                );
            }
            let doc = declared.and_then(|column| column.doc.clone());
            columns.push(Column { doc, ..Column::new(name, data_type, field.is_nullable()) });
        }
        if typing.lowering.shown().next().is_none() {
            self.report(Problem::new(Code::Missing, rule, "this rule leaves no columns").help("keep at least one"));
        }
        (self.errors == before).then_some(columns)
    }
}
