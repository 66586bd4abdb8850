//! Copies a database's external to a temporary folder, so that a run reads the database only once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use elt_io::base::{Cancellation, Context, Error, Result, TemporaryFolder};
use elt_io::connect::landing::DeliveryWriter;
use elt_io::connect::source::{FeedContext, open_feed};
use elt_io::lake::catalog::Catalog;
use elt_io::lake::raw::{LandedFile, WatermarkRange};
use elt_io::storage::Folder;
use elt_plan::{Dataset, Node};
use futures::TryStreamExt;
use tokio::sync::OnceCell;

/// By the external's name.
#[derive(Default)]
pub(crate) struct LiveCopies(Mutex<HashMap<String, Arc<OnceCell<LiveCopy>>>>);

type LiveCopy = (TemporaryFolder, Vec<LandedFile>);

impl LiveCopies {
    fn of(&self, node: &Node) -> Arc<OnceCell<LiveCopy>> {
        Arc::clone(self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(node.name.clone()).or_default())
    }

    /// Returns the files of the external's copy. Only the first call reads the database.
    pub(super) async fn files(
        &self,
        catalog: &Catalog,
        node: &Node,
        dataset: &Dataset,
        now: i64,
        cancel: &Cancellation,
    ) -> Result<Vec<LandedFile>> {
        let read = || async {
            let folder = TemporaryFolder::new().context("cannot make a temporary folder")?;
            let mut writer = DeliveryWriter::new(Folder::temporary(&folder)?, None, now);
            let mut feed = open_feed(catalog, node, dataset, FeedContext { watermark: None, each: None, now, cancel })?;
            let mut deliveries = feed.read(WatermarkRange::default());
            while let Some(delivery) = cancel.run(deliveries.try_next()).await? {
                writer.add(delivery, WatermarkRange::default()).await?;
            }
            writer.close().await?;
            // A file's unique path serves as its hash, so that each copy counts as changed.
            let named = |file: LandedFile| LandedFile { name: node.name.clone(), blake3: file.path.clone(), ..file };
            Ok::<_, Error>((folder, writer.written.files.into_iter().map(named).collect()))
        };
        Ok(self.of(node).get_or_try_init(read).await?.1.clone())
    }

    pub(super) fn folder(&self, node: &Node) -> Result<Folder> {
        let copy = self.of(node);
        Folder::temporary(&copy.get().ok_or_else(|| Error::bug(format!("`{}` has not been read", node.name)))?.0)
    }
}
