use ulna_core::layers::{BatchToSpaceNd, ChannelShuffle, DepthToSpace, SpaceToBatchNd, SpaceToDepth};
use ulna_core::{Shape, Tensor, TensorInfo, ToFixed};

use super::movement::filled;
use crate::Result;
use crate::positions::{OUTSIDE, by_axis, take, take_into, transposed};
use crate::values::axis;

pub fn space_to_depth(layer: &SpaceToDepth, input: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let (small, block) = (output.shape(), layer.block_size);
    take(input, &transposed(&[small[0] * small[1], block, small[2]], &[0, 2, 1]), output)
}

pub fn depth_to_space(layer: &DepthToSpace, input: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let (small, block) = (input.shape(), layer.block_size);
    take(input, &transposed(&[small[0] * small[1], small[2], block], &[0, 2, 1]), output)
}

pub fn channel_shuffle(layer: &ChannelShuffle, input: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let [outer, channels, _] = input.shape().around(axis(input.shape(), layer.axis));
    take(input, &transposed(&[outer, layer.groups, channels / layer.groups], &[0, 2, 1]), output)
}

pub fn space_to_batch(layer: &SpaceToBatchNd, input: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let pixels = batched_pixels(input.shape(), output.shape(), &layer.block_shape, &layer.padding.to_fixed())?;
    take_into(filled(0.0, output)?, input, &pixels)
}

pub fn batch_to_space(layer: &BatchToSpaceNd, input: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let destinations = batched_pixels(output.shape(), input.shape(), &layer.block_shape, &layer.crops.to_fixed())?;
    let mut pixels = vec![0; output.shape()[..=layer.block_shape.len()].iter().product()];
    for (source, destination) in destinations.into_iter().enumerate().filter(|&(_, pixel)| pixel != OUTSIDE) {
        pixels[destination] = source;
    }
    take(input, &pixels, output)
}

/// For each pixel of the batched form, its pixel in the spatial form.
fn batched_pixels(spatial: Shape, batched: Shape, block: &[usize], margins: &[[usize; 2]]) -> Result<Vec<usize>> {
    let pixels = Shape::new(&spatial[..=block.len()])?;
    let block = Shape::new(block)?;
    let counts = [&spatial[..1], &batched[1..=block.rank()]].concat();
    let strides = block.strides();
    let of_phase = |phase: usize| {
        by_axis(pixels, &counts, |axis, at| {
            let Some(side) = axis.checked_sub(1) else { return Some(at) };
            let padded = at * block[side] + phase / strides[side] % block[side];
            padded.checked_sub(margins[side][0]).filter(|&at| at < spatial[axis])
        })
    };
    Ok((0..block.elements()).flat_map(of_phase).collect())
}
