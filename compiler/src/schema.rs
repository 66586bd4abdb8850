//! Finds columns by name in logarithmic time. DataFusion searches a schema from its start for each name, so work on
//! all the columns of a wide table takes it quadratic time.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use arrow::datatypes::{FieldRef, Fields};
use datafusion_common::tree_node::TreeNode;
use datafusion_common::{Column, DFSchema, ExprSchema, Result, TableReference};
use datafusion_expr::{Aggregate, Expr, ExprSchemable, LogicalPlan, Projection};

/// With fewer columns, a search from the start is faster than building an index.
const MIN_INDEXED_COLUMNS: usize = 64;
/// A walk through a plan looks at only a few schemas at a time.
const MAX_KEPT_INDEXES: usize = 8;

/// The positions of a list's items, in the order of their names.
pub(crate) struct NameIndex(Vec<usize>);

impl NameIndex {
    pub(crate) fn new<T>(items: &[T], name: fn(&T) -> &str) -> NameIndex {
        let mut positions = Vec::from_iter(0..items.len());
        positions.sort_by_key(|&position| name(&items[position]));
        NameIndex(positions)
    }

    /// The positions of the items with this name, in ascending order. `items` and `name` must be as for `new`.
    pub(crate) fn find<T>(&self, items: &[T], name: fn(&T) -> &str, wanted: &str) -> &[usize] {
        let rest = &self.0[self.0.partition_point(|&position| name(&items[position]) < wanted)..];
        &rest[..rest.iter().take_while(|&&position| name(&items[position]) == wanted).count()]
    }
}

/// A schema that gives the same answers as the one that it wraps, but faster.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Indexed<'a>(pub(crate) &'a DFSchema);

impl<'a> Indexed<'a> {
    pub(crate) fn is_wide(self) -> bool {
        self.0.fields().len() >= MIN_INDEXED_COLUMNS
    }

    pub(crate) fn index_of(self, column: &Column) -> Option<usize> {
        self.first(column.relation.as_ref(), &column.name)
    }

    /// The first column with this name, in any table.
    pub(crate) fn index_of_name(self, name: &str) -> Option<usize> {
        self.first(None, name)
    }

    /// It fails if several tables have a column with this name.
    pub(crate) fn field_named(self, name: &str) -> Result<&'a FieldRef> {
        let only = |found: &[usize]| if let [only] = found { Some(*only) } else { None };
        match self.is_wide().then(|| self.with_name(name, only)).flatten() {
            Some(index) => Ok(self.0.field(index)),
            None => self.0.field_with_unqualified_name(name),
        }
    }

    /// Only the columns with these names, for a function of DataFusion that takes nothing but a `DFSchema`.
    pub(crate) fn narrowed<'n>(self, names: impl IntoIterator<Item = &'n str>) -> Result<DFSchema> {
        let mut kept = Vec::new();
        names.into_iter().for_each(|name| self.with_name(name, |found| kept.extend(found)));
        kept.sort_unstable();
        kept.dedup();
        let fields = kept.into_iter().map(|index: usize| self.0.qualified_field(index));
        let fields = fields.map(|(table, field)| (table.cloned(), Arc::clone(field)));
        DFSchema::new_with_metadata(fields.collect(), self.0.metadata().clone())
    }

    fn first(self, table: Option<&TableReference>, name: &str) -> Option<usize> {
        if !self.is_wide() {
            return self.0.index_of_column_by_name(table, name);
        }
        let is_in_table = |&index: &usize| {
            table.is_none_or(|table| self.0.qualified_field(index).0.is_some_and(|own| table.resolved_eq(own)))
        };
        self.with_name(name, |found| found.iter().copied().find(is_in_table))
    }

    fn with_name<T>(self, name: &str, read: impl FnOnce(&[usize]) -> T) -> T {
        let fields = self.0.fields();
        read(index_of_fields(fields).find(fields, field_name, name))
    }
}

