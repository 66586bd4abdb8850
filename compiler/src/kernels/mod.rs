//! Our own SQL functions. Each is a pure Arrow kernel, and most replace a DataFusion function that would lose
//! something. The comment on such a kernel names the upstream report, or the test that must pass without it before it
//! can be removed.

mod adapter;
mod aggregates;
mod arithmetic;
mod calendar;
mod captures;
mod chain;
mod convert;
mod decimal;
mod interval;
mod json;
mod julian;
mod kernel;
mod length;
mod quantified;
mod redact;
mod replacement;
mod round;
mod scaling;
mod series;
mod split;
mod strptime;
mod surrogate;
mod times;
mod trim;
mod truncate;
mod zone;

pub(crate) use adapter::Adapter;
pub(crate) use aggregates::{Choice, ExactAggregate, incremental, interpolation, nth_present};
pub(crate) use arithmetic::Arithmetic;
pub(crate) use chain::{MAX_NESTED_CALLS, arithmetic_call};
pub(crate) use convert::Convert;
pub(crate) use decimal::{Decimal, MAX_DIGITS};
pub(crate) use interval::IntervalField;
pub(crate) use json::{JsonFunction, JsonOutput, JsonPath};
pub(crate) use kernel::Kernel;
pub(crate) use quantified::Quantified;
pub(crate) use redact::HashKey;
pub(crate) use series::series_of_times;
pub(crate) use strptime::Strptime;
pub(crate) use trim::TrimSide;
pub(crate) use truncate::Period;
pub(crate) use zone::time_zone;
