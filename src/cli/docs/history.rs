//! What the ledger and the lake add to the page. Whatever cannot be read is left out, with a warning.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::time::UNIX_EPOCH;

use elt::{Environment, Plan, QueryOutput};
use elt_plan::{Node, Pipeline, fingerprint, handles_labels, has_labelled_ranges, parse_instant, shareable_reason};
use elt_runtime::internal::lake_status;
use serde_json::{Map, Value, json};

use super::state::NodeStates;
use crate::cli::tell;

/// A row for each of the last 30 runs in which a node did something. Only the last attempt at a range counts.
/// A slice without a version was only staged, so its run wrote nothing to the table.
const NODE_RUNS: &str = "
    with attempts as (
        select *, status = 'succeeded' and (kind <> 'l2' or range_from is null or table_version is not null) as is_done,
            row_number() over (partition by node, run_id, range_from order by id desc) = 1 as is_last,
            cast(round(date_part('epoch', started_at) * 1000) as bigint) as began
        from elt.instances
    ), node_runs as (
        select node, run_id as run, min(began) as start, max(began + coalesce(duration_ms, 0)) as finish,
            case when bool_or(is_last and status = 'failed') then 'failed'
                when bool_or(is_last and status = 'running') then 'running'
                when bool_or(is_last and status = 'abandoned') then 'abandoned'
                else 'succeeded' end as status,
            count(*) filter (where is_done) as done,
            sum(rows_read) filter (where is_done) as read,
            sum(rows_rejected) filter (where is_last) as rejected,
            sum(rows_inserted) filter (where is_done) as inserted,
            sum(rows_updated) filter (where is_done) as updated,
            sum(rows_deleted) filter (where is_done) as deleted,
            last_value(error order by id) filter (where is_last and error is not null) as error,
            max(plan_hash) as plan,
            bool_and(inputs is null) as never_started,
            row_number() over (partition by node order by max(id) desc) as age
        from attempts group by node, run_id
    )
    select * exclude (age) from node_runs where age <= 30 order by start";

/// The last attempt at each of a rule's newest slices. An attempt that was abandoned for another run is ignored.
const SLICES: &str = "
    with attempts as (
        select node, range_from, status, case when table_version is not null then rows_inserted end as rows_inserted,
            row_number() over (partition by node, range_from order by id desc) as age
        from elt.instances where kind = 'l2' and range_from is not null and status <> 'abandoned'
    ), slices as (
        select node, range_from as start, status, rows_inserted as rows,
            row_number() over (partition by node order by range_from desc) as place
        from attempts where age = 1
    )
    select * exclude (place) from slices where place <= 3000 order by start";

/// The last rejects of each node, and how many it has in total.
const REJECTS: &str = "
    with placed as (
        select node, file, line, column_name, reason, count(*) over (partition by node) as total,
            row_number() over (partition by node order by instance_id desc, file, line, reason) as place
        from elt.rejects
    )
    select * from placed where place <= 8 order by place";

/// The first rejects of each of a rule's last runs that had any. `owner` is the node that `elt.rejects` lists them
/// under, which is an input of the rule if the rule could not read the row.
const RUN_REJECTS: &str = "
    with placed as (
        select i.node, i.run_id as run, r.node as owner, r.file, r.line, r.column_name, r.reason,
            max(i.id) over (partition by i.node, i.run_id) as last_id,
            row_number() over (partition by i.node, i.run_id order by r.node, r.file, r.line, r.reason) as place
        from elt.rejects r join elt.instances i on i.id = r.instance_id where i.rows_rejected > 0
    ), aged as (
        select *, dense_rank() over (partition by node order by last_id desc) as age from placed where place <= 8
    )
    select node, run, owner, file, line, column_name, reason from aged where age <= 8 order by place";

/// A run hides only the values that its own plan labels. The current plan may label more.
const WITHHELD_ERROR: &str = "the error is withheld, since the project has changed and it may quote a value that is labelled now; `elt.instances` has it";

