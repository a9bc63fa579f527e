use super::operands::{axis, counts, dims, float_or_quantized, info, of_type};
use super::{DataLayout, Infer, Inferred, Operands};
use crate::dynamic::all_agree;
use crate::{DataType, Size, TensorInfo};

descriptor! {
    /// `exp(beta x)` over its sum along an axis. Quantized input may give a wider quantized result.
    Softmax {;
        /// The factor of the input.
        1 => beta: f32 = 1.0,
        /// The axis.
        2 => axis: i32 = -1,
    }
}

impl Infer for Softmax {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input] = operands.exactly()?;
        axis(input, self.axis)?;
        require!(self.beta.is_finite(), "beta is {}", self.beta);
        let asked = operands.encoding(0, input.encoding());
        if input.is_quantized() && asked.data_type == DataType::I16 {
            float_or_quantized(input)?;
            return operands.float_or_quantized(input.dims(), &info(input.dims(), asked)?);
        }
        operands.float_or_quantized(input.dims(), input)
    }
}

descriptor! {
    /// The logarithm of [`Softmax`].
    LogSoftmax {;
        /// The factor of the input.
        1 => beta: f32 = 1.0,
        /// The axis.
        2 => axis: i32 = -1,
    }
}

impl Infer for LogSoftmax {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        Softmax { beta: self.beta, axis: self.axis }.infer(operands)
    }
}

descriptor! {
    /// Divides each pixel's channels by their Euclidean length.
    L2Normalization {;
        /// The least square of a length that is divided by.
        1 => epsilon: f32 = 1e-12,
        /// The layout of input and result.
        2 => layout: DataLayout = DataLayout::ChannelsLast,
    }
}

impl Infer for L2Normalization {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input] = operands.exactly()?;
        channels(self.layout, input)?;
        operands.float_or_quantized(input.dims(), input)
    }
}

choice! {
    /// The neighbours of which a [`Normalization`] takes account.
    NormalizationChannel {
        /// The neighbouring channels of the same pixel.
        1 => Across,
        /// A square of pixels in the same channel.
        2 => Within,
    }
}

choice! {
    /// What a [`Normalization`] evens out.
    NormalizationMethod {
        /// Values are taken as they are.
        1 => LocalBrightness,
        /// The neighbours' mean is first taken from the value and from each neighbour.
        2 => LocalContrast,
    }
}

descriptor! {
    /// Local response normalization: `x / (k + alpha Σ neighbours²)^beta`.
    Normalization {
        /// The neighbourhood's extent: it reaches `size / 2` to either side.
        1 => size: usize;
        /// Which elements are neighbours.
        2 => channel: NormalizationChannel = NormalizationChannel::Across,
        /// Whether their mean is taken off.
        3 => method: NormalizationMethod = NormalizationMethod::LocalBrightness,
        /// The factor of the sum.
        4 => alpha: f32 = 1.0,
        /// The exponent.
        5 => beta: f32 = 0.5,
        /// The offset of the sum.
        6 => k: f32 = 1.0,
        /// The layout of input and result.
        7 => layout: DataLayout = DataLayout::ChannelsLast,
    }
}

impl Infer for Normalization {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input] = operands.exactly()?;
        self.layout.dims::<4>("input", input)?;
        operands.float_or_quantized(input.dims(), input)
    }
}

descriptor! {
    /// Operands: input, mean, variance, beta, gamma; the last four have one value for each channel.
    /// Gives `gamma (x - mean) / √(variance + epsilon) + beta`.
    BatchNormalization {;
        /// What is added to the variance.
        1 => epsilon: f32 = 1e-4,
        /// The layout of input and result.
        2 => layout: DataLayout = DataLayout::ChannelsLast,
    }
}

impl Infer for BatchNormalization {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input, statistics @ ..] = operands.exactly::<5>()?;
        let channels = channels(self.layout, input)?;
        for tensor in statistics {
            float_or_quantized(tensor)?;
            require!(all_agree(&tensor.dims(), &[channels]), "{tensor} does not fit {channels} channels");
        }
        operands.float_or_quantized(input.dims(), input)
    }
}

descriptor! {
    /// Gives each channel of each image the mean `beta` and the deviation `gamma`.
    InstanceNormalization {;
        /// The factor of the result.
        1 => gamma: f32 = 1.0,
        /// The offset of the result.
        2 => beta: f32 = 0.0,
        /// What is added to the variance.
        3 => epsilon: f32 = 1e-12,
        /// The layout of input and result.
        4 => layout: DataLayout = DataLayout::ChannelsLast,
    }
}

impl Infer for InstanceNormalization {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input] = operands.exactly()?;
        self.layout.dims::<4>("input", input)?;
        operands.float_or_quantized(input.dims(), input)
    }
}

fn channels(layout: DataLayout, input: &TensorInfo) -> Result<Size, String> {
    layout.read(input).pop().ok_or_else(|| format!("{input} has no channels"))
}

descriptor! {
    /// Gives each group of neighbouring channels of each image a mean of 0 and a variance of 1, and then scales and shifts
    /// each channel. Operands, all `F32`: input `[batch, channels, ...]`, scale `[channels]`, bias `[channels]`.
    ///
    /// It is a composite: for a backend that declines it, the runtime expands it into plain layers.
    GroupNormalization {
        /// How many groups there are. With one for each channel, it is instance normalization.
        1 => groups: usize;
        /// What is added to the variance.
        2 => epsilon: f32 = 1e-5,
    }
}

impl Infer for GroupNormalization {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let tensors @ [input, scale, bias] = operands.exactly()?;
        for tensor in tensors {
            of_type("each operand", tensor, DataType::F32)?;
        }
        require!(input.rank() > 2, "input {input} has no axis after its channels");
        let [channels] = counts("the scale", scale, dims("the scale", scale)?)?;
        require!(
            operands.equal(input.dims()[1], channels.into()) && bias.dims() == scale.dims(),
            "scale {scale} and bias {bias} do not fit {input}"
        );
        let groups = self.groups;
        require!(
            groups > 0 && channels.is_multiple_of(groups),
            "{channels} channels do not divide into {groups} groups"
        );
        operands.computed(input.dims(), input)
    }
}
