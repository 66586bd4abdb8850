//! `elt diff`.

use elt::{Plan, SourceFile};

use super::project::Project;
use super::{Failure, Outcome, diagnostics, git, markdown, print, print_json, tell};

#[derive(clap::Args)]
pub(super) struct DiffArguments {
    /// The commit to compare the project's files with, such as origin/main
    #[arg(long, value_name = "GIT_REF")]
    base: String,
    #[arg(long, value_enum, default_value = "markdown")]
    format: DiffFormat,
    /// Also replay the affected rules in a temporary folder, and show which rows would change
    #[cfg(feature = "runtime")]
    #[arg(long)]
    data: bool,
    /// Exit with 1 if there is such a change
    #[arg(long, value_enum, value_name = "KIND")]
    fail_on: Option<FailOn>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum DiffFormat {
    Markdown,
    Json,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum FailOn {
    Breaking,
}

#[derive(serde::Serialize)]
struct Output<'a> {
    base: &'a str,
    breaking: bool,
    #[serde(flatten)]
    diff: &'a elt::Diff,
    #[cfg(feature = "runtime")]
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<Vec<elt::Replay>>,
}

pub(super) fn diff(project: &Project, arguments: &DiffArguments) -> Outcome {
    let plan = project.compile(false)?;
    let commit = git::commit(&project.directory, &arguments.base)?;
    let files = git::files(&project.directory, &commit)?;
    let base = base_plan(project, &files, &arguments.base)?;
    let diff = &mut plan.diff(&base);
    #[cfg(feature = "runtime")]
    let data = arguments.data.then(|| elt::replay(&base, &plan, diff, &project.environment())).transpose()?;
    let diff = &*diff;
    let output = Output {
        base: &commit,
        breaking: diff.is_breaking(),
        diff,
        #[cfg(feature = "runtime")]
        data,
    };
    match arguments.format {
        DiffFormat::Json => print_json(&output)?,
        DiffFormat::Markdown => {
            #[cfg_attr(not(feature = "runtime"), expect(unused_mut))]
            let mut page = markdown::Page::of(diff, &arguments.base, files.is_empty());
            #[cfg(feature = "runtime")]
            output.data.iter().for_each(|replays| page.add_rows(replays));
            print(&page.finish())?;
        }
    }
    match arguments.fail_on {
        Some(FailOn::Breaking) if output.breaking => {
            let names: Vec<&str> = diff.nodes.iter().filter(|node| node.breaking).map(|node| &*node.name).collect();
            Err(Failure::Pipeline(format!("there are breaking changes to {}", names.join(", "))))
        }
        _ => Ok(()),
    }
}

fn base_plan(project: &Project, files: &[SourceFile], reference: &str) -> Outcome<Plan> {
    let compilation = elt::compile(files);
    let Some(plan) = compilation.plan else {
        tell(&format!("At `{reference}`:"));
        diagnostics::show(&compilation.diagnostics, files);
        return Err(Failure::Pipeline(format!(
            "the project does not compile at `{reference}`; compare with a commit at which it does"
        )));
    };
    project.bind_known(plan)
}
