//! The table of operators. Each module beside it translates one family.

#[macro_use]
mod table;

mod attention;
mod blocks;
mod control;
mod convolution;
mod creation;
mod deformable_convolution;
mod detection;
mod einsum;
mod elementwise;
mod fourier;
mod generator;
mod gguf;
mod group_query;
mod indexing;
mod integer_operators;
mod linear_attention;
mod looping;
mod matrix;
mod microsoft_attention;
#[cfg(feature = "ml")]
mod ml;
mod normalization;
mod old_images;
mod packing;
mod pooling;
mod quantization;
mod ranks;
mod recurrent;
mod recurrent_weights;
mod reduction;
mod resize;
mod rotary;
mod sampling;
mod scan;
mod sequences;
mod shapes;
mod signal;
mod slicing;
mod transposed_convolution;
mod unique;
mod window;

use ulna_core::layers::{ActivationFunction as Function, BinaryOperation as Binary, UnaryOperation as Unary};
use ulna_core::layers::{ArgMinMaxFunction, ComparisonOperation as Comparison, Distribution, ReduceOperation};
use ulna_import::Result;

use self::elementwise::{binary, compare, fold};
use self::normalization::Rows;
use self::reduction::{in_exact_float, reduce, reduce_with};
use self::table::{MICROSOFT, STANDARD, Table, Translation};
use crate::item::Item;
use crate::operator::Op;
use crate::value::Value;

/// The tables that this build has.
const TABLES: &[Table] = &[
    TABLE,
    #[cfg(feature = "ml")]
    ml::TABLE,
];

pub fn names() -> impl Iterator<Item = (&'static str, &'static str)> {
    TABLES.iter().flat_map(|table| table.names).copied()
}

pub fn is_known(domain: &str, name: &str) -> bool {
    find(domain, name).is_some()
}

pub fn translate<'b>(op: &Op<'b>) -> Result<Vec<Item<'b>>> {
    let translation = find(op.node.domain(), &op.node.operator).ok_or_else(|| unsupported!("it is unknown"))?;
    translation(op)
}

fn find(domain: &str, name: &str) -> Option<Translation> {
    TABLES.iter().find_map(|table| (table.find)(domain, name))
}

