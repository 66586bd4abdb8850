//! Instants to local times and back, for any year and across daylight-saving changes.

use std::sync::Arc;

use arrow::array::{ArrayRef, TimestampMicrosecondArray};
use chrono::{DateTime, FixedOffset, NaiveDateTime, Offset, TimeDelta, TimeZone as _};
use chrono_tz::Tz;
use datafusion_common::{Result, exec_datafusion_err};

use crate::diagnostic::{Code, Problem};
use crate::types::Type;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum TimeZone {
    Named(Tz),
    Fixed(FixedOffset),
}

impl TimeZone {
    pub(crate) fn new(name: &str) -> Result<TimeZone, Problem> {
        let zone = name.parse().map(TimeZone::Named).ok().or_else(|| name.parse().map(TimeZone::Fixed).ok());
        zone.ok_or_else(|| {
            Problem::unknown(
                Code::UnknownName,
                Default::default(),
                "time zone",
                name,
                &chrono_tz::TZ_VARIANTS.map(Tz::name),
            )
        })
    }

    pub(super) fn to_local(self, instants: &ArrayRef) -> Result<ArrayRef> {
        shift(instants, Type::Timestamp, |instant| instant.checked_add_offset(self.offset_at(instant)))
    }

    /// A repeated hour is its first occurrence, and a skipped one moves forward by the gap.
    pub(super) fn to_instant(self, local_times: &ArrayRef) -> Result<ArrayRef> {
        shift(local_times, Type::Timestamptz, |local| {
            let offset = match self {
                TimeZone::Fixed(offset) => offset,
                TimeZone::Named(zone) => match zone.offset_from_local_datetime(&local).earliest() {
                    Some(offset) => offset.fix(),
                    None => self.offset_at(local.checked_sub_signed(TimeDelta::days(1))?),
                },
            };
            local.checked_sub_offset(offset)
        })
    }

    fn offset_at(self, instant: NaiveDateTime) -> FixedOffset {
        match self {
            TimeZone::Named(zone) => zone.offset_from_utc_datetime(&instant).fix(),
            TimeZone::Fixed(offset) => offset,
        }
    }
}

fn shift(array: &ArrayRef, to: Type, change: impl Fn(NaiveDateTime) -> Option<NaiveDateTime>) -> Result<ArrayRef> {
    let shifted: TimestampMicrosecondArray = super::microseconds(array)?.try_unary(|time| {
        let changed = DateTime::from_timestamp_micros(time).and_then(|time| change(time.naive_utc()));
        changed
            .map(|time| time.and_utc().timestamp_micros())
            .ok_or_else(|| exec_datafusion_err!("a timestamp is out of range"))
    })?;
    Ok(Arc::new(shifted.with_data_type(to.to_arrow())))
}
