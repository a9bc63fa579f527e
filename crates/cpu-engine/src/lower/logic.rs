//! Comparisons, and layers on bools and plain integers, such as an attention mask is made with.

use ulna_core::layers::{BinaryOperation, Clamp, LogicalBinaryOperation, UnaryOperation};
use ulna_core::semantics::in_256ths;
use ulna_core::{DataType, NodeView, TensorInfo};

use super::builder::Builder;
use super::method::Logic;
use crate::ElementType;
use crate::kernels::logic::{INTEGER_OPERATIONS, is_division};
use crate::lowered::Operand;
use crate::operations::broadcast::SliceFunction;
use crate::operations::elementwise::CheckDivisors;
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
            (Logic::Compare(_), ElementType::U8) => {
                inputs = node.inputs.iter().map(|&input| self.cast_value(input, DataType::I32)).collect()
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
            (Logic::Integers(operation, clamp), _) => {
                let result = self.integer_binary(node, operation);
                return self.clamp_integers(result, node.output(0), clamp);
            }
            (Logic::Unary(operation), _) => return self.integer_unary(node, operation),
            (Logic::Clamp(clamp), _) => return self.clamp_integers(inputs[0], node.output(0), clamp),
            (Logic::Binary(LogicalBinaryOperation::LogicalAnd), _) => binary!("logic", at_least, 2),
            (Logic::Binary(_), _) => binary!("logic", at_least, 1),
            (Logic::Select, _) => SliceFunction::select(kernels, inputs[1].element_type()),
            (Logic::Not, _) => return self.convert_each("logic", inputs[0], |flag: u8| u8::from(flag == 0)),
        };
        self.broadcast(node, &inputs, function)
    }

    fn integer_binary(&mut self, node: NodeView<'_>, operation: BinaryOperation) -> Operand {
        let (kernels, data_type) = (self.kernels, node.output(0).data_type());
        if data_type == DataType::I32 && INTEGER_OPERATIONS.contains(&operation) {
            let inputs = [0, 1].map(|input| self.stored(node.inputs[input]));
            let function = SliceFunction::binary("binary", move |a, b, to| kernels.binary_i32(operation, a, b, to));
            return self.broadcast(node, &inputs, function.taking_single_values(true));
        }
        let [a, mut b] = [0, 1].map(|input| self.cast_value(node.inputs[input], DataType::I64));
        if is_division(operation) && node.constant(1).is_none_or(|divisors| divisors.to_i64().contains(&0)) {
            b = self.emit::<i64>(CheckDivisors { layer: node.to_string() }, &[b], b.len());
        }
        let function = SliceFunction::binary("binary", move |a, b, to| kernels.binary_i64(operation, a, b, to));
        let function = function.taking_single_values(INTEGER_OPERATIONS.contains(&operation));
        let wide = self.broadcast(node, &[a, b], function);
        self.cast(wide, DataType::I64, data_type)
    }

    fn integer_unary(&mut self, node: NodeView<'_>, operation: UnaryOperation) -> Operand {
        let input = self.cast_value(node.inputs[0], DataType::I64);
        let wide = self.convert_each("function i64", input, move |value: i64| match operation {
            UnaryOperation::Abs => value.wrapping_abs(),
            UnaryOperation::Neg => value.wrapping_neg(),
            _ => value.signum(),
        });
        self.cast(wide, DataType::I64, node.output(0).data_type())
    }

    fn clamp_integers(&mut self, input: Operand, info: &TensorInfo, clamp: Clamp) -> Operand {
        if clamp == Clamp::NONE {
            return input;
        }
        let (min, max) = clamp.stored(info);
        let wide = self.cast(input, info.data_type(), DataType::I64);
        let clamped = self.convert_each("clamp i64", wide, move |value: i64| value.max(min).min(max));
        self.cast(clamped, DataType::I64, info.data_type())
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
