use ulna_core::layers::*;
use ulna_core::{DataType, Layer, Size, ValueId};

use super::window::{Window, kernel, media_pipe_padding, plane};
use crate::operator::Op;
use crate::schema::Operator;
use ulna_import::Result;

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
    let (extent, size) = (plane(op, 0)?, kernel(op, 1)?);
    let Window { stride, dilation, padding } = Window::new(op, options.padding(), extent, size, stride, dilation)?;
    let layer = Convolution2d::new().stride(stride).dilation(dilation).padding(padding);
    op.with_fused(options.fused(), |op, clamp| emit_weighted(op, layer.clamp(clamp), [0, 1, 2]))
}

pub fn depthwise(op: &mut Op<'_, '_>) -> Result<()> {
    let options = op.options(Operator::options_as_depthwise_options)?;
    let stride = [options.stride_y(), options.stride_x()];
    let dilation = [options.dilation_y(), options.dilation_x()];
    let (extent, size) = (plane(op, 0)?, kernel(op, 1)?);
    let Window { stride, dilation, padding } = Window::new(op, options.padding(), extent, size, stride, dilation)?;
    let layer = DepthwiseConvolution2d::new().stride(stride).dilation(dilation).padding(padding);
    op.with_fused(options.fused(), |op, clamp| emit_weighted(op, layer.clamp(clamp), [0, 1, 2]))
}

pub fn convolution_3d(op: &mut Op<'_, '_>) -> Result<()> {
    let options = op.options(Operator::options_as_volume_options)?;
    let [_, extent @ .., _] = op.dims::<5>(0)?;
    let [size @ .., _, _] = op.fixed_dims::<5>(1)?;
    let stride = [options.stride_z(), options.stride_y(), options.stride_x()];
    let dilation = [options.dilation_z(), options.dilation_y(), options.dilation_x()];
    let Window { stride, dilation, padding } = Window::new(op, options.padding(), extent, size, stride, dilation)?;
    let layer = Convolution3d::new().stride(stride).dilation(dilation).padding(padding);
    op.with_fused(options.fused(), |op, clamp| emit_weighted(op, layer.clamp(clamp), [0, 1, 2]))
}

/// Operands: the result's shape, filter, input, bias. The padding is that of a convolution from result to input.
pub fn transposed(op: &mut Op<'_, '_>) -> Result<()> {
    let options = op.options(Operator::options_as_transpose_convolution_options)?;
    let [_, height, width, _] = op.array(0)?;
    let size = kernel(op, 1)?;
    let extent = [height, width];
    let window = Window::new(op, options.padding(), extent, size, [options.stride_y(), options.stride_x()], [1; 2])?;
    let input = op.input(2).and_then(|input| window.transposed_input(op, input, size, extent))?;
    let operands: Vec<_> = [input, op.weights(1, 2)?].into_iter().chain(op.optional(3)?).collect();
    let mut layer = TransposeConvolution2d::new().stride(window.stride).padding(window.padding);
    layer.output_size = Some(extent);
    op.with_fused(options.fused(), |op, clamp| op.emit(layer.clamp(clamp), &operands))
}

/// The options are three integers: 1 for SAME padding or 2 for VALID, then the strides along width and height.
pub fn media_pipe_transposed(op: &mut Op<'_, '_>) -> Result<()> {
    let (words, _) = op.custom_options()?.as_chunks();
    let [rule, stride_x, stride_y] = words.first_chunk().ok_or("its options are missing")?.map(i32::from_le_bytes);
    let (extent, size) = (plane(op, 0)?, kernel(op, 1)?);
    let Window { stride, padding, .. } =
        Window::new(op, media_pipe_padding(rule)?, extent, size, [stride_y, stride_x], [1; 2])?;
    emit_weighted(op, TransposeConvolution2d::new().stride(stride).padding(padding), [0, 1, 2])
}

