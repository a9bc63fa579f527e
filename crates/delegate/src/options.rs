//! A node's options: from LiteRT's C structs to the file format's tables.

use std::ffi::c_int;

use flatbuffers::{FlatBufferBuilder, UnionWIPOffset, Vector, WIPOffset};
use ulna::tflite::internal::schema::*;

use crate::abi::slice;
use crate::subgraph::Node;

/// These call subgraphs, or share resources with others. LiteRT runs them, and offers those subgraphs by themselves.
const LEFT_TO_LITERT: [Builtin; 11] = [
    Builtin::ASSIGN_VARIABLE,
    Builtin::CALL_ONCE,
    Builtin::IF,
    Builtin::READ_VARIABLE,
    Builtin::STABLEHLO_COMPOSITE,
    Builtin::STABLEHLO_GATHER,
    Builtin::STABLEHLO_PAD,
    Builtin::STABLEHLO_REDUCE_WINDOW,
    Builtin::STABLEHLO_SCATTER,
    Builtin::VAR_HANDLE,
    Builtin::WHILE,
];

/// Whether [`write`] gives all that an operator's meaning depends on.
pub fn can_write(builtin: Builtin) -> bool {
    !LEFT_TO_LITERT.contains(&builtin)
}

/// Declares a C enum, and how it becomes a table's field.
macro_rules! c_enum {
    ($($name:ident => $field:ty: $convert:expr;)*) => {$(
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        struct $name(c_int);

        impl From<$name> for $field {
            fn from(number: $name) -> Self {
                $convert(number.0)
            }
        }
    )*};
}

c_enum! {
    CPadding => Padding: |number| Padding((number - 1) as i8);
    CFused => Fused: |number| Fused(number as i8);
    CFlag => bool: |number| number != 0;
    CMirror => bool: |number| number == 2;
}

/// Each row has some operators, their tag in the union and its table, and the start of their C struct. That has the
/// table's names for its fields, and in brackets the types of those that the table lacks.
macro_rules! tables {
    ($($($builtin:ident)|+ => $tag:ident $table:ident $arguments:ident {
        $($([$skipped:ty])? $field:ident: $type:ty),*
    })*) => {
        #[cfg(test)]
        const PLAIN_TAGS: &[Options] = &[$(Options::$tag),*];

        /// # Safety
        /// The node's data is its operator's struct.
        #[allow(clippy::useless_conversion, reason = "most fields have the same type on both sides")]
        unsafe fn plain(file: &mut FlatBufferBuilder<'_>, node: &Node) -> Option<Table> {
            match node.builtin {
                $($(Builtin::$builtin)|+ => {
                    #[repr(C)]
                    struct Stored { $($field: Field<($($skipped,)?), $type>),* }
                    // SAFETY: the caller's promise.
                    let stored = unsafe { &*node.builtin_data.cast::<Stored>() };
                    let arguments = $arguments { $($field: stored.$field.1.into()),* };
                    Some((Options::$tag, $table::create(file, &arguments).as_union_value()))
                })*
                _ => None,
            }
        }
    };
}

/// A field of a C struct, after what is skipped before it.
#[repr(C)]
struct Field<Skipped, T>(Skipped, T);

type Table = (Options, WIPOffset<UnionWIPOffset>);

