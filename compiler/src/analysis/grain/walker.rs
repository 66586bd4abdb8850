//! The state of one walk through a plan.

use std::sync::Arc;

use datafusion_common::{Column, DFSchema, DFSchemaRef, Span};
use datafusion_expr::{Expr, LogicalPlan};

use super::dependencies::Variable;
use super::relation::{JoinedPart, RowFacts, ValueFacts, ValueRole, tables};
use crate::analysis::facts::InputFacts;

pub(super) struct GrainWalker<'a> {
    pub(super) inputs: &'a dyn InputFacts,
    pub(super) variables: usize,
    /// For each open lateral join, the innermost last.
    pub(super) outer: Vec<LateralLeft>,
    pub(super) repetitions: Vec<Repetition>,
    pub(super) observer: Option<&'a mut dyn FnMut(Visit)>,
    /// Analyses a plan of any kind. It is passed in, because it calls the modules for each kind, and those need it for
    /// their inputs.
    walk: fn(&mut GrainWalker, &LogicalPlan) -> RowFacts,
}

/// What the walk shows to its observer, from the inputs up.
#[derive(Clone, Copy)]
pub(crate) enum Visit<'a> {
    /// A node with one input, and the columns and the rows of that input.
    Input { plan: &'a LogicalPlan, schema: &'a DFSchema, rows: &'a RowFacts },
    /// Any node, and its own rows.
    Result { plan: &'a LogicalPlan, rows: &'a RowFacts },
    /// An expression that holds a subquery, and the subquery's rows.
    Subquery { expression: &'a Expr, rows: &'a RowFacts },
}

/// The left side of a join, which a lateral right side may refer to.
pub(super) struct LateralLeft {
    pub(super) schema: DFSchemaRef,
    pub(super) variables: Vec<Variable>,
    /// The variable of each reference, and that of the column that it names.
    pub(super) references: Vec<(Variable, Variable)>,
}

pub(crate) struct Repetition {
    pub(crate) function: String,
    /// The tables whose values are added up. The one with the finest grain is first.
    pub(crate) summed: Vec<String>,
    /// Whether the added values are already totals of those tables.
    pub(crate) is_grouped: bool,
    /// The tables that have several rows for each row of the `summed` ones.
    pub(crate) repeating: Vec<String>,
    /// False where one side has no known key.
    pub(crate) is_certain: bool,
    /// Where the argument is in the rule's query. A `pivot` has no span.
    pub(crate) span: Option<Span>,
}

impl<'a> GrainWalker<'a> {
    pub(super) fn new(inputs: &'a dyn InputFacts, walk: fn(&mut GrainWalker, &LogicalPlan) -> RowFacts) -> Self {
        GrainWalker { inputs, variables: 0, outer: Vec::new(), repetitions: Vec::new(), observer: None, walk }
    }

    pub(super) fn show(&mut self, visit: Visit) {
        if let Some(observer) = &mut self.observer {
            observer(visit);
        }
    }

    pub(super) fn variable(&mut self) -> Variable {
        self.variables += 1;
        self.variables - 1
    }

    pub(super) fn relation(&mut self, plan: &LogicalPlan) -> RowFacts {
        let relation = (self.walk)(self, plan);
        // Columns are matched by index, so if the counts differ it is safer to forget everything.
        let relation = match relation.columns.len() == plan.schema().fields().len() {
            true => relation,
            false => self.new_relation(plan.schema(), tables(&relation.parts), false),
        };
        self.show(Visit::Result { plan, rows: &relation });
        relation
    }

    /// A relation of which nothing is known yet.
    pub(super) fn new_relation(&mut self, schema: &DFSchema, tables: Vec<String>, has_key: bool) -> RowFacts {
        let row = self.variable();
        let part = Arc::new(JoinedPart::new(row, tables, has_key));
        let mut relation = RowFacts { row, parts: vec![Arc::clone(&part)], ..RowFacts::default() };
        for field in schema.fields() {
            let (variable, owners, is_present) = (self.variable(), vec![Arc::clone(&part)], !field.is_nullable());
            relation.columns.push(ValueFacts { variable, owners, is_present, ..ValueFacts::default() });
        }
        relation.depend(vec![row], relation.variables(), true);
        relation
    }

    pub(super) fn add_column(
        &mut self,
        relation: &mut RowFacts,
        owner: JoinedPart,
        is_present: bool,
        role: ValueRole,
    ) -> Variable {
        let variable = self.variable();
        relation.depend(vec![relation.row], vec![variable], true);
        relation.columns.push(ValueFacts {
            variable,
            owners: vec![Arc::new(owner)],
            is_present,
            role,
            ..ValueFacts::default()
        });
        variable
    }

    pub(super) fn note_reference(&mut self, column: &Column, variable: Variable) {
        for outer in self.outer.iter_mut().rev() {
            if let Some(named) = outer.schema.maybe_index_of_column(column).and_then(|index| outer.variables.get(index))
            {
                return outer.references.push((variable, *named));
            }
        }
    }
}
