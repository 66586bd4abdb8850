//! `elt run` and `elt reload`, and the summary that ends them.

use std::path::Path;
use std::time::{Duration, Instant};

use elt::{Action, Counts, NodeReport, Plan, Report, RunOptions, Site, State};
use indicatif::{HumanBytes, HumanCount};

use super::arguments::{ReportFormat, RunArguments};
use super::grid::Grid;
use super::progress::Progress;
use super::project::Project;
use super::signals::Signals;
use super::{Failure, Outcome, allocator, git, hide_panics, print, print_json, printable, tell, tell_error};

/// The arguments that only `elt reload` has.
pub(super) struct Reload {
    pub(super) discarded: bool,
}

pub(super) fn run(project: &Project, arguments: RunArguments, reload: Option<Reload>) -> Outcome {
    allocator::fit_to(arguments.memory);
    let start = Instant::now();
    let is_whole = arguments.selectors.is_empty() && arguments.exclude.is_empty();
    let needs_stopped = |plan: &Plan| {
        let chosen = plan.select_except(&arguments.selectors, &arguments.exclude, !arguments.no_publish);
        is_whole || chosen.ok().is_none_or(|chosen| plan.stopped().iter().any(|node| chosen.contains(&*node.name)))
    };
    let plan = match &arguments.plan {
        Some(file) => project.bind(read_plan(&project.directory.join(file))?)?,
        None => project.runnable(true, needs_stopped)?,
    };
    let mut environment = project.environment();
    (environment.now, environment.memory) = (arguments.now, arguments.memory);
    let mut options = RunOptions::default();
    (options.selectors, options.dry_run, options.rebuild) = (arguments.selectors, arguments.dry_run, arguments.rebuild);
    (options.excluded, options.no_publish) = (arguments.exclude, arguments.no_publish);
    (options.discard_history, options.reload) = (arguments.discard_history, reload.is_some());
    options.reload_discarded = reload.is_some_and(|reload| reload.discarded);
    (options.discard_columns, options.discard_future) = (arguments.discard_column, arguments.discard_future);
    (options.from, options.to, options.cluster) = (arguments.from, arguments.to, arguments.cluster);
    options.adopt = arguments.adopt;
    options.git_commit = git::commit(&project.directory, "HEAD").ok();

    hide_panics();
    let signals = Signals::stop(&environment);
    let run = || {
        let progress = Progress::default();
        elt::run(&plan, &environment, &options, move |event| progress.observe(event))
    };
    // A stored plan may have been compiled from other text.
    let source = arguments.plan.is_none().then_some(project);
    if let Some(interval) = arguments.every {
        return repeat(interval, &signals, arguments.format, source, run);
    }
    let report = run()?;
    match arguments.format {
        ReportFormat::Json => print_json(&report)?,
        ReportFormat::Human if arguments.dry_run => print(&forecast(&report))?,
        ReportFormat::Human => print(&summary(&report, start.elapsed().as_millis() as u64))?,
    }
    tell_problems(&report, source);
    match report.succeeded() {
        // An error may stop no node, as one in a test does.
        true if is_whole && plan.is_partial() => {
            Err(Failure::Pipeline("every node ran, but the project has the compile errors above".to_owned()))
        }
        true => Ok(()),
        false => signals.check().and(Err(Failure::Reported)),
    }
}

/// Starts a run at each interval, or at once after one that took longer. A signal is its normal end.
fn repeat(
    interval: Duration,
    signals: &Signals,
    format: ReportFormat,
    source: Option<&Project>,
    run: impl Fn() -> Result<Report, elt::Error>,
) -> Outcome {
    const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);
    let mut last_warnings = None;
    while signals.check().is_ok() {
        let start = Instant::now();
        match run() {
            Err(error) if error.is_usage() => return Err(error.into()),
            Err(error) => tell_error(&format!("error: {error}")),
            Ok(mut report) => {
                let is_idle = report.nodes.iter().all(|node| matches!(node.state, State::Fresh | State::Skipped));
                match format {
                    ReportFormat::Json => print(&format!("{}\n", serde_json::json!(report)))?,
                    ReportFormat::Human if is_idle && last_warnings.is_some() => {}
                    ReportFormat::Human => print(&summary(&report, start.elapsed().as_millis() as u64))?,
                }
                if last_warnings.replace(report.warnings.clone()).is_some_and(|last| last == report.warnings) {
                    report.warnings.clear();
                }
                tell_problems(&report, source);
            }
        }
        while signals.check().is_ok() && start.elapsed() < interval {
            std::thread::sleep(SIGNAL_INTERVAL.min(interval.saturating_sub(start.elapsed())));
        }
    }
    Ok(())
}

fn tell_problems(report: &Report, source: Option<&Project>) {
    report.warnings.iter().for_each(|warning| tell(&format!("warning: {warning}")));
    for node in report.nodes.iter().filter(|node| node.state == State::Failed) {
        tell_error(&format!("\nerror: {} failed: {}", node.name, node.reason));
        if let Some(place) = source.and_then(|project| project.place_of_rule(&node.name)) {
            tell(&format!("  the rule is at {place}"));
        }
    }
}

