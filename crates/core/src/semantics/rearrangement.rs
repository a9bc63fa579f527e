//! Most layers that only move elements are one strided read.

use crate::layers::{Slice, Transpose};
use crate::{Layer, NodeView, Shape, ToFixed};

/// How a result is read from a layer's only operand: pad it, read it through a strided view, and crop that.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rearrangement {
    /// The zeros (dequantized) before and after each axis of the operand, if it is padded.
    pub padding: Option<Vec<[usize; 2]>>,
    /// The element of the padded operand at which the view starts.
    pub start: usize,
    /// The size and the stride, in elements, of each axis of the view, outermost first.
    pub axes: Vec<(usize, isize)>,
    /// A further view that takes the result from what this one gives, if that is more.
    pub crop: Option<Box<Self>>,
}

impl Rearrangement {
    /// Every element of an array, in its own order.
    fn dense(dims: &[usize]) -> Self {
        let axis = |at: usize| (dims[at], dims[at + 1..].iter().product::<usize>() as isize);
        Self { padding: None, start: 0, axes: (0..dims.len()).map(axis).collect(), crop: None }
    }

    /// An array whose axes of size 1 stretch to those of `target`, aligned at the right.
    pub fn broadcast(dims: &[usize], target: &[usize]) -> Self {
        let mut view = Self::dense(&[&vec![1; target.len().saturating_sub(dims.len())], dims].concat());
        for (axis, &size) in view.axes.iter_mut().zip(target).filter(|(axis, _)| axis.0 == 1) {
            *axis = (size, 0);
        }
        view
    }

    /// An array with its axes in another order.
    pub fn reordered(dims: &[usize], order: impl IntoIterator<Item = usize>) -> Self {
        let dense = Self::dense(dims);
        Self { axes: order.into_iter().map(|axis| dense.axes[axis]).collect(), ..dense }
    }

    /// Along each axis of an array: the first position, the stride and the count.
    pub fn sliced(dims: &[usize], spans: impl IntoIterator<Item = (usize, isize, usize)>) -> Self {
        let mut view = Self::dense(dims);
        for (axis, (first, stride, count)) in view.axes.iter_mut().zip(spans) {
            view.start += first * axis.1 as usize;
            *axis = (count, stride * axis.1);
        }
        view
    }

    /// The same view in as few axes as it can have: none of size 1, and none that continues another.
    pub fn merged(axes: &[(usize, isize)]) -> Vec<(usize, isize)> {
        let mut merged: Vec<(usize, isize)> = Vec::new();
        for &(size, stride) in axes.iter().filter(|(size, _)| *size > 1) {
            match merged.last_mut() {
                Some(outer) if outer.1 == stride * size as isize => *outer = (outer.0 * size, stride),
                _ => merged.push((size, stride)),
            }
        }
        merged
    }

    /// What is left as `kept` of an array that has margins round it.
    fn cropped(kept: Shape, margins: &[[usize; 2]]) -> Self {
        let whole: Vec<_> = kept.iter().zip(margins).map(|(size, [before, after])| before + size + after).collect();
        Self::sliced(&whole, kept.iter().zip(margins).map(|(&size, &[before, _])| (before, 1, size)))
    }

    fn boxed(shape: Shape, slice: &Slice) -> Self {
        Self::sliced(&shape, slice.begin.iter().zip(&slice.size).map(|(first, count)| (first.get(), 1, count.get())))
    }

    /// How a result is read from the operand, if the layer does nothing else. Channels must come last.
    pub fn of(node: NodeView<'_>, result: usize) -> Option<Self> {
        let from = node.input_infos().next()?.shape();
        let to = node.output(result).shape();
        let transposed = |layer: &Transpose| Self::reordered(&from, layer.sources.iter().copied());
        let middle_swapped = |dims: [usize; 4]| Self::reordered(&dims, [0, 2, 1, 3]);
        let spatial = |margins: &[[usize; 2]]| [&[[0; 2]], margins, &[[0; 2]]].concat();
        Some(match node.layer() {
            layer if layer.layout().is_some_and(|layout| layout != Default::default()) => return None,
            Layer::Reshape(_) => Self::dense(&from),
            Layer::Transpose(layer) => transposed(layer),
            Layer::Permute(layer) => transposed(&layer.as_transpose()),
            Layer::BroadcastTo(_) => Self::broadcast(&from, &to),
            Layer::Slice(layer) => Self::boxed(from, layer),
            Layer::Splitter(layer) => Self::boxed(from, &layer.views[result]),
            Layer::StridedSlice(layer) => {
                let spans = layer.resolve(from).ok()?.0;
                Self::sliced(&from, spans.iter().map(|span| (span.start, span.step, span.count)))
            }
            Layer::ReverseV2(layer) => {
                let span = |(position, &size): (usize, &usize)| {
                    let reversed = layer.axes.iter().any(|&axis| from.axis(axis) == Some(position));
                    if reversed { (size.saturating_sub(1), -1, size) } else { (0, 1, size) }
                };
                Self::sliced(&from, from.iter().enumerate().map(span))
            }
            Layer::Tile(layer) => {
                let dense = Self::dense(&from);
                let axes = dense.axes.iter().zip(&layer.multiples).flat_map(|(&axis, times)| [(times.get(), 0), axis]);
                Self { axes: axes.collect(), ..dense }
            }
            Layer::ChannelShuffle(layer) => {
                let [outer, channels, inner] = from.around(from.axis(layer.axis)?);
                middle_swapped([outer, layer.groups, channels / layer.groups, inner])
            }
            Layer::SpaceToDepth(layer) => {
                middle_swapped([to[0] * to[1], layer.block_size, to[2], layer.block_size * from[3]])
            }
            Layer::DepthToSpace(layer) => {
                middle_swapped([from[0] * from[1], from[2], layer.block_size, layer.block_size * to[3]])
            }
            Layer::SpaceToBatchNd(layer) => {
                let count = layer.block_shape.len();
                let blocks = (0..count).flat_map(|axis| [to[axis + 1], layer.block_shape[axis]]);
                let dims: Vec<_> = [from[0]].into_iter().chain(blocks).chain([from[count + 1]]).collect();
                let order = (1..=count).map(|axis| 2 * axis).chain([0]).chain((0..=count).map(|axis| 2 * axis + 1));
                Self { padding: Some(spatial(&layer.padding.to_fixed())), ..Self::reordered(&dims, order) }
            }
            Layer::BatchToSpaceNd(layer) => {
                let count = layer.block_shape.len();
                let dims = [&layer.block_shape[..], &[to[0]], &from[1..]].concat();
                let interleaved = (0..count).flat_map(|axis| [count + 1 + axis, axis]);
                let order = [count].into_iter().chain(interleaved).chain([2 * count + 1]);
                let crop = Self::cropped(to, &spatial(&layer.crops.to_fixed()));
                Self { crop: Some(Box::new(crop)), ..Self::reordered(&dims, order) }
            }
            _ => return None,
        })
    }
}
