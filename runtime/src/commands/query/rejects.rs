//! The table `elt.rejects`: the stored rejects of all rules, each row once for each rule that reads it.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::datasource::listing::PartitionedFile;
use elt_compiler::internal::{Goal, executable, lower_query};
use elt_io::base::{Error, Result};
use elt_io::lake::catalog::Catalog;
use elt_io::lake::rejects::schema;
use elt_io::lake::table::ParquetFiles;
use elt_plan::Tier;
use futures::{StreamExt, TryStreamExt, stream};

use crate::exec::engine::{QueryMode, QueryTables};
use crate::exec::operators::partition;
use crate::exec::workspace::Workspace;

/// A retry or a rebuild stores the same rejects again. This query hides a reject if a later attempt of its rule has
/// rejected the same row.
///
/// - A file's row is identified by its line or by its record, since a corrected file may have it on another line.
/// - A table's rows have no line, so a later attempt that read them again replaces them all.
/// - An attempt that started to read somewhere else has read a different row, even if it looks the same.
/// - Rejects of an earlier release have no rule and no start, and hide no others.
const LATEST: &str = "
    with stored as (select *, coalesce(file, '') as origin, coalesce(line, 0) as place from elt.stored)
    select instance_id, node, file, line, column_name, reason, record from stored as own
    where not exists (
        select 1 from (select distinct instance_id, rule, node, origin, place, read_from from stored where rule is not null) as later
        where later.node = own.node and later.origin = own.origin and later.place = own.place
            and later.instance_id > own.instance_id and coalesce(later.rule = own.rule, true)
            and coalesce(later.read_from in ('', own.read_from), true))
    and not exists (
        select 1 from (select distinct instance_id, rule, node, origin, record, read_from from stored where rule is not null) as later
        where later.node = own.node and later.origin = own.origin and later.record = own.record
            and later.instance_id > own.instance_id and coalesce(later.rule = own.rule, true)
            and coalesce(later.read_from in ('', own.read_from), true))";

pub(crate) async fn all_rejects(workspace: &Arc<Workspace>) -> Result<Arc<dyn TableProvider>> {
    let mut tables = QueryTables::default();
    tables.add("elt.stored", Arc::new(stored_rejects(&workspace.catalog).await?), &[]);
    let query = lower_query(LATEST, &workspace.scope(&tables)).map_err(Error::new)?;
    let query = Arc::new(executable(query, &workspace.pipeline, Goal::Show)?);
    let (schema, workspace) = (Arc::clone(query.plan().schema().inner()), Arc::clone(workspace));
    let start = move || {
        let (query, workspace) = (Arc::clone(&query), Arc::clone(&workspace));
        let rows = async move {
            Ok::<_, Error>(workspace.engine.rows(&query, QueryMode::for_size(0)).await?.map_err(Error::from))
        };
        stream::once(rows).try_flatten().boxed()
    };
    Ok(Arc::new(StreamingTable::try_new(Arc::clone(&schema), vec![partition(&schema, start)])?))
}

async fn stored_rejects(catalog: &Catalog) -> Result<ParquetFiles> {
    let (mut table, mut seen) = (ParquetFiles::new(schema()), HashSet::new());
    let zones = catalog.pipeline.zones.iter().filter(|(_, zone)| zone.tier != Tier::Raw);
    let mut folders = zones.map(|(name, _)| catalog.zone_rejects(name)).collect::<Result<Vec<_>>>()?;
    // The rejects of a branch's table take the place of production's.
    let mut replaced = Vec::new();
    for rule in catalog.pipeline.nodes.iter().filter(|node| node.rule().is_some()) {
        if catalog.is_in_branch(rule)? {
            let (zone, name) = rule.name_parts();
            replaced.push(format!("{}/", catalog.zone_rejects(zone)?.folder(name)?));
            folders.push(catalog.rejects_of(rule)?);
        }
    }
    for folder in folders {
        let is_replaced = |name: &str| replaced.iter().any(|start| format!("{folder}/{name}").starts_with(start));
        // Zones may share a folder.
        if seen.insert(folder.to_string()) {
            let mut listed = folder.tree(None).await?;
            listed.sort_by(|(left, _), (right, _)| left.cmp(right));
            let files = listed.into_iter().filter(|(name, _)| name.ends_with(".parquet") && !is_replaced(name));
            files.for_each(|(_, meta)| table.add(&folder.store, PartitionedFile::new_from_meta(meta)));
        }
    }
    Ok(table)
}
