//! Lets convolutions and pools do their own padding and dilation.

use ulna_core::layers::{
    Convolution2d, Convolution3d, DataLayout, DepthwiseConvolution2d, OutputShapeRounding, PaddingMethod, PaddingMode,
    Pooling2d, PoolingAlgorithm, Slice,
};
use ulna_core::{Layer, Node, NodeView, Size, Tensor, ValueId};

use super::{Replacement, Rewriter, exact_f32, only_if};

/// Pad → Conv or Pool becomes one layer with more padding, where that gives the same answer.
pub(super) fn fold_padding(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    let producer = rewriter.producer(*node.inputs.first()?)?;
    let Layer::Pad(pad) = producer.layer() else { return None };
    let [[0, 0], ref added @ .., [0, 0]] = fixed(&pad.padding)?[..] else { return None };
    let mut layer = node.layer.clone();
    let plain = pad.mode == PaddingMode::Constant && rewriter.keeps_encoding(&producer);
    only_if(plain && layer.layout()? == DataLayout::ChannelsLast)?;

    let unpadded = producer.inputs[0];
    let filler = filler(producer, pad.value)?;
    let padding = match &mut layer {
        Layer::Convolution2d(Convolution2d { padding, .. })
        | Layer::DepthwiseConvolution2d(DepthwiseConvolution2d { padding, .. })
            if filler == 0.0 =>
        {
            &mut padding[..]
        }
        Layer::Convolution3d(Convolution3d { padding, .. }) if filler == 0.0 => padding,
        Layer::Pooling2d(pool) => {
            prepare_pool(rewriter, pool, unpadded, filler, added)?;
            &mut pool.padding
        }
        _ => return None,
    };
    for (own, more) in padding.as_flattened_mut().iter_mut().zip(added.as_flattened()) {
        *own = (own.fixed()? + more).into();
    }
    rewriter.add_like(node, layer, &[&[unpadded], &node.inputs[1..]].concat())
}

/// The amounts of a padding, if all are fixed.
fn fixed(padding: &[[Size; 2]]) -> Option<Vec<[usize; 2]>> {
    padding.iter().map(|[before, after]| Some([before.fixed()?, after.fixed()?])).collect()
}

/// The dequantized value that a constant `Pad` writes.
fn filler(pad: NodeView<'_>, value: f32) -> Option<f32> {
    let mut stored = Tensor::from_f32(pad.input(0).with_shape([1]).ok()?, &[value]).ok()?;
    if pad.inputs.len() > 1 {
        stored.bytes_mut().copy_from_slice(pad.constant(1)?.bytes());
    }
    exact_f32(&stored)
}

/// Makes a pool treat its own padding as it would treat `filler`, if it can.
fn prepare_pool(
    rewriter: &Rewriter,
    pool: &mut Pooling2d,
    input: ValueId,
    filler: f32,
    added: &[[usize; 2]],
) -> Option<()> {
    let info = rewriter.info(input);
    let own = fixed(&pool.padding)?;
    let every_window_meets_the_input = (0..2).all(|axis| {
        let most = (0..2).map(|end| own[axis][end] + added[axis][end]).max();
        info.dims()[axis + 1] != 0 && most < Some(pool.size[axis])
    });
    only_if(every_window_meets_the_input && pool.rounding == OutputShapeRounding::Floor)?;
    if pool.algorithm == PoolingAlgorithm::Max {
        return only_if(filler <= least_value(rewriter, input));
    }
    let counts_padding = pool.padding_method == PaddingMethod::IgnoreValue || pool.padding == [[0; 2]; 2];
    pool.padding_method = PaddingMethod::IgnoreValue;
    only_if(filler == 0.0 && counts_padding && info.data_type().is_float())
}

/// A lower bound on a value's dequantized elements, as far as its type and the clamp of its producer tell.
fn least_value(rewriter: &Rewriter, value: ValueId) -> f32 {
    let clamp = rewriter.producer(value).and_then(|producer| match producer.layer() {
        Layer::Activation(activation) => activation.as_clamp(),
        layer => layer.clamp(),
    });
    let info = rewriter.info(value);
    let least = clamp.map_or(f32::NEG_INFINITY, |clamp| clamp.min);
    if info.data_type().is_float() {
        least
    } else {
        info.quant_params().dequantize(info.quant_params().quantize(least, info.data_type()))
    }
}

/// SpaceToBatchNd → Conv → BatchToSpaceNd becomes one dilated convolution.
pub(super) fn dilate(rewriter: &mut Rewriter, node: &Node) -> Replacement {
    let Layer::BatchToSpaceNd(join) = &node.layer else { return None };
    let convolution = rewriter.sole_producer(node.inputs[0])?;
    let first = rewriter.producer(*convolution.inputs.first()?)?;
    let Layer::SpaceToBatchNd(split) = first.layer() else { return None };
    let mut layer = convolution.layer().clone();
    let layouts = [split.layout, layer.layout()?, join.layout];
    let (Layer::Convolution2d(Convolution2d { padding, dilation, stride: [1, 1], .. })
    | Layer::DepthwiseConvolution2d(DepthwiseConvolution2d { padding, dilation, stride: [1, 1], .. })) = &mut layer
    else {
        return None;
    };
    // Dynamic-range quantization takes its scale from each image, and so from each block.
    let dynamic_range = convolution.input(1).is_quantized() && !convolution.input(0).is_quantized();
    let matched = split.block_shape == join.block_shape && layouts == [DataLayout::ChannelsLast; 3];
    only_if(matched && !dynamic_range && rewriter.keeps_encoding(&first) && rewriter.keeps_encoding(node))?;

    let (own, added, crops) = (fixed(padding)?, fixed(&split.padding)?, fixed(&join.crops)?);

    // A crop is less padding, as far as there is any. A slice cuts off the rest.
    let mut begin = vec![Size::from(0); 4];
    for (axis, &block) in join.block_shape.iter().enumerate() {
        dilation[axis] = dilation[axis].checked_mul(block)?;
        let whole = [0, 1].map(|end| own[axis][end].saturating_mul(block).saturating_add(added[axis][end]));
        padding[axis] = [0, 1].map(|end| whole[end].saturating_sub(crops[axis][end]).into());
        begin[axis + 1] = crops[axis][0].saturating_sub(whole[0]).into();
    }
    let inputs = [&first.inputs[..], &convolution.inputs[1..]].concat();
    let convolution = Node::clone(&convolution);
    let results = rewriter.add_like(&convolution, layer, &inputs)?;
    let size = rewriter.info(node.outputs[0]).dims();
    if rewriter.info(results[0]).dims() == size {
        return Some(results);
    }
    rewriter.add_like(node, Slice::sized(begin, size.to_vec()), &results)
}
