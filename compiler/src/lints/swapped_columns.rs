//! `swapped-columns`: the branches of a union have columns of the same names in different places.

use datafusion_common::Column;
use datafusion_expr::{Distinct, Expr, LogicalPlan};

use super::context::{Context, Site};
use super::expressions::bare_column;
use crate::analysis::table_name;
use crate::diagnostic::{Code, Problem};

pub(super) fn check(context: &Context, site: Site) -> Option<()> {
    let LogicalPlan::Union(union) = site.plan else { return None };
    let (first, others) = union.inputs.split_first()?;
    for branch in others {
        check_branch(context, site, first, branch);
    }
    Some(())
}

fn check_branch(context: &Context, site: Site, first: &LogicalPlan, branch: &LogicalPlan) -> Option<()> {
    let names: Vec<&String> = first.schema().fields().iter().map(|field| field.name()).collect();
    let selected: Vec<Option<&Column>> = (0..names.len()).map(|index| selected_column(branch, index)).collect();
    let place = |index: usize| names.iter().position(|name| selected[index].is_some_and(|own| own.name == **name));
    let is_misplaced = |index: usize| place(index).is_some_and(|other| other != index);
    let index = (0..names.len()).find(|&index| is_misplaced(index) && place(index).is_some_and(is_misplaced))?;
    // Both directions of one table's pairs are united on purpose.
    if first_table(first) == first_table(branch) {
        return None;
    }
    let (source, column) = (context.source(site)?, selected[index]?);
    let written = column.spans().first().and_then(|span| source.sql.planned(span));
    let next = written.and_then(|span| source.sql.tokens_after(span).first());
    if next.is_some_and(|token| !source.sql.is_any(*token, &[",", "from"])) {
        return None;
    }
    let message = format!(
        "a union matches columns by their place, so this branch's `{}` goes into `{}`",
        column.name, names[index]
    );
    let problem = Problem::new(Code::SwappedColumns, written.or(context.keyword(site))?, message);
    context.report(
        written.and(Some(source)),
        problem.help("list the columns in the same order, or write `union all by name`"),
    )
}

/// The column that a branch selects at a place. Typing may have given it the name that the first branch has there.
fn selected_column(branch: &LogicalPlan, index: usize) -> Option<&Column> {
    match branch {
        LogicalPlan::Distinct(Distinct::All(input)) => selected_column(input, index),
        LogicalPlan::Projection(projection) => {
            let column = projection.expr.get(index).and_then(|result: &Expr| bare_column(result))?;
            match &*projection.input {
                input @ LogicalPlan::Projection(_) => {
                    selected_column(input, input.schema().maybe_index_of_column(column)?)
                }
                _ => Some(column),
            }
        }
        _ => None,
    }
}

fn first_table(plan: &LogicalPlan) -> Option<String> {
    if let LogicalPlan::TableScan(scan) = plan { Some(table_name(scan)) } else { first_table(plan.inputs().first()?) }
}
