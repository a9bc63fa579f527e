//! RNN, GRU and LSTM. Each direction is a layer. Unusual activations, a clip, coupled gates, `f64` and weights that are
//! given at run time make it a loop.

use ulna_core::layers::{Activation, ActivationFunction, Gru, Lstm, ReverseSequence, Rnn};
use ulna_core::{DataType, Dim};
use ulna_import::Result;

use super::elementwise::{defaults, named};
use super::recurrent_weights::{DirectionSlice, GateWeights};
use crate::loops::{Loop, Outcome};
use crate::model::text;
use crate::operator::Op;
use crate::schema::attribute::Kind;
use crate::value::{Value, stack};

#[derive(Clone, Copy, PartialEq)]
enum Cell {
    Plain,
    Gru { resets_late: bool },
    Lstm { is_coupled: bool },
}

impl Cell {
    fn gates(self) -> usize {
        match self {
            Self::Plain => 1,
            Self::Gru { .. } => 3,
            Self::Lstm { .. } => 4,
        }
    }

    fn default_functions(self) -> &'static [&'static str] {
        match self {
            Self::Plain => &["Tanh"],
            Self::Gru { .. } => &["Sigmoid", "Tanh"],
            Self::Lstm { .. } => &["Sigmoid", "Tanh", "Tanh"],
        }
    }
}

/// An activation function.
#[derive(Clone)]
struct Function {
    name: String,
    parameters: [Option<f32>; 2],
}

impl Function {
    fn apply<'i>(&self, x: Value<'i>) -> Result<Value<'i>> {
        named(x, &self.name, self.parameters)
    }
}

/// One direction of an operator. Its weights have the gates one after another along their first axis.
struct Direction<'b> {
    cell: Cell,
    functions: Vec<Function>,
    clip: Option<f32>,
    weights: GateWeights<'b>,
    recurrent_weights: GateWeights<'b>,
    bias: Value<'b>,
    recurrent_bias: Value<'b>,
    peepholes: Option<Value<'b>>,
    /// Whether an LSTM's last cell state is read.
    gives_cell_state: bool,
}

pub fn rnn<'b>(op: &Op<'b>) -> Result<Vec<Value<'b>>> {
    translate(op, Cell::Plain, float_weights(op)?)
}

pub fn gru<'b>(op: &Op<'b>) -> Result<Vec<Value<'b>>> {
    translate(op, Cell::Gru { resets_late: op.flag("linear_before_reset", false)? }, float_weights(op)?)
}

pub fn lstm<'b>(op: &Op<'b>) -> Result<Vec<Value<'b>>> {
    lstm_with(op, float_weights(op)?)
}

/// Microsoft's LSTM, whose weights have 8 bits.
pub fn dynamic_lstm<'b>(op: &Op<'b>) -> Result<Vec<Value<'b>>> {
    lstm_with(op, [GateWeights::read_quantized(op, 1, 8)?, GateWeights::read_quantized(op, 2, 10)?])
}

fn lstm_with<'b>(op: &Op<'b>, matrices: [GateWeights<'b>; 2]) -> Result<Vec<Value<'b>>> {
    translate(op, Cell::Lstm { is_coupled: op.flag("input_forget", false)? }, matrices)
}

fn float_weights<'b>(op: &Op<'b>) -> Result<[GateWeights<'b>; 2]> {
    Ok([GateWeights::Float(op.input(1)?), GateWeights::Float(op.input(2)?)])
}

/// The functions of all directions. Each takes as many of the listed parameters as it has.
fn functions(op: &Op<'_>, cell: Cell, directions: usize) -> Result<Vec<Function>> {
    let usual = cell.default_functions().repeat(directions);
    let listed = op.attribute("activations", Kind::Texts)?.map_or(&[][..], |listed| &listed.texts);
    require!(listed.is_empty() || listed.len() >= usual.len(), "it needs {} activations", usual.len());
    let mut lists =
        [op.floats("activation_alpha")?, op.floats("activation_beta")?].map(|list| list.unwrap_or_default().iter());
    let mut functions = Vec::new();
    for (at, usual) in usual.into_iter().enumerate() {
        let mut name = listed.get(at).map_or(usual.into(), |name| text(name).into_owned());
        // tf2onnx writes names in lower case.
        if let Some(initial) = name.get_mut(..1) {
            initial.make_ascii_uppercase();
        }
        let mut parameters = [None; 2];
        for (parameter, list) in parameters.iter_mut().zip(&mut lists).take(defaults(&name).len()) {
            *parameter = list.next().copied();
        }
        functions.push(Function { name, parameters });
    }
    Ok(functions)
}