impl ExprSchema for Indexed<'_> {
    fn field_from_column(&self, column: &Column) -> Result<&FieldRef> {
        if column.relation.is_none() {
            return self.field_named(&column.name);
        }
        self.index_of(column).map_or_else(|| self.0.field_from_column(column), |index| Ok(self.0.field(index)))
    }
}

fn field_name(field: &FieldRef) -> &str {
    field.name()
}

/// A `DFSchema` has no place for an index, so each thread keeps those of the last few.
fn index_of_fields(fields: &Fields) -> Rc<NameIndex> {
    thread_local! {
        /// Each entry holds on to its fields, so that no other list can get their address.
        static KEPT: RefCell<Vec<(Fields, Rc<NameIndex>)>> = const { RefCell::new(Vec::new()) };
    }
    KEPT.with_borrow_mut(|kept| {
        let entry = match kept.iter().rposition(|(own, _)| std::ptr::eq::<[FieldRef]>(&**own, &**fields)) {
            Some(position) => kept.remove(position),
            None => (fields.clone(), Rc::new(NameIndex::new(fields, field_name))),
        };
        if kept.len() == MAX_KEPT_INDEXES {
            kept.remove(0);
        }
        let index = Rc::clone(&entry.1);
        kept.push(entry);
        index
    })
}

/// The same node as from `Projection::try_new`.
pub(crate) fn projection(values: Vec<Expr>, input: Arc<LogicalPlan>) -> Result<LogicalPlan> {
    let columns: &DFSchema = input.schema();
    let fields = values.iter().map(|value| value.to_field(&Indexed(columns))).collect::<Result<_>>()?;
    let mut schema = DFSchema::new_with_metadata(fields, columns.metadata().clone())?;
    let keys = columns.functional_dependencies();
    if !keys.is_empty() {
        // DataFusion counts a value as a column of the input if the two are displayed alike.
        let indices: HashMap<String, usize> =
            columns.field_names().into_iter().zip(0..columns.fields().len()).rev().collect();
        let copied = |value: &Expr| {
            let value = if let Expr::Alias(alias) = value { &alias.expr } else { value };
            indices.get(&value.to_string()).copied().unwrap_or(usize::MAX)
        };
        let copies = Vec::from_iter(values.iter().map(copied));
        schema = schema.with_functional_dependencies(keys.project_functional_dependencies(&copies, values.len()))?;
    }
    Projection::try_new_with_schema(values, input, Arc::new(schema)).map(LogicalPlan::Projection)
}

/// The same node as from `Aggregate::try_new`.
pub(crate) fn aggregation(input: Arc<LogicalPlan>, keys: Vec<Expr>, calls: Vec<Expr>) -> Result<LogicalPlan> {
    let columns = Indexed(input.schema());
    let is_special = |part: &Expr| matches!(part, Expr::GroupingSet(_) | Expr::WindowFunction(_));
    let mut aggregates = 0;
    let is_plain = |value: &Expr| {
        let has_special = value.exists(|part| {
            aggregates += usize::from(matches!(part, Expr::AggregateFunction(_)));
            Ok(is_special(part))
        });
        matches!(has_special, Ok(false))
    };
    // DataFusion expands or refuses the others, such as an aggregate inside an aggregate.
    let are_plain = columns.is_wide() && keys.iter().chain(&calls).all(is_plain) && aggregates == calls.len();
    if !are_plain || HashSet::<&Expr>::from_iter(&keys).len() < keys.len() {
        return Aggregate::try_new(input, keys, calls).map(LogicalPlan::Aggregate);
    }
    let fields = keys.iter().chain(&calls).map(|value| value.to_field(&columns)).collect::<Result<_>>()?;
    let schema = DFSchema::new_with_metadata(fields, columns.0.metadata().clone())?;
    Aggregate::try_new_with_schema(input, keys, calls, Arc::new(schema)).map(LogicalPlan::Aggregate)
}
