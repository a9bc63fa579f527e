use ulna_core::layers::{Concat, Lstm, ReverseV2, Svdf};
use ulna_core::{Size, ValueId};
use ulna_import::Result;

use crate::model::entry;
use crate::operator::{Op, activation};
use crate::schema::Operator;
use crate::tensors;

// Where an LSTM's operands are. Each run has the input, forget, cell and output gates; peepholes lack the cell's.
const INPUT_WEIGHTS: usize = 1;
const RECURRENT_WEIGHTS: usize = 5;
const PEEPHOLES: [Option<usize>; 4] = [Some(9), Some(10), None, Some(11)];
const BIASES: usize = 12;
const PROJECTION: usize = 16;
const PROJECTION_BIAS: usize = 17;
const STATES: [usize; 2] = [18, 19];
const NORMS: usize = 20;
// A bidirectional LSTM has the weights again for its backward direction, then the states of both, and no norms.
const BACKWARD_OFFSET: usize = 17;
const BIDIRECTIONAL_STATES: [[usize; 2]; 2] = [[35, 36], [37, 38]];
const AUXILIARY_INPUT: usize = 39;

/// What one direction of a recurrent operator reads.
#[derive(Clone, Copy)]
pub struct Direction {
    pub input: ValueId,
    /// A second input, with the position of the first of its weights.
    pub auxiliary: Option<(ValueId, usize)>,
    pub is_backward: bool,
}

impl Direction {
    pub fn forward(input: ValueId) -> Self {
        Self { input, auxiliary: None, is_backward: false }
    }

    /// Reverses a sequence in time if this is the backward direction.
    fn in_order(self, op: &mut Op<'_, '_>, sequence: ValueId, time_axis: i32) -> Result<ValueId> {
        if self.is_backward { op.add(ReverseV2::new(vec![time_axis]), &[sequence]) } else { Ok(sequence) }
    }

    /// The directions of a bidirectional operator, whose auxiliary input is followed by `gates` weights for each. Without
    /// those weights, that input is the backward direction's own.
    pub fn both(op: &mut Op<'_, '_>, auxiliary: usize, gates: usize) -> Result<[Self; 2]> {
        let (input, second) = (op.input(0)?, op.optional(auxiliary)?);
        let weighted = if op.index(auxiliary + gates).is_some() { second } else { None };
        let [forward, backward] = [1, 1 + gates].map(|offset| weighted.map(|second| (second, auxiliary + offset)));
        let backward_input = if weighted.is_some() { input } else { second.unwrap_or(input) };
        Ok([
            Self { input, auxiliary: forward, is_backward: false },
            Self { input: backward_input, auxiliary: backward, is_backward: true },
        ])
    }
}

/// Makes the two directions' outputs the results: apart, or joined along their features.
pub fn finish_both(op: &mut Op<'_, '_>, outputs: [ValueId; 2], merge: bool) -> Result<()> {
    if merge { op.emit(Concat::new(-1), &outputs) } else { op.finish(outputs) }
}

pub fn sequence_lstm(op: &mut Op<'_, '_>) -> Result<()> {
    let options = op.options(Operator::options_as_sequence_lstm_options)?;
    supported_if!(!options.diagonal(), "diagonal recurrent weights are not supported");
    let layer = Lstm::new()
        .cell_clip(options.cell_clip())
        .projection_clip(options.projection_clip())
        .time_major(options.time_major());
    unidirectional(op, layer.activation(activation(options.fused())?).asymmetric_inputs(options.asymmetric()))
}

pub fn single_lstm(op: &mut Op<'_, '_>) -> Result<()> {
    let options = op.options(Operator::options_as_lstm_options)?;
    supported_if!(!options.basic(), "the basic kernel is not supported");
    let layer = Lstm::new().cell_clip(options.cell_clip()).projection_clip(options.projection_clip());
    unidirectional(op, layer.activation(activation(options.fused())?).asymmetric_inputs(options.asymmetric()))
}

pub fn bidirectional_lstm(op: &mut Op<'_, '_>) -> Result<()> {
    let options = op.options(Operator::options_as_bidirectional_lstm_options)?;
    let layer = Lstm::new().cell_clip(options.cell_clip()).projection_clip(options.projection_clip());
    let layer = layer.time_major(options.time_major()).asymmetric_inputs(options.asymmetric());
    let layer = layer.activation(activation(options.fused())?);
    let [forward, backward] = Direction::both(op, AUXILIARY_INPUT, 4)?;
    let forward = lstm(op, layer.clone(), forward, BIDIRECTIONAL_STATES[0])?;
    let backward = lstm(op, layer, backward, BIDIRECTIONAL_STATES[1])?;
    finish_both(op, [forward, backward], options.merge())
}

fn unidirectional(op: &mut Op<'_, '_>, layer: Lstm) -> Result<()> {
    let (layer, input) = (layer.layer_norm(op.index(NORMS + 1).is_some()), op.input(0)?);
    let output = lstm(op, layer, Direction::forward(input), STATES)?;
    op.emit_stored(output)
}

