//! Formats the decimals that Hive and Avro store with a scale for each value.

/// Far more than Hive ever wrote. It stops a damaged scale from filling the memory with zeros.
const MAX_SCALE: u64 = 1_000;

/// The text of `unscaled` divided by ten to the power `scale`: `12.34` for 1234 and 2. `None` if the scale is out of
/// range.
pub(super) fn decimal_text(unscaled: impl ToString, scale: i64) -> Option<String> {
    if scale.unsigned_abs() > MAX_SCALE {
        return None;
    }
    let places = scale.unsigned_abs() as usize;
    let unscaled = unscaled.to_string();
    let (sign, digits) = unscaled.split_at(usize::from(unscaled.starts_with('-')));
    if scale <= 0 {
        return Some(format!("{sign}{digits}{}", "0".repeat(if digits == "0" { 0 } else { places })));
    }
    let digits = format!("{digits:0>width$}", width = places + 1);
    let (whole, fraction) = digits.split_at(digits.len() - places);
    Some(format!("{sign}{whole}.{fraction}"))
}
