//! Limits how much work runs at once, since all of it has buffers for reading and writing that no operator counts.
//!
//! The buffers of one node are part of the allowance that `docs/operations.md` states. Those of further ones may take a
//! quarter of the memory.

use std::sync::Arc;

use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use elt_io::base::cores;
use tokio::sync::{Semaphore, SemaphorePermit};

/// The buffers of one partition of a query: a row group that is read, and those that are being written.
const PARTITION_BYTES: usize = 64 << 20;

/// The buffers of an extract or a publish.
const NODE_BYTES: usize = 128 << 20;

pub(crate) struct Slots {
    /// How many nodes may run at once.
    pub(crate) nodes: usize,
    tasks: usize,
    free: Semaphore,
    pool: Arc<dyn MemoryPool>,
}

/// The right to run one task.
pub(crate) struct Slot<'a> {
    _permit: Option<SemaphorePermit<'a>>,
    _buffers: MemoryReservation,
}

impl Slots {
    pub(super) fn new(memory: usize, pool: Arc<dyn MemoryPool>) -> Slots {
        let [nodes, tasks] = [NODE_BYTES, PARTITION_BYTES * cores()].map(|bytes| 1 + memory / 4 / bytes);
        Slots { nodes, tasks, free: Semaphore::new(tasks), pool }
    }

    /// Waits until a task may start. A task that has a slot must not wait for another.
    pub(crate) async fn take(&self) -> Slot<'_> {
        // This fails only for a closed semaphore.
        let permit = self.free.acquire().await.ok();
        let buffers = MemoryConsumer::new("buffers").register(&self.pool);
        if self.free.available_permits() + 1 < self.tasks {
            buffers.grow(PARTITION_BYTES * cores());
        }
        Slot { _permit: permit, _buffers: buffers }
    }
}
