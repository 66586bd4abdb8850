//! Holds the records of one stream in a temporary file, one on each line, until its connector has ended.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, BoxStream};

use crate::base::{Context, Result};
use crate::connect::format::Format;
use crate::connect::records::{MAX_BYTES_IN_MEMORY, reply_records};
use crate::connect::source::feed::{Delivery, Feed, NextValue};
use crate::lake::raw::{WatermarkRange, WatermarkValue};

const FAILED: &str = "cannot keep the connector's records in a temporary file";

#[derive(Default)]
pub(crate) struct RecordSpool {
    /// It has no name, so it is gone however this process ends.
    file: Option<BufWriter<File>>,
    /// In bytes.
    pub(crate) length: u64,
}

impl RecordSpool {
    pub(super) fn add(&mut self, record: &[u8]) -> Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(BufWriter::with_capacity(64 << 10, tempfile::tempfile().context(FAILED)?)),
        };
        file.write_all(record).and_then(|()| file.write_all(b"\n")).context(FAILED)?;
        self.length += record.len() as u64 + 1;
        Ok(())
    }

    /// The first whole lines from `start` up to `end`, which are both at the start of a line.
    fn lines(&mut self, start: u64, end: u64) -> Result<Bytes> {
        let Some(file) = &mut self.file else { return Ok(Bytes::new()) };
        file.seek(SeekFrom::Start(start)).context(FAILED)?;
        let (mut rest, mut lines) = (BufReader::new(file.get_mut().take(end - start)), Vec::new());
        (&mut rest).take(MAX_BYTES_IN_MEMORY / 2).read_to_end(&mut lines).context(FAILED)?;
        rest.read_until(b'\n', &mut lines).context(FAILED)?;
        Ok(lines.into())
    }
}

/// Delivers a range of a spool's bytes, as files of JSON lines.
pub(crate) struct SpoolFeed<'a> {
    pub(crate) spool: &'a mut RecordSpool,
    pub(crate) bytes: (u64, u64),
    pub(crate) format: Arc<dyn Format>,
}

#[async_trait]
impl Feed for SpoolFeed<'_> {
    fn read(&mut self, _: WatermarkRange) -> BoxStream<'_, Result<Delivery>> {
        let (mut start, end) = self.bytes;
        let mut next = move || {
            let bytes = tokio::task::block_in_place(|| self.spool.lines(start, end))?;
            if bytes.is_empty() {
                return Ok(None);
            }
            start += bytes.len() as u64;
            let records = reply_records(&*self.format, "the connector's records", bytes.clone(), None)?;
            Ok(Some(Delivery::Reply { bytes, extension: "jsonl".to_owned(), each: None, records }))
        };
        stream::iter(std::iter::from_fn(move || next().transpose())).boxed()
    }

    async fn next_value(&mut self, _: Option<WatermarkValue>) -> Result<NextValue> {
        Ok(NextValue::Unknown)
    }
}
