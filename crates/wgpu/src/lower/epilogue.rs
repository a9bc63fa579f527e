//! What a kernel does with a vec4 of results: `epilogue` computes the element-wise layers that follow, and stores it.

use std::collections::HashMap;

use ulna_core::layers::Clamp;
use ulna_core::semantics::Rearrangement;
use ulna_core::{Layer, NodeView, ValueId};

use super::elementwise::{expression, has_loop, is_elementwise, limited};
use super::{Lowered, Lowering};
use crate::layout::Layout;
use crate::shader::{Kind, Shader, kernel};

/// A longer chain gains little, and a kernel repeats its epilogue for every vec4 in its registers.
const MOST_FOLLOWERS: usize = 8;

impl<'a> Lowering<'a> {
    /// Emits the kernel of a layer, which calls `epilogue(value, slice, row)`.
    pub(super) fn emit_with_epilogue(&mut self, node: NodeView<'_>, shader: Shader) -> Lowered {
        self.emit_with_epilogue_as(node, shader, self.layout(node.output(0)))
    }

    /// The same for a kernel whose rows may have another length than those of the layer's result.
    pub(super) fn emit_with_epilogue_as(&mut self, node: NodeView<'_>, mut shader: Shader, layout: Layout) -> Lowered {
        let clamp = match node.layer() {
            Layer::Pooling3d(layer) => layer.clamp,
            layer => layer.clamp().unwrap_or(Clamp::NONE),
        };
        let head = limited(&mut shader, "value", clamp, node.output(0));
        let parameter = format!("value: {}, ", Kind::of(layout.data_type).vec4());
        self.emit_fused(node, shader, layout, &parameter, head)
    }

    pub(super) fn elementwise(&mut self, node: NodeView<'_>) -> Lowered {
        let mut shader = Shader::new("element-wise", &[kernel!("elementwise")]);
        let layout = self.layout(node.output(0));
        shader.for_each(self.tuning, layout.rows, layout.slices());
        let operands: Vec<_> = node.inputs.iter().map(|&input| self.broadcast(&mut shader, input, node)).collect();
        let head = expression(&mut shader, node, &operands);
        self.emit_fused(node, shader, layout, "", head)
    }

    fn emit_fused(
        &mut self,
        node: NodeView<'_>,
        mut shader: Shader,
        layout: Layout,
        parameter: &str,
        head: String,
    ) -> Lowered {
        let natural = self.layout(node.output(0));
        let room = self.gpu.bindings() - shader.bindings() - 1;
        let followers = if layout == natural { self.followers(node, room) } else { Vec::new() };

        let (mut last, mut value) = (node.outputs[0], head);
        let (mut body, mut names) = (String::new(), HashMap::new());
        for follower in followers {
            let name = format!("value{}", names.len());
            body += &format!("    let {name} = {};\n", shader.rounded(&value, self.graph.info(last).encoding()));
            names.insert(last, name);
            let operand = |input: &ValueId| {
                names.get(input).cloned().unwrap_or_else(|| self.broadcast(&mut shader, *input, follower))
            };
            let operands: Vec<_> = follower.inputs.iter().map(operand).collect();
            (last, value) = (follower.outputs[0], expression(&mut shader, follower, &operands));
            self.fused[follower.index()] = true;
            self.attribute(follower);
        }
        shader.declare(format_args!(
            "fn epilogue({parameter}slice: u32, row: u32) {{\n{body}    store({value}, slice, row);\n}}"
        ));

        let info = self.graph.info(last);
        let result = self.variable(Layout { data_type: self.layout(info).data_type, ..layout })?;
        shader.write(result, info.encoding());
        self.emit(shader);
        self.operands[last.index()] = Some(self.reshaped(result, natural.channels)?);
        Ok(())
    }

    /// The element-wise layers that can run in a layer's epilogue, with `room` for so many more operands.
    /// Only the last one's result is stored, so nothing else may read the others.
    fn followers(&self, node: NodeView<'_>, mut room: usize) -> Vec<NodeView<'a>> {
        let mut chain = Vec::<NodeView<'a>>::new();
        let mut values = vec![node.outputs[0]];
        let mut closed = 0;
        let next_reader = |chain: &[NodeView<'_>], values: &[ValueId]| {
            let is_outside = |reader: &&usize| chain.iter().all(|member| member.index() != **reader);
            values.iter().filter_map(|value| self.readers[value.index()].iter().find(is_outside)).min().copied()
        };
        while let Some(next) = next_reader(&chain, &values).map(|reader| self.graph.node(reader)) {
            let others = || next.inputs.iter().filter(|input| !values.contains(input));
            let is_ready =
                |&input: &ValueId| self.operands[input.index()].is_some() || self.graph.constant_value(input).is_some();
            let fits =
                chain.len() < MOST_FOLLOWERS && is_elementwise(next) && !has_loop(next) && others().count() <= room;
            if !fits || next.output(0).shape() != node.output(0).shape() || !others().all(is_ready) {
                break;
            }
            room -= others().count();
            chain.push(next);
            if next_reader(&chain, &values).is_none() && values.iter().all(|value| !self.is_output[value.index()]) {
                closed = chain.len();
            }
            values.push(next.outputs[0]);
        }
        chain.truncate(closed);
        chain
    }

    /// An expression for the vec4 of an operand that meets the vec4 at `slice` and `row` of a layer's result.
    fn broadcast(&mut self, shader: &mut Shader, value: ValueId, node: NodeView<'_>) -> String {
        let operand = self.operand(value);
        let info = self.graph.info(value);
        let result = node.output(0);
        let name = format!("operand{}", shader.bindings());
        shader.read(&name, operand, info.encoding());
        let row = if operand.layout.rows == self.layout(result).rows {
            "row".into()
        } else {
            let [own, all] =
                [info, result].map(|info| info.shape().split_last().map_or(Vec::new(), |(_, rows)| rows.to_vec()));
            shader.walk(&format!("{name}_row"), 0, &Rearrangement::broadcast(&own, &all).axes);
            format!("{name}_row(row)")
        };
        if operand.layout.channels == self.layout(result).channels {
            format!("load_{name}(slice, {row})")
        } else {
            format!("load_{name}(0, {row}).xxxx")
        }
    }
}
