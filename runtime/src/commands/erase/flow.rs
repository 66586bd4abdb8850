//! Works out by which columns a table's rows can be traced to the stream's.
//!
//! A column traces its row if it is an unchanged copy of one of the stream's, and the row exists only because of stream
//! rows that have this value. So after a grouping or a window, only the columns that it divides the rows by still do.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::empty::EmptyTable;
use datafusion::logical_expr::{Distinct, Expr, JoinType, LogicalPlan};
use elt_compiler::internal::{KeyedNode, RowCheckNode, lower_rule};
use elt_plan::{Column, Node, arrow_schema};

use crate::exec::engine::QueryTables;
use crate::exec::workspace::Workspace;

/// How the rows of a table or of a plan depend on the stream.
#[derive(Clone)]
pub(super) enum Flow {
    Unrelated,
    /// For each column, the index of the stream's column that it traces its row by.
    Traced(Vec<Option<usize>>),
    /// A row may exist without the stream's rows, or may depend on those of several people.
    Mixed,
}

/// The flow of the stream, and of each of the rules, which must each come after their inputs.
pub(super) fn flows(workspace: &Workspace, stream: &Node, rules: &[&Node]) -> HashMap<String, Flow> {
    let mut tables = QueryTables::default();
    for node in workspace.pipeline.nodes.iter().filter(|node| node.publish().is_none()) {
        let schema = arrow_schema(&node.columns, node.hidden_columns());
        tables.add(&node.name, Arc::new(EmptyTable::new(schema)), node.hidden_columns());
    }
    let own = |(index, column): (usize, &Column)| (!column.data_type.is_nested()).then_some(index);
    let mut flows =
        HashMap::from([(stream.name.clone(), Flow::Traced(stream.columns.iter().enumerate().map(own).collect()))]);
    for (node, rule) in rules.iter().filter_map(|node| Some((node, node.rule()?))) {
        let plan = lower_rule(rule, &workspace.scope(&tables), None).ok();
        let flow = match plan.map(|plan| (flow_of(&plan, &flows), plan)) {
            Some((Flow::Traced(origins), plan)) => {
                let origin = |name: &str| origins[plan.schema().index_of_column_by_name(None, name)?];
                Flow::Traced(node.columns.iter().map(|column| origin(&column.name)).collect())
            }
            // The rule reads a node that is built from the stream, in whatever way.
            _ => Flow::Mixed,
        };
        flows.insert(node.name.clone(), flow);
    }
    flows
}

fn flow_of(plan: &LogicalPlan, tables: &HashMap<String, Flow>) -> Flow {
    let mut has_related_subquery = false;
    let visited = plan.apply_subqueries(|subquery| {
        has_related_subquery |= !matches!(flow_of(subquery, tables), Flow::Unrelated);
        Ok(TreeNodeRecursion::Continue)
    });
    let inputs = match plan {
        LogicalPlan::Subquery(subquery) => vec![&*subquery.subquery],
        other => other.inputs(),
    };
    let flows = Vec::from_iter(inputs.iter().map(|input| flow_of(input, tables)));
    let origins = match plan {
        _ if has_related_subquery || visited.is_err() => None,
        LogicalPlan::TableScan(scan) => {
            let name = &scan.table_name;
            match tables.get(&name.schema().map_or(name.table().to_owned(), |zone| format!("{zone}.{}", name.table())))
            {
                None => return Flow::Unrelated,
                Some(Flow::Traced(origins)) if scan.projection.is_none() => Some(origins.clone()),
                Some(_) => None,
            }
        }
        _ if flows.iter().all(|flow| matches!(flow, Flow::Unrelated)) => return Flow::Unrelated,
        _ => traced_columns(plan, &inputs, &flows),
    };
    origins.map_or(Flow::Mixed, |mut origins| {
        origins.resize(plan.schema().fields().len(), None);
        Flow::Traced(origins)
    })
}

/// `None` if the operator mixes rows. The columns after the last that it returns trace nothing.
fn traced_columns(plan: &LogicalPlan, inputs: &[&LogicalPlan], flows: &[Flow]) -> Option<Vec<Option<usize>>> {
    let width = |side: usize| inputs[side].schema().fields().len();
    match (plan, flows) {
        (LogicalPlan::Join(join), [Flow::Traced(left), Flow::Unrelated]) => {
            let keeps_left =
                [JoinType::Inner, JoinType::Left, JoinType::LeftSemi, JoinType::LeftAnti, JoinType::LeftMark];
            keeps_left.contains(&join.join_type).then(|| left.clone())
        }
        (LogicalPlan::Join(join), [Flow::Unrelated, Flow::Traced(right)]) => {
            let keeps_right = matches!(join.join_type, JoinType::Inner | JoinType::Right);
            keeps_right.then(|| [&vec![None; width(0)][..], right].concat())
        }
        (LogicalPlan::Union(_), _) => {
            let traced = |flow: &Flow| if let Flow::Traced(origins) = flow { Some(origins.clone()) } else { None };
            let all: Vec<_> = flows.iter().map(traced).collect::<Option<_>>()?;
            let shared = |(index, origin): (usize, &Option<usize>)| {
                origin.filter(|_| all.iter().all(|own| own.get(index) == Some(origin)))
            };
            Some(all.first()?.iter().enumerate().map(shared).collect())
        }
        (_, [Flow::Traced(origins)]) => through_one_input(plan, inputs[0].schema(), origins),
        _ => None,
    }
}

fn through_one_input(plan: &LogicalPlan, input: &DFSchema, origins: &[Option<usize>]) -> Option<Vec<Option<usize>>> {
    let origin = |expression: &Expr| {
        origins[input.maybe_index_of_column(expression.clone().unalias_nested().data.try_as_col()?)?]
    };
    let by_name = || {
        let origin = |name: &String| origins[input.index_of_column_by_name(None, name)?];
        plan.schema().fields().iter().map(|field| origin(field.name())).collect()
    };
    match plan {
        LogicalPlan::Projection(projection) => Some(projection.expr.iter().map(origin).collect()),
        LogicalPlan::Aggregate(aggregate) => Some(aggregate.group_expr.iter().map(origin).collect()),
        LogicalPlan::Window(window) => {
            let divides = |own: &usize, expression: &Expr| match expression.clone().unalias_nested().data {
                Expr::WindowFunction(function) => {
                    function.params.partition_by.iter().any(|part| origin(part) == Some(*own))
                }
                _ => false,
            };
            let staying =
                |own: &Option<usize>| own.filter(|own| window.window_expr.iter().all(|each| divides(own, each)));
            Some(origins.iter().map(staying).collect())
        }
        LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Distinct(Distinct::All(_)) => {
            Some(origins.to_vec())
        }
        LogicalPlan::Sort(sort) if sort.fetch.is_none() => Some(origins.to_vec()),
        LogicalPlan::Extension(own) if own.node.as_any().is::<RowCheckNode>() => Some(origins.to_vec()),
        // Each row that a keyed step returns is one of its input's.
        LogicalPlan::Extension(own) if own.node.as_any().is::<KeyedNode>() => Some(by_name()),
        LogicalPlan::Unnest(unnest) => Some(unnest.dependency_indices.iter().map(|&index| origins[index]).collect()),
        _ => None,
    }
}
