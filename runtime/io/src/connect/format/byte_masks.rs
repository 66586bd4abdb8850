//! Compares many bytes at once. Fields are too short for `memchr`, which is slow to start.

use wide::u8x16;

/// A bit for each of the bytes, the lowest for the first. It is set where `test` sets all bits of the byte.
#[inline(always)]
pub(super) fn mask<const BYTES: usize>(bytes: &[u8; BYTES], test: impl Fn(u8x16) -> u8x16) -> u64 {
    let of_part =
        |(index, part): (usize, &[u8; 16])| u64::from(test(u8x16::from_array(*part)).to_bitmask()) << (16 * index);
    bytes.as_chunks().0.iter().enumerate().map(of_part).fold(0, |all, bits| all | bits)
}

#[inline(always)]
pub(super) fn equal(bytes: u8x16, wanted: u8) -> u8x16 {
    bytes.simd_eq(u8x16::splat(wanted))
}

#[inline(always)]
pub(super) fn at_most(bytes: u8x16, limit: u8) -> u8x16 {
    bytes.min(u8x16::splat(limit)).simd_eq(bytes)
}

#[inline(always)]
pub(super) fn line_ends(bytes: u8x16) -> u8x16 {
    equal(bytes, b'\n') | equal(bytes, b'\r')
}
