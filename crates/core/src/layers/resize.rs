use super::{DataLayout, Infer, Inferred, Operands};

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

    /// [`Self::source`] as LiteRT finds it for a blend of signed integers: in steps of 1/1024 of a pixel, whose error
    /// adds up.
    pub fn fixed_point_source(&self, position: usize, input: usize, output: usize) -> (usize, usize, f32) {
        let corner = usize::from(self.align_corners && output > 1);
        let (from, to) = ((input - corner) as u64, (output - corner) as u64);
        let step = (1024 * from + to / 2) / to;
        let start = position as u64 * step;
        let exact = if self.half_pixel_centers { (start + step / 2).saturating_sub(512) } else { start };
        let within = |at: u64| at.min(input as u64 - 1) as usize;
        (within(exact / 1024), within(exact.div_ceil(1024)), (exact % 1024) as f32 / 1024.0)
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
