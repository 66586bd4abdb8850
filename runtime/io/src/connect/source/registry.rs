//! The one place that maps each kind of source in the plan to its module.

use elt_plan::{Dataset, Node, Selection, SourceKind, fingerprint};

use super::database::DatabaseSource;
use super::feed::{Feed, FeedContext, FeedSource, WrongSourceError};
use super::files::FileSource;
use super::kusto::KustoSource;
use super::program::CommandSource;
use super::rest::RestSource;
use crate::base::Result;
use crate::lake::catalog::Catalog;

fn feed_source<'a>(catalog: &'a Catalog, node: &Node) -> Result<Box<dyn FeedSource + 'a>> {
    Ok(match catalog.source(node.name_parts().0)? {
        SourceKind::Database(database) => Box::new(DatabaseSource { database }),
        SourceKind::Kusto { api, database } => Box::new(KustoSource { api, database }),
        SourceKind::Rest(api) => Box::new(RestSource { api }),
        SourceKind::Command(_) => Box::new(CommandSource { catalog }),
        SourceKind::Files(_) | SourceKind::Singer(_) | SourceKind::Airbyte(_) => {
            return Err(WrongSourceError::Mismatch { node: node.name.clone() }.into());
        }
    })
}

pub fn open_files(catalog: &Catalog, node: &Node, dataset: &Dataset) -> Result<FileSource> {
    let (source, _) = node.name_parts();
    let (SourceKind::Files(place), Selection::Files { path }) = (catalog.source(source)?, &dataset.selection) else {
        return Err(WrongSourceError::NotFiles { node: node.name.clone() }.into());
    };
    FileSource::new(catalog, catalog.stores.open(&format!("`{source}`"), place)?, path)
}

pub fn open_feed(catalog: &Catalog, node: &Node, dataset: &Dataset, context: FeedContext) -> Result<Box<dyn Feed>> {
    feed_source(catalog, node)?.open(&catalog.settings, node, dataset, context)
}

/// A hash of the settings that choose a feed's rows. When it changes, rows below the watermark may have come into view.
pub(crate) fn selection_hash(catalog: &Catalog, node: &Node, dataset: &Dataset) -> Result<String> {
    Ok(fingerprint(&feed_source(catalog, node)?.selection(&catalog.settings, node, dataset)?))
}
