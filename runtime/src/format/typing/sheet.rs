//! A sheet's numbers. They are stored as binary floats, of which a spreadsheet keeps and shows 15 digits.

use elt_compiler::internal::Type;

const KEPT_DIGITS: usize = 15;

/// Up to here a float holds every whole number.
const MAX_EXACT_INTEGER: u64 = 1 << 53;

/// The number to 15 digits, if it has a fraction and more digits than that. `=3*1.1` is stored as 3.3000000000000003.
pub(crate) fn rounded_as_shown(number: &str) -> Option<String> {
    let digits = || number.trim_start_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count();
    if number.len() <= KEPT_DIGITS || !number.contains('.') || digits() <= KEPT_DIGITS {
        return None;
    }
    let rounded = format!("{:.*e}", KEPT_DIGITS - 1, number.parse::<f64>().ok()?);
    rounded.parse::<f64>().ok().map(|rounded| rounded.to_string())
}

/// Whether it is too long for its last digits to be trusted. Excel stores zeros for the digits after the 15th. A program
/// may store a 16th, which is exact if the float can hold it.
pub(crate) fn has_lost_digits(number: &str) -> bool {
    let number = number.trim_start_matches('-');
    let is_exact = || number.parse::<u64>().is_ok_and(|whole| whole < MAX_EXACT_INTEGER && whole % 10 != 0);
    number.find('.').unwrap_or(number.len()) > KEPT_DIGITS && !is_exact()
}

/// The text to read in place of the number's own. A float, or a decimal with enough places, takes all the stored digits.
pub(super) fn rounded_for(number: &str, data_type: &Type) -> Option<String> {
    let places = || number.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    match data_type {
        Type::Float32 | Type::Float64 => None,
        Type::Decimal(_, scale) if places() <= usize::from(*scale) => None,
        _ => rounded_as_shown(number),
    }
}
