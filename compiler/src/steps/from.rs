//! `from` reads the rows of a node. Several nodes are united by column name, and `_source` then says which one a row
//! came from.
//!
//! ```elt
//! from app.orders, app.returns
//! ```

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use datafusion_expr::{LogicalPlanBuilder, cast, ident, lit};
use elt_grammar::internal::{NodeName, Statement, StatementKind};
use elt_plan::{FromStep, NodeKind, is_internal};

use super::builder::RuleBuilder;
use super::planned::PlannedStep;
use super::syntax::{Placement, StepHelp, StepSyntax};
use crate::checker::Checker;
use crate::diagnostic::{Code, Problem};
use crate::lower::{LowerResult, Lowering, refuse};
use crate::schema::{Indexed, projection};
use crate::sql::united_type;

const SOURCE: &str = "_source";

pub(super) const SYNTAX: &[StepSyntax] = &[StepSyntax {
    help: StepHelp {
        keyword: "from",
        usage: "`from SOURCE.STREAM` or `from ZONE.TABLE`, on a line of its own",
        summary: "Reads the rows of one or more nodes.",
        ..StepHelp::L1
    },
    placement: Placement::First,
    check,
    ..StepSyntax::ROW_STEP
}];

fn check(checker: &mut Checker, builder: &mut RuleBuilder, statement: &Statement) -> Option<()> {
    let StatementKind::From(tables) = &statement.kind else { return None };
    for table in tables {
        let node = builder.checked.node(&table.full())?;
        if builder.is_l1 && matches!(node.kind, NodeKind::L2(_)) {
            let message = format!("an `l1` rule cannot read the curated table `{}`", node.name);
            let problem = Problem::new(Code::WrongTier, table.span, message);
            checker.report(problem.help("read a stream, an external or a trusted table, or make this an `l2` rule"));
        }
        builder.sources.push(node);
    }
    if let [only] = builder.sources.as_slice() {
        builder.declared = only.columns.iter().map(|column| (column.name.clone(), column.clone())).collect();
    }
    builder.add(checker, FromStep { inputs: tables.iter().map(NodeName::full).collect() }, statement.keyword.span)
}

impl PlannedStep for FromStep {
    fn lower(&self, lowering: &mut Lowering) -> LowerResult {
        let inputs = &self.inputs;
        let mut branches = Vec::new();
        for input in inputs {
            let (scan, hidden) = lowering.scan(input)?;
            lowering.start_from(scan)?;
            lowering.hidden = hidden;
            if inputs.len() == 1 {
                return Ok(());
            }
            lowering.check_unused([SOURCE], &[])?;
            branches.push((std::mem::take(&mut lowering.plan), std::mem::take(&mut lowering.hidden)));
        }
        let mut united: Vec<(String, DataType)> = Vec::new();
        let mut positions = HashMap::new();
        for field in branches.iter().flat_map(|(plan, _)| plan.schema().fields()) {
            let position = *positions.entry(field.name()).or_insert(united.len());
            match united.get_mut(position) {
                Some((name, known)) => {
                    *known = united_type(known, field.data_type()).map_err(|mut problem| {
                        problem.message += &format!(" in the column `{name}`");
                        problem.help("give it one type in each input")
                    })?;
                }
                None => united.push((field.name().clone(), field.data_type().clone())),
            }
        }
        let is_shown = |name: &String| {
            branches
                .iter()
                .any(|(plan, hidden)| Indexed(plan.schema()).index_of_name(name).is_some() && !hidden.contains(name))
        };
        lowering.hidden =
            united.iter().map(|(name, _)| name.clone()).filter(|name| !is_shown(name) && !is_internal(name)).collect();
        let mut union: Option<LogicalPlanBuilder> = None;
        for ((plan, _), input) in branches.iter().zip(inputs) {
            // A column that an input lacks is null there.
            let column = |(name, data_type): &(String, DataType)| {
                let value = if Indexed(plan.schema()).index_of_name(name).is_some() {
                    ident(name)
                } else {
                    lit(ScalarValue::Null)
                };
                cast(value, data_type.clone()).alias(name)
            };
            let columns = united.iter().map(column).chain([lit(input).alias(SOURCE)]).collect();
            let branch = projection(columns, Arc::new(plan.clone()))?;
            union = Some(match union {
                Some(union) => union.union(branch)?,
                None => LogicalPlanBuilder::from(branch),
            });
        }
        let Some(union) = union else { return refuse(Code::Missing, "`from` needs a table") };
        lowering.plan = union.build()?;
        Ok(())
    }

    fn describe(&self) -> String {
        format!("from {}", self.inputs.join(", "))
    }
}
