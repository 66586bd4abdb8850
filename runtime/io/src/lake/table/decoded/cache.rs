//! Keeps decoded column chunks for the other queries of a run. A table's file never changes, so none can be out of
//! date.

use std::collections::{HashMap, VecDeque};
use std::hash::BuildHasher;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use datafusion::execution::memory_pool::MemoryReservation;

use super::chunk::DecodedChunk;

/// A file's URL, and the offset at which the chunk starts.
pub(super) type ChunkKey = (Arc<str>, u64);

/// A file with this many scans probably has more to come.
const MANY_SCANS: usize = 3;

pub struct ChunkCache(Mutex<Contents>);

struct Contents {
    /// In bytes.
    limit: usize,
    reservation: MemoryReservation,
    chunks: HashMap<ChunkKey, Arc<DecodedChunk>>,
    /// The oldest is first.
    order: VecDeque<ChunkKey>,
    /// How often each chunk has been decoded, by a hash of its key.
    reads: HashMap<u64, u8>,
    /// By a file's URL.
    scans: HashMap<Arc<str>, usize>,
}

impl ChunkCache {
    pub fn new(limit: usize, reservation: MemoryReservation) -> ChunkCache {
        let (chunks, order, reads, scans) = Default::default();
        ChunkCache(Mutex::new(Contents { limit, reservation, chunks, order, reads, scans }))
    }

    /// Frees its memory, and keeps nothing from now on.
    pub fn close(&self) {
        let mut contents = self.contents();
        contents.limit = 0;
        contents.make_room(0);
    }

    pub(super) fn get(&self, key: &ChunkKey) -> Option<Arc<DecodedChunk>> {
        self.contents().chunks.get(key).cloned()
    }

    pub(super) fn count_scan(&self, url: &Arc<str>) {
        *self.contents().scans.entry(Arc::clone(url)).or_default() += 1;
    }

    /// Keeps the chunk only if it is likely to be read again, so a table that is read once takes no memory here.
    pub(super) fn offer(&self, key: ChunkKey, chunk: DecodedChunk) -> Arc<DecodedChunk> {
        let (chunk, mut contents) = (Arc::new(chunk), self.contents());
        let reads = contents.count_read(&key);
        let is_worth_keeping = match *chunk {
            // Unpacking its indices again takes less time than the first use of the memory that would keep them.
            DecodedChunk::Dictionary { .. } => usize::from(reads) >= MANY_SCANS,
            _ => reads > 1 || contents.scans.get(&key.0).is_some_and(|&scans| scans >= MANY_SCANS),
        };
        if is_worth_keeping && chunk.size() <= contents.limit && !contents.chunks.contains_key(&key) {
            contents.make_room(chunk.size());
            if contents.reservation.try_grow(chunk.size()).is_ok() {
                contents.order.push_back(key.clone());
                contents.chunks.insert(key, Arc::clone(&chunk));
            }
        }
        chunk
    }

    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Contents {
    fn count_read(&mut self, key: &ChunkKey) -> u8 {
        let reads = self.reads.entry(self.chunks.hasher().hash_one(key)).or_default();
        *reads = reads.saturating_add(1);
        *reads
    }

    fn make_room(&mut self, bytes: usize) {
        while self.reservation.size() + bytes > self.limit
            && let Some(oldest) = self.order.pop_front().and_then(|key| self.chunks.remove(&key))
        {
            self.reservation.shrink(oldest.size());
        }
    }
}
