//! Layers that have an index for each element.

use ulna_core::layers::{self, ScatterNdFunction};
use ulna_core::{DataType, NodeView};

use super::builder::Builder;
use super::indexing::around;
use crate::ElementType;
use crate::lowered::Operand;
use crate::operations::elements::{GatherElements, IndexedAxis, ScatterElements};

fn indexed_axis(node: NodeView<'_>, axis: i32) -> IndexedAxis {
    let [outer, length, inner] = around(node, axis);
    IndexedAxis { length, count: node.input(1).elements() / (outer * inner), inner, layer: node.to_string() }
}

fn float_function(function: ScatterNdFunction) -> fn(f32, f32) -> f32 {
    match function {
        ScatterNdFunction::Add => |old, update| old + update,
        ScatterNdFunction::Sub => |old, update| old - update,
        ScatterNdFunction::Mul => |old, update| old * update,
        ScatterNdFunction::Max => |old, update| layers::BinaryOperation::Maximum.evaluate(old, update),
        ScatterNdFunction::Min => |old, update| layers::BinaryOperation::Minimum.evaluate(old, update),
        _ => |_, update| update,
    }
}

fn integer_function(function: ScatterNdFunction) -> fn(i64, i64) -> i64 {
    match function {
        ScatterNdFunction::Add => i64::wrapping_add,
        ScatterNdFunction::Sub => i64::wrapping_sub,
        ScatterNdFunction::Mul => i64::wrapping_mul,
        ScatterNdFunction::Max => i64::max,
        ScatterNdFunction::Min => i64::min,
        _ => |_, update| update,
    }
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
        match (inputs[0].element_type(), layer.function) {
            (ElementType::F32, ScatterNdFunction::Add) => {
                self.emit::<f32>(ScatterElements::new(axis, |old: f32, update: f32| old + update), &inputs, len)
            }
            (ElementType::F32, function) => {
                self.emit::<f32>(ScatterElements::new(axis, float_function(function)), &inputs, len)
            }
            (_, function) => {
                let wide = self.emit::<i64>(ScatterElements::new(axis, integer_function(function)), &inputs, len);
                self.cast(wide, DataType::I64, data_type)
            }
        }
    }
}
