//! The two ways in which the runtime runs a rule that can be refreshed. Both plan it in the same way, so a refresh
//! finds the totals that a build has stored.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion_common::Result;
use datafusion_expr::{Expr, Extension, LogicalPlan};
use elt_plan::{Node, Pipeline, fingerprint};

use super::engine::{Change, RefreshEngine};
use super::operators::{Detached, needs};
use super::origins::{Origin, Origins};
use super::restrict::Queries;
use super::totals::{Totals, TotalsNode, can_store_key};
use crate::analysis::table_name;
use crate::executable::{Executable, Goal, optimised};
use crate::optimiser::{self, Aggregate, Columns, Ids, Optimised, Relation, ids_in};
use crate::sql::analyse;

/// As `executable`, with a `TotalsNode` wherever a later refresh needs stored totals. `plan` computes `node`.
pub fn executable_with_totals(plan: LogicalPlan, pipeline: &Pipeline, node: &Node) -> Result<Executable> {
    let plan = analyse(plan)?;
    let Optimised { relation, results, mut columns } = with_totals(&plan, pipeline, node)?;
    let relation = optimiser::order_joins(relation, pipeline)?;
    optimiser::finish(relation, (&results, plan.schema()), &mut columns, true).map(Executable::new)
}

/// Returns the queries for the rows that the table gains and loses. Those may have rows in common.
pub fn refresh(
    plan: LogicalPlan,
    pipeline: &Pipeline,
    node: &Node,
    engine: &mut impl RefreshEngine,
) -> Result<Change<Executable>> {
    let Optimised { relation, results, columns } = with_totals(&analyse(plan)?, pipeline, node)?;
    let mut queries = Queries { engine, columns };
    let changed = queries.changed(relation, &results.iter().copied().collect())?;
    changed.change.try_map(|rows| queries.query(rows, &results))
}

fn with_totals(plan: &LogicalPlan, pipeline: &Pipeline, node: &Node) -> Result<Optimised> {
    let Optimised { relation, results, mut columns } = optimised(plan, pipeline, Goal::Store)?;
    let mut has_grouping = false;
    relation.walk(&mut |part| has_grouping |= matches!(part, Relation::Aggregate(_)));
    // A step that redacts a column may come after a grouping by it.
    if !has_grouping || node.rule().is_none_or(|rule| rule.redactions().next().is_some()) {
        return Ok(Optimised { relation, results, columns });
    }
    let whole = optimiser::emitted(relation.clone(), (&results, plan.schema()), &mut columns.clone(), true)?;
    let mut rewriter = TotalsRewriter {
        pipeline,
        labels: node.columns.iter().flat_map(|column| &column.labels).collect(),
        origins: Origins::of(&relation),
        plan_hash: fingerprint(&whole.display_indent().to_string()),
        count: 0,
        columns: &mut columns,
    };
    let relation = rewriter.rewrite(relation, &results.iter().copied().collect())?;
    Ok(Optimised { relation, results, columns })
}

struct TotalsRewriter<'a> {
    pipeline: &'a Pipeline,
    /// The labels that the table itself has. Its totals may hold no value with another.
    labels: BTreeSet<&'a String>,
    origins: Origins,
    plan_hash: String,
    count: usize,
    columns: &'a mut Columns,
}

impl TotalsRewriter<'_> {
    fn rewrite(&mut self, relation: Relation, needed: &Ids) -> Result<Relation> {
        let needs = needs(&relation, needed);
        let (detached, inputs) = Detached::from(relation)?;
        let inputs = inputs.into_iter().zip(&needs).map(|(input, needed)| self.rewrite(input, needed));
        let relation = detached.over(inputs.collect::<Result<Vec<_>>>()?)?;
        let Relation::Aggregate(aggregate) = relation else { return Ok(relation) };
        // Every grouping counts, so that a name keeps its meaning when an edit of labels changes which are stored.
        self.count += 1;
        let totals = Totals::of(&aggregate, needed, self.columns)?.ok();
        let Some(totals) = totals.filter(|totals| self.should_store(&aggregate, totals)) else {
            return Ok(Relation::Aggregate(aggregate));
        };
        let Aggregate { input, keys, .. } = aggregate;
        let node = TotalsNode::new(format!("{}-{}", self.plan_hash, self.count), keys.len());
        let stored = keys.iter().map(|(id, _)| id).chain(totals.functions.iter().map(|(id, _)| id));
        let expressions = stored.map(|id| id.expr()).collect();
        let input = Box::new(input.compute(totals.arguments).aggregate(keys, totals.functions));
        Ok(Relation::Step { input, node: Extension { node: Arc::new(node) }, expressions }.compute(totals.results))
    }

    fn should_store(&self, aggregate: &Aggregate, totals: &Totals) -> bool {
        let mut may_change = false;
        aggregate.input.walk(&mut |part| {
            let Relation::Scan { scan, .. } = part else { return };
            may_change |= self.pipeline.node(&table_name(scan)).is_some_and(Node::has_known_changes);
        });
        let is_sum =
            |function: &&Expr| !matches!(function, Expr::AggregateFunction(call) if call.func.name() == "count");
        let summed = totals.functions.iter().chain(&totals.arguments).map(|(_, value)| value).filter(is_sum);
        let stored = aggregate.keys.iter().map(|(id, _)| *id).chain(summed.flat_map(ids_in));
        may_change
            && aggregate.sets.is_none()
            && aggregate.keys.iter().all(|(id, _)| can_store_key(self.columns.type_of(*id)))
            && self.origins.of_values(stored).into_iter().all(|origin| self.may_store(origin))
    }

    fn may_store(&self, (input, name): &Origin) -> bool {
        let Some(input) = self.pipeline.node(input) else { return true };
        // A hidden column such as `_file` may hold the value of `for_each`.
        let labels = input.column(name).map(|column| &column.labels).or(input.for_each().map(|each| &each.labels));
        labels.into_iter().flatten().all(|label| self.labels.contains(label))
    }
}
