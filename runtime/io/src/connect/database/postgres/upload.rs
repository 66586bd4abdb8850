//! Sends rows with `copy`. The server stores one part of them while the next is encoded.

use std::sync::Arc;

use arrow::array::ArrayRef;
use bytes::Bytes;
use futures::SinkExt;
use futures::future::RemoteHandle;
use tokio_postgres::{Client, Statement};

use super::encode::{HEADER, RowEncoder, TRAILER};
use super::socket_thread::SocketThread;
use crate::base::Result;
use crate::connect::database::connection::CopyTarget;
use crate::connect::database::watch::Watch;

/// Each part is a statement of its own. So a refused row is noticed soon, and a large table does not reach the server's
/// `statement_timeout`.
const PART_BYTES: usize = 4 << 20;

/// The server reads a whole message into memory before it parses any of it.
const MESSAGE_BYTES: usize = 64 << 10;

struct Upload<'a> {
    client: &'a Arc<Client>,
    thread: &'a SocketThread,
    watch: &'a Watch,
    statement: Statement,
    /// The statement that is running, and the bytes that it sends.
    running: Option<(RemoteHandle<Result<()>>, usize)>,
}

/// A transaction must be open.
pub(super) fn upload(
    client: &Arc<Client>,
    thread: &SocketThread,
    watch: &Watch,
    target: &CopyTarget,
    batches: &mut dyn Iterator<Item = Result<Vec<ArrayRef>>>,
) -> Result<()> {
    // Without `freeze`, the first readers and a later vacuum would write every page again.
    let copy =
        format!("copy {} from stdin (format binary{})", target.table, if target.is_new { ", freeze" } else { "" });
    let statement = watch.wait(async { Ok(client.prepare(&copy).await?) })?;
    let mut upload = Upload { client, thread, watch, statement, running: None };
    let sent = upload.send_all(target.types, batches);
    // Even after an error, no part may still be on its way when the transaction ends.
    let ended = upload.wait();
    sent.and(ended)
}

impl Upload<'_> {
    fn send_all(&mut self, types: &[String], batches: &mut dyn Iterator<Item = Result<Vec<ArrayRef>>>) -> Result<()> {
        let mut part = HEADER.to_vec();
        for columns in batches {
            let columns = columns?;
            let encoder = RowEncoder::new(&columns, types)?;
            for row in 0..columns.first().map_or(0, |column| column.len()) {
                encoder.encode(row, &mut part);
                if part.len() >= PART_BYTES {
                    self.send(std::mem::replace(&mut part, Vec::with_capacity(PART_BYTES + MESSAGE_BYTES)))?;
                    part.extend_from_slice(HEADER);
                }
            }
        }
        if part.len() > HEADER.len() { self.send(part) } else { Ok(()) }
    }

    /// Waits for the part before, and then only starts this one.
    fn send(&mut self, mut part: Vec<u8>) -> Result<()> {
        part.extend_from_slice(TRAILER);
        self.wait()?;
        let (client, statement, bytes) = (Arc::clone(self.client), self.statement.clone(), part.len());
        let sending = self.thread.run(async move {
            let (mut copy, part) = (std::pin::pin!(client.copy_in(&statement).await?), Bytes::from(part));
            for message in part.chunks(MESSAGE_BYTES) {
                copy.feed(part.slice_ref(message)).await?;
            }
            Ok(copy.finish().await.map(drop)?)
        });
        self.running = Some((sending, bytes));
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        self.running.take().map_or(Ok(()), |(sending, bytes)| self.watch.wait_for_upload(bytes, sending))
    }
}