/// Operands: the result's shape, filter `[depth, height, width, outputs, inputs]`, input, bias.
///
/// It becomes a sub-pixel convolution: a plain one that has a set of output channels for each position within a stride
/// (each phase), whose result is then shuffled into space and cropped.
pub fn transposed_3d(op: &mut Op<'_, '_>) -> Result<()> {
    let options = op.options(Operator::options_as_volume_options)?;
    op.require_fixed_shapes()?;
    let [_, result @ .., _] = op.fixed_array::<5>(0)?;
    let [size @ .., outputs, inputs] = op.fixed_dims::<5>(1)?;
    let [batch, extent @ .., _] = op.fixed_dims::<5>(2)?;
    let stride = [options.stride_z(), options.stride_y(), options.stride_x()];
    let dilation = [options.dilation_z(), options.dilation_y(), options.dilation_x()];
    let window = Window::new(op, options.padding(), result.map(Size::from), size, stride, dilation)?;
    op.input(2).and_then(|input| window.transposed_input(op, input, size, result.map(Size::from)))?;
    require!(!size.contains(&0), "its filter is empty");
    let Window { stride, dilation, padding } = window;
    let before = op.builder.require_fixed(&padding.map(|[before, _]| before))?;

    let taps = [0, 1, 2].map(|axis| (size[axis] - 1).saturating_mul(dilation[axis]) / stride[axis] + 1);
    // Where each tap of each phase is in the filter, or else in a slice of zeros after it.
    let (dims, stored_taps) = ([taps, stride].concat(), size.iter().product::<usize>());
    let sources = op.integer_constant(&dims, DataType::I32, |at| {
        let coordinate = |axis: usize| at / dims[axis + 1..].iter().product::<usize>() % dims[axis];
        let source = (0..3).try_fold(0, |outer, axis| {
            let reach = (taps[axis] - 1 - coordinate(axis)) * stride[axis] + coordinate(3 + axis);
            let tap = reach / dilation[axis];
            (reach % dilation[axis] == 0 && tap < size[axis]).then(|| outer * size[axis] + tap)
        });
        source.unwrap_or(stored_taps) as i64
    })?;
    let phases = stride.iter().product::<usize>();
    let sources = op.reshape_fixed(sources, [taps.iter().product(), phases])?;
    let filter = op.input(1)?;
    let filter = op.reshape_fixed(filter, [stored_taps, outputs, inputs])?;
    let filter = op.add(Pad::new(vec![[0, 1], [0; 2], [0; 2]]), &[filter])?;
    let filter = op.add(Gather::new(), &[filter, sources])?;
    let filter = op.add(Transpose::new(vec![0, 3, 1, 2]), &[filter])?;
    let mut operands = vec![op.input(2)?, op.reshape_fixed(filter, [&taps[..], &[inputs, phases * outputs]].concat())?];
    if let Some(bias) = op.optional(3)? {
        operands.push(op.add(Tile::new(vec![phases]), &[bias])?);
    }

    let needed = |axis: usize| before[axis].saturating_add(result[axis]).div_ceil(stride[axis]);
    let margins = [0, 1, 2].map(|axis| [taps[axis] - 1, needed(axis).saturating_sub(extent[axis])]);
    op.with_fused(options.fused(), |op, clamp| {
        let phased = op.add(Convolution3d::new().padding(margins).clamp(clamp), &operands)?;
        let [depth, height, width] = [0, 1, 2].map(|axis| extent[axis] + margins[axis][1]);
        let phased =
            op.reshape_fixed(phased, [batch * depth, height, width, stride[0], stride[1], stride[2] * outputs])?;
        let shuffled = op.add(Transpose::new(vec![0, 3, 1, 4, 2, 5]), &[phased])?;
        let whole =
            op.reshape_fixed(shuffled, [batch, depth * stride[0], height * stride[1], width * stride[2], outputs])?;
        let begin = vec![0, before[0], before[1], before[2], 0];
        op.emit(Slice::new(begin, [&[batch], &result[..], &[outputs]].concat()), &[whole])
    })
}
