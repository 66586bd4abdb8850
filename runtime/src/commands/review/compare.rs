//! Finds the rows in which two builds of a table differ.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::datasource::provider_as_source;
use datafusion::functions_aggregate::expr_fn::sum;
use datafusion::logical_expr::{LogicalPlanBuilder, cast, ident, lit};
use elt_compiler::Diff;
use elt_compiler::internal::{Goal, executable};
use elt_io::base::{Cause, Error, Result, Value, rows_of};
use elt_io::lake::catalog::Catalog;
use elt_plan::{Column, Node, Type};
use futures::TryStreamExt;
use serde::Serialize;

use crate::exec::engine::{BatchSizing, Engine, QueryMode};
use crate::exec::read::TableInput;

/// For each of added, removed and changed rows.
const MAX_SAMPLES: usize = 5;
/// The column for the number of copies of a row now, minus the number at the base.
const COUNT_CHANGE: &str = "elt count change";

#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct RowDiff {
    /// The columns that both builds have, in types that can be compared.
    pub columns: Vec<String>,
    /// If it is empty, a changed row counts as one removed and one added.
    pub key: Vec<String>,
    pub added: u64,
    pub removed: u64,
    pub changed: u64,
    pub unchanged: u64,
    /// For each column, the number of changed rows that differ in it.
    pub changed_columns: BTreeMap<String, u64>,
    /// A labelled column shows as `***`.
    pub samples: Vec<Sample>,
}

/// A row's values, by the diff's `columns`. An added row has no `before`, and a removed one no `after`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Sample {
    pub before: Option<Vec<Value>>,
    pub after: Option<Vec<Value>>,
}

#[derive(Debug, thiserror::Error)]
enum CompareError {
    #[error("the two builds have no column to compare")]
    NoSharedColumn,
}

impl Cause for CompareError {}

pub(super) async fn compare(
    name: &str,
    (base, head): (&Catalog, &Catalog),
    engine: &Engine,
    is_hidden: impl Fn(&str) -> bool,
    notes: &mut Vec<String>,
) -> Result<RowDiff> {
    let (old, new) = (base.node(name).ok().filter(|node| node.rule().is_some()), head.node(name)?);
    let mut shared: Vec<(&Column, DataType)> = Vec::new();
    for column in &new.columns {
        let Some(earlier) = old.map_or(Some(column), |old| old.column(&column.name)) else { continue };
        match common_type(&earlier.data_type, &column.data_type) {
            Some(common) => shared.push((column, common)),
            None => {
                notes.push(format!("{} is left out, since its two types cannot be compared", Diff::code(&column.name)))
            }
        }
    }
    if shared.is_empty() {
        return Err(CompareError::NoSharedColumn.into());
    }
    let columns: Vec<String> = shared.iter().map(|(column, _)| column.name.clone()).collect();
    let is_sortable = |name: &&String| new.column(name).is_some_and(|column| !column.data_type.is_nested());
    let keys = new.proved_keys().chain(old.into_iter().flat_map(Node::proved_keys));
    let key = keys.into_iter().find(|key| {
        key.iter().all(|part| columns.contains(part) && is_sortable(&part))
            && new.is_unique_by(key)
            && old.is_none_or(|old| old.is_unique_by(key))
    });

    let (mut both, mut rows_after, mut size) = (None, 0, 0);
    for (catalog, node, sign) in old.map(|old| (base, old, -1_i64)).into_iter().chain([(head, new, 1)]) {
        let table = TableInput::open(catalog, node).await?;
        size += table.size(0);
        rows_after = table.rows(0);
        let values =
            shared.iter().map(|(column, common)| cast(ident(&column.name), common.clone()).alias(&column.name));
        let rows = LogicalPlanBuilder::scan("side", provider_as_source(Arc::new(table.stored()?)), None)?
            .project(values.chain([lit(sign).alias(COUNT_CHANGE)]))?;
        both = Some(match both {
            Some(earlier) => LogicalPlanBuilder::union(earlier, rows.build()?)?,
            None => rows,
        });
    }
    let order = key.unwrap_or(&columns).iter().filter(is_sortable).map(ident).chain([ident(COUNT_CHANGE)]);
    let differing = both
        .ok_or_else(|| Error::bug("a comparison has no table"))?
        .aggregate(columns.iter().map(ident), [sum(ident(COUNT_CHANGE)).alias(COUNT_CHANGE)])?
        .filter(ident(COUNT_CHANGE).not_eq(lit(0_i64)))?
        .sort(order.map(|value| value.sort(true, true)))?
        .build()?;

    let hidden: Vec<bool> = columns.iter().map(|name| is_hidden(name)).collect();
    let query = executable(differing, &head.pipeline, Goal::Store)?;
    let diff = BatchSizing::retrying(|| async {
        let mut builder = RowDiffBuilder {
            hidden: hidden.clone(),
            key: key.map(|key| key.iter().filter_map(|part| columns.iter().position(|name| name == part)).collect()),
            pending: None,
            diff: RowDiff { key: key.unwrap_or_default().to_vec(), columns: columns.clone(), ..RowDiff::default() },
        };
        let mut batches = engine.rows(&query, QueryMode::for_size(size)).await?;
        while let Some(rows) = batches.try_next().await? {
            for mut row in rows_of(&rows)? {
                let count_change = row.pop().and_then(|count_change| count_change.to_json().parse().ok());
                builder.add(row, count_change.ok_or_else(|| Error::bug("a compared row has no count"))?);
            }
        }
        builder.flush();
        Ok(builder.diff)
    })
    .await?;
    Ok(RowDiff { unchanged: rows_after.saturating_sub(diff.added + diff.changed), ..diff })
}

