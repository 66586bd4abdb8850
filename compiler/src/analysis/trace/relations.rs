//! Follows columns through the nodes of a plan.

use std::sync::Arc;

use arrow::datatypes::FieldRef;
use datafusion_common::Column;
use datafusion_expr::{Distinct, Expr, Join, JoinType, LogicalPlan, RecursiveQuery, TableScan};
use elt_plan::{EACH, KeyedKind, is_internal};

use super::expressions::{note_computed, sorted_by, trace_conditions, trace_expressions};
use super::tracer::Tracer;
use crate::analysis::flow::{Flow, Flows, computed_from, united};
use crate::analysis::inspect::{extension, group_keys, operands, table_name};
use crate::kernels::Kernel;
use crate::lower::{KeyedNode, OnFailure, RowCheckNode};
use crate::python_node::PythonNode;

/// A nested recursive query is traced again for each round of the one around it, so deeper ones are approximated.
const MAX_EXACT_RECURSION_DEPTH: usize = 3;

/// `is_cut` means that a `limit` takes only the first rows, so the sort keys decide which rows stay.
pub(super) fn trace_plan(tracer: &mut Tracer, plan: &LogicalPlan, is_cut: bool) -> Flows {
    match plan {
        LogicalPlan::TableScan(scan) => {
            let flows = trace_scan(tracer, scan);
            tracer.trace.reads_labels |= flows.iter().any(|flow| flow.has_labels());
            flows
        }
        LogicalPlan::Join(join) => trace_join(tracer, join),
        LogicalPlan::RecursiveQuery(query) => trace_recursion(tracer, query),
        LogicalPlan::Subquery(lateral) => trace_plan(tracer, &lateral.subquery, false),
        LogicalPlan::Union(union) => {
            let branches: Vec<Flows> = union.inputs.iter().map(|input| trace_plan(tracer, input, false)).collect();
            branches.into_iter().reduce(|all, branch| united(all, &branch)).unwrap_or_default()
        }
        LogicalPlan::Values(values) => {
            let rows: Vec<Flows> = values.values.iter().map(|row| trace_expressions(tracer, row)).collect();
            rows.into_iter().reduce(|all, row| united(all, &row)).unwrap_or_default()
        }
        _ => match plan.inputs().as_slice() {
            [input] => {
                let passes_order = matches!(plan, LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_));
                let flows = trace_plan(tracer, input, matches!(plan, LogicalPlan::Limit(_)) || is_cut && passes_order);
                tracer.within(input.schema(), flows.clone(), |tracer| trace_operator(tracer, plan, flows, is_cut))
            }
            _ => vec![Arc::default(); plan.schema().fields().len()],
        },
    }
}

fn trace_operator(tracer: &mut Tracer, plan: &LogicalPlan, input: Flows, is_cut: bool) -> Flows {
    match plan {
        LogicalPlan::Projection(projection) => {
            let flows = trace_expressions(tracer, &projection.expr);
            if let Some(sources) = &mut tracer.sources_by_name {
                for (field, flow) in projection.schema.fields().iter().zip(&flows) {
                    sources.entry(field.name().clone()).or_default().extend(flow.whole().direct);
                }
            }
            return flows;
        }
        LogicalPlan::Window(window) => return [input, trace_expressions(tracer, &window.window_expr)].concat(),
        LogicalPlan::Aggregate(aggregate) => {
            let mut flows = trace_expressions(tracer, group_keys(&aggregate.group_expr));
            tracer.picks_rows(&flows);
            // Grouping sets add a column of their own.
            flows.resize(aggregate.schema.fields().len() - aggregate.aggr_expr.len(), Arc::default());
            return [flows, trace_expressions(tracer, &aggregate.aggr_expr)].concat();
        }
        LogicalPlan::Distinct(Distinct::On(distinct)) => {
            trace_conditions(
                tracer,
                distinct.on_expr.iter().chain(sorted_by(distinct.sort_expr.as_deref().unwrap_or(&[]))),
            );
            return trace_expressions(tracer, &distinct.select_expr);
        }
        LogicalPlan::Unnest(unnest) => {
            let flow = |(index, field): (&usize, &FieldRef)| {
                let whole = &input[*index];
                if unnest.struct_type_columns.contains(index) {
                    // A field's own name may hold dots too.
                    let parent = format!("{}.", unnest.input.schema().field(*index).name());
                    Arc::new(field.name().strip_prefix(&parent).map_or_else(|| whole.whole(), |name| whole.field(name)))
                } else if unnest.list_type_columns.iter().any(|(list, _)| list == index) {
                    Arc::new(Flow { copy_of: None, ..Flow::clone(whole) })
                } else {
                    Arc::clone(whole)
                }
            };
            return unnest.dependency_indices.iter().zip(unnest.schema.fields()).map(flow).collect();
        }
        LogicalPlan::Filter(filter) => trace_conditions(tracer, [&filter.predicate]),
        LogicalPlan::Sort(sort) if is_cut || sort.fetch.is_some() => trace_conditions(tracer, sorted_by(&sort.expr)),
        LogicalPlan::Sort(sort) => sorted_by(&sort.expr).for_each(|key| note_computed(tracer, key)),
        LogicalPlan::Distinct(Distinct::All(_)) => tracer.picks_rows(&input),
        _ => {}
    }
    if let Some(python) = extension(plan) {
        return trace_python(tracer, python, &input);
    }
    extension(plan).inspect(|keep| trace_row_check(tracer, keep));
    match extension(plan) {
        Some(fold) => trace_keyed(tracer, fold, plan, input),
        None => input,
    }
}

