use super::window::Window;
use super::{Clamp, DataLayout, Infer, Inferred, Operands};

/// What a pooling layer makes of a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PoolingAlgorithm {
    /// The greatest value.
    Max,
    /// The mean.
    Average,
    /// The root of the mean square.
    L2,
}

/// Whether padding counts in the divisor of a mean. It never wins a maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PaddingMethod {
    /// It does not count.
    Exclude,
    /// It counts, as zeros.
    IgnoreValue,
}

/// What becomes of a last window that overhangs the padded input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OutputShapeRounding {
    /// It is dropped.
    Floor,
    /// It is kept, if it starts within the input.
    Ceiling,
}

macro_rules! pooling {
    ($(#[$doc:meta])* $name:ident, $axes:literal) => {
        descriptor! {
            $(#[$doc])*
            $name {
                /// What is made of each window.
                algorithm: PoolingAlgorithm,
                /// The window.
                size: [usize; $axes];
                /// Padding before and after each axis.
                padding: [[usize; 2]; $axes] = [[0; 2]; $axes],
                /// The step between windows.
                stride: [usize; $axes] = [1; $axes],
                /// Whether padding counts in a mean.
                padding_method: PaddingMethod = PaddingMethod::Exclude,
                /// Whether an overhanging window is kept.
                rounding: OutputShapeRounding = OutputShapeRounding::Floor,
                /// The layout of input and result.
                layout: DataLayout = DataLayout::ChannelsLast,
                /// The range of the result.
                clamp: Clamp = Clamp::NONE,
            }
        }

        impl Infer for $name {
            fn infer(&self, operands: &Operands<'_>) -> Inferred {
                let [input] = operands.exactly()?;
                let [batch, extent @ .., channels] = self.layout.dims::<{ $axes + 2 }>("input", input)?;
                self.clamp.check()?;
                let window = Window { size: self.size, stride: self.stride, dilation: [1; $axes], padding: self.padding };
                let positions = window.positions(extent, self.rounding == OutputShapeRounding::Ceiling)?;
                operands.computed(self.layout.write(batch, &positions, channels), input)
            }
        }
    };
}

pooling! {
    /// Pools windows of an image, channel by channel. A window that holds only padding gives zero.
    Pooling2d, 2
}

pooling! {
    /// Pools windows of a volume, channel by channel. A window that holds only padding gives zero.
    Pooling3d, 3
}
