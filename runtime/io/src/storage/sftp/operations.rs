//! Requests, each with the kind of reply that it must get.

use std::sync::Arc;

use bytes::Bytes;

use super::error::{Result, SftpError};
use super::packet::{Attributes, Reply, Request};
use super::session::Session;

impl Session {
    /// As `send`, for a request that only succeeds or fails.
    pub(super) fn execute(&self, request: Request) -> impl Future<Output = Result<()>> + Send + use<> {
        let reply = self.send(request);
        async { if let Reply::Done = reply.await? { Ok(()) } else { Err(SftpError::Protocol) } }
    }

    pub(super) async fn attributes(&self, request: Request<'_>) -> Result<Attributes> {
        if let Reply::Attributes(found) = self.send(request).await? { Ok(found) } else { Err(SftpError::Protocol) }
    }

    /// Follows links. `None` if there is nothing at the path.
    pub(super) async fn stat(&self, path: &[u8]) -> Result<Option<Attributes>> {
        match self.attributes(Request::Stat(path)).await {
            Err(SftpError::NotFound) => Ok(None),
            found => found.map(Some),
        }
    }

    /// The absolute path without links. `None` if the server cannot tell.
    pub(super) async fn real_path(&self, path: &[u8]) -> Result<Option<Bytes>> {
        match self.send(Request::RealPath(path)).await {
            Ok(Reply::Names(mut names)) => Ok(names.pop().map(|(name, _)| name)),
            Ok(_) => Err(SftpError::Protocol),
            Err(error) if error.is_refusal() => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// An open file or folder on the server. It is closed when it is dropped.
pub(super) struct Handle {
    pub(super) session: Arc<Session>,
    pub(super) id: Bytes,
    is_open: bool,
}

impl Handle {
    pub(super) async fn open(session: &Arc<Session>, request: Request<'_>) -> Result<Handle> {
        let Reply::Handle(id) = session.send(request).await? else { return Err(SftpError::Protocol) };
        Ok(Handle { session: Arc::clone(session), id, is_open: true })
    }

    /// A server may report a failed write only now.
    pub(super) async fn close(mut self) -> Result<()> {
        self.is_open = false;
        self.session.execute(Request::Close(&self.id)).await
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if self.is_open {
            drop(self.session.send(Request::Close(&self.id)));
        }
    }
}
