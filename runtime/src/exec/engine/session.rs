//! Makes a DataFusion session for each query.

use std::sync::Arc;

use datafusion::config::ConfigOptions;
use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{SendableRecordBatchStream, SessionStateBuilder};
use datafusion::physical_plan::execute_stream;
use datafusion::prelude::SessionConfig;
use elt_compiler::internal::{Executable, dialect};
use elt_io::base::{QuerySession, Result};
use elt_io::lake::table::ChunkCache;
use elt_io::storage::Stores;

use super::batch_sizing::BatchSizing;
use super::batch_watch::BatchWatch;
use super::memory::QueryMemory;
use super::mode::QueryMode;
use super::planner::{PlannedQuery, Planner};
use super::rules;
use super::slots::Slots;
use super::spill_files::UnnamedFiles;
use crate::exec::table_scan::ScanSettings;

const MAX_CACHE_BYTES: usize = 1 << 30;
/// Divided by the number of partitions, the most rows that a join collects for all of them to share. That saves
/// shuffling its larger side, but one core builds the hash table alone.
const SHARED_BUILD_ROWS: usize = 8 << 20;

pub(crate) struct Engine {
    runtime: Arc<RuntimeEnv>,
    cache: Arc<ChunkCache>,
    pub(crate) memory: usize,
    pub(crate) slots: Slots,
}

impl Engine {
    pub(crate) fn new(memory: &QueryMemory, stores: &Stores) -> Result<Engine> {
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::clone(&memory.pool))
            .with_disk_manager_builder(DiskManagerBuilder::default().with_temp_file_factory(Arc::new(UnnamedFiles)))
            .with_object_store_registry(Arc::clone(&stores.registry));
        let reservation = MemoryConsumer::new("ChunkCache").register(&memory.pool);
        let cache = Arc::new(ChunkCache::new(MAX_CACHE_BYTES.min(memory.limit / 8), reservation));
        let slots = Slots::new(memory.limit, Arc::clone(&memory.pool));
        Ok(Engine { runtime: runtime.build_arc()?, cache, memory: memory.limit, slots })
    }

    pub(crate) async fn plan(&self, query: &Executable, mode: QueryMode, planner: Planner) -> Result<PlannedQuery> {
        let QueryMode { partitions, low_memory, round_robin, task_bytes } = mode;
        tracing::debug!(partitions, low_memory, round_robin, on_cluster = task_bytes.is_some(), "planning a query");
        if low_memory {
            self.cache.close();
        }
        #[cfg(feature = "cluster")]
        if mode.parts() > 1 {
            return super::stages::plan(query, &planner, |options| self.session_from(options, mode, true)).await;
        }
        let mut planned = planner.plan(query, &self.session(mode)).await?;
        if let Some(sizing) = BatchSizing::current() {
            let rows = planned.context.session_config().batch_size();
            planned.plan = BatchWatch::new(sizing, rows, self.memory, low_memory).add_to(planned.plan)?;
        }
        Ok(planned)
    }

    /// Runs a query that has none of a rule's steps, and returns its rows as one stream.
    pub(crate) async fn rows(&self, query: &Executable, mode: QueryMode) -> Result<SendableRecordBatchStream> {
        let planned = self.plan(query, mode, Planner::default()).await?;
        Ok(execute_stream(planned.plan, planned.context)?)
    }

    /// For rows that are held outside any query.
    pub(crate) fn reserve(&self, name: &str) -> MemoryReservation {
        MemoryConsumer::new(name).register(&self.runtime.memory_pool)
    }

    /// How many bytes one set of keys or of rows' hashes may take. Several rules may each have a few.
    pub(crate) fn lookup_memory(&self) -> usize {
        self.memory / 8
    }

    /// For work in one partition.
    pub(crate) fn plain_session(&self) -> QuerySession {
        self.session(QueryMode::for_size(0))
    }

    fn session(&self, mode: QueryMode) -> QuerySession {
        let mut options = dialect().options.as_ref().clone();
        let shared_rows = &mut options.optimizer.hash_join_single_partition_threshold_rows;
        *shared_rows = (*shared_rows).max(SHARED_BUILD_ROWS / mode.partitions);
        self.session_from(options, mode, true)
    }

    pub(crate) fn session_from(&self, mut options: ConfigOptions, mode: QueryMode, optimise: bool) -> QuerySession {
        rules::restrict(&mut options);
        options.execution.target_partitions = mode.partitions;
        if let Some(bytes) = mode.task_bytes {
            options.optimizer.repartition_file_min_size = bytes as usize;
        }
        options.optimizer.prefer_hash_join = !mode.low_memory;
        options.optimizer.enable_round_robin_repartition = mode.round_robin && mode.partitions > 1;
        let reserve = &mut options.execution.sort_spill_reservation_bytes;
        *reserve = (*reserve).min(self.memory / (16 * mode.partitions));
        // Merging sorted batches before a spill needs memory just when there is none, so they are sorted as one.
        // `tests/suite/faults.rs` runs queries that are larger than memory.
        options.execution.sort_in_place_threshold_bytes = self.memory.min(1 << 30);
        // Our functions say more exactly than DataFusion's whether a result may be null, which this check would refuse.
        options.execution.skip_physical_aggregate_schema_check = true;
        let mut config = SessionConfig::from(options);
        if let Some(rows) = BatchSizing::current().and_then(|sizing| sizing.rows()) {
            config = config.with_batch_size(rows);
        }
        // A cluster runs a join's two sides in different processes, and divides scans by their files.
        if optimise && mode.task_bytes.is_none() {
            let max_group_bytes = (self.memory / (8 * mode.partitions.max(2))).min(64 << 20);
            config.set_extension(Arc::new(ScanSettings { cache: Arc::clone(&self.cache), max_group_bytes }));
        }
        let session = SessionStateBuilder::new()
            .with_config(config)
            .with_runtime_env(Arc::clone(&self.runtime))
            .with_optimizer_rules(Vec::new())
            .with_physical_optimizer_rules(rules::physical_rules(optimise));
        QuerySession::new(session.build())
    }
}
