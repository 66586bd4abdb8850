//! DataFusion, set up with the compiler's dialect and one memory limit for the whole run.

mod barrier;
mod judge;
mod leaf;
mod planner;
mod rules;
mod spilling;
mod step;
mod windows;

use std::collections::HashMap;
use std::num::NonZero;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::config::ConfigOptions;
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::provider_as_source;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder};
use datafusion::logical_expr::TableSource;
use datafusion::physical_plan::execute_stream;
use datafusion::prelude::SessionConfig;
use elt_compiler::internal::{Catalog, CatalogTable, Executable, Type, dialect};
use futures::stream::BoxStream;
pub(crate) use judge::{Judge, Judged, Tally};
pub(crate) use leaf::{from_thread, leaf, partition};
pub(crate) use planner::{Planned, Planner};
use serde::{Deserialize, Serialize};
pub(crate) use step::{StepExec, Together};

use crate::error::Result;
use crate::store::Store;

pub(crate) type Rows = BoxStream<'static, Result<RecordBatch>>;

/// The bytes of these rows alone, where they are a slice of larger buffers.
pub(crate) fn own_bytes(rows: &RecordBatch) -> Result<usize> {
    Ok(rows.columns().iter().map(|column| column.to_data().get_slice_memory_size()).sum::<Result<_, _>>()?)
}

pub(crate) struct Engine {
    runtime: Arc<RuntimeEnv>,
    pub(crate) memory: usize,
}

/// How a query is to be run.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Mode {
    pub(crate) partitions: usize,
    /// Join by sorting, which is slower than hashing but can spill to disk.
    pub(crate) frugal: bool,
    /// Deal the batches of a single stream out to all partitions, which mixes up their order.
    pub(crate) spreads: bool,
    /// On a cluster, where each partition may be run by another process, the fewest bytes that are worth one.
    pub(crate) task_bytes: Option<u64>,
}

impl Mode {
    /// Small inputs are not worth splitting, and then keep their order and make one file.
    pub(crate) fn for_size(bytes: u64) -> Mode {
        Mode { partitions: cores().min((bytes >> 20).max(1) as usize), frugal: false, spreads: true, task_bytes: None }
    }

    /// The pieces to cut an input into, for processes that cannot share one reading of it.
    pub(crate) fn parts(self) -> usize {
        if self.task_bytes.is_some() { self.partitions } else { 1 }
    }
}

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

/// In a container, the container's.
pub(crate) fn machine_memory() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    // The library panics if it is asked for limits where it could not read the machine's memory.
    let limits = (system.total_memory() > 0).then(|| system.cgroup_limits()).flatten();
    limits.map_or(system.total_memory(), |limits| limits.total_memory)
}

impl Engine {
    pub(crate) fn new(memory: Option<usize>) -> Result<Engine> {
        let half = || usize::try_from(machine_memory() / 2).unwrap_or(usize::MAX).max(256 << 20);
        let memory = memory.unwrap_or_else(half);
        let runtime = RuntimeEnvBuilder::new().with_memory_pool(Arc::new(FairSpillPool::new(memory))).build_arc()?;
        Ok(Engine { runtime, memory })
    }

    /// One that knows no store, and draws on the same memory.
    #[cfg(feature = "cluster")]
    pub(crate) fn beside(&self) -> Result<Engine> {
        let runtime = RuntimeEnvBuilder::new().with_memory_pool(Arc::clone(&self.runtime.memory_pool)).build_arc()?;
        Ok(Engine { runtime, memory: self.memory })
    }

    pub(crate) fn register(&self, store: &Store) {
        self.runtime.register_object_store(store.key.as_ref(), Arc::clone(&store.objects));
    }

    pub(crate) async fn plan(&self, query: &Executable, mode: Mode, planner: Planner) -> Result<Planned> {
        #[cfg(feature = "cluster")]
        if mode.parts() > 1 {
            return crate::cluster::plan(query, &planner, |options| self.session_from(options, mode, true)).await;
        }
        planner.plan(query, &self.session(mode)).await
    }

    /// The rows of a query that has no rule's steps in it, in one stream.
    pub(crate) async fn rows(&self, query: &Executable, mode: Mode) -> Result<SendableRecordBatchStream> {
        let planned = self.plan(query, mode, Planner::default()).await?;
        Ok(execute_stream(planned.plan, planned.context)?)
    }

    /// For work in one partition.
    pub(crate) fn plain_session(&self) -> SessionState {
        self.session(Mode::for_size(0))
    }

    fn session(&self, mode: Mode) -> SessionState {
        self.session_from(dialect().options.as_ref().clone(), mode, true)
    }

    pub(crate) fn session_from(&self, mut options: ConfigOptions, mode: Mode, optimise: bool) -> SessionState {
        rules::restrict(&mut options);
        options.execution.target_partitions = mode.partitions;
        if let Some(bytes) = mode.task_bytes {
            options.optimizer.repartition_file_min_size = bytes as usize;
        }
        options.optimizer.prefer_hash_join = !mode.frugal;
        options.optimizer.enable_round_robin_repartition = mode.spreads && mode.partitions > 1;
        let reserve = &mut options.execution.sort_spill_reservation_bytes;
        *reserve = (*reserve).min(self.memory / (16 * mode.partitions));
        // Merging sorted batches before a spill needs memory just when there is none. Sorting them as one does not.
        options.execution.sort_in_place_threshold_bytes = self.memory.min(1 << 30);
        // Our functions state more exactly than the engine's whether a result may be null.
        options.execution.skip_physical_aggregate_schema_check = true;
        SessionStateBuilder::new()
            .with_config(SessionConfig::from(options))
            .with_runtime_env(Arc::clone(&self.runtime))
            .with_optimizer_rules(Vec::new())
            .with_physical_optimizer_rules(rules::physical_rules(optimise))
            .build()
    }
}

/// The tables of one query.
#[derive(Default)]
pub(crate) struct Tables(HashMap<String, CatalogTable>);

impl Tables {
    pub(crate) fn add(&mut self, name: &str, table: Arc<dyn TableProvider>, hidden: &'static [(&'static str, Type)]) {
        self.0.insert(name.to_owned(), CatalogTable { source: provider_as_source(table), hidden });
    }
}

impl Catalog for Tables {
    fn table(&self, name: &str) -> Option<CatalogTable> {
        self.0.get(name).cloned()
    }

    fn work_table(&self, name: &str, schema: &SchemaRef) -> Option<Arc<dyn TableSource>> {
        Some(provider_as_source(Arc::new(CteWorkTable::new(name, Arc::clone(schema)))))
    }
}
