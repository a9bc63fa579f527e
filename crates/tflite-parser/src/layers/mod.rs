//! One translation for each operator, in the families of `ulna_core::layers`. StableHLO's are a family of their own.

mod blocks;
mod control;
mod convolution;
mod detection;
mod elementwise;
mod indexing;
mod joining;
mod lists;
mod loops;
mod matrix;
mod movement;
mod normalization;
mod pooling;
mod random;
mod recurrent;
mod reduction;
mod rnn;
mod scattering;
mod shapes;
mod signal;
mod slicing;
mod stablehlo;
mod tables;
mod unrolling;
mod window;

use std::collections::BTreeSet;

use ulna_core::layers::*;
use ulna_import::Result;

use crate::ParseError;
use crate::model::{Kind, Model};
use crate::operator::Op;
use crate::schema::{Builtin, Operator};

type Translate = fn(&mut Op<'_, '_>) -> Result<()>;

const CUSTOM: [(&str, Translate); 7] = [
    ("AudioSpectrogram", signal::spectrogram),
    ("Convolution2DTransposeBias", convolution::media_pipe_transposed),
    ("MaxPoolingWithArgmax2D", pooling::max_with_positions),
    ("MaxUnpooling2D", pooling::unpool),
    ("Mfcc", signal::mfcc),
    ("TFLite_Detection_PostProcess", detection::post_process),
    ("aeq.hadamard_rotation", signal::hadamard_rotation),
];

