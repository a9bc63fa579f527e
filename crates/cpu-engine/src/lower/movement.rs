//! Layers that move elements. Most are one strided copy, and one that leaves them side by side is no copy at all.

use ulna_core::layers::{Slice, Transpose};
use ulna_core::{DataType, Error, Layer, NodeView, Tensor, TensorInfo};

use super::{Lowering, Operand};
use crate::operations::movement::{Gather, Join, Piece, Strided};

/// The size of an axis of a result, and the input's stride along it.
type Axis = (usize, isize);

pub fn dense_axes(dims: &[usize]) -> Vec<Axis> {
    (0..dims.len()).map(|axis| (dims[axis], dims[axis + 1..].iter().product::<usize>() as isize)).collect()
}

/// The axes that broadcast `dims` to `target`, for items of `unit` elements.
pub fn stretched(dims: &[usize], target: &[usize], unit: usize) -> Vec<Axis> {
    let missing = std::iter::repeat_n((1, 0), target.len() - dims.len());
    let stretch = |((size, stride), &wanted): (Axis, _)| (wanted, if size == 1 { 0 } else { stride * unit as isize });
    missing.chain(dense_axes(dims)).zip(target).map(stretch).collect()
}

/// The axes of `dims`, in another order.
fn reordered(dims: &[usize], order: impl IntoIterator<Item = usize>) -> Vec<Axis> {
    let axes = dense_axes(dims);
    order.into_iter().map(|axis| axes[axis]).collect()
}

/// One element as the engine stores it: the constant if there is one, or else the real number.
pub fn filler(info: &TensorInfo, constant: Option<&Tensor>, real: f32) -> Result<Vec<u8>, Error> {
    let mut bytes = match constant {
        Some(constant) => constant.bytes().to_vec(),
        None => Tensor::from_f32(info.with_shape([])?, &[real])?.bytes().to_vec(),
    };
    if info.data_type() == DataType::U8 {
        bytes[0] ^= 0x80;
    }
    Ok(bytes)
}

