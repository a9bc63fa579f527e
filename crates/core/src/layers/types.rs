//! Which layers take the types that not all layers are defined for.

use super::Layer;
use crate::DataType;

impl Layer {
    /// Whether an operand or a result may have a type. The layer's own rule decides which of them.
    pub(super) fn takes(&self, data_type: DataType) -> bool {
        match data_type {
            DataType::F64 => self.takes_f64(),
            DataType::U64 => self.takes_u64(),
            DataType::BF16 => self.takes_any_type() || matches!(self, Self::Bitcast(_) | Self::DynamicUpdateSlice(_)),
            DataType::String => self.takes_any_type() || self.computes_with_strings(),
            DataType::Tensor | DataType::Map => self.takes_any_type(),
            _ => true,
        }
    }

    /// The other layers are defined in `f32`, to which no `f64` may be rounded silently.
    fn takes_f64(&self) -> bool {
        !matches!(
            self,
            Self::BlockDequantize(_)
                | Self::BlockFullyConnected(_)
                | Self::DetectionPostProcess(_)
                | Self::FakeQuantization(_)
                | Self::InstanceNormalization(_)
                | Self::L2Normalization(_)
                | Self::Lstm(_)
                | Self::NonMaxSuppression(_)
                | Self::Normalization(_)
                | Self::Quantize(_)
                | Self::Random(_)
                | Self::Resize(_)
                | Self::Svdf(_)
        )
    }

    /// The other layers would order its upper half below zero.
    fn takes_u64(&self) -> bool {
        self.takes_any_type()
            || matches!(
                self,
                Self::Bitcast(_)
                    | Self::Comparison(_)
                    | Self::CumulativeSum(_)
                    | Self::DynamicUpdateSlice(_)
                    | Self::ElementwiseBinary(_)
                    | Self::ElementwiseUnary(_)
                    | Self::NonZero(_)
                    | Self::Pad(_)
            )
    }

    fn computes_with_strings(&self) -> bool {
        matches!(self, Self::Comparison(_) | Self::ElementwiseBinary(_) | Self::Lookup(_))
    }

    /// These do not look at elements, or have rules for each type. The runtime updates bytes in place, so no update is among them.
    fn takes_any_type(&self) -> bool {
        match self {
            Self::DynamicUpdateSlice(_) | Self::UpdateCache(_) => false,
            Self::Cast(_)
            | Self::ConcatFromSequence(_)
            | Self::If(_)
            | Self::ItemShapes(_)
            | Self::Rank(_)
            | Self::Select(_)
            | Self::ShapeOf(_)
            | Self::SplitToSequence(_)
            | Self::StandIn(_)
            | Self::UnzipMap(_)
            | Self::While(_)
            | Self::ZipMap(_) => true,
            _ => self.movement().is_some(),
        }
    }
}
