//! Writes a file under a temporary name, and gives it its own name when it is complete.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use chrono::{TimeDelta, Utc};
use futures::future::try_join_all;
use object_store::path::Path;
use object_store::{MultipartUpload, PutPayload, PutResult, UploadPart};

use super::error::{Result, SftpError};
use super::listing::list;
use super::operations::Handle;
use super::packet::{CHUNK_BYTES, FSYNC, POSIX_RENAME, Request};
use super::paths::{ancestors, server_path};
use super::session::Session;
use crate::base::unique_name;

/// A temporary name is hidden and has no data file's extension, so that programs which watch the folder skip it.
const DRAFT_PREFIX: &str = ".elt-";
const DRAFT_SUFFIX: &str = ".tmp";

/// A draft that nothing has written to for this long was left by a killed run or a lost connection.
const ABANDONED_AFTER: TimeDelta = TimeDelta::days(1);

/// If it is dropped before it is complete, its file is removed.
pub(super) struct Upload {
    session: Arc<Session>,
    file: Option<Handle>,
    /// The temporary path, until the file is renamed or removed.
    draft: Option<Vec<u8>>,
    target: Path,
    length: u64,
}

impl Upload {
    pub(super) async fn start(session: Arc<Session>, target: &Path) -> Result<Upload> {
        let (folder, draft) = (target.parent().unwrap_or_default(), draft_beside(target));
        remove_abandoned_drafts(&session, &folder).await;
        let mut upload = Upload { session, file: None, draft: Some(draft.clone()), target: target.clone(), length: 0 };
        upload.file = Some(match Handle::open(&upload.session, Request::Create(&draft)).await {
            Err(SftpError::NotFound) => {
                create_folder(&upload.session, &folder).await?;
                Handle::open(&upload.session, Request::Create(&draft)).await?
            }
            opened => opened?,
        });
        Ok(upload)
    }

    async fn publish(&mut self) -> Result<()> {
        let (file, draft) = self.file.take().zip(self.draft.clone()).ok_or(SftpError::NotFound)?;
        if self.session.supports(FSYNC) {
            match self.session.execute(Request::Sync(&file.id)).await {
                Err(SftpError::Unsupported | SftpError::Denied) => {}
                synced => synced?,
            }
        }
        file.close().await?;
        replace(&self.session, &draft, &self.target).await?;
        self.draft = None;
        Ok(())
    }

    fn discard(&mut self) {
        self.file = None;
        if let Some(draft) = self.draft.take() {
            drop(self.session.send(Request::Remove(&draft)));
        }
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.discard();
    }
}

impl fmt::Debug for Upload {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an SFTP upload")
    }
}

#[async_trait]
impl MultipartUpload for Upload {
    /// Sends the writes before it returns, so they arrive in order. Servers that store files in a cloud require that.
    fn put_part(&mut self, payload: PutPayload) -> UploadPart {
        let target = self.target.clone();
        let Some(file) = &self.file else { return Box::pin(async move { Err(SftpError::NotFound.at(&target)) }) };
        let mut writes = Vec::new();
        for data in payload.iter().flat_map(|bytes| bytes.chunks(CHUNK_BYTES)) {
            writes.push(self.session.execute(Request::Write { handle: &file.id, offset: self.length, data }));
            self.length += data.len() as u64;
        }
        Box::pin(async move { try_join_all(writes).await.map(drop).map_err(|error| error.at(&target)) })
    }

    async fn complete(&mut self) -> object_store::Result<PutResult> {
        self.publish().await.map_err(|error| error.at(&self.target))?;
        Ok(PutResult { e_tag: None, version: None })
    }

    async fn abort(&mut self) -> object_store::Result<()> {
        self.discard();
        Ok(())
    }
}

fn draft_beside(target: &Path) -> Vec<u8> {
    let name = format!("{DRAFT_PREFIX}{}{DRAFT_SUFFIX}", unique_name());
    server_path(&target.parent().unwrap_or_default().join(name))
}

/// Without the POSIX extension, a rename cannot replace a file. The old file is then moved aside first, so for a moment
/// there is none.
async fn replace(session: &Session, draft: &[u8], target: &Path) -> Result<()> {
    let (aside, target) = (draft_beside(target), server_path(target));
    if session.supports(POSIX_RENAME) {
        match session.execute(Request::PosixRename { from: draft, to: &target }).await {
            Err(SftpError::Unsupported | SftpError::Denied) => {}
            renamed => return renamed,
        }
    }
    let refusal = match session.execute(Request::Rename { from: draft, to: &target }).await {
        Err(error) if error.is_refusal() => error,
        renamed => return renamed,
    };
    if !session.stat(&target).await?.is_some_and(|found| found.is_file()) {
        return Err(refusal);
    }
    session.execute(Request::Rename { from: &target, to: &aside }).await?;
    let renamed = session.execute(Request::Rename { from: draft, to: &target }).await;
    let last_step =
        if renamed.is_ok() { Request::Remove(&aside) } else { Request::Rename { from: &aside, to: &target } };
    if session.execute(last_step).await.is_err() {
        tracing::debug!("the earlier file stays on the server under a temporary name");
    }
    renamed
}

async fn create_folder(session: &Session, folder: &Path) -> Result<()> {
    let mut missing = Vec::new();
    for path in ancestors(folder) {
        let path = server_path(&path);
        if session.stat(&path).await?.is_some() {
            break;
        }
        missing.push(path);
    }
    while let Some(path) = missing.pop() {
        // Another run may have created it in the meantime.
        if let Err(error) = session.execute(Request::MakeFolder(&path)).await
            && session.stat(&path).await?.is_none()
        {
            return Err(error);
        }
    }
    Ok(())
}

/// A failure is ignored, since a user may be allowed to write to a folder and not to list it.
async fn remove_abandoned_drafts(session: &Arc<Session>, folder: &Path) {
    let Ok(listing) = list(session, folder).await else { return };
    for file in listing.objects {
        let id = file.location.filename().and_then(|name| name.strip_prefix(DRAFT_PREFIX)?.strip_suffix(DRAFT_SUFFIX));
        if id.is_some_and(|id| uuid::Uuid::try_parse(id).is_ok()) && Utc::now() - file.last_modified > ABANDONED_AFTER {
            drop(session.send(Request::Remove(&server_path(&file.location))));
        }
    }
}
