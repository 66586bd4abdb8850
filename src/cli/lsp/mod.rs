//! `elt lsp`.

use super::project::Project;
use super::{Failure, Outcome};

pub(super) fn serve(_: &Project) -> Outcome {
    Err(Failure::Usage("`lsp` is not supported in this version".to_owned()))
}