fn trace_scan(tracer: &Tracer, scan: &TableScan) -> Flows {
    let name = table_name(scan);
    let input = tracer.inputs.input(&name);
    let round = tracer.rounds.iter().rfind(|(own, _)| *own == name).map(|(_, flows)| flows);
    if let (Some(flows), None) = (round, input) {
        return flows.clone();
    }
    let flow = |(index, field): (usize, &FieldRef)| {
        if is_internal(field.name()) && input.is_none_or(|(node, _)| index >= node.columns.len()) {
            return Arc::default();
        }
        // A scan leaves out only hidden columns, which come last.
        let mut own = input.and_then(|(_, facts)| facts.flows.get(index).cloned()).unwrap_or_default();
        if let Some(each) = input.and_then(|(node, _)| node.for_each()).filter(|_| field.name() == EACH) {
            Arc::make_mut(&mut own).declare(&each.labels);
        }
        Arc::new(own.read_as(&format!("{name}.{}", field.name()).into()))
    };
    let flows: Flows = scan.projected_schema.fields().iter().enumerate().map(flow).collect();
    // A recursive query with the name of a table cannot be distinguished from that table. Both count, so that no label
    // is lost.
    match round.filter(|round| round.len() == flows.len()) {
        Some(round) => united(flows, round),
        None => flows,
    }
}

fn trace_join(tracer: &mut Tracer, join: &Join) -> Flows {
    let left = trace_plan(tracer, &join.left, false);
    tracer.within(join.left.schema(), left.clone(), |tracer| {
        let right = trace_plan(tracer, &join.right, false);
        trace_conditions(tracer, join.on.iter().map(|(left, _)| left));
        tracer.within(join.right.schema(), right.clone(), |tracer| {
            trace_conditions(tracer, join.on.iter().map(|(_, right)| right).chain(&join.filter));
        });
        let mut flows = match join.join_type {
            JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => left,
            JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => right,
            JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full => [left, right].concat(),
        };
        flows.resize(join.schema.fields().len(), Arc::default());
        flows
    })
}

fn trace_recursion(tracer: &mut Tracer, query: &RecursiveQuery) -> Flows {
    let mut flows = trace_plan(tracer, &query.static_term, false);
    loop {
        tracer.rounds.push((query.name.clone(), flows.clone()));
        let round = trace_plan(tracer, &query.recursive_term, false);
        tracer.rounds.pop();
        // Fields are merged, since otherwise each round could nest them deeper and the loop would not end.
        let next = united(flows.clone(), &round.iter().map(|flow| Arc::new(flow.whole())).collect());
        if tracer.rounds.len() >= MAX_EXACT_RECURSION_DEPTH {
            let any = Arc::new(computed_from(&next));
            return vec![any; next.len()];
        } else if next == flows {
            tracer.picks_rows(if query.is_distinct { &flows } else { &[] });
            return flows;
        }
        flows = next;
    }
}

fn trace_row_check(tracer: &mut Tracer, keep: &RowCheckNode) {
    note_computed(tracer, &keep.condition);
    // Rejecting a value that fails its cast is not a filter that the author chose, so it is left out of the lineage.
    let is_cast = |operand: &&Expr| matches!(Kernel::called_by(operand), Some(Kernel::WhyInvalid(_)));
    if matches!(keep.verdict, OnFailure::Filter | OnFailure::Reject { .. })
        && !operands(&keep.condition).iter().any(is_cast)
    {
        trace_conditions(tracer, [&keep.condition]);
    }
    let Some((schema, flows)) = tracer.scopes.last().filter(|_| keep.verdict != OnFailure::Filter) else { return };
    for (field, flow) in schema.fields().iter().zip(flows) {
        tracer.trace.tested.entry(field.name().clone()).or_default().extend(flow.whole().labels.into_keys());
    }
}

/// A script may compute any column from any other, choose its rows by them, and quote them in an exception.
fn trace_python(tracer: &mut Tracer, python: &PythonNode, input: &Flows) -> Flows {
    tracer.picks_rows(input);
    let (all, mut flows) = (computed_from(input), Flows::new());
    for (index, column) in python.step.returns.iter().enumerate() {
        let mut flow = all.clone();
        flow.declare(python.step.labels.get(index).map_or(&[], Vec::as_slice));
        tracer.trace.computes_on_labels |= flow.has_labels();
        tracer.trace.tested.entry(column.name.clone()).or_default().extend(flow.labels.keys().cloned());
        flows.push(Arc::new(flow));
    }
    flows
}

fn trace_keyed(tracer: &mut Tracer, fold: &KeyedNode, plan: &LogicalPlan, mut flows: Flows) -> Flows {
    let keyed = &fold.keyed;
    let named = |name: &String| tracer.column(&Column::from_name(name), 0);
    let deciding: Flows = keyed.by.iter().chain(&keyed.latest).chain(&keyed.at).map(named).collect();
    let mut time = computed_from(&keyed.at.iter().map(named).collect::<Flows>());
    time.indirect.extend(keyed.track.iter().map(named).flat_map(|flow| flow.sources()));
    let marks = flows.split_off(flows.len().saturating_sub(KeyedNode::MARKS));
    tracer.picks_rows(&[deciding, marks].concat());
    if keyed.kind == KeyedKind::History {
        flows.extend([Arc::new(time.clone()), Arc::new(time.clone())]);
        flows.push(Arc::new(Flow { indirect: time.sources().collect(), ..Flow::default() }));
    }
    flows.resize(plan.schema().fields().len(), Arc::default());
    flows
}
