//! Numbers from text, without rounding.

use std::borrow::Cow;
use std::str::FromStr;

use super::error::ValueError;

#[derive(Clone, Copy, Debug)]
pub(super) struct NumberNotation {
    pub(super) decimal: char,
    pub(super) thousands: Option<char>,
    /// Whether an integer or a decimal may not be a number that `is_shortened`.
    pub(super) refuses_shortened: bool,
}

impl NumberNotation {
    #[inline]
    pub(super) fn integer<T: TryFrom<i128>>(self, text: &str) -> Result<T, ValueError> {
        T::try_from(self.scaled(text, 0)?).map_err(|_| ValueError::OutOfRange)
    }

    #[inline]
    pub(super) fn decimal(self, text: &str, limit: u128, scale: u8) -> Result<i128, ValueError> {
        let value = self.scaled(text, scale)?;
        if value.unsigned_abs() < limit { Ok(value) } else { Err(ValueError::OutOfRange) }
    }

    pub(super) fn float<T: FromStr + Into<f64> + Copy>(self, text: &str) -> Result<T, ValueError> {
        let plain = self.plain(text)?;
        let value: T = plain.parse().map_err(|_| not_a_number(text))?;
        let has_digits =
            || plain.bytes().take_while(|byte| !matches!(byte, b'e' | b'E')).any(|byte| matches!(byte, b'1'..=b'9'));
        let wide: f64 = value.into();
        if (wide.is_infinite() || wide == 0.0) && has_digits() { Err(ValueError::OutOfRange) } else { Ok(value) }
    }

    /// The number times ten to the power `scale`.
    #[inline]
    fn scaled(self, text: &str, scale: u8) -> Result<i128, ValueError> {
        match self.short(text.as_bytes(), scale) {
            Some(value) => Ok(value),
            None => match exact(&self.plain(text)?, scale) {
                Some(_) if self.refuses_shortened && is_shortened(text) => Err(ValueError::Shortened),
                Some((value, true)) => Ok(value),
                Some(_) if scale == 0 => Err(ValueError::NotWhole),
                Some(_) => Err(ValueError::TooManyPlaces),
                None if self.float::<f64>(text).is_ok_and(f64::is_finite) => Err(ValueError::OutOfRange),
                None => Err(not_a_number(text)),
            },
        }
    }

    /// The usual case: a few digits, which cannot overflow.
    #[inline(always)]
    pub(super) fn short(self, bytes: &[u8], scale: u8) -> Option<i128> {
        const POWERS: [i64; 19] = {
            let (mut powers, mut index) = ([1; 19], 1);
            while index < 19 {
                powers[index] = powers[index - 1] * 10;
                index += 1;
            }
            powers
        };
        let (negative, digits) = bytes.strip_prefix(b"-").map_or((false, bytes), |digits| (true, digits));
        let (value, places) = match digits.len() {
            1..=8 => self.in_one_word(digits)?,
            9..=18 => self.digit_by_digit(digits)?,
            _ => return None,
        };
        let power = POWERS.get(usize::from(scale).checked_sub(places)?)?;
        Some(i128::from(if negative { -value } else { value }) * i128::from(*power))
    }

    /// The digits without the decimal mark, and how many follow it.
    #[inline]
    fn digit_by_digit(self, digits: &[u8]) -> Option<(i64, usize)> {
        let (mut value, mut places) = (0_i64, None);
        for (index, &byte) in digits.iter().enumerate() {
            match byte.wrapping_sub(b'0') {
                digit @ ..10 => value = value * 10 + i64::from(digit),
                _ if char::from(byte) == self.decimal && places.is_none() && index > 0 => {
                    places = Some(digits.len() - index - 1)
                }
                _ => return None,
            }
        }
        Some((value, places.unwrap_or(0)))
    }

    /// As `digit_by_digit`, for one to eight bytes. It has no loop, whose end the processor could not predict.
    #[inline(always)]
    fn in_one_word(self, digits: &[u8]) -> Option<(i64, usize)> {
        const ONES: u64 = u64::from_ne_bytes([1; 8]);
        let (length, zero) = (digits.len(), u64::from(b'0'));
        let text = match (digits.first_chunk(), digits.last_chunk()) {
            (Some(&first), Some(&last)) => {
                u64::from(u32::from_le_bytes(first)) | u64::from(u32::from_le_bytes(last)) << (8 * (length - 4))
            }
            _ => [0, length / 2, length - 1].iter().fold(0, |word, &at| word | u64::from(digits[at]) << (8 * at)),
        };
        // Each byte is now a digit's value, with the last digit in the highest byte and zeros before the first.
        let padding = 8 * (8 - length);
        let (mut word, mut places) = ((text ^ (ONES * zero)) << padding, 0);
        let others = (word | word.wrapping_add(ONES * (0x80 - 10))) & (ONES << 7);
        if others != 0 {
            let mark = others.trailing_zeros() as usize - 7;
            let is_mark = char::from((word >> mark ^ zero) as u8) == self.decimal;
            if !is_mark || others & (others - 1) != 0 || mark == padding {
                return None;
            }
            let before = (1 << mark) - 1;
            (word, places) = (word & !before << 8 | (word & before) << 8, 7 - mark / 8);
        }
        // Each step joins neighbours: digits to pairs, those to groups of four, and those to one number.
        let pairs = word.wrapping_mul(10 << 8 | 1) >> 8 & 0x00ff_00ff_00ff_00ff;
        let fours = pairs.wrapping_mul(100 << 16 | 1) >> 16 & 0x0000_ffff_0000_ffff;
        Some(((fours.wrapping_mul(10_000 << 32 | 1) >> 32).cast_signed(), places))
    }

