//! What a check may look at, and how it reports.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;

use datafusion_common::{Column, DFSchema};
use datafusion_expr::{Distinct, Expr, LogicalPlan};
use elt_grammar::internal::{Expectation, Span, Sql, Statement, StatementKind};

use super::expressions::{bare_column, columns, filter_condition};
use super::tracker::Tracker;
use crate::alias::unaliased;
use crate::analysis::{InputFacts, RowFacts, ValueFacts, Variable, extension};
use crate::diagnostic::Problem;
use crate::lower::RowCheckNode;
use crate::schema::Indexed;
use crate::sql::{Expansion, ProjectFunction, WrittenSql};

/// Each report searches the SQL, so their number is limited.
const MAX_REPORTS_PER_RULE: usize = 100;

/// A node of the plan, with the rows that its expressions read. For a join or a union, those are its own rows.
#[derive(Clone, Copy)]
pub(super) struct Site<'a> {
    pub(super) plan: &'a LogicalPlan,
    pub(super) schema: &'a DFSchema,
    pub(super) rows: &'a RowFacts,
}

impl<'a> Site<'a> {
    /// The node's expressions, other than plain columns.
    pub(super) fn expressions(self) -> Vec<&'a Expr> {
        let computed = |expression: &&Expr| !matches!(unaliased(expression), Expr::Column(_) | Expr::Literal(..));
        match self.plan {
            LogicalPlan::Projection(node) => node.expr.iter().filter(computed).collect(),
            LogicalPlan::Aggregate(node) => node.group_expr.iter().chain(&node.aggr_expr).filter(computed).collect(),
            LogicalPlan::Window(node) => node.window_expr.iter().collect(),
            LogicalPlan::Distinct(Distinct::On(node)) => node.select_expr.iter().filter(computed).collect(),
            LogicalPlan::Join(node) => node.filter.iter().collect(),
            LogicalPlan::Filter(node) => vec![&node.predicate],
            other => Vec::from_iter(extension::<RowCheckNode>(other).map(|node| &node.condition)),
        }
    }

    /// The condition of an `on`, a `where` or a `filter`.
    pub(super) fn condition(self) -> Option<&'a Expr> {
        if let LogicalPlan::Join(join) = self.plan { join.filter.as_ref() } else { filter_condition(self.plan) }
    }

    pub(super) fn value(self, column: &Column) -> Option<&'a ValueFacts> {
        self.rows.columns.get(Indexed(self.schema).index_of(column)?)
    }

    /// For an expression that is just a column.
    pub(super) fn value_of(self, expression: &Expr) -> Option<&'a ValueFacts> {
        self.value(bare_column(expression)?)
    }

    /// The variables of all the columns that some expressions read.
    pub(super) fn variables<'e>(self, expressions: impl IntoIterator<Item = &'e Expr>) -> Vec<Variable> {
        let columns = expressions.into_iter().flat_map(Expr::column_refs);
        columns.filter_map(|column| Some(self.value(column)?.variable)).collect()
    }
}

/// A statement of a rule, and how far the plan had grown after it.
pub(crate) struct LoweredStatement<'a> {
    statement: &'a Statement,
    height: usize,
}

impl<'a> LoweredStatement<'a> {
    pub(crate) fn new(statement: &'a Statement, plan: &LogicalPlan) -> Self {
        LoweredStatement { statement, height: spine(plan).count() }
    }

    /// A `pivot` has SQL too, but its plan is made from another text.
    fn sql(&self) -> Option<&'a Sql> {
        match &self.statement.kind {
            StatementKind::Sql(sql) | StatementKind::Expect { condition: Expectation::Condition(sql), .. } => Some(sql),
            StatementKind::Step(arguments) => arguments.expression.as_ref(),
            _ => None,
        }
    }
}

/// A node, its last input, and so on. Each step puts its nodes on top of these.
fn spine(plan: &LogicalPlan) -> impl Iterator<Item = &LogicalPlan> {
    std::iter::successors(Some(plan), |plan| plan.inputs().pop())
}

/// The SQL of one statement.
pub(super) struct Source {
    pub(super) sql: WrittenSql,
    expansion: Expansion,
    /// False if it calls a function of the project. An edit could then fall inside that function's body.
    is_editable: bool,
}

