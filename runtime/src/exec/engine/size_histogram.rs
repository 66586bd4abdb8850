//! Counts rows by their size, to say how many of the largest fit in a number of bytes.

#[derive(Default)]
pub(super) struct SizeHistogram {
    /// The rows and their bytes, by the binary logarithm of a row's size.
    buckets: [(usize, usize); 32],
    pub(super) largest: usize,
}

impl SizeHistogram {
    pub(super) fn add(&mut self, sizes: &[usize]) {
        for size in sizes.iter().map(|&size| size.clamp(1, u32::MAX as usize)) {
            let (rows, bytes) = &mut self.buckets[size.ilog2() as usize];
            (*rows, *bytes, self.largest) = (*rows + 1, *bytes + size, self.largest.max(size));
        }
    }

    pub(super) fn mean(&self) -> usize {
        let (rows, bytes) = self.buckets.iter().fold((0, 0), |all, bucket| (all.0 + bucket.0, all.1 + bucket.1));
        (bytes / rows.max(1)).max(1)
    }

    /// About how many of the largest rows fit in `room` bytes. `usize::MAX` if all of them do.
    pub(super) fn fitting(&self, mut room: usize) -> usize {
        let mut fitting = 0;
        for &(rows, bytes) in self.buckets.iter().rev() {
            if bytes > room {
                return fitting + room / (bytes / rows);
            }
            (fitting, room) = (fitting + rows, room - bytes);
        }
        usize::MAX
    }
}
