//! Recurrent layers. One operation gives an LSTM's three results, one after the other.

use smallvec::{SmallVec, smallvec};
use ulna_core::layers::{Activation, ActivationFunction, Clamp, Gru, Lstm, Rnn, Svdf};
use ulna_core::semantics::fixed_point::{Multiplier, Word16};
use ulna_core::{DataType, Error, Layer, NodeView, Tensor};

use super::algorithm::LONGEST_INTEGER_K;
use super::builder::Builder;
use super::conditions::{LONGEST_K, constant_from, no_kernel, unless};
use super::dynamic::weight_columns;
use super::svdf;
use crate::gemm::Precision;
use crate::kernels::elementwise::Function;
use crate::kernels::recurrent::{GATE_BITS, IntegerCell};
use crate::lowered::Operand;
use crate::memory::Vector;
use crate::operations::dynamic::{Dequantization, DynamicDense};
use crate::operations::geometry::Geometry;
use crate::operations::gru::{Cell, GruCell, StateSequence};
use crate::operations::integer_lstm::{GateWeights, IntegerLstm, padded};
use crate::operations::lstm::{Dense, Gate, LstmWeights, Recurrence, sequences_together};
use crate::quantization::is_8_bit;
use crate::weights::{Matrix, Order, Weights};

#[derive(Clone, Copy)]
pub enum Recurrent<'a> {
    FloatLstm(&'a Lstm),
    IntegerLstm(&'a Lstm),
    Gru(&'a Gru),
    Rnn(&'a Rnn),
    Svdf(&'a Svdf),
}

impl<'a> Recurrent<'a> {
    /// The method for one of these layers, or the reason why there is none.
    pub fn of(node: NodeView<'a>) -> Result<Self, String> {
        match node.layer() {
            Layer::Lstm(layer) => Self::lstm(node, layer),
            Layer::Gru(layer) => {
                constant_from(node, 2)?;
                Ok(Self::Gru(layer))
            }
            Layer::Rnn(layer) => {
                constant_from(node, 2)?;
                Ok(Self::Rnn(layer))
            }
            Layer::Svdf(layer) => {
                svdf::check(node)?;
                Ok(Self::Svdf(layer))
            }
            other => Err(no_kernel(other)),
        }
    }

    fn lstm(node: NodeView<'a>, layer: &'a Lstm) -> Result<Self, String> {
        unless(node.inputs.len() > 3 && node.input(3).shape()[1] > LONGEST_K, "its rows are too long")?;
        constant_from(node, 3)?;
        if !node.input(0).is_quantized() {
            return Ok(Self::FloatLstm(layer));
        }
        let extended = layer.peephole || layer.projection || layer.layer_norm;
        unless(extended, "its LSTM in integers has no peepholes, projection or normalization")?;
        let mut cell_and_weights = node.input_infos().skip(2).filter(|info| info.is_quantized());
        let asymmetric = cell_and_weights.any(|info| info.quant_params().zero_point != 0);
        unless(asymmetric, "its weights or its cell state have a zero point")?;
        let rescaled = node.output(0).encoding() != node.input(1).encoding();
        unless(rescaled, "its output and its state are quantized differently")?;
        Ok(Self::IntegerLstm(layer))
    }
}

pub fn constant(node: NodeView<'_>, input: usize) -> &Tensor {
    node.constant(input).expect("the method is chosen only for constant weights")
}

fn matrices(node: NodeView<'_>, inputs: impl IntoIterator<Item = usize>) -> Vec<Weights<'_>> {
    inputs.into_iter().map(|input| Weights::new(constant(node, input), false)).collect()
}

/// Each gate's weights side by side, `stride` columns apart.
fn stacked<'a>(gates: &'a [Weights<'a>], stride: usize) -> Matrix<'a> {
    Matrix::plain(gates, Order::Stacked { stride }, gates.len() * stride, gates[0].k())
}

/// Whether a float LSTM can multiply by these matrices in integers.
fn are_bytes(gates: &[Weights<'_>]) -> bool {
    gates.iter().all(|gate| is_8_bit(gate.tensor.info()) && gate.k() <= LONGEST_INTEGER_K)
}

impl Builder<'_> {
    pub fn recurrent(&mut self, node: NodeView<'_>, method: Recurrent<'_>) -> Result<SmallVec<[Operand; 1]>, Error> {
        Ok(match method {
            Recurrent::FloatLstm(layer) => self.float_lstm(node, layer)?.into(),
            Recurrent::IntegerLstm(layer) => self.integer_lstm(node, layer)?.into(),
            Recurrent::Gru(layer) => smallvec![self.gru(node, layer)?],
            Recurrent::Rnn(layer) => smallvec![self.rnn(node, layer)?],
            Recurrent::Svdf(layer) => self.svdf(node, layer)?,
        })
    }

    fn float_lstm(&mut self, node: NodeView<'_>, layer: &Lstm) -> Result<Vec<Operand>, Error> {
        let named = layer.operands(0..node.inputs.len()).expect("the graph has checked the operands");
        let gates: Vec<_> = named.gates.into_iter().flatten().collect();
        let (batch, timesteps) = layer.batch_and_timesteps(&node.input(0).shape());
        let cells = node.input(2).elements() / batch;
        let outputs = node.input(1).elements() / batch;
        let kernels = self.kernels;

        let [input, output_state, cell_state] = [0, 1, 2].map(|input| self.stored(node.inputs[input]));
        let direct = matrices(node, gates.iter().map(|gate| gate.input_weights));
        let from_inputs = self.project(input, &direct, layer.asymmetric_inputs)?;

        let together = sequences_together(batch, cells, outputs);
        let is_tanh = layer.activation == Activation::new(ActivationFunction::TanH);
        let is_fused = is_tanh && !(layer.coupled_gates || layer.peephole || layer.layer_norm);
        let weights = Vec::from_iter(gates.iter().map(|gate| gate.recurrent_weights));
        let biases = if is_fused { gates.iter().map(|gate| gate.bias).collect() } else { Vec::new() };
        let recurrent = self.lstm_weights(node, layer, &weights, &biases, together)?;
        let projection = match named.projection {
            Some(weights) => {
                Some(self.lstm_weights(node, layer, &[weights], named.projection_bias.as_slice(), together)?)
            }
            None => None,
        };
        let gates = gates.iter().map(|gate| {
            Ok(Gate {
                bias: self.cache.columns(constant(node, gate.bias).to_f32())?,
                peephole: self.optional_vector(node, gate.peephole)?,
                norm: self.optional_vector(node, gate.norm)?,
            })
        });
        let gates = gates.collect::<Result<_, Error>>()?;
        let layer = layer.clone();
        let operation =
            Recurrence { kernels, layer, batch, timesteps, cells, outputs, gates, recurrent, projection, is_fused };
        let len = operation.result_len();
        let all = self.emit::<f32>(operation, &[from_inputs, output_state, cell_state], len);
        Ok(self.split_results(node, all))
    }

    fn integer_lstm(&mut self, node: NodeView<'_>, layer: &Lstm) -> Result<Vec<Operand>, Error> {
        let named = layer.operands(0..node.inputs.len()).expect("the graph has checked the operands");
        let gates = || named.gates.iter().flatten();
        let biases: Vec<_> = gates().map(|gate| constant(node, gate.bias).to_i64()).collect();
        let (kernels, stride) = (self.kernels, padded(self.kernels, biases[0].len()));
        // `source` is the operand that the weights multiply.
        let mut pack = |gates: &[Weights<'_>], source: usize, biases: &[Vec<i64>]| {
            let weights = self.cache.gemm(kernels, stacked(gates, stride), Precision::I8)?;
            let bias = |column: usize| {
                biases.get(column / stride).and_then(|gate| gate.get(column % stride)).map_or(0, |&bias| bias)
            };
            let biases =
                self.cache.columns(weights.integer_biases(node.input(source).quant_params().zero_point, bias))?;
            Ok::<_, Error>(GateWeights { weights, biases })
        };
        let (batch, timesteps) = layer.batch_and_timesteps(&node.input(0).shape());
        let operation = IntegerLstm {
            kernels,
            batch,
            timesteps,
            time_major: layer.time_major,
            direct: pack(&matrices(node, gates().map(|gate| gate.input_weights)), 0, &biases)?,
            recurrent: pack(&matrices(node, gates().map(|gate| gate.recurrent_weights)), 1, &[])?,
            cell: integer_cell(node, layer),
        };
        let inputs = [0, 1, 2].map(|input| self.stored(node.inputs[input]));
        let len = operation.result_len();
        let all = self.emit::<i16>(operation, &inputs, len);
        Ok(self.split_results(node, all))
    }

    fn gru(&mut self, node: NodeView<'_>, layer: &Gru) -> Result<Operand, Error> {
        let [_, batch, units] = node.output(0).shape().around(1);
        let together = sequences_together(batch, units, units);
        let gates = self.gate_weights(node, &[2, 3], &[], together)?;
        let candidate = self.gate_weights(node, &[4], &[5], together)?;
        Ok(self.state_sequence(node, Cell::Gru(GruCell { gates, candidate, resets_late: layer.resets_late })))
    }

    fn rnn(&mut self, node: NodeView<'_>, layer: &Rnn) -> Result<Operand, Error> {
        let [_, batch, units] = node.output(0).shape().around(1);
        let weights = self.gate_weights(node, &[2], &[], sequences_together(batch, units, units))?;
        let function = Function::Activation(layer.activation.clone());
        Ok(self.state_sequence(node, Cell::Plain { weights, function }))
    }

    /// Multiplies rows of floats by some matrices side by side, in integers if those hold bytes.
    pub fn project(&mut self, input: Operand, gates: &[Weights<'_>], asymmetric: bool) -> Result<Operand, Error> {
        if !are_bytes(gates) {
            let packed = self.cache.gemm(self.kernels, stacked(gates, gates[0].rows), Precision::F32)?;
            return Ok(self.plain_gemm(input, packed));
        }
        let (rows, columns) = (input.len() / gates[0].k(), gates.len() * gates[0].rows);
        let operation = self.dynamic_gates(asymmetric, gates, vec![0.0; columns], rows)?;
        Ok(self.emit::<f32>(operation, &[input], rows.saturating_mul(columns)))
    }

    fn state_sequence(&mut self, node: NodeView<'_>, cell: Cell) -> Operand {
        let [timesteps, batch, units] = node.output(0).shape().around(1);
        let inputs = [0, 1].map(|input| self.stored(node.inputs[input]));
        let operation = StateSequence { kernels: self.kernels, cell, timesteps, batch, units };
        self.emit::<f32>(operation, &inputs, node.output(0).elements())
    }

    /// Packs the operands `weights` side by side, for GEMMs of up to `rows`. `biases` has an operand for each, or none.
    fn gate_weights(
        &mut self,
        node: NodeView<'_>,
        weights: &[usize],
        biases: &[usize],
        rows: usize,
    ) -> Result<Dense, Error> {
        let weights = matrices(node, weights.iter().copied());
        let packed = self.cache.gemm(self.kernels, stacked(&weights, weights[0].rows), Precision::F32)?;
        let joined = Vec::from_iter(biases.iter().flat_map(|&bias| constant(node, bias).to_f32()));
        let biases = if joined.is_empty() { None } else { Some(self.cache.columns(joined)?) };
        Ok(Dense::new(packed, biases, rows))
    }

    /// As [`Self::gate_weights`], for weights that may be bytes.
    fn lstm_weights(
        &mut self,
        node: NodeView<'_>,
        layer: &Lstm,
        weights: &[usize],
        biases: &[usize],
        rows: usize,
    ) -> Result<LstmWeights, Error> {
        let gates = matrices(node, weights.iter().copied());
        if !are_bytes(&gates) {
            return self.gate_weights(node, weights, biases, rows).map(LstmWeights::Float);
        }
        let mut joined = Vec::from_iter(biases.iter().flat_map(|&bias| constant(node, bias).to_f32()));
        joined.resize(gates.len() * gates[0].rows, 0.0);
        Ok(LstmWeights::Bytes(self.dynamic_gates(layer.asymmetric_inputs, &gates, joined, rows)?.into()))
    }

    fn dynamic_gates(
        &mut self,
        asymmetric: bool,
        gates: &[Weights<'_>],
        biases: Vec<f32>,
        rows: usize,
    ) -> Result<DynamicDense, Error> {
        let geometry = Geometry::dense(rows, gates[0].k(), biases.len());
        let packed = self.cache.gemm(self.kernels, stacked(gates, gates[0].rows), Precision::I8)?;
        let columns = weight_columns(self.cache, gates, &packed)?;
        let dequantization = Dequantization { columns, biases: self.cache.columns(biases)?, clamp: Clamp::NONE };
        Ok(DynamicDense::new(self.kernels, geometry, packed, dequantization, asymmetric, false))
    }

    fn optional_vector(&mut self, node: NodeView<'_>, input: Option<usize>) -> Result<Option<Vector<f32>>, Error> {
        input.map(|input| self.cache.columns(constant(node, input).to_f32())).transpose()
    }

    /// Cuts the result of one operation into a layer's results.
    pub fn split_results(&mut self, node: NodeView<'_>, all: Operand) -> Vec<Operand> {
        let mut end = 0;
        let results = node.output_infos().map(|info| {
            end += info.elements();
            let result = all.view(end - info.elements()..end);
            if info.data_type() == DataType::I8 {
                self.convert_each("int16 to int8", result, |wide: i16| wide as i8)
            } else {
                result
            }
        });
        results.collect()
    }
}

fn integer_cell(node: NodeView<'_>, layer: &Lstm) -> IntegerCell {
    let named = layer.operands(node.input_infos().map(|info| f64::from(info.quant_params().scale)));
    let scales = named.expect("the graph has checked the operands");
    let to_gate = |product: f64| Multiplier::new(product * f64::from(1 << (15 - GATE_BITS)));
    let gates = scales.gates.iter().flatten().map(|gate| {
        [to_gate(gate.input_weights * scales.input), to_gate(gate.recurrent_weights * scales.output_state)]
    });
    let limit = Word16::saturate((f64::from(layer.cell_clip) / scales.cell_state) as i64) as i32;
    let output = layer.hidden_grid.unwrap_or(node.input(1).quant_params());
    IntegerCell {
        gates: gates.collect(),
        cell_bits: 15 + scales.cell_state.log2().round() as i32,
        cell_limit: (limit > 0).then_some(limit),
        output_factor: Multiplier::new(0.5f64.powi(30) / f64::from(output.scale)),
        output_zero_point: output.zero_point,
    }
}
