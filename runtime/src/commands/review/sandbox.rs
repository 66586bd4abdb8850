//! Runs a test's rows through the real runtime, on a store in memory.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::ipc::writer::StreamWriter;
use elt_compiler::Plan;
use elt_io::base::{Cause, Context, Error, Result, Value, rows_of};
use elt_io::lake::catalog::Scratch;
use elt_io::lake::table::Table;
use elt_io::storage::{Folder, Store};
use elt_plan::{
    Changed, Dataset, ExtraColumns, Format, Load, Node, NodeKind, Pipeline, Redaction, Rejects, Rule, Selection,
    Source, SourceKind, Step, StorageLocation, Test, Text, arrow_schema,
};
use futures::TryStreamExt;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;

use crate::exec::environment::Environment;
use crate::exec::workspace::Workspace;
use crate::run::{RunOptions, State, run};

/// The key of every `hash` redaction, so that a test needs no secret and has the same result on every machine.
const HASH_KEY: &str = "test";

const SECOND: i64 = 1_000_000;

/// The name of the source that holds the rows of `given` tables. No project may use this name.
const GIVEN_SOURCE: &str = "elt";

/// The part of a plan that one test needs, reading from and writing to memory.
pub(super) struct Sandbox {
    plan: Plan,
    environment: Environment,
}

impl Sandbox {
    pub(super) fn new(plan: &Plan, environment: &Environment, test: &Test) -> Result<Sandbox> {
        let mut plan = plan.clone();
        let project = Some(Arc::new(plan.pipeline().clone()));
        redirect_to_memory(plan.pipeline_mut(), test);
        let needed: BTreeSet<String> =
            plan.select(&format!("+{}", test.subject)).map_err(Error::usage)?.into_iter().map(str::to_owned).collect();
        let Pipeline { nodes, params, python, .. } = plan.pipeline_mut();
        nodes.retain(|node| needed.contains(&node.name));
        let rules = || nodes.iter().filter_map(Node::rule);
        let is_in_python = |name: &str| python.as_ref().is_some_and(|python| python.mentions(name));
        params.retain(|name, _| rules().any(|rule| rule.uses_param(name) || rule.has_python() && is_in_python(name)));
        let keys = rules().flat_map(|rule| rule.redactions()).filter_map(|(_, with)| match with {
            Redaction::Hash { secret } => Some((secret.clone(), HASH_KEY.to_owned())),
            _ => None,
        });
        let store = Arc::new(InMemory::new());
        let scratch = Scratch {
            folder: Folder { store: Store::in_place_of_disk(store.clone()), path: "scratch".into() },
            tables: BTreeSet::new(),
            private: BTreeSet::new(),
        };
        let environment = Environment {
            variables: keys.collect(),
            store: Some(store),
            scratch: Some(scratch),
            project,
            ..environment.clone()
        };
        Ok(Sandbox { plan, environment })
    }

    /// Returns the rows of the rule under test. Each `given` arrives a second after the one before it, and the last at
    /// `now`.
    pub(super) fn run_test(&self, test: &Test, now: i64) -> Result<Vec<Vec<Value>>> {
        let nodes = &self.plan.pipeline().nodes;
        let rules: Vec<String> =
            nodes.iter().filter(|node| node.rule().is_some()).map(|node| node.name.clone()).collect();
        let external = |name: &str| {
            nodes.iter().find(|node| node.dataset().is_some() && [name, &given_external(name)].contains(&&*node.name))
        };
        let given: Vec<_> = test.givens.iter().filter_map(|(name, rows)| Some((external(name)?, rows))).collect();
        let time_of = |number: usize| now - (given.len() - number) as i64 * SECOND;
        // A rule cannot read these until they have a batch, so they get an empty one.
        let mut without_batch: Vec<&Node> =
            nodes.iter().filter(|node| node.dataset().is_some() && !is_incremental(node)).collect();
        let fill =
            |node: &Node, time| self.deliver(node, &RecordBatch::new_empty(arrow_schema(&node.columns, &[])), 0, time);
        for node in without_batch.extract_if(.., |node| given.iter().all(|(own, _)| own.name != node.name)) {
            fill(node, time_of(0))?;
        }
        let mut unread = BTreeSet::new();
        for (number, (node, rows)) in (1..).zip(&given) {
            // A table that keeps history must see each state of its inputs. Only the last run has to succeed.
            if !unread.insert(&node.name) {
                without_batch.drain(..).try_for_each(|node| fill(node, time_of(number - 1)))?;
                if self.run(&rules, time_of(number - 1)).is_err() {
                    tracing::debug!(given = number, "a run before the last `given` failed");
                }
                unread = [&node.name].into();
            }
            without_batch.retain(|other| other.name != node.name);
            self.deliver(node, rows, number, time_of(number))?;
        }
        self.run(&rules, now)?;

        let workspace = Workspace::new(&self.plan, &self.environment)?;
        workspace.block_on(async {
            let table = Table::open(&workspace.catalog, workspace.node(&test.subject)?).await?;
            let files = table.files(table.current.iter().flat_map(|current| current.files.clone()).collect());
            let (session, mut found) = (workspace.engine.plain_session(), Vec::new());
            for number in 0..files.files.len() {
                let mut batches = files.read(number, test.expected.schema_ref(), &session);
                while let Some(rows) = batches.try_next().await? {
                    found.extend(rows_of(&rows)?);
                }
            }
            Ok(found)
        })
    }

