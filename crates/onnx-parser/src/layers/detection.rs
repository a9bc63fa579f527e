//! The operators of object detectors.

use ulna_core::DataType;
use ulna_core::layers::{GatherNd, NonMaxSuppression, RoiAlign};
use ulna_import::Result;

use crate::loops::{Loop, Outcome};
use crate::operator::Op;
use crate::value::{Value, concat, stack};

pub fn roi_align<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let [images, regions, owners] = op.inputs()?;
    let modes = [("half_pixel", true), ("output_half_pixel", false)];
    let layer = RoiAlign::new([op.count("output_height", Some(1))?, op.count("output_width", Some(1))?])
        .scale(op.float("spatial_scale", 1.0)?)
        .samples(crate::tensors::size(op.integer("sampling_ratio", 0)?.max(0))?)
        .half_pixel_centers(op.since(16) && op.choice("coordinate_transformation_mode", &modes)?)
        .max(op.choice("mode", &[("avg", false), ("max", true)])?);
    op.builder.layer(layer, &[images.to_channels_last()?, regions, owners])?.to_channels_first()
}

fn threshold<'b>(op: &Op<'b>, position: usize, default: f32) -> Result<Value<'b>> {
    match op.non_empty(position)? {
        Some(given) => given.scalar(),
        None => op.builder.scalar(default, DataType::F32),
    }
}

/// Gives the image, the class and the position of each box that is kept.
pub fn suppress<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let (mut boxes, scores) = (op.input(0)?.to_f32()?, op.input(1)?.to_f32()?);
    let [batch, classes, count] = scores.sizes()?;
    if op.flag("center_point_box", false)? {
        let [centres, sides] = boxes.chunks(2)?;
        boxes = concat(&[centres.sub(sides.mul(0.5)?)?, centres.add(sides.mul(0.5)?)?], 2)?;
    }
    let most = op.non_empty(2)?.map_or(Ok(0.into()), Value::number)?.max(0).min(count);
    // The layer drops a box at the threshold, and ONNX only above it.
    let overlap = threshold(op, 3, 0.0)?.mul(1.0 + f32::EPSILON)?.add(f32::MIN_POSITIVE)?;
    let (slots, divisor) = (op.builder.iota(most, DataType::I32)?, op.builder.number(classes, DataType::I64)?);

    let shared = vec![boxes, scores.merge_axes(0..2)?, overlap, threshold(op, 4, f32::NEG_INFINITY)?, slots, divisor];
    let found = Loop::counted(batch * classes, Vec::new(), shared, op.builder)?.add(|round| {
        let [boxes, scores, overlap, least, slots, classes] = round.shared[..] else { unreachable!("six are shared") };
        let operands = [boxes.gather(0, round.index.div(classes)?)?, scores.gather(0, round.index)?, overlap, least];
        let kept = slots.builder.add(NonMaxSuppression::sized(slots.shape()[0]), &operands, &[])?;
        Ok(Outcome { condition: None, carried: Vec::new(), scanned: vec![kept[0], slots.less(kept[2])?] })
    })?;
    let filled = found[1].non_zero()?;
    let (rounds, positions) = (filled.index(1, 0)?, op.builder.layer(GatherNd::new(), &[found[0], filled])?);
    stack(&[rounds.div(divisor)?, rounds.modulo(divisor)?, positions.cast(DataType::I64)?], 1)
}
