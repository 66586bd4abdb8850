//! `elt branch`.

use indicatif::{HumanBytes, HumanCount};

use super::arguments::ReportFormat;
use super::grid::Grid;
use super::project::Project;
use super::{Outcome, print, print_json, printable};

#[derive(clap::Subcommand)]
pub(super) enum BranchCommand {
    /// Show each branch, with its size and the time of its last change
    List {
        #[arg(long, value_enum, default_value = "human")]
        format: ReportFormat,
    },
    /// Remove a branch and all its files
    Drop { name: String },
}

pub(super) fn branch(project: &Project, command: BranchCommand) -> Outcome {
    let (plan, environment) = (project.runnable(false, |_| false)?, project.environment());
    match command {
        BranchCommand::Drop { name } => {
            elt::drop_branch(&plan, &environment, &name)?;
            print(&format!("Dropped the branch `{}`.\n", printable(&name)))
        }
        BranchCommand::List { format } => match (elt::list_branches(&plan, &environment)?, format) {
            (branches, ReportFormat::Json) => print_json(&serde_json::json!({ "branches": branches })),
            (branches, _) if branches.is_empty() => print("There is no branch; `elt run --branch NAME` makes one.\n"),
            (branches, _) => print(&table(&branches)),
        },
    }
}

fn table(branches: &[elt::Branch]) -> String {
    let mut rows = vec![["branch", "tables", "size", "updated"].map(str::to_owned).to_vec()];
    rows.extend(branches.iter().map(|branch| {
        let (tables, size) = (HumanCount(branch.tables).to_string(), HumanBytes(branch.bytes).to_string());
        vec![printable(&branch.name), tables, size, branch.updated_at.clone()]
    }));
    Grid::fitting(&rows, vec![false, true, true, false]).with_heading(&rows)
}
