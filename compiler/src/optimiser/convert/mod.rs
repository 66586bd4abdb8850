//! Makes a relation from a typed plan. This is no optimisation: every query needs it in order to run.

mod aggregates;
mod joins;
mod lists;
mod subqueries;
mod ties;
mod windows;

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_common::{Column, DFSchema, DFSchemaRef, Result, ScalarValue, not_impl_err, plan_err};
use datafusion_expr::{self as logical, Distinct, Expr, LogicalPlan, SortExpr};

use super::Planning;
use super::columns::{Columns, Id};
use super::constants::Folder;
use super::floats::comparable;
use super::relation::{Relation, SortKey, distinct_keys};

/// The relation, and the id of each of the plan's columns.
pub(super) fn convert(plan: &LogicalPlan, columns: &mut Columns, planning: &Planning) -> Result<(Relation, Vec<Id>)> {
    let folder = Folder::new(Arc::clone(planning.options));
    let mut converter = Converter { columns, planning, folder, outer: Vec::new() };
    let Rows { relation, scope, order, .. } = match plan {
        LogicalPlan::Limit(limit) => converter.limit(limit, !planning.is_shown)?,
        _ => converter.convert(plan)?,
    };
    let is_sorted = order.is_empty() || matches!(&relation, Relation::Limit { order: own, .. } if *own == order);
    let sorted = |relation| Relation::Limit { input: Box::new(relation), order, skip: 0, fetch: None };
    Ok((if is_sorted { relation } else { sorted(relation) }, scope.ids))
}

struct Converter<'a> {
    columns: &'a mut Columns,
    planning: &'a Planning<'a>,
    folder: Folder,
    /// The columns of the queries round the one that is being converted, the innermost last.
    outer: Vec<Scope>,
}

/// A plan's columns, and their ids.
#[derive(Clone)]
struct Scope {
    schema: DFSchemaRef,
    ids: Vec<Id>,
}

/// A converted plan.
struct Rows {
    relation: Relation,
    scope: Scope,
    /// From an `order by`. The rows are sorted only where that has an effect, such as for a `limit`.
    order: Vec<SortKey>,
    /// The position of each row in the lists or the `values` that it comes from. It breaks the ties that `order` leaves.
    positions: Vec<Id>,
    /// The relation before any subquery was joined to it, so that the copies which subqueries take do not nest.
    before_subqueries: Option<Relation>,
}

impl Rows {
    fn new(relation: Relation, schema: &DFSchemaRef, ids: Vec<Id>) -> Rows {
        let scope = Scope { schema: Arc::clone(schema), ids };
        Rows { relation, scope, order: Vec::new(), positions: Vec::new(), before_subqueries: None }
    }

    /// The same rows in the same order, with other columns.
    fn with_columns(self, schema: &DFSchemaRef, ids: Vec<Id>) -> Rows {
        Rows { order: self.order, positions: self.positions, ..Rows::new(self.relation, schema, ids) }
    }

    fn change(&mut self, change: impl FnOnce(Relation) -> Relation) {
        self.relation = change(std::mem::take(&mut self.relation));
    }
}

/// Values that one node needs as columns. They are added to its input together.
type Values = Vec<(Id, Expr)>;

