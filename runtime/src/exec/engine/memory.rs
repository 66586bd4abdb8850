//! The memory pool that queries share. On an executor, all tasks share one.

use std::collections::HashSet;
use std::fmt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};

use datafusion::error::Result;
use datafusion::execution::memory_pool::{FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use elt_io::base::machine_memory;

pub(crate) struct QueryMemory {
    pub(super) pool: Arc<dyn MemoryPool>,
    /// In bytes.
    pub(crate) limit: usize,
}

impl QueryMemory {
    pub(crate) fn new(limit: Option<usize>) -> QueryMemory {
        let half = || usize::try_from(machine_memory() / 2).unwrap_or(usize::MAX).max(256 << 20);
        let limit = limit.unwrap_or_else(half);
        let pool = QueryPool { inner: FairSpillPool::new(limit), joins: AtomicUsize::new(0), logged: Mutex::default() };
        QueryMemory { pool: Arc::new(pool), limit }
    }
}

/// A copy of this size is part of the allowance above the limit.
const UNCOUNTED_COPY_BYTES: usize = 16 << 20;

/// DataFusion's pool, which also leaves room for the copies that its operators make without asking. A join copies all
/// the rows that it holds into one batch, and a grouping moves to a table of twice the size.
#[derive(Debug)]
struct QueryPool {
    inner: FairSpillPool,
    /// The bytes that all joins hold. The partitions of a join make their copies at about the same time.
    joins: AtomicUsize,
    /// The ids of the consumers that have been logged.
    logged: Mutex<HashSet<usize>>,
}

impl QueryPool {
    /// The bytes that must still be free once the reservation has grown.
    fn room_for_copy(&self, reservation: &MemoryReservation, bytes: usize) -> usize {
        let copied = match reservation.consumer().name() {
            _ if is_join(reservation) => self.joins.load(Relaxed) + bytes,
            name if name.contains("HashAggregateStream") => reservation.size() + bytes,
            _ => 0,
        };
        copied.saturating_sub(UNCOUNTED_COPY_BYTES)
    }

    /// Logs when an operator is first refused memory. It then spills to disk if it can, and otherwise fails.
    fn log_refusal(&self, reservation: &MemoryReservation) {
        let consumer = reservation.consumer();
        if self.logged.lock().unwrap_or_else(PoisonError::into_inner).insert(consumer.id()) {
            // The rest of the name may quote the query's expressions, with their literals.
            let operator = consumer.name().split(['[', '(']).next();
            let (held_bytes, spills) = (reservation.size(), consumer.can_spill());
            tracing::debug!(operator, held_bytes, spills, "an operator reached its share of the memory");
        }
    }
}

/// What an operator gets even if others have filled the pool. These cannot work with less than a few batches, and would
/// fail the query.
fn guaranteed_bytes(reservation: &MemoryReservation) -> usize {
    match reservation.consumer().name() {
        // It never holds more than two batches of each partition.
        name if name.starts_with("SortPreservingMergeExec") => usize::MAX,
        // A grouping that has spilled merges two files at least.
        name if name.contains("HashAggregateStream") && !name.starts_with("Partial") => 4 << 20,
        name if name.starts_with("SMJStream") => 2 << 20,
        _ => 0,
    }
}

fn is_join(reservation: &MemoryReservation) -> bool {
    let name = reservation.consumer().name();
    ["HashJoinInput", "NestedLoopJoinLoad", "CrossJoinExec"].iter().any(|join| name.starts_with(join))
}

impl fmt::Display for QueryPool {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(&self.inner, formatter)
    }
}

impl MemoryPool for QueryPool {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.inner.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.logged.lock().unwrap_or_else(PoisonError::into_inner).remove(&consumer.id());
        self.inner.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.inner.grow(reservation, bytes);
        if is_join(reservation) {
            self.joins.fetch_add(bytes, Relaxed);
        }
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.inner.shrink(reservation, bytes);
        if is_join(reservation) {
            self.joins.fetch_sub(bytes, Relaxed);
        }
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        if reservation.size() + bytes <= guaranteed_bytes(reservation) {
            self.grow(reservation, bytes);
            return Ok(());
        }
        let room = self.room_for_copy(reservation, bytes);
        self.inner.try_grow(reservation, bytes + room).inspect_err(|_| self.log_refusal(reservation))?;
        self.inner.shrink(reservation, room);
        if is_join(reservation) {
            self.joins.fetch_add(bytes, Relaxed);
        }
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.inner.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.inner.memory_limit()
    }
}
