//! A stream's log, which is a sequence of numbered manifests. A batch exists as soon as its manifest is written, and
//! until a later manifest discards it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use chrono::{DateTime, Utc};
use elt_plan::{Changed, Load, Node, Stream};
use object_store::PutMode;
use serde::{Deserialize, Serialize};

use super::changes::BatchChanges;
use super::erased_values::{ErasedValues, masked_name};
use super::erasure::{Erasure, RewrittenFile, add_erased};
use super::file::LandedFile;
use super::manifest::Manifest;
use super::replaced;
use super::resume::ResumeState;
use crate::base::{Cause, ErrorKind, Result};
use crate::lake::catalog::Catalog;
use crate::storage::{File, Folder, OnDamage};

const FORMAT_VERSION: u32 = 1;
/// That of an erasure's manifest, and of a summary that has one. An earlier release would land the erased values again.
const ERASURE_FORMAT_VERSION: u32 = 2;

/// The summary is written again when this many manifests are not in it.
const SUMMARY_INTERVAL: usize = 100;

pub(super) const SUMMARY: &str = "summary.json";

pub(super) const MANIFEST_REMEDY: &str = "restore it from a copy";

#[derive(Debug, thiserror::Error)]
enum ManifestError {
    #[error("{file} is missing, and later manifests are not; {MANIFEST_REMEDY}")]
    Gap { file: String },
    #[error(
        "`{stream}` has batches that were landed with `load {landed}`, so it cannot change to `load {declared}`; \
        declare a new stream"
    )]
    LoadChanged { stream: String, landed: String, declared: String },
    /// The store said that the file exists, and then did not return it.
    #[error("cannot read {file}")]
    Unreadable { file: String },
}

impl Cause for ManifestError {
    fn kind(&self) -> ErrorKind {
        if let ManifestError::Gap { .. } = self { ErrorKind::Damaged } else { ErrorKind::Failure }
    }
}

/// A copy of the earlier manifests in one file, so that a run need not read them one by one.
#[derive(Serialize, Deserialize)]
struct ManifestSummary {
    format_version: u32,
    manifests: Vec<Arc<Manifest>>,
}

#[derive(Clone, Debug)]
pub struct ManifestLog {
    pub folder: Folder,
    pub(super) load: Load,
    manifests: Vec<Arc<Manifest>>,
    /// The manifests that land files, with the replacements of later batches applied.
    batches: Vec<Arc<Manifest>>,
    /// When each discarded batch was discarded.
    discarded: BTreeMap<u64, DateTime<Utc>>,
    /// The batches whose files `retain` has removed.
    expired: BTreeSet<u64>,
    erased: Vec<ErasedValues>,
    /// For each source file's name, the indices of the batches that have a version of it.
    versions: HashMap<String, Vec<usize>>,
    summarised: usize,
    /// The batches that this run has landed. It has just hashed their files, so it need not check them again.
    pub just_landed: BTreeSet<u64>,
    /// Whether a dry run has added batches that were not really landed.
    pub is_simulated: bool,
}

impl ManifestLog {
    pub async fn read(catalog: &Catalog, node: &Node, stream: &Stream) -> Result<ManifestLog> {
        let folder = catalog.folder_of(node)?;
        let (manifests, batches, discarded, versions) = Default::default();
        let mut log = ManifestLog {
            folder,
            load: stream.load.clone(),
            manifests,
            batches,
            discarded,
            expired: BTreeSet::new(),
            erased: Vec::new(),
            versions,
            summarised: 0,
            just_landed: BTreeSet::new(),
            is_simulated: false,
        };
        let summary: Option<ManifestSummary> = log.summary_file()?.read_derived(ERASURE_FORMAT_VERSION).await?;
        summary.into_iter().flat_map(|summary| summary.manifests).for_each(|manifest| log.push(manifest));
        log.summarised = log.manifests.len();
        if log.has_gap().await? {
            return Err(ManifestError::Gap { file: log.next_file()?.to_string() }.into());
        }
        if let Some(first) = log.manifests.first().filter(|first| first.load != log.load.name()) {
            let (stream, landed, declared) = (node.name.clone(), first.load.clone(), log.load.name());
            return Err(ManifestError::LoadChanged { stream, landed, declared }.into());
        }
        tracing::debug!(stream = node.name, manifests = log.manifests.len(), "read manifests");
        Ok(log)
    }

