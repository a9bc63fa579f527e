//! Comparisons, and layers on bools and plain integers, such as an attention mask is made with.

use ulna_core::NodeView;
use ulna_core::layers::LogicalBinaryOperation;
use ulna_core::semantics::in_256ths;

use super::builder::Builder;
use super::method::Logic;
use crate::ElementType;
use crate::lowered::Operand;
use crate::operations::broadcast::SliceFunction;
use crate::quantization::signed_params;

impl Builder<'_> {
    pub fn logic(&mut self, node: NodeView<'_>, logic: Logic) -> Operand {
        let kernels = self.kernels;
        let mut inputs: Vec<_> = node.inputs.iter().map(|&input| self.stored(input)).collect();
        match (logic, inputs[0].element_type()) {
            (Logic::Compare(_), ElementType::I8) => inputs = self.ranks(node).into(),
            (Logic::Compare(_), ElementType::I16) => {
                inputs = node.inputs.iter().map(|&input| self.floats(input)).collect()
            }
            _ => {}
        }
        macro_rules! binary {
            ($name:literal, $kernel:ident, $argument:expr) => {
                SliceFunction::binary($name, move |a, b, output| kernels.$kernel($argument, a, b, output))
            };
        }
        let function = match (logic, inputs[0].element_type()) {
            (Logic::Compare(operation), ElementType::F32) => binary!("comparison f32", compare_f32, operation),
            (Logic::Compare(operation), ElementType::I32) => binary!("comparison i32", compare_i32, operation),
            (Logic::Compare(operation), _) => binary!("comparison i64", compare_i64, operation),
            (Logic::Integers(operation), ElementType::I32) => binary!("binary i32", binary_i32, operation),
            (Logic::Integers(operation), _) => binary!("binary i64", binary_i64, operation),
            (Logic::Binary(LogicalBinaryOperation::LogicalAnd), _) => binary!("logic", at_least, 2),
            (Logic::Binary(_), _) => binary!("logic", at_least, 1),
            (Logic::Select, _) => SliceFunction::select(kernels, inputs[1].element_type()),
            (Logic::Not, _) => return self.convert_each("logic", inputs[0], |flag: u8| u8::from(flag == 0)),
        };
        self.broadcast(node, &inputs, function)
    }

    /// Both operands of a comparison of bytes, as their places among all that either can stand for.
    fn ranks(&mut self, node: NodeView<'_>) -> [Operand; 2] {
        let numbers = [0, 1].map(|input| {
            let params = signed_params(node.input(input));
            let rounded = in_256ths(params.scale);
            std::array::from_fn::<_, 256, _>(|byte| rounded(i64::from(byte as i8) - i64::from(params.zero_point)))
        });
        let mut all = numbers.concat();
        all.sort_unstable();
        [0, 1].map(|input| {
            let ranks = numbers[input].map(|number| all.partition_point(|&other| other < number) as i32);
            let stored = self.stored(node.inputs[input]);
            self.convert_each("table i8", stored, move |byte: i8| ranks[usize::from(byte as u8)])
        })
    }
}
