//! The state of one conversion, and the operations that every kind of plan node needs.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_common::{Column, DFSchema, DFSchemaRef, Result, plan_err};
use datafusion_expr::{Expr, LogicalPlan};

use super::references::read_columns;
use crate::optimiser::columns::{Columns, Id};
use crate::optimiser::constants::ConstantFolder;
use crate::optimiser::relation::{Relation, SortKey};
use crate::optimiser::settings::OptimiserSettings;
use crate::optimiser::sortable::can_sort;

pub(super) struct Converter<'a> {
    pub(super) columns: &'a mut Columns,
    pub(super) settings: &'a OptimiserSettings<'a>,
    pub(super) folder: ConstantFolder,
    /// The columns of the queries around the current one, the innermost last.
    pub(super) outer: Vec<PlanColumns>,
    /// Whether the current plan feeds a Python step, which can see the order of its rows.
    pub(super) feeds_python: bool,
    /// Converts a plan of any kind. It is passed in, because it calls the modules that convert each kind, and those
    /// need it for their inputs.
    pub(super) convert_plan: fn(&mut Converter, &LogicalPlan, Option<&HashSet<Column>>) -> Result<Converted>,
}

/// A plan's columns, and their ids.
#[derive(Clone)]
pub(super) struct PlanColumns {
    pub(super) schema: DFSchemaRef,
    pub(super) ids: Vec<Id>,
}

/// A converted plan.
pub(super) struct Converted {
    pub(super) relation: Relation,
    pub(super) scope: PlanColumns,
    /// From an `order by`. The rows are sorted only where that has an effect, such as for a `limit`.
    pub(super) order: Vec<SortKey>,
    /// The position of each row in the lists or the `values` that it comes from. It breaks the ties that `order`
    /// leaves.
    pub(super) positions: Vec<Id>,
    /// The relation before any subquery was joined to it. Subqueries copy this, so that their copies do not nest.
    pub(super) before_subqueries: Option<Relation>,
}

impl Converted {
    pub(super) fn new(relation: Relation, schema: &DFSchemaRef, ids: Vec<Id>) -> Converted {
        let scope = PlanColumns { schema: Arc::clone(schema), ids };
        Converted { relation, scope, order: Vec::new(), positions: Vec::new(), before_subqueries: None }
    }

    /// The same rows in the same order, with other columns.
    pub(super) fn with_columns(self, schema: &DFSchemaRef, ids: Vec<Id>) -> Converted {
        Converted { order: self.order, positions: self.positions, ..Converted::new(self.relation, schema, ids) }
    }

    pub(super) fn change(&mut self, change: impl FnOnce(Relation) -> Relation) {
        self.relation = change(std::mem::take(&mut self.relation));
    }
}

pub(super) fn unit() -> Converted {
    Converted::new(Relation::Unit, &Arc::new(DFSchema::empty()), Vec::new())
}

/// Values that one node needs as columns. They are added to its input together.
pub(super) type NewColumns = Vec<(Id, Expr)>;

impl Converter<'_> {
    pub(super) fn convert(&mut self, plan: &LogicalPlan) -> Result<Converted> {
        self.convert_within(plan, None)
    }

    /// If `plan` is the window or the `qualify` of a `select`, `mentioned` has the columns that the `select` reads.
    pub(super) fn convert_within(
        &mut self,
        plan: &LogicalPlan,
        mentioned: Option<&HashSet<Column>>,
    ) -> Result<Converted> {
        (self.convert_plan)(self, plan, mentioned)
    }

    pub(super) fn new_ids(&mut self, schema: &DFSchema) -> Vec<Id> {
        schema.fields().iter().map(|field| self.columns.add(field.data_type())).collect()
    }

    pub(super) fn outer_column(&self, column: &Column, planned_type: &DataType) -> Result<Id> {
        let found = self.outer.iter().rev().find_map(|scope| {
            let is_it = |(table, field): (Option<&_>, &arrow::datatypes::FieldRef)| {
                table == column.relation.as_ref() && *field.name() == column.name
            };
            Some(scope.ids[scope.schema.iter().position(is_it)?])
        });
        match found {
            None => plan_err!("this subquery cannot read `{}`; group by it, or select it first", column.name),
            // For a lateral, DataFusion takes the type from a table of the same name in an outer `from`. See
            // `tests/cases/sql/subqueries.case`.
            Some(id) if !self.columns.type_of(id).equals_datatype(planned_type) => {
                plan_err!("two tables round this subquery have a column `{column}`; give one of them another alias")
            }
            Some(id) => Ok(id),
        }
    }

    pub(super) fn column_for(&mut self, value: Expr, rows: &Converted, values: &mut NewColumns) -> Result<Id> {
        // A column of an outer query is copied, since an outer join within the subquery may set the copy to null.
        match Id::of(&value).filter(|id| rows.scope.ids.contains(id)) {
            Some(id) => Ok(id),
            None => self.add_value(value, values),
        }
    }

    pub(super) fn add_value(&mut self, value: Expr, values: &mut NewColumns) -> Result<Id> {
        if let Some((id, _)) = values.iter().find(|(_, known)| *known == value && !value.is_volatile()) {
            return Ok(*id);
        }
        let id = self.columns.add_for(&value)?;
        values.push((id, value));
        Ok(id)
    }

    /// Converts the input of a select list, and tells its windows which columns the `select` reads.
    pub(super) fn input_of_select(&mut self, select: &LogicalPlan, input: &LogicalPlan) -> Result<Converted> {
        let mut nodes = vec![select];
        nodes.extend(std::iter::successors(Some(input), |node| node.inputs().first().copied()).take_while(|node| {
            matches!(node, LogicalPlan::Window(_))
                || matches!(node, LogicalPlan::Filter(filter) if matches!(*filter.input, LogicalPlan::Window(_)))
        }));
        if nodes.len() == 1 {
            return self.convert(input);
        }
        let mut mentioned = HashSet::new();
        for node in nodes {
            mentioned.extend(node.expressions().iter().flat_map(read_columns));
        }
        self.convert_within(input, Some(&mentioned))
    }

    pub(super) fn union(&mut self, inputs: Vec<Converted>, schema: &DFSchemaRef) -> Converted {
        let columns = self.new_ids(schema);
        let branches = |rows: Converted| match rows.relation {
            Relation::Union { inputs, columns } if columns == rows.scope.ids => inputs,
            other => vec![(other, rows.scope.ids)],
        };
        let inputs = inputs.into_iter().flat_map(branches).collect();
        Converted::new(Relation::Union { inputs, columns: columns.clone() }, schema, columns)
    }

    pub(super) fn opaque(&mut self, node: LogicalPlan) -> Result<Converted> {
        let inputs =
            node.inputs().into_iter().map(|input| self.convert(input).map(|own| (own.relation, own.scope.ids)));
        let inputs = inputs.collect::<Result<_>>()?;
        let (schema, columns) = (Arc::clone(node.schema()), self.new_ids(node.schema()));
        Ok(Converted::new(
            Relation::Opaque { node: Box::new(node), inputs, columns: columns.clone() },
            &schema,
            columns,
        ))
    }

    pub(super) fn can_sort(&self, id: Id) -> bool {
        can_sort(self.columns.type_of(id))
    }
}
