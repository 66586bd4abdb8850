//! The arithmetic that turns exact sums into a statistic. A variance is a small difference of two large products, so
//! nothing is rounded until after the subtraction.

use std::ops::{Div, Mul};

/// Enough for the product of two sums.
const MAX_BINS: usize = 10;

/// A binary number of several 64-bit limbs.
#[derive(Clone, Copy)]
pub(super) struct Wide {
    is_negative: bool,
    /// From the lowest up. The last one in use is not zero.
    limbs: [u64; MAX_BINS + 1],
    length: usize,
    /// The lowest limb counts in units of `2^(64 * exponent)`.
    exponent: i32,
}

impl Wide {
    /// Adds up at most `MAX_BINS` signed sums, each of which is worth 2^64 times the one before it.
    pub(super) fn from_bins(bins: &[i128], exponent: i32) -> Wide {
        let carried = |sign: i128| {
            let (mut limbs, mut carry) = ([0; MAX_BINS + 1], 0_i128);
            for (limb, bin) in limbs.iter_mut().zip(bins.iter().chain(&[0])) {
                carry = carry.wrapping_add(bin.wrapping_mul(sign));
                *limb = carry as u64;
                carry >>= 64;
            }
            (limbs, carry < 0)
        };
        let (limbs, is_negative) = carried(1);
        let limbs = if is_negative { carried(-1).0 } else { limbs };
        let length = limbs.iter().rposition(|&limb| limb != 0).map_or(0, |last| last + 1);
        Wide { is_negative, limbs, length, exponent }
    }

    fn limbs(&self) -> &[u64] {
        &self.limbs[..self.length]
    }

    /// The first product minus the second.
    pub(super) fn difference_of_products(products: [[Wide; 2]; 2]) -> Wide {
        let end = |factor: &Wide| (factor.length > 0).then_some(factor.exponent + factor.length as i32);
        let highest = products.iter().filter_map(|[left, right]| Some(end(left)? + end(right)?)).max();
        let (mut bins, lowest) = ([0_i128; MAX_BINS], highest.unwrap_or(0) - MAX_BINS as i32);
        for ([left, right], sign) in products.iter().zip([1, -1]) {
            let sign: i128 = if left.is_negative == right.is_negative { sign } else { -sign };
            for (&first, first_exponent) in left.limbs().iter().zip(left.exponent..) {
                for (&second, index) in right.limbs().iter().zip(first_exponent + right.exponent - lowest..) {
                    let product = u128::from(first) * u128::from(second);
                    for (index, piece) in [(index, product as u64), (index + 1, (product >> 64) as u64)] {
                        if let Some(bin) = usize::try_from(index).ok().and_then(|index| bins.get_mut(index)) {
                            *bin += sign * i128::from(piece);
                        }
                    }
                }
            }
        }
        Wide::from_bins(&bins, lowest)
    }

    /// To the nearest 53 bits.
    pub(super) fn rounded(&self) -> Scaled {
        let (high, low, rest) = match self.limbs() {
            [] => return Scaled::from(0.0),
            [only] => (*only, 0, &[][..]),
            [rest @ .., low, high] => (*high, *low, rest),
        };
        // The lower limbs matter only in that they break a tie.
        let bits = (u128::from(high) << 64) | u128::from(low) | u128::from(rest.iter().any(|&limb| limb != 0));
        let value = if self.is_negative { -(bits as f64) } else { bits as f64 };
        Scaled { value, exponent: 64 * (self.exponent + self.length as i32 - 2) }
    }
}

/// `value * 2^exponent`, so that no step before the last can overflow. The exponent is even.
#[derive(Clone, Copy)]
pub(super) struct Scaled {
    value: f64,
    exponent: i32,
}

impl Scaled {
    pub(super) fn is_zero(self) -> bool {
        self.value == 0.0
    }

    pub(super) fn sqrt(self) -> Scaled {
        Scaled { value: self.value.sqrt(), exponent: self.exponent / 2 }
    }

    pub(super) fn to_float(self) -> f64 {
        let Scaled { mut value, mut exponent } = self;
        while exponent != 0 {
            let step = exponent.clamp(-512, 512);
            value *= f64::from_bits(((1023 + step) as u64) << 52);
            exponent -= step;
        }
        value
    }
}

impl From<f64> for Scaled {
    fn from(value: f64) -> Scaled {
        Scaled { value, exponent: 0 }
    }
}

impl Mul for Scaled {
    type Output = Scaled;

    fn mul(self, other: Scaled) -> Scaled {
        Scaled { value: self.value * other.value, exponent: self.exponent + other.exponent }
    }
}

impl Div for Scaled {
    type Output = Scaled;

    fn div(self, other: Scaled) -> Scaled {
        Scaled { value: self.value / other.value, exponent: self.exponent - other.exponent }
    }
}
