//! The executor's side of a cluster: runs one partition of one stage, with the executor's own secrets and memory.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use arrow::array::AsArray;
use arrow::datatypes::{SchemaRef, UInt64Type};
use datafusion::common::exec_datafusion_err;
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use elt_io::base::{Cancellation, Context, Error, Progress, Result, elapsed_ms};
use futures::future::BoxFuture;
use futures::{TryStreamExt, stream};
use object_store::PutMode;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tracing::Instrument;

use super::error::ClusterError;
use super::exchange::StageExchange;
use super::messages::{RELEASE, ResultDocument, StageSpec, TaskDocument, VERSION, encode_error, kind};
use crate::exec::engine::QueryMemory;
use crate::exec::environment::Environment;
use crate::exec::operators::PlanRef;
use crate::exec::task::{Task, TaskEnv, TaskKinds};
use crate::exec::workspace::Workspace;

/// The kinds of task that an executor can run, by name.
#[derive(Default)]
pub(crate) struct TaskRegistry(HashMap<&'static str, RunTask>);

type RunTask = for<'a> fn(&'a TaskEnv, &'a StageExchange) -> BoxFuture<'a, Result<()>>;

impl TaskKinds for TaskRegistry {
    fn add<T: Task>(&mut self) {
        self.0.insert(kind::<T>(), |env, exchange| Box::pin(run_stored_task::<T>(env, exchange)));
    }
}

pub(super) struct Worker {
    pub(super) environment: Environment,
    pub(super) tasks: TaskRegistry,
    /// Shared by all tasks.
    pub(super) memory: QueryMemory,
    /// The stacks of Ballista's own threads are too small for deep plans.
    pub(super) threads: Handle,
}

impl Worker {
    /// `number` has one row, with the partition's number.
    pub(super) fn start(
        self: &Arc<Self>,
        spec: Arc<StageSpec>,
        schema: SchemaRef,
        mut number: SendableRecordBatchStream,
        inputs: Vec<(PlanRef, usize)>,
        context: Arc<TaskContext>,
    ) -> SendableRecordBatchStream {
        let ((sender, mut rows), worker, own) = (mpsc::channel(2), Arc::clone(self), Arc::clone(&schema));
        // Ballista cancels a task by dropping it. The work then ends as after Ctrl-C, and removes its files.
        let cancel = Cancellation::default();
        let guard = cancel.on_drop();
        let mut work = self.threads.spawn(async move {
            let number = number
                .try_next()
                .await?
                .and_then(|row| row.column(0).as_primitive_opt::<UInt64Type>()?.iter().next()?);
            let partition = number.ok_or_else(|| exec_datafusion_err!("a task has no partition"))? as usize;
            let exchange = Arc::new(StageExchange {
                spec,
                partition,
                inputs,
                context,
                schema: own,
                output: sender,
                input_error: Mutex::default(),
            });
            let outcome = worker.run_logged(&exchange, cancel).await;
            let input_error = exchange.input_error().take();
            outcome.map_err(|error| input_error.unwrap_or_else(|| DataFusionError::Execution(encode_error(error))))
        });
        let mut has_ended = false;
        let output = stream::poll_fn(move |waker| {
            let _held = &guard;
            // The stream ends when the work does. The channel may stay open longer, if a part of the plan outlives the
            // work.
            if !has_ended && let std::task::Poll::Ready(ended) = std::pin::Pin::new(&mut work).poll(waker) {
                has_ended = true;
                rows.close();
                if let Err(error) =
                    ended.unwrap_or_else(|error| Err(DataFusionError::Execution(encode_error(error.into()))))
                {
                    return Some(Err(error)).into();
                }
            }
            match rows.poll_recv(waker) {
                std::task::Poll::Ready(None) if !has_ended => std::task::Poll::Pending,
                next => next.map(|next| next.map(Ok)),
            }
        });
        Box::pin(RecordBatchStreamAdapter::new(schema, output))
    }

    async fn run_logged(&self, exchange: &Arc<StageExchange>, cancel: Cancellation) -> Result<()> {
        let (StageSpec { header, stage, .. }, start) = (&*exchange.spec, Instant::now());
        let span =
            tracing::info_span!("task", rule = header.rule, kind = header.kind, stage, partition = exchange.partition);
        tracing::info!(parent: &span, "task started");
        let outcome = self.run(exchange, cancel).instrument(span.clone()).await;
        // Only the run knows whether the error is safe to show.
        tracing::info!(parent: &span, succeeded = outcome.is_ok(), elapsed_ms = elapsed_ms(start), "task ended");
        outcome
    }

    async fn run(&self, exchange: &Arc<StageExchange>, cancel: Cancellation) -> Result<()> {
        let StageSpec { header, stage, .. } = &*exchange.spec;
        if header.release != RELEASE {
            return Err(ClusterError::OtherRelease { executor: RELEASE, run: header.release.clone() }.into());
        }
        let pipeline = serde_json::from_str(&header.pipeline).context("cannot read the rule")?;
        let (branch, in_branch) = header.branch.clone().unzip();
        let environment = Environment { branch, ..self.environment.clone() };
        let workspace =
            Workspace::at(pipeline, header.directory.clone(), header.now, &self.memory, cancel, &environment)?;
        for name in in_branch.iter().flatten() {
            workspace.catalog.set_in_branch(workspace.node(name)?, true);
        }
        let own = Arc::clone(exchange);
        let env = TaskEnv {
            workspace: Arc::clone(&workspace),
            rule: header.rule.clone(),
            name: header.partition_name(*stage, exchange.partition),
            progress: Progress::ignored(),
            partition_runner: header.signature.as_ref().map(|_| Box::new(move |query| own.run_partition(query)) as _),
        };
        let outcome = match self.tasks.0.get(&*header.kind) {
            Some(run) => run(&env, exchange).await,
            None => Err(Error::from(ClusterError::UnknownTask { kind: header.kind.clone() })),
        };
        outcome.map_err(|error| error.map(|message| format!("on an executor, {}", workspace.settings.scrub(message))))
    }
}

/// Reads the task's description from the lake, runs it, and writes its result there.
async fn run_stored_task<T: Task>(env: &TaskEnv, exchange: &StageExchange) -> Result<()> {
    let (work, mut output) = (env.work(&env.rule)?, T::Output::default());
    let description = work.file(&exchange.spec.header.task_file())?;
    let TaskDocument::<T> { task, .. } = description
        .read_document(VERSION)
        .await?
        .ok_or_else(|| ClusterError::LakeNotShared { file: description.to_string() })?;
    let outcome = task.run(env, &mut output).await;
    if exchange.input_error().is_some() {
        return Err(ClusterError::InputLost.into());
    }
    env.workspace.cancel.check()?;
    let failure = outcome.err().map(|error| error.map(|message| env.workspace.settings.scrub(message)).serialized());
    let result = ResultDocument { format_version: VERSION, output, failure };
    work.file(&format!("{}.json", env.name))?.write_document(&result, PutMode::Overwrite).await?;
    result.failure.map_or(Ok(()), |_| Err(ClusterError::RuleFailed.into()))
}