impl Converter<'_> {
    fn convert(&mut self, plan: &LogicalPlan) -> Result<Rows> {
        self.convert_within(plan, None)
    }

    /// `mentioned` is what the rest of the same `select` reads, if `plan` is its window or its `qualify`.
    fn convert_within(&mut self, plan: &LogicalPlan, mentioned: Option<&HashSet<Column>>) -> Result<Rows> {
        let schema = plan.schema();
        match plan {
            LogicalPlan::TableScan(scan) => {
                let columns = self.new_ids(schema);
                Ok(Rows::new(
                    Relation::Scan { scan: Box::new(scan.clone()), columns: columns.clone() },
                    schema,
                    columns,
                ))
            }
            LogicalPlan::Projection(projection) => {
                let (mut rows, mut values) = (self.input_of_select(plan, &projection.input)?, Values::new());
                let ids = projection.expr.iter().map(|value| self.column(value, &mut rows, &mut values));
                let ids = ids.collect::<Result<_>>()?;
                rows.change(|relation| relation.compute(values));
                Ok(rows.with_columns(schema, ids))
            }
            LogicalPlan::Filter(filter) => {
                let rows = self.convert_within(&filter.input, mentioned)?;
                self.filter(rows, &filter.predicate)
            }
            LogicalPlan::Sort(sort) => {
                let (mut rows, mut values) = (self.convert(&sort.input)?, Values::new());
                let order = self.sort_keys(&sort.expr, &mut rows, &mut values)?;
                rows.change(|relation| relation.compute(values));
                let rows = Rows { order, before_subqueries: None, ..rows };
                Ok(if sort.fetch.is_some() { self.take(&sort.input, rows, 0, sort.fetch, true) } else { rows })
            }
            LogicalPlan::SubqueryAlias(logical::SubqueryAlias { input, .. })
            | LogicalPlan::Subquery(logical::Subquery { subquery: input, .. })
            | LogicalPlan::Repartition(logical::Repartition { input, .. }) => {
                let rows = self.convert(input)?;
                let ids = rows.scope.ids.clone();
                Ok(rows.with_columns(schema, ids))
            }
            LogicalPlan::Limit(limit) => self.limit(limit, true),
            LogicalPlan::Join(join) => self.join(join),
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate),
            LogicalPlan::Window(window) => self.window(window, mentioned),
            LogicalPlan::Distinct(Distinct::All(input)) => self.distinct(input),
            LogicalPlan::Distinct(Distinct::On(distinct)) => self.distinct_on(plan, distinct),
            LogicalPlan::Unnest(unnest) => self.unnest(unnest),
            LogicalPlan::Union(union) => {
                let inputs = union.inputs.iter().map(|input| self.convert(input)).collect::<Result<_>>()?;
                Ok(self.union(inputs, schema))
            }
            LogicalPlan::Values(values) => self.values(values),
            LogicalPlan::EmptyRelation(empty) if empty.produce_one_row && schema.fields().is_empty() => {
                Ok(Rows::new(Relation::Unit, schema, Vec::new()))
            }
            LogicalPlan::Extension(node) if !plan.expressions().is_empty() => self.step(plan, node),
            LogicalPlan::RecursiveQuery(query) => {
                let rows = self.opaque(plan.clone())?;
                let mut readings = 0;
                rows.relation.walk(&mut |part| {
                    let is_own = |scan: &logical::TableScan| scan.table_name == query.name.as_str().into();
                    readings += usize::from(matches!(part, Relation::Scan { scan, .. } if is_own(scan)));
                });
                if readings > 1 {
                    return not_impl_err!("a recursive query that needs the rows of its last round twice");
                }
                Ok(rows)
            }
            LogicalPlan::EmptyRelation(_) | LogicalPlan::Extension(_) => self.opaque(plan.clone()),
            _ => not_impl_err!("a statement other than `select`"),
        }
    }

    fn new_ids(&mut self, schema: &DFSchema) -> Vec<Id> {
        schema.fields().iter().map(|field| self.columns.add(field.data_type())).collect()
    }

    /// An expression over the ids of `rows`. Its subqueries are joined to them.
    fn expression(&mut self, expression: &Expr, rows: &mut Rows) -> Result<Expr> {
        let converted = self.replace_names(expression.clone(), rows)?;
        self.folder.fold(converted, self.columns)
    }

    fn replace_names(&mut self, expression: Expr, rows: &mut Rows) -> Result<Expr> {
        match expression {
            Expr::Alias(alias) => self.replace_names(*alias.expr, rows),
            Expr::Column(column) => Ok(rows.scope.ids[rows.scope.schema.index_of_column(&column)?].expr()),
            Expr::OuterReferenceColumn(field, column) => self.outer_column(&column, field.data_type()).map(Id::expr),
            Expr::Exists(_) | Expr::InSubquery(_) | Expr::SetComparison(_) | Expr::ScalarSubquery(_) => {
                self.subquery_value(&expression, rows)
            }
            Expr::AggregateFunction(_) => plan_err!("an aggregate cannot stand here; compute it in a select list"),
            Expr::WindowFunction(_) => plan_err!("a window function cannot stand here; use `qualify` or a subquery"),
            Expr::Unnest(_) => plan_err!("`unnest` cannot stand here; put it in a select list or in `from`"),
            _ => Ok(expression.map_children(|part| self.replace_names(part, rows).map(Transformed::yes))?.data),
        }
    }

    fn outer_column(&self, column: &Column, planned_type: &DataType) -> Result<Id> {
        let found = self.outer.iter().rev().find_map(|scope| {
            let is_it = |(table, field): (Option<&_>, &arrow::datatypes::FieldRef)| {
                table == column.relation.as_ref() && *field.name() == column.name
            };
            Some(scope.ids[scope.schema.iter().position(is_it)?])
        });
        match found {
            None => plan_err!("this subquery cannot read `{}`; group by it, or select it first", column.name),
            // For a lateral, DataFusion takes the type from a table of the same name in a `from` further out.
            Some(id) if !self.columns.type_of(id).equals_datatype(planned_type) => {
                plan_err!("two tables round this subquery have a column `{column}`; give one of them another alias")
            }
            Some(id) => Ok(id),
        }
    }

    /// The column that holds an expression's value. Unless `rows` has one, it is added to `values`.
    fn column(&mut self, expression: &Expr, rows: &mut Rows, values: &mut Values) -> Result<Id> {
        let value = self.expression(expression, rows)?;
        self.column_for(value, rows, values)
    }

    /// As `column`, for a value by which rows are grouped or sorted.
    fn key(&mut self, expression: &Expr, rows: &mut Rows, values: &mut Values) -> Result<Id> {
        let value = comparable(self.expression(expression, rows)?, self.columns)?;
        self.column_for(value, rows, values)
    }

    fn column_for(&mut self, value: Expr, rows: &Rows, values: &mut Values) -> Result<Id> {
        // A column of an outer query is copied, since an outer join within the subquery may set the copy to null.
        match Id::of(&value).filter(|id| rows.scope.ids.contains(id)) {
            Some(id) => Ok(id),
            None => self.add_value(value, values),
        }
    }

    fn add_value(&mut self, value: Expr, values: &mut Values) -> Result<Id> {
        if let Some((id, _)) = values.iter().find(|(_, known)| *known == value && !value.is_volatile()) {
            return Ok(*id);
        }
        let id = self.columns.add_for(&value)?;
        values.push((id, value));
        Ok(id)
    }

    fn sort_keys(&mut self, keys: &[SortExpr], rows: &mut Rows, values: &mut Values) -> Result<Vec<SortKey>> {
        let keys = keys.iter().map(|key| {
            Ok(SortKey { id: self.key(&key.expr, rows, values)?, ascending: key.asc, nulls_first: key.nulls_first })
        });
        Ok(distinct_keys(keys.collect::<Result<Vec<_>>>()?))
    }

    /// Converts the input of a select list, and tells its windows which columns the `select` reads.
    fn input_of_select(&mut self, select: &LogicalPlan, input: &LogicalPlan) -> Result<Rows> {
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

    /// With `must_repeat`, a limit without an order takes the same rows every time.
    fn limit(&mut self, limit: &logical::Limit, must_repeat: bool) -> Result<Rows> {
        let rows = self.convert(&limit.input)?;
        let (skip, fetch) = (self.row_count(limit.skip.as_deref())?, self.row_count(limit.fetch.as_deref())?);
        Ok(self.take(&limit.input, rows, skip.unwrap_or(0), fetch, must_repeat))
    }

    fn take(&self, plan: &LogicalPlan, mut rows: Rows, skip: usize, fetch: Option<usize>, must_repeat: bool) -> Rows {
        if must_repeat || !rows.order.is_empty() {
            rows.order = self.break_ties(plan, &rows, &[], Vec::new(), None);
        }
        let order = rows.order.clone();
        rows.change(|input| Relation::Limit { input: Box::new(input), order, skip, fetch });
        rows
    }

    fn row_count(&mut self, count: Option<&Expr>) -> Result<Option<usize>> {
        let Some(count) = count else { return Ok(None) };
        match self.constant(count)? {
            Some(value) if value.is_null() => Ok(None),
            Some(ScalarValue::Int64(Some(rows @ 0..))) => Ok(Some(usize::try_from(rows).unwrap_or(usize::MAX))),
            _ => plan_err!("`limit` and `offset` take a constant that is not negative"),
        }
    }

    fn constant(&mut self, expression: &Expr) -> Result<Option<ScalarValue>> {
        Ok(self.expression(expression, &mut unit())?.as_literal().cloned())
    }

    fn union(&mut self, inputs: Vec<Rows>, schema: &DFSchemaRef) -> Rows {
        let columns = self.new_ids(schema);
        let branches = |rows: Rows| match rows.relation {
            Relation::Union { inputs, columns } if columns == rows.scope.ids => inputs,
            other => vec![(other, rows.scope.ids)],
        };
        let inputs = inputs.into_iter().flat_map(branches).collect();
        Rows::new(Relation::Union { inputs, columns: columns.clone() }, schema, columns)
    }

    /// A node of the compiler's own that has expressions, and passes its input's columns on.
    fn step(&mut self, plan: &LogicalPlan, node: &logical::Extension) -> Result<Rows> {
        let [input] = plan.inputs()[..] else { return not_impl_err!("a step with several inputs") };
        let mut rows = self.convert(input)?;
        let expressions =
            plan.expressions().iter().map(|own| self.expression(own, &mut rows)).collect::<Result<_>>()?;
        let relation = Relation::Step { input: Box::new(rows.relation), node: node.clone(), expressions };
        Ok(Rows::new(relation, plan.schema(), rows.scope.ids))
    }

    fn opaque(&mut self, node: LogicalPlan) -> Result<Rows> {
        let inputs =
            node.inputs().into_iter().map(|input| self.convert(input).map(|own| (own.relation, own.scope.ids)));
        let inputs = inputs.collect::<Result<_>>()?;
        let (schema, columns) = (Arc::clone(node.schema()), self.new_ids(node.schema()));
        Ok(Rows::new(Relation::Opaque { node: Box::new(node), inputs, columns: columns.clone() }, &schema, columns))
    }
}

