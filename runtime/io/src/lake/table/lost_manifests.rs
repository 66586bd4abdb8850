//! Detects that a stream has lost its newest manifests. Such a stream looks intact, so the only evidence is in the
//! states of the tables that have read it.

use std::collections::HashSet;
use std::sync::Arc;

use elt_plan::{KeyedKind, Load, Node, NodeKind, Rule, fingerprint};

use super::position::InputPosition;
use super::state::{SeenManifests, TableState};
use crate::base::{Cause, ErrorKind, Result};
use crate::lake::catalog::Catalog;
use crate::lake::raw::{Manifest, ManifestLog};
use crate::storage::DamagedFile;

#[derive(Debug, thiserror::Error)]
#[error("{folder} has lost manifests of `{stream}` that `{reader}` has read")]
struct LostManifests {
    folder: String,
    stream: String,
    reader: String,
}

impl Cause for LostManifests {
    fn kind(&self) -> ErrorKind {
        ErrorKind::Damaged
    }
}

/// A stream, as one rule reads it.
pub struct StreamInput<'a> {
    pub catalog: &'a Catalog,
    /// The rule's node.
    pub reader: &'a Node,
    pub stream: &'a Node,
}

impl StreamInput<'_> {
    pub fn seen(&self, log: &ManifestLog) -> Result<SeenManifests> {
        let manifests = log.manifests();
        Ok(SeenManifests {
            location: self.location()?,
            count: manifests.len(),
            content: content_hash(manifests),
            loaded_at: manifests.last().map_or(0, |last| last.loaded_at.timestamp_micros()),
        })
    }

    /// Returns the damage, if the log lacks manifests that the rule has read according to its `state`.
    pub async fn loss(&self, state: &TableState, log: &ManifestLog) -> Result<Option<DamagedFile>> {
        let has_lost = match state.seen.get(&self.stream.name) {
            // A test or a replay may read other batches in place of those in the lake.
            _ if self.catalog.scratch.is_some() => false,
            Some(seen) => seen.location == self.location()? && !self.has_all(seen, log),
            None => self.has_lost_by_count(state, log).await?,
        };
        let (folder, stream, reader) = (log.folder.folder("_elt")?, &self.stream.name, &self.reader.name);
        Ok(has_lost.then(|| DamagedFile {
            path: folder.to_string(),
            error: LostManifests { folder: folder.to_string(), stream: stream.clone(), reader: reader.clone() }.into(),
            remedy: format!(
                "replace that folder with a copy that has them, or go on without their batches with `elt run -s {reader} --rebuild`"
            ),
        }))
    }

    /// Whether the rule's `state` was built from this very log, and the log has lost and discarded nothing since.
    pub fn has_seen(&self, state: &TableState, log: &ManifestLog) -> Result<bool> {
        let location = self.location()?;
        let has_discard = |seen: &SeenManifests| log.manifests().iter().skip(seen.count).any(|later| later.discards);
        let seen = state.seen.get(&self.stream.name).filter(|seen| seen.location == location);
        Ok(seen.is_some_and(|seen| self.has_all(seen, log) && !has_discard(seen)))
    }

    fn has_all(&self, seen: &SeenManifests, log: &ManifestLog) -> bool {
        // A dry run cannot know the content of what it would land.
        let is_unread = |manifest: &Arc<Manifest>| {
            log.is_simulated && !manifest.discards && manifest.files.iter().all(|file| file.blake3.is_empty())
        };
        let is_same =
            |first: &[Arc<Manifest>]| first.last().is_some_and(is_unread) || content_hash(first) == seen.content;
        let is_as_new = |batch: &Manifest| batch.loaded_at.timestamp_micros() >= seen.loaded_at;
        log.manifests().get(..seen.count).is_some_and(is_same)
            || self.reads_last_extract_only() && log.live_batches().next_back().is_some_and(is_as_new)
    }

    /// An earlier release's state has only the number of batches, and not the zone's location. Fewer batches could then
    /// also mean that the zone has moved. So this also requires a landed file that no manifest lists, and that has not
    /// been landed again.
    async fn has_lost_by_count(&self, state: &TableState, log: &ManifestLog) -> Result<bool> {
        let Some(InputPosition::Stream { batches, .. }) = state.inputs.get(&self.stream.name) else { return Ok(false) };
        let is_old = |batch: &&Manifest| Some(batch.loaded_at.timestamp_micros()) <= state.loaded_through;
        if self.reads_last_extract_only() || log.is_simulated || log.batches().filter(is_old).count() >= *batches {
            return Ok(false);
        }
        let landed: HashSet<(Option<&str>, u64)> = log
            .batches()
            .flat_map(|batch| batch.files.iter().map(|file| (source_name(&file.path), file.size)))
            .collect();
        let is_lost = |path: &str, size| !path.starts_with("_elt/") && !landed.contains(&(source_name(path), size));
        Ok(log.folder.tree(None).await?.iter().any(|(path, meta)| is_lost(path, meta.size)))
    }

    fn reads_last_extract_only(&self) -> bool {
        matches!(&self.stream.kind, NodeKind::Stream(stream) if stream.load == Load::Full)
            && !self.reader.rule().is_some_and(replays_extracts)
    }

    fn location(&self) -> Result<String> {
        let NodeKind::Stream(stream) = &self.stream.kind else { return Ok(String::new()) };
        let Some(zone) = self.catalog.pipeline.zones.get(&stream.zone) else { return Ok(String::new()) };
        let location =
            self.catalog.settings.text(&format!("the location of `{}`", stream.zone), &zone.place.location)?;
        Ok(match self.catalog.branch() {
            Some(branch) if self.catalog.is_in_branch(self.stream)? => fingerprint(&(location, branch.as_str())),
            _ => fingerprint(&location),
        })
    }
}

/// Whether the rule needs every full extract, and not only the newest. A merge or a history keeps keys that later
/// extracts no longer have.
pub fn replays_extracts(rule: &Rule) -> bool {
    rule.keyed().is_some_and(|keyed| keyed.by_batch && keyed.kind != KeyedKind::Dedupe)
}

fn content_hash(manifests: &[Arc<Manifest>]) -> String {
    let mut text = Vec::new();
    for manifest in manifests {
        text.extend(manifest.batch.to_le_bytes());
        manifest.files.iter().for_each(|file| text.extend(file.source_hash().as_bytes()));
    }
    blake3::hash(&text).to_hex()[..32].to_owned()
}

/// The part of a landed file's path after its id, which is its name in the source.
fn source_name(path: &str) -> Option<&str> {
    path.split_once('-').map(|(_, name)| name)
}
