//! Layers that move elements. Most are one strided copy, and one that leaves them side by side is no copy at all.

use bytemuck::{bytes_of, pod_read_unaligned};
use ulna_core::layers::{Pad, PaddingMode};
use ulna_core::semantics::Rearrangement;
use ulna_core::{DataType, Error, NodeView, Tensor, TensorInfo, ToFixed, f16};

use super::builder::Builder;
use crate::lowered::Operand;
use crate::operations::movement::{GatherRanges, Join, Piece, StridedRange, UpdateCache, UpdateSlice};

/// One element as the engine stores it: the constant if there is one, or else `value`.
pub fn filler(info: &TensorInfo, constant: Option<&Tensor>, value: f32) -> Result<Vec<u8>, Error> {
    let mut bytes = match constant {
        Some(constant) => constant.bytes().to_vec(),
        None => Tensor::from_f32(info.with_shape([])?, &[value])?.bytes().to_vec(),
    };
    if info.data_type() == DataType::U8 {
        bytes[0] ^= 0x80;
    }
    Ok(bytes)
}

impl Builder<'_> {
    /// Puts copies of one element before and after each row.
    pub fn pad_rows(&mut self, input: Operand, row: usize, [before, after]: [usize; 2], element: &[u8]) -> Operand {
        if before + after == 0 {
            return input;
        }
        let mut pieces = vec![Piece::filler(element, before), Piece::Input(0, row), Piece::filler(element, after)];
        pieces.retain(|piece| !matches!(piece, Piece::Filler(_, 0)));
        let len = input.len() / row * (before + row + after);
        self.emit_as(input.element_type(), Join { element_size: element.len(), pieces }, &[input], len)
    }

    /// Pads one axis after the other, and gives the new dimensions. An `f32` element is rounded for an input in `f16`.
    pub fn pad(
        &mut self,
        mut input: Operand,
        dims: &[usize],
        padding: &[[usize; 2]],
        element: &[u8],
    ) -> (Operand, Vec<usize>) {
        let halved = (input.element_type().size() < element.len()).then(|| f16::from_f32(pod_read_unaligned(element)));
        let element = halved.as_ref().map_or(element, bytes_of);
        let (mut dims, mut inner) = (dims.to_vec(), 1);
        for (dim, &[before, after]) in dims.iter_mut().zip(padding).rev() {
            input = self.pad_rows(input, *dim * inner, [before * inner, after * inner], element);
            *dim += before + after;
            inner *= *dim;
        }
        (input, dims)
    }

    /// Pads one axis after the other with its own ends, reversed.
    fn mirror(&mut self, node: NodeView<'_>, layer: &Pad) -> Operand {
        let mut input = self.held(node.inputs[0]);
        let skipped = usize::from(layer.mode == PaddingMode::Reflect);
        let mut inner = 1;
        for (&dim, &[before, after]) in node.input(0).shape().iter().zip(&layer.padding.to_fixed()).rev() {
            let mut ranges = vec![StridedRange { start: 0, step: 1, count: dim }];
            if before > 0 {
                ranges.insert(0, StridedRange { start: before + skipped - 1, step: -1, count: before });
            }
            if after > 0 {
                ranges.push(StridedRange { start: dim - skipped - 1, step: -1, count: after });
            }
            input = self.gather_ranges(input, [dim, inner], ranges);
            inner *= before + dim + after;
        }
        input
    }

    /// Takes slices along the middle axis of `[outer, length, inner]`.
    pub fn gather_ranges(&mut self, input: Operand, [length, inner]: [usize; 2], ranges: Vec<StridedRange>) -> Operand {
        let outer = input.len() / (length * inner);
        if let [StridedRange { start, step, count }] = ranges[..] {
            let axes = [(outer, (length * inner) as isize), (count, step * inner as isize), (inner, 1)];
            return self.rearrange(input, start * inner, &axes);
        }
        let operation = GatherRanges { element_size: input.element_type().size(), length, inner, ranges };
        let len = outer * operation.row();
        self.emit_as(input.element_type(), operation, &[input], len)
    }

    /// Puts the rows of operands side by side.
    fn join_rows(&mut self, inputs: &[Operand], rows: usize) -> Operand {
        let element_type = inputs[0].element_type();
        let pieces = inputs.iter().enumerate().map(|(index, input)| Piece::Input(index, input.len() / rows)).collect();
        self.emit_as(
            element_type,
            Join { element_size: element_type.size(), pieces },
            inputs,
            inputs.iter().map(|input| input.len()).sum(),
        )
    }

    /// Pads, walks and crops the first operand for one of a layer's results.
    pub fn rearranged(&mut self, node: NodeView<'_>, position: usize) -> Result<Operand, Error> {
        let Rearrangement { padding, start, axes, crop, .. } =
            Rearrangement::of(node, position).expect("the method is chosen only for such layers");
        let mut input = self.held(node.inputs[0]);
        if let Some(padding) = padding {
            input = self.pad(input, &node.input(0).shape(), &padding, &filler(node.input(0), None, 0.0)?).0;
        }
        let len = axes.iter().map(|axis| axis.0).product();
        let walked = self.pick(input, len, |builder, input| builder.rearrange(input, start, &axes));
        Ok(crop.map_or(walked, |crop| self.rearrange(walked, crop.start, &crop.axes)))
    }

    /// Joins the operands along an axis of the result.
    pub fn join(&mut self, node: NodeView<'_>, axis: i32, requantize: bool) -> Operand {
        let result = node.output(0);
        let rows = result.shape().around(result.shape().axis(axis).expect("the graph has checked the axis"))[0];
        let is_half = self.following_halves(node, 0).is_some();
        let inputs: Vec<_> = node
            .inputs
            .iter()
            .map(|&input| {
                if is_half {
                    self.halved(input)
                } else if requantize {
                    self.requantize(input, result)
                } else {
                    self.stored(input)
                }
            })
            .collect();
        self.join_rows(&inputs, rows)
    }

    pub fn update_slice(&mut self, node: NodeView<'_>) -> Operand {
        let inputs = [0, 1, 2].map(|input| self.stored(node.inputs[input]));
        let (element_type, [whole, part]) = (inputs[0].element_type(), [0, 1].map(|input| node.input(input).shape()));
        let operation = UpdateSlice { element_size: element_type.size(), whole, part };
        self.emit_as(element_type, operation, &inputs, whole.elements())
    }

    pub fn update_cache(&mut self, node: NodeView<'_>, axis: i32) -> Operand {
        let inputs = Vec::from_iter(node.inputs.iter().map(|&input| self.stored(input)));
        let (element_type, result) = (inputs[0].element_type(), node.output(0).shape());
        let axis = result.axis(axis).expect("the graph has checked the axis");
        let operation = UpdateCache {
            element_size: element_type.size(),
            axis,
            rows: node.input(1).shape(),
            past: node.input(0).shape()[axis],
            length: result[axis],
            starts: inputs.get(2).map(|starts| starts.len()),
        };
        self.emit_as(element_type, operation, &inputs, result.elements())
    }

    pub fn pad_layer(&mut self, node: NodeView<'_>, layer: &Pad) -> Result<Operand, Error> {
        if layer.mode != PaddingMode::Constant {
            return Ok(self.mirror(node, layer));
        }
        // A number that pads may be too great for `f16`.
        let is_zero = layer.value == 0.0 && node.inputs.len() == 1;
        let input = if is_zero { self.held(node.inputs[0]) } else { self.stored(node.inputs[0]) };
        let element = filler(node.output(0), node.constant(1), layer.value)?;
        Ok(self.pad(input, &node.input(0).shape(), &layer.padding.to_fixed(), &element).0)
    }
}