impl Lowering<'_> {
    /// The elements at strides from `start`.
    pub(super) fn rearrange(&mut self, input: Operand, start: usize, axes: &[Axis]) -> Operand {
        let (size, len) = (self.element_size(input), axes.iter().map(|axis| axis.0).product());
        let operation = Strided::new(size, input.len, start, axes);
        match operation.as_view() {
            Some(elements) => input.view(elements),
            None => self.emit(operation, &[input], size, len),
        }
    }

    /// Puts copies of one element before and after each row.
    pub(super) fn pad_rows(
        &mut self,
        input: Operand,
        row: usize,
        [before, after]: [usize; 2],
        element: &[u8],
    ) -> Operand {
        if before + after == 0 {
            return input;
        }
        let mut pieces = vec![Piece::filler(element, before), Piece::Input(0, row), Piece::filler(element, after)];
        pieces.retain(|piece| !matches!(piece, Piece::Filler(_, 0)));
        self.emit(
            Join { element_size: element.len(), pieces },
            &[input],
            element.len(),
            input.len / row * (before + row + after),
        )
    }

    /// Pads one axis after the other, and gives the new dimensions.
    pub(super) fn pad(
        &mut self,
        mut input: Operand,
        dims: &[usize],
        padding: &[[usize; 2]],
        element: &[u8],
    ) -> (Operand, Vec<usize>) {
        let (mut dims, mut inner) = (dims.to_vec(), 1);
        for (dim, &[before, after]) in dims.iter_mut().zip(padding).rev() {
            input = self.pad_rows(input, *dim * inner, [before * inner, after * inner], element);
            *dim += before + after;
            inner *= *dim;
        }
        (input, dims)
    }

    fn slice(&mut self, input: Operand, dims: &[usize], slice: &Slice) -> Operand {
        let mut axes = dense_axes(dims);
        let start = axes.iter().zip(&slice.begin).map(|(axis, begin)| axis.1 as usize * begin).sum();
        axes.iter_mut().zip(&slice.size).for_each(|(axis, &size)| axis.0 = size);
        self.rearrange(input, start, &axes)
    }

    /// Joins the operands along an axis of the result.
    fn join(&mut self, node: NodeView<'_>, axis: i32, rescale: bool) -> Operand {
        let (result, credit) = (node.output(0), std::mem::take(&mut self.credit));
        let rows = result.shape().around(result.shape().axis(axis).expect("the graph has checked the axis"))[0];
        let inputs: Vec<_> = node
            .inputs
            .iter()
            .map(|&input| if rescale { self.requantize(input, result) } else { self.stored(input) })
            .collect();
        let pieces = inputs.iter().enumerate().map(|(index, input)| Piece::Input(index, input.len / rows)).collect();
        let element_size = result.data_type().size();
        self.credit = credit;
        self.emit(Join { element_size, pieces }, &inputs, element_size, result.elements())
    }

    pub(super) fn movement(&mut self, node: NodeView<'_>) -> Result<(), Error> {
        let (input, shape, result) = (self.stored(node.inputs[0]), node.input(0).shape(), node.output(0).shape());
        let position = |axis: i32| shape.axis(axis).expect("the graph has checked the axis");
        let transposed = |layer: &Transpose| reordered(&shape, layer.sources.iter().copied());
        let moved = match node.layer() {
            Layer::Reshape(_) => input,
            Layer::Transpose(layer) => self.rearrange(input, 0, &transposed(layer)),
            Layer::Permute(layer) => self.rearrange(input, 0, &transposed(&layer.as_transpose())),
            Layer::BroadcastTo(_) => self.rearrange(input, 0, &stretched(&shape, &result, 1)),
            Layer::Slice(layer) => self.slice(input, &shape, layer),
            Layer::Splitter(layer) => {
                for (value, view) in node.outputs.iter().zip(&layer.views) {
                    self.operands[value.index()] = Some(self.slice(input, &shape, view));
                }
                return Ok(());
            }
            Layer::StridedSlice(layer) => {
                let (spans, strides) = (layer.resolve(shape).map_err(Error::Tensor)?.0, shape.strides());
                let start = spans.iter().zip(&strides).map(|(span, stride)| span.start * stride).sum();
                let axes: Vec<_> =
                    spans.iter().zip(strides).map(|(span, stride)| (span.count, span.step * stride as isize)).collect();
                self.rearrange(input, start, &axes)
            }
            Layer::Tile(layer) => {
                let repeated =
                    dense_axes(&shape).into_iter().zip(&layer.multiples).flat_map(|(axis, &times)| [(times, 0), axis]);
                self.rearrange(input, 0, &repeated.collect::<Vec<_>>())
            }
            Layer::ReverseV2(layer) => {
                let (mut axes, mut start) = (dense_axes(&shape), 0);
                for (index, (size, stride)) in axes.iter_mut().enumerate() {
                    if layer.axes.iter().any(|&axis| position(axis) == index) {
                        start += (*size - 1) * *stride as usize;
                        *stride = -*stride;
                    }
                }
                self.rearrange(input, start, &axes)
            }
            Layer::ChannelShuffle(layer) => {
                let [outer, channels, inner] = shape.around(position(layer.axis));
                self.rearrange(
                    input,
                    0,
                    &reordered(&[outer, layer.groups, channels / layer.groups, inner], [0, 2, 1, 3]),
                )
            }
            Layer::SpaceToDepth(layer) => {
                let dims = [result[0] * result[1], layer.block_size, result[2], layer.block_size * shape[3]];
                self.rearrange(input, 0, &reordered(&dims, [0, 2, 1, 3]))
            }
            Layer::DepthToSpace(layer) => {
                let dims = [shape[0] * shape[1], shape[2], layer.block_size, layer.block_size * result[3]];
                self.rearrange(input, 0, &reordered(&dims, [0, 2, 1, 3]))
            }
            Layer::SpaceToBatchNd(layer) => {
                let (padding, count) = ([&[[0; 2]], &layer.padding[..], &[[0; 2]]].concat(), layer.block_shape.len());
                let (padded, _) = self.pad(input, &shape, &padding, &filler(node.input(0), None, 0.0)?);
                let blocks = (0..count).flat_map(|axis| [result[axis + 1], layer.block_shape[axis]]);
                let dims: Vec<_> = [shape[0]].into_iter().chain(blocks).chain([shape[count + 1]]).collect();
                let order = (1..=count).map(|axis| 2 * axis).chain([0]).chain((0..=count).map(|axis| 2 * axis + 1));
                self.rearrange(padded, 0, &reordered(&dims, order))
            }
            Layer::BatchToSpaceNd(layer) => {
                let count = layer.block_shape.len();
                let dims = [&layer.block_shape[..], &[result[0]], &shape[1..]].concat();
                let order = [count]
                    .into_iter()
                    .chain((0..count).flat_map(|axis| [count + 1 + axis, axis]))
                    .chain([2 * count + 1]);
                let whole = self.rearrange(input, 0, &reordered(&dims, order));
                let (mut dims, mut begin) = (result.to_vec(), vec![0; count + 2]);
                for (axis, &[before, after]) in layer.crops.iter().enumerate() {
                    (dims[axis + 1], begin[axis + 1]) = (before + result[axis + 1] + after, before);
                }
                self.slice(whole, &dims, &Slice::new(begin, result.to_vec()))
            }
            Layer::Pad(layer) => {
                self.pad(input, &shape, &layer.padding, &filler(node.output(0), node.constant(1), layer.value)?).0
            }
            Layer::Concat(layer) => self.join(node, layer.axis, true),
            Layer::Stack(layer) => self.join(node, layer.axis, false),
            Layer::Gather(layer) => {
                let (indices, element_size) = (self.stored(node.inputs[1]), self.element_size(input));
                let table = shape.around(position(layer.axis));
                let known = node
                    .constant(1)
                    .filter(|_| indices.len == 1)
                    .and_then(|index| usize::try_from(index.to_i64()[0]).ok());
                if let Some(index) = known.filter(|&index| index < table[1]) {
                    self.slice(input, &table, &Slice::new(vec![0, index, 0], vec![table[0], 1, table[2]]))
                } else {
                    let wide_indices = self.element_size(indices) == 8;
                    let operation =
                        Gather { element_size, table, indices: indices.len, wide_indices, layer: node.to_string() };
                    self.emit(operation, &[input, indices], element_size, result.elements())
                }
            }
            other => unreachable!("`support` declines {}", other.kind()),
        };
        self.operands[node.outputs[0].index()] = Some(moved);
        Ok(())
    }
}
