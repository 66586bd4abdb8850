//! Finds the files that a table was published to under other paths, as when a path has a param for the day.

use elt_plan::{Node, Publish, SinkKind, export_path};

use super::files::{FORMAT_VERSION, Receipt, receipt_name};
use crate::base::Result;
use crate::lake::catalog::Catalog;
use crate::lake::table::{InputPosition, Table};

/// The files that still exist and have other rows than the table. Each is its path, if that is known, and its receipt's.
pub async fn earlier_files(catalog: &Catalog, table: &Node) -> Result<Vec<(Option<String>, String)>> {
    let name = |publish: &Publish| {
        let (path, _) = catalog.settings.parse("the path", &publish.target, export_path).ok()?;
        (publish.rule == table.name).then(|| receipt_name(&publish.sink, &path))
    };
    let current = Vec::from_iter(catalog.pipeline.nodes.iter().filter_map(Node::publish).filter_map(name));
    let (receipts, mut found) = (catalog.receipts_of(table)?, Vec::new());
    let mut names = receipts.tree(None).await?;
    names.retain(|(name, _)| !current.contains(name));
    if names.is_empty() {
        return Ok(found);
    }
    let position = Table::open(catalog, table).await?.current.map(|current| current.position());
    for (name, _) in names {
        let file = receipts.file(&name)?;
        let receipt = file.read_derived::<Receipt>(FORMAT_VERSION).await?;
        if let (Some(receipt), Some(InputPosition::Table { rows, .. })) = (&receipt, &position)
            && receipt.table.rows == *rows
        {
            continue;
        }
        let target = receipt.and_then(|receipt| receipt.target).and_then(|(sink, path)| {
            let SinkKind::Files(place) = &catalog.pipeline.sinks.get(&sink)?.kind else { return None };
            catalog.stores.open(&format!("the sink `{sink}`"), place).ok()?.file(&path).ok()
        });
        match target {
            Some(target) if !target.exists().await? => {}
            target => found.push((target.map(|target| target.to_string()), file.to_string())),
        }
    }
    Ok(found)
}
