use ulna_core::layers::*;
use ulna_core::{DataType, Dim, Layer, Size, ValueId};
use ulna_import::Result;

use super::window::{Window, kernel, media_pipe_padding, plane};
use crate::operator::Op;
use crate::schema::Operator;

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
    let [_, result @ .., _] = op.array::<5>(0)?;
    let [size @ .., outputs, _] = op.fixed_dims::<5>(1)?;
    let stride = [options.stride_z(), options.stride_y(), options.stride_x()];
    let dilation = [options.dilation_z(), options.dilation_y(), options.dilation_x()];
    let window = Window::new(op, options.padding(), result, size, stride, dilation)?;
    let [batch, ..] = op.dims::<5>(2)?;
    let input = op.input(2)?;
    let input = window.transposed_input(op, input, size, result)?;
    require!(!size.contains(&0), "its filter is empty");
    let Window { stride, dilation, padding } = window;

    let taps = [0, 1, 2].map(|axis| (size[axis] - 1).saturating_mul(dilation[axis]) / stride[axis] + 1);
    let mut operands = vec![input, filter_of_phases(op, taps, stride, dilation)?];
    if let Some(bias) = op.optional(3)? {
        operands.push(op.add(Tile::new(vec![stride.iter().product()]), &[bias])?);
    }

    let before = padding.map(|[before, _]| before);
    let mut margins = taps.map(|taps| [Size::from(taps - 1), 0.into()]);
    for axis in 0..3 {
        let needed = (before[axis] + result[axis] + (stride[axis] - 1)) / stride[axis];
        let extent = op.info(input).dims()[axis + 1];
        margins[axis][1] = op.builder.size((needed - extent).max(0))?;
    }
    op.with_fused(options.fused(), |op, clamp| {
        let phased = op.add(Convolution3d::new().padding(margins).clamp(clamp), &operands)?;
        let [depth, height, width] = [1, 2, 3].map(|axis| op.info(phased).dims()[axis]);
        let phases = [stride[0], stride[1], stride[2] * outputs].map(Dim::from);
        let phased = op.reshape_to(phased, [[batch * depth, height.into(), width.into()], phases].concat())?;
        let shuffled = op.add(Transpose::new(vec![0, 3, 1, 4, 2, 5]), &[phased])?;
        let dims = [batch.into(), depth * stride[0], height * stride[1], width * stride[2], outputs.into()];
        let whole = op.reshape_to(shuffled, dims)?;
        let begin = vec![0.into(), before[0], before[1], before[2], 0.into()];
        op.emit(Slice::sized(begin, [&[batch], &result[..], &[outputs.into()]].concat()), &[whole])
    })
}

/// Rearranges operand 1 into a filter of so many `taps`, with a set of output channels for each phase.
fn filter_of_phases(
    op: &mut Op<'_, '_>,
    taps: [usize; 3],
    stride: [usize; 3],
    dilation: [usize; 3],
) -> Result<ValueId> {
    let [size @ .., outputs, inputs] = op.fixed_dims::<5>(1)?;
    // Where each tap of each phase is in the filter, or else in a slice of zeros after it.
    let (dims, stored_taps) = ([taps, stride].concat(), size.iter().product::<usize>());
    let sources = op.integer_constant(&dims, DataType::I32, |at| {
        let coordinate = |axis: usize| at / dims[axis + 1..].iter().product::<usize>() % dims[axis];
        let mut source = 0;
        for axis in 0..3 {
            let reach = (taps[axis] - 1 - coordinate(axis)) * stride[axis] + coordinate(3 + axis);
            let tap = reach / dilation[axis];
            if !reach.is_multiple_of(dilation[axis]) || tap >= size[axis] {
                return stored_taps as i64;
            }
            source = source * size[axis] + tap;
        }
        source as i64
    })?;
    let phases = stride.iter().product::<usize>();
    let sources = op.reshape_fixed(sources, [taps.iter().product(), phases])?;
    let filter = op.input(1)?;
    let filter = op.reshape_fixed(filter, [stored_taps, outputs, inputs])?;
    let filter = op.add(Pad::new(vec![[0, 1], [0; 2], [0; 2]]), &[filter])?;
    let filter = op.add(Gather::new(), &[filter, sources])?;
    let filter = op.add(Transpose::new(vec![0, 3, 1, 2]), &[filter])?;
    op.reshape_fixed(filter, [&taps[..], &[inputs, phases * outputs]].concat())
}
