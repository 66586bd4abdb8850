//! Quicker ways to evaluate some expressions, with the same results and the same errors as DataFusion's.

mod decimal;
mod expression;
mod like;
mod projections;
mod widening;

pub(super) use expression::with_shortcuts;
pub(super) use projections::{merge_projections, project_with_shortcuts};
