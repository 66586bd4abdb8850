//! Writes and reads the runs in which Parquet stores small numbers: indices into a dictionary, and definition levels.

/// Bit-packs the numbers in groups of eight. A run has at most 63 groups, as in the Java writer.
pub(super) fn pack(numbers: &[u16], width: u8, bytes: &mut Vec<u8>) {
    let width = usize::from(width);
    bytes.reserve(numbers.len() * width / 8 + numbers.len() / 500 + 32);
    let half = |four: &[u16]| four.iter().rev().fold(0_u64, |bits, &number| bits << width | u64::from(number));
    for run in numbers.chunks(63 * 8) {
        put_length(run.len().div_ceil(8) << 1 | 1, bytes);
        let (groups, rest) = run.as_chunks::<8>();
        let padded: [u16; 8] = std::array::from_fn(|index| rest.get(index).copied().unwrap_or(0));
        for group in groups.iter().chain((!rest.is_empty()).then_some(&padded)) {
            let end = bytes.len() + width;
            bytes.extend((u128::from(half(&group[..4])) | u128::from(half(&group[4..])) << (4 * width)).to_le_bytes());
            bytes.truncate(end);
        }
    }
}

/// Writes a variable-length integer, with seven bits in each byte.
pub(super) fn put_length(mut length: usize, bytes: &mut Vec<u8>) {
    while length >= 0x80 {
        bytes.push(length as u8 | 0x80);
        length >>= 7;
    }
    bytes.push(length as u8);
}

/// Appends `count` numbers of `width` bits each. A run either repeats one number, or packs groups of eight.
pub(in crate::lake::table) fn read_runs(
    mut bytes: &[u8],
    width: usize,
    count: usize,
    numbers: &mut Vec<u16>,
) -> Option<()> {
    type Unpack = fn(&[u8], &mut [u16]);
    macro_rules! unpackers {
        ($($width:literal)*) => { [$(unpack::<$width>),*] };
    }
    let unpackers: [Unpack; 16] = unpackers!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);
    let (unpack, end) = (unpackers.get(width.checked_sub(1)?)?, numbers.len() + count);
    while numbers.len() < end {
        let (header, start) = (read_length(&mut bytes)?, numbers.len());
        if header & 1 == 1 {
            let packed = bytes.split_off(..(header >> 1) * width)?;
            numbers.resize(start + (header >> 1) * 8, 0);
            unpack(packed, &mut numbers[start..]);
        } else {
            let repeated = bytes.split_off(..width.div_ceil(8))?;
            let repeated = repeated.iter().rev().fold(0, |number, &byte| number << 8 | u16::from(byte));
            numbers.resize(end.min(start + (header >> 1)), repeated);
        }
    }
    numbers.truncate(end);
    Some(())
}

/// With a constant width, each number takes one shift and one mask.
fn unpack<const WIDTH: usize>(packed: &[u8], numbers: &mut [u16]) {
    for (group, eight) in packed.as_chunks::<WIDTH>().0.iter().zip(numbers.as_chunks_mut::<8>().0) {
        let mut padded = [0; 16];
        padded[..WIDTH].copy_from_slice(group);
        let bits = u128::from_le_bytes(padded);
        *eight = std::array::from_fn(|index| (bits >> (index * WIDTH)) as u16 & (u16::MAX >> (16 - WIDTH)));
    }
}

/// A variable-length integer of up to four bytes, with seven bits in each.
fn read_length(bytes: &mut &[u8]) -> Option<usize> {
    let mut length = 0;
    for shift in [0, 7, 14, 21] {
        let byte = *bytes.split_off_first()?;
        length |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(length);
        }
    }
    None
}
