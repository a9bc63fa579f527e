//! Adds up windows that overlap along one axis.

use super::{read, write};
use crate::Simd;

/// Windows that are evenly spaced both where they are read and where they are added. All sizes are in floats.
pub struct Windows<'a> {
    pub values: &'a [f32],
    pub count: usize,
    pub length: usize,
    /// From one window to the next in `values`.
    pub stride: usize,
    /// The same in the output.
    pub step: usize,
    /// Where the first window begins in the output. Whatever lies outside that is left out.
    pub start: isize,
    /// The first window's number along the whole axis, so that the order of a sum does not depend on where that is cut.
    pub first: usize,
}

#[inline(always)]
pub fn overlap_add<S: Simd>(s: S, windows: &Windows<'_>, output: &mut [f32]) {
    const LEAST_LENGTH: usize = 8;
    const MOST_PHASES: usize = 16;
    if windows.length < LEAST_LENGTH {
        return add_singly(windows, output);
    }
    let Windows { values, count, length, stride, step, start, first } = *windows;
    // A load that overlaps a recent store waits for it. So each phase takes windows that do not overlap.
    let phases = length.div_ceil(step).min(MOST_PHASES);
    for phase in 0..phases {
        for window in ((phase + phases - first % phases) % phases..count).step_by(phases) {
            let at = start + (window * step) as isize;
            let (skipped, end) = ((-at).max(0), (output.len() as isize - at).min(length as isize));
            if skipped < end {
                let terms = &values[window * stride..][skipped as usize..end as usize];
                add(s, terms, &mut output[(at + skipped) as usize..][..terms.len()]);
            }
        }
    }
}

#[inline(always)]
fn add<S: Simd>(s: S, terms: &[f32], sums: &mut [f32]) {
    let mut at = 0;
    while at + S::LANES <= sums.len() {
        let sum = s.add(read(s, &sums[at..]), read(s, &terms[at..]));
        write(s, &mut sums[at..], sum);
        at += S::LANES;
    }
    let (terms, sums) = (&terms[at..sums.len()], &mut sums[at..]);
    if S::HAS_MASKS && !sums.is_empty() {
        // SAFETY: both slices have that many elements, which are fewer than a vector's.
        unsafe {
            let sum = s.add(s.load_first(sums.as_ptr(), sums.len()), s.load_first(terms.as_ptr(), sums.len()));
            s.store_first(sums.as_mut_ptr(), sums.len(), sum);
        }
        return;
    }
    for (sum, term) in sums.iter_mut().zip(terms).take(S::LANES - 1) {
        *sum += term;
    }
}

/// For short windows: one element of all windows at a time.
#[inline(never)]
fn add_singly(windows: &Windows<'_>, output: &mut [f32]) {
    let Windows { values, count, length, stride, step, start, .. } = *windows;
    for offset in 0..length {
        let at = start + offset as isize;
        let skipped = ((-at).max(0) as usize).div_ceil(step);
        let end = ((output.len() as isize - at).max(0) as usize).div_ceil(step).min(count);
        for window in skipped..end {
            output[(window * step).wrapping_add_signed(at)] += values[window * stride + offset];
        }
    }
}
