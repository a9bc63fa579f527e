//! The geometry that convolutions and pools share.

use ulna_core::semantics::padding_for_same;
use ulna_core::{Dim, Size, ValueId};
use ulna_import::Result;

use crate::operator::Op;
use crate::schema::Padding;

/// The geometry of a window, from the outermost spatial axis to the innermost.
pub struct Window<const N: usize> {
    pub stride: [usize; N],
    pub dilation: [usize; N],
    pub padding: [[Size; 2]; N],
}

impl<const N: usize> Window<N> {
    pub fn new(
        op: &mut Op<'_, '_>,
        rule: Padding,
        extent: [Size; N],
        size: [usize; N],
        stride: [i32; N],
        dilation: [i32; N],
    ) -> Result<Self> {
        let stride = positive("stride", stride)?;
        let dilation = positive("dilation", dilation)?;
        require!([Padding::SAME, Padding::VALID].contains(&rule), "padding {} is unknown", rule.0);
        let mut padding = [[0.into(); 2]; N];
        if rule == Padding::SAME {
            for at in 0..N {
                let [before, after] = padding_for_same(extent[at].into(), size[at].into(), stride[at], dilation[at]);
                padding[at] = [op.builder.size(before)?, op.builder.size(after)?];
            }
        }
        Ok(Self { stride, dilation, padding })
    }

    /// A transposed convolution's input, which must be what this window makes of its result.
    pub fn transposed_input(
        &self,
        op: &mut Op<'_, '_>,
        mut input: ValueId,
        size: [usize; N],
        result: [Size; N],
    ) -> Result<ValueId> {
        require!(op.info(input).rank() == N + 2, "input must have {} dimensions, but is {}", N + 2, op.info(input));
        for at in 0..N {
            let ([before, after], overlap) = (self.padding[at], (Dim::from(size[at]) - 1).max(0) * self.dilation[at]);
            let source = ((result[at] + before + after - overlap - 1) / self.stride[at] + 1).max(0);
            input = op
                .with_size(input, at + 1, source)
                .map_err(|reason| reason.within("its result does not come from its input"))?;
        }
        Ok(input)
    }
}

/// The end of a `StridedSlice` that takes one tap of every window along an axis: it leaves room for the later taps.
pub fn tap_end(tap: usize, taps: usize, dilation: usize) -> i64 {
    if tap + 1 == taps { i64::MAX } else { -((taps - 1 - tap) as i64) * dilation as i64 }
}

pub fn positive<const N: usize>(what: &str, numbers: [i32; N]) -> Result<[usize; N]> {
    require!(numbers.iter().all(|&number| number > 0), "{what} {numbers:?} is not positive");
    Ok(numbers.map(|number| number as usize))
}

/// The height and width of an image.
pub fn plane(op: &mut Op<'_, '_>, position: usize) -> Result<[Size; 2]> {
    op.dims(position).map(|[_, height, width, _]| [height, width])
}

/// The height and width of a filter, whose shape must be fixed.
pub fn kernel(op: &mut Op<'_, '_>, position: usize) -> Result<[usize; 2]> {
    op.fixed_dims(position).map(|[_, height, width, _]| [height, width])
}

/// MediaPipe's custom operators number the paddings from 1.
pub fn media_pipe_padding(rule: i32) -> Result<Padding> {
    match rule {
        1 => Ok(Padding::SAME),
        2 => Ok(Padding::VALID),
        _ => Err(format!("padding {rule} is unknown").into()),
    }
}
