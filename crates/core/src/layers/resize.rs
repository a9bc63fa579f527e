use super::operands::{axis, dims, of_type, same_type};
use super::{DataLayout, Infer, Inferred, Operands};
use crate::{DataType, Size};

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
        2 => size: [Size; 2] as [usize; 2];
        /// Whether the centres of the corner pixels stay in place.
        3 => align_corners: bool = false,
        /// Whether pixels are sampled at their centres.
        4 => half_pixel_centers: bool = false,
        /// The layout of input and result.
        5 => layout: DataLayout = DataLayout::ChannelsLast,
    }
}

impl Infer for Resize {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input] = operands.exactly()?;
        let [batch, height, width, channels] = self.layout.dims("input", input)?;
        require!(
            height != 0 && width != 0 && !self.size.contains(&0.into()),
            "cannot resize {input} to {:?}",
            self.size
        );
        let both = self.align_corners && self.half_pixel_centers && self.method == ResizeMethod::Bilinear;
        require!(!both, "corners cannot be aligned when pixels are sampled at their centres");
        let dims = self.layout.write(batch, &self.size, channels);
        if self.method == ResizeMethod::NearestNeighbor && !input.is_quantized() {
            return operands.moved(dims, input);
        }
        operands.computed(dims, input)
    }
}

descriptor! {
    /// Resamples an axis with any filter: each slice of the result is a weighted sum of some slices of the input.
    /// Operands: input, positions, weights.
    ///
    /// The last two are `[batch, taps, size]`, where `size` is that of the result's axis. `batch` is 1 or, unless the axis
    /// is the first, the input's first size. The positions are `I32`, and one that is out of range fails the run. The
    /// other operands are `F32` or `F64`.
    WeightedGather {
        /// The axis.
        1 => axis: i32;
    }
}

impl Infer for WeightedGather {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input, positions, weights] = operands.exactly()?;
        let along = axis(input, self.axis)?;
        require!(matches!(input.data_type(), DataType::F32 | DataType::F64), "it cannot compute with {input}");
        same_type(input, weights)?;
        of_type("the positions", positions, DataType::I32)?;
        let [batch, taps, size] = dims("the positions", positions)?;
        require!(
            taps != 0 && operands.all_equal(&weights.dims(), &positions.dims()),
            "weights {weights} do not fit positions {positions}"
        );
        require!(
            batch == 1 || along > 0 && operands.equal(batch, input.dims()[0]),
            "positions {positions} do not fit the batch of {input}"
        );
        let mut shape = input.dims().to_vec();
        shape[along] = size;
        operands.computed(shape, input)
    }
}
