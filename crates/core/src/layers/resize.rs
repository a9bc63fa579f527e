use super::{DataLayout, Infer, Inferred, Operands};

/// How a [`Resize`] finds values between pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ResizeMethod {
    /// A blend of the four nearest pixels.
    Bilinear,
    /// The nearest pixel.
    NearestNeighbor,
}

descriptor! {
    /// Scales an image. The result has the input's quantization.
    Resize {
        /// How values between pixels are found.
        method: ResizeMethod,
        /// The result's height and width.
        size: [usize; 2];
        /// Whether the centres of the corner pixels stay in place.
        align_corners: bool = false,
        /// Whether pixels are sampled at their centres.
        half_pixel_centers: bool = false,
        /// The layout of input and result.
        layout: DataLayout = DataLayout::ChannelsLast,
    }
}

impl Resize {
    /// The two positions between which the result's `position` lies, along an axis that goes from `input` to `output`
    /// elements, and the weight of the second. For the nearest neighbour, both are the same.
    pub fn source(&self, position: usize, input: usize, output: usize) -> (usize, usize, f32) {
        let corner = usize::from(self.align_corners && output > 1);
        let scale = (input - corner) as f32 / (output - corner) as f32;
        let centre = if self.half_pixel_centers { 0.5 } else { 0.0 };
        let exact = (position as f32 + centre) * scale;
        let within = |at: f32| (at as usize).min(input - 1);
        if self.method == ResizeMethod::NearestNeighbor {
            let nearest = within(if self.align_corners { exact.round() } else { exact });
            return (nearest, nearest, 0.0);
        }
        let exact = exact - centre;
        let first = within(exact);
        (first, within(exact.ceil()), exact - first as f32)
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
