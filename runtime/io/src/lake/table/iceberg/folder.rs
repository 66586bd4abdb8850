//! The files in a table's `_iceberg/metadata` folder.
//!
//! `vN.metadata.json` is created only if it does not exist, which orders the commits of overlapping runs. The name of a
//! manifest or a manifest list has the number of the version for which it was written, and the file's checksum,
//! since Avro has none.

use std::collections::HashSet;

use apache_avro::types::Value;
use bytes::Bytes;
use chrono::{DateTime, Utc};
use object_store::{ObjectMeta, ObjectStoreExt, PutMode};

use super::avro;
use super::metadata::{DeltaVersion, TableMetadata};
use crate::base::{Context, Result, unique_name};
use crate::lake::table::snapshot::Snapshot as DeltaSnapshot;
use crate::storage::{File, Folder, OnDamage, checksum_text};

/// The Iceberg table's location, relative to the Delta table.
pub(super) const LOCATION: &str = "_iceberg";
const HINT: &str = "version-hint.text";

pub(super) const MANIFEST: &str = "manifest";
pub(super) const MANIFEST_LIST: &str = "snap";

pub(crate) struct MetadataFolder(Folder);

pub(crate) struct MetadataVersion {
    /// 0 before the first version.
    pub(crate) number: i64,
    /// `None` if it is missing or damaged, or if another engine has written it.
    pub(super) metadata: Option<TableMetadata>,
}

impl MetadataVersion {
    /// Whether it may show a later version of the table than this one.
    pub(crate) fn may_be_ahead_of(&self, delta: &DeltaSnapshot) -> bool {
        let (shown, own) = (self.metadata.as_ref().and_then(TableMetadata::delta_version), DeltaVersion::of(delta));
        self.number > 0 && shown.is_none_or(|shown| shown != own && !shown.is_before(&own))
    }
}

impl MetadataFolder {
    pub(crate) fn new(table: &Folder) -> Result<MetadataFolder> {
        table.folder(&format!("{LOCATION}/metadata")).map(MetadataFolder)
    }

    /// The file in this folder that has the URL's name. So a copy of a lake never reads or removes the original's files.
    pub(super) fn file(&self, url: &str) -> Result<File> {
        self.0.file(file_name(url))
    }

    /// Writes a manifest or a manifest list for a version of the table at `location`, and returns its URL.
    pub(super) async fn write_avro(&self, location: &str, kind: &str, version: i64, bytes: Vec<u8>) -> Result<String> {
        let name = format!("{kind}-{version}-{}-{}.avro", unique_name(), checksum_text(&bytes));
        put(&self.0.file(&name)?, bytes).await?;
        Ok(format!("{location}/metadata/{name}"))
    }

    /// The content of a manifest or a manifest list. Fails if it is missing or damaged.
    pub(super) async fn read_checked(&self, url: &str) -> Result<Bytes> {
        let file = self.file(url)?;
        let bytes = file.read().await?.ok_or_else(|| file.missing())?;
        let is_intact = parse_avro_name(file_name(url)).is_some_and(|(_, checksum)| checksum == checksum_text(&bytes));
        if is_intact { Ok(bytes) } else { Err(file.mismatched()) }
    }

    pub(super) async fn read_avro<T>(&self, url: &str, convert: fn(Value) -> Option<T>) -> Result<Vec<T>> {
        let (file, bytes) = (self.file(url)?, self.read_checked(url).await?);
        avro::decode(&bytes, convert).ok_or_else(|| file.damaged("it cannot be decoded"))
    }

    /// The number of each version and the time when it was written, oldest first.
    pub(super) async fn versions(&self) -> Result<Vec<(i64, DateTime<Utc>)>> {
        // The manifests' names sort before this, and need not be listed.
        let listed = self.0.tree(Some("v")).await?;
        let mut versions =
            Vec::from_iter(listed.iter().filter_map(|(name, meta)| Some((metadata_number(name)?, meta.last_modified))));
        versions.sort_unstable();
        Ok(versions)
    }

    /// `seen` is a version that was the newest a moment ago, or 0. It saves a listing, whose cost grows with each commit.
    async fn newest_number(&self, seen: i64) -> Result<i64> {
        // Versions are removed oldest first. So if this one still exists, the next one is not just missing but unwritten.
        if seen > 0
            && !self.metadata_file(seen.saturating_add(1))?.exists().await?
            && self.metadata_file(seen)?.exists().await?
        {
            return Ok(seen);
        }
        Ok(self.versions().await?.last().map_or(0, |(number, _)| *number))
    }

    /// It does not use the hint, which is behind after a crash.
    pub(super) async fn newest(&self, seen: i64) -> Result<MetadataVersion> {
        let number = self.newest_number(seen).await?;
        Ok(MetadataVersion { number, metadata: if number > 0 { self.read(number).await? } else { None } })
    }

