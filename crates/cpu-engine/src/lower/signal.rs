//! Fourier transforms, and the parts of their results.

use ulna_core::NodeView;
use ulna_core::layers::UnaryOperation;

use super::builder::Builder;
use crate::lowered::Operand;
use crate::operations::fourier::real_fourier;

impl Builder<'_> {
    pub fn fourier(&mut self, node: NodeView<'_>, size: [usize; 2]) -> Operand {
        let plane = *node.input(0).shape().last_chunk().expect("the graph has checked the rank");
        let input = self.stored(node.inputs[0]);
        self.emit::<i64>(real_fourier(plane, size), &[input], node.output(0).elements())
    }

    pub fn part_of_complex(&mut self, node: NodeView<'_>, operation: UnaryOperation) -> Operand {
        let input = self.stored(node.inputs[0]);
        self.convert_each("part of complex", input, move |bits: i64| {
            let [real, imaginary] = bytemuck::cast::<_, [f32; 2]>(bits);
            match operation {
                UnaryOperation::Real => real,
                UnaryOperation::Imaginary => imaginary,
                _ => (f64::from(real).powi(2) + f64::from(imaginary).powi(2)).sqrt() as f32,
            }
        })
    }
}