fn unit() -> Rows {
    Rows::new(Relation::Unit, &Arc::new(DFSchema::empty()), Vec::new())
}

fn subquery_of(expression: &Expr) -> Option<&logical::Subquery> {
    match expression {
        Expr::ScalarSubquery(subquery) => Some(subquery),
        Expr::Exists(test) => Some(&test.subquery),
        Expr::InSubquery(test) => Some(&test.subquery),
        Expr::SetComparison(test) => Some(&test.subquery),
        _ => None,
    }
}

fn has_subquery(expression: &Expr) -> bool {
    expression.exists(|part| Ok(subquery_of(part).is_some())).unwrap_or(true)
}

/// The columns that an expression reads, also from within its subqueries.
fn read_columns(expression: &Expr) -> Vec<Column> {
    let mut read = Vec::new();
    let _ = expression.apply(|part| {
        match (part, subquery_of(part)) {
            (Expr::Column(column) | Expr::OuterReferenceColumn(_, column), _) => read.push(column.clone()),
            (_, Some(subquery)) => read.extend(outer_columns(&subquery.subquery)),
            _ => {}
        }
        Ok(TreeNodeRecursion::Continue)
    });
    read
}

/// DataFusion's own list leaves out those that only a subquery further in reads.
fn outer_columns(plan: &LogicalPlan) -> Vec<Column> {
    let mut read = Vec::new();
    let _ = plan.apply_with_subqueries(|node| {
        node.apply_expressions(|expression| {
            expression.apply(|part| {
                if let Expr::OuterReferenceColumn(_, column) = part {
                    read.push(column.clone());
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    });
    read
}
