//! Checks landed files against their manifests.

use std::io::Read;

use bytes::Bytes;
use elt_plan::{Node, Stream};

use super::changes::POSITION_FILE;
use super::log::{MANIFEST_REMEDY, SUMMARY, file_name};
use super::resume::STATE_FILE;
use super::{LandedFile, ManifestLog};
use crate::base::{Cancellation, Context, Result};
use crate::lake::catalog::Catalog;
use crate::storage::{DamagedFiles, File, OnDamage, PART_SIZE};

/// Limits the check if a stray file has a huge number for its name.
const MAX_MISSING_MANIFESTS: usize = 1000;

impl LandedFile {
    /// What a user can do about a damaged landed file.
    pub fn remedy(stream: &str, batch: u64) -> String {
        format!(
            "restore it from a copy, or withdraw its batch with `elt discard {stream} {batch}`; `elt reload {stream} --discarded` then lands what the source still holds"
        )
    }

    /// Fails unless `file` has the size and the hash that it landed with. For a small file it returns the bytes, so
    /// that the caller need not fetch them again.
    pub async fn verify(&self, file: &File) -> Result<Option<Bytes>> {
        let (meta, mut reader) = match file.open().await {
            Err(error) if !error.is_transient() && !file.exists().await? => return Err(file.missing()),
            opened => opened?,
        };
        file.compare_size(meta.size, self.size)?;
        let read = tokio::task::spawn_blocking(move || -> std::io::Result<_> {
            if meta.size > PART_SIZE as u64 {
                return Ok((blake3::Hasher::new().update_reader(reader)?.finalize(), None));
            }
            let mut bytes = Vec::with_capacity(meta.size as usize);
            reader.read_to_end(&mut bytes)?;
            Ok((blake3::hash(&bytes), Some(Bytes::from(bytes))))
        });
        let (hash, bytes) = read.await?.context(format_args!("cannot read {file}"))?;
        if hash.to_hex().as_str() != self.blake3 {
            return Err(file.damaged("it does not match the hash that it landed with"));
        }
        Ok(bytes)
    }
}

impl ManifestLog {
    /// Reads a stream's manifests and landed files, and adds the damaged ones to `found`.
    pub async fn verify(
        catalog: &Catalog,
        node: &Node,
        stream: &Stream,
        found: &mut DamagedFiles,
        cancel: &Cancellation,
    ) -> Result<()> {
        let (folder, known) = (catalog.folder_of(node)?.folder("_elt")?, found.0.len());
        let names: Vec<String> = folder.files().await?.iter().map(|meta| folder.path_to(meta)).collect();
        let last = names.iter().filter_map(|name| name.strip_suffix(".json")?.parse::<usize>().ok()).max();
        for number in 1..=last.unwrap_or(0).min(names.len() + MAX_MISSING_MANIFESTS) {
            cancel.check()?;
            folder.file(&file_name(number))?.verify_document(found, MANIFEST_REMEDY).await?;
        }
        let manifests_are_intact = found.0.len() == known;
        for name in names.iter().filter(|name| [SUMMARY, "checkpoint.json", STATE_FILE].contains(&name.as_str())) {
            folder.file(name)?.verify_document(found, "remove it, since it only saves work").await?;
        }
        if names.iter().any(|name| name == POSITION_FILE) {
            let remedy = "remove it; the next run may then copy the table again, and land the difference";
            folder.file(POSITION_FILE)?.verify_document(found, remedy).await?;
        }
        let log = match ManifestLog::read(catalog, node, stream).await {
            log if manifests_are_intact => Some(log?),
            log => log.unless_damaged()?,
        };
        let Some(log) = log else { return Ok(()) };
        // Skip discarded batches. Nothing reads them, and discarding is the remedy for a damaged batch.
        for batch in Vec::from_iter(log.live_batches()) {
            let removals = batch.changes.as_ref().and_then(|changes| changes.removals.as_ref());
            for landed in batch.files.iter().chain(removals) {
                cancel.check()?;
                let file = log.folder.file(&landed.path)?;
                let checked = landed.verify(&file).await;
                found.note(file, checked, LandedFile::remedy(&node.name, batch.batch))?;
            }
        }
        Ok(())
    }
}
