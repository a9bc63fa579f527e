//! Plain recurrent layers, `h = f(W x + R h + b)`: one GEMM for the inputs of all timesteps, then a GEMV for each.

use ulna_core::ValueId;
use ulna_core::layers::{BinaryOperation, Concat, FullyConnected, Splitter};
use ulna_import::Result;

use super::recurrent::{Direction, finish_both, state, update};
use crate::operator::Op;
use crate::schema::{Fused, Operator};

/// What the options of the three operators share.
#[derive(Clone, Copy)]
struct Rnn {
    fused: Fused,
    asymmetric: bool,
    time_axis: usize,
}

// Where the operands are. Each direction has a run of four: input weights, recurrent weights, bias and state.
const FORWARD: usize = 1;
const BACKWARD: usize = 5;
const AUXILIARY_INPUT: usize = 9;

pub fn single(op: &mut Op<'_, '_>) -> Result<()> {
    op.require_fixed_shapes()?;
    let options = op.options(Operator::options_as_rnn_options)?;
    let rnn = Rnn { fused: options.fused(), asymmetric: options.asymmetric(), time_axis: 0 };
    let (input, [batch, features]) = (op.input(0)?, op.fixed_dims(0)?);
    let input = op.reshape_fixed(input, [1, batch, features])?;
    let result = rnn.run(op, FORWARD, Direction::forward(input))?;
    let result = op.reshape_fixed(result, &op.builder.fixed_shape(result)?[1..])?;
    op.emit_stored(result)
}

pub fn sequence(op: &mut Op<'_, '_>) -> Result<()> {
    op.require_fixed_shapes()?;
    let options = op.options(Operator::options_as_sequence_rnn_options)?;
    let time_axis = usize::from(!options.time_major());
    let input = op.input(0)?;
    let rnn = Rnn { fused: options.fused(), asymmetric: options.asymmetric(), time_axis };
    let result = rnn.run(op, FORWARD, Direction::forward(input))?;
    op.emit_stored(result)
}

pub fn bidirectional(op: &mut Op<'_, '_>) -> Result<()> {
    op.require_fixed_shapes()?;
    let options = op.options(Operator::options_as_bidirectional_rnn_options)?;
    let time_axis = usize::from(!options.time_major());
    let rnn = Rnn { fused: options.fused(), asymmetric: options.asymmetric(), time_axis };
    let [forward, backward] = Direction::both(op, AUXILIARY_INPUT, 1)?;
    let results = [rnn.run(op, FORWARD, forward)?, rnn.run(op, BACKWARD, backward)?];
    finish_both(op, results, options.merge())
}

impl Rnn {
    /// The outputs of all timesteps in one direction, whose operands begin at `first`.
    fn run(self, op: &mut Op<'_, '_>, first: usize, direction: Direction) -> Result<ValueId> {
        let dense = FullyConnected::new().keep_dims(true).asymmetric_inputs(self.asymmetric);
        let (weights, recurrent, bias) = (op.weights(first, 0)?, op.weights(first + 1, 0)?, op.input(first + 2)?);
        let input = op.info(direction.input);
        supported_if!(input.rank() == 3 && input.data_type().is_float(), "input {input} is no sequence of floats");
        let mut projected = op.add(dense.clone(), &[direction.input, weights, bias])?;
        if let Some((input, position)) = direction.auxiliary {
            let weights = op.weights(position, 0)?;
            let more = op.add(dense.clone(), &[input, weights])?;
            projected = op.binary(BinaryOperation::Add, projected, more)?;
        }

        let shape = op.builder.fixed_shape(projected)?;
        let (timesteps, batch) = (shape[self.time_axis], shape[1 - self.time_axis]);
        require!(timesteps > 0, "input {} has no timesteps", op.info(direction.input));
        op.builder.budget().layers(timesteps.saturating_mul(3))?;
        op.builder.budget().values(timesteps)?;
        let mut outputs =
            op.add_node(Splitter::along(&shape, self.time_axis, &vec![1; timesteps]), &[projected], &[])?;
        let before = state(op, first + 3, batch.into())?;
        let mut hidden = op.reshape_fixed(before, &*op.builder.fixed_shape(outputs[0])?)?;
        for count in 0..timesteps {
            let output = &mut outputs[if direction.is_backward { timesteps - 1 - count } else { count }];
            let fed_back = op.add(dense.clone(), &[hidden, recurrent])?;
            let sum = op.binary(BinaryOperation::Add, *output, fed_back)?;
            hidden = op.activate(sum, self.fused)?;
            *output = hidden;
        }
        let after = op.reshape_fixed(hidden, &*op.builder.fixed_shape(before)?)?;
        update(op, first + 3, after)?;
        op.add(Concat::new(self.time_axis as i32), &outputs)
    }
}
