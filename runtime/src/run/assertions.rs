//! Checks a rule's assertions: before each commit, and on the stored table when they have not seen it as it is.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use elt_io::base::{Cause, Result, counted, phase};
use elt_io::lake::table::{DataFiles, Table};
use elt_plan::{Assertion, Otherwise, fingerprint};

use super::assertion_results::{AssertionResult, AssertionResults};
use super::job::Job;
use super::ledger::AttemptStatus;
use super::report::State;
use crate::strategy::{Action, AssertionQuery, Recorder, Violations};

/// Beyond this many, failed assertions are shown without their rows.
const MAX_FAILURES_WITH_ROWS: usize = 5;

/// `files` are all those that the table will have after the commit.
pub(super) async fn check_before_commit(job: &mut Job, files: &DataFiles) -> Result<()> {
    let (node, mut results) = (Arc::clone(&job.node), BTreeMap::new());
    let failures = run(job, node.assertions(), files, &mut results).await?;
    if !failures.is_empty() {
        return Err(AssertionsFailed { failures, is_stored: false }.into());
    }
    job.assertion_results = Some(results);
    Ok(())
}

/// Follows the update of a table, or the decision that it needs none. It checks the assertions that are new or edited,
/// and those whose inputs have changed.
pub(super) async fn check_stored(job: &mut Job, table: &Table) -> Result<()> {
    let node = Arc::clone(&job.node);
    let Some(current) = table.current.as_ref().filter(|_| !node.assertions().is_empty()) else { return Ok(()) };
    let rows = fingerprint(&current.position().rows());
    if let Some(results) = job.assertion_results.take() {
        AssertionResults::new(rows, results).write(table).await;
        return Ok(());
    } else if job.is_dry() && job.report.state != State::Fresh {
        return Ok(());
    }
    let mut results = AssertionResults::read(table, &rows).await?;
    let due = find_due(job, &mut results).await?;
    let Some(first) = due.first() else { return Ok(()) };
    if job.is_dry() {
        job.plan(Action::Check, format!("its assertion `{}` has to be checked", first.name));
        return Ok(());
    } else if job.report.state == State::Fresh {
        job.conclude(State::Fresh, Action::Check, "it is up to date, and its assertions were checked");
    }
    job.begin()?;
    let failures = run(job, &due, &table.files(current.files.clone()), &mut results).await;
    if !job.report.from_production {
        AssertionResults::new(rows, results).write(table).await;
    }
    match failures? {
        failures if failures.is_empty() => {
            job.end(AttemptStatus::Succeeded);
            Ok(())
        }
        failures => Err(AssertionsFailed { failures, is_stored: true }.into()),
    }
}

/// Returns the assertions that have to run, and keeps only the results of the others.
async fn find_due(job: &mut Job, results: &mut BTreeMap<String, AssertionResult>) -> Result<Vec<Assertion>> {
    let (run, node) = (Arc::clone(&job.run), Arc::clone(&job.node));
    let (mut earlier, mut due, is_dry) = (std::mem::take(results), Vec::new(), job.is_dry());
    for assertion in node.assertions() {
        if is_dry && assertion.inputs.iter().any(|input| run.forecasts.would_change(input)) {
            due.push(assertion.clone());
            continue;
        }
        let query = AssertionQuery::open(&run.workspace, &node, assertion).await?;
        // Each run checks a volatile one, which is no reason for `status` to call the table stale.
        let holds = |result: &AssertionResult| result.basis == query.basis() && (is_dry || !query.is_volatile());
        match earlier.remove(&assertion.name).filter(holds) {
            Some(result) => {
                job.report.notes.extend((result.rows > 0).then(|| heading(&assertion.name, result.rows)));
                results.insert(assertion.name.clone(), result);
            }
            None => due.push(assertion.clone()),
        }
    }
    Ok(due)
}

/// Returns the failures. The results of the other assertions are added to `results`, and their warnings to the report.
async fn run(
    job: &mut Job,
    assertions: &[Assertion],
    files: &DataFiles,
    results: &mut BTreeMap<String, AssertionResult>,
) -> Result<Vec<(String, Violations)>> {
    let (run, node, mut failures) = (Arc::clone(&job.run), Arc::clone(&job.node), Vec::new());
    for assertion in assertions {
        let name = &assertion.name;
        let checked = async {
            let query = AssertionQuery::open(&run.workspace, &node, assertion).await?;
            query.run(files).await.map(|found| (query.basis(), found))
        };
        let (basis, found) = phase("check an assertion", checked)
            .await
            .map_err(|error| error.map(|cause| format!("in the assertion `{name}`: {cause}")))?;
        job.violations.insert(name.clone(), found.rows);
        if found.rows > 0 && assertion.otherwise == Otherwise::Fail {
            failures.push((name.clone(), found));
            continue;
        }
        let warning = |example: &String| format!("{}, such as {example}", heading(name, found.rows));
        job.report.notes.extend(found.examples.first().map(warning));
        results.insert(name.clone(), AssertionResult { basis, rows: found.rows });
    }
    Ok(failures)
}

fn heading(name: &str, rows: u64) -> String {
    format!("the assertion `{name}` does not hold for {}", counted(rows, "row"))
}

struct AssertionsFailed {
    /// By the assertion's name. Labelled values show as `***` in the examples.
    failures: Vec<(String, Violations)>,
    /// Whether the rows are in the table already.
    is_stored: bool,
}

impl fmt::Display for AssertionsFailed {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for (index, (name, Violations { rows, examples })) in self.failures.iter().enumerate() {
            match index < MAX_FAILURES_WITH_ROWS {
                true => writeln!(out, "{}:\n  {}", heading(name, *rows), examples.join("\n  "))?,
                false => writeln!(out, "{}", heading(name, *rows))?,
            }
        }
        let state = if self.is_stored { "it was checked on the stored table" } else { "nothing was committed" };
        write!(out, "{state}; fix the data or the rule, or let the assertion pass with `else warn`")
    }
}

impl Cause for AssertionsFailed {
    fn summary(&self) -> Option<String> {
        Some(Vec::from_iter(self.failures.iter().map(|(name, found)| heading(name, found.rows))).join("; "))
    }
}