    /// Reads the new manifests, and returns whether a later one exists after a missing one.
    async fn has_gap(&mut self) -> Result<bool> {
        self.catch_up().await?;
        let later = self.folder.folder("_elt")?.tree(Some(&file_name(self.manifests.len()))).await?;
        let last = later.iter().filter_map(|(name, _)| name.strip_suffix(".json")?.parse().ok()).max();
        if last.is_some() {
            self.catch_up().await?;
        }
        Ok(last > Some(self.manifests.len()))
    }

    /// Returns this log, or an updated copy if other runs have added manifests.
    pub async fn refreshed(mut self: Arc<ManifestLog>) -> Result<Arc<ManifestLog>> {
        if self.next_file()?.exists().await? {
            Arc::make_mut(&mut self).catch_up().await?;
        }
        Ok(self)
    }

    async fn catch_up(&mut self) -> Result<()> {
        while let Some(manifest) =
            self.next_file()?.read_document(ERASURE_FORMAT_VERSION).await.advise(MANIFEST_REMEDY)?
        {
            self.push(manifest);
        }
        Ok(())
    }

    /// The batches that make up the stream's rows, in order. Each is paired with the batch whose position it takes,
    /// which differs only for a file that replaces an earlier version.
    ///
    /// Of `load full`, only the newest extract is returned, unless `replays` is true.
    pub fn active(&self, replays: bool) -> Vec<(&Manifest, &Manifest)> {
        let live = self.live_batches().map(|manifest| (manifest, manifest));
        match self.load {
            Load::Full if !replays => live.rev().take(1).collect(),
            Load::Full | Load::Watermark(_) | Load::Changes | Load::State | Load::Files { changed: Changed::Add } => {
                live.collect()
            }
            // A file keeps the position of its first version, and has the content of its last.
            Load::Files { changed: Changed::Replace } => {
                let firsts = self.batches.iter().enumerate().filter_map(|(index, first)| {
                    let name = &first.files.first()?.name;
                    (self.versions.get(name)?.first() == Some(&index)).then_some((name, &**first))
                });
                firsts.filter_map(|(name, first)| Some((self.predecessor(name, false)?, first))).collect()
            }
        }
    }

    pub fn manifests(&self) -> &[Arc<Manifest>] {
        &self.manifests
    }

    /// All batches, including the discarded ones.
    pub fn batches(&self) -> impl Iterator<Item = &Manifest> {
        self.batches.iter().map(Arc::as_ref)
    }

    /// The batches that have not been discarded.
    pub fn live_batches(&self) -> impl DoubleEndedIterator<Item = &Manifest> {
        self.batches.iter().map(Arc::as_ref).filter(|manifest| !self.is_discarded(manifest.batch))
    }

    /// The discarded batches, each with the time of its discard.
    pub fn discarded(&self) -> impl Iterator<Item = (&Manifest, DateTime<Utc>)> {
        self.discarded.iter().filter_map(|(&number, &time)| Some((self.batch(number)?, time)))
    }

    /// An expired batch counts as discarded.
    pub fn is_discarded(&self, batch: u64) -> bool {
        self.discarded.contains_key(&batch) || self.is_expired(batch)
    }

    pub fn is_expired(&self, batch: u64) -> bool {
        self.expired.contains(&batch)
    }

    /// The values that must never land again.
    pub fn erased(&self) -> &[ErasedValues] {
        &self.erased
    }

    pub fn batch(&self, number: u64) -> Option<&Manifest> {
        self.batches.get(usize::try_from(number).ok()?.checked_sub(1)?).map(Arc::as_ref)
    }

    /// The newest batch that a new batch with the file `name` must be compared with.
    pub(crate) fn predecessor(&self, name: &str, even_discarded: bool) -> Option<&Manifest> {
        let is_eligible = |manifest: &&Manifest| even_discarded || !self.is_discarded(manifest.batch);
        match self.load {
            Load::Full | Load::Watermark(_) | Load::Changes | Load::State => {
                self.batches.iter().map(Arc::as_ref).rfind(is_eligible)
            }
            Load::Files { .. } => {
                self.versions.get(name)?.iter().map(|&index| &*self.batches[index]).rfind(is_eligible)
            }
        }
    }

    /// The number of manifests.
    pub fn length(&self) -> usize {
        self.manifests.len()
    }

    pub fn next_batch(&self) -> u64 {
        self.batches.len() as u64 + 1
    }

