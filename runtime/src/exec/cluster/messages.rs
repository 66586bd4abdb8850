//! The messages between a run and the executors.

use std::path::PathBuf;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use elt_io::base::{Context, Error, Result, SerializedError};
use elt_plan::{Node, NodeKind, Pipeline, Text};
use serde::{Deserialize, Serialize};

use crate::exec::task::{Task, TaskEnv};

/// The format version of the documents in the work folder.
pub(super) const VERSION: u32 = 1;
pub(super) const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// Encloses one of our errors inside a message of Ballista's.
const ERROR_DELIMITER: &str = "<elt>";

/// What an executor needs to find the lake, and the task's description there. It has the names of secrets, but no
/// values.
#[derive(Serialize, Deserialize)]
pub(super) struct TaskHeader {
    pub(super) release: String,
    /// As JSON, so that a process of another release can still read the rest.
    pub(super) pipeline: String,
    pub(super) directory: PathBuf,
    pub(super) now: i64,
    /// The run's branch, and those of the plan's nodes that are in it.
    #[serde(default)]
    pub(super) branch: Option<(String, Vec<String>)>,
    pub(super) rule: String,
    pub(super) kind: String,
    pub(super) name: String,
    /// The signature of the query's stages, if it is divided.
    pub(super) signature: Option<String>,
}

/// Which stage of a task to run. It travels inside Ballista's plan.
#[derive(Serialize, Deserialize)]
pub(super) struct StageSpec {
    pub(super) header: Arc<TaskHeader>,
    pub(super) stage: usize,
    /// For each input of the stage, whether every partition reads all of its rows.
    pub(super) reads_whole: Vec<bool>,
}

/// The task's description, which the run writes to the work folder.
#[derive(Serialize, Deserialize)]
pub(super) struct TaskDocument<T> {
    pub(super) format_version: u32,
    pub(super) task: T,
}

/// The result of one partition of one stage. A retry overwrites it, so nothing is counted twice.
#[derive(Serialize, Deserialize)]
pub(super) struct ResultDocument<R> {
    pub(super) format_version: u32,
    pub(super) output: R,
    pub(super) failure: Option<SerializedError>,
}

impl TaskHeader {
    pub(super) fn new<T: Task>(env: &TaskEnv, signature: Option<String>) -> Result<TaskHeader> {
        let catalog = &env.workspace.catalog;
        let is_used = |name: &String| *name == env.rule || env.rule().is_ok_and(|rule| rule.inputs.contains(name));
        let in_branch = catalog.nodes_in_branch().into_iter().map(|(_, node)| node).filter(is_used);
        Ok(TaskHeader {
            branch: catalog.branch().map(|name| (name.to_string(), in_branch.collect())),
            release: RELEASE.to_owned(),
            pipeline: json(&reduced_pipeline(env)?)?,
            directory: env.workspace.settings.directory.clone(),
            now: env.workspace.now,
            rule: env.rule.clone(),
            kind: kind::<T>().to_owned(),
            name: env.name.clone(),
            signature,
        })
    }

    pub(super) fn task_file(&self) -> String {
        format!("{}.json", self.name)
    }

    pub(super) fn partition_name(&self, stage: usize, partition: usize) -> String {
        format!("{}-{stage:03}-{partition:05}", self.name)
    }
}

pub(super) fn kind<T: Task>() -> &'static str {
    std::any::type_name::<T>().rsplit("::").next().unwrap_or_default()
}

pub(super) fn json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).context("cannot write JSON")
}

/// The plan with only the rule, its inputs and their locations. An executor learns nothing of databases, APIs and
/// sinks.
fn reduced_pipeline(env: &TaskEnv) -> Result<Pipeline> {
    let (all, rule) = (&env.workspace.pipeline, env.node()?);
    let nodes = rule.inputs().iter().map(|name| env.workspace.node(name)).chain([Ok(rule)]);
    let mut pipeline = Pipeline {
        format_version: all.format_version,
        project: None,
        ledger: Text::Template(String::new()),
        lineage_url: None,
        python: None,
        branches: all.branches.clone().filter(|_| env.workspace.catalog.branch().is_some()),
        params: Default::default(),
        envs: Default::default(),
        zones: Default::default(),
        sources: Default::default(),
        sinks: Default::default(),
        nodes: nodes.map(Result::<&Node>::cloned).collect::<Result<_>>()?,
        tests: Vec::new(),
        stopped: Vec::new(),
        written_secrets: Vec::new(),
    };
    for node in &pipeline.nodes {
        let (owner, _) = node.name_parts();
        if let NodeKind::External(_) = node.kind {
            pipeline.sources.extend(all.sources.get(owner).map(|source| (owner.to_owned(), source.clone())));
        } else {
            let zone = if let NodeKind::Stream(stream) = &node.kind { &stream.zone } else { owner };
            pipeline.zones.extend(all.zones.get(zone).map(|found| (zone.to_owned(), found.clone())));
        }
    }
    let (text, own) = (json(&pipeline)?, &env.rule()?.params);
    let used = all.params.iter().filter(|(name, _)| own.contains(*name) || text.contains(&format!("${{{name}}}")));
    pipeline.params.extend(used.map(|(name, param)| (name.clone(), param.clone())));
    Ok(pipeline)
}

/// For an error that cannot be stored in the lake. Ballista quotes and escapes messages, so the error travels as
/// Base64.
pub(super) fn encode_error(error: Error) -> String {
    match json(&error.clone().serialized()) {
        Ok(json) => format!("{error} {ERROR_DELIMITER}{}{ERROR_DELIMITER}", BASE64_STANDARD.encode(json)),
        Err(_) => error.to_string(),
    }
}

/// `None` if the message is Ballista's own.
pub(super) fn decode_error(message: &str) -> Option<Error> {
    let json = BASE64_STANDARD.decode(message.rsplit(ERROR_DELIMITER).nth(1)?).ok()?;
    serde_json::from_slice(&json).ok().map(SerializedError::into_error)
}
