//! Dates and times from text. Without a format, a spelling is read only if it can mean just one day.

use chrono::format::{Item, Parsed, StrftimeItems};
use chrono::{Month, NaiveDate, NaiveTime, Timelike, Weekday};

use super::{Misfit, number};

pub const MICROSECONDS_PER_DAY: i64 = 86_400_000_000;

/// The years 1 to 9999, as days from 1970.
pub const DAYS: std::ops::RangeInclusive<i64> = -719_162..=2_932_896;

#[derive(Debug)]
pub(super) enum TimeFormat {
    Free,
    /// With the number of digits from its unit down to microseconds.
    Epoch(u8),
    Pattern(Vec<Item<'static>>),
}

/// What the text shows: microseconds on the clock, and the clock's offset in seconds if it states one.
struct Reading {
    clock: i64,
    offset: Option<i32>,
}

enum Unread {
    Unknown,
    Ambiguous,
    OtherFormat,
}

pub(crate) fn check_time_format(format: &str) -> Result<String, String> {
    let is_valid = matches!(format, "epoch_s" | "epoch_ms")
        || format.contains('%') && !format.contains("%Z") && pattern(format).is_some();
    let expected =
        "is a strftime pattern such as '%d/%m/%Y', or 'epoch_s' or 'epoch_ms'; for a zone it takes %z, not %Z";
    if is_valid { Ok(format.to_owned()) } else { Err(expected.to_owned()) }
}

fn pattern(format: &str) -> Option<Vec<Item<'static>>> {
    // To everyone but chrono, `.%f` is a fraction and `%z` takes a `Z`.
    StrftimeItems::new(&format.replace(".%f", "%.f").replace("%z", "%#z")).parse_to_owned().ok()
}

impl TimeFormat {
    pub(super) fn new(format: Option<&str>) -> TimeFormat {
        match format {
            None => TimeFormat::Free,
            Some("epoch_s") => TimeFormat::Epoch(6),
            Some("epoch_ms") => TimeFormat::Epoch(3),
            Some(format) => TimeFormat::Pattern(pattern(format).unwrap_or_default()),
        }
    }

    /// Days from 1970.
    #[inline]
    pub(super) fn date(&self, text: &str) -> Result<i32, Misfit> {
        if let (TimeFormat::Free, Some(day)) = (self, iso_date(text.as_bytes())) {
            return Ok(day.to_epoch_days());
        }
        let Reading { clock, .. } = self.read(text).map_err(|unread| match unread {
            Unread::Unknown => "it is not a known spelling of a real day; set `date_format`",
            Unread::Ambiguous => "its day and month could be either way round; set `date_format`",
            Unread::OtherFormat => "it does not match the stated format",
        })?;
        if clock % MICROSECONDS_PER_DAY == 0 {
            Ok((clock / MICROSECONDS_PER_DAY) as i32)
        } else {
            Err("it has a time of day")
        }
    }

    /// Microseconds from 1970.
    pub(super) fn time(&self, text: &str, instant: bool) -> Result<i64, Misfit> {
        let reading = self.read(text).map_err(|unread| match unread {
            Unread::Unknown => "it is not a known spelling of a real time; set `timestamp_format`",
            Unread::Ambiguous => "its day and month could be either way round; set `timestamp_format`",
            Unread::OtherFormat => "it does not match the stated format",
        })?;
        match reading.offset {
            Some(_) if !instant => Err("it has a time zone, which only timestamptz keeps"),
            offset => Ok(reading.clock - i64::from(offset.unwrap_or(0)) * 1_000_000),
        }
    }

    fn read(&self, text: &str) -> Result<Reading, Unread> {
        let reading = match self {
            TimeFormat::Free => free(text)?,
            TimeFormat::Epoch(digits) => {
                let clock = number::exact(text, *digits).and_then(|(value, _)| i64::try_from(value).ok());
                Reading { clock: clock.ok_or(Unread::OtherFormat)?, offset: None }
            }
            TimeFormat::Pattern(items) => by_pattern(text, items).ok_or(Unread::OtherFormat)?,
        };
        if DAYS.contains(&reading.clock.div_euclid(MICROSECONDS_PER_DAY)) { Ok(reading) } else { Err(Unread::Unknown) }
    }
}

fn clock(day: NaiveDate, time: NaiveTime) -> i64 {
    day.and_time(time).and_utc().timestamp_micros()
}

fn by_pattern(text: &str, items: &[Item]) -> Option<Reading> {
    let mut parsed = Parsed::new();
    chrono::format::parse(&mut parsed, text, items.iter()).ok()?;
    if let Some(seconds) = parsed.timestamp() {
        return Some(Reading {
            clock: seconds.checked_mul(1_000_000)?.checked_add(i64::from(parsed.nanosecond().unwrap_or(0) / 1_000))?,
            offset: None,
        });
    }
    // `%Y` would take `24` for the year 24.
    if parsed.year().is_some_and(|year| year < 1000 && !text.contains(&format!("{year:04}"))) {
        return None;
    }
    // What the pattern leaves out is the start of the period. A setter refuses to change a value.
    if parsed.to_naive_date().is_err() {
        let _ = (parsed.set_month(1), parsed.set_day(1));
    }
    if parsed.hour_mod_12().is_none() {
        let _ = parsed.set_hour(0);
    }
    let _ = parsed.set_minute(0);
    let time = parsed.to_naive_time().ok().filter(|time| time.nanosecond() < 1_000_000_000)?;
    Some(Reading { clock: clock(parsed.to_naive_date().ok()?, time), offset: parsed.offset() })
}

