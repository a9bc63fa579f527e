use ulna_core::layers::{
    BatchToSpaceNd, BroadcastTo, DepthToSpace, Pad, PaddingMode, Resize, ResizeMethod, SpaceToBatchNd, SpaceToDepth,
    Transpose,
};
use ulna_import::Result;

use crate::operator::{Op, resolve};
use crate::schema::Operator;
use crate::tensors::size;

pub fn transpose(op: &mut Op<'_, '_>) -> Result<()> {
    let rank = op.shape(0)?.rank();
    let sources = op.axes(1)?.into_iter().map(|axis| resolve(axis, rank)).collect::<Result<_>>()?;
    op.emit_first(Transpose::new(sources), 1)
}

pub fn broadcast_to(op: &mut Op<'_, '_>) -> Result<()> {
    let layer = BroadcastTo::sized(op.sizes(1)?);
    op.emit_first(layer, 1)
}

pub fn pad(op: &mut Op<'_, '_>) -> Result<()> {
    let (layer, input) = (Pad::sized(op.pairs(1)?), op.input(0)?);
    let Some(value) = op.optional(2)? else { return op.emit(layer, &[input]) };
    // A float or quantized constant goes into the descriptor, where passes and backends look for it.
    let is_float_or_quantized = op.info(value).data_type().is_float() || op.info(value).is_quantized();
    match op.builder.graph.constant_value(value).filter(|constant| is_float_or_quantized && constant.elements() == 1) {
        Some(constant) => op.emit(layer.value(constant.to_f32()[0]), &[input]),
        _ => op.emit(layer, &[input, value]),
    }
}

pub fn mirror_pad(op: &mut Op<'_, '_>) -> Result<()> {
    let symmetric = op.table.options_as_mirror_pad_options().is_some_and(|options| options.symmetric());
    let layer = Pad::sized(op.pairs(1)?).mode(if symmetric { PaddingMode::Symmetric } else { PaddingMode::Reflect });
    op.emit_first(layer, 1)
}

pub fn space_to_depth(op: &mut Op<'_, '_>) -> Result<()> {
    op.emit_first(SpaceToDepth::new(size(op.options(Operator::options_as_space_to_depth)?.size())?), 1)
}

pub fn depth_to_space(op: &mut Op<'_, '_>) -> Result<()> {
    op.emit_first(DepthToSpace::new(size(op.options(Operator::options_as_depth_to_space)?.size())?), 1)
}

pub fn space_to_batch(op: &mut Op<'_, '_>) -> Result<()> {
    let layer = SpaceToBatchNd::sized(op.fixed_sizes(1)?, op.pairs(2)?);
    op.emit_first(layer, 1)
}

pub fn batch_to_space(op: &mut Op<'_, '_>) -> Result<()> {
    let layer = BatchToSpaceNd::sized(op.fixed_sizes(1)?, op.pairs(2)?);
    op.emit_first(layer, 1)
}

pub fn resize_bilinear(op: &mut Op<'_, '_>) -> Result<()> {
    let sampling =
        op.table.options_as_bilinear_options().map(|options| (options.align_corners(), options.half_pixel_centers()));
    resize(op, ResizeMethod::Bilinear, sampling.unwrap_or_default())
}

pub fn resize_nearest(op: &mut Op<'_, '_>) -> Result<()> {
    let sampling =
        op.table.options_as_nearest_options().map(|options| (options.align_corners(), options.half_pixel_centers()));
    resize(op, ResizeMethod::NearestNeighbor, sampling.unwrap_or_default())
}

fn resize(op: &mut Op<'_, '_>, method: ResizeMethod, (corners, centres): (bool, bool)) -> Result<()> {
    let (layer, input) = (Resize::sized(method, op.array(1)?), op.input(0)?);
    let resized = op.add(layer.align_corners(corners).half_pixel_centers(centres), &[input])?;
    op.emit_stored(resized)
}
