//! Reads and writes our JSON documents, such as manifests and states. Each has a format version, and ends with a
//! checksum of the text before it.

use std::fmt::Display;
use std::time::Instant;

use object_store::PutMode;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use super::{DamagedFiles, File, OnDamage, checksum_text};
use crate::base::{Cause, Context, Result, elapsed_ms};

const CHECKSUM_START: &str = ",\"checksum\":\"";
const CHECKSUM_END: &str = "\"}";
const CHECKSUM_DIGITS: usize = 8;

#[derive(Debug, thiserror::Error)]
enum DocumentError {
    #[error("{file} has format version {found}, and this elt reads up to {supported}: upgrade elt")]
    TooNew { file: String, found: u32, supported: u32 },
}

impl Cause for DocumentError {}

impl File {
    /// Returns `None` if the file does not exist. Fails if a later release wrote it in a format after `newest_version`.
    pub async fn read_document<T: DeserializeOwned>(&self, newest_version: u32) -> Result<Option<T>> {
        #[derive(Deserialize)]
        struct VersionHeader {
            format_version: u32,
        }
        let Some(bytes) = self.read().await? else { return Ok(None) };
        // The parser's own message may quote a value.
        let unreadable = |_| self.damaged("it is not the JSON that was written");
        // A stream's summary is large, so avoid parsing it twice just to learn its version.
        let VersionHeader { format_version } = match bytes.strip_prefix(b"{\"format_version\":") {
            Some([digit @ b'1'..=b'9', b',', ..]) => VersionHeader { format_version: (digit - b'0').into() },
            _ => serde_json::from_slice(&bytes).map_err(unreadable)?,
        };
        if format_version > newest_version {
            let (file, found, supported) = (self.to_string(), format_version, newest_version);
            return Err(DocumentError::TooNew { file, found, supported }.into());
        }
        if split_checksum(&bytes).is_some_and(|(text, stated)| checksum_text(text).as_bytes() != stated) {
            return Err(self.mismatched());
        }
        serde_json::from_slice(&bytes).map_err(unreadable)
    }

    /// Reads a document that can be computed again. A damaged one counts as missing.
    pub async fn read_derived<T: DeserializeOwned>(&self, newest_version: u32) -> Result<Option<T>> {
        Ok(self.read_document(newest_version).await.unless_damaged()?.flatten())
    }

    /// Checks a document's JSON and checksum, whatever its kind.
    pub async fn verify_document(&self, found: &mut DamagedFiles, remedy: impl Display) -> Result<()> {
        let read = self.read_document::<IgnoredAny>(u32::MAX).await;
        found.note(self, read.and_then(|document| document.ok_or_else(|| self.missing())), remedy).map(drop)
    }

    /// Returns false if `mode` is `Create` and the file already exists.
    pub async fn write_document(&self, document: &impl Serialize, mode: PutMode) -> Result<bool> {
        let mut json = serde_json::to_vec(document).context("cannot write JSON")?;
        if json.pop_if(|last| *last == b'}').is_some() {
            let checksum = checksum_text(&json);
            json.extend([CHECKSUM_START, &checksum, CHECKSUM_END].concat().as_bytes());
        }
        let (bytes, start) = (json.len(), Instant::now());
        match self.store.put_opts(&self.path, json.into(), mode.into()).await {
            Err(object_store::Error::AlreadyExists { .. }) => return Ok(false),
            written => written.context(format_args!("cannot write {self}"))?,
        };
        tracing::debug!(bytes, elapsed_ms = elapsed_ms(start), "wrote a document");
        Ok(true)
    }
}

/// Splits a document into the text that the checksum covers, and the checksum. Documents of the first release have
/// none.
fn split_checksum(document: &[u8]) -> Option<(&[u8], &[u8])> {
    let (rest, digits) = document.strip_suffix(CHECKSUM_END.as_bytes())?.split_last_chunk::<CHECKSUM_DIGITS>()?;
    Some((rest.strip_suffix(CHECKSUM_START.as_bytes())?, digits))
}
