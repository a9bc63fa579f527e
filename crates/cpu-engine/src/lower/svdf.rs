//! SVDF: a dense layer, a shift of the state, and a dot product over time for each unit.

use smallvec::{SmallVec, smallvec};
use ulna_core::layers::Svdf;
use ulna_core::semantics::fixed_point::{Multiplier, Word16};
use ulna_core::{DataType, Error, NodeView, Tensor};

use super::algorithm::LONGEST_INTEGER_K;
use super::builder::Builder;
use super::conditions::{LONGEST_K, numeric, unless};
use super::recurrent::constant;
use crate::gemm::Precision;
use crate::lowered::Operand;
use crate::operations::elementwise::Map;
use crate::operations::integer_matmul::{Granularity, IntegerMatMul, Right, Scales};
use crate::operations::svdf::{NextState, dot_f32, dot_i16};
use crate::weights::{Matrix, Order, Weights};

/// Gives the reason if the engine does not take an SVDF layer.
pub fn check(node: NodeView<'_>) -> Result<(), String> {
    let is_variable = |input: usize| input < node.inputs.len() && node.constant(input).is_none();
    unless([1, 2, 4].into_iter().any(is_variable), "its weights are not constants")?;
    let features = node.input(0).shape()[1];
    if !node.input(0).is_quantized() {
        return unless(features > LONGEST_K, "its rows are too long");
    }
    unless(features > LONGEST_INTEGER_K, "its rows are too long")?;
    node.input_infos().take(4).try_for_each(numeric)?;
    let is_usual = [node.input(1), node.output(0)].iter().all(|info| info.data_type() == DataType::I8);
    unless(!is_usual, "in integers, its feature weights and its output must be int8")
}

impl Builder<'_> {
    /// The output and the next state.
    pub fn svdf(&mut self, node: NodeView<'_>, layer: &Svdf) -> Result<SmallVec<[Operand; 1]>, Error> {
        let (input, state) = (self.stored(node.inputs[0]), self.stored(node.inputs[3]));
        let (features, is_integer) = ([Weights::new(constant(node, 1), false)], node.input(0).is_quantized());
        let newest = if is_integer {
            self.integer_features(node, input, &features)?
        } else {
            self.project(input, &features, layer.asymmetric_inputs)?
        };
        let operation = NextState { element_size: state.element_type().size(), memory: node.input(2).shape()[1] };
        let state = self.emit_as(state.element_type(), operation, &[state, newest], state.len());
        let output =
            if is_integer { self.weigh_integers(node, state)? } else { self.weigh_floats(node, layer, state)? };
        Ok(smallvec![output, state])
    }

    /// Each filter's new value, in the state's quantization.
    fn integer_features(
        &mut self,
        node: NodeView<'_>,
        input: Operand,
        weights: &[Weights<'_>],
    ) -> Result<Operand, Error> {
        let (filters, k) = (weights[0].rows, weights[0].k());
        let packed = self.cache.gemm(self.kernels, Matrix::plain(weights, Order::Rows, filters, k), Precision::I8)?;
        let mut inputs = vec![input];
        for operand in 0..2 {
            let zero_point = node.input(operand).quant_params().zero_point as i8;
            inputs.push(self.add_constant(Tensor::from_values([1], &[zero_point])?.into()));
        }
        let (batch, granularity) =
            (input.len() / k, Granularity { by_row: false, by_column: false, scales: Scales::None });
        let operation = IntegerMatMul::new(self.kernels, batch, Right::Packed(packed), vec![0], granularity);
        let accumulators = self.emit::<i32>(operation, &inputs, batch * filters);
        let factor = Multiplier::new(scale(node, 0) * scale(node, 1) / scale(node, 3));
        let requantize = move |sum: i32| Word16::saturate(factor.apply(sum.into())) as i16;
        Ok(self.convert_each("requantization i16", accumulators, requantize))
    }

    fn weigh_floats(&mut self, node: NodeView<'_>, layer: &Svdf, state: Operand) -> Result<Operand, Error> {
        let (len, units, clamp) = (node.input(2).elements(), node.output(0).shape()[1], layer.clamp);
        let weights = self.cache.columns(constant(node, 2).to_f32())?;
        let biases = self.cache.columns(node.constant(4).map_or(vec![0.0; units], Tensor::to_f32))?;
        let operation = Map::rows("SVDF f32", 0.4, [len, units], move |state: &[f32], outputs: &mut [f32]| {
            for (at, (output, memory)) in outputs.iter_mut().zip(state.chunks_exact(len / units)).enumerate() {
                let unit = at % units;
                *output = clamp.apply(dot_f32(memory, &weights[unit * memory.len()..][..memory.len()]) + biases[unit]);
            }
        });
        Ok(self.emit::<f32>(operation, &[state], node.output(0).elements()))
    }

    fn weigh_integers(&mut self, node: NodeView<'_>, state: Operand) -> Result<Operand, Error> {
        let (len, units, output) = (node.input(2).elements(), node.output(0).shape()[1], node.output(0).quant_params());
        let weights =
            self.cache.columns(constant(node, 2).to_i64().into_iter().map(|weight| weight as i16).collect())?;
        let biases = self.cache.columns(node.constant(4).map_or(vec![0; units], Tensor::to_i64))?;
        let factor = Multiplier::new(scale(node, 3) * scale(node, 2) / f64::from(output.scale));
        let operation = Map::rows("SVDF i16", 1.0, [len, units], move |state: &[i16], outputs: &mut [i8]| {
            for (at, (result, memory)) in outputs.iter_mut().zip(state.chunks_exact(len / units)).enumerate() {
                let unit = at % units;
                let sum = dot_i16(memory, &weights[unit * memory.len()..]) + biases[unit];
                *result = (factor.apply(sum) + i64::from(output.zero_point)).clamp(-128, 127) as i8;
            }
        });
        Ok(self.emit::<i8>(operation, &[state], node.output(0).elements()))
    }
}

fn scale(node: NodeView<'_>, input: usize) -> f64 {
    node.input(input).quant_params().scale.into()
}