    /// The manifest of the next batch, ready for `commit`.
    pub fn draft(&self, files: Vec<LandedFile>, loaded_at: DateTime<Utc>) -> Manifest {
        Manifest {
            format_version: FORMAT_VERSION,
            batch: self.next_batch(),
            load: self.load.name(),
            loaded_at,
            files: files.into(),
            discards: false,
            reach: None,
            changes: None,
            state: None,
            erasure: None,
        }
    }

    /// The manifest that discards a batch, ready for `commit`.
    pub fn draft_discard(&self, batch: u64, time: DateTime<Utc>) -> Manifest {
        Manifest { batch, discards: true, ..self.draft(Vec::new(), time) }
    }

    pub fn draft_erasure(&self, erasure: Erasure, time: DateTime<Utc>) -> Manifest {
        Manifest { format_version: ERASURE_FORMAT_VERSION, erasure: Some(erasure), ..self.draft_discard(0, time) }
    }

    /// Writes the next manifest. Returns false if another run has taken its number first. This log then includes that
    /// run's manifest.
    pub async fn commit(&mut self, manifest: &Manifest) -> Result<bool> {
        let index = self.manifests.len();
        let written = self.next_file()?.write_document(manifest, PutMode::Create).await;
        if let Ok(true) = written {
            let (batch, files, discards) = (manifest.batch, manifest.files.len(), manifest.discards);
            tracing::debug!(batch, files, discards, "committed a manifest");
            self.just_landed.extend((!manifest.discards).then_some(manifest.batch));
            self.push(Arc::new(manifest.clone()));
            return Ok(true);
        }
        // A write can succeed and still return an error, so read what is stored.
        let caught_up = self.catch_up().await;
        match self.manifests.get(index) {
            Some(found) => Ok(**found == *manifest),
            None => written
                .and(caught_up)
                .and_then(|()| Err(ManifestError::Unreadable { file: self.next_file()?.to_string() }.into())),
        }
    }

    /// For a dry run: adds a batch with these files in memory, as if they had been landed.
    pub fn simulate_batch(&mut self, files: Vec<LandedFile>, now: i64) {
        self.is_simulated = true;
        let manifest = self.draft(files, DateTime::from_timestamp_micros(now).unwrap_or_default());
        self.push(Arc::new(Manifest { changes: self.load.has_current_rows().then(BatchChanges::default), ..manifest }));
    }

    /// Adds a manifest in memory, without writing it.
    pub fn push(&mut self, manifest: Arc<Manifest>) {
        if let Some(erasure) = manifest.erasure.as_ref().filter(|erasure| !erasure.files.is_empty()) {
            self.replace_files(&erasure.files);
        }
        self.add(manifest);
    }

    /// Puts the files in the place of the old ones in all manifests so far, and works out the rest again.
    fn replace_files(&mut self, files: &[RewrittenFile]) {
        let new: HashMap<_, _> = files.iter().map(|own| ((own.batch, own.index), &own.file)).collect();
        let current = |batch: u64, index: usize, old: &LandedFile| (*new.get(&(batch, index)).unwrap_or(&old)).clone();
        let batches: BTreeSet<u64> = files.iter().map(|own| own.batch).collect();
        (self.batches, self.discarded, self.versions) = Default::default();
        for mut manifest in std::mem::take(&mut self.manifests) {
            if batches.contains(&manifest.batch) || manifest.erasure.is_some() {
                let own = Arc::make_mut(&mut manifest);
                own.files = own.files.iter().enumerate().map(|(index, old)| current(own.batch, index, old)).collect();
                for earlier in own.erasure.iter_mut().flat_map(|erasure| &mut erasure.files) {
                    earlier.file = current(earlier.batch, earlier.index, &earlier.file);
                }
            }
            self.add(manifest);
        }
    }

    fn add(&mut self, manifest: Arc<Manifest>) {
        if let Some(Erasure { values, expired, .. }) = &manifest.erasure {
            values.iter().for_each(|values| add_erased(&mut self.erased, values));
            self.expired.extend(expired);
        } else if manifest.discards {
            self.discarded.insert(manifest.batch, manifest.loaded_at);
        } else {
            if let Load::Files { .. } = self.load {
                manifest
                    .files
                    .iter()
                    .for_each(|file| self.versions.entry(file.name.clone()).or_default().push(self.batches.len()));
            }
            self.batches.push(Arc::clone(&manifest));
        }
        self.manifests.push(manifest);
        replaced::update(&mut self.batches, &self.manifests, &self.discarded);
    }

