use super::window::Window;
use super::{Clamp, DataLayout, Infer, Inferred, Operands};
use crate::Size;

choice! {
    /// What a pooling layer makes of a window.
    PoolingAlgorithm {
        /// The greatest value.
        1 => Max,
        /// The mean.
        2 => Average,
        /// The root of the mean square.
        3 => L2,
    }
}

choice! {
    /// Whether padding counts in the divisor of a mean. It never wins a maximum.
    PaddingMethod {
        /// It does not count.
        1 => Exclude,
        /// It counts, as zeros.
        2 => IgnoreValue,
    }
}

choice! {
    /// What becomes of a last window that overhangs the padded input.
    OutputShapeRounding {
        /// It is dropped.
        1 => Floor,
        /// It is kept, if it starts within the input.
        2 => Ceiling,
    }
}

macro_rules! pooling {
    ($(#[$doc:meta])* $name:ident, $axes:literal) => {
        descriptor! {
            $(#[$doc])*
            $name {
                /// What is made of each window.
                1 => algorithm: PoolingAlgorithm,
                /// The window.
                2 => size: [usize; $axes];
                /// Padding before and after each axis.
                3 => padding: [[Size; 2]; $axes] as [[impl Into<Size>; 2]; $axes] = [[0.into(); 2]; $axes],
                /// The stride.
                4 => stride: [usize; $axes] = [1; $axes],
                /// Whether padding counts in a mean.
                5 => padding_method: PaddingMethod = PaddingMethod::Exclude,
                /// Whether an overhanging window is kept.
                6 => rounding: OutputShapeRounding = OutputShapeRounding::Floor,
                /// The layout of input and result.
                7 => layout: DataLayout = DataLayout::ChannelsLast,
                /// The range of the result.
                8 => clamp: Clamp = Clamp::NONE,
            }
        }

        impl Infer for $name {
            fn infer(&self, operands: &Operands<'_>) -> Inferred {
                let [input] = operands.exactly()?;
                let [batch, extent @ .., channels] = self.layout.dims::<{ $axes + 2 }>("input", input)?;
                self.clamp.check()?;
                let window =
                    Window { size: self.size, stride: self.stride, dilation: [1; $axes], padding: self.padding };
                let positions = window.pooled_positions(extent, self.rounding, operands)?;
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
