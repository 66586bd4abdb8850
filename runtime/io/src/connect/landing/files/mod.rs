//! Lands the files of a source that are new or have changed.

mod copy;
mod erased;
mod identity;

use std::collections::HashMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use copy::{copy_file, hash_file};
use elt_plan::{Changed, Load, Node, Stream};
pub(super) use erased::ErasedFile;
use erased::copy_checked;
use identity::{is_same_version, keep_landed_names, moved_files};

use crate::base::{Cancellation, Progress, Result, Settings};
use crate::connect::format::RecordEraser;
use crate::connect::source::{FileSource, ListedFile, open_files};
use crate::lake::catalog::Catalog;
use crate::lake::raw::{LandedFile, Manifest, ManifestLog, masked_name};

/// Remembers the hashes of source files, so that a file with a new timestamp and the same content is read only once.
pub trait HashCache: Sync {
    /// The hash of exactly this version of the file, if it is known.
    fn get(&self, file: &ListedFile) -> Option<String>;

    fn remember(&self, file: &ListedFile, hash: &str);
}

pub type LogWatcher = Box<dyn FnOnce(ManifestLog) + Send>;

/// A stream of files, with what it has landed so far.
pub struct FileLanding<'a> {
    pub log: ManifestLog,
    hashes: Option<&'a dyn HashCache>,
    settings: Arc<Settings>,
    node: Node,
    source: FileSource,
    load: Load,
    now: DateTime<Utc>,
    cancel: Cancellation,
    /// The files that have landed only under another name, each with the batch that holds it.
    moved: HashMap<String, u64>,
    /// Whether to hash every file, even if its version has not changed.
    pub reloads: bool,
    /// Whether to land again the files of discarded batches.
    pub reloads_discarded: bool,
}

impl<'a> FileLanding<'a> {
    /// Also returns the source's files, in groups. Each group would be one batch.
    pub async fn open(
        catalog: &Catalog,
        node: &Node,
        stream: &Stream,
        hashes: Option<&'a dyn HashCache>,
        now: i64,
        cancel: &Cancellation,
    ) -> Result<(Self, Vec<Vec<ListedFile>>)> {
        let (log, source) = (ManifestLog::read(catalog, node, stream), open_files(catalog, node, &stream.dataset)?);
        let mut moved = HashMap::new();
        let (log, groups) = match stream.load {
            // The log is read first. Otherwise the listing could be older than the log's newest batch.
            Load::Full | Load::Watermark(_) | Load::Changes | Load::State => {
                let log = log.await?;
                let files = with_masked_names(source.list_at_least_one().await?, &log);
                (log, vec![files])
            }
            Load::Files { .. } => {
                let (files, log) = futures::try_join!(source.list(), log)?;
                let mut files = with_masked_names(files, &log);
                keep_landed_names(&mut files, &log);
                moved = moved_files(&files, &log, matches!(stream.load, Load::Files { changed: Changed::Add }));
                (log, files.into_iter().map(|file| vec![file]).collect())
            }
        };
        let now = DateTime::from_timestamp_micros(now).unwrap_or_default();
        Ok((
            FileLanding {
                log,
                hashes,
                settings: Arc::clone(&catalog.settings),
                node: node.clone(),
                source,
                load: stream.load.clone(),
                now,
                cancel: cancel.clone(),
                moved,
                reloads: false,
                reloads_discarded: false,
            },
            groups,
        ))
    }

    /// Returns the files to try after an error, or after another run has landed a batch first. There may be a newer
    /// extract by now, or the files may be gone.
    pub async fn list_again(&self, files: Vec<ListedFile>) -> Result<Vec<ListedFile>> {
        let files = match self.load {
            Load::Full | Load::Watermark(_) | Load::Changes | Load::State => self.source.list_at_least_one().await?,
            Load::Files { .. } if files[0].file.exists().await? => files,
            Load::Files { .. } => Vec::new(),
        };
        Ok(with_masked_names(files, &self.log))
    }

    pub fn describe_source(&self) -> String {
        self.source.describe()
    }

    /// This grows whenever a manifest of another run is found.
    pub fn manifest_count(&self) -> usize {
        self.log.length()
    }

