//! Reads the ledger for `status` and `query`. These never create it.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use elt_io::base::Result;
use elt_io::connect::database::Cell;
use elt_io::lake::catalog::Catalog;
use elt_plan::{Column, Type, arrow_schema};

use super::attempt::AbandonReason;
use super::store::{COLUMNS, LedgerStore, TEXT};

/// The error of each node whose last run failed. A ledger that is absent or cannot be read has none.
pub(crate) fn last_errors(catalog: &Catalog) -> HashMap<String, String> {
    read_last_errors(catalog).unwrap_or_else(|error| {
        let error = catalog.settings.scrub(&error.to_string());
        tracing::warn!(error, "cannot read the ledger, so earlier failures are not shown");
        HashMap::new()
    })
}

fn read_last_errors(catalog: &Catalog) -> Result<HashMap<String, String>> {
    use AbandonReason::{Overtaken, StartedEarly};
    let Some(mut store) = LedgerStore::open(catalog)? else { return Ok(HashMap::new()) };
    let query = "select node, error, id from {instances} as failed
        join (select node, run_id from {instances} where id in (
            select max(id) from {instances} where coalesce(error, '') <> ? group by node)) as last using (node, run_id)
        where status in ('failed', 'abandoned') and error not in (?, ?) and not exists (
            select 1 from {instances} where id > failed.id and node = failed.node and range_from is not distinct from failed.range_from
                and coalesce(error, '') <> ?)
        order by id desc";
    let reasons = [StartedEarly, StartedEarly, Overtaken, StartedEarly];
    let failures = store.run_sql(query, &reasons.map(|reason| Cell::Text(reason.stored_code().into())))?;
    // The table is absent until a run has found a node up to date.
    let checks = store.run_sql("select node, last_id from {up_to_date}", &[]).unwrap_or_default();
    let id = |text: &Option<String>| text.as_ref()?.parse::<i64>().ok();
    let checked: HashMap<_, _> = checks.iter().map(|row| (&row[0], id(&row[1]))).collect();
    let current = failures.iter().filter(|row| id(&row[2]) > checked.get(&row[0]).copied().flatten());
    Ok(current.filter_map(|row| row[0].clone().zip(row[1].clone())).collect())
}

/// The table `elt.instances`, which is empty where there is no ledger.
pub(crate) fn all_instances(catalog: &Catalog) -> Result<RecordBatch> {
    let names: Vec<&str> = COLUMNS.iter().map(|(name, _)| *name).collect();
    let query = format!("select {} from {{instances}} order by id", names.join(", "));
    let rows = LedgerStore::open(catalog)?.map_or(Ok(Vec::new()), |mut store| store.run_sql(&query, &[]))?;
    let array = |(index, (_, data_type)): (usize, &(&str, Type))| {
        let texts = rows.iter().map(|row| row[index].as_deref());
        let array: ArrayRef = match *data_type {
            TEXT => Arc::new(StringArray::from_iter(texts)),
            _ => Arc::new(Int64Array::from_iter(texts.map(|text| text?.parse().ok()))),
        };
        arrow::compute::cast(&array, &data_type.to_arrow())
    };
    let columns: Vec<Column> =
        COLUMNS.iter().map(|(name, data_type)| Column::new(*name, data_type.clone(), true)).collect();
    Ok(RecordBatch::try_new(
        arrow_schema(&columns, &[]),
        COLUMNS.iter().enumerate().map(array).collect::<Result<_, _>>()?,
    )?)
}
