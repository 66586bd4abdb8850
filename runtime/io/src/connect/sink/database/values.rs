//! Converts a column's values to the form that a server takes, and refuses those that it cannot store.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, LargeStringArray};

use super::columns::{ColumnMapping, is_array};
use super::error::{TargetError, ValueProblem};
use crate::base::{Result, Value, values};
use crate::connect::database::{Cell, Dialect};

pub(super) fn cells_to_send<'a>(
    mapping: &ColumnMapping,
    dialect: Dialect,
    array: &'a ArrayRef,
) -> Result<Vec<Cell<'a>>> {
    let cells: Vec<Cell> = if is_json(mapping, dialect) {
        let json = |value: Value| if value == Value::Null { Cell::Null } else { Cell::Text(value.to_json().into()) };
        values(array)?.into_iter().map(json).collect()
    } else {
        (0..array.len()).map(|row| for_dialect(dialect, Cell::at(array, row))).collect()
    };
    match has_refused_null(mapping, array)
        .then_some(ValueProblem::Null)
        .or_else(|| cells.iter().find_map(|cell| problem_with(mapping, dialect, cell)))
    {
        Some(problem) => Err(TargetError::InvalidValue { column: mapping.column.name.clone(), problem }.into()),
        None => Ok(cells),
    }
}

/// As `cells_to_send`, for PostgreSQL's `copy`, which takes all but JSON as it is.
pub(super) fn column_to_copy(mapping: &ColumnMapping, array: &ArrayRef) -> Result<ArrayRef> {
    let checked_cells = || cells_to_send(mapping, Dialect::Postgres, array);
    if is_json(mapping, Dialect::Postgres) {
        return Ok(Arc::new(LargeStringArray::from_iter(checked_cells()?.iter().map(Cell::text))));
    }
    // The bytes may also have some that belong to no value, so only the cells can tell for certain.
    let texts = array.as_list_opt::<i32>().map_or(array, |lists| lists.values()).as_string_opt::<i32>();
    if has_refused_null(mapping, array) || texts.is_some_and(|texts| memchr::memchr(0, texts.value_data()).is_some()) {
        checked_cells()?;
    }
    Ok(Arc::clone(array))
}

fn is_json(mapping: &ColumnMapping, dialect: Dialect) -> bool {
    mapping.column.data_type.is_nested() && !is_array(dialect, &mapping.column.data_type)
}

/// Instead of refusing a null, MySQL and SQLite may store the next number or the current time.
fn has_refused_null(mapping: &ColumnMapping, array: &ArrayRef) -> bool {
    let definition = mapping.existing.as_ref().and_then(|existing| existing.definition.as_ref());
    array.null_count() > 0 && definition.is_some_and(|definition| !definition.is_nullable)
}

fn problem_with(mapping: &ColumnMapping, dialect: Dialect, cell: &Cell) -> Option<ValueProblem> {
    let (float, length) = match cell {
        Cell::Float32(number) => (f64::from(*number), 0),
        Cell::Float64(number) => (*number, 0),
        // Fabric's `varchar` counts bytes.
        Cell::Text(text) if dialect == Dialect::SqlServer && mapping.sql_type.starts_with("varchar") => {
            (0.0, text.len())
        }
        Cell::Text(text) if mapping.max_length.is_some() && matches!(dialect, Dialect::SqlServer | Dialect::Oracle) => {
            (0.0, text.encode_utf16().count())
        }
        Cell::Text(text) if mapping.max_length.is_some() => (0.0, text.chars().count()),
        Cell::Bytes(bytes) => (0.0, bytes.len()),
        _ => (0.0, 0),
    };
    let is_jsonb = mapping.sql_type == "jsonb";
    Some(match (dialect, cell) {
        (Dialect::Postgres, Cell::Text(text))
            if text.contains('\0') || is_jsonb && text.replace("\\\\", "").contains("\\u0000") =>
        {
            ValueProblem::NulCharacter
        }
        (Dialect::Oracle, Cell::Text(text)) if text.is_empty() => ValueProblem::EmptyText,
        (Dialect::Sqlite, _) if float.is_nan() => ValueProblem::NotANumber,
        (Dialect::Mysql | Dialect::MariaDb | Dialect::SqlServer, _) if !float.is_finite() => ValueProblem::NotFinite,
        (Dialect::SqlServer, _) if is_outside_sql_server_range(cell) => ValueProblem::OutOfRange,
        _ => match mapping.max_length.filter(|&max_length| length > max_length as usize)? {
            max_length if mapping.is_key => ValueProblem::KeyTooLong { max_length },
            max_length => ValueProblem::TooLong { max_length, sql_type: mapping.sql_type.clone() },
        },
    })
}

fn is_outside_sql_server_range(cell: &Cell) -> bool {
    /// The years 1 to 9999, in days from 1970.
    const DAYS: std::ops::Range<i64> = -719_162..2_932_897;
    match *cell {
        Cell::Float32(number) => number.is_subnormal(),
        Cell::Float64(number) => number.is_subnormal(),
        Cell::Date(day) => !DAYS.contains(&day.into()),
        Cell::Time(time, _) => !DAYS.contains(&time.div_euclid(86_400_000_000)),
        _ => false,
    }
}

/// Sessions use UTC, so a timestamp is sent without a zone.
fn for_dialect(dialect: Dialect, cell: Cell) -> Cell {
    match (dialect, cell) {
        (_, Cell::Time(time, _)) => Cell::Time(time, false),
        (Dialect::Postgres, Cell::Bytes(bytes)) => Cell::Text(Cell::hex_text(&bytes).into()),
        (Dialect::Postgres, Cell::List(items)) => {
            let quoted = |item| {
                for_dialect(dialect, item).text().map_or("NULL".to_owned(), |text| {
                    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
                })
            };
            Cell::Text(format!("{{{}}}", items.into_iter().map(quoted).collect::<Vec<_>>().join(",")).into())
        }
        (Dialect::Postgres, cell) => cell,
        (_, Cell::Bool(flag)) => Cell::Integer(flag.into()),
        // These two have only 64-bit floats. Converting through text keeps 0.1 from becoming 0.10000000149.
        (Dialect::Sqlite | Dialect::Snowflake, Cell::Float32(number)) => {
            Cell::Float64(number.to_string().parse().unwrap_or(number.into()))
        }
        (_, cell) => cell,
    }
}
