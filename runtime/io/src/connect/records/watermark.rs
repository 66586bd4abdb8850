//! The watermark column of a stream. It converts between the column's values and marks, which are integers.

use arrow::array::{Array, ArrayRef, RecordBatch};
use elt_plan::{Column, Load, Node, Origin, Stream, Type};

use super::field::{field_index, find_field, names_of};
use crate::base::Result;
use crate::connect::database::Cell;
use crate::connect::format::fold_case;
use crate::lake::raw::{DAY, WatermarkValue};

#[derive(Clone, Debug)]
pub struct WatermarkColumn {
    pub column: Column,
}

impl WatermarkColumn {
    /// Returns `None` unless the stream has `load watermark`.
    pub fn of(node: &Node, stream: &Stream) -> Option<WatermarkColumn> {
        let Load::Watermark(watermark) = &stream.load else { return None };
        node.column(&watermark.column).map(|column| WatermarkColumn { column: column.clone() })
    }

    pub fn is_time(&self) -> bool {
        self.column.data_type.is_time()
    }

    /// Identifies the source's field, by its folded name or its position. Manifests store this.
    pub(crate) fn field_id(&self) -> String {
        match &self.column.from {
            Some(Origin::Name(name)) => fold_case(name),
            Some(Origin::Position(position)) => position.to_string(),
            Some(Origin::Characters { first, last }) => format!("{first}..{last}"),
            None => fold_case(&self.column.name),
        }
    }

    /// Names the way in which values become marks. Manifests store this, since marks of two interpretations cannot be
    /// compared.
    pub(crate) fn interpretation(&self) -> String {
        let kind = if self.is_time() { "time" } else { "integer" };
        self.column.format.as_ref().map_or(kind.to_owned(), |format| format!("{kind} {format}"))
    }

    /// Converts a `window` or a `lookback`. The plan has lengths of time in microseconds.
    pub fn length_in_marks(&self, planned: i64) -> i128 {
        i128::from(planned) * if self.is_time() { 1_000 } else { 1 }
    }

    /// The greatest value of the column's type that is not above the mark.
    pub(crate) fn floor(&self, mark: WatermarkValue) -> WatermarkValue {
        if self.column.data_type == Type::Date { WatermarkValue(mark.0 - mark.0.rem_euclid(DAY)) } else { mark }
    }

    /// Parses a value that a user has written, as in `start` or `--from`.
    pub fn parse(&self, text: &str) -> Option<WatermarkValue> {
        self.parse_cells(&[Cell::Text(text.into())], None).pop()?
    }

    /// Formats a mark for the ledger, or for a request to an API.
    pub fn show(&self, mark: WatermarkValue) -> String {
        match (&self.column.data_type, mark.time()) {
            // A date is rounded up, so that a half-open range of days that ends there still includes the time.
            (Type::Date, Some(_)) => WatermarkValue(mark.0 + DAY - 1).time().unwrap_or_default().date().to_string(),
            (Type::Timestamp, Some(time)) => format!("{time:?}"),
            (Type::Timestamptz, Some(time)) => format!("{time:?}Z"),
            _ => mark.0.to_string(),
        }
    }

    /// Returns the mark of each row. It is `None` for a null, and for a value that cannot be parsed.
    pub fn marks(&self, rows: &RecordBatch) -> Result<Vec<Option<WatermarkValue>>> {
        Ok(self.marks_of(rows.column(field_index(&self.column, names_of(rows))?)))
    }

    /// As `marks`, for a landed file, which may be older than the column. Returns `None` if the rows do not have it.
    pub(crate) fn marks_if_present(&self, rows: &RecordBatch) -> Option<Vec<Option<WatermarkValue>>> {
        Some(self.marks_of(rows.column(find_field(&self.column, names_of(rows))?)))
    }

    fn marks_of(&self, array: &ArrayRef) -> Vec<Option<WatermarkValue>> {
        let cells: Vec<Cell> = (0..array.len()).map(|row| Cell::at(array, row)).collect();
        let is_time = self.is_time();
        let direct = |cell: &Cell| match *cell {
            Cell::Null => Some(None),
            Cell::Integer(number) if !is_time => Some(Some(WatermarkValue(number.into()))),
            Cell::Date(days) if is_time => {
                Some(Some(WatermarkValue(i128::from(days) * DAY)).filter(|mark| mark.time().is_some()))
            }
            Cell::Time(time, _) if is_time => Some(Some(WatermarkValue::at(time)).filter(|mark| mark.time().is_some())),
            _ => None,
        };
        let direct: Option<Vec<_>> = cells.iter().map(direct).collect();
        direct.unwrap_or_else(|| self.parse_cells(&cells, self.column.format.clone()))
    }

    fn parse_cells(&self, cells: &[Cell], format: Option<String>) -> Vec<Option<WatermarkValue>> {
        let widest = if self.is_time() { Type::Timestamptz } else { Type::Int64 };
        let typed = Cell::read_as(cells, &Column { format, ..Column::new("", widest, true) });
        let mark = |(row, cell): (usize, &Cell)| match Cell::at(&typed, row) {
            Cell::Integer(number) => Some(WatermarkValue(number.into())),
            Cell::Time(time, _) => Some(WatermarkValue(WatermarkValue::at(time).0 + Cell::finer_digits(&cell.text()?))),
            _ => None,
        };
        cells.iter().enumerate().map(mark).collect()
    }
}
