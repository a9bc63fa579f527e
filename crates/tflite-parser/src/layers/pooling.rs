//! Pools, and MediaPipe's pair that pools an image and later puts each maximum back in its place.

use ulna_core::DataType;
use ulna_core::dynamic::all_agree;
use ulna_core::layers::*;
use ulna_import::Result;

use super::window::{Window, media_pipe_padding, plane, positive, tap_end};
use crate::operator::Op;
use crate::schema::{Fused, Operator};

/// Each tap of a pool that gives positions becomes a layer.
const MOST_TAPS: usize = 256;

pub fn pool(op: &mut Op<'_, '_>, algorithm: PoolingAlgorithm) -> Result<()> {
    let options = op.options(Operator::options_as_pool_options)?;
    let input = op.input(0)?;
    let size = positive("window", [options.height(), options.width()])?;
    let extent = plane(op, 0)?;
    let Window { stride, padding, .. } =
        Window::new(op, options.padding(), extent, size, [options.stride_y(), options.stride_x()], [1; 2])?;
    op.with_fused(options.fused(), |op, clamp| {
        let pooled = op.add(Pooling2d::new(algorithm, size).stride(stride).padding(padding).clamp(clamp), &[input])?;
        op.emit_stored(pooled)
    })
}

/// MediaPipe's options are six integers: padding, the strides and then the window's size along width and height, and the
/// activation. This gives the window's size, its geometry over the input, and the activation.
fn media_pipe_window(op: &mut Op<'_, '_>) -> Result<([usize; 2], Window<2>, Fused)> {
    let (words, _) = op.custom_options()?.as_chunks();
    let [rule, stride_x, stride_y, width, height, fused] =
        words.first_chunk().ok_or("its options are missing")?.map(i32::from_le_bytes);
    let size = positive("window", [height, width])?;
    supported_if!(size[0].saturating_mul(size[1]) <= MOST_TAPS, "its window {size:?} has more than {MOST_TAPS} taps");
    let extent = plane(op, 0)?;
    let window = Window::new(op, media_pipe_padding(rule)?, extent, size, [stride_y, stride_x], [1; 2])?;
    Ok((size, window, Fused(fused.try_into().map_err(|_| format!("activation {fused} is unknown"))?)))
}

/// Results: the maxima, and for each the number of its tap, row by row, plus 0.1 as a float.
pub fn max_with_positions(op: &mut Op<'_, '_>) -> Result<()> {
    let (size, Window { stride, padding, .. }, fused) = media_pipe_window(op)?;
    let input = op.input(0)?;
    supported_if!(op.info(input).data_type() == DataType::F32, "input must be float32, but is {}", op.info(input));
    require!(!op.info(input).dims().has_empty_axis(), "input {} is empty", op.info(input));
    let maxima = op.add(Pooling2d::new(PoolingAlgorithm::Max, size).stride(stride).padding(padding), &[input])?;

    let padded = op.add(
        Pad::sized(vec![[0.into(); 2], padding[0], padding[1], [0.into(); 2]]).value(f32::NEG_INFINITY),
        &[input],
    )?;
    let mut taps = Vec::new();
    for y in 0..size[0] {
        for x in 0..size[1] {
            let begin = vec![0, y as i64, x as i64];
            let end = vec![i64::MAX, tap_end(y, size[0], 1), tap_end(x, size[1], 1)];
            taps.push(op.add(StridedSlice::new(begin, end, vec![1, stride[0] as i64, stride[1] as i64]), &[padded])?);
        }
    }
    let taps = op.add(Stack::new(0), &taps)?;
    let positions = op.add(ArgMinMax::new(ArgMinMaxFunction::Max).axis(0), &[taps])?;
    let positions = op.cast(positions, DataType::F32)?;
    let tenth = op.float_constant(&[], |_| 0.1)?;
    let positions = op.binary(BinaryOperation::Add, positions, tenth)?;
    let maxima = op.activate(maxima, fused)?;
    op.finish([maxima, positions])
}

/// Operands: the results of [`max_with_positions`]. Each value becomes a window of zeros that has it at its tap.
pub fn unpool(op: &mut Op<'_, '_>) -> Result<()> {
    let (size @ [rows, columns], Window { stride, .. }, _) = media_pipe_window(op)?;
    supported_if!(stride == size, "its stride {stride:?} is not the size of its window, {size:?}");
    let (dims @ [batch, height, width, channels], values, mut positions) = (op.dims(0)?, op.input(0)?, op.input(1)?);
    let found = op.info(positions);
    let fits = all_agree(&found.dims(), &dims) && found.data_type() == DataType::F32;
    require!(fits, "positions {found} are not floats of the shape of {}", op.info(values));
    for (axis, size) in dims.into_iter().enumerate() {
        positions = op.with_size(positions, axis, size)?;
    }

    let positions = op.add(ElementwiseUnary::new(UnaryOperation::Floor), &[positions])?;
    let spread = [op.builder.size(batch * height)?, 1.into(), width, 1.into(), channels];
    let (values, positions) = (op.reshape(values, spread)?, op.reshape(positions, spread)?);
    let taps = op.float_constant(&[rows, 1, columns, 1], |tap| tap as f32)?;
    let zero = op.float_constant(&[], |_| 0.0)?;
    let chosen = op.add(Comparison::new(ComparisonOperation::Equal), &[positions, taps])?;
    let windows = op.add(Select::new(), &[chosen, values, zero])?;
    let dims = op.builder.sizes([batch.into(), height * rows, width * columns, channels.into()])?;
    op.emit(Reshape::sized(dims), &[windows])
}