fn builtin(builtin: Builtin) -> Option<Translate> {
    use elementwise::{activation, arithmetic, binary, bitwise, compare, unary};
    Some(match builtin {
        Builtin::ABS | Builtin::COMPLEX_ABS => |op| unary(op, UnaryOperation::Abs),
        Builtin::ADD => |op| arithmetic(op, BinaryOperation::Add, op.table.options_as_add()),
        Builtin::ADD_N => elementwise::add_n,
        Builtin::ARG_MAX => |op| reduction::arg_min_max(op, ArgMinMaxFunction::Max),
        Builtin::ARG_MIN => |op| reduction::arg_min_max(op, ArgMinMaxFunction::Min),
        Builtin::ASSIGN_VARIABLE => control::assign_variable,
        Builtin::ATAN2 => |op| binary(op, BinaryOperation::Atan2),
        Builtin::AVERAGE_POOL_2D => |op| pooling::pool(op, PoolingAlgorithm::Average),
        Builtin::BATCH_MATMUL => matrix::batch_mat_mul,
        Builtin::BATCH_TO_SPACE_ND => movement::batch_to_space,
        Builtin::BIDIRECTIONAL_SEQUENCE_LSTM => recurrent::bidirectional_lstm,
        Builtin::BIDIRECTIONAL_SEQUENCE_RNN => rnn::bidirectional,
        Builtin::BITCAST => elementwise::bitcast,
        Builtin::BITWISE_XOR => |op| bitwise(op, BinaryOperation::BitwiseXor),
        Builtin::BROADCAST_ARGS => shapes::broadcast_args,
        Builtin::BROADCAST_TO => movement::broadcast_to,
        Builtin::BUCKETIZE => indexing::bucketize,
        // Its subgraph has already given the variables their initial values.
        Builtin::CALL_ONCE => |_| Ok(()),
        Builtin::CAST => elementwise::cast,
        Builtin::CEIL => |op| unary(op, UnaryOperation::Ceil),
        Builtin::CONCATENATION => joining::concat,
        Builtin::CONV_2D => convolution::convolution_2d,
        Builtin::CONV_3D => convolution::convolution_3d,
        Builtin::CONV_3D_TRANSPOSE => convolution::transposed_3d,
        Builtin::COS => |op| unary(op, UnaryOperation::Cos),
        Builtin::CUMSUM => reduction::cumulative_sum,
        // A sparse constant becomes dense as it is read.
        Builtin::DENSIFY => |op| op.input(0).and_then(|dense| op.finish([dense])),
        Builtin::DEPTHWISE_CONV_2D => convolution::depthwise,
        Builtin::DEPTH_TO_SPACE => movement::depth_to_space,
        Builtin::DEQUANTIZE => |op| op.emit_first(Dequantize::new(), 1),
        Builtin::DILATE => stablehlo::dilate,
        Builtin::DIV => |op| arithmetic(op, BinaryOperation::Div, op.table.options_as_div()),
        Builtin::DYNAMIC_UPDATE_SLICE => |op| op.emit_first(DynamicUpdateSlice::new(), 3),
        Builtin::ELU => |op| activation(op, ActivationFunction::Elu),
        Builtin::EMBEDDING_LOOKUP => indexing::embedding_lookup,
        Builtin::EQUAL => |op| compare(op, ComparisonOperation::Equal),
        Builtin::EXP => |op| unary(op, UnaryOperation::Exp),
        Builtin::EXPAND_DIMS => shapes::expand_dims,
        Builtin::FAKE_QUANT => elementwise::fake_quantize,
        Builtin::FILL => shapes::fill,
        Builtin::FLOOR => |op| unary(op, UnaryOperation::Floor),
        Builtin::FLOOR_DIV => |op| binary(op, BinaryOperation::FloorDiv),
        Builtin::FLOOR_MOD => |op| binary(op, BinaryOperation::FloorMod),
        Builtin::FULLY_CONNECTED => matrix::fully_connected,
        Builtin::GATHER => indexing::gather,
        Builtin::GATHER_ND => |op| op.emit_first(GatherNd::new(), 2),
        Builtin::GELU => elementwise::gelu,
        Builtin::GREATER => |op| compare(op, ComparisonOperation::Greater),
        Builtin::GREATER_EQUAL => |op| compare(op, ComparisonOperation::GreaterOrEqual),
        Builtin::HARD_SWISH => |op| activation(op, ActivationFunction::HardSwish),
        Builtin::HASHTABLE => tables::table,
        Builtin::HASHTABLE_FIND => tables::find,
        Builtin::HASHTABLE_IMPORT => tables::import,
        Builtin::HASHTABLE_SIZE => tables::size,
        Builtin::IF => control::branch,
        Builtin::IMAG => |op| unary(op, UnaryOperation::Imaginary),
        Builtin::L2_NORMALIZATION => normalization::l2,
        Builtin::L2_POOL_2D => |op| pooling::pool(op, PoolingAlgorithm::L2),
        Builtin::LEAKY_RELU => elementwise::leaky_relu,
        Builtin::LESS => |op| compare(op, ComparisonOperation::Less),
        Builtin::LESS_EQUAL => |op| compare(op, ComparisonOperation::LessOrEqual),
        Builtin::LOCAL_RESPONSE_NORMALIZATION => normalization::local_response,
        Builtin::LOG => |op| unary(op, UnaryOperation::Log),
        Builtin::LOGICAL_AND => |op| op.emit_first(LogicalBinary::new(LogicalBinaryOperation::LogicalAnd), 2),
        Builtin::LOGICAL_NOT => |op| unary(op, UnaryOperation::LogicalNot),
        Builtin::LOGICAL_OR => |op| op.emit_first(LogicalBinary::new(LogicalBinaryOperation::LogicalOr), 2),
        Builtin::LOGISTIC => |op| activation(op, ActivationFunction::Sigmoid),
        Builtin::LOG_SOFTMAX => |op| op.emit_first(LogSoftmax::new(), 1),
        Builtin::LSTM => recurrent::single_lstm,
        Builtin::MATRIX_DIAG => scattering::matrix_diagonal,
        Builtin::MATRIX_SET_DIAG => scattering::set_matrix_diagonal,
        Builtin::MAXIMUM => |op| binary(op, BinaryOperation::Maximum),
        Builtin::MAX_POOL_2D => |op| pooling::pool(op, PoolingAlgorithm::Max),
        Builtin::MEAN => |op| reduction::reduce(op, ReduceOperation::Mean),
        Builtin::MINIMUM => |op| binary(op, BinaryOperation::Minimum),
        Builtin::MIRROR_PAD => movement::mirror_pad,
        Builtin::MUL => |op| arithmetic(op, BinaryOperation::Mul, op.table.options_as_mul()),
        Builtin::MULTINOMIAL => |op| random::random(op, Distribution::Categorical),
        Builtin::NEG => |op| unary(op, UnaryOperation::Neg),
        Builtin::NON_MAX_SUPPRESSION_V4 => |op| detection::non_max_suppression(op, false),
        Builtin::NON_MAX_SUPPRESSION_V5 => |op| detection::non_max_suppression(op, true),
        Builtin::NOT_EQUAL => |op| compare(op, ComparisonOperation::NotEqual),
        Builtin::ONE_HOT => indexing::one_hot,
        Builtin::PACK => joining::pack,
        Builtin::PAD | Builtin::PADV2 => movement::pad,
        Builtin::POW => |op| binary(op, BinaryOperation::Power),
        Builtin::PRELU => |op| op.emit_first(Prelu::new(), 2),
        Builtin::QUANTIZE => |op| op.emit_first(Quantize::new(), 1),
        Builtin::RANDOM_STANDARD_NORMAL => |op| random::random(op, Distribution::Normal),
        Builtin::RANDOM_UNIFORM => |op| random::random(op, Distribution::Uniform),
        Builtin::RANGE => shapes::range,
        Builtin::RANK => shapes::rank,
        Builtin::READ_VARIABLE => control::read_variable,
        Builtin::REAL => |op| unary(op, UnaryOperation::Real),
        Builtin::REDUCE_ALL => |op| reduction::reduce(op, ReduceOperation::All),
        Builtin::REDUCE_ANY => |op| reduction::reduce(op, ReduceOperation::Any),
        Builtin::REDUCE_MAX => |op| reduction::reduce(op, ReduceOperation::Max),
        Builtin::REDUCE_MIN => |op| reduction::reduce(op, ReduceOperation::Min),
        Builtin::REDUCE_PROD => |op| reduction::reduce(op, ReduceOperation::Prod),
        Builtin::RELU => |op| op.emit_first(Activation::relu(), 1),
        Builtin::RELU6 => |op| op.emit_first(Activation::bounded_relu(0.0, 6.0), 1),
        Builtin::RELU_0_TO_1 => |op| op.emit_first(Activation::bounded_relu(0.0, 1.0), 1),
        Builtin::RELU_N1_TO_1 => |op| op.emit_first(Activation::bounded_relu(-1.0, 1.0), 1),
        Builtin::RESHAPE => shapes::reshape,
        Builtin::RESIZE_BILINEAR => movement::resize_bilinear,
        Builtin::RESIZE_NEAREST_NEIGHBOR => movement::resize_nearest,
        Builtin::REVERSE_SEQUENCE => indexing::reverse_sequence,
        Builtin::REVERSE_V2 => |op| op.axes(1).and_then(|axes| op.emit_first(ReverseV2::new(axes), 1)),
        Builtin::RFFT2D => |op| op.fixed_array(1).and_then(|size| op.emit_first(Rfft2d::new(size), 1)),
        Builtin::RIGHT_SHIFT => |op| bitwise(op, BinaryOperation::RightShift),
        Builtin::RNN => rnn::single,
        Builtin::ROUND => |op| unary(op, UnaryOperation::Round),
        Builtin::RSQRT => |op| unary(op, UnaryOperation::Rsqrt),
        Builtin::SCATTER_ND => scattering::scatter_nd,
        Builtin::SEGMENT_SUM => scattering::segment_sum,
        Builtin::SELECT => |op| elementwise::select(op, true),
        Builtin::SELECT_V2 => |op| elementwise::select(op, false),
        Builtin::SHAPE => shapes::shape,
        Builtin::SIGN => |op| unary(op, UnaryOperation::Sign),
        Builtin::SIN => |op| unary(op, UnaryOperation::Sin),
        Builtin::SLICE => slicing::slice,
        Builtin::SOFTMAX => normalization::softmax,
        Builtin::SPACE_TO_BATCH_ND => movement::space_to_batch,
        Builtin::SPACE_TO_DEPTH => movement::space_to_depth,
        Builtin::SPARSE_TO_DENSE => scattering::sparse_to_dense,
        Builtin::SPLIT => joining::split,
        Builtin::SPLIT_V => joining::split_unevenly,
        Builtin::SQRT => |op| unary(op, UnaryOperation::Sqrt),
        Builtin::SQUARE => |op| activation(op, ActivationFunction::Square),
        Builtin::SQUARED_DIFFERENCE => |op| binary(op, BinaryOperation::SqDiff),
        Builtin::SQUEEZE => shapes::squeeze,
        Builtin::STABLEHLO_ADD => |op| binary(op, BinaryOperation::Add),
        Builtin::STABLEHLO_AND => |op| bitwise(op, BinaryOperation::BitwiseAnd),
        Builtin::STABLEHLO_COMPOSITE => control::composite,
        Builtin::STABLEHLO_GATHER => stablehlo::gather,
        Builtin::STABLEHLO_MAXIMUM => |op| binary(op, BinaryOperation::Maximum),
        Builtin::STABLEHLO_MINIMUM => |op| binary(op, BinaryOperation::Minimum),
        Builtin::STABLEHLO_MULTIPLY => |op| binary(op, BinaryOperation::Mul),
        Builtin::STABLEHLO_PAD => stablehlo::pad,
        Builtin::STABLEHLO_REDUCE_WINDOW => stablehlo::reduce_window,
        Builtin::STABLEHLO_SCATTER => stablehlo::scatter,
        Builtin::STABLEHLO_SHIFT_LEFT => |op| bitwise(op, BinaryOperation::LeftShift),
        Builtin::STRIDED_SLICE => slicing::strided_slice,
        Builtin::SUB => |op| arithmetic(op, BinaryOperation::Sub, op.table.options_as_sub()),
        Builtin::SUM => |op| reduction::reduce(op, ReduceOperation::Sum),
        Builtin::SVDF => recurrent::svdf,
        Builtin::TANH => |op| activation(op, ActivationFunction::TanH),
        Builtin::TILE => |op| op.sizes(1).and_then(|multiples| op.emit_first(Tile::sized(multiples), 1)),
        Builtin::TOPK_V2 => |op| op.array(1).and_then(|[k]| op.emit_first(TopK::sized(k), 1)),
        Builtin::TRANSPOSE => movement::transpose,
        Builtin::TRANSPOSE_CONV => convolution::transposed,
        Builtin::UNIDIRECTIONAL_SEQUENCE_LSTM => recurrent::sequence_lstm,
        Builtin::UNIDIRECTIONAL_SEQUENCE_RNN => rnn::sequence,
        Builtin::UNIQUE => indexing::unique,
        Builtin::UNPACK => joining::unpack,
        Builtin::UNSORTED_SEGMENT_MAX => |op| scattering::unsorted_segments(op, ScatterNdFunction::Max),
        Builtin::UNSORTED_SEGMENT_MIN => |op| scattering::unsorted_segments(op, ScatterNdFunction::Min),
        Builtin::UNSORTED_SEGMENT_PROD => |op| scattering::unsorted_segments(op, ScatterNdFunction::Mul),
        Builtin::UNSORTED_SEGMENT_SUM => |op| scattering::unsorted_segments(op, ScatterNdFunction::Add),
        Builtin::VAR_HANDLE => control::variable_handle,
        Builtin::WHERE => indexing::non_zero,
        Builtin::WHILE => loops::repeat,
        Builtin::ZEROS_LIKE => |op| op.shape(0).and_then(|shape| op.emit(Fill::sized(shape.to_vec()), &[])),
        _ => return None,
    })
}