pub(crate) struct Context<'a> {
    pub(super) inputs: &'a dyn InputFacts,
    pub(super) tracker: Tracker,
    functions: &'a HashMap<String, ProjectFunction>,
    root: &'a LogicalPlan,
    statements: &'a [LoweredStatement<'a>],
    sources: Vec<OnceCell<Option<Source>>>,
    problems: RefCell<Vec<Problem>>,
}

impl<'a> Context<'a> {
    pub(crate) fn new(
        root: &'a LogicalPlan,
        statements: &'a [LoweredStatement<'a>],
        inputs: &'a dyn InputFacts,
        functions: &'a HashMap<String, ProjectFunction>,
    ) -> Self {
        let sources = statements.iter().map(|_| OnceCell::new()).collect();
        Context {
            inputs,
            tracker: Tracker::default(),
            functions,
            root,
            statements,
            sources,
            problems: RefCell::default(),
        }
    }

    pub(crate) fn into_parts(self) -> (Vec<Problem>, Tracker) {
        (self.problems.into_inner(), self.tracker)
    }

    /// The SQL that a node was planned from. `None` for a step that has none.
    pub(super) fn source(&self, site: Site) -> Option<&Source> {
        self.source_at(self.statement_index(site.plan))
    }

    /// The rule's `sql`, which is the only place for a subquery.
    pub(super) fn query(&self) -> Option<&Source> {
        self.source_at(0)
    }

    /// The keyword of the statement that a node was planned from.
    pub(super) fn keyword(&self, site: Site) -> Option<Span> {
        Some(self.statements.get(self.statement_index(site.plan))?.statement.keyword.span)
    }

    /// Reports a problem whose spans are in the SQL of `source`. Without a source, they are in the file.
    pub(super) fn report(&self, source: Option<&Source>, mut problem: Problem) -> Option<()> {
        if let Some(source) = source {
            let start = source.expansion.locate(Span { start: 0, end: 1 }).start;
            problem = source.expansion.relocate(problem);
            problem.fixes.retain(|_| source.is_editable);
            for (span, _) in problem.fixes.iter_mut().flat_map(|fix| &mut fix.edits) {
                *span = span.shifted(start);
            }
        }
        self.problems.borrow_mut().push(problem);
        Some(())
    }

    fn statement_index(&self, plan: &LogicalPlan) -> usize {
        let height = spine(self.root).skip_while(|own| !std::ptr::eq(*own, plan)).count();
        self.statements.partition_point(|statement| statement.height < height)
    }

    fn source_at(&self, index: usize) -> Option<&Source> {
        let statement = self.statements.get(index).filter(|_| self.problems.borrow().len() < MAX_REPORTS_PER_RULE)?;
        let read = || {
            let written = statement.sql()?;
            let expansion = Expansion::new(written, &|name| self.functions.get(name)).ok()?;
            let sql = WrittenSql::new(&expansion.text, matches!(statement.statement.kind, StatementKind::Sql(_)))?;
            Some(Source { sql, is_editable: written.value.contains(&expansion.text), expansion })
        };
        self.sources[index].get_or_init(read).as_ref()
    }
}

impl Source {
    /// Where an expression's first column is written.
    pub(super) fn anchor(&self, expression: &Expr) -> Option<Span> {
        self.anchors(expression).into_iter().next()
    }

    /// Where each column of an expression is written, from left to right.
    pub(super) fn anchors(&self, expression: &Expr) -> Vec<Span> {
        let columns = columns(expression);
        let mut spans: Vec<Span> =
            columns.iter().filter_map(|column| self.sql.planned(column.spans().first()?)).collect();
        spans.sort();
        spans
    }

    /// A column as it is written.
    pub(super) fn name(&self, column: &Column) -> String {
        let span = column.spans().first().and_then(|span| self.sql.planned(span));
        span.map_or_else(|| column.name.clone(), |span| self.sql.slice(span).to_owned())
    }

    /// Some of the SQL, on one line and short enough for a message.
    pub(super) fn excerpt(&self, span: Span) -> String {
        const MAX_CHARACTERS: usize = 60;
        let line = self.sql.slice(span).split_whitespace().collect::<Vec<_>>().join(" ");
        match line.char_indices().nth(MAX_CHARACTERS) {
            Some((end, _)) => format!("{}…", &line[..end]),
            None => line,
        }
    }
}
