//! `date_trunc` in microseconds. DataFusion's goes through nanoseconds, and fails after 2262.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, TimestampMicrosecondArray};
use chrono::{Datelike, NaiveDate};
use datafusion_common::{Result, exec_datafusion_err};

use crate::text::MICROSECONDS_PER_DAY;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Period {
    Microseconds(i64),
    Week,
    Months(u32),
}

impl Period {
    pub(crate) const NAMED: &[(&str, Period)] = &[
        ("year", Period::Months(12)),
        ("quarter", Period::Months(3)),
        ("month", Period::Months(1)),
        ("week", Period::Week),
        ("day", Period::Microseconds(MICROSECONDS_PER_DAY)),
        ("hour", Period::Microseconds(3_600_000_000)),
        ("minute", Period::Microseconds(60_000_000)),
        ("second", Period::Microseconds(1_000_000)),
        ("millisecond", Period::Microseconds(1_000)),
        ("microsecond", Period::Microseconds(1)),
    ];

    pub(super) fn apply(self, array: &ArrayRef) -> Result<ArrayRef> {
        let times = super::microseconds(array)?;
        let starts: TimestampMicrosecondArray = times
            .try_unary(|time| self.start(time).ok_or_else(|| exec_datafusion_err!("a timestamp is out of range")))?;
        Ok(Arc::new(starts.with_data_type(times.data_type().clone())))
    }

    fn start(self, time: i64) -> Option<i64> {
        let day = time.div_euclid(MICROSECONDS_PER_DAY);
        let first_day = match self {
            Period::Microseconds(length) => return time.div_euclid(length).checked_mul(length),
            // Weeks start on Monday, and 1970 began on a Thursday.
            Period::Week => day - (day + 3).rem_euclid(7),
            Period::Months(months) => {
                let date = NaiveDate::from_epoch_days(i32::try_from(day).ok()?)?;
                NaiveDate::from_ymd_opt(date.year(), date.month0() / months * months + 1, 1)?.to_epoch_days().into()
            }
        };
        first_day.checked_mul(MICROSECONDS_PER_DAY)
    }
}
