//! What a graph can compute: one plain descriptor for each kind of layer.
//!
//! `new` takes a descriptor's required fields, and each other field has a setter of its own name. A descriptor's
//! documentation lists its operands; one in brackets may be left out. Sizes, strides and paddings run from the
//! outermost spatial axis to the innermost, so `[height, width]`. An axis may count from the end, as -1 does.

/// Declares a descriptor. Fields before the `;` are arguments of `new`; those after it have defaults and setters.
macro_rules! descriptor {
    ($(#[$doc:meta])* $name:ident {
        $($(#[$required_doc:meta])* $required:ident: $required_type:ty),*;
        $($(#[$optional_doc:meta])* $optional:ident: $optional_type:ty = $default:expr),* $(,)?
    }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$required_doc])* pub $required: $required_type,)*
            $($(#[$optional_doc])* pub $optional: $optional_type,)*
        }

        #[allow(clippy::new_without_default)]
        impl $name {
            /// The descriptor with its other fields at their defaults.
            pub fn new($($required: $required_type),*) -> Self {
                Self { $($required,)* $($optional: $default,)* }
            }

            $(
                $(#[$optional_doc])*
                #[must_use]
                pub fn $optional(mut self, $optional: $optional_type) -> Self {
                    self.$optional = $optional;
                    self
                }
            )*
        }
    };
}

/// Returns the formatted reason as an error unless the condition holds.
macro_rules! require {
    ($condition:expr, $($reason:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($reason)+));
        }
    };
}

mod blocks;
mod control;
mod conversion;
mod convolution;
mod detection;
mod elementwise;
mod indexing;
mod joining;
mod matrix;
mod movement;
mod normalization;
mod operands;
mod pooling;
mod recurrent;
mod reduction;
mod resize;
mod signal;
mod window;

pub use blocks::*;
pub use control::*;
pub use conversion::*;
pub use convolution::*;
pub use detection::*;
pub use elementwise::*;
pub use indexing::*;
pub use joining::*;
pub use matrix::*;
pub use movement::*;
pub use normalization::*;
pub(crate) use operands::Operands;
use operands::{Infer, Inferred};
pub use pooling::*;
pub use recurrent::*;
pub use reduction::*;
pub use resize::*;
pub use signal::*;
pub use window::{DataLayout, same_padding};

use crate::TensorInfo;

macro_rules! layers {
    ($($name:ident)*) => {
        /// Any layer. Each variant holds the descriptor of its name, and each descriptor converts into it.
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub enum Layer {
            $(#[doc = concat!("See [`", stringify!($name), "`].")] $name($name),)*
        }

        impl Layer {
            /// The name of every kind of layer.
            pub const KINDS: &[&str] = &[$(stringify!($name)),*];

            /// The descriptor's name, such as `Convolution2d`.
            pub fn kind(&self) -> &'static str {
                match self {
                    $(Self::$name(_) => stringify!($name),)*
                }
            }

            fn rules(&self) -> &dyn Infer {
                match self {
                    $(Self::$name(descriptor) => descriptor,)*
                }
            }
        }

        $(impl From<$name> for Layer {
            fn from(descriptor: $name) -> Self {
                Self::$name(descriptor)
            }
        })*
    };
}

layers! {
    Activation ArgMinMax BatchMatMul BatchNormalization BatchToSpaceNd BroadcastTo Cast ChannelShuffle Comparison
    Concat Convolution2d Convolution3d CumulativeSum DepthToSpace DepthwiseConvolution2d Dequantize
    DetectionPostProcess DynamicSlice DynamicUpdateSlice ElementwiseBinary ElementwiseUnary FakeQuantization Fill
    FullyConnected Gather GatherNd If InstanceNormalization L2Normalization LogicalBinary LogSoftmax Lstm
    NonMaxSuppression Normalization OneHot Pad Permute Pooling2d Pooling3d Prelu Quantize Rank Reduce Reshape Resize
    ReverseSequence ReverseV2 Rfft2d ScatterNd Select ShapeOf Slice Softmax SpaceToBatchNd SpaceToDepth Splitter Stack
    StandIn StridedSlice Svdf Tile TopK Transpose TransposeConvolution2d While
}

/// A field that several kinds of layer have, borrowed as the layer is.
macro_rules! field {
    ($layer:ident.clamp) => {
        field!($layer.clamp of
            Convolution2d Convolution3d DepthwiseConvolution2d ElementwiseBinary FullyConnected Pooling2d
            TransposeConvolution2d)
    };
    ($layer:ident.layout) => {
        field!($layer.layout of
            BatchNormalization BatchToSpaceNd Convolution2d Convolution3d DepthToSpace DepthwiseConvolution2d
            InstanceNormalization L2Normalization Normalization Pooling2d Pooling3d Resize SpaceToBatchNd SpaceToDepth
            TransposeConvolution2d)
    };
    ($layer:ident.$field:ident of $($kind:ident)*) => {
        match $layer {
            $(Layer::$kind($kind { $field, .. }))|* => Some($field),
            _ => None,
        }
    };
}

impl Layer {
    /// The range to which the layer clamps its result, if it is of a kind into which any range can be fused.
    pub fn clamp(&self) -> Option<Clamp> {
        field!(self.clamp).copied()
    }

    /// [`Self::clamp`], to change.
    pub fn clamp_mut(&mut self) -> Option<&mut Clamp> {
        field!(self.clamp)
    }

    /// Where the layer expects the channels of its first operand and puts those of its result, if that matters to it.
    pub fn layout(&self) -> Option<DataLayout> {
        field!(self.layout).copied()
    }

    /// [`Self::layout`], to change.
    pub fn layout_mut(&mut self) -> Option<&mut DataLayout> {
        field!(self.layout)
    }

    /// For a layer that has its channels first: its twin with the channels last, and how many of its leading operands
    /// must be transposed to suit that twin. The result must be transposed back.
    pub fn with_channels_last(&self) -> Option<(Self, usize)> {
        let mut twin = self.clone();
        let layout = std::mem::replace(twin.layout_mut()?, DataLayout::ChannelsLast);
        let filter_too = matches!(self, Self::Convolution2d(_) | Self::TransposeConvolution2d(_));
        (layout == DataLayout::ChannelsFirst).then_some((twin, 1 + usize::from(filter_too)))
    }

    pub(crate) fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let results = self.rules().infer(operands)?;
        operands.check_encodings(&results)?;
        Ok(results)
    }

    pub(crate) fn multiply_adds(&self, inputs: &[&TensorInfo], outputs: &[&TensorInfo]) -> u64 {
        self.rules().multiply_adds(inputs, outputs)
    }
}
