//! Converts the value of a cell to the kind and the text of a tree's node.

use calamine::{DataRef, ExcelDateTime};
use elt_plan::FileOptions;

use crate::connect::format::tree::ParsedKind;

/// The serial number of 9999-12-31, in the 1900 date system and in the 1904 date system.
pub(super) const LAST_DAY: f64 = 2_958_465.0;
pub(super) const LAST_DAY_FROM_1904: f64 = 2_957_003.0;

pub(super) fn value(cell: &DataRef, last_day: f64, options: &FileOptions) -> Option<(ParsedKind, String)> {
    Some(match cell {
        DataRef::Empty => return None,
        DataRef::Int(number) => (ParsedKind::Number, number.to_string()),
        DataRef::Float(number) => (ParsedKind::Number, number.to_string()),
        DataRef::Bool(flag) => (ParsedKind::Bool, flag.to_string()),
        DataRef::String(text) | DataRef::DurationIso(text) => (ParsedKind::Text, text.clone()),
        DataRef::SharedString(text) => (ParsedKind::Text, (*text).to_owned()),
        DataRef::DateTimeIso(text) => (ParsedKind::Time, text.clone()),
        DataRef::DateTime(time) => date_or_time(time, last_day),
        DataRef::Error(error) if options.notation.nulls.contains(&error.to_string()) => return None,
        DataRef::Error(error) => (ParsedKind::CellError, error.to_string()),
    })
}

/// A length of time in days, as in `30:00:00`. A sheet's precision is milliseconds.
pub(super) fn clock(days: f64) -> String {
    let sign = if days < 0.0 { "-" } else { "" };
    format!("{sign}{}", hours_to_seconds((days.abs() * 86_400e3).round() as u64))
}

fn hours_to_seconds(milliseconds: u64) -> String {
    let (seconds, fraction) = (milliseconds / 1_000, milliseconds % 1_000);
    let fraction = if fraction == 0 { String::new() } else { format!(".{fraction:03}") };
    format!("{:02}:{:02}:{:02}{fraction}", seconds / 3_600, seconds / 60 % 60, seconds % 60)
}

/// A time of day or a duration becomes text, since a duration fits no other type.
fn date_or_time(time: &ExcelDateTime, last_day: f64) -> (ParsedKind, String) {
    let days = time.as_f64();
    if time.is_duration() || (0.0..1.0).contains(&days) {
        return (ParsedKind::Text, clock(days));
    } else if !(1.0..last_day + 1.0).contains(&days) {
        return (
            ParsedKind::Invalid,
            format!("the date {days} is outside a sheet's years, 1900 to 9999; type it as text"),
        );
    }
    let (year, month, day, hour, minute, second, millisecond) = time.to_ymd_hms_milli();
    let date = format!("{year:04}-{month:02}-{day:02}");
    match ((u64::from(hour) * 60 + u64::from(minute)) * 60 + u64::from(second)) * 1_000 + u64::from(millisecond) {
        0 => (ParsedKind::Time, date),
        milliseconds => (ParsedKind::Time, format!("{date}T{}", hours_to_seconds(milliseconds))),
    }
}
