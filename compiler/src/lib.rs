//! Checks a project's text and compiles it to a plan. It does no I/O and reads no clock.

mod alias;
mod analysis;
mod check;
mod checker;
mod choices;
mod diagnostic;
mod diff;
mod executable;
mod explain;
mod kernels;
mod lints;
mod logical_plan;
mod lower;
mod notation;
mod openlineage;
mod optimiser;
mod plan;
mod provenance;
mod python_imports;
mod python_node;
mod refresh;
mod row_error;
mod scalar;
mod schema;
mod source_file;
mod sql;
mod steps;

pub use check::{Compilation, compile};
pub use diagnostic::{Diagnostic, Severity};
pub use diff::{Change, Diff, DiffState, NodeDiff};
pub use explain::{Explanation, Strategy};
pub use plan::{ColumnEdge, Influence, Lineage, LineageEdge, LineageNode, Parameters, Plan, PlanError};
pub use source_file::{SourceFile, format};

/// The stack size in bytes that compiling and planning need for input at the documented limits.
#[doc(hidden)]
pub const STACK_SIZE: usize = 256 << 20;

/// What the runtime and the command line need. Not a stable interface.
#[doc(hidden)]
pub mod internal {
    pub use elt_grammar::internal as syntax;

    pub use crate::check::MAX_STEPS;
    pub use crate::choices::{Choice, choices};
    pub use crate::diagnostic::{CODES, Fix, QUESTION};
    pub use crate::executable::{Executable, Goal, executable};
    pub use crate::explain::explain;
    pub use crate::logical_plan::{lower_query, lower_rule, lower_rule_query, query_inputs};
    pub use crate::lower::{KeyedNode, LowerError, OnFailure, RowCheckNode, is_in_slice};
    pub use crate::notation::{describe_assertion, describe_freshness, describe_slicing};
    pub use crate::openlineage::{DatasetName, Naming, RunFacts};
    pub use crate::optimiser::{Barrier, SeriesNode, guarded, is_harmless};
    pub use crate::plan::{StopCause, StoppedNode};
    pub use crate::provenance::{Derived, Fate, Keys, Link, ROW_NUMBER, RowSearch, RuleTrace, TraceEngine};
    pub use crate::python_node::PythonNode;
    pub use crate::refresh::{
        Change, QueryEngine, QueryRows, RefreshEngine, Replaces, StoredTotals, TotalsNode, executable_with_totals,
        refresh,
    };
    pub use crate::row_error::RowError;
    pub use crate::sql::{
        ResolvedTable, Scope, TableResolver, dialect, internal_failure, plain_message, sql_token_spans,
    };
    pub use crate::steps::{NameRole, StepHelp, describe_step, is_l2_statement, step_help};
}
