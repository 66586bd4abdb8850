//! The object store. It connects when it is first used, and again after a connection is lost.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult,
};
use tokio::sync::Mutex;

use super::download::download;
use super::error::{Result, SftpError};
use super::listing;
use super::login::Login;
use super::packet::Request;
use super::paths::server_path;
use super::session::Session;
use super::settle::RecentFiles;
use super::upload::Upload;
use crate::base::{Cause, ErrorKind, elapsed_ms};

#[derive(Clone)]
pub(crate) struct SftpStore {
    login: Arc<Login>,
    /// The result of the last attempt to connect.
    connection: Arc<Mutex<Option<Result<Arc<Session>>>>>,
    recent: Arc<RecentFiles>,
}

impl SftpStore {
    pub(crate) fn new(login: Login) -> SftpStore {
        let recent = Arc::new(RecentFiles::new(login.options.settle));
        SftpStore { login: Arc::new(login), connection: Arc::default(), recent }
    }

    /// Waits until the file has stopped changing, and then streams it.
    pub(crate) async fn get_settled(&self, path: &Path) -> object_store::Result<GetResult> {
        async { self.read(self.settled(path).await?, GetOptions::new()).await }.await.map_err(|error| error.at(path))
    }

    /// The path on the server with every link resolved, if the server tells it.
    pub(crate) async fn real_path(&self, path: &Path) -> object_store::Result<Option<Bytes>> {
        async { self.session().await?.real_path(&server_path(path)).await }.await.map_err(|error| error.at(path))
    }

    /// When the newest link among the last `depth` parts of a path was created, in seconds since 1970.
    pub(crate) async fn linked_at(&self, path: &Path, depth: usize) -> object_store::Result<Option<u32>> {
        async { listing::linked_at(&*self.session().await?, path, depth).await }.await.map_err(|error| error.at(path))
    }

    async fn session(&self) -> Result<Arc<Session>> {
        let mut connection = self.connection.lock().await;
        match &*connection {
            Some(Ok(session)) if session.is_open() => return Ok(Arc::clone(session)),
            // If each stream tried a wrong password, the server might lock the account.
            Some(Err(error)) if error.kind() != ErrorKind::Transient => return Err(error.clone()),
            _ => {}
        }
        let start = Instant::now();
        let connected = self.login.connect().await.map(Arc::new);
        tracing::debug!(succeeded = connected.is_ok(), elapsed_ms = elapsed_ms(start), "tried to log in for SFTP");
        connection.insert(connected).clone()
    }

    /// As on a disk, a folder counts as a missing file.
    async fn describe(&self, path: &Path) -> Result<ObjectMeta> {
        let found = self.session().await?.stat(&server_path(path)).await?;
        listing::describe(path.clone(), found.filter(|found| found.is_file()).ok_or(SftpError::NotFound)?)
    }

    async fn settled(&self, path: &Path) -> Result<ObjectMeta> {
        let (start, options) = (Instant::now(), &self.login.options);
        loop {
            let meta = self.describe(path).await?;
            let wait = self.recent.remaining(&meta);
            if wait.is_zero() {
                return Ok(meta);
            } else if start.elapsed() > options.settle + options.timeout {
                return Err(SftpError::StillWritten);
            }
            tracing::debug!(wait_ms = wait.as_millis() as u64, "waiting to see whether a recent file is complete");
            tokio::time::sleep(wait).await;
        }
    }

    async fn read(&self, meta: ObjectMeta, options: GetOptions) -> Result<GetResult> {
        options.check_preconditions(&meta).map_err(|_| SftpError::Changed)?;
        let range = options.range.map_or(Ok(0..meta.size), |range| range.as_range(meta.size));
        let (range, path) = (range.map_err(|_| SftpError::Changed)?, meta.location.clone());
        let chunks = if options.head {
            self.recent.observe(&meta);
            stream::empty().boxed()
        } else {
            download(&self.session().await?, meta.clone(), range.clone()).await?
        };
        let payload = GetResultPayload::Stream(chunks.map_err(move |error| error.at(&path)).boxed());
        Ok(GetResult { payload, meta, range, attributes: Default::default() })
    }

    /// The files at any depth, in the order of their paths.
    async fn tree(self, root: Path) -> object_store::Result<Vec<ObjectMeta>> {
        let (mut files, mut folders) = (Vec::new(), vec![root]);
        while let Some(folder) = folders.pop() {
            let listing = self.list_with_delimiter(Some(&folder)).await?;
            files.extend(listing.objects);
            folders.extend(listing.common_prefixes);
        }
        files.sort_by(|left, right| left.location.cmp(&right.location));
        Ok(files)
    }

    async fn remove(self, path: Path) -> object_store::Result<Path> {
        let removed = async { self.session().await?.execute(Request::Remove(&server_path(&path))).await }.await;
        removed.map_err(|error| error.at(&path)).map(|()| path)
    }
}

#[async_trait]
impl ObjectStore for SftpStore {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> object_store::Result<PutResult> {
        if options.mode != PutMode::Overwrite {
            return Err(SftpError::Unsupported.at(path));
        }
        let mut upload = self.put_multipart_opts(path, PutMultipartOptions::default()).await?;
        // A payload may have many small pieces, and each would be a request.
        upload.put_part(Bytes::from(payload).into()).await?;
        upload.complete().await
    }

    /// SFTP has no metadata, so the attributes are left out.
    async fn put_multipart_opts(
        &self,
        path: &Path,
        _: PutMultipartOptions,
    ) -> object_store::Result<Box<dyn MultipartUpload>> {
        let upload = async { Upload::start(self.session().await?, path).await }.await;
        Ok(Box::new(upload.map_err(|error| error.at(path))?))
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> object_store::Result<GetResult> {
        async { self.read(self.describe(path).await?, options).await }.await.map_err(|error| error.at(path))
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, object_store::Result<Path>>,
    ) -> BoxStream<'static, object_store::Result<Path>> {
        let store = self.clone();
        paths.and_then(move |path| store.clone().remove(path)).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, object_store::Result<ObjectMeta>> {
        let files = self.clone().tree(prefix.cloned().unwrap_or_default());
        files.map_ok(|files| stream::iter(files).map(Ok)).try_flatten_stream().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> object_store::Result<ListResult> {
        let folder = prefix.cloned().unwrap_or_default();
        let listed = async { listing::list(&self.session().await?, &folder).await }.await;
        let listed = listed.map_err(|error| error.at(&folder))?;
        listed.objects.iter().for_each(|file| self.recent.observe(file));
        Ok(listed)
    }

    async fn copy_opts(&self, from: &Path, _: &Path, _: CopyOptions) -> object_store::Result<()> {
        Err(SftpError::Unsupported.at(from))
    }
}

impl fmt::Display for SftpStore {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an SFTP server")
    }
}

impl fmt::Debug for SftpStore {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
