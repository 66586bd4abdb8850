//! Column ids. Each value in a query has its own, so no two columns can be confused by their names.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_common::{Column, ExprSchema, Result, internal_datafusion_err};
use datafusion_expr::{Expr, ExprSchemable};

/// A user's column cannot have a name with this prefix.
const PREFIX: &str = "elt ";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Id(usize);

pub(crate) type Ids = BTreeSet<Id>;

impl Id {
    pub(crate) fn name(self) -> String {
        format!("{PREFIX}{}", self.0)
    }

    pub(crate) fn column(self) -> Column {
        Column::new_unqualified(self.name())
    }

    pub(crate) fn expr(self) -> Expr {
        Expr::Column(self.column())
    }

    /// The id, if the expression is a bare column.
    pub(crate) fn of(expression: &Expr) -> Option<Id> {
        Id::of_column(expression.try_as_col()?)
    }

    fn of_column(column: &Column) -> Option<Id> {
        column.name.strip_prefix(PREFIX)?.parse().ok().map(Id)
    }
}

/// The columns that an expression reads.
pub(crate) fn ids_in(expression: &Expr) -> Ids {
    expression.column_refs().into_iter().filter_map(Id::of_column).collect()
}

pub(crate) fn substitute(expression: Expr, values: &HashMap<Id, Expr>) -> Result<Expr> {
    let replaced = expression.transform_up(|part| {
        Ok(match Id::of(&part).and_then(|id| values.get(&id)) {
            Some(value) => Transformed::yes(value.clone()),
            None => Transformed::no(part),
        })
    });
    Ok(replaced?.data)
}

/// A substitution that puts the second column of each pair in place of the first.
pub(crate) fn renaming(pairs: impl IntoIterator<Item = (Id, Id)>) -> HashMap<Id, Expr> {
    pairs.into_iter().map(|(old, new)| (old, new.expr())).collect()
}

/// The number of operators and operands in an expression.
pub(crate) fn size(expression: &Expr) -> usize {
    let mut size = 0;
    let _ = expression.apply(|_| {
        size += 1;
        Ok(TreeNodeRecursion::Continue)
    });
    size
}

/// The type of each id. All count as nullable, since that depends on where in the plan a column is read.
#[derive(Clone, Debug, Default)]
pub(crate) struct Columns {
    fields: Vec<FieldRef>,
    domain_keys: Ids,
}

impl Columns {
    pub(crate) fn add(&mut self, data_type: &DataType) -> Id {
        self.fields.push(Arc::new(Field::new("", data_type.clone(), true)));
        Id(self.fields.len() - 1)
    }

    pub(crate) fn add_for(&mut self, value: &Expr) -> Result<Id> {
        let data_type = value.get_type(self)?;
        Ok(self.add(&data_type))
    }

    pub(crate) fn add_like(&mut self, other: Id) -> Id {
        self.fields.push(Arc::clone(&self.fields[other.0]));
        Id(self.fields.len() - 1)
    }

    /// Adds a key of the domain of a subquery. See `decorrelate.rs`.
    pub(super) fn add_domain_key(&mut self, outer: Id) -> Id {
        let id = self.add_like(outer);
        self.domain_keys.insert(id);
        id
    }

    pub(crate) fn is_domain(&self, key: Id) -> bool {
        self.domain_keys.contains(&key)
    }

    pub(crate) fn type_of(&self, id: Id) -> &DataType {
        self.fields[id.0].data_type()
    }
}

impl ExprSchema for Columns {
    fn field_from_column(&self, column: &Column) -> Result<&FieldRef> {
        let field = Id::of_column(column).and_then(|id| self.fields.get(id.0));
        field.ok_or_else(|| internal_datafusion_err!("the column `{column}` has no id"))
    }
}