tables! {
    ADD => Add FusedOptions FusedOptionsArgs { fused: CFused }
    AVERAGE_POOL_2D | L2_POOL_2D | MAX_POOL_2D => PoolOptions PoolOptions PoolOptionsArgs {
        padding: CPadding, stride_x: i32, stride_y: i32, width: i32, height: i32, fused: CFused
    }
    BATCH_MATMUL => MatMulOptions MatMulOptions MatMulOptionsArgs { transpose_x: bool, transpose_y: bool, asymmetric: bool }
    BIDIRECTIONAL_SEQUENCE_LSTM => BidirectionalLstmOptions BidirectionalLstmOptions BidirectionalLstmOptionsArgs {
        fused: CFused, cell_clip: f32, projection_clip: f32, merge: bool, time_major: bool, asymmetric: bool
    }
    BIDIRECTIONAL_SEQUENCE_RNN => BidirectionalRnnOptions BidirectionalRnnOptions BidirectionalRnnOptionsArgs {
        time_major: bool, fused: CFused, merge: bool, asymmetric: bool
    }
    CONCATENATION => ConcatOptions ConcatOptions ConcatOptionsArgs { axis: i32, fused: CFused }
    CONV_2D => ConvolutionOptions ConvolutionOptions ConvolutionOptionsArgs {
        padding: CPadding, stride_x: i32, stride_y: i32, fused: CFused, dilation_x: i32, dilation_y: i32
    }
    CONV_3D | CONV_3D_TRANSPOSE => VolumeOptions VolumeOptions VolumeOptionsArgs {
        padding: CPadding, stride_x: i32, stride_y: i32, stride_z: i32,
        dilation_x: i32, dilation_y: i32, dilation_z: i32, fused: CFused
    }
    CUMSUM => CumsumOptions CumsumOptions CumsumOptionsArgs { exclusive: bool, reverse: bool }
    DEPTHWISE_CONV_2D => DepthwiseOptions DepthwiseOptions DepthwiseOptionsArgs {
        padding: CPadding, stride_x: i32, stride_y: i32, [i32] fused: CFused, dilation_x: i32, dilation_y: i32
    }
    DEPTH_TO_SPACE => DepthToSpace BlockOptions BlockOptionsArgs { size: i32 }
    DIV => Div FusedOptions FusedOptionsArgs { fused: CFused }
    FAKE_QUANT => FakeQuantOptions FakeQuantOptions FakeQuantOptionsArgs { min: f32, max: f32, bits: i32, narrow: bool }
    FULLY_CONNECTED => DenseOptions DenseOptions DenseOptionsArgs {
        fused: CFused, shuffled: CFlag, keep_dims: bool, asymmetric: bool
    }
    GATHER => GatherOptions GatherOptions GatherOptionsArgs { axis: i32, batch_dims: i32 }
    GELU => GeluOptions GeluOptions GeluOptionsArgs { approximate: bool }
    L2_NORMALIZATION => Norm FusedOptions FusedOptionsArgs { fused: CFused }
    LEAKY_RELU => LeakyReluOptions LeakyReluOptions LeakyReluOptionsArgs { alpha: f32 }
    LOCAL_RESPONSE_NORMALIZATION => LocalResponseOptions LocalResponseOptions LocalResponseOptionsArgs {
        radius: i32, bias: f32, alpha: f32, beta: f32
    }
    LSTM => LstmOptions LstmOptions LstmOptionsArgs {
        fused: CFused, cell_clip: f32, projection_clip: f32, basic: CFlag, asymmetric: bool
    }
    MEAN | REDUCE_ALL | REDUCE_ANY | REDUCE_MAX | REDUCE_MIN | REDUCE_PROD | SUM =>
        ReduceOptions ReduceOptions ReduceOptionsArgs { keep_dims: bool }
    MIRROR_PAD => MirrorPadOptions MirrorPadOptions MirrorPadOptionsArgs { symmetric: CMirror }
    MUL => Mul FusedOptions FusedOptionsArgs { fused: CFused }
    MULTINOMIAL | RANDOM_STANDARD_NORMAL | RANDOM_UNIFORM =>
        RandomOptions RandomOptions RandomOptionsArgs { seed: i32, second_seed: i32 }
    ONE_HOT => OneHotOptions OneHotOptions OneHotOptionsArgs { axis: i32 }
    PACK => Pack StackOptions StackOptionsArgs { [i32] axis: i32 }
    RESIZE_BILINEAR => BilinearOptions BilinearOptions BilinearOptionsArgs { align_corners: bool, half_pixel_centers: bool }
    RESIZE_NEAREST_NEIGHBOR => NearestOptions NearestOptions NearestOptionsArgs {
        align_corners: bool, half_pixel_centers: bool
    }
    REVERSE_SEQUENCE => ReverseSequenceOptions ReverseSequenceOptions ReverseSequenceOptionsArgs {
        sequence_axis: i32, batch_axis: i32
    }
    RNN => RnnOptions RnnOptions RnnOptionsArgs { fused: CFused, asymmetric: bool }
    SOFTMAX => SoftmaxOptions SoftmaxOptions SoftmaxOptionsArgs { beta: f32 }
    SPACE_TO_DEPTH => SpaceToDepth BlockOptions BlockOptionsArgs { size: i32 }
    STRIDED_SLICE => StridedSliceOptions StridedSliceOptions StridedSliceOptionsArgs {
        begin_mask: u32, end_mask: u32, ellipsis_mask: u32, new_axis_mask: u32, shrink_axis_mask: u32, relative_end: bool
    }
    SUB => Sub FusedOptions FusedOptionsArgs { fused: CFused }
    SVDF => SvdfOptions SvdfOptions SvdfOptionsArgs { rank: i32, fused: CFused, asymmetric: bool }
    TRANSPOSE_CONV => TransposeConvolutionOptions TransposeConvolutionOptions TransposeConvolutionOptionsArgs {
        padding: CPadding, stride_x: i32, stride_y: i32, fused: CFused
    }
    UNIDIRECTIONAL_SEQUENCE_LSTM => SequenceLstmOptions SequenceLstmOptions SequenceLstmOptionsArgs {
        fused: CFused, cell_clip: f32, projection_clip: f32, time_major: bool, asymmetric: bool, diagonal: bool
    }
    UNIDIRECTIONAL_SEQUENCE_RNN => SequenceRnnOptions SequenceRnnOptions SequenceRnnOptionsArgs {
        time_major: bool, fused: CFused, asymmetric: bool
    }
    UNPACK => Unpack StackOptions StackOptionsArgs { [i32] axis: i32 }
}

