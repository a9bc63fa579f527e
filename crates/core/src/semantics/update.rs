//! Where a `DynamicUpdateSlice` writes.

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
