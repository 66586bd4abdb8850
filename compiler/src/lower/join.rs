//! The join behind `lookup` and `expect … references`.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_expr::utils::conjunction;
use datafusion_expr::{Expr, ExprSchemable, JoinType, LogicalPlanBuilder, ident, lit};
use elt_plan::{VALID_FROM, VALID_TO};

use super::error::{LowerResult, refuse};
use super::lowering::Lowering;
use crate::diagnostic::Code;
use crate::schema::projection;
use crate::sql::unite;

/// A column that is true in a row that found a match, and null in the others.
pub(crate) const FOUND: &str = "elt found";
/// A column that the other table must have for a join with `at`: the earliest `valid_from` of the row's key.
pub(crate) const FIRST_VALID_FROM: &str = "elt first";

/// Adds `fetched` and `FOUND` to each row, from its match in `table`. A row must have at most one match.
/// `on` pairs our columns with the table's. `at` is our column whose time selects a version.
pub(crate) fn join_matches(
    lowering: &mut Lowering,
    table: LogicalPlanBuilder,
    on: &[(String, String)],
    at: Option<&str>,
    fetched: Vec<Expr>,
) -> LowerResult {
    let renamed =
        table.schema().columns().into_iter().map(|column| Expr::Column(column.clone()).alias(other_name(&column.name)));
    let renamed = renamed.chain([lit(true).alias(FOUND)]).collect();
    let table = LogicalPlanBuilder::from(projection(renamed, Arc::new(table.build()?))?);
    let both = table.schema().join(lowering.plan.schema())?;
    let pair = |ours: &str, other: &str| {
        let (mut ours, mut other) = (ident(ours), other_column(other));
        unite([&mut ours, &mut other], &both, "compare").map(|()| (ours, other))
    };
    for (ours, key) in on {
        let (wanted, own) = (pair(ours, key)?.1.get_type(&both)?, other_column(key).get_type(&both)?);
        if wanted.is_floating() && (own == DataType::Int64 || own.is_decimal()) {
            let message = format!("as a float, `{ours}` could match several values of `{key}`; `cast` it first");
            return refuse(Code::TypeMismatch, message);
        }
    }
    let mut conditions =
        on.iter().map(|(ours, key)| pair(ours, key).map(|(ours, key)| ours.eq(key))).collect::<Result<Vec<_>, _>>()?;
    if let Some(at) = at {
        let ((time, from), (_, to)) = (pair(at, VALID_FROM)?, pair(at, VALID_TO)?);
        conditions.push(time.clone().is_not_null());
        // A time before a key's first version matches that version.
        conditions.push(time.clone().gt_eq(from).or(other_column(VALID_FROM).eq(other_column(FIRST_VALID_FROM))));
        conditions.push(to.clone().is_null().or(time.lt(to)));
    }
    let columns = lowering.all_columns().map(ident).chain(fetched).chain([ident(FOUND)]).collect();
    // A join holds its left side in memory, and the other table is usually the smaller one.
    lowering.plan =
        table.join_on(std::mem::take(&mut lowering.plan), JoinType::Right, conjunction(conditions))?.build()?;
    lowering.project(columns)
}

/// A column of the other table, for use in `fetched`.
pub(crate) fn other_column(column: &str) -> Expr {
    ident(other_name(column))
}

fn other_name(column: &str) -> String {
    format!("elt their {column}")
}
