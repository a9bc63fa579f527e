//! Operators with a sliding window.

use ulna_core::layers::{
    Convolution2d, Convolution3d, DepthwiseConvolution2d, Fill, Pooling2d, PoolingAlgorithm, TransposeConvolution2d,
    same_padding,
};
use ulna_core::{Layer, ValueId};

use crate::error::Result;
use crate::operator::Op;
use crate::schema::{Operator, Padding};

/// The geometry of a window, from the outermost spatial axis to the innermost.
struct Window<const N: usize> {
    stride: [usize; N],
    dilation: [usize; N],
    padding: [[usize; 2]; N],
}

impl<const N: usize> Window<N> {
    fn new(rule: Padding, extent: [usize; N], size: [usize; N], stride: [i32; N], dilation: [i32; N]) -> Result<Self> {
        let stride = positive("stride", stride)?;
        let dilation = positive("dilation", dilation)?;
        let padding = match rule {
            Padding::SAME => std::array::from_fn(|at| same_padding(extent[at], size[at], stride[at], dilation[at])),
            Padding::VALID => [[0; 2]; N],
            other => return Err(format!("padding {} is unknown", other.0).into()),
        };
        Ok(Self { stride, dilation, padding })
    }
}

fn positive<const N: usize>(what: &str, numbers: [i32; N]) -> Result<[usize; N]> {
    require!(numbers.iter().all(|&number| number > 0), "{what} {numbers:?} is not positive");
    Ok(numbers.map(|number| number as usize))
}

/// The height and width of an image or a filter.
fn plane(op: &mut Op<'_, '_>, position: usize) -> Result<[usize; 2]> {
    op.dims(position).map(|[_, height, width, _]| [height, width])
}

/// Emits a layer whose input, weights and optional bias are at the given positions.
pub fn emit_weighted(op: &mut Op<'_, '_>, layer: impl Into<Layer>, [input, weights, bias]: [usize; 3]) -> Result<()> {
    let operands: Vec<ValueId> =
        [op.input(input)?, op.weights(weights, input)?].into_iter().chain(op.optional(bias)?).collect();
    op.emit(layer, &operands)
}

pub fn convolution_2d(op: &mut Op<'_, '_>) -> Result<()> {
    let options = op.options(Operator::options_as_convolution_options)?;
    let stride = [options.stride_y(), options.stride_x()];
    let dilation = [options.dilation_y(), options.dilation_x()];
    let Window { stride, dilation, padding } =
        Window::new(options.padding(), plane(op, 0)?, plane(op, 1)?, stride, dilation)?;
    let layer = Convolution2d::new().stride(stride).dilation(dilation).padding(padding);
    op.with_fused(options.fused(), |op, clamp| emit_weighted(op, layer.clamp(clamp), [0, 1, 2]))
}

pub fn depthwise(op: &mut Op<'_, '_>) -> Result<()> {
    let options = op.options(Operator::options_as_depthwise_options)?;
    let stride = [options.stride_y(), options.stride_x()];
    let dilation = [options.dilation_y(), options.dilation_x()];
    let Window { stride, dilation, padding } =
        Window::new(options.padding(), plane(op, 0)?, plane(op, 1)?, stride, dilation)?;
    let layer = DepthwiseConvolution2d::new().stride(stride).dilation(dilation).padding(padding);
    op.with_fused(options.fused(), |op, clamp| emit_weighted(op, layer.clamp(clamp), [0, 1, 2]))
}

pub fn convolution_3d(op: &mut Op<'_, '_>) -> Result<()> {
    let options = op.options(Operator::options_as_volume_options)?;
    let [_, extent @ .., _] = op.dims::<5>(0)?;
    let [size @ .., _, _] = op.dims::<5>(1)?;
    let stride = [options.stride_z(), options.stride_y(), options.stride_x()];
    let dilation = [options.dilation_z(), options.dilation_y(), options.dilation_x()];
    let Window { stride, dilation, padding } = Window::new(options.padding(), extent, size, stride, dilation)?;
    let layer = Convolution3d::new().stride(stride).dilation(dilation).padding(padding);
    op.with_fused(options.fused(), |op, clamp| emit_weighted(op, layer.clamp(clamp), [0, 1, 2]))
}

/// Operands: the result's shape, filter, input, bias. The padding is that of a convolution from result to input.
pub fn transposed(op: &mut Op<'_, '_>) -> Result<()> {
    let options = op.options(Operator::options_as_transpose_convolution_options)?;
    let [_, height, width, _] = op.array(0)?;
    let size = plane(op, 1)?;
    let input = plane(op, 2)?;
    let extent = [height, width];
    let Window { stride, padding, .. } =
        Window::new(options.padding(), extent, size, [options.stride_y(), options.stride_x()], [1; 2])?;
    let source = |at: usize| {
        let room = extent[at].saturating_add(padding[at][0] + padding[at][1]).checked_sub(size[at]);
        room.map_or(0, |room| room / stride[at] + 1)
    };
    require!([source(0), source(1)] == input, "a result of {extent:?} does not come from an input of {input:?}");
    let layer = TransposeConvolution2d::new().stride(stride).padding(padding).output_size(Some(extent));
    op.with_fused(options.fused(), |op, clamp| emit_weighted(op, layer.clamp(clamp), [2, 1, 3]))
}

/// The options are three integers: 1 for SAME padding or 2 for VALID, then the strides along width and height.
pub fn media_pipe_transposed(op: &mut Op<'_, '_>) -> Result<()> {
    let (words, _) = op.custom_options()?.as_chunks();
    let [rule, stride_x, stride_y] = words.first_chunk().ok_or("its options are missing")?.map(i32::from_le_bytes);
    let stride = positive("stride", [stride_y, stride_x])?;
    let input = plane(op, 0)?;
    let size = plane(op, 1)?;
    require!(matches!(rule, 1 | 2), "padding {rule} is unknown");
    let padding =
        std::array::from_fn(|at| if rule == 1 { same_padding(input[at], size[at], stride[at], 1) } else { [0; 2] });
    emit_weighted(op, TransposeConvolution2d::new().stride(stride).padding(padding), [0, 1, 2])
}

pub fn pool(op: &mut Op<'_, '_>, algorithm: PoolingAlgorithm) -> Result<()> {
    let options = op.options(Operator::options_as_pool_options)?;
    let input = op.input(0)?;
    let size = positive("window", [options.height(), options.width()])?;
    let Window { stride, padding, .. } =
        Window::new(options.padding(), plane(op, 0)?, size, [options.stride_y(), options.stride_x()], [1; 2])?;
    // No window begins on an empty axis.
    if let (Padding::SAME, [batch, height, width, channels]) = (options.padding(), op.dims(0)?)
        && height * width == 0
    {
        return op.emit(Fill::new(vec![batch, height.div_ceil(stride[0]), width.div_ceil(stride[1]), channels]), &[]);
    }
    op.with_fused(options.fused(), |op, clamp| {
        let pooled = op.add(Pooling2d::new(algorithm, size).stride(stride).padding(padding).clamp(clamp), &[input])?;
        op.emit_stored(pooled)
    })
}