#[inline]
fn digits(bytes: &[u8]) -> Option<u32> {
    if bytes.is_empty() || bytes.len() > 8 {
        return None;
    }
    bytes.iter().try_fold(0, |value, byte| byte.is_ascii_digit().then(|| value * 10 + u32::from(byte - b'0')))
}

#[inline]
fn iso_date(bytes: &[u8]) -> Option<NaiveDate> {
    let [_, _, _, _, b'-', _, _, b'-', _, _] = bytes else { return None };
    day(digits(&bytes[..4])?, digits(&bytes[5..7])?, digits(&bytes[8..])?)
}

#[inline]
fn day(year: u32, month: u32, day: u32) -> Option<NaiveDate> {
    NaiveDate::from_ymd_opt(year.cast_signed(), month, day).filter(|_| year > 0)
}

fn free(text: &str) -> Result<Reading, Unread> {
    let Some(colon) = text.find(':') else {
        return Ok(Reading { clock: clock(free_date(text)?, NaiveTime::MIN), offset: None });
    };
    let before_hour = text[..colon].trim_end_matches(|character: char| character.is_ascii_digit());
    let (time, offset) = free_time(&text[before_hour.len()..]).ok_or(Unread::Unknown)?;
    let date = free_date(before_hour.strip_suffix(['T', 't', ' ']).ok_or(Unread::Unknown)?)?;
    Ok(Reading { clock: clock(date, time), offset })
}

fn free_date(text: &str) -> Result<NaiveDate, Unread> {
    if let Some(day) = iso_date(text.as_bytes()) {
        return Ok(day);
    }
    let (mut numbers, mut month) = (Vec::new(), None);
    for part in text.split([' ', '-', '/', '.', ',']).filter(|part| !part.is_empty()) {
        let plain = ["st", "nd", "rd", "th"].iter().find_map(|suffix| part.strip_suffix(suffix)).unwrap_or(part);
        match (digits(plain.as_bytes()), part.parse::<Month>()) {
            (Some(number), _) => numbers.push((number, plain.len())),
            (None, Ok(name)) if month.is_none() => month = Some(name.number_from_month()),
            _ if part.parse::<Weekday>().is_ok() => {}
            _ => return Err(Unread::Unknown),
        }
    }
    let either = |first: Option<NaiveDate>, second: Option<NaiveDate>| match (first, second) {
        (Some(first), Some(second)) if first != second => Err(Unread::Ambiguous),
        _ => first.or(second).ok_or(Unread::Unknown),
    };
    match (month, numbers.as_slice()) {
        (None, &[(all, 8)]) => {
            either(day(all / 10_000, all / 100 % 100, all % 100).filter(|_| all >= 10_000_000), None)
        }
        (None, &[(year, 4), (month, ..=2), (date, ..=2)])
        | (Some(month), &[(year, 4), (date, ..=2)] | &[(date, ..=2), (year, 4)]) => {
            either(day(year, month, date), None)
        }
        (None, &[(first, ..=2), (second, ..=2), (year, 4)]) => {
            either(day(year, first, second), day(year, second, first))
        }
        _ => Err(Unread::Unknown),
    }
}

/// `H:MM[:SS[.fraction]]`, then `AM` or `PM`, then a zone.
fn free_time(text: &str) -> Option<(NaiveTime, Option<i32>)> {
    let end = text.find(|character: char| !matches!(character, '0'..='9' | ':' | '.' | ',')).unwrap_or(text.len());
    let (whole, fraction) = text[..end].split_once(['.', ',']).unwrap_or((&text[..end], "0"));
    let mut parts = whole.split(':').map(|part| digits(part.as_bytes()).filter(|_| part.len() <= 2));
    let (mut hour, minute) = (parts.next()??, parts.next()??);
    let second = parts.next().or((whole.len() == end).then_some(Some(0)))??;
    if parts.next().is_some() || !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    // Digits finer than a microsecond are cut.
    let kept = &fraction.as_bytes()[..fraction.len().min(6)];
    let microsecond = digits(kept)? * 10_u32.pow(6 - kept.len() as u32);
    let mut rest = text[end..].trim_start();
    let starts = |word: &str| rest.get(..2).is_some_and(|start| start.eq_ignore_ascii_case(word));
    if starts("am") || starts("pm") {
        hour = (1..=12).contains(&hour).then_some(hour % 12)? + if starts("pm") { 12 } else { 0 };
        rest = rest[2..].trim_start();
    }
    let time = NaiveTime::from_hms_micro_opt(hour, minute, second, microsecond)?;
    Some((time, if rest.is_empty() { None } else { Some(offset(rest)?) }))
}

fn offset(zone: &str) -> Option<i32> {
    let zone = ["Z", "z", "UTC", "GMT"].iter().find_map(|utc| zone.strip_prefix(utc)).unwrap_or(zone);
    let (sign, rest) = match zone.as_bytes() {
        [] => return Some(0),
        [b'+', rest @ ..] => (1, rest),
        [b'-', rest @ ..] => (-1, rest),
        _ => return None,
    };
    let (hours, minutes) = match rest {
        [_] | [_, _] => (digits(rest)?, 0),
        [_, _, _, _] | [_, _, b':', _, _] => (digits(&rest[..2])?, digits(&rest[rest.len() - 2..])?),
        _ => return None,
    };
    (hours < 24 && minutes < 60).then_some(sign * (hours * 3600 + minutes * 60).cast_signed())
}
