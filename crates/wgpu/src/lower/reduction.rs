//! Layers that fold some axes: reductions, arg-max, softmax and normalizations.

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
    /// The shader of a kernel that uses `folding.wgsl`, and the layout of what it folds the input into.
    fn folding(&mut self, name: &str, file: &'static str, node: NodeView<'_>, folded: &[bool]) -> (Shader, Layout) {
        let input = self.operand(node.inputs[0]);
        let shape = node.input(0).shape();
        let (&across, along_rows) = folded.split_last().unwrap_or((&false, &[]));
        // The axes of the quads: the slices, then those that make up the rows.
        let dims = [&[input.layout.slices()], &shape[..along_rows.len()]].concat();
        let folded = [&[across], along_rows].concat();
        let axes =
            |wanted: bool| Rearrangement::reordered(&dims, (0..dims.len()).filter(|&axis| folded[axis] == wanted)).axes;
        let [item_axes, step_axes] = [false, true].map(axes);
        let [items, steps] = [&item_axes, &step_axes].map(|axes| axes.iter().map(|(size, _)| size).product::<usize>());

        let mut shader = Shader::new(name, &[kernel!("folding"), file]);
        shader.walk("item_offset", 0, &item_axes).walk("step_offset", 0, &step_axes);
        shader.count("STEPS", steps).flag("ACROSS_CHANNELS", across);
        shader.in_teams(self.tuning.team(items, items, steps, MOST_THREADS), items, 1, 1).read(
            "input",
            input,
            node.input(0).encoding(),
        );
        let channels = if across { 1 } else { input.layout.channels };
        (shader, self.layout(node.output(0)).with_channels(channels))
    }

    pub(super) fn reduce(&mut self, node: NodeView<'_>, layer: &Reduce) -> Lowered {
        let (mut shader, layout) =
            self.folding("reduction", kernel!("reduction"), node, &layer.reduced(node.input(0).shape()));
        let kind = match layer.operation {
            ReduceOperation::Max | ReduceOperation::Any => "GREATEST",
            ReduceOperation::Min | ReduceOperation::All => "LEAST",
            ReduceOperation::Prod => "PRODUCT",
            _ => "SUM",
        };
        let count =
            if layer.operation == ReduceOperation::Mean { node.input(0).elements() / layout.elements() } else { 1 };
        shader.declare(format_args!("const KIND = {kind};")).named_number("factor", 1.0 / count as f32);
        self.conclude_as(node, shader, layout)
    }

    pub(super) fn extreme(&mut self, node: NodeView<'_>, layer: &ArgMinMax) -> Lowered {
        let (mut shader, layout) = self.folding("arg-max", kernel!("extreme"), node, &only(node, layer.axis));
        let kind = if layer.function == ArgMinMaxFunction::Max { "GREATEST" } else { "LEAST" };
        shader.declare(format_args!("const KIND = {kind};")).declare(match layout.data_type {
            DataType::I64 => "fn as_result(position: vec4i) -> Longs { return widened(position); }",
            _ => "fn as_result(position: vec4i) -> vec4i { return position; }",
        });
        self.conclude_as(node, shader, layout)
    }

    pub(super) fn softmax(&mut self, node: NodeView<'_>, axis: i32, beta: f32, logarithm: bool) -> Lowered {
        let (mut shader, _) = self.folding("softmax", kernel!("softmax"), node, &only(node, axis));
        shader.flag("LOGARITHM", logarithm).named_number("beta", beta);
        self.conclude(node, shader)
    }

    pub(super) fn normalization(&mut self, node: NodeView<'_>) -> Lowered {
        let (folded, centred, epsilon, gamma, beta) = match node.layer() {
            Layer::L2Normalization(layer) => (only(node, -1), false, layer.epsilon, 1.0, 0.0),
            Layer::InstanceNormalization(layer) => {
                (vec![false, true, true, false], true, layer.epsilon, layer.gamma, layer.beta)
            }
            other => unreachable!("{} is no normalization", other.kind()),
        };
        let (mut shader, _) = self.folding("normalization", kernel!("normalization"), node, &folded);
        shader
            .flag("CENTRED", centred)
            .named_number("epsilon", epsilon)
            .named_number("gamma", gamma)
            .named_number("beta", beta);
        self.conclude(node, shader)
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
        self.conclude(node, shader)
    }
}