/// Returns null if no run is recorded.
pub(super) fn read(plan: &Plan, environment: &Environment) -> Value {
    let rows = |what: &str, sql: &str| {
        let mut rows = RowsByNode::default();
        if let Err(error) = elt::query(plan, environment, sql, &mut rows) {
            tell(&format!("warning: the page has no {what}: {error}"));
        }
        rows.by_node
    };
    let mut node_runs = rows("runs", NODE_RUNS);
    if node_runs.is_empty() {
        return Value::Null;
    }
    let (pipeline, mut slices, mut rejects) = (plan.pipeline(), rows("slices", SLICES), rows("rejects", REJECTS));
    let mut tables = lake_status(plan, environment).unwrap_or_else(|error| {
        tell(&format!("warning: the page has no sizes or states of tables: {error}"));
        Default::default()
    });
    let plan_hash = fingerprint(pipeline);
    let run_rejects = if rejects.is_empty() { HashMap::new() } else { rows("rejects of runs", RUN_REJECTS) };
    for node in &pipeline.nodes {
        for run in node_runs.get_mut(&node.name).into_iter().flatten() {
            let own = run_rejects.get(&node.name).into_iter().flatten().filter(|reject| reject["run"] == run["run"]);
            let own: Vec<Value> = own.filter_map(|reject| shareable_run_reject(pipeline, node, reject)).collect();
            if !own.is_empty() {
                run["rejects"] = json!(own);
            }
            let is_current =
                run.as_object_mut().and_then(|run| run.remove("plan")).is_some_and(|hash| hash == plan_hash);
            run["is_of_this_plan"] = json!(is_current);
            let is_safe = is_current || !handles_labels(pipeline, node);
            let shown = |error: &str| if is_safe { pipeline.shareable(node, error) } else { WITHHELD_ERROR.to_owned() };
            rewrite(std::slice::from_mut(run), "error", shown);
        }
    }
    let mut states = NodeStates { pipeline, runs: &node_runs, blockers: HashMap::new() };
    let history = |node: &Node| {
        let [slices, mut rejects] = [&mut slices, &mut rejects].map(|rows| rows.remove(&node.name).unwrap_or_default());
        hide_labelled_values(pipeline, node, &mut rejects);
        let lake_status = tables.remove(&node.name).unwrap_or_default();
        let missing = lake_status.report.as_ref().map_or(&[][..], |report| &report.missing_slices);
        let history = json!({
            "turns": node_runs.get(&node.name).map_or(&[][..], Vec::as_slice),
            "rejects": rejects,
            "calendar": calendar(pipeline, node, slices, missing),
            "size": lake_status.size.map(|(rows, bytes)| json!({ "rows": rows, "bytes": bytes })),
            "state": states.next(node, &lake_status),
        });
        (node.name.clone(), history)
    };
    let time = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
    json!({ "time": time, "nodes": pipeline.nodes.iter().map(history).collect::<Map<_, _>>() })
}

/// Returns `None` if the rule no longer reads the reject's owner, since the owner's labels may then be unknown.
fn shareable_run_reject(pipeline: &Pipeline, rule: &Node, reject: &Value) -> Option<Value> {
    let owner = pipeline.node(reject["owner"].as_str()?)?;
    if owner.name != rule.name && !rule.dependencies().contains(&&owner.name) {
        return None;
    }
    let mut reject = reject.clone();
    reject.as_object_mut()?.remove("run");
    for node in [owner, rule] {
        hide_labelled_values(pipeline, node, std::slice::from_mut(&mut reject));
    }
    Some(reject)
}

fn hide_labelled_values(pipeline: &Pipeline, node: &Node, rejects: &mut [Value]) {
    rewrite(rejects, "reason", |reason| shareable_reason(pipeline, node, reason));
    rewrite(rejects, "file", |file| pipeline.shareable(node, file));
}

fn rewrite(rows: &mut [Value], column: &str, change: impl Fn(&str) -> String) {
    for value in rows.iter_mut().filter_map(|row| row.get_mut(column)) {
        *value = json!(value.as_str().map(&change));
    }
}

/// A slice's number counts hours, days or months from 1970. Days and months are in the rule's time zone.
fn calendar(pipeline: &Pipeline, node: &Node, attempted: Vec<Value>, missing: &[String]) -> Option<Value> {
    let slicing = node.rule()?.slicing.as_ref().filter(|_| !has_labelled_ranges(pipeline, node))?;
    let calendar = slicing.calendar();
    let numbered = |mut slice: Value| {
        let start = slice["start"].as_str()?;
        let number = calendar.slice_of(parse_instant(start).ok()?, true);
        // Skip a slice from a time when the rule was sliced differently.
        (calendar.name(number) == start).then(|| slice["number"] = json!(number)).map(|()| slice)
    };
    let missing = missing.iter().rev().take(3000).map(|start| json!({ "start": start, "status": "missing" }));
    Some(
        json!({ "by": slicing.by, "slices": attempted.into_iter().chain(missing).filter_map(numbered).collect::<Vec<_>>() }),
    )
}

/// A query's rows as JSON objects without their nulls, grouped by the first column, which is a node's name.
#[derive(Default)]
struct RowsByNode {
    names: Vec<String>,
    by_node: HashMap<String, Vec<Value>>,
}

impl QueryOutput for RowsByNode {
    fn columns(&mut self, names: &[String]) {
        self.names = names.to_vec();
    }

    fn row(&mut self, values: &[elt::Value]) -> ControlFlow<()> {
        if let [elt::Value::Text(node), rest @ ..] = values {
            let present = self.names.iter().skip(1).zip(rest).filter(|(_, value)| **value != elt::Value::Null);
            let row: Map<_, _> = present.map(|(name, value)| (name.clone(), json!(value))).collect();
            self.by_node.entry(node.clone()).or_default().push(Value::Object(row));
        }
        ControlFlow::Continue(())
    }
}
