//! Layers that only move elements. They copy the stored numbers, and one that keeps whole slices copies nothing.

use ulna_core::layers::{Pad, PaddingMode};
use ulna_core::semantics::Rearrangement;
use ulna_core::{DataType, Layer, NodeView, Tensor, TensorInfo, ToFixed};

use super::{Lowered, Lowering};
use crate::layout::Layout;
use crate::lowered::{FAULT, Operand};
use crate::shader::{Kind, Shader, kernel};

const NO_FILLER: &str = "fn filler() -> Value { return Value(); }";

impl Lowering<'_> {
    pub(super) fn rearrangement(&mut self, node: NodeView<'_>) -> Lowered {
        for (position, value) in node.outputs.iter().enumerate() {
            let walk = Rearrangement::of(node, position).expect("`support` takes no other layer");
            let mut operand = self.operand(node.inputs[0]);
            let channels = self.layout(node.output(position)).channels;
            if let Some(padding) =
                walk.padding.as_ref().filter(|padding| padding.as_flattened().iter().any(|&size| size > 0))
            {
                let zero = self.filler(node.input(0), 0.0)?;
                operand = self.aside(|lowering| {
                    lowering.padded(operand, &node.input(0).shape(), padding, PaddingMode::Constant, zero)
                })?;
            }
            operand = self.walked(operand, &walk, channels)?;
            if let Some(crop) = &walk.crop {
                operand = self.walked(operand, crop, channels)?;
            }
            self.operands[value.index()] = Some(operand);
        }
        Ok(())
    }

    /// The same elements in rows of another length.
    pub(super) fn reshaped(&mut self, input: Operand, channels: usize) -> Lowered<Operand> {
        self.walked(input, &Rearrangement::reordered(&[input.layout.elements()], [0]), channels)
    }

    /// The elements that a walk meets, in rows of some length.
    pub(super) fn walked(&mut self, input: Operand, walk: &Rearrangement, channels: usize) -> Lowered<Operand> {
        let from = input.layout;
        let axes = Rearrangement::merged(&walk.axes);
        let start = walk.start;
        let to = Layout { rows: axes.iter().map(|(size, _)| size).product::<usize>() / channels, channels, ..from };
        let end = start + channels;
        let keeps_slices =
            start.is_multiple_of(4) && (end == from.channels || end < from.channels && end.is_multiple_of(4));
        if keeps_slices && axes == Rearrangement::merged(&[(from.rows, from.channels as isize), (channels, 1)]) {
            return Ok(Operand { first_vec4: input.first_vec4 + start / 4 * from.rows, layout: to, ..input });
        }
        let moves_runs_of = |run: usize| match axes.split_last() {
            Some((&(size, 1), outer)) => {
                let strides = outer.iter().map(|(_, stride)| stride.unsigned_abs());
                strides.chain([start, size, from.channels, channels]).all(|count| count.is_multiple_of(run))
            }
            _ => false,
        };
        let whole_vec4s = moves_runs_of(4) || from.channels == channels && moves_runs_of(channels);
        let mut shader = Shader::new("rearrangement", &[kernel!("moves")]);
        shader.walk("source", start, &axes).declare(NO_FILLER);
        self.moved(shader, input, to, whole_vec4s)
    }

    /// The elements at some positions, in vec4s; zero for `u32::MAX`.
    pub(super) fn picked(&mut self, input: Operand, positions: &[u32]) -> Lowered<Operand> {
        let mut shader = Shader::new("weight packing", &[kernel!("moves")]);
        shader.declare("fn source(position: u32) -> u32 { return positions[position]; }").declare(NO_FILLER);
        self.table(&mut shader, "positions", "u32", bytemuck::cast_slice(positions))?;
        self.moved(shader, input, Layout { rows: positions.len() / 4, channels: 4, ..input.layout }, false)
    }

    pub(super) fn pad(&mut self, node: NodeView<'_>, layer: &Pad) -> Lowered {
        let filler = match node.inputs.get(1) {
            Some(&value) => self.operand(value),
            None => self.filler(node.output(0), layer.value)?,
        };
        let input = self.operand(node.inputs[0]);
        self.operands[node.outputs[0].index()] =
            Some(self.padded(input, &node.input(0).shape(), &layer.padding.to_fixed(), layer.mode, filler)?);
        Ok(())
    }

    /// One element that stands for a float.
    fn filler(&mut self, like: &TensorInfo, value: f32) -> Lowered<Operand> {
        Ok(self.constant(&Tensor::from_f32(like.with_shape([])?, &[value])?))
    }

    fn padded(
        &mut self,
        input: Operand,
        dims: &[usize],
        padding: &[[usize; 2]],
        mode: PaddingMode,
        filler: Operand,
    ) -> Lowered<Operand> {
        let Some(&[before, after]) = padding.last() else { return Ok(input) };
        let padded: Vec<_> = dims.iter().zip(padding).map(|(size, [before, after])| before + size + after).collect();
        let channels = before + input.layout.channels + after;
        let mirrored = mode != PaddingMode::Constant;
        let whole_vec4s =
            before + after == 0 || !mirrored && before.is_multiple_of(4) && input.layout.channels.is_multiple_of(4);

        let mut shader = Shader::new("padding", &[kernel!("padding"), kernel!("moves")]);
        shader
            .flag("MIRRORED", mirrored)
            .flag("REPEATS_EDGE", mode == PaddingMode::Symmetric)
            .count("RANK", dims.len());
        shader.list("SIZES", dims.iter().rev().copied()).list("PADDED_SIZES", padded.iter().rev().copied());
        shader.list("BEFORE", padding.iter().rev().map(|&[before, _]| before));
        shader.list("STRIDES", (1..=dims.len()).rev().map(|inner| dims[inner..].iter().product()));
        shader
            .read("fill", filler, &filler.layout.data_type.into())
            .declare("fn filler() -> Value { return fill_at(0).xxxx; }");
        let rows = padded.iter().product::<usize>() / channels;
        self.moved(shader, input, Layout { rows, channels, ..input.layout }, whole_vec4s)
    }

    pub(super) fn gather(&mut self, node: NodeView<'_>) -> Lowered {
        let (shape, indices) = (node.input(0).shape(), node.input(1));
        let (batch_axes, addressed) = match node.layer() {
            Layer::Gather(layer) => (layer.batch_dims, shape.axis(layer.axis).map(|axis| axis..axis + 1)),
            _ => (0, indices.shape().last().map(|&depth| 0..depth)),
        };
        let addressed = addressed.expect("the graph has checked the axes");
        let [batches, outer, run] = [0..batch_axes, batch_axes..addressed.start, addressed.end..shape.rank()]
            .map(|axes| shape[axes].iter().product::<usize>());
        let sizes = &shape[addressed.clone()];
        self.lowered.faults.push(format!("{node}: an index is out of range for sizes {sizes:?}"));

        let mut shader = Shader::new("gather", &[kernel!("gather"), kernel!("moves")]);
        shader.count("OUTER", outer).count("COUNT", indices.elements() / batches / sizes.len()).count("RUN", run);
        shader.count("COORDINATES", sizes.len()).list("SIZES", sizes.iter().copied()).declare(NO_FILLER);
        shader.bind("fault", "atomic<u32>", FAULT, true, 0).named_number("fault", self.lowered.faults.len() as f32);
        shader.read("indices", self.operand(node.inputs[1]), &indices.data_type().into());
        let to_i32 = if indices.data_type() == DataType::I64 { "saturated" } else { "vec4i" };
        shader.declare(format_args!(
            "fn load_index(slice: u32, row: u32) -> vec4i {{ return {to_i32}(load_indices(slice, row)); }}"
        ));
        let input = self.operand(node.inputs[0]);
        let result = self.moved(shader, input, self.layout(node.output(0)), addressed.end < shape.rank())?;
        self.operands[node.outputs[0].index()] = Some(result);
        Ok(())
    }

    /// Emits a shader that uses `moves.wgsl`. With `whole_vec4s`, each vec4 of the result is one of the input.
    fn moved(&mut self, mut shader: Shader, input: Operand, layout: Layout, whole_vec4s: bool) -> Lowered<Operand> {
        let result = self.variable(layout)?;
        let stored = layout.data_type.into();
        shader.flag("WHOLE_VEC4S", whole_vec4s).count("USED_LANES", layout.channels.min(4));
        shader.declare(match Kind::of(layout.data_type) {
            Kind::Long => kernel!("lanes_long"),
            _ => kernel!("lanes"),
        });
        shader.for_each(self.tuning, layout.rows, layout.slices()).read("input", input, &stored).write(result, &stored);
        self.emit(shader);
        Ok(result)
    }
}
