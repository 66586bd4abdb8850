//! What is known of the rows and the columns at one point of a plan.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use datafusion_common::DFSchema;
use datafusion_expr::Expr;

use super::dependencies::{Closure, Dependency, Variable};
use crate::schema::Indexed;

/// One of the inputs that a join combines: a table, or the result of a grouping or a union.
pub(crate) struct JoinedPart {
    pub(crate) row: Variable,
    /// The tables that its rows are made from.
    pub(crate) tables: Vec<String>,
    pub(crate) has_key: bool,
    pub(super) is_grouped: bool,
    pub(super) branches: Option<UnionColumn>,
}

impl JoinedPart {
    pub(super) fn new(row: Variable, tables: Vec<String>, has_key: bool) -> JoinedPart {
        JoinedPart { row, tables, has_key, is_grouped: false, branches: None }
    }

    pub(super) fn grouped(row: Variable, tables: Vec<String>) -> JoinedPart {
        JoinedPart { is_grouped: true, ..JoinedPart::new(row, tables, true) }
    }
}

#[derive(Clone, Default)]
pub(crate) struct ValueFacts {
    pub(crate) variable: Variable,
    /// The parts that the value is computed from, except those that only the conditions of a `case` read.
    pub(crate) owners: Vec<Arc<JoinedPart>>,
    pub(crate) is_present: bool,
    /// Wherever the value is not null, these outer joins found a match.
    pub(crate) matches: Vec<Variable>,
    /// The row variable of a full join, and the side of that join in whose rows the value is never null.
    pub(super) present_in: Option<(Variable, usize)>,
    pub(super) role: ValueRole,
}

#[derive(Clone, Default)]
pub(super) enum ValueRole {
    #[default]
    Plain,
    /// The result of `row_number`, `rank` or `dense_rank`.
    Rank,
    /// It is one of these literals. Different texts are different values.
    OneOf(Arc<BTreeSet<String>>),
    /// A list that holds no value twice.
    DistinctList,
    /// A dependency that holds among the rows where the value is true (or, for `WhenNull`, null).
    WhenTrue(Dependency),
    WhenNull(Dependency),
}

#[derive(Default)]
pub(crate) struct RowFacts {
    pub(crate) columns: Vec<ValueFacts>,
    pub(crate) row: Variable,
    pub(crate) parts: Vec<Arc<JoinedPart>>,
    pub(crate) dependencies: Vec<Dependency>,
    pub(super) bounds: Vec<RangeBound>,
}

impl RowFacts {
    pub(super) fn depend(&mut self, from: Vec<Variable>, to: Vec<Variable>, is_sure: bool) {
        self.dependencies.push(Dependency { from, to, is_sure });
    }

    pub(crate) fn closure(&self, must_be_sure: bool) -> Closure<'_> {
        Closure::new(self.dependencies.iter().filter(|dependency| dependency.is_sure || !must_be_sure))
    }

    pub(crate) fn variables(&self) -> Vec<Variable> {
        variables(&self.columns)
    }

    /// The owner of a value that belongs to the whole row.
    pub(super) fn as_part(&self) -> JoinedPart {
        JoinedPart::new(self.row, tables(&self.parts), self.parts.iter().all(|part| part.has_key))
    }
}

pub(super) fn variables(values: &[ValueFacts]) -> Vec<Variable> {
    values.iter().map(|value| value.variable).collect()
}

pub(super) fn tables(parts: &[Arc<JoinedPart>]) -> Vec<String> {
    let tables: BTreeSet<_> = parts.iter().flat_map(|part| &part.tables).collect();
    tables.into_iter().cloned().collect()
}

pub(super) fn named(relation: &RowFacts, schema: &DFSchema, names: &[String]) -> Vec<Variable> {
    let variable = |name: &String| Indexed(schema).index_of_name(name).map(|index| relation.columns[index].variable);
    names.iter().map(|name| variable(name).unwrap_or(relation.row)).collect()
}

/// A column of a union, with the branches in which to look for fan-out.
pub(super) struct UnionColumn {
    pub(super) relations: Arc<[RowFacts]>,
    /// The variables of all the union's columns.
    pub(super) variables: Arc<[Variable]>,
    pub(super) column: usize,
}

/// The lesser and the greater side of a comparison. It is remembered, since a range may start in `on` and end in
/// `where`.
pub(super) type RangeBound = Arc<[ComparisonSide; 2]>;

pub(super) struct ComparisonSide {
    /// `None` for a bare column, so that it compares equal under any alias.
    pub(super) expression: Option<Expr>,
    pub(super) columns: Vec<Variable>,
    pub(super) rows: HashSet<Variable>,
}

pub(super) fn columns_in(expression: &Expr, schema: &DFSchema, relation: &RowFacts) -> Vec<ValueFacts> {
    let indices = expression.column_refs().into_iter().filter_map(|column| Indexed(schema).index_of(column));
    indices.filter_map(|index| relation.columns.get(index)).cloned().collect()
}
