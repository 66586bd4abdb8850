//! `elt diff`.

use elt::{Plan, SourceFile};

use super::project::Project;
use super::{Failure, Outcome, diagnostics, git, markdown, print, print_json, tell};

#[derive(clap::Args)]
pub(super) struct DiffArguments {
    /// The commit to compare the project's files with, such as origin/main; `--data` on a branch needs none
    #[arg(long, value_name = "GIT_REF")]
    base: Option<String>,
    #[arg(long, value_enum, default_value = "markdown")]
    format: DiffFormat,
    /// Also show which rows would change: on a branch from its tables, and otherwise by a replay in a temporary folder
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
    base: Option<&'a str>,
    breaking: bool,
    #[serde(flatten)]
    diff: &'a elt::Diff,
    #[cfg(feature = "runtime")]
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<Vec<elt::Replay>>,
}

pub(super) fn diff(project: &Project, arguments: &DiffArguments) -> Outcome {
    #[cfg(feature = "runtime")]
    let branch = project.branch.as_deref().filter(|_| arguments.data);
    #[cfg(not(feature = "runtime"))]
    let branch = project.branch.as_deref();
    if arguments.base.is_none() && (branch.is_none() || arguments.fail_on.is_some()) {
        return Err(Failure::Usage("name the commit to compare with, as in `--base main`".to_owned()));
    }
    let plan = project.compile(false)?;
    let base = arguments.base.as_deref().map(|reference| Base::read(project, reference)).transpose()?;
    let base_plan = base.as_ref().map(|base| &base.plan);
    let diff = &mut plan.diff(base_plan.unwrap_or(&plan));
    #[cfg(feature = "runtime")]
    let data = match base_plan {
        _ if branch.is_some() => Some(elt::compare_branch(base_plan, &plan, diff, &project.environment())?),
        Some(base) if arguments.data => Some(elt::replay(base, &plan, diff, &project.environment())?),
        _ => None,
    };
    let diff = &*diff;
    let output = Output {
        base: base.as_ref().map(|base| base.commit.as_str()),
        breaking: diff.is_breaking(),
        diff,
        #[cfg(feature = "runtime")]
        data,
    };
    match arguments.format {
        DiffFormat::Json => print_json(&output)?,
        DiffFormat::Markdown => {
            #[cfg_attr(not(feature = "runtime"), expect(unused_mut))]
            let mut page = match &base {
                Some(base) => markdown::Page::of(diff, base.reference, base.is_empty),
                None => markdown::Page::of_branch(branch.unwrap_or_default()),
            };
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

/// The project as a commit has it.
struct Base<'a> {
    reference: &'a str,
    commit: String,
    plan: Plan,
    /// Whether it has no file there.
    is_empty: bool,
}

impl Base<'_> {
    fn read<'a>(project: &Project, reference: &'a str) -> Outcome<Base<'a>> {
        let commit = git::commit(&project.directory, reference)?;
        let files = git::files(&project.directory, &commit)?;
        Ok(Base { reference, plan: base_plan(project, &files, reference)?, commit, is_empty: files.is_empty() })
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