operators! { |op|
    STANDARD {
        Abs => op.input(0)?.abs(),
        Acos => op.input(0)?.unary(Unary::Acos),
        Acosh => op.input(0)?.unary(Unary::Acosh),
        Add => binary(op, Binary::Add),
        AffineGrid => sampling::affine_grid(op),
        And => op.input(0)?.and(op.input(1)?),
        ArgMax => reduction::position(op, ArgMinMaxFunction::Max),
        ArgMin => reduction::position(op, ArgMinMaxFunction::Min),
        Asin => op.input(0)?.unary(Unary::Asin),
        Asinh => op.input(0)?.unary(Unary::Asinh),
        Atan => op.input(0)?.binary(Binary::Atan2, 1),
        Atanh => op.input(0)?.unary(Unary::Atanh),
        Attention => attention::attention(op),
        AveragePool => pooling::average(op, op.input(0)?),
        BatchNormalization => normalization::batch(op),
        Bernoulli => creation::bernoulli(op),
        BitCast => elementwise::bit_cast(op),
        BitShift => elementwise::bit_shift(op),
        BitwiseAnd => binary(op, Binary::BitwiseAnd),
        BitwiseNot => elementwise::complement(op.input(0)?),
        BitwiseOr => binary(op, Binary::BitwiseOr),
        BitwiseXor => binary(op, Binary::BitwiseXor),
        BlackmanWindow => signal::cosine_window(op, &[0.42, -0.5, 0.08]),
        Cast => elementwise::cast(op, op.data_type("to")?),
        CastLike => elementwise::cast(op, Some(elementwise::type_in_file(op.input(1)?))),
        CausalConvWithState => convolution::causal(op),
        Ceil => op.input(0)?.unary(Unary::Ceil),
        Affine | Celu | Elu | HardSigmoid | HardSwish | LeakyRelu | Mish | ParametricSoftplus | Relu | ScaledTanh | Selu
        | Sigmoid | Softplus | Softsign | Swish | Tanh | ThresholdedRelu => elementwise::activation(op),
        CenterCropPad => slicing::center_crop_pad(op),
        Clip => elementwise::clip(op),
        Col2Im => window::columns_to_image(op),
        Compress => indexing::compress(op),
        Concat => shapes::concatenate(op, op.inputs_from(0)?),
        ConcatFromSequence => sequences::join(op),
        Constant => creation::constant(op),
        ConstantOfShape => creation::constant_of_shape(op),
        Conv => convolution::convolve(op, op.input(0)?, op.input(1)?, op.optional(2)?),
        ConvInteger => integer_operators::integer_convolution(op),
        ConvTranspose => transposed_convolution::transposed(op),
        Cos => op.input(0)?.unary(Unary::Cos),
        Cosh => op.input(0)?.unary(Unary::Cosh),
        Crop => old_images::crop(op),
        CumProd => reduction::running_product(op),
        CumSum => reduction::running_sum(op),
        DFT => signal::dft(op),
        DeformConv => deformable_convolution::deformable(op),
        DepthToSpace => shapes::depth_to_space(op),
        DequantizeLinear => quantization::dequantize_linear(op),
        DequantizePacked => gguf::dequantize(op),
        Div => binary(op, Binary::Div),
        Dropout => elementwise::dropout(op),
        DynamicQuantizeLinear => quantization::quantize_dynamically(op.input(0)?),
        Einsum => einsum::einsum(op),
        Equal => compare(op, Comparison::Equal),
        Erf => op.input(0)?.unary(Unary::Erf),
        Exp => op.input(0)?.exp(),
        Expand => shapes::expand(op),
        Expm1 => op.input(0)?.unary(Unary::Expm1),
        EyeLike => creation::eye_like(op),
        Flatten => shapes::flatten(op),
        Floor => op.input(0)?.floor(),
        GRU => recurrent::gru(op),
        Gather => indexing::gather(op),
        GatherElements => indexing::gather_elements(op),
        GatherND => indexing::gather_nd(op),
        GeGLU => elementwise::gelu(op)?.mul(op.input(1)?),
        Gelu => elementwise::gelu(op),
        Gemm => matrix::gemm(op, op.input(0)?, op.input(1)?, op.optional(2)?),
        GlobalAveragePool => pooling::global(op.input(0)?, ReduceOperation::Mean),
        GlobalLpPool => pooling::norm(op, |powers| pooling::global(powers, ReduceOperation::Sum)),
        GlobalMaxPool => pooling::global(op.input(0)?, ReduceOperation::Max),
        Greater => compare(op, Comparison::Greater),
        GreaterOrEqual => compare(op, Comparison::GreaterOrEqual),
        GridSample => sampling::grid_sample(op),
        GroupNormalization => normalization::group(op),
        GroupedMatMul => matrix::grouped(op),
        HammingWindow => signal::hamming_window(op),
        HannWindow => signal::cosine_window(op, &[0.5, -0.5]),
        Hardmax => normalization::hardmax(op),
        Identity => op.item(0).cloned(),
        If => control::branch(op),
        ImageScaler => old_images::image_scaler(op),
        InstanceNormalization => normalization::instance(op),
        IsInf => elementwise::is_infinite(op),
        IsNaN => op.input(0)?.differs_from(op.input(0)?),
        LRN => normalization::local_response(op),
        LSTM => recurrent::lstm(op),
        LayerNormalization => normalization::layer(op),
        Less => compare(op, Comparison::Less),
        LessOrEqual => compare(op, Comparison::LessOrEqual),
        LinearAttention => linear_attention::linear_attention(op),
        Log => op.input(0)?.log(),
        Log1p => op.input(0)?.unary(Unary::Log1p),
        LogCumSumExp => reduction::running_log_sum_exp(op),
        LogSoftmax => normalization::log_softmax(op),
        Loop => looping::repeat(op),
        LpNormalization => normalization::lp(op),
        LpPool => pooling::norm(op, |powers| pooling::sum(op, powers)),
        MatMul => matrix::product(op.input(0)?, op.input(1)?),
        MatMulInteger => integer_operators::integer_matmul(op),
        Max => fold(op, Binary::Maximum),
        MaxPool => pooling::max(op),
        MaxUnpool => pooling::unpool(op),
        Mean => fold(op, Binary::Add)?.div(op.input_count()),
        MeanVarianceNormalization => normalization::mean_variance(op),
        MelWeightMatrix => signal::mel_weights(op),
        Min => fold(op, Binary::Minimum),
        Mod => binary(op, if op.flag("fmod", false)? { Binary::TruncatedMod } else { Binary::FloorMod }),
        Mul => binary(op, Binary::Mul),
        Multinomial => creation::multinomial(op),
        Neg => op.input(0)?.neg(),
        NonMaxSuppression => detection::suppress(op),
        NonZero => indexing::non_zero(op),
        Not => op.input(0)?.not(),
        OneHot => indexing::one_hot(op),
        Optional => sequences::optional(op),
        OptionalGetElement => sequences::element(op),
        OptionalHasElement => sequences::has_element(op),
        Or => op.input(0)?.or(op.input(1)?),
        PRelu => elementwise::prelu(op),
        Pack => packing::pack(op),
        Pad => slicing::pad(op),
        Pow => elementwise::power(op.input(0)?, op.input(1)?),
        QLinearConv => integer_operators::convolution(op),
        QLinearMatMul => integer_operators::binary(op, matrix::product),
        QuantizeLinear => quantization::quantize_linear(op),
        RMSNormalization | SimplifiedLayerNormalization => normalization::root_mean_square(op),
        RNN => recurrent::rnn(op),
        RandomNormal | RandomNormalLike => creation::random(op, Distribution::Normal),
        RandomUniform | RandomUniformLike => creation::random(op, Distribution::Uniform),
        Range => creation::range(op),
        Reciprocal => op.input(0)?.recip(),
        ReduceL1 => reduce_with(op, |x, axes| axes.sum(x.abs()?)),
        ReduceL2 => reduce_with(op, |x, axes| in_exact_float(x, |x| axes.sum(x.square()?)?.sqrt())),
        ReduceLogSum => reduce_with(op, |x, axes| in_exact_float(x, |x| axes.sum(x)?.log())),
        ReduceLogSumExp => reduce_with(op, reduction::log_sum_exp),
        ReduceMax => reduce(op, ReduceOperation::Max),
        ReduceMean => reduce(op, ReduceOperation::Mean),
        ReduceMin => reduce(op, ReduceOperation::Min),
        ReduceProd => reduce(op, ReduceOperation::Prod),
        ReduceSum => reduce(op, ReduceOperation::Sum),
        ReduceSumSquare => reduce_with(op, |x, axes| axes.sum(x.square()?)),
        Reshape => shapes::reshape(op),
        Resize => resize::resize(op),
        ReverseSequence => indexing::reverse_sequence(op),
        RoiAlign => detection::roi_align(op),
        RotaryEmbedding => rotary::standard(op),
        Round => op.input(0)?.round(),
        STFT => signal::stft(op),
        Scale => op.input(0)?.scale(op.float("scale", 1.0)?),
        Scan => scan::scan(op),
        Scatter | ScatterElements => indexing::scatter_elements(op),
        ScatterND => indexing::scatter_nd(op),
        SequenceAt => sequences::at(op),
        SequenceConstruct | SequenceEmpty => sequences::construct(op),
        SequenceErase => sequences::erase(op),
        SequenceInsert => sequences::insert(op),
        SequenceLength => sequences::length(op),
        SequenceMap => sequences::map(op),
        Shape => shapes::shape(op),
        Shrink => elementwise::shrink(op),
        Sign => op.input(0)?.unary(Unary::Sign),
        Sin => op.input(0)?.unary(Unary::Sin),
        Sinh => op.input(0)?.unary(Unary::Sinh),
        Size => shapes::size(op),
        Slice => slicing::slice(op),
        Softmax => normalization::softmax(op.input(0)?, Rows::standard(op)?),
        SpaceToDepth => shapes::space_to_depth(op),
        Split => slicing::split(op),
        SplitToSequence => sequences::split(op),
        Sqrt => op.input(0)?.sqrt(),
        Squeeze => shapes::squeeze(op),
        StringConcat => binary(op, Binary::Add),
        Sub => binary(op, Binary::Sub),
        Sum => fold(op, Binary::Add),
        SwiGLU => elementwise::swish(op.input(0)?, op.float("alpha", 1.0)?)?.mul(op.input(1)?),
        Tan => op.input(0)?.unary(Unary::Tan),
        TensorScatter => indexing::tensor_scatter(op),
        Tile => shapes::tile(op),
        TopK => reduction::top_k(op),
        Transpose => shapes::transpose(op),
        Trilu => indexing::triangle(op),
        Unique => unique::unique(op),
        Unpack => packing::unpack(op),
        Unsqueeze => shapes::unsqueeze(op),
        Upsample => resize::upsample(op),
        Where => op.input(1)?.keep_if(op.input(0)?, op.input(2)?),
        Xor => compare(op, Comparison::NotEqual),
    }
    MICROSOFT {
        Attention => microsoft_attention::projected(op),
        BiasGelu => op.input(0)?.plus(op.optional(1)?)?.activate(Function::Gelu),
        DequantizeLinear => quantization::dequantize_linear(op),
        DynamicQuantizeLSTM => recurrent::dynamic_lstm(op),
        DynamicQuantizeMatMul => integer_operators::dynamic_matmul(op),
        EmbedLayerNormalization => normalization::embed(op, false),
        FastGelu => op.input(0)?.plus(op.optional(1)?)?.activate(Function::GeluTanH),
        FusedConv => convolution::fused(op),
        FusedGemm => matrix::fused_gemm(op),
        FusedMatMul => matrix::fused_product(op),
        GatherBlockQuantized => blocks::gather(op),
        Gelu => op.input(0)?.activate(Function::Gelu),
        GridSample => sampling::grid_sample(op),
        GroupQueryAttention => group_query::group_query(op),
        MatMulIntegerToFloat => integer_operators::integer_matmul_to_float(op),
        MatMulNBits => blocks::matmul(op),
        MultiHeadAttention => microsoft_attention::multi_head(op),
        QAttention => microsoft_attention::quantized(op),
        QEmbedLayerNormalization => normalization::embed(op, true),
        QGemm => integer_operators::gemm(op),
        QLinearAdd => integer_operators::binary(op, Value::add),
        QLinearAveragePool => integer_operators::pool(op, |x| pooling::average(op, x)),
        QLinearConcat => integer_operators::concatenate(op),
        QLinearGlobalAveragePool => integer_operators::pool(op, |x| pooling::global(x, ReduceOperation::Mean)),
        QLinearLeakyRelu => integer_operators::unary(op, |x| elementwise::named(x, "LeakyRelu", [op.optional_float("alpha")?, None])),
        QLinearMul => integer_operators::binary(op, Value::mul),
        QLinearSigmoid => integer_operators::unary(op, |x| x.activate(Function::Sigmoid)),
        QLinearSoftmax => integer_operators::unary(op, |x| normalization::softmax(x, Rows::quantized(op)?)),
        QLinearWhere => integer_operators::select(op),
        QuantizeLinear => quantization::quantize_linear(op),
        QuickGelu => elementwise::swish(op.input(0)?, op.float("alpha", 1.702)?),
        RotaryEmbedding => rotary::microsoft(op),
        SkipLayerNormalization => normalization::skip(op, true),
        SkipSimplifiedLayerNormalization => normalization::skip(op, false),
    }
}
