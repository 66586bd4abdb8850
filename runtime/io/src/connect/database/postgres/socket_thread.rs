//! The thread that serves one connection's socket.
//!
//! The server sends rows in packets of 8 KiB. On the shared runtime, each packet would wake one thread to read it and
//! another to decode it, which takes more time than the decoding, and slows the server too. Here one thread does both,
//! and can let many packets arrive before it looks at the socket again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::FutureExt;
use futures::future::RemoteHandle;
use tokio::runtime::{Builder, Handle};
use tokio::sync::mpsc;
use tokio::task::AbortHandle;

use crate::base::{Context, Result};

/// The buffers of a TCP connection hold more than a server can send in this time.
const PAUSE: Duration = Duration::from_micros(500);

/// The thread ends once this is dropped and all its tasks have ended.
pub(super) struct SocketThread {
    runtime: Handle,
    /// Nothing is sent. The thread waits until every clone of this is dropped.
    keep_alive: mpsc::Sender<()>,
    pauses: Arc<AtomicBool>,
}

/// The thread pauses after each read until this is dropped.
pub(super) struct BulkRead(Arc<AtomicBool>);

impl Drop for BulkRead {
    fn drop(&mut self) {
        self.0.store(false, Ordering::Relaxed);
    }
}

impl SocketThread {
    /// `is_tcp` is false for a Unix socket, whose buffer may be too small for a pause.
    pub(super) fn start(is_tcp: bool) -> Result<SocketThread> {
        const FAILED: &str = "cannot start a thread for the connection";
        let pauses = Arc::new(AtomicBool::new(false));
        let is_pausing = Arc::clone(&pauses);
        let pause = move || {
            if is_tcp && is_pausing.load(Ordering::Relaxed) {
                std::thread::sleep(PAUSE);
            }
        };
        let ((keep_alive, mut users), (started, runtime)) = (mpsc::channel(1), std::sync::mpsc::channel());
        // A runtime may not be dropped in async code, which the caller's may be. So the thread builds its own.
        let serve = move || match Builder::new_current_thread().enable_all().on_thread_park(pause).build() {
            Ok(runtime) => {
                _ = started.send(Ok(runtime.handle().clone()));
                runtime.block_on(users.recv());
            }
            Err(error) => _ = started.send(Err(error)),
        };
        std::thread::Builder::new().name("postgres".to_owned()).spawn(serve).context(FAILED)?;
        let runtime = runtime.recv().map_err(std::io::Error::other).flatten().context(FAILED)?;
        Ok(SocketThread { runtime, keep_alive, pauses })
    }

    /// Runs `work` until it ends or is aborted.
    pub(super) fn spawn(&self, work: impl Future + Send + 'static) -> AbortHandle {
        let keep_alive = self.keep_alive.clone();
        let task = self.runtime.spawn(async move {
            work.await;
            drop(keep_alive);
        });
        task.abort_handle()
    }

    /// Starts `work` at once. The returned future has its result, and dropping that cancels it.
    pub(super) fn run<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> RemoteHandle<T> {
        let (work, result) = work.remote_handle();
        self.spawn(work);
        result
    }

    pub(super) fn start_bulk_read(&self) -> BulkRead {
        self.pauses.store(true, Ordering::Relaxed);
        BulkRead(Arc::clone(&self.pauses))
    }
}
