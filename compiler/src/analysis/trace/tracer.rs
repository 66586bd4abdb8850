//! The state of one trace.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion_common::{Column, DFSchemaRef};
use datafusion_expr::LogicalPlan;

use crate::analysis::facts::InputFacts;
use crate::analysis::flow::{Flow, Flows, SourceColumn, computed_from};
use crate::schema::Indexed;

#[derive(Default)]
pub(crate) struct Trace {
    /// One for each column of the plan.
    pub(crate) columns: Flows,
    /// The columns that filter, join or group the rows.
    pub(crate) rows: BTreeSet<SourceColumn>,
    /// The labels that each name carries at any step that tests rows.
    pub(crate) tested: BTreeMap<String, BTreeSet<String>>,
    /// Whether an input has a labelled column. `computes_on_labels` says whether a function that can fail may receive
    /// its values.
    pub(crate) reads_labels: bool,
    pub(crate) computes_on_labels: bool,
}

pub(super) struct Tracer<'a> {
    pub(super) inputs: &'a dyn InputFacts,
    /// The columns in scope, the innermost last.
    pub(super) scopes: Vec<(DFSchemaRef, Flows)>,
    /// For each enclosing recursive query, its name and the flows of its rounds so far.
    pub(super) rounds: Vec<(String, Flows)>,
    pub(super) trace: Trace,
    /// The number of expressions that can fail and that enclose the current one.
    pub(super) open_calls: usize,
    /// Collected only where it is asked for.
    pub(super) sources_by_name: Option<BTreeMap<String, BTreeSet<SourceColumn>>>,
    /// Traces a subquery. It is passed in, because tracing a plan needs to trace its expressions in turn.
    pub(super) trace_subquery: TracePlan,
}

type TracePlan = fn(&mut Tracer, &LogicalPlan, bool) -> Flows;

impl<'a> Tracer<'a> {
    pub(super) fn new(
        inputs: &'a dyn InputFacts,
        trace_subquery: TracePlan,
        sources_by_name: Option<BTreeMap<String, BTreeSet<SourceColumn>>>,
    ) -> Self {
        Tracer {
            inputs,
            scopes: Vec::new(),
            rounds: Vec::new(),
            trace: Trace::default(),
            sources_by_name,
            open_calls: 0,
            trace_subquery,
        }
    }

    pub(super) fn within<T>(&mut self, schema: &DFSchemaRef, flows: Flows, work: impl FnOnce(&mut Self) -> T) -> T {
        self.scopes.push((schema.clone(), flows));
        let result = work(self);
        self.scopes.pop();
        result
    }

    pub(super) fn picks_rows(&mut self, flows: &[Arc<Flow>]) {
        self.trace.rows.extend(flows.iter().flat_map(|flow| flow.sources()));
    }

    pub(super) fn column(&self, column: &Column, skipped: usize) -> Arc<Flow> {
        let find = |(schema, flows): &(DFSchemaRef, Flows)| flows.get(Indexed(schema).index_of(column)?).cloned();
        // No label may be lost, so a column that is not found is treated as computed from all columns.
        let any = || computed_from(&self.scopes.iter().flat_map(|(_, flows)| flows.clone()).collect::<Flows>());
        self.scopes.iter().rev().skip(skipped).find_map(find).unwrap_or_else(|| Arc::new(any()))
    }
}
