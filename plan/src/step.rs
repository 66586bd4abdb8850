//! The steps of a rule, as the plan stores them. Column patterns, functions and named steps are already resolved.
//!
//! This file has only their data. What each step does is in the compiler's `steps` module.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::types::{Column, Type};

/// The columns that `history` adds.
pub const VALID_FROM: &str = "valid_from";
pub const VALID_TO: &str = "valid_to";
pub const IS_CURRENT: &str = "is_current";
/// The column that `snapshot` adds.
pub const SNAPSHOT_DATE: &str = "snapshot_date";

/// Defines `Step`, and a conversion into it from the data of each variant.
macro_rules! steps {
    ($($variant:ident($data:ty),)*) => {
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[serde(tag = "step", rename_all = "snake_case")]
        pub enum Step { $($variant($data),)* }

        $(impl From<$data> for Step {
            fn from(data: $data) -> Step {
                Step::$variant(data)
            }
        })*
    };
}

steps! {
    From(FromStep),
    Sql(SqlStep),
    Trim(TrimStep),
    Rename(RenameStep),
    Select(SelectStep),
    Derive(DeriveStep),
    Filter(FilterStep),
    Cast(CastStep),
    Fill(FillStep),
    Timezone(TimezoneStep),
    Julian(JulianStep),
    Flatten(FlattenStep),
    Redact(RedactStep),
    Surrogate(SurrogateStep),
    Expect(ExpectStep),
    Reference(ReferenceStep),
    Keyed(Keyed),
    Pivot(PivotStep),
    Unpivot(UnpivotStep),
    Explode(ExplodeStep),
    Lookup(LookupStep),
    Snapshot(SnapshotStep),
    Python(PythonStep),
}

impl Step {
    /// The step `from INPUT`.
    pub fn from_input(input: String) -> Step {
        Step::From(FromStep { inputs: vec![input] })
    }

    /// Whether its rows are new ones, each of which may come from many of the rows that it gets.
    pub fn regroups(&self) -> bool {
        matches!(self, Step::Pivot(_) | Step::Python(_))
    }

    /// The name of an `expect` step.
    pub fn expectation(&self) -> Option<&str> {
        match self {
            Step::Expect(ExpectStep { name, .. }) | Step::Reference(ReferenceStep { name, .. }) => Some(name),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FromStep {
    pub inputs: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SqlStep {
    pub query: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TrimStep {
    pub columns: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RenameStep {
    /// From each old name to the new one.
    pub columns: BTreeMap<String, String>,
}

/// `select`, or `drop` turned into the columns that stay.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SelectStep {
    pub columns: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeriveStep {
    pub column: String,
    pub expression: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FilterStep {
    pub condition: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CastStep {
    pub column: String,
    pub to: Type,
    pub format: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FillStep {
    pub column: String,
    pub expression: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TimezoneStep {
    pub column: String,
    pub zone: String,
    pub to_local: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JulianStep {
    pub column: String,
    pub style: JulianStyle,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JulianStyle {
    Cyyddd,
    Yyddd,
    Yyyyddd,
    Jdn,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FlattenStep {
    pub columns: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RedactStep {
    pub column: String,
    pub with: Redaction,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Redaction {
    Null,
    Mask { last: u64 },
    Hash { secret: String },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SurrogateStep {
    pub column: String,
    pub from: Vec<String>,
}

/// `expect NAME: CONDITION else …`
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExpectStep {
    pub name: String,
    pub condition: String,
    pub otherwise: Otherwise,
}

/// `expect NAME: COLUMN references TABLE.TARGET else …`
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReferenceStep {
    pub name: String,
    pub column: String,
    pub table: String,
    pub target: String,
    pub otherwise: Otherwise,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Otherwise {
    Reject,
    Warn,
    Fail,
}

/// The reason that is stored with a row that fails the expectation called `name`.
pub fn unmet_expectation(name: &str) -> String {
    format!("the expectation `{name}` does not hold")
}

/// `dedupe`, `merge` or `history`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Keyed {
    pub kind: KeyedKind,
    /// For a plain `dedupe`, every column.
    pub by: Vec<String>,
    pub latest: Vec<String>,
    pub at: Option<String>,
    pub track: Vec<String>,
    pub delete_when: Option<String>,
    pub delete_missing: bool,
    pub allow_empty: bool,
    /// Whether all its rows come from streams, so that they can be applied batch by batch.
    pub by_batch: bool,
    /// For a `history` by batch: whether its streams have current rows. It then gets each row when it appears, and again
    /// when it is removed, with the time of that commit.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub by_commit: bool,
}

impl Keyed {
    pub fn keeps_history(&self) -> bool {
        self.kind == KeyedKind::History && !self.by_batch
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeyedKind {
    Dedupe,
    Merge,
    History,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PivotStep {
    pub aggregate: String,
    pub column: String,
    /// Each cell is an SQL literal and the name of its column.
    pub cells: Vec<(String, String)>,
    pub by: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnpivotStep {
    pub columns: Vec<String>,
    pub name: String,
    pub value: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExplodeStep {
    pub column: String,
    pub name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LookupStep {
    pub table: String,
    /// The table's column, and its name here.
    pub columns: Vec<(String, String)>,
    /// Our column, and the table's.
    pub on: Vec<(String, String)>,
    pub at: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PythonStep {
    /// The path of the file that has the function.
    pub script: String,
    /// By path, the text of the script and of the project's modules that it imports.
    pub files: BTreeMap<String, String>,
    /// Without docs and labels, so that those change no fingerprint.
    pub returns: Vec<Column>,
    /// The labels that `returns` declares for each column. Only the checker needs them.
    #[serde(skip)]
    pub labels: Vec<Vec<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SnapshotStep {
    pub by: SnapshotPeriod,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SnapshotPeriod {
    Day,
    Month,
}

impl SnapshotPeriod {
    /// The first day of the period that holds an instant, in days from 1970.
    pub fn start(self, microseconds: i64) -> i32 {
        use chrono::Datelike;
        let day = chrono::DateTime::from_timestamp_micros(microseconds).unwrap_or_default().date_naive();
        day.to_epoch_days() - if self == SnapshotPeriod::Month { day.day0().cast_signed() } else { 0 }
    }
}
