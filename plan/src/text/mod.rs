//! Turns text into typed values, for every format and for `cast`. A value fits exactly or not at all.

mod error;
mod excerpt;
mod number;
mod path;
mod reader;
mod spans;
mod time;

pub use error::{Advice, ValueError};
pub use excerpt::{clipped, excerpt};
pub use number::is_shortened;
pub(crate) use path::xml_records;
pub use path::{PathError, PathStep, json_path, xml_path};
pub use reader::*;
pub use spans::{ValueSpan, copy_strings};
pub use time::check_time_format;
pub use time::{Century, DAYS, InvalidTimeFormat, MICROSECONDS_PER_DAY, parse_duration, parse_instant};