/// A type in which the old and new values of a column can be compared. No cast to it can fail, so no error can quote a
/// value.
fn common_type(old: &Type, new: &Type) -> Option<DataType> {
    const MAX_DIGITS: u8 = 38;
    let (one, other) = (old.to_arrow(), new.to_arrow());
    let digits = |data_type: &Type| match data_type {
        Type::Decimal(precision, scale) => Some((precision - scale, *scale)),
        _ => data_type.to_arrow().is_integer().then_some((19, 0)),
    };
    if one == other {
        return Some(other);
    }
    if [old, new].iter().any(|side| side.is_nested() || **side == Type::Binary) {
        return None;
    }
    Some(match digits(old).zip(digits(new)) {
        Some(((old_whole, old_scale), (new_whole, new_scale))) => {
            let scale = old_scale.max(new_scale);
            match old_whole.max(new_whole) + scale {
                precision @ ..=MAX_DIGITS => DataType::Decimal128(precision, scale.cast_signed()),
                precision => DataType::Decimal256(precision, scale.cast_signed()),
            }
        }
        None if one.is_numeric() && other.is_numeric() => DataType::Float64,
        None => DataType::Utf8,
    })
}

struct RowDiffBuilder {
    hidden: Vec<bool>,
    key: Option<Vec<usize>>,
    /// A row that only the base has. If the next row has the same key, the two are one changed row.
    pending: Option<Vec<Value>>,
    diff: RowDiff,
}

impl RowDiffBuilder {
    /// `count_change` is the number of copies of the row now, minus the number at the base. Rows must come sorted by
    /// key.
    fn add(&mut self, row: Vec<Value>, count_change: i64) {
        let has_its_key = |earlier: &mut Vec<Value>| self.key.iter().flatten().all(|&part| earlier[part] == row[part]);
        if let Some(earlier) = self.pending.take_if(|earlier| count_change > 0 && has_its_key(earlier)) {
            for (name, _) in self.diff.columns.iter().zip(earlier.iter().zip(&row)).filter(|(_, (old, new))| old != new)
            {
                *self.diff.changed_columns.entry(name.clone()).or_default() += 1;
            }
            self.diff.changed += 1;
            return self.sample(Some(earlier), Some(row));
        }
        self.flush();
        if count_change > 0 {
            self.diff.added += count_change.unsigned_abs();
            self.sample(None, Some(row));
        } else if self.key.is_some() {
            self.pending = Some(row);
        } else {
            self.diff.removed += count_change.unsigned_abs();
            self.sample(Some(row), None);
        }
    }

    fn flush(&mut self) {
        if let Some(row) = self.pending.take() {
            self.diff.removed += 1;
            self.sample(Some(row), None);
        }
    }

    fn sample(&mut self, before: Option<Vec<Value>>, after: Option<Vec<Value>>) {
        let is_alike =
            |sample: &&Sample| (sample.before.is_some(), sample.after.is_some()) == (before.is_some(), after.is_some());
        if self.diff.samples.iter().filter(is_alike).count() < MAX_SAMPLES {
            let hide = |row: Vec<Value>| {
                row.into_iter()
                    .zip(&self.hidden)
                    .map(|(value, &hidden)| if hidden { Value::withheld() } else { value })
                    .collect()
            };
            self.diff.samples.push(Sample { before: before.map(hide), after: after.map(hide) });
        }
    }
}
