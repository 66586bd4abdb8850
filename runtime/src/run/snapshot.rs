//! Finds the rows that a snapshot replaces: the copy that its period has already, and any later one.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Date32Array};
use arrow::datatypes::{DataType, Date32Type, Field, Schema};
use elt_compiler::internal::SNAPSHOT_DATE;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::table::{Bounds, DataFile, Files};
use crate::task::{Crew, Post, Task};

/// By the numbers of their files.
pub(super) async fn earlier_copy(
    crew: Crew<'_>,
    files: &[DataFile],
    period: Option<i32>,
    last: Option<i32>,
) -> Result<BTreeMap<usize, Vec<u32>>> {
    // Only a run that discards the future has a `last` period after its own.
    let days: ArrayRef = Arc::new(Date32Array::from_iter_values(
        period.into_iter().flat_map(|first| first..=last.unwrap_or(first).max(first)),
    ));
    let (mut numbers, mut searches) = (Vec::new(), Vec::new());
    for (number, file) in files.iter().enumerate() {
        let holds = Bounds::of(file, &field()).map(|bounds| bounds.may_hold(&days)).transpose()?;
        if holds.is_none_or(|holds| holds.count_set_bits() > 0) {
            numbers.push(number);
            searches.push(CopySearch { file: file.clone(), period });
        }
    }
    Ok(numbers.into_iter().zip(crew.ask(searches).await?).filter(|(_, rows)| !rows.is_empty()).collect())
}

fn field() -> Field {
    Field::new(SNAPSHOT_DATE, DataType::Date32, true)
}

#[derive(Serialize, Deserialize)]
pub(crate) struct CopySearch {
    file: DataFile,
    period: Option<i32>,
}

impl Task for CopySearch {
    type Reply = Vec<u32>;

    async fn perform(&self, post: &Post, found: &mut Vec<u32>) -> Result<()> {
        let files = Files { folder: post.workspace.home(post.node()?)?, files: vec![self.file.clone()] };
        let (schema, mut row) = (Arc::new(Schema::new(vec![field()])), 0..);
        let mut batches = post.workspace.stop.rows(files.read(0, &schema, &post.workspace.engine.plain_session()));
        while let Some(rows) = batches.try_next().await? {
            let days = rows.column(0).as_primitive::<Date32Type>().iter().zip(&mut row);
            found.extend(days.filter(|(day, _)| *day >= self.period).map(|(_, row)| row));
        }
        Ok(())
    }
}