    pub async fn summarise(&self) -> Result<()> {
        if self.manifests.len() >= self.summarised + SUMMARY_INTERVAL {
            let format_version = self.manifests.iter().map(|own| own.format_version).max().unwrap_or(FORMAT_VERSION);
            let summary = ManifestSummary { format_version, manifests: self.manifests.clone() };
            self.summary_file()?.write_document(&summary, PutMode::Overwrite).await?;
        }
        Ok(())
    }

    /// Overwrites each manifest that has an erased value in a file's name with one that lists the new files. Readers
    /// get the same from either.
    pub async fn store_masked_names(&self) -> Result<()> {
        let has_value = |file: &LandedFile| {
            [&file.name].into_iter().chain(&file.each).any(|text| masked_name(&self.erased, text) != *text)
        };
        let is_renamed = |manifest: &Manifest| {
            let rewritten = manifest.erasure.iter().flat_map(|erasure| &erasure.files).map(|own| &own.file);
            manifest.files.iter().chain(rewritten).any(has_value)
        };
        let rewritten = self.manifests.iter().flat_map(|own| &own.erasure).flat_map(|erasure| &erasure.files);
        let batches: BTreeSet<u64> = rewritten.map(|own| own.batch).chain([0]).collect();
        for (number, manifest) in (1..).zip(&self.manifests) {
            if !batches.contains(&manifest.batch) {
                continue;
            }
            let file = self.folder.file(&format!("_elt/{}", file_name(number)))?;
            let stored = file.read_document::<Manifest>(ERASURE_FORMAT_VERSION).await.advise(MANIFEST_REMEDY)?;
            if stored.as_ref().is_some_and(is_renamed) && !is_renamed(manifest) {
                file.write_document(manifest, PutMode::Overwrite).await?;
            }
        }
        let summary: Option<ManifestSummary> = self.summary_file()?.read_derived(ERASURE_FORMAT_VERSION).await?;
        if summary.is_some_and(|summary| summary.manifests.iter().any(|manifest| is_renamed(manifest))) {
            self.summary_file()?.remove().await?;
        }
        Ok(())
    }

    /// Takes each connector's state that holds an erased value out of its manifest, unless the next run resumes from
    /// it. Returns whether that one holds such a value.
    pub async fn clear_states(&self, is_dry: bool) -> Result<bool> {
        if self.load != Load::State {
            return Ok(false);
        }
        let has_value =
            |state: &ResumeState| state.value.as_ref().is_some_and(|value| masked_name(&self.erased, value) != *value);
        let last = self.batches.last();
        let newer = ResumeState::read(&self.folder, last.map(|batch| (batch.batch, batch.loaded_at))).await?;
        let in_use = last.filter(|_| newer.is_none());
        let is_held = newer.as_ref().or(in_use.and_then(|batch| batch.state.as_ref())).is_some_and(has_value);
        if is_dry {
            return Ok(is_held);
        }
        let mut is_cleared = false;
        for (number, manifest) in (1..).zip(&self.manifests) {
            let is_in_use = in_use.is_some_and(|batch| batch.batch == manifest.batch);
            if !is_in_use && manifest.state.as_ref().is_some_and(has_value) {
                let state = manifest.state.clone().map(|state| ResumeState { value: None, ..state });
                let (file, cleared) = (
                    self.folder.file(&format!("_elt/{}", file_name(number)))?,
                    Manifest { state, ..(**manifest).clone() },
                );
                file.write_document(&cleared, PutMode::Overwrite).await?;
                is_cleared = true;
            }
        }
        if is_cleared {
            self.summary_file()?.remove().await?;
        }
        if newer.is_none() {
            ResumeState::remove(&self.folder).await?;
        }
        Ok(is_held)
    }

    fn next_file(&self) -> Result<File> {
        self.folder.file(&format!("_elt/{}", file_name(self.manifests.len() + 1)))
    }

    fn summary_file(&self) -> Result<File> {
        self.folder.file(&format!("_elt/{SUMMARY}"))
    }
}

/// Whether the stream that has this folder has landed anything.
pub async fn has_manifest(folder: &Folder) -> Result<bool> {
    folder.file(&format!("_elt/{}", file_name(1)))?.exists().await
}

pub(super) fn file_name(number: usize) -> String {
    format!("{number:010}.json")
}