fn find(kind: Kind<'_>) -> Option<Translate> {
    match kind {
        Kind::Builtin(code) => builtin(code),
        Kind::Custom(name) => CUSTOM.iter().find(|custom| custom.0 == name).map(|custom| custom.1),
    }
}

pub fn is_known(kind: Kind<'_>) -> bool {
    find(kind).is_some()
}

pub fn names() -> impl Iterator<Item = &'static str> {
    let builtins = (0..).map(Builtin).map_while(|code| Some((code, code.variant_name()?)));
    builtins.filter_map(|(code, name)| builtin(code).and(Some(name))).chain(CUSTOM.map(|custom| custom.0))
}

/// Refuses a model with the names of all its unknown operators.
pub fn check_known<'a>(model: &Model<'a>, operators: &[Operator<'a>]) -> Result<(), ParseError> {
    let mut unknown = BTreeSet::new();
    for &operator in operators {
        let kind = model.kind(operator)?;
        if !is_known(kind) {
            unknown.insert(kind.to_string());
        }
    }
    if unknown.is_empty() { Ok(()) } else { Err(ParseError::UnknownOperators(unknown.into_iter().collect())) }
}

/// Adds an operator's layers; for an unknown one, a stand-in whose results are as the file declares them.
pub fn translate(kind: Kind<'_>, op: &mut Op<'_, '_>) -> Result<()> {
    if let Some(translate) = find(kind) {
        return translate(op);
    }
    op.require_fixed_shapes()?;
    let outputs = (0..op.output_count()).map(|position| op.declared_info(position)).collect::<Result<_>>()?;
    let options = op.custom_options()?.to_vec();
    let (name, inputs) = (kind.to_string(), op.inputs()?);
    op.builder.budget().text(name.len())?;
    op.emit(StandIn::new(name, outputs).options(options), &inputs)
}
