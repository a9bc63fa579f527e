//! Layers that have an index for each element.

use ulna_core::layers::{self, BinaryOperation};
use ulna_core::{DataType, NodeView};

use super::builder::Builder;
use super::indexing::around;
use crate::ElementType;
use crate::lowered::Operand;
use crate::operations::elements::{GatherElements, IndexedAxis, ScatterElements};
use crate::operations::indexing::combine_integers;

fn indexed_axis(node: NodeView<'_>, axis: i32) -> IndexedAxis {
    let [outer, length, inner] = around(node, axis);
    IndexedAxis { length, count: node.input(1).elements() / (outer * inner), inner, layer: node.to_string() }
}

impl Builder<'_> {
    pub fn gather_elements(&mut self, node: NodeView<'_>, layer: &layers::GatherElements) -> Operand {
        let inputs = [self.stored(node.inputs[0]), self.cast_value(node.inputs[1], DataType::I64)];
        let (element_type, len) = (inputs[0].element_type(), inputs[1].len());
        let axis = indexed_axis(node, layer.axis);
        match element_type.size() {
            1 => self.emit_as(element_type, GatherElements::<u8>::new(axis), &inputs, len),
            2 => self.emit_as(element_type, GatherElements::<u16>::new(axis), &inputs, len),
            4 => self.emit_as(element_type, GatherElements::<u32>::new(axis), &inputs, len),
            _ => self.emit_as(element_type, GatherElements::<u64>::new(axis), &inputs, len),
        }
    }

    /// Integers and bools are computed in 64 bits.
    pub fn scatter_elements(&mut self, node: NodeView<'_>, layer: &layers::ScatterElements) -> Operand {
        let (data_type, len) = (node.output(0).data_type(), node.output(0).elements());
        let computed = if data_type == DataType::F32 { data_type } else { DataType::I64 };
        let inputs = [
            self.cast_value(node.inputs[0], computed),
            self.cast_value(node.inputs[1], DataType::I64),
            self.cast_value(node.inputs[2], computed),
        ];
        let axis = indexed_axis(node, layer.axis);
        match (inputs[0].element_type(), layer.function.operation()) {
            (ElementType::F32, Some(BinaryOperation::Add)) => {
                self.emit::<f32>(ScatterElements::new(axis, |old: f32, update: f32| old + update), &inputs, len)
            }
            (ElementType::F32, operation) => {
                let combine = move |old: f32, update| operation.map_or(update, |known| known.evaluate(old, update));
                self.emit::<f32>(ScatterElements::new(axis, combine), &inputs, len)
            }
            (_, operation) => {
                let combine = move |old, update| operation.map_or(update, |known| combine_integers(known, old, update));
                let wide = self.emit::<i64>(ScatterElements::new(axis, combine), &inputs, len);
                self.cast(wide, DataType::I64, data_type)
            }
        }
    }
}
