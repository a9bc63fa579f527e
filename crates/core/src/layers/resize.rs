use super::{DataLayout, Infer, Inferred, Operands};
use crate::{DataType, TensorInfo};

choice! {
    /// How a [`Resize`] finds values between pixels.
    ResizeMethod {
        /// A blend of the four nearest pixels.
        1 => Bilinear,
        /// The nearest pixel.
        2 => NearestNeighbor,
    }
}

descriptor! {
    /// Scales an image. The result has the input's quantization.
    Resize {
        /// How values between pixels are found.
        1 => method: ResizeMethod,
        /// The result's height and width.
        2 => size: [usize; 2];
        /// Whether the centres of the corner pixels stay in place.
        3 => align_corners: bool = false,
        /// Whether pixels are sampled at their centres.
        4 => half_pixel_centers: bool = false,
        /// The layout of input and result.
        5 => layout: DataLayout = DataLayout::ChannelsLast,
    }
}

/// Where a [`Resize`] finds one row, or one column, of its result.
#[derive(Clone, Copy, Debug, PartialEq)]
#[doc(hidden)]
pub struct Blend {
    /// The input's row or column before it.
    pub first: usize,
    /// The one after it; for the nearest neighbour, the same as the first.
    pub second: usize,
    /// The weight of the second.
    pub weight: f32,
}

impl Resize {
    /// The blend for each row of the result, and that for each column. They are LiteRT's, which depend on the type.
    #[doc(hidden)]
    pub fn blends(&self, input: &TensorInfo) -> [Vec<Blend>; 2] {
        let signed = matches!(input.data_type(), DataType::I8 | DataType::I16);
        let blend = if signed && self.method == ResizeMethod::Bilinear { Self::fixed_point_blend } else { Self::blend };
        let dims = self.layout.read(input);
        [0, 1].map(|axis| (0..self.size[axis]).map(|at| blend(self, at, dims[axis + 1], self.size[axis])).collect())
    }

    /// The blend for a position along an axis that goes from `input` to `output` elements.
    fn blend(&self, position: usize, input: usize, output: usize) -> Blend {
        let corner = usize::from(self.align_corners && output > 1);
        let scale = (input - corner) as f32 / (output - corner) as f32;
        let centre = if self.half_pixel_centers { 0.5 } else { 0.0 };
        let exact = (position as f32 + centre) * scale;
        let within = |at: f32| (at as usize).min(input - 1);
        if self.method == ResizeMethod::NearestNeighbor {
            let nearest = within(if self.align_corners { exact.round() } else { exact });
            return Blend { first: nearest, second: nearest, weight: 0.0 };
        }
        let exact = exact - centre;
        let first = within(exact);
        Blend { first, second: within(exact.ceil()), weight: exact - first as f32 }
    }

    /// The same in steps of 1/1024 of a pixel, whose error adds up.
    fn fixed_point_blend(&self, position: usize, input: usize, output: usize) -> Blend {
        let corner = usize::from(self.align_corners && output > 1);
        let (from, to) = ((input - corner) as u64, (output - corner) as u64);
        let step = (1024 * from + to / 2) / to;
        let start = position as u64 * step;
        let exact = if self.half_pixel_centers { (start + step / 2).saturating_sub(512) } else { start };
        let within = |at: u64| at.min(input as u64 - 1) as usize;
        let weight = (exact % 1024) as f32 / 1024.0;
        Blend { first: within(exact / 1024), second: within(exact.div_ceil(1024)), weight }
    }
}

impl Infer for Resize {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input] = operands.exactly()?;
        let [batch, height, width, channels] = self.layout.dims("input", input)?;
        require!(height > 0 && width > 0 && !self.size.contains(&0), "cannot resize {input} to {:?}", self.size);
        let both = self.align_corners && self.half_pixel_centers && self.method == ResizeMethod::Bilinear;
        require!(!both, "corners cannot be aligned when pixels are sampled at their centres");
        let dims = self.layout.write(batch, &self.size, channels);
        if self.method == ResizeMethod::NearestNeighbor && !input.is_quantized() {
            return operands.moved(dims, input);
        }
        operands.computed(dims, input)
    }
}
