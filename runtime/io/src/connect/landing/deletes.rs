//! For `deletes = true`. After a watermark stream has landed its new rows, one more batch ends the versions that those
//! replace, and the rows whose keys the source no longer has.

use std::sync::Arc;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::BooleanBuffer;
use elt_plan::{Column, Node};
use futures::TryStreamExt;
use object_store::ObjectStoreExt;

use super::keyed::{BatchDraft, HashedRows, KeyMap, LandedRows, RowHasher, unmatched_rows};
use super::writer::DeliveryWriter;
use crate::base::{Cancellation, Cause, Context, Result, TemporaryFolder};
use crate::connect::source::Feed;
use crate::lake::current::{Removal, StreamRows};
use crate::lake::raw::{BatchChanges, Manifest, ManifestLog, RowSet, WatermarkRange};
use crate::storage::Folder;

/// An empty file. It exists from the moment when a reload is known to be needed until that reload has ended.
const RELOAD_MARKER: &str = "_elt/reload";

/// So many new rows are matched with the earlier ones at a time.
const MAX_KEYS: usize = 400_000;

#[derive(Debug, thiserror::Error)]
#[error("the source has several rows with the same `{}`; give `{stream}` a `key` that is unique", key.join("`, `"))]
struct RepeatedSourceKey {
    stream: String,
    key: Vec<String>,
}

impl Cause for RepeatedSourceKey {}

/// The comparison of one stream's keys with its source's.
pub struct DeleteCheck {
    /// `None` if nothing has changed.
    batch: Option<(BatchDraft, BatchChanges)>,
    pub deleted: u64,
    /// Whether the source has rows that are no longer current in raw, and that its watermark may never show again.
    pub needs_reload: bool,
}

/// The rows with one key among those that are being matched.
struct NewKey {
    /// The batch of the first, and the number of the last.
    batch: u64,
    last: usize,
}

impl DeleteCheck {
    /// Call it after the new rows have landed, so that a key which is missing has really been deleted. It writes files
    /// only if there is something to land, and none in a dry run. `memory` is in bytes.
    pub async fn run(
        (node, log): (&Node, &ManifestLog),
        feed: &mut dyn Feed,
        (now, memory, is_dry): (i64, usize, bool),
        cancel: &Cancellation,
    ) -> Result<DeleteCheck> {
        let key: Arc<[Column]> = node.key.iter().filter_map(|name| node.column(name)).cloned().collect();
        let last = log.live_batches().rev().find_map(|batch| Some((batch.batch, batch.changes.as_ref()?)));
        let has_new_key = last.is_some_and(|(_, changes)| changes.key != node.key);
        let first_new = last.filter(|_| !has_new_key).map_or(1, |(batch, _)| batch + 1);
        // Discarded batches count, since readers see their removals only once a later batch says what it removes.
        let (rows, has_new_batches) = (StreamRows::of(log), has_new_key || log.next_batch() > first_new);
        let mut draft = BatchDraft::new(&node.name, log, &rows, now, cancel);
        let mut changes = BatchChanges { key: node.key.clone(), ..BatchChanges::default() };
        if is_dry && has_new_batches {
            return Ok(DeleteCheck { batch: Some((draft, changes)), deleted: 0, needs_reload: false });
        }
        end_replaced(&mut draft, &rows, &key, rows.first_row_of(first_new)).await?;

        let current = draft.current_before(draft.next_row());
        let temporary = TemporaryFolder::new().context("cannot make a temporary folder")?;
        let mut writer = DeliveryWriter::new(Folder::temporary(&temporary)?, None, now);
        writer.has_checksums = true;
        let mut deliveries = feed.read_keys(&key)?;
        while let Some(delivery) = cancel.run(deliveries.try_next()).await? {
            writer.add(delivery, WatermarkRange::default()).await?;
        }
        writer.close().await?;
        let source = current.beside(&writer.written.folder, &writer.written.files);
        let landed = |rows: LandedRows| HashedRows { rows, key: Some(Arc::clone(&key)) };
        // The source's files have just the key's columns, in its order.
        let by_position = |(index, column): (usize, &Column)| Column {
            from: Some(elt_plan::Origin::Position(index + 1)),
            ..column.clone()
        };
        let listed =
            |rows: LandedRows| HashedRows { rows, key: Some(key.iter().enumerate().map(by_position).collect()) };
        let [missing, others] = unmatched_rows([&landed(current.clone()), &listed(source.clone())], memory).await?;

        // The other keys are usually those of rows that were written a moment ago, or that are before `start`.
        let (others, mut is_found) = (listed(source.only(others)), [false; 2]);
        for (rows, is_found) in [current.rows.clone(), deleted_rows(log, &rows)].into_iter().zip(&mut is_found) {
            let count = others.rows.rows.count_set_bits();
            if count > 0 && rows.count_set_bits() > 0 {
                *is_found =
                    unmatched_rows([&others, &landed(current.only(rows))], memory).await?[0].count_set_bits() < count;
            }
        }
        let ([is_repeated, has_returned], deleted) = (is_found, missing.count_set_bits() as u64);
        // Of two rows with one key, the source may later drop the one that counts as current here.
        let (marker, needs_reload) = (log.folder.file(RELOAD_MARKER)?, has_returned || has_new_key || is_repeated);
        if needs_reload && !is_dry {
            marker.store.put(&marker.path, Default::default()).await.context(format_args!("cannot write {marker}"))?;
        }
        if is_repeated {
            return Err(RepeatedSourceKey { stream: node.name.clone(), key: node.key.clone() }.into());
        } else if !is_dry {
            draft.remove_all(&missing, now.max(rows.time_of(draft.batch - 1) + 1)).await?;
            changes.missing = RowSet::of(&missing);
        }
        let batch = (has_new_batches || deleted > 0).then_some((draft, changes));
        Ok(DeleteCheck { batch, deleted, needs_reload: needs_reload || marker.exists().await? })
    }