    fn deliver(&self, node: &Node, rows: &RecordBatch, number: usize, time: i64) -> Result<()> {
        let name = if is_incremental(node) { format!("given {number}") } else { "given".to_owned() };
        // The number makes the file differ from earlier ones, even if its rows are the same.
        let schema =
            rows.schema_ref().as_ref().clone().with_metadata([("number".to_owned(), number.to_string())].into());
        let mut writer = StreamWriter::try_new(Vec::new(), &schema)?;
        writer.write(rows)?;
        let workspace = Workspace::new(&self.plan, &self.environment)?;
        let file = workspace.catalog.stores.open(&node.name, &sources())?.file(&format!("{}/{name}", node.name))?;
        futures::executor::block_on(file.store.put(&file.path, writer.into_inner()?.into()))
            .context("cannot keep the rows")?;
        self.run(std::slice::from_ref(&node.name), time)
    }

    fn run(&self, nodes: &[String], time: i64) -> Result<()> {
        let now = chrono::DateTime::from_timestamp_micros(time).map(|time| time.to_rfc3339());
        let options = RunOptions { selectors: nodes.to_vec(), ..RunOptions::default() };
        let report = run(&self.plan, &Environment { now, ..self.environment.clone() }, &options, |_| {})?;
        match report.nodes.iter().find(|node| node.state == State::Failed) {
            Some(node) => Err(NodeFailed { node: node.name.clone(), reason: node.reason.clone() }.into()),
            None => Ok(()),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{node} failed: {reason}")]
struct NodeFailed {
    node: String,
    reason: String,
}

impl Cause for NodeFailed {}

fn is_incremental(node: &Node) -> bool {
    matches!(&node.kind, NodeKind::Stream(stream) if stream.load != Load::Full)
}

fn sources() -> StorageLocation {
    StorageLocation::local("sources")
}

/// The name of the external that holds the rows of a `given` table.
fn given_external(table: &str) -> String {
    format!("{GIVEN_SOURCE}.{table}")
}

/// Moves every zone and source to the store in memory, and makes each `given` table a plain copy of an external.
fn redirect_to_memory(pipeline: &mut Pipeline, test: &Test) {
    pipeline.tests.clear();
    pipeline.zones.iter_mut().for_each(|(name, zone)| zone.place = StorageLocation::local(&format!("zones/{name}")));
    let names: Vec<String> = pipeline.sources.keys().cloned().chain([GIVEN_SOURCE.to_owned()]).collect();
    let source = Source { kind: SourceKind::Files(sources()), doc: None };
    pipeline.sources = names.into_iter().map(|name| (name, source.clone())).collect();
    let dataset = |name: &str| Dataset {
        selection: Selection::Files { path: Text::Template(format!("{name}/*")) },
        format: Format::Rows,
        extra_columns: ExtraColumns::Ignore,
        rejects: Rejects::Count { limit: 0 },
    };
    let mut externals = Vec::new();
    let mut with_rows: BTreeSet<String> = test.givens.iter().map(|(name, _)| name.clone()).collect();
    for node in &mut pipeline.nodes {
        let sources = node.rule().map(Rule::sources).filter(|sources| !sources.is_empty());
        if sources.unwrap_or(node.inputs()).iter().any(|source| with_rows.contains(source)) {
            with_rows.insert(node.name.clone());
        }
        (node.schedule.enabled, node.schedule.manual) = (true, false);
        let given = test.givens.iter().any(|(name, _)| *name == node.name).then(|| node.clone());
        match (&mut node.kind, given) {
            (NodeKind::Stream(stream), _) => {
                (stream.dataset, stream.freshness) = (dataset(&node.name), Vec::new());
                // Each `given` of a stream of current rows is the whole table at that time.
                if stream.load.has_current_rows() {
                    stream.load = Load::Full;
                } else if let Load::Watermark(_) | Load::State = stream.load {
                    stream.load = Load::Files { changed: Changed::Add };
                }
            }
            (NodeKind::Publish(_), _) => {}
            (NodeKind::External(own), _) => *own = dataset(&node.name),
            (NodeKind::L1(rule) | NodeKind::L2(rule), Some(original)) => {
                let external = given_external(&original.name);
                (rule.inputs, rule.steps) = (vec![external.clone()], vec![Step::from_input(external.clone())]);
                (rule.params, rule.partition_by, rule.assertions) = Default::default();
                // A key column that the test leaves out has the same default in every row, so the key cannot be
                // checked.
                node.key.clear();
                externals.push(Node { kind: NodeKind::External(dataset(&external)), name: external, ..original });
            }
            // A rule that gets no rows from the test is empty on purpose, so `delete_missing` must accept that.
            (NodeKind::L1(rule) | NodeKind::L2(rule), None) => {
                // A test's few rows are meant for its own rule, and say nothing about a table that gets none of them.
                let has_rows = |input: &String| with_rows.contains(input);
                rule.assertions.retain(|own| node.name == test.subject && own.inputs.iter().all(has_rows));
                for step in &mut rule.steps {
                    if let Step::Keyed(keyed) = step {
                        keyed.allow_empty |= keyed.by_commit || !with_rows.contains(&node.name);
                        keyed.delete_missing |= std::mem::take(&mut keyed.by_commit);
                    }
                }
            }
        }
    }
    pipeline.nodes.splice(..0, externals);
}
