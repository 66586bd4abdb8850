//! `generate_series` and `range` of dates and times. DataFusion's stop at the year 2262, and may lose the last value.
//! See `tests/cases/sql/lists.case`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListBuilder, TimestampMicrosecondBuilder};
use arrow::compute::cast;
use arrow::datatypes::{DataType, IntervalMonthDayNano, IntervalMonthDayNanoType};
use chrono::{DateTime, Months, TimeDelta};
use datafusion_common::{DataFusionError, Result, internal_err};
use elt_plan::{MICROSECONDS_PER_DAY, Type};

use super::interval::INTERVAL;
use super::times::microseconds;
use crate::row_error::row_error;

/// 800 MB of times, which is every second of three years.
const MAX_VALUES: usize = 100_000_000;

/// The operands are a start and an end of one type, and an interval.
pub(super) fn series(operands: &[ArrayRef], includes_end: bool) -> Result<ArrayRef> {
    let [starts, ends, steps] = operands else { return internal_err!("a series takes three operands") };
    let own = starts.data_type();
    let as_times = |times: &ArrayRef| match own {
        DataType::Date32 => cast(times, &Type::Timestamp.to_arrow()),
        _ => Ok(Arc::clone(times)),
    };
    let (starts, ends, steps) = (as_times(starts)?, as_times(ends)?, cast(steps, &INTERVAL)?);
    let mut lists = ListBuilder::new(TimestampMicrosecondBuilder::new().with_data_type(starts.data_type().clone()));
    let bounds = microseconds(&starts)?.iter().zip(microseconds(&ends)?);
    for ((start, end), step) in bounds.zip(steps.as_primitive::<IntervalMonthDayNanoType>()) {
        let (Some(start), Some(end), Some(step)) = (start, end, step) else {
            lists.append_null();
            continue;
        };
        for time in series_of_times((start, end), step, *own == DataType::Date32, includes_end)? {
            if lists.values().values_slice().len() == MAX_VALUES {
                return Err(too_long());
            }
            lists.values().append_value(time?);
        }
        lists.append(true);
    }
    Ok(cast(&lists.finish(), &DataType::new_list(own.clone(), true))?)
}

/// The times are in microseconds.
pub(crate) fn series_of_times(
    (start, end): (i64, i64),
    step: IntervalMonthDayNano,
    are_dates: bool,
    includes_end: bool,
) -> Result<impl Iterator<Item = Result<i64>>> {
    if are_dates && step.nanoseconds % (MICROSECONDS_PER_DAY * 1_000) != 0 {
        return Err(row_error("a series of dates steps by whole days; cast its start to timestamp"));
    }
    let direction = next(start, step).map_or(step.cmp(&IntervalMonthDayNano::ZERO), |second| second.cmp(&start));
    if direction.is_eq() {
        return Err(row_error("the step of a series cannot be zero"));
    }
    let is_within = move |time: &i64| end.cmp(time) == direction || includes_end && *time == end;
    let times = std::iter::successors(Some(start), move |time| next(*time, step)).take_while(is_within);
    // A step such as '1 month -30 days' may never reach the end.
    Ok(times.enumerate().map(|(index, time)| if index < MAX_VALUES { Ok(time) } else { Err(too_long()) }))
}

fn too_long() -> DataFusionError {
    row_error("a series has more than 100 million values; take longer steps")
}

/// As in PostgreSQL, each step starts from the last value: 31 January, 28 February, 28 March.
fn next(time: i64, step: IntervalMonthDayNano) -> Option<i64> {
    let (time, months) = (DateTime::from_timestamp_micros(time)?, Months::new(step.months.unsigned_abs()));
    let time = if step.months < 0 { time.checked_sub_months(months) } else { time.checked_add_months(months) }?;
    let rest = TimeDelta::days(step.days.into()) + TimeDelta::microseconds(step.nanoseconds / 1_000);
    Some(time.checked_add_signed(rest)?.timestamp_micros())
}
