//! Sums of floats that do not depend on the order of the terms.
//!
//! A float is an integer times a power of two. That integer is cut at fixed binary positions 64 bits apart, and each
//! piece is added to the bin for its position. Bins never carry, so each is an integer sum of its own pieces. Only the
//! highest bins are kept, and they hold every bit down to at least 64 places below the last bit of the largest term.

use super::wide::Wide;

/// Bin 0 starts at this many 64-bit limbs below the point, which is below the smallest float.
const LIMBS_BELOW_POINT: i32 = 17;

/// A finite float: `mantissa * 2^position`, where positions count from the start of bin 0.
#[derive(Clone, Copy)]
pub(super) struct Term {
    is_negative: bool,
    mantissa: u64,
    position: u32,
}

impl Term {
    /// `None` for a NaN or an infinity.
    #[inline]
    pub(super) fn of(value: f64) -> Option<Term> {
        let bits = value.to_bits();
        let (exponent, fraction) = ((bits >> 52) as u32 & 0x7ff, bits & ((1 << 52) - 1));
        value.is_finite().then_some(Term {
            is_negative: value.is_sign_negative(),
            mantissa: fraction | (u64::from(exponent > 0) << 52),
            position: exponent.max(1) + LIMBS_BELOW_POINT as u32 * 64 - 1075,
        })
    }
}

/// The highest `N` bins. A bin has room for 2^63 pieces.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bins<const N: usize> {
    /// From the highest down. Each is an `i128`, kept as bytes so that a group's state needs no padding.
    sums: [[u8; 16]; N],
    highest: u8,
}

/// A term has pieces in two bins.
pub(super) type Terms = Bins<3>;
/// A product has pieces in three bins.
pub(super) type Products = Bins<4>;

impl<const N: usize> Default for Bins<N> {
    fn default() -> Self {
        Bins { sums: [[0; 16]; N], highest: 0 }
    }
}

impl<const N: usize> Bins<N> {
    /// `pieces` belong to the bins from `highest` down.
    #[inline]
    fn add_pieces<const PIECES: usize>(&mut self, highest: u8, pieces: [i128; PIECES]) {
        if highest > self.highest {
            let rise = usize::from(highest - self.highest).min(N);
            self.sums.copy_within(..N - rise, rise);
            self.sums[..rise].fill([0; 16]);
            self.highest = highest;
        }
        let first = usize::from(self.highest - highest);
        for (index, piece) in pieces.into_iter().enumerate() {
            if let Some(sum) = self.sums.get_mut(first + index) {
                *sum = i128::from_le_bytes(*sum).wrapping_add(piece).to_le_bytes();
            }
        }
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.add_pieces(other.highest, other.sums.map(i128::from_le_bytes));
    }

    fn to_wide(self, limbs_below_point: i32) -> Wide {
        let mut sums = self.sums.map(i128::from_le_bytes);
        sums.reverse();
        Wide::from_bins(&sums, i32::from(self.highest) + 1 - N as i32 - limbs_below_point)
    }

    pub(super) fn write(&self, bytes: &mut Vec<u8>) {
        bytes.push(self.highest);
        bytes.extend_from_slice(self.sums.as_flattened());
    }

    pub(super) fn read(bytes: &mut &[u8]) -> Option<Self> {
        let [highest] = take(bytes)?;
        let mut sums = [[0; 16]; N];
        for sum in &mut sums {
            *sum = take(bytes)?;
        }
        Some(Bins { sums, highest })
    }
}

impl Terms {
    #[inline]
    pub(super) fn add(&mut self, term: Term) {
        let shifted = u128::from(term.mantissa) << (term.position % 64);
        let pieces = [(shifted >> 64) as u64, shifted as u64];
        self.add_pieces((term.position / 64 + 1) as u8, pieces.map(|piece| signed(piece, term.is_negative)));
    }

    pub(super) fn total(&self) -> Wide {
        self.to_wide(LIMBS_BELOW_POINT)
    }
}

impl Products {
    #[inline]
    pub(super) fn add(&mut self, left: Term, right: Term) {
        let (product, position) =
            (u128::from(left.mantissa) * u128::from(right.mantissa), left.position + right.position);
        // Zero times a large number must not push the other products out.
        if product == 0 {
            return;
        }
        let shift = position % 64;
        let (high, low) = (product >> (64 - shift), (product as u64) << shift);
        let pieces = [(high >> 64) as u64, high as u64, low];
        let is_negative = left.is_negative != right.is_negative;
        self.add_pieces((position / 64 + 2) as u8, pieces.map(|piece| signed(piece, is_negative)));
    }

    pub(super) fn total(&self) -> Wide {
        self.to_wide(2 * LIMBS_BELOW_POINT)
    }
}

/// Has no branch, since the signs in a column are often hard to predict.
#[inline]
fn signed(piece: u64, is_negative: bool) -> i128 {
    let mask = -i128::from(is_negative);
    (i128::from(piece) ^ mask) - mask
}

/// Takes the first `LENGTH` bytes off `bytes`.
pub(super) fn take<const LENGTH: usize>(bytes: &mut &[u8]) -> Option<[u8; LENGTH]> {
    let (first, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*first)
}