/// The options of RESHAPE and of SQUEEZE.
#[repr(C)]
struct ShortList {
    numbers: [i32; 8],
    count: c_int,
}

/// Those of BUCKETIZE.
#[repr(C)]
struct Boundaries {
    count: c_int,
    start: *const f32,
}

fn short_list<'a>(file: &mut FlatBufferBuilder<'a>, list: &ShortList) -> Option<WIPOffset<Vector<'a, c_int>>> {
    Some(file.create_vector(list.numbers.get(..list.count as usize)?))
}

/// Writes a node's options, if it has any that Ulna reads.
pub fn write(file: &mut FlatBufferBuilder<'_>, node: &Node) -> Option<Table> {
    let data = Some(node.builtin_data).filter(|data| !data.is_null())?;
    // SAFETY: LiteRT gives each operator its own kind of struct.
    unsafe {
        match node.builtin {
            Builtin::BUCKETIZE => {
                let Boundaries { count, start } = *data.cast();
                let arguments = BucketOptionsArgs { boundaries: Some(file.create_vector(slice(start, count))) };
                Some((Options::BucketOptions, BucketOptions::create(file, &arguments).as_union_value()))
            }
            Builtin::RESHAPE => {
                let arguments = ReshapeOptionsArgs { shape: short_list(file, &*data.cast()) };
                Some((Options::ReshapeOptions, ReshapeOptions::create(file, &arguments).as_union_value()))
            }
            Builtin::SQUEEZE => {
                let arguments = SqueezeOptionsArgs { axes: short_list(file, &*data.cast()) };
                Some((Options::SqueezeOptions, SqueezeOptions::create(file, &arguments).as_union_value()))
            }
            _ => plain(file, node),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An operator whose options are dropped would run with its defaults.
    #[test]
    fn all_options_that_the_parser_reads_are_written_or_left_to_litert() {
        let lists = [Options::BucketOptions, Options::ReshapeOptions, Options::SqueezeOptions];
        let unwritten = Options::ENUM_VALUES.iter().filter(|tag| !PLAIN_TAGS.contains(tag) && !lists.contains(tag));
        assert_eq!(
            format!("{:?}", Vec::from_iter(unwritten)),
            "[NONE, IfOptions, WhileOptions, CallOnceOptions, TableOptions, VariableOptions]"
        );
        let of_stablehlo =
            "[NONE, ScatterOptions, SpreadingOptions, WindowOptions, SliceGatherOptions, CompositeOptions]";
        assert_eq!(format!("{:?}", MoreOptions::ENUM_VALUES), of_stablehlo);
    }
}
