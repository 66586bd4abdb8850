//! A stream's numbered manifests. A batch exists once its manifest does.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use elt_compiler::internal::{Changed, Load, Node, Stream};
use object_store::PutMode;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::store::{File, Folder};
use crate::workspace::Workspace;

const FORMAT_VERSION: u32 = 1;

/// A new summary is written once this many manifests are not in it.
const SUMMARY_INTERVAL: usize = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Manifest {
    format_version: u32,
    /// From 1.
    pub(crate) batch: u64,
    load: String,
    pub(crate) loaded_at: DateTime<Utc>,
    pub(crate) files: Vec<LandedFile>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LandedFile {
    /// Relative to the source's location.
    pub(crate) name: String,
    /// Relative to the stream's folder.
    pub(crate) path: String,
    pub(crate) size: u64,
    pub(crate) blake3: String,
    /// The source's version of the file when it was read.
    pub(crate) version: String,
}

/// The first manifests in one file. It only saves reading them one by one.
#[derive(Serialize, Deserialize)]
struct Summary {
    format_version: u32,
    manifests: Vec<Manifest>,
}

#[derive(Clone, Debug)]
pub(crate) struct Log {
    pub(crate) folder: Folder,
    load: Load,
    manifests: Vec<Manifest>,
    /// For each source file, the newest manifest that has it.
    newest: HashMap<String, usize>,
    summarised: usize,
}

impl Log {
    pub(crate) async fn read(workspace: &Workspace, node: &Node, stream: &Stream) -> Result<Log> {
        let folder = workspace.home(node)?;
        let listed = folder.folder("_elt")?.files().await?;
        let last_listed =
            listed.iter().filter_map(|file| file.location.filename()?.strip_suffix(".json")?.parse().ok()).max();
        let mut log = Log { folder, load: stream.load, manifests: Vec::new(), newest: HashMap::new(), summarised: 0 };
        let summary: Option<Summary> = log.summary_file()?.read_document(FORMAT_VERSION).await?;
        summary.into_iter().flat_map(|summary| summary.manifests).for_each(|manifest| log.push(manifest));
        log.summarised = log.manifests.len();
        log.catch_up().await?;
        if last_listed > Some(log.manifests.len()) {
            return Err(Error::new(format!(
                "{} is missing, and later manifests are not; restore it from a copy",
                log.next_file()?
            )));
        }
        match log.manifests.first() {
            Some(first) if first.load != log.load_name() => Err(Error::new(format!(
                "`{}` has batches that were landed with `load {}`, so it cannot change to `load {}`; declare a new stream",
                node.name,
                first.load,
                log.load_name()
            ))),
            _ => Ok(log),
        }
    }

    async fn catch_up(&mut self) -> Result<()> {
        while let Some(manifest) = self.next_file()?.read_document(FORMAT_VERSION).await? {
            self.push(manifest);
        }
        Ok(())
    }

    /// The batches whose rows are the stream's, in order, each with the batch whose place it has.
    /// With `replays`, a full extract does not put the earlier ones aside.
    pub(crate) fn active(&self, replays: bool) -> Vec<(&Manifest, &Manifest)> {
        let in_own_place = |manifest| (manifest, manifest);
        match self.load {
            Load::Full if !replays => self.manifests.last().into_iter().map(in_own_place).collect(),
            Load::Full | Load::Files { changed: Changed::Add } => self.manifests.iter().map(in_own_place).collect(),
            // A file keeps the place of its first version, with the content of its last.
            Load::Files { changed: Changed::Replace } => {
                let mut newest = self.newest.clone();
                self.manifests
                    .iter()
                    .filter_map(|first| Some((&self.manifests[newest.remove(&first.files.first()?.name)?], first)))
                    .collect()
            }
        }
    }

    pub(super) fn last(&self) -> Option<&Manifest> {
        self.manifests.last()
    }

    /// The batch that a new one holding the file `name` would follow on from.
    pub(super) fn predecessor(&self, name: &str) -> Option<&Manifest> {
        match self.load {
            Load::Full => self.manifests.last(),
            Load::Files { .. } => self.newest.get(name).map(|&index| &self.manifests[index]),
        }
    }

    pub(super) fn next_batch(&self) -> u64 {
        self.manifests.len() as u64 + 1
    }

    pub(super) fn draft(&self, files: Vec<LandedFile>, loaded_at: DateTime<Utc>) -> Manifest {
        Manifest {
            format_version: FORMAT_VERSION,
            batch: self.next_batch(),
            load: self.load_name().to_owned(),
            loaded_at,
            files,
        }
    }

    /// Makes a batch exist. False if another run took its number first; the log then has that run's batch.
    pub(super) async fn commit(&mut self, manifest: &Manifest) -> Result<bool> {
        let index = self.manifests.len();
        let written = self.next_file()?.write_document(manifest, PutMode::Create).await;
        if let Ok(true) = written {
            self.push(manifest.clone());
            return Ok(true);
        }
        // An error may follow a write that landed, so look.
        let looked = self.catch_up().await;
        match self.manifests.get(index) {
            Some(found) => Ok(found == manifest),
            None => written.and(looked).and_then(|()| Err(Error::new(format!("cannot read {}", self.next_file()?)))),
        }
    }

    /// Adds a batch to this copy of the log alone.
    pub(super) fn push(&mut self, manifest: Manifest) {
        self.newest.extend(manifest.files.iter().map(|file| (file.name.clone(), self.manifests.len())));
        self.manifests.push(manifest);
    }

    pub(super) async fn summarise(&self) -> Result<()> {
        if self.manifests.len() >= self.summarised + SUMMARY_INTERVAL {
            let summary = Summary { format_version: FORMAT_VERSION, manifests: self.manifests.clone() };
            self.summary_file()?.write_document(&summary, PutMode::Overwrite).await?;
        }
        Ok(())
    }

    fn next_file(&self) -> Result<File> {
        self.folder.file(&format!("_elt/{:010}.json", self.manifests.len() + 1))
    }

    fn summary_file(&self) -> Result<File> {
        self.folder.file("_elt/summary.json")
    }

    fn load_name(&self) -> &'static str {
        match self.load {
            Load::Full => "full",
            Load::Files { .. } => "files",
        }
    }
}
