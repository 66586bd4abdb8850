//! Instants to local times and back, for any year and across daylight-saving changes.

use std::sync::Arc;

use arrow::array::{ArrayRef, TimestampMicrosecondArray};
use chrono::{DateTime, Datelike, FixedOffset, NaiveDateTime, Offset, TimeDelta, TimeZone as _};
use chrono_tz::Tz;
use datafusion_common::Result;

use crate::diagnostic::{Code, Problem};
use crate::row_error::row_error;
use crate::text::{DAYS, MICROSECONDS_PER_DAY};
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
        shift(local_times, Type::Timestamptz, |local| self.instant_at(local))
    }

    pub(crate) fn instant_at(self, local: NaiveDateTime) -> Option<NaiveDateTime> {
        let offset = match self {
            TimeZone::Fixed(offset) => offset,
            TimeZone::Named(zone) => match zone.offset_from_local_datetime(&within_tables(local)).earliest() {
                Some(offset) => offset.fix(),
                None => self.offset_at(local.checked_sub_signed(TimeDelta::days(1))?),
            },
        };
        local.checked_sub_offset(offset)
    }

    pub(crate) fn offset_at(self, instant: NaiveDateTime) -> FixedOffset {
        match self {
            TimeZone::Named(zone) => zone.offset_from_utc_datetime(&within_tables(instant)).fix(),
            TimeZone::Fixed(offset) => offset,
        }
    }
}

/// The zone tables end with 2099. A later time follows the rules of a year that has the same calendar.
fn within_tables(time: NaiveDateTime) -> NaiveDateTime {
    let is_alike = |other: &NaiveDateTime| other.weekday() == time.weekday() && other.ordinal() == time.ordinal();
    let mut earlier = (2072..2100).filter(|_| time.year() >= 2100).filter_map(|year| time.with_year(year));
    earlier.find(is_alike).unwrap_or(time)
}

/// The rows whose shifted times no table can hold.
pub(super) fn misfits(shifted: &ArrayRef) -> Result<Vec<(usize, String)>> {
    let is_beyond = |time: i64| !DAYS.contains(&time.div_euclid(MICROSECONDS_PER_DAY));
    let rows = super::microseconds(shifted)?.iter().enumerate().filter(|(_, time)| time.is_some_and(is_beyond));
    let reason = "the shifted time is outside the years 1 to 9999; `nullif` can take out a stand-in for \"never\"";
    Ok(rows.map(|(row, _)| (row, reason.to_owned())).collect())
}

fn shift(array: &ArrayRef, to: Type, change: impl Fn(NaiveDateTime) -> Option<NaiveDateTime>) -> Result<ArrayRef> {
    let shifted: TimestampMicrosecondArray = super::microseconds(array)?.try_unary(|time| {
        let changed = DateTime::from_timestamp_micros(time).and_then(|time| change(time.naive_utc()));
        changed.map(|time| time.and_utc().timestamp_micros()).ok_or_else(|| row_error("a timestamp is out of range"))
    })?;
    Ok(Arc::new(shifted.with_data_type(to.to_arrow())))
}
