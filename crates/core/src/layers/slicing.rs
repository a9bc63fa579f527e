use super::operands::one_each;
use super::{Infer, Inferred, Operands};
use crate::{Shape, TensorInfo};

descriptor! {
    /// A box out of the input.
    Slice {
        /// Its first corner.
        1 => begin: Vec<usize>,
        /// Its dimensions.
        2 => size: Vec<usize>;
    }
}

impl Infer for Slice {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input] = operands.exactly()?;
        check_box(&self.begin, &self.size, input)?;
        operands.moved(&self.size, input)
    }
}

pub(super) fn check_box(begin: &[usize], size: &[usize], input: &TensorInfo) -> Result<(), String> {
    one_each("starts", begin.len(), input)?;
    one_each("sizes", size.len(), input)?;
    let inside = (0..begin.len()).all(|axis| begin[axis].saturating_add(size[axis]) <= input.shape()[axis]);
    require!(inside, "a box of {size:?} at {begin:?} does not lie within {input}");
    Ok(())
}

descriptor! {
    /// Slices as Python does. Bit `i` of a mask belongs to entry `i` of the three lists.
    StridedSlice {
        /// The first positions; negative ones count from the end.
        1 => begin: Vec<i64>,
        /// The positions at which to stop.
        2 => end: Vec<i64>,
        /// The strides.
        3 => stride: Vec<i64>;
        /// Entries whose `begin` is ignored, as in `x[:i]`.
        4 => begin_mask: u32 = 0,
        /// Entries whose `end` is ignored, as in `x[i:]`.
        5 => end_mask: u32 = 0,
        /// Entries that take the one element at `begin` and drop the axis.
        6 => shrink_axis_mask: u32 = 0,
        /// The entry that stands for all axes not otherwise named.
        7 => ellipsis_mask: u32 = 0,
        /// Entries that add an axis of size 1.
        8 => new_axis_mask: u32 = 0,
    }
}

/// The positions that a [`StridedSlice`] takes along one axis of its input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Span {
    /// The first.
    pub start: usize,
    /// The stride: the distance to the next.
    pub step: isize,
    /// How many there are.
    pub count: usize,
}

impl StridedSlice {
    /// The span along each axis of an input, and the result's dimensions.
    pub fn resolve(&self, shape: Shape) -> Result<(Vec<Span>, Vec<usize>), String> {
        let entries = self.begin.len();
        require!(self.end.len() == entries && self.stride.len() == entries, "begin, end and stride differ in length");
        require!(entries < 32 && self.ellipsis_mask.count_ones() <= 1, "there are too many entries or ellipses");
        let has = |mask: u32, entry: usize| mask >> entry & 1 == 1;
        let named = (0..entries).filter(|&entry| !has(self.ellipsis_mask | self.new_axis_mask, entry)).count();
        require!(named <= shape.rank(), "{named} axes are sliced, but the input is {shape}");
        let (mut spans, mut dims) = (Vec::new(), Vec::new());
        for entry in 0..=entries {
            if entry == entries || has(self.ellipsis_mask, entry) {
                let whole = if entry == entries { shape.rank() - spans.len() } else { shape.rank() - named };
                for &count in &shape[spans.len()..][..whole] {
                    spans.push(Span { start: 0, step: 1, count });
                    dims.push(count);
                }
            } else if has(self.new_axis_mask, entry) {
                dims.push(1);
            } else {
                let shrink = has(self.shrink_axis_mask, entry);
                let begin = (!has(self.begin_mask, entry)).then_some(self.begin[entry]);
                let end = (!has(self.end_mask, entry) && !shrink).then_some(self.end[entry]);
                let mut span = span(begin, end, self.stride[entry], shape[spans.len()])?;
                if shrink {
                    require!(
                        span.count > 0,
                        "position {} is outside axis {} of {shape}",
                        self.begin[entry],
                        spans.len()
                    );
                    span.count = 1;
                } else {
                    dims.push(span.count);
                }
                spans.push(span);
            }
        }
        Ok((spans, dims))
    }
}

fn span(begin: Option<i64>, end: Option<i64>, stride: i64, size: usize) -> Result<Span, String> {
    require!(stride != 0, "a stride is zero");
    let size = size as i64;
    let stride = stride.clamp(-size.max(1), size.max(1));
    let (first, last) = if stride > 0 { (0, size) } else { (size - 1, -1) };
    let place = |at: i64| (if at < 0 { at + size } else { at }).clamp(first.min(last), first.max(last));
    let start = begin.map_or(first, place);
    let stop = end.map_or(last, place);
    let count = (((stop - start) * stride.signum()).max(0) as usize).div_ceil(stride.unsigned_abs() as usize);
    Ok(Span { start: start.max(0) as usize, step: stride as isize, count })
}

impl Infer for StridedSlice {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input] = operands.exactly()?;
        operands.moved(self.resolve(input.shape())?.1, input)
    }
}
