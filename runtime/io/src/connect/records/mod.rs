//! Reads the records that a feed delivers. Both `source` and `landing` need this, so it is below them.

mod buckets;
mod field;
mod reply;
mod watermark;

pub(super) use buckets::{Buckets, CHECKSUM_MODULUS, ends_in_units};
pub(super) use field::{field_index, find_field, names_of};
pub(super) use reply::{EACH_COLUMN, MAX_BYTES_IN_MEMORY, REJECT_COLUMN, file_records, reply_records};
pub use watermark::WatermarkColumn;