fn read_plan(path: &Path) -> Outcome<Plan> {
    let json = std::fs::read_to_string(path)
        .map_err(|error| Failure::Usage(format!("cannot read {}: {error}", path.display())))?;
    Plan::from_json(&json).map_err(|error| Failure::Pipeline(format!("{}: {error}", path.display())))
}

pub(super) fn outcome(node: &NodeReport) -> String {
    match (node.state, node.action) {
        (State::Succeeded, Action::Land) => {
            format!(
                "landed {} {} ({})",
                HumanCount(node.batches),
                if node.batches == 1 { "batch" } else { "batches" },
                HumanBytes(node.bytes)
            )
        }
        (State::Succeeded, Action::Slices | Action::Rebuild) if node.slices > 0 => {
            format!("built {} {}", HumanCount(node.slices), if node.slices == 1 { "slice" } else { "slices" })
        }
        (State::Succeeded, Action::Adopt) => "adopted".to_owned(),
        (State::Succeeded, Action::Append) => "appended".to_owned(),
        (State::Succeeded, Action::Publish) => "published".to_owned(),
        (State::Succeeded, Action::Refresh) => "refreshed".to_owned(),
        (State::Succeeded, Action::Merge) => "merged".to_owned(),
        (State::Succeeded, _) => "built".to_owned(),
        (State::Fresh, Action::Check) => "checked".to_owned(),
        (State::Fresh, _) if node.from_production => "from production".to_owned(),
        (State::Fresh, _) => "up to date".to_owned(),
        (state, _) => format!("{state:?}").to_lowercase(),
    }
}

pub(super) fn seconds(milliseconds: u64) -> String {
    format!("{:.2}s", milliseconds as f64 / 1000.0)
}

fn forecast(report: &Report) -> String {
    let mut rows = vec![["node", "action", "why"].map(str::to_owned).to_vec()];
    rows.extend(report.nodes.iter().map(|node| match node.state {
        State::Failed => vec![node.name.clone(), "fail".to_owned(), "see below".to_owned()],
        _ => vec![node.name.clone(), format!("{:?}", node.action).to_lowercase(), node.reason.clone()],
    }));
    if report.nodes.iter().any(|node| node.runs_on.is_some()) {
        let sites =
            report.nodes.iter().map(|node| if node.runs_on == Some(Site::Cluster) { "cluster" } else { "driver" });
        rows.iter_mut().zip(["where"].into_iter().chain(sites)).for_each(|(row, site)| row.insert(2, site.to_owned()));
    }
    Grid::fitting(&rows, vec![false; rows[0].len()]).with_heading(&rows)
}

fn summary(report: &Report, milliseconds: u64) -> String {
    let mut rows =
        vec![["node", "result", "read", "rejected", "filtered", "written", "time"].map(str::to_owned).to_vec()];
    for node in &report.nodes {
        let count =
            |pick: fn(Counts) -> u64| node.rows.map(|rows| HumanCount(pick(rows)).to_string()).unwrap_or_default();
        let time = if matches!(node.state, State::Succeeded | State::Failed) {
            seconds(node.duration_ms)
        } else {
            String::new()
        };
        let (read, rejected, filtered) =
            (count(|rows| rows.read), count(|rows| rows.rejected), count(|rows| rows.filtered));
        rows.push(vec![
            node.name.clone(),
            outcome(node),
            read,
            rejected,
            filtered,
            count(|rows| rows.inserted + rows.updated),
            time,
        ]);
    }
    let mut text = Grid::fitting(&rows, vec![false, false, true, true, true, true, true]).with_heading(&rows) + "\n";
    for node in &report.nodes {
        let held_back = matches!(node.state, State::Blocked | State::Skipped).then_some(&node.reason);
        text.extend(
            held_back.into_iter().chain(&node.notes).map(|note| format!("{}: {}\n", node.name, printable(note))),
        );
    }
    let has_run = |node: &&NodeReport| matches!(node.state, State::Succeeded | State::Failed);
    let on_cluster = report.nodes.iter().filter(has_run).filter(|node| node.runs_on == Some(Site::Cluster)).count();
    if on_cluster > 0 {
        text += &format!("{on_cluster} {} ran on the cluster.\n", if on_cluster == 1 { "rule" } else { "rules" });
    }
    let states = [
        (State::Succeeded, "succeeded"),
        (State::Fresh, "up to date"),
        (State::Skipped, "skipped"),
        (State::Failed, "failed"),
        (State::Blocked, "blocked"),
    ];
    let (production, own): (Vec<_>, Vec<_>) =
        report.nodes.iter().partition(|node| node.from_production && node.state == State::Fresh);
    let mut totals = states.map(|(state, word)| (own.iter().filter(|node| node.state == state).count(), word)).to_vec();
    totals.push((production.len(), "read from production"));
    let totals: Vec<String> =
        totals.iter().filter(|(count, _)| *count > 0).map(|(count, word)| format!("{count} {word}")).collect();
    text + &format!(
        "{} in {}.\n",
        if totals.is_empty() { "Nothing to run".to_owned() } else { totals.join(", ") },
        seconds(milliseconds)
    )
}
