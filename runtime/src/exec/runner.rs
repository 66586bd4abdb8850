//! Runs a rule's tasks, in this process or on a cluster. Its callers need not know which.

use std::sync::Arc;

use elt_io::base::{Error, Progress, Result, cores, unique_name};
use elt_io::lake::catalog::Catalog;
use elt_plan::Node;
use futures::{StreamExt, stream};
use tracing::Instrument;

use super::engine::{BatchSizing, QueryMode};
use super::task::{Task, TaskEnv};
use super::workspace::Workspace;

#[cfg(feature = "cluster")]
use super::cluster::Cluster;

/// The cluster of a run, if it has one.
#[derive(Default)]
pub(crate) struct Executors {
    #[cfg(feature = "cluster")]
    cluster: Option<Cluster>,
}

impl Executors {
    /// Connects to the scheduler at `url`, and waits for an executor. A dry run only checks the URL.
    #[cfg(feature = "cluster")]
    pub(crate) async fn join(url: &str, workspace: &Workspace, is_dry: bool) -> Result<Executors> {
        let address = super::cluster::SchedulerAddress::parse(url)?;
        if is_dry {
            return Ok(Executors::default());
        }
        let cluster = workspace.cancel.run(Cluster::join(address, &workspace.settings.variables)).await?;
        Ok(Executors { cluster: Some(cluster) })
    }

    #[cfg(not(feature = "cluster"))]
    pub(crate) async fn join(_: &str, _: &Workspace, _: bool) -> Result<Executors> {
        Err(NoClusterSupport.into())
    }

    /// Returns what the user should know about how the cluster ran this node.
    #[cfg_attr(not(feature = "cluster"), expect(unused_variables))]
    pub(crate) fn take_notes(&self, node: &str) -> Vec<String> {
        #[cfg(feature = "cluster")]
        if let Some(cluster) = &self.cluster {
            return Vec::from_iter(cluster.take_notes(node));
        }
        Vec::new()
    }
}

#[cfg(not(feature = "cluster"))]
#[derive(Debug, thiserror::Error)]
#[error("this elt was built without the feature `cluster`; install one with the default features")]
struct NoClusterSupport;

#[cfg(not(feature = "cluster"))]
impl elt_io::base::Cause for NoClusterSupport {
    fn kind(&self) -> elt_io::base::ErrorKind {
        elt_io::base::ErrorKind::Usage
    }
}

/// The copy of a database's table is on this machine, so a rule that reads one must run here. So must a Python step,
/// since its interpreter and the files that it opens are here too.
pub(crate) fn can_run_on_cluster(catalog: &Catalog, node: &Node) -> bool {
    node.rule().is_some_and(|rule| {
        !rule.has_python() && !rule.inputs.iter().any(|name| catalog.node(name).is_ok_and(Node::is_live))
    })
}

/// Runs the tasks of one rule.
#[derive(Clone, Copy)]
pub(crate) struct TaskRunner<'a> {
    pub(crate) workspace: &'a Arc<Workspace>,
    pub(crate) node: &'a Node,
    #[cfg_attr(not(feature = "cluster"), expect(dead_code))]
    pub(crate) executors: &'a Executors,
}

impl TaskRunner<'_> {
    #[cfg(feature = "cluster")]
    fn cluster(&self) -> Option<&Cluster> {
        self.executors.cluster.as_ref().filter(|_| can_run_on_cluster(&self.workspace.catalog, self.node))
    }

    /// How to run a query over so many bytes.
    pub(crate) fn mode(&self, bytes: u64) -> QueryMode {
        #[cfg(feature = "cluster")]
        if let Some(cluster) = self.cluster() {
            return cluster.mode(bytes);
        }
        QueryMode::for_size(bytes)
    }

    /// Returns the tasks' outputs in order, those of failed tasks included, and the first error.
    pub(crate) async fn run_all<T: Task>(&self, tasks: Vec<T>, progress: &Progress) -> (Vec<T::Output>, Result<()>) {
        #[cfg(feature = "cluster")]
        if let Some(cluster) = self.cluster() {
            return cluster.run_all(self.workspace, &self.node.name, tasks).await;
        }
        let start = |task: T| {
            let (workspace, rule, progress) = (Arc::clone(self.workspace), self.node.name.clone(), progress.clone());
            let env = TaskEnv { workspace, rule, name: unique_name(), progress, partition_runner: None };
            let run = async move {
                let (_slot, sizing) = (env.workspace.engine.slots.take().await, BatchSizing::default());
                loop {
                    let mut output = T::Output::default();
                    let outcome = sizing.scope(task.run(&env, &mut output)).await;
                    if !sizing.wants_retry(&outcome) {
                        return (output, outcome);
                    }
                }
            };
            tokio::spawn(run.in_current_span())
        };
        let (mut outputs, mut outcome) = (Vec::new(), Ok(()));
        let mut ended = stream::iter(tasks).map(start).buffered(cores());
        while let Some(next) = ended.next().await {
            let (output, own) = next.unwrap_or_else(|error| (T::Output::default(), Err(Error::from(error))));
            outputs.push(output);
            outcome = outcome.and(own);
        }
        (outputs, outcome)
    }

    /// As `run_all`, for tasks that leave no file behind if they fail.
    pub(crate) async fn collect<T: Task>(&self, tasks: Vec<T>) -> Result<Vec<T::Output>> {
        let (outputs, outcome) = self.run_all(tasks, &Progress::ignored()).await;
        outcome.map(|()| outputs)
    }
}
