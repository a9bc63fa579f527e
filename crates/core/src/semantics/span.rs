//! Positions along one axis, whose size may be dynamic.

use crate::Dim;

/// The first position and the count of `axis[begin:end:stride]`, as NumPy has them. The stride is not zero.
pub fn span(begin: Option<Dim>, end: Option<Dim>, stride: i64, size: Dim) -> [Dim; 2] {
    let (least, most) = if stride > 0 { (0, size.clone()) } else { (-1, size.clone() - 1) };
    let place = |at: Dim| match at.fixed() {
        Some(0) if stride > 0 => at,
        Some(far) if far >= i32::MAX.into() => most.clone(),
        _ => (at.clone() + at.less(0) * &size).max(least).min(&most),
    };
    let (first, last) = if stride > 0 { (least.into(), most.clone()) } else { (most.clone(), least.into()) };
    let (start, stop) = (begin.map_or(first, place), end.map_or(last, place));
    let length = match start.fixed() {
        Some(0) if stride > 0 => stop,
        _ => ((stop - &start) * stride.signum()).max(0),
    };
    let step = stride.saturating_abs().min(i32::MAX.into());
    [start.max(0), (length + (step - 1)) / step]
}

/// The padding before and after an axis with which a window has one position for each stride.
pub fn padding_for_same(input: Dim, kernel: Dim, stride: usize, dilation: usize) -> [Dim; 2] {
    let overlap = (kernel - 1).max(0) * dilation;
    // So that the usual paddings are fixed even where the axis is not.
    let total = if input.fixed().is_none() && (stride == 1 || overlap.fixed() == Some(0)) {
        overlap
    } else {
        let last_start = (input.clone() - 1) / stride.max(1) * stride;
        (last_start + overlap + 1 - input).max(0)
    };
    [total.clone() / 2, total.clone() - total / 2]
}
