use ulna_core::ValueId;
use ulna_core::layers::{Lstm, Svdf};

use crate::error::Result;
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

pub fn sequence_lstm(op: &mut Op<'_, '_>) -> Result<()> {
    let options = op.options(Operator::options_as_sequence_lstm_options)?;
    require!(!options.diagonal(), "diagonal recurrent weights are not supported");
    let layer = Lstm::new()
        .cell_clip(options.cell_clip())
        .projection_clip(options.projection_clip())
        .time_major(options.time_major());
    lstm(op, layer.activation(activation(options.fused())?).asymmetric_inputs(options.asymmetric()))
}

pub fn single_lstm(op: &mut Op<'_, '_>) -> Result<()> {
    let options = op.options(Operator::options_as_lstm_options)?;
    require!(!options.basic(), "the basic kernel is not supported");
    let layer = Lstm::new().cell_clip(options.cell_clip()).projection_clip(options.projection_clip());
    lstm(op, layer.activation(activation(options.fused())?).asymmetric_inputs(options.asymmetric()))
}

fn lstm(op: &mut Op<'_, '_>, layer: Lstm) -> Result<()> {
    let has = |position| op.index(position).is_some();
    let layer =
        layer.coupled_gates(!has(INPUT_WEIGHTS)).peephole(PEEPHOLES[1].is_some_and(has)).layer_norm(has(NORMS + 1));
    let mut layer = layer.projection(has(PROJECTION)).projection_bias(has(PROJECTION) && has(PROJECTION_BIAS));
    let input = op.input(0)?;
    let (batch, _) = layer.batch_and_timesteps(&op.shape(0)?);
    if op.info(input).is_quantized() {
        read_intermediates(op, &mut layer)?;
    }
    let mut operands = vec![input, state(op, STATES[0], batch)?, state(op, STATES[1], batch)?];
    for (gate, peephole) in PEEPHOLES.into_iter().enumerate().skip(layer.coupled_gates.into()) {
        operands.extend([
            op.weights(INPUT_WEIGHTS + gate, 0)?,
            op.weights(RECURRENT_WEIGHTS + gate, 0)?,
            op.input(BIASES + gate)?,
        ]);
        operands.extend(peephole.filter(|_| layer.peephole).map(|position| op.weights(position, 0)).transpose()?);
        operands.extend(layer.layer_norm.then(|| op.input(NORMS + gate)).transpose()?);
    }
    operands.extend(layer.projection.then(|| op.weights(PROJECTION, 0)).transpose()?);
    operands.extend(layer.projection_bias.then(|| op.input(PROJECTION_BIAS)).transpose()?);
    let results = op.add_node(layer, &operands, &[])?;
    update(op, STATES[0], results[1])?;
    update(op, STATES[1], results[2])?;
    op.emit_stored(results[0])
}

/// An integer LSTM lists five tensors for their quantizations alone: its four gates and its unprojected output.
fn read_intermediates(op: &Op<'_, '_>, layer: &mut Lstm) -> Result<()> {
    let listed = op.table.intermediates().unwrap_or_default();
    require!(matches!(listed.len(), 0 | 5), "an integer LSTM with {} intermediates is not supported", listed.len());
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
fn state(op: &mut Op<'_, '_>, position: usize, batch: usize) -> Result<ValueId> {
    let index = op.index(position).ok_or_else(|| format!("operand {position} is missing"))?;
    let tensor = entry("tensor", op.frame.subgraph.tensors(), index)?;
    require!(tensor.is_variable(), "operand {position} is not a variable");
    let mut info = tensors::info(tensor)?;
    if let [_, size] = *info.shape() {
        info = info.with_shape([batch, size])?;
    }
    op.builder.variable(&op.frame.state_name(index), &info)
}

fn update(op: &mut Op<'_, '_>, position: usize, value: ValueId) -> Result<()> {
    op.index(position).map_or(Ok(()), |index| op.builder.assign(&op.frame.state_name(index), value))
}
