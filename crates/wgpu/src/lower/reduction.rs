//! Layers that reduce some axes: reductions, arg-max, softmax and normalizations.

use ulna_core::layers::{ArgMinMax, ArgMinMaxFunction, Normalization, Reduce, ReduceOperation};
use ulna_core::semantics::Rearrangement;
use ulna_core::{DataType, Layer, NodeView};

use super::{Lowered, Lowering};
use crate::layout::Layout;
use crate::shader::{Shader, kernel};
use crate::tuning::MOST_THREADS;

/// For each axis of a layer's input, whether it is the one given.
fn only(node: NodeView<'_>, axis: i32) -> Vec<bool> {
    let shape = node.input(0).shape();
    (0..shape.rank()).map(|position| shape.axis(axis) == Some(position)).collect()
}

impl Lowering<'_> {
    /// The shader of a kernel that uses `workgroup_reduce.wgsl`, and the layout of what it reduces the input to.
    fn reducing(&mut self, name: &str, file: &'static str, node: NodeView<'_>, reduced: &[bool]) -> (Shader, Layout) {
        let (mut shader, layout) = self.reducing_unread(name, file, node, reduced);
        shader.declare("alias Accumulator = vec4f;").read(
            "input",
            self.operand(node.inputs[0]),
            node.input(0).encoding(),
        );
        (shader, layout)
    }

    /// The same without `input` and `Accumulator`.
    fn reducing_unread(
        &mut self,
        name: &str,
        file: &'static str,
        node: NodeView<'_>,
        reduced: &[bool],
    ) -> (Shader, Layout) {
        let input = self.operand(node.inputs[0]);
        let shape = node.input(0).shape();
        let (&across, along_rows) = reduced.split_last().unwrap_or((&false, &[]));
        // The axes of the vec4s: the slices, then those that make up the rows.
        let dims = [&[input.layout.slices()], &shape[..along_rows.len()]].concat();
        let reduced = [&[across], along_rows].concat();
        let axes = |wanted: bool| {
            Rearrangement::reordered(&dims, (0..dims.len()).filter(|&axis| reduced[axis] == wanted)).axes
        };
        let [item_axes, term_axes] = [false, true].map(axes);
        let [items, length] = [&item_axes, &term_axes].map(|axes| axes.iter().map(|(size, _)| size).product::<usize>());

        let mut shader = Shader::new(name, &[kernel!("workgroup_reduce"), file]);
        shader.walk("item_offset", 0, &item_axes).walk("term_offset", 0, &term_axes);
        shader.count("LENGTH", length).flag("ACROSS_CHANNELS", across);
        shader.in_workgroups(self.tuning.split_k(items, items, length, MOST_THREADS), items, 1, 1);
        let channels = if across { 1 } else { input.layout.channels };
        (shader, self.layout(node.output(0)).with_channels(channels))
    }

    pub(super) fn reduce(&mut self, node: NodeView<'_>, layer: &Reduce) -> Lowered {
        let (input, reduced) = (node.input(0), layer.reduced(node.input(0).shape()));
        let count =
            if layer.operation == ReduceOperation::Mean { input.elements() / node.output(0).elements() } else { 1 };
        if input.is_quantized() && matches!(layer.operation, ReduceOperation::Sum | ReduceOperation::Mean) {
            let (mut shader, layout) = self.reducing_unread("reduction", kernel!("quantized_sum"), node, &reduced);
            shader.declare("alias Accumulator = vec4i;").read_lsbs("input", self.operand(node.inputs[0]), input);
            shader.flag("TWO_STAGES", input.data_type() == DataType::I16);
            shader.named_number("factor", input.quant_params().scale / count as f32);
            return self.emit_with_epilogue_as(node, shader, layout);
        }
        let (mut shader, layout) = self.reducing("reduction", kernel!("reduction"), node, &reduced);
        let kind = match layer.operation {
            ReduceOperation::Max | ReduceOperation::Any => "MAX",
            ReduceOperation::Min | ReduceOperation::All => "MIN",
            ReduceOperation::Prod => "PRODUCT",
            _ => "SUM",
        };
        shader.declare(format_args!("const KIND = {kind};")).named_number("factor", 1.0 / count as f32);
        self.emit_with_epilogue_as(node, shader, layout)
    }

    pub(super) fn arg_min_max(&mut self, node: NodeView<'_>, layer: &ArgMinMax) -> Lowered {
        let (mut shader, layout) = self.reducing("arg-max", kernel!("arg_min_max"), node, &only(node, layer.axis));
        let kind = if layer.function == ArgMinMaxFunction::Max { "MAX" } else { "MIN" };
        shader.declare(format_args!("const KIND = {kind};")).declare(match layout.data_type {
            DataType::I64 => "fn as_result(position: vec4i) -> Longs { return widened(position); }",
            _ => "fn as_result(position: vec4i) -> vec4i { return position; }",
        });
        self.emit_with_epilogue_as(node, shader, layout)
    }

    pub(super) fn softmax(&mut self, node: NodeView<'_>, axis: i32, beta: f32, logarithm: bool) -> Lowered {
        let (mut shader, _) = self.reducing("softmax", kernel!("softmax"), node, &only(node, axis));
        shader.flag("LOGARITHM", logarithm).named_number("beta", beta);
        self.emit_with_epilogue(node, shader)
    }

    pub(super) fn normalization(&mut self, node: NodeView<'_>) -> Lowered {
        let (reduced, centred, epsilon, gamma, beta) = match node.layer() {
            Layer::L2Normalization(layer) => (only(node, -1), false, layer.epsilon, 1.0, 0.0),
            Layer::InstanceNormalization(layer) => {
                (vec![false, true, true, false], true, layer.epsilon, layer.gamma, layer.beta)
            }
            other => unreachable!("{} is no normalization", other.kind()),
        };
        let (mut shader, _) = self.reducing("normalization", kernel!("normalization"), node, &reduced);
        shader
            .flag("CENTRED", centred)
            .named_number("epsilon", epsilon)
            .named_number("gamma", gamma)
            .named_number("beta", beta);
        self.emit_with_epilogue(node, shader)
    }

    pub(super) fn local_response(&mut self, node: NodeView<'_>, layer: &Normalization) -> Lowered {
        let input = self.operand(node.inputs[0]);
        let mut shader = Shader::new("local response", &[kernel!("local_response")]);
        shader.count("RADIUS", (layer.size / 2).min(input.layout.channels));
        shader.named_number("k", layer.k).named_number("alpha", layer.alpha).named_number("beta", layer.beta);
        shader.for_each(self.tuning, input.layout.rows, input.layout.slices()).read(
            "input",
            input,
            node.input(0).encoding(),
        );
        self.emit_with_epilogue(node, shader)
    }
}