    pub(super) async fn read(&self, number: i64) -> Result<Option<TableMetadata>> {
        let bytes = self.metadata_file(number)?.read().await?;
        Ok(bytes.and_then(|bytes| TableMetadata::parse(&bytes)))
    }

    pub(super) fn hint_file(&self) -> Result<File> {
        self.0.file(HINT)
    }

    /// The number of the version to which the hint leads readers.
    pub(super) async fn read_hint(&self) -> Result<i64> {
        let hint = self.hint_file()?;
        let bytes = hint.read().await?.ok_or_else(|| hint.missing())?;
        String::from_utf8_lossy(&bytes).parse().map_err(|_| hint.damaged("it is not a number"))
    }

    /// Returns false if another run has taken that number.
    pub(super) async fn create(&self, number: i64, metadata: &TableMetadata) -> Result<bool> {
        let (file, text) = (self.metadata_file(number)?, metadata.to_json().to_string());
        let Err(error) = file.store.put_opts(&file.path, text.clone().into(), PutMode::Create.into()).await else {
            return Ok(true);
        };
        // A write can succeed and still return an error, so read what is stored.
        match file.read().await {
            Ok(Some(found)) => Ok(found == text.as_bytes()),
            _ => Err(error).context(format_args!("cannot write {file}")),
        }
    }

    /// Points the hint at the newest version, and returns its number. A slow run may overwrite a later hint, so each
    /// run checks again after it has written.
    pub(super) async fn update_hint(&self) -> Result<i64> {
        let (hint, mut newest) = (self.hint_file()?, 0);
        loop {
            newest = self.newest_number(newest).await?;
            let text = newest.to_string();
            if newest == 0 || hint.read().await?.is_some_and(|found| found == text.as_bytes()) {
                return Ok(newest);
            }
            put(&hint, text.into_bytes()).await?;
        }
    }

    /// Removes the versions before `last`, and the Avro files up to `last` whose names are not in `needed`. With
    /// `i64::MAX` it removes the hint too. Files that we did not write stay. Returns the size of each removed file.
    pub(crate) async fn remove_through(&self, last: i64, needed: &HashSet<String>) -> Result<Vec<u64>> {
        // The hint goes first and then the oldest version, so that no reader falls back to older rows on the way.
        let order = |meta: &ObjectMeta| match meta.location.filename()? {
            HINT => (last == i64::MAX).then_some(0),
            name if let Some(number) = metadata_number(name) => (number < last).then_some(number),
            name => (parse_avro_name(name)?.0 <= last && !needed.contains(name)).then_some(i64::MAX),
        };
        let mut unused = Vec::from_iter(self.0.files().await?.into_iter().filter(|meta| order(meta).is_some()));
        unused.sort_by_key(order);
        let mut sizes = Vec::new();
        for meta in unused {
            let name = self.0.path_to(&meta);
            if self.is_ours(&name).await? {
                self.0.file(&name)?.remove().await?;
                sizes.push(meta.size);
            }
        }
        Ok(sizes)
    }

    /// Other writers use the same names for their versions and their hint, so for those the content decides.
    async fn is_ours(&self, name: &str) -> Result<bool> {
        let number = if name == HINT { self.read_hint().await.unless_damaged()? } else { metadata_number(name) };
        match number {
            Some(number) => Ok(self.read(number).await?.is_some()),
            None => Ok(parse_avro_name(name).is_some()),
        }
    }

    pub(super) fn metadata_file(&self, number: i64) -> Result<File> {
        self.0.file(&format!("v{number}.metadata.json"))
    }
}

pub(super) fn file_name(url: &str) -> &str {
    url.rsplit('/').next().unwrap_or(url)
}

fn metadata_number(name: &str) -> Option<i64> {
    name.strip_prefix('v')?.strip_suffix(".metadata.json")?.parse().ok()
}

/// The version and the checksum in `KIND-VERSION-ID-CHECKSUM.avro`. Other writers' names end in a UUID or in `mN`.
fn parse_avro_name(name: &str) -> Option<(i64, &str)> {
    let (kind, rest) = name.strip_suffix(".avro")?.split_once('-')?;
    let (version, rest) = rest.split_once('-')?;
    let (_, checksum) = rest.rsplit_once('-')?;
    ([MANIFEST, MANIFEST_LIST].contains(&kind) && checksum.len() == 8).then_some((version.parse().ok()?, checksum))
}

pub(super) async fn put(file: &File, bytes: Vec<u8>) -> Result<()> {
    file.store.put(&file.path, bytes.into()).await.map(drop).context(format_args!("cannot write {file}"))
}
