//! `elt fmt`.

use super::project::Project;
use super::{Failure, Outcome};

pub(super) fn format(_: &Project, _check: bool) -> Outcome {
    Err(Failure::Usage("`fmt` is not supported in this version".to_owned()))
}
