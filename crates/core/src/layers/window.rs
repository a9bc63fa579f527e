//! Layouts, and the geometry of kernels and pooling windows that slide over spatial axes.

use super::{Operands, OutputShapeRounding};
use crate::dynamic::may_fit;
use crate::semantics::padding_for_same;
use crate::{Size, TensorInfo};

choice! {
    /// Where the channels of an image or a volume are.
    #[derive(Default)]
    DataLayout {
        /// NHWC or NDHWC: the layout of TFLite, and of the fast kernels.
        #[default]
        1 => ChannelsLast,
        /// NCHW or NCDHW.
        2 => ChannelsFirst,
    }
}

impl DataLayout {
    /// The dimensions of a tensor in this layout, in channels-last order.
    pub(crate) fn read(self, tensor: &TensorInfo) -> Vec<Size> {
        let mut dims = tensor.dims().to_vec();
        if self == Self::ChannelsFirst && dims.len() > 2 {
            dims[1..].rotate_left(1);
        }
        dims
    }

    /// The same for a tensor of a known rank.
    pub(crate) fn dims<const RANK: usize>(self, role: &str, tensor: &TensorInfo) -> Result<[Size; RANK], String> {
        self.read(tensor).try_into().map_err(|_| format!("{role} must have {RANK} dimensions, but is {tensor}"))
    }

    /// The dimensions of a tensor in this layout.
    pub(crate) fn write(self, batch: Size, spatial: &[Size], channels: Size) -> Vec<Size> {
        match self {
            Self::ChannelsLast => [&[batch], spatial, &[channels]].concat(),
            Self::ChannelsFirst => [&[batch, channels], spatial].concat(),
        }
    }
}

/// The padding before and after an axis that gives `input / stride` results, rounded up. An odd element goes last.
pub fn same_padding(input: usize, kernel: usize, stride: usize, dilation: usize) -> [usize; 2] {
    let padding = padding_for_same(input.into(), kernel.into(), stride, dilation);
    padding.map(|amount| amount.fixed().and_then(|amount| amount.try_into().ok()).unwrap_or(usize::MAX))
}

/// Far beyond any real model, and small enough that products of these numbers cannot overflow.
const MAX_EXTENT: usize = 1 << 20;

pub(crate) struct Window<const N: usize> {
    pub size: [usize; N],
    pub stride: [usize; N],
    pub dilation: [usize; N],
    pub padding: [[Size; 2]; N],
}

impl<const N: usize> Window<N> {
    pub fn check(&self) -> Result<(), String> {
        for (what, values) in [("window", self.size), ("stride", self.stride), ("dilation", self.dilation)] {
            require!(
                values.iter().all(|n| (1..=MAX_EXTENT).contains(n)),
                "{what} {values:?} is not in 1..={MAX_EXTENT}"
            );
        }
        let padding = self.padding;
        require!(
            padding.as_flattened().iter().all(|&n| may_fit(n, MAX_EXTENT)),
            "padding {padding:?} is past {MAX_EXTENT}"
        );
        Ok(())
    }

    /// How many positions a kernel takes along each axis.
    pub fn positions(&self, input: [Size; N], operands: &Operands<'_>) -> Result<[Size; N], String> {
        self.count_positions(input, None, operands)
    }

    /// The same for a pooling window, which may be larger than the input for as long as the count is not negative.
    pub fn pooled_positions(
        &self,
        input: [Size; N],
        rounding: OutputShapeRounding,
        operands: &Operands<'_>,
    ) -> Result<[Size; N], String> {
        self.count_positions(input, Some(rounding), operands)
    }

    fn count_positions(
        &self,
        input: [Size; N],
        pooling: Option<OutputShapeRounding>,
        operands: &Operands<'_>,
    ) -> Result<[Size; N], String> {
        let round_up = pooling == Some(OutputShapeRounding::Ceiling);
        self.check()?;
        let mut counts = [Size::default(); N];
        for (axis, count) in counts.iter_mut().enumerate() {
            let [before, after] = self.padding[axis];
            let stride = self.stride[axis];
            let reach = (self.size[axis] - 1).saturating_mul(self.dilation[axis]).saturating_add(1);
            let start = input[axis] + before;
            let room = start.clone() + after - reach;
            // An axis that falls short by one stride has no positions. A kernel allows that only if the axis is empty.
            let most_shortfall = match pooling {
                Some(_) if round_up => 2 * stride - 1,
                None if input[axis] != 0 => 0,
                _ => stride,
            };
            let fits = room.fixed().is_none_or(|room| room >= -(most_shortfall as i64));
            require!(fits, "a window of {reach} does not fit {} elements and their padding", input[axis]);
            let mut positions = room.clone() / stride + 1;
            if round_up {
                positions = positions.clone() + (room % stride).min(1) * (positions * stride).less(start);
            }
            *count = operands.size(positions)?;
        }
        Ok(counts)
    }
}