/// An operand that has the batch first if the attribute `layout` is set, with the batch second.
fn batch_second<'b>(op: &Op<'b>, operand: Value<'b>) -> Result<Value<'b>> {
    if op.flag("layout", false)? { operand.transpose([1, 0, 2]) } else { Ok(operand) }
}

/// Reverses the timesteps of each sequence.
fn reversed<'b>(x: Value<'b>, lengths: Option<Value<'b>>) -> Result<Value<'b>> {
    match lengths {
        Some(lengths) => x.builder.layer(ReverseSequence::new(0, 1), &[x, lengths]),
        None => x.reverse(0),
    }
}

fn translate<'b>(op: &Op<'b>, cell: Cell, matrices: [GateWeights<'b>; 2]) -> Result<Vec<Value<'b>>> {
    let choices: [(_, &[bool]); 3] = [("forward", &[false]), ("reverse", &[true]), ("bidirectional", &[false, true])];
    let goes_backward = op.choice("direction", &choices)?;
    let x = batch_second(op, op.input(0)?.to_float()?)?;
    let [timesteps, batch, _] = x.sizes()?;
    let units = op.builder.fixed(matrices[1].stored().sizes::<3>()?[2])?;
    require!(
        op.count("hidden_size", Some(units as i64))? == units,
        "attribute \"hidden_size\" does not fit its weights"
    );
    let lengths = op.optional(4)?.filter(|&lengths| !is_all(lengths, &timesteps.into()));
    let functions = functions(op, cell, goes_backward.len())?;
    let state_positions: &[usize] = if matches!(cell, Cell::Lstm { .. }) { &[5, 6] } else { &[5] };

    // For each result, its part from each direction.
    let mut parts = vec![Vec::new(); 1 + state_positions.len()];
    for (index, functions) in functions.chunks(cell.default_functions().len()).enumerate() {
        let slice = DirectionSlice { direction: index, directions: goes_backward.len(), data_type: x.data_type() };
        let direction = op.builder.eagerly(|| Direction::read(op, cell, functions, matrices, slice))?;
        let mut states = Vec::new();
        for &position in state_positions {
            states.push(match op.optional(position)? {
                Some(all) => slice.of(batch_second(op, all)?, batch)?.reshape(dims![batch, units])?,
                None => op.builder.zeros(dims![batch, units], x.data_type())?,
            });
        }
        let ordered = if goes_backward[index] { reversed(x, lengths)? } else { x };
        let mut results = direction.run(ordered, states, lengths)?;
        if goes_backward[index] {
            results[0] = reversed(results[0], lengths)?;
        }
        for (parts, result) in parts.iter_mut().zip(results) {
            parts.push(result);
        }
    }

    let mut results = Vec::new();
    for (position, parts) in parts.iter().enumerate() {
        let joined = stack(parts, usize::from(position == 0))?.cast(op.input(0)?.data_type())?;
        results.push(if op.flag("layout", false)? { joined.move_axis(joined.rank() - 2, 0)? } else { joined });
    }
    Ok(results)
}

impl<'b> Direction<'b> {
    fn read(
        op: &Op<'b>,
        cell: Cell,
        functions: &[Function],
        [weights, recurrent_weights]: [GateWeights<'b>; 2],
        slice: DirectionSlice,
    ) -> Result<Self> {
        let units = recurrent_weights.stored().size(2)?;
        let rows = units.clone() * cell.gates();
        let biases = match op.optional(3)? {
            Some(all) => slice.of(all, rows.clone() * 2)?,
            None => op.builder.zeros(vec![rows.clone() * 2], slice.data_type)?,
        };
        let [bias, recurrent_bias] = biases.chunks(0)?;
        let mut peepholes = None;
        if matches!(cell, Cell::Lstm { .. })
            && let Some(all) = op.optional(7)?
        {
            peepholes = Some(slice.of(all, units * 3)?);
        }
        Ok(Self {
            cell,
            functions: functions.to_vec(),
            clip: op.optional_float("clip")?,
            weights: weights.slice(slice, &rows)?,
            recurrent_weights: recurrent_weights.slice(slice, &rows)?,
            bias,
            recurrent_bias,
            peepholes,
            gives_cell_state: op.wants(2),
        })
    }

    /// Gives the outputs of all timesteps, and then the last states.
    fn run(&self, x: Value<'b>, states: Vec<Value<'b>>, lengths: Option<Value<'b>>) -> Result<Vec<Value<'b>>> {
        let ends = lengths.map(|lengths| lengths.cast(DataType::I64)?.along(0, 2)).transpose()?;
        // A layer runs past the end of a short sequence, and only its outputs tell what the state was there.
        let loses_state = ends.is_some() && self.gives_cell_state;
        if loses_state || self.clip.is_some() || x.data_type() != DataType::F32 || x.shape().has_empty_axis() {
            return self.as_loop(x, states, ends);
        }
        if !self.has_constant_weights() {
            return self.as_loop(x, states, ends);
        }
        let is_usual = self.functions.iter().map(|function| &function.name).eq(self.cell.default_functions());
        let mut results = match self.cell {
            Cell::Lstm { is_coupled: false } if is_usual => self.as_lstm(x, states)?,
            Cell::Gru { resets_late } if is_usual => with_last_state(self.as_gru(x, states[0], resets_late)?)?,
            Cell::Plain if is_usual => with_last_state(self.as_rnn(x, states[0], ActivationFunction::TanH)?)?,
            Cell::Plain if self.functions[0].name == "Relu" => {
                with_last_state(self.as_rnn(x, states[0], ActivationFunction::ReLu)?)?
            }
            _ => return self.as_loop(x, states, ends),
        };
        if let Some(ends) = ends {
            let lasts = ends.min(x.size(0)?)?.sub(1)?;
            let times = x.builder.iota(x.size(0)?, DataType::I64)?.along(0, 3)?;
            results[1] = results[0].keep_if(times.equal(lasts)?, 0)?.sum(0)?;
            results[0] = results[0].keep_if(times.at_most(lasts)?, 0)?;
        }
        Ok(results)
    }

    /// Whether the operands that the layer's kernel packs at load will be constants by then.
    fn has_constant_weights(&self) -> bool {
        let others = match self.cell {
            Cell::Plain => true,
            Cell::Gru { .. } => self.recurrent_bias.is_foldable(),
            Cell::Lstm { .. } => {
                self.weights.is_foldable() && self.bias.is_foldable() && self.peepholes.is_none_or(Value::is_foldable)
            }
        };
        others && self.recurrent_weights.is_foldable()
    }

    fn as_lstm(&self, x: Value<'b>, states: Vec<Value<'b>>) -> Result<Vec<Value<'b>>> {
        let (weights, recurrent_weights) = (self.weights.lstm_gates()?, self.recurrent_weights.lstm_gates()?);
        let biases = self.bias.add(self.recurrent_bias)?.chunks::<4>(0)?;
        let peepholes = self.peepholes.map(|all| all.chunks::<3>(0)).transpose()?;
        let mut operands = [vec![x], states].concat();
        // ONNX has the gates as input, output, forget and cell.
        for gate in [0, 2, 3, 1] {
            operands.extend([weights[gate], recurrent_weights[gate], biases[gate]]);
            operands.extend(peepholes.and_then(|all| all.get(gate).copied()));
        }
        let layer = Lstm::new().time_major(true).peephole(peepholes.is_some());
        let is_quantized = matches!(self.weights, GateWeights::Quantized { .. });
        x.builder.add(layer.asymmetric_inputs(is_quantized), &operands, &[])
    }

    fn as_gru(&self, x: Value<'b>, state: Value<'b>, resets_late: bool) -> Result<Value<'b>> {
        let units = state.size(1)?;
        let gate_biases = self.recurrent_bias.slice(0, 0, units.clone() * 2)?.pad(0, [0.into(), units.clone()], 0.0)?;
        let sums = x.dense(self.weights.floats()?, true, Some(self.bias.add(gate_biases)?))?;
        let [update, reset, candidate] = self.recurrent_weights.floats()?.chunks(0)?;
        let candidate_bias = self.recurrent_bias.slice(0, units.clone() * 2, units)?;
        x.builder.layer(Gru::new().resets_late(resets_late), &[sums, state, update, reset, candidate, candidate_bias])
    }

    fn as_rnn(&self, x: Value<'b>, state: Value<'b>, function: ActivationFunction) -> Result<Value<'b>> {
        let sums = x.dense(self.weights.floats()?, true, Some(self.bias.add(self.recurrent_bias)?))?;
        let layer = Rnn::new().activation(Activation::new(function));
        x.builder.layer(layer, &[sums, state, self.recurrent_weights.floats()?])
    }

    /// `ends` has the length of each sequence, as `[batch, 1]`.
    fn as_loop(&self, x: Value<'b>, states: Vec<Value<'b>>, ends: Option<Value<'b>>) -> Result<Vec<Value<'b>>> {
        let recurrent_weights = self.recurrent_weights.floats()?;
        // A GRU that resets early multiplies its candidate's weights by the reset state, and so separately.
        let rows = recurrent_weights.size(0)?;
        let sizes = match self.cell {
            Cell::Gru { resets_late: false } => vec![rows.clone() / 3 * 2, rows / 3],
            _ => vec![rows],
        };
        let matrices = x.builder.eagerly(|| recurrent_weights.split(0, sizes.clone()))?;
        let biases = x.builder.eagerly(|| self.recurrent_bias.split(0, sizes))?;
        let mut shared = vec![x.dense(self.weights.floats()?, true, Some(self.bias))?];
        for (matrix, bias) in matrices.into_iter().zip(biases) {
            shared.extend([matrix, bias]);
        }
        shared.extend(self.peepholes);
        shared.extend(ends);

        let mut results = Loop::counted(x.size(0)?, states, shared, x.builder)?.add(|round| {
            let mut next = self.step(round.shared[0].gather(0, round.index)?, &round.carried, &round.shared[1..])?;
            let mut output = next[0];
            if ends.is_some()
                && let Some(&ends) = round.shared.last()
            {
                let is_running = round.index.less(ends)?;
                output = output.keep_if(is_running, 0)?;
                for (state, &before) in next.iter_mut().zip(&round.carried) {
                    *state = state.keep_if(is_running, before)?;
                }
            }
            Ok(Outcome { condition: None, carried: next, scanned: vec![output] })
        })?;
        results.rotate_right(1);
        if let Some(ends) = ends {
            // A sequence of no timesteps leaves zeros, and not the first states.
            for last in &mut results[1..] {
                *last = last.keep_if(ends.greater(0)?, 0)?;
            }
        }
        Ok(results)
    }

    /// Applies the clip and one of the functions to a gate's sums.
    fn gate<'i>(&self, function: usize, mut sums: Value<'i>) -> Result<Value<'i>> {
        if let Some(clip) = self.clip {
            sums = sums.clamp(-clip, clip)?;
        }
        self.functions[function].apply(sums)
    }

    /// The next states. `parameters` begins with recurrent weights and their bias, once or twice, and any peepholes.
    fn step<'i>(&self, direct: Value<'i>, states: &[Value<'i>], parameters: &[Value<'i>]) -> Result<Vec<Value<'i>>> {
        let hidden = states[0];
        let recurrent = hidden.dense(parameters[0], true, Some(parameters[1]))?;
        match self.cell {
            Cell::Plain => Ok(vec![self.gate(0, direct.add(recurrent)?)?]),
            Cell::Gru { resets_late } => {
                let units = hidden.size(1)?;
                let two_gates = units.clone() * 2;
                let sums = direct.slice(1, 0, &two_gates)?.add(recurrent.slice(1, 0, &two_gates)?)?;
                let [update, reset] = self.gate(0, sums)?.chunks(1)?;
                let remembered = match resets_late {
                    true => recurrent.slice(1, &two_gates, &units)?.mul(reset)?,
                    false => hidden.mul(reset)?.dense(parameters[2], true, Some(parameters[3]))?,
                };
                let candidate = self.gate(1, direct.slice(1, two_gates, units)?.add(remembered)?)?;
                Ok(vec![hidden.sub(candidate)?.mul(update)?.add(candidate)?])
            }
            Cell::Lstm { is_coupled } => {
                let [mut input, mut output, mut forget, candidate] = direct.add(recurrent)?.chunks(1)?;
                let peepholes = if self.peepholes.is_some() { Some(parameters[2].chunks::<3>(0)?) } else { None };
                if let Some([of_input, _, of_forget]) = peepholes {
                    input = input.add(states[1].mul(of_input)?)?;
                    forget = forget.add(states[1].mul(of_forget)?)?;
                }
                let input = self.gate(0, input)?;
                let forget = if is_coupled { input.sub_from(1)? } else { self.gate(0, forget)? };
                let cell = states[1].mul(forget)?.add(input.mul(self.gate(1, candidate)?)?)?;
                if let Some([_, of_output, _]) = peepholes {
                    output = output.add(cell.mul(of_output)?)?;
                }
                Ok(vec![self.gate(0, output)?.mul(self.functions[2].apply(cell)?)?, cell])
            }
        }
    }
}

/// The states after all timesteps, and the last of them.
fn with_last_state(states: Value<'_>) -> Result<Vec<Value<'_>>> {
    Ok(vec![states, states.slice(0, states.size(0)? - 1, 1)?.squeeze(0)?])
}

/// Whether each of some lengths is known to be a number. Exporters spell out that every sequence is whole.
fn is_all(mut lengths: Value<'_>, number: &Dim) -> bool {
    use ulna_core::Layer::{BroadcastTo, Cast, Tile};
    while let Some((BroadcastTo(_) | Cast(_) | Tile(_), sources)) = lengths.source() {
        lengths = sources[0];
    }
    let known = lengths.builder.with(|importer| importer.known(lengths.id));
    known.is_some_and(|known| known.iter().all(|length| length == number))
}
