use super::operands::one_each;
use super::{Infer, Inferred, Movement, Operands};
use crate::dynamic::may_fit;
use crate::semantics::span;
use crate::shape::listed;
use crate::{Dim, Dims, Shape, Size, TensorInfo, ToFixed};

descriptor! {
    /// A box out of the input.
    Slice {
        /// Its first corner.
        1 => begin: Vec<Size> as Vec<usize>,
        /// Its dimensions.
        2 => size: Vec<Size> as Vec<usize>;
    }
}

impl Infer for Slice {
    fn movement(&self) -> Option<Movement> {
        Some(Movement::Part)
    }

    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input] = operands.exactly()?;
        check_box(&self.begin, &self.size, input)?;
        operands.moved(&self.size, input)
    }
}

pub(super) fn check_box(begin: &[Size], size: &[Size], input: &TensorInfo) -> Result<(), String> {
    one_each("starts", begin.len(), input)?;
    one_each("sizes", size.len(), input)?;
    let inside = (0..begin.len()).all(|axis| match (begin[axis].fixed(), size[axis].fixed()) {
        (Some(start), Some(count)) => may_fit(start.saturating_add(count), input.dims()[axis]),
        _ => true,
    });
    require!(inside, "a box of {} at {} does not lie within {input}", listed(size), listed(begin));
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
    #[expect(clippy::disallowed_methods, reason = "a `Shape` is fixed")]
    pub fn resolve(&self, shape: Shape) -> Result<(Vec<Span>, Vec<usize>), String> {
        let mut spans = Vec::new();
        let dims = self.walk(shape.into(), |[start, count], stride, size| {
            let [start, count] = [start, count].map(|dim| dim.fixed().expect("the shape is fixed") as usize);
            let reach = size.get().max(1) as i64;
            spans.push(Span { start, step: stride.clamp(-reach, reach) as isize, count });
            Ok(count.into())
        })?;
        Ok((spans, dims.to_fixed()))
    }

    /// The result's dimensions. `take` is given the start and count, the stride and the size of each axis of the input,
    /// and makes a size of that count.
    fn walk(
        &self,
        shape: Dims,
        mut take: impl FnMut([Dim; 2], i64, Size) -> Result<Size, String>,
    ) -> Result<Vec<Size>, String> {
        let entries = self.begin.len();
        require!(self.end.len() == entries && self.stride.len() == entries, "begin, end and stride differ in length");
        require!(entries < 32 && self.ellipsis_mask.count_ones() <= 1, "there are too many entries or ellipses");
        let has = |mask: u32, entry: usize| mask >> entry & 1 == 1;
        let named = (0..entries).filter(|&entry| !has(self.ellipsis_mask | self.new_axis_mask, entry)).count();
        require!(named <= shape.rank(), "{named} axes are sliced, but the input is {shape}");
        let (mut axis, mut dims) = (0, Vec::new());
        for entry in 0..=entries {
            if entry == entries || has(self.ellipsis_mask, entry) {
                let whole = if entry == entries { shape.rank() - axis } else { shape.rank() - named };
                for &size in &shape[axis..][..whole] {
                    dims.push(take([0.into(), size.into()], 1, size)?);
                }
                axis += whole;
            } else if has(self.new_axis_mask, entry) {
                dims.push(1.into());
            } else {
                let (shrink, stride, size) = (has(self.shrink_axis_mask, entry), self.stride[entry], shape[axis]);
                require!(stride != 0, "a stride is zero");
                let begin = (!has(self.begin_mask, entry)).then(|| self.begin[entry].into());
                let end = (!has(self.end_mask, entry) && !shrink).then(|| self.end[entry].into());
                let [start, count] = span(begin, end, stride, size.into());
                if shrink {
                    require!(
                        count.fixed() != Some(0),
                        "position {} is outside axis {axis} of {shape}",
                        self.begin[entry]
                    );
                    take([start, 1.into()], stride, size)?;
                } else {
                    dims.push(take([start, count], stride, size)?);
                }
                axis += 1;
            }
        }
        Ok(dims)
    }
}

impl Infer for StridedSlice {
    fn movement(&self) -> Option<Movement> {
        Some(Movement::Part)
    }

    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input] = operands.exactly()?;
        operands.moved(self.walk(input.dims(), |[_, count], _, _| operands.size(count))?, input)
    }
}
