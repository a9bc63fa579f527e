use super::{DataLayout, Infer, Inferred, Operands};
use crate::Size;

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