/// The outputs of all timesteps in one direction.
fn lstm(op: &mut Op<'_, '_>, layer: Lstm, direction: Direction, states: [usize; 2]) -> Result<ValueId> {
    let at = |position: usize| position + if direction.is_backward { BACKWARD_OFFSET } else { 0 };
    let has = |position| op.index(at(position)).is_some();
    let layer = layer.coupled_gates(!has(INPUT_WEIGHTS)).peephole(PEEPHOLES[1].is_some_and(has));
    let mut layer = layer.projection(has(PROJECTION)).projection_bias(has(PROJECTION) && has(PROJECTION_BIAS));
    let time_axis = i32::from(!layer.time_major);
    // An auxiliary input is more features, and its weights are more columns.
    let mut input = direction.input;
    if let Some((auxiliary, _)) = direction.auxiliary {
        input = op.add(Concat::new(-1), &[input, auxiliary])?;
    }
    let (batch, _) = layer.batch_and_timesteps(&op.info(input).dims());
    if op.info(input).is_quantized() {
        read_intermediates(op, &mut layer)?;
    }
    let mut operands =
        vec![direction.in_order(op, input, time_axis)?, state(op, states[0], batch)?, state(op, states[1], batch)?];
    for (gate, peephole) in PEEPHOLES.into_iter().enumerate().skip(layer.coupled_gates.into()) {
        let mut input_weights = op.weights(at(INPUT_WEIGHTS + gate), 0)?;
        if let Some((_, first)) = direction.auxiliary {
            // Quantized ones have a scale for each input, and a layer has one for all its features.
            supported_if!(!op.info(input_weights).is_quantized(), "an auxiliary input needs float weights");
            let more = op.input(first + gate)?;
            input_weights = op.add(Concat::new(-1), &[input_weights, more])?;
        }
        operands.extend([input_weights, op.weights(at(RECURRENT_WEIGHTS + gate), 0)?, op.input(at(BIASES + gate))?]);
        if layer.peephole
            && let Some(position) = peephole
        {
            operands.push(op.weights(at(position), 0)?);
        }
        if layer.layer_norm {
            operands.push(op.input(NORMS + gate)?);
        }
    }
    if layer.projection {
        operands.push(op.weights(at(PROJECTION), 0)?);
    }
    if layer.projection_bias {
        operands.push(op.input(at(PROJECTION_BIAS))?);
    }
    let results = op.add_node(layer, &operands, &[])?;
    update(op, states[0], results[1])?;
    update(op, states[1], results[2])?;
    direction.in_order(op, results[0], time_axis)
}

/// An integer LSTM lists five tensors for their quantizations alone: its four gates and its unprojected output.
fn read_intermediates(op: &Op<'_, '_>, layer: &mut Lstm) -> Result<()> {
    let listed = op.table.intermediates().unwrap_or_default();
    supported_if!(
        matches!(listed.len(), 0 | 5),
        "an integer LSTM with {} intermediates is not supported",
        listed.len()
    );
    for (position, index) in listed.iter().enumerate() {
        let params = tensors::quant_params(entry("tensor", op.frame.subgraph.tensors(), index)?)?
            .pop()
            .filter(|params| params.scale != 0.0);
        match (layer.gate_scales.get_mut(position), params) {
            (Some(scale), Some(params)) if layer.layer_norm => *scale = params.scale,
            (Some(_), _) => {}
            (None, params) => layer.hidden_grid = params,
        }
    }
    Ok(())
}

/// Operands: input, feature weights, time weights, bias, state.
pub fn svdf(op: &mut Op<'_, '_>) -> Result<()> {
    op.require_fixed_shapes()?;
    let options = op.options(Operator::options_as_svdf_options)?;
    let [batch, _] = op.dims(0)?;
    let mut operands = vec![op.input(0)?, op.weights(1, 0)?, op.weights(2, 0)?, state(op, 4, batch)?];
    operands.extend(op.optional(3)?);
    let layer = Svdf::new(tensors::size(options.rank())?).asymmetric_inputs(options.asymmetric());
    op.with_fused(options.fused(), |op, clamp| {
        let encodings = [op.encoding(0)?, op.info(operands[3]).encoding().clone()];
        let results = op.add_node(layer.clamp(clamp), &operands, &encodings)?;
        update(op, 4, results[1])?;
        op.finish([results[0]])
    })
}

/// An operand that the operator writes to. It has a row for each entry of the batch, also if the user chose another.
pub fn state(op: &mut Op<'_, '_>, position: usize, batch: Size) -> Result<ValueId> {
    let index = op.index(position).ok_or_else(|| format!("operand {position} is missing"))?;
    let tensor = entry("tensor", op.frame.subgraph.tensors(), index)?;
    require!(tensor.is_variable(), "operand {position} is not a variable");
    op.builder.require_fixed(&[batch])?;
    let mut info = tensors::info(tensor)?;
    if let [_, size] = *info.dims() {
        info = info.with_dims([batch, size])?;
    }
    op.builder.variable(&op.frame.state_name(index), &info)
}

pub fn update(op: &mut Op<'_, '_>, position: usize, value: ValueId) -> Result<()> {
    let Some(index) = op.index(position) else { return Ok(()) };
    op.builder.assign(&op.frame.state_name(index), value)
}
