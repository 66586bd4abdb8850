//! Takes the erased records out of what a feed delivers, before any of it is written.

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use bytes::Bytes;
use tokio::runtime::Handle;
use tokio::task::block_in_place;

use super::writer::DeliveryWriter;
use crate::base::{Context, Result, TemporaryFolder};
use crate::connect::format::{Content, Format, Placeholders, RawContent, RecordEraser};
use crate::connect::records::reply_records;
use crate::connect::source::Delivery;
use crate::lake::raw::{Original, WatermarkRange, masked_name};
use crate::storage::{File, Folder};

/// The name of a rewritten reply in its temporary folder.
const REWRITTEN: &str = "rewritten";

pub(super) fn without_erased(eraser: Option<&RecordEraser>, rows: RecordBatch) -> Result<RecordBatch> {
    let Some(eraser) = eraser else { return Ok(rows) };
    Ok(filter_record_batch(&rows, &BooleanArray::from(!&eraser.matches(&rows)?))?)
}

/// A delivery without its erased records.
pub(super) struct CheckedDelivery {
    delivery: Delivery,
    /// Set for a reply that had some.
    original: Option<Original>,
    /// It holds the delivery's file, if that was written again.
    _temporary: Option<TemporaryFolder>,
}

impl CheckedDelivery {
    /// `format` reads a reply's records.
    pub(super) fn new(
        delivery: Delivery,
        eraser: Option<&RecordEraser>,
        format: Option<&Arc<dyn Format>>,
    ) -> Result<CheckedDelivery> {
        let unchanged = |delivery| CheckedDelivery { delivery, original: None, _temporary: None };
        match (delivery, eraser, format) {
            (Delivery::Rows(rows), ..) => Ok(unchanged(Delivery::Rows(without_erased(eraser, rows)?))),
            (Delivery::Reply { bytes, extension, each, records }, Some(eraser), Some(format)) => {
                let name = format!("the reply.{extension}");
                let masked = each.as_ref().map(|each| masked_name(eraser.erased(), each));
                let reply = RawContent { name: &name, open: &|| Ok(Content::in_memory(bytes.clone())) };
                let (bytes, original) = match block_in_place(|| rewrite(eraser, reply))? {
                    Some((temporary, _)) => {
                        let new = std::fs::read(temporary.path().join(REWRITTEN));
                        let original = Original { size: bytes.len() as u64, blake3: blake3::hash(&bytes).to_string() };
                        (Bytes::from(new.context("cannot read a temporary file")?), Some(original))
                    }
                    None => (bytes, None),
                };
                let records = match original.is_none() && masked == each {
                    true => records,
                    false => reply_records(&**format, &name, bytes.clone(), masked.as_deref())?,
                };
                Ok(CheckedDelivery {
                    original,
                    ..unchanged(Delivery::Reply { bytes, extension, each: masked, records })
                })
            }
            (Delivery::File { file, name, extension, each, format }, Some(eraser), _) => block_in_place(|| {
                let rewritten = rewrite(eraser, RawContent { name: &name, open: &|| content(&file) })?;
                let Some((temporary, new)) = rewritten else {
                    return Ok(unchanged(Delivery::File { file, name, extension, each, format }));
                };
                let ((_, bytes), mut hasher) = (Handle::current().block_on(file.open())?, blake3::Hasher::new());
                hasher.update_reader(bytes).context("cannot read a temporary file")?;
                Ok(CheckedDelivery {
                    delivery: Delivery::File { file: new, name, extension, each, format },
                    original: Some(Original { size: hasher.count(), blake3: hasher.finalize().to_string() }),
                    _temporary: Some(temporary),
                })
            }),
            (reply, ..) => Ok(unchanged(reply)),
        }
    }

    /// Whether it is a reply that had only erased records.
    pub(super) fn is_emptied(&self) -> bool {
        let has_none = |records: &[RecordBatch]| records.iter().all(|rows| rows.num_rows() == 0);
        self.original.is_some() && matches!(&self.delivery, Delivery::Reply { records, .. } if has_none(records))
    }

    pub(super) async fn write(self, writer: &mut DeliveryWriter, range: WatermarkRange) -> Result<()> {
        let CheckedDelivery { delivery, original, _temporary } = self;
        writer.add(delivery, range).await?;
        if let Some(file) = writer.written.files.last_mut().filter(|_| original.is_some()) {
            file.original = original;
        }
        Ok(())
    }
}

fn content(file: &File) -> Result<Content> {
    Handle::current().block_on(Content::stored(file))
}

/// Returns the new file with its folder, or `None` if the reply has no erased record. It blocks.
fn rewrite(eraser: &RecordEraser, reply: RawContent) -> Result<Option<(TemporaryFolder, File)>> {
    let found = eraser.search(reply, &mut |_, _| Ok(()))?;
    if found.count() == 0 {
        return Ok(None);
    }
    let temporary = TemporaryFolder::new().context("cannot make a temporary folder")?;
    let file = Folder::temporary(&temporary)?.file(REWRITTEN)?;
    eraser.rewrite(reply, (&found, Placeholders::Never), &temporary.path().join(REWRITTEN), &|| content(&file))?;
    Ok(Some((temporary, file)))
}
