//! Where a `DynamicUpdateSlice` and an `UpdateCache` write.

use crate::Shape;

/// The length of the runs of elements that an update, which is not empty, is written in, and where each starts.
/// `begin` gives the start along an axis, which is moved as far as needed for the update to fit.
pub fn update_runs(whole: Shape, part: Shape, begin: impl Fn(usize) -> i64) -> (usize, impl Iterator<Item = usize>) {
    // From the innermost axis that the update does not fill, it lies in one run.
    let cut = (0..whole.rank()).rposition(|axis| part[axis] < whole[axis]).unwrap_or(0);
    let start = |axis| begin(axis).clamp(0, (whole[axis] - part[axis]) as i64) as usize;
    let corner = (0..whole.rank()).fold(0, |offset, axis| offset * whole[axis] + start(axis));
    let offset = move |mut number: usize| {
        let (mut offset, mut stride) = (corner, whole[cut..].iter().product::<usize>());
        for axis in (0..cut).rev() {
            offset += number % part[axis] * stride;
            (number, stride) = (number / part[axis], stride * whole[axis]);
        }
        offset
    };
    (part[cut..].iter().product(), (0..part[..cut].iter().product()).map(offset))
}

/// The new rows of a KV cache. The axes before that of the positions cut both into blocks, such as one for each head.
pub struct CacheRows<'a> {
    bytes: &'a [u8],
    blocks: usize,
    count: usize,
    /// One for each run of blocks.
    starts: &'a [i64],
}

impl<'a> CacheRows<'a> {
    /// Rows of a shape, unless a start puts some outside a cache of `length` positions.
    pub fn new(bytes: &'a [u8], shape: Shape, axis: usize, starts: &'a [i64], length: usize) -> Result<Self, String> {
        let [blocks, count, _] = shape.around(axis);
        match starts.iter().find(|&&start| start < 0 || start > length as i64 - count as i64) {
            Some(start) => Err(format!("{count} rows from position {start} do not lie in a cache of {length}")),
            None => Ok(Self { bytes, blocks, count, starts }),
        }
    }

    /// Writes one block's rows into that block of the cache.
    pub fn write(&self, block: usize, cache: &mut [u8]) {
        if self.bytes.is_empty() {
            return;
        }
        let block_bytes = self.bytes.len() / self.blocks;
        let start = self.starts[block / (self.blocks / self.starts.len())] as usize;
        let rows = &self.bytes[block * block_bytes..][..block_bytes];
        cache[start * (block_bytes / self.count)..][..block_bytes].copy_from_slice(rows);
    }
}