    /// The text with a point for its decimal mark and no thousands separators.
    fn plain(self, text: &str) -> Result<Cow<'_, str>, ValueError> {
        if self.decimal == '.' && self.thousands.is_none() {
            return Ok(Cow::Borrowed(text));
        }
        let (whole, fraction) = text.split_once(self.decimal).map_or((text, None), |(whole, rest)| (whole, Some(rest)));
        // Spreadsheets write a no-break space where people see a space.
        let separates = |character: char| match self.thousands {
            Some(' ') => character.is_whitespace(),
            thousands => thousands == Some(character),
        };
        let groups: Vec<&str> = whole.split(separates).collect();
        if let [first, middle @ .., last] = groups.as_slice() {
            let first = first.trim_start_matches(['+', '-']);
            // Groups of two are the Indian way: 12,34,567.
            let middle_fits = middle.iter().all(|group| matches!(group.len(), 2 | 3));
            if !matches!(first.len(), 1..=3) || first.starts_with('0') || !middle_fits || last.len() != 3 {
                return Err(not_a_number(text));
            }
        }
        let whole = groups.concat();
        if whole.contains('.') {
            return Err(not_a_number(text));
        }
        Ok(Cow::Owned(fraction.map_or_else(|| whole.clone(), |fraction| format!("{whole}.{fraction}"))))
    }
}

/// Whether a number's exponent probably replaces digits that were rounded away, as in `4.00638E+12`.
///
/// Spreadsheets do that automatically to numbers of 12 digits or more. A smaller number is suspect only if it looks
/// like the output of a scientific cell format or of `printf`, such as `1.23E+05`. So `7e2` and R's `1e+05` are exact.
pub fn is_shortened(text: &str) -> bool {
    let Some((mantissa, exponent)) = text.split_once(['e', 'E']) else { return false };
    let Ok(power) = exponent.parse::<usize>() else { return false };
    let (whole, fraction) = mantissa.split_once(['.', ',']).unwrap_or((mantissa, ""));
    let whole_digits = whole.trim_start_matches(['+', '-', '0']).len();
    let is_padded = power > fraction.len() && mantissa.contains(|digit| matches!(digit, '1'..='9'));
    let is_formatted = exponent.starts_with('+') && exponent.len() > 2 && fraction.len() >= 2;
    is_padded && (whole_digits.saturating_add(power) >= 12 || is_formatted)
}

/// A plain number times ten to the power `scale`, and whether no digits had to be dropped for that.
pub(super) fn exact(plain: &str, scale: u8) -> Option<(i128, bool)> {
    let (mantissa, exponent) = plain.split_once(['e', 'E']).unwrap_or((plain, "0"));
    let unsigned = mantissa.strip_prefix(['+', '-']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = [whole, fraction].concat();
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let shift = i64::from(exponent.parse::<i32>().ok()?) + i64::from(scale) - fraction.len() as i64;
    let (kept, cut) = digits.split_at(digits.len().saturating_sub(usize::try_from(-shift).unwrap_or(0)));
    let mut value: i128 = if kept.is_empty() { 0 } else { kept.parse().ok()? };
    if shift > 0 && value != 0 {
        value = value.checked_mul(10_i128.checked_pow(u32::try_from(shift).ok()?)?)?;
    }
    Some((if mantissa.starts_with('-') { -value } else { value }, cut.bytes().all(|byte| byte == b'0')))
}

fn not_a_number(text: &str) -> ValueError {
    let separator = |character: char| matches!(character, '.' | ',' | '\'' | '’') || character.is_whitespace();
    let digits = text.trim_start_matches(['+', '-']).replace(separator, "");
    let only_digits = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    if only_digits && text.contains(separator) { ValueError::WrongSeparators } else { ValueError::NotANumber }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_reads_what_single_digits_do() {
        let notation = NumberNotation { decimal: '.', thousands: None, refuses_shortened: false };
        let alphabet = [b'0', b'7', b'9', b'.', b':', 0xc3];
        for length in 1..=8 {
            for number in (0..alphabet.len().pow(length)).step_by(if length > 6 { 11 } else { 1 }) {
                let text = Vec::from_iter((0..length).map(|at| alphabet[number / 6_usize.pow(at) % 6]));
                assert_eq!(notation.in_one_word(&text), notation.digit_by_digit(&text), "{text:?}");
            }
        }
    }
}