    /// Whether the content of these files is missing from raw.
    pub async fn is_new(&self, files: &[ListedFile]) -> Result<bool> {
        let Some(name) = files.first().map(|file| &file.name) else { return Ok(true) };
        if let Some(&batch) = self.moved.get(name)
            && !self.differ(files, self.log.batch(batch)).await?
        {
            return Ok(false);
        }
        let [active, last] =
            [false, !self.reloads_discarded].map(|even_discarded| self.log.predecessor(name, even_discarded));
        let is_discarded = last.is_some_and(|last| self.log.is_discarded(last.batch));
        Ok(self.differ(files, last).await? && (!is_discarded || self.differ(files, active).await?))
    }

    async fn differ(&self, files: &[ListedFile], landed: Option<&Manifest>) -> Result<bool> {
        let Some(landed) = landed else { return Ok(true) };
        if !landed.files.iter().map(LandedFile::source_size).eq(files.iter().map(|file| file.size)) {
            return Ok(true);
        }
        for (file, landed) in files.iter().zip(&*landed.files) {
            let untouched = !self.reloads && file.name == landed.name && is_same_version(landed, file);
            if !untouched && self.hash(file).await? != *landed.source_hash() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn hash(&self, file: &ListedFile) -> Result<String> {
        if let Some(known) = self.hashes.as_ref().filter(|_| !self.reloads).and_then(|hashes| hashes.get(file)) {
            return Ok(known);
        }
        self.cancel.check()?;
        let hash = hash_file(file).await?;
        self.hashes.iter().for_each(|hashes| hashes.remember(file, &hash));
        Ok(hash)
    }

    /// For a dry run. Adds a batch to the log in memory only.
    pub fn simulate(&mut self, files: &[ListedFile]) {
        let unread =
            |file: &ListedFile| LandedFile { name: file.name.clone(), size: file.size, ..LandedFile::default() };
        self.log.simulate_batch(files.iter().map(unread).collect(), self.now.timestamp_micros());
    }

    /// Lands the files as the next batch. Returns `None` if another run has landed a batch first.
    ///
    /// If this process can read the batch before it has landed, `on_readable` gets the log as it will probably be.
    pub async fn land(
        &mut self,
        files: &[ListedFile],
        progress: &Progress,
        mut on_readable: Option<LogWatcher>,
    ) -> Result<Option<Manifest>> {
        let (mut landed, eraser) = (Vec::new(), RecordEraser::new(&self.settings, &self.node, self.log.erased())?);
        for file in files {
            let copy = match &eraser {
                Some(eraser) => copy_checked((file, eraser), &self.log.folder, self.now, progress, &self.cancel).await,
                None => {
                    let watcher = on_readable.take_if(|_| landed.len() + 1 == files.len());
                    let on_readable = watcher.map(|watcher| self.with_last_file(landed.clone(), watcher));
                    copy_file(file, &self.log.folder, self.now, progress, &self.cancel, on_readable).await
                }
            };
            match copy {
                Ok(copy) => landed.push(copy),
                Err(error) => return self.discard(&landed).await.and(Err(error)),
            }
        }
        // Another run may have landed the same content since the files were listed.
        let hashes = |files: &[LandedFile]| files.iter().map(|file| file.source_hash().clone()).collect::<Vec<_>>();
        let earlier = files.first().and_then(|file| self.log.predecessor(&file.name, !self.reloads_discarded));
        let has_landed = earlier.is_some_and(|earlier| hashes(&earlier.files) == hashes(&landed));
        let manifest = self.log.draft(landed, self.now);
        if !has_landed && self.log.commit(&manifest).await? {
            return Ok(Some(manifest));
        }
        self.discard(&manifest.files).await.map(|()| None)
    }

    /// Returns a function that takes a batch's last file, and shows `watcher` the log with that batch.
    fn with_last_file(&self, mut files: Vec<LandedFile>, watcher: LogWatcher) -> Box<dyn FnOnce(LandedFile) + Send> {
        let (mut log, now) = (self.log.clone(), self.now);
        Box::new(move |last| {
            files.push(last);
            let manifest = log.draft(files, now);
            log.just_landed.insert(manifest.batch);
            log.push(Arc::new(manifest));
            watcher(log);
        })
    }

    async fn discard(&self, files: &[LandedFile]) -> Result<()> {
        for file in files {
            self.log.folder.file(&file.path)?.discard().await;
        }
        Ok(())
    }
}

/// Gives the files the names under which they land, or have landed.
fn with_masked_names(mut files: Vec<ListedFile>, log: &ManifestLog) -> Vec<ListedFile> {
    for name in files.iter_mut().flat_map(|file| file.aliases.iter_mut().chain([&mut file.name])) {
        *name = masked_name(log.erased(), name);
    }
    files
}