    pub async fn note_reload(log: &ManifestLog) -> Result<()> {
        log.folder.file(RELOAD_MARKER)?.remove().await
    }

    pub fn has_changes(&self) -> bool {
        self.batch.is_some()
    }

    /// Returns `None` if there is nothing to land, or if another run has landed a batch first.
    pub async fn land(self, log: &mut ManifestLog) -> Result<Option<Manifest>> {
        let Some((mut draft, changes)) = self.batch else { return Ok(None) };
        let manifest = draft.manifest(log, changes).await?;
        Ok(draft.commit(log, &manifest).await?.then_some(manifest))
    }
}

fn deleted_rows(log: &ManifestLog, rows: &StreamRows) -> BooleanBuffer {
    let mut bits = BooleanBufferBuilder::new(rows.versions.len());
    bits.append_n(rows.versions.len(), false);
    log.batches().filter_map(|batch| batch.changes.as_ref()).for_each(|changes| changes.missing.mark(&mut bits, true));
    // The file of a discarded batch may be lost.
    &bits.finish() & &rows.versions
}

/// Ends each row whose key a later row has, among the rows from `first` on.
async fn end_replaced(draft: &mut BatchDraft, stream: &StreamRows, key: &[Column], first: usize) -> Result<()> {
    let all = draft.current_before(draft.next_row());
    let mut matcher = KeyMatcher {
        draft,
        stream,
        key,
        hasher: RowHasher::default(),
        keys: KeyMap::default(),
        numbers: Vec::new(),
        first,
    };
    for (file, rows) in Vec::from_iter(all.by_file().filter(|(file, _)| file.rows.start >= first)) {
        let (mut batches, mut places) = (all.read(file, all.open(file).await?, Some(key), &rows)?, rows.set_indices());
        while let Some(keys) = batches.try_next().await? {
            let mut end = 0;
            for (index, place) in (0..keys.num_rows()).zip(&mut places) {
                let (key, row, batch) = (matcher.hasher.key(&keys, index), file.rows.start + place, file.batch);
                let known = matcher.keys.entry(key.hash).or_insert(NewKey { batch, last: row });
                if known.last != row {
                    matcher.draft.remove(Removal {
                        row: std::mem::replace(&mut known.last, row),
                        batch,
                        time: stream.time_of(batch),
                    });
                }
                matcher.numbers.push(key.number);
                end = row + 1;
            }
            if matcher.numbers.len() >= MAX_KEYS {
                matcher.match_earlier(end).await?;
            }
        }
    }
    matcher.match_earlier(0).await
}

struct KeyMatcher<'a> {
    draft: &'a mut BatchDraft,
    stream: &'a StreamRows,
    key: &'a [Column],
    hasher: RowHasher,
    keys: KeyMap<NewKey>,
    numbers: Vec<Option<i64>>,
    /// The number of the first row in `keys`.
    first: usize,
}

impl KeyMatcher<'_> {
    /// `next` is the first row after those in `keys`.
    async fn match_earlier(&mut self, next: usize) -> Result<()> {
        // One batch is one snapshot of the source, so a large one need not be searched for its own keys.
        let newest = self.keys.values().map(|key| key.batch).max().unwrap_or(0);
        let earlier = self.draft.current_before(self.first.min(self.stream.first_row_of(newest)));
        let numbers = self.numbers.drain(..).collect();
        for (hash, row) in earlier.find((self.key, &mut self.hasher), &self.keys, numbers, false).await? {
            let batch = self.keys[&hash].batch;
            self.draft.remove(Removal { row, batch, time: self.stream.time_of(batch) });
        }
        self.keys.clear();
        self.first = next;
        self.draft.write_removals().await
    }
}
