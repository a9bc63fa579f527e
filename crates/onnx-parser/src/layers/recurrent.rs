//! RNN, GRU and LSTM. A plain LSTM is a layer, and the others are loops.

use ulna_core::layers::{Lstm, ReverseSequence};
use ulna_core::{DataType, Dim};
use ulna_import::Result;

use super::elementwise::{defaults, named};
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

/// An activation function's name and parameters.
type Function = (String, [Option<f32>; 2]);

/// One direction of an operator. Its weights have the gates one after another along their first axis.
struct Direction<'a, 'b> {
    cell: Cell,
    functions: &'a [Function],
    clip: Option<f32>,
    weights: Value<'b>,
    recurrent_weights: Value<'b>,
    bias: Value<'b>,
    recurrent_bias: Value<'b>,
    peepholes: Option<Value<'b>>,
}

pub fn rnn<'b>(op: &Op<'b>) -> Result<Vec<Value<'b>>> {
    translate(op, Cell::Plain, op.input(1)?, op.input(2)?)
}

pub fn gru<'b>(op: &Op<'b>) -> Result<Vec<Value<'b>>> {
    translate(op, Cell::Gru { resets_late: op.flag("linear_before_reset", false)? }, op.input(1)?, op.input(2)?)
}

pub fn lstm<'b>(op: &Op<'b>, weights: Value<'b>, recurrent_weights: Value<'b>) -> Result<Vec<Value<'b>>> {
    translate(op, Cell::Lstm { is_coupled: op.flag("input_forget", false)? }, weights, recurrent_weights)
}

/// The functions of all directions. Each takes as many of the listed parameters as it has.
fn functions(op: &Op<'_>, cell: Cell, directions: usize) -> Result<Vec<Function>> {
    let (usual, listed) = (cell.default_functions().repeat(directions), op.attribute("activations", Kind::Texts)?);
    let listed = listed.map_or(&[][..], |listed| &listed.texts);
    require!(listed.is_empty() || listed.len() >= usual.len(), "it needs {} activations", usual.len());
    let mut parameters =
        [op.floats("activation_alpha")?, op.floats("activation_beta")?].map(|list| list.unwrap_or_default().iter());
    let function = |(at, usual): (usize, &str)| {
        let mut name = listed.get(at).map_or(usual.into(), |name| text(name).into_owned());
        // tf2onnx writes names in lower case.
        name.get_mut(..1).map(str::make_ascii_uppercase);
        let own = [0, 1].map(|at| (at < defaults(&name).len()).then(|| parameters[at].next().copied()).flatten());
        (name, own)
    };
    Ok(usual.into_iter().enumerate().map(function).collect())
}

fn translate<'b>(op: &Op<'b>, cell: Cell, weights: Value<'b>, recurrent_weights: Value<'b>) -> Result<Vec<Value<'b>>> {
    let ways: [(_, &[bool]); 3] = [("forward", &[false]), ("reverse", &[true]), ("bidirectional", &[false, true])];
    let (ways, is_batch_major) = (op.choice("direction", &ways)?, op.flag("layout", false)?);
    let time_major = |x: Value<'b>| if is_batch_major { x.transpose([1, 0, 2]) } else { Ok(x) };
    let (stored, is_lstm) = (op.input(0)?.data_type(), matches!(cell, Cell::Lstm { .. }));
    let x = time_major(op.input(0)?.to_float()?)?;
    let ([_, batch, _], [_, _, units]) = (x.sizes()?, recurrent_weights.sizes()?);
    let units = op.builder.fixed(units)?;
    require!(
        op.count("hidden_size", Some(units as i64))? == units,
        "attribute \"hidden_size\" does not fit its weights"
    );
    let (functions, lengths, rows) =
        (functions(op, cell, ways.len())?, op.optional(4)?, Dim::from(units) * cell.gates());

    let mut results = Vec::new();
    for ((way, &is_backward), functions) in ways.iter().enumerate().zip(functions.chunks(functions.len() / ways.len()))
    {
        let own = |all: Value<'b>, first: Dim| {
            all.split_axis(0, dims![ways.len()])?.index(0, way)?.cast(x.data_type())?.split_axis(0, vec![first])
        };
        let direction = op.builder.eagerly(|| -> Result<_> {
            let zeros = || op.builder.zeros(vec![rows.clone() * 2], x.data_type());
            let [bias, recurrent_bias] =
                op.optional(3)?.map_or_else(zeros, |all| own(all, rows.clone() * 2))?.chunks(0)?;
            let peepholes =
                if is_lstm { op.optional(7)?.map(|all| own(all, Dim::from(units) * 3)).transpose()? } else { None };
            let (weights, recurrent_weights) = (own(weights, rows.clone())?, own(recurrent_weights, rows.clone())?);
            let clip = op.optional_float("clip")?;
            Ok(Direction { cell, functions, clip, weights, recurrent_weights, bias, recurrent_bias, peepholes })
        })?;
        let state = |position| match op.optional(position)? {
            Some(all) => own(time_major(all)?, batch.into())?.reshape(dims![batch, units]),
            None => op.builder.zeros(dims![batch, units], x.data_type()),
        };
        let states = (5..6 + usize::from(is_lstm)).map(state).collect::<Result<_>>()?;
        let ordered = |x: Value<'b>| match lengths {
            _ if !is_backward => Ok(x),
            Some(lengths) => op.builder.layer(ReverseSequence::new(0, 1), &[x, lengths]),
            None => x.reverse(0),
        };
        let mut found = direction.run(ordered(x)?, states, lengths)?;
        found[0] = ordered(found[0])?;
        results.push(found);
    }
    let joined = |at: usize| {
        let all = stack(&Vec::from_iter(results.iter().map(|found| found[at])), usize::from(at == 0))?.cast(stored)?;
        if is_batch_major { all.move_axis(all.rank() - 2, 0) } else { Ok(all) }
    };
    (0..results[0].len()).map(joined).collect()
}

impl<'b> Direction<'_, 'b> {
    /// Gives the outputs of all timesteps, and then the last states.
    fn run(&self, x: Value<'b>, states: Vec<Value<'b>>, lengths: Option<Value<'b>>) -> Result<Vec<Value<'b>>> {
        let timesteps = x.size(0)?;
        let lengths = lengths.filter(|&lengths| !is_all(lengths, &timesteps));
        let is_usual = self.functions.iter().map(|(name, _)| name).eq(self.cell.default_functions());
        let is_plain_lstm = self.cell == (Cell::Lstm { is_coupled: false }) && is_usual && self.clip.is_none();
        if is_plain_lstm && lengths.is_none() && x.data_type() == DataType::F32 {
            return self.as_layer(x, states);
        }
        // A GRU that resets early multiplies its last gate's weights by something else than the others'.
        let rows = self.recurrent_weights.size(0)?;
        let sizes = if self.cell == (Cell::Gru { resets_late: false }) {
            vec![rows.clone() / 3 * 2, rows / 3]
        } else {
            vec![rows]
        };
        let split = |all: Value<'b>| x.builder.eagerly(|| all.split(0, sizes.clone()));
        let projected = x.dense(self.weights, true, Some(self.bias))?;
        let parameters =
            split(self.recurrent_weights)?.into_iter().zip(split(self.recurrent_bias)?).flat_map(<[_; 2]>::from);
        let ends = lengths.map(|lengths| lengths.cast(DataType::I64)?.along(0, 2)).transpose()?;
        let shared = [projected].into_iter().chain(parameters).chain(self.peepholes).chain(ends).collect();
        let mut results = Loop::counted(timesteps, states, shared, x.builder)?.add(|round| {
            let mut next = self.step(round.shared[0].gather(0, round.index)?, &round.carried, &round.shared[1..])?;
            let mut output = next[0];
            if ends.is_some()
                && let Some(&ends) = round.shared.last()
            {
                let is_running = round.index.less(ends)?;
                output = output.keep_if(is_running, 0)?;
                let kept = next.iter().zip(&round.carried).map(|(next, &before)| next.keep_if(is_running, before));
                next = kept.collect::<Result<_>>()?;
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

    fn as_layer(&self, x: Value<'b>, states: Vec<Value<'b>>) -> Result<Vec<Value<'b>>> {
        let mut operands = [vec![x], states].concat();
        let bias = self.bias.add(self.recurrent_bias)?;
        let gates = [self.weights.chunks::<4>(0)?, self.recurrent_weights.chunks(0)?, bias.chunks(0)?];
        let peepholes = self.peepholes.map(|all| all.chunks::<3>(0)).transpose()?;
        // ONNX has the gates as input, output, forget and cell.
        for gate in [0, 2, 3, 1] {
            operands.extend(
                gates.map(|parts| parts[gate]).into_iter().chain(peepholes.and_then(|all| all.get(gate).copied())),
            );
        }
        x.builder.add(Lstm::new().time_major(true).peephole(peepholes.is_some()), &operands, &[])
    }

    /// The next states. `parameters` begins with recurrent weights and their bias, once or twice, and any peepholes.
    fn step<'i>(&self, projected: Value<'i>, states: &[Value<'i>], parameters: &[Value<'i>]) -> Result<Vec<Value<'i>>> {
        let function = |at: usize, x: Value<'i>| named(x, &self.functions[at].0, self.functions[at].1);
        let gate = |at, x: Value<'i>| function(at, self.clip.map_or(Ok(x), |clip| x.clamp(-clip, clip))?);
        let (hidden, recurrent) = (states[0], states[0].dense(parameters[0], true, Some(parameters[1]))?);
        match self.cell {
            Cell::Plain => Ok(vec![gate(0, projected.add(recurrent)?)?]),
            Cell::Gru { resets_late } => {
                let units = hidden.size(1)?;
                let first_two = |x: Value<'i>| x.slice(1, 0, units.clone() * 2);
                let last = |x: Value<'i>| x.slice(1, units.clone() * 2, &units);
                let [update, reset] = gate(0, first_two(projected)?.add(first_two(recurrent)?)?)?.chunks(1)?;
                let remembered = match resets_late {
                    true => last(recurrent)?.mul(reset)?,
                    false => hidden.mul(reset)?.dense(parameters[2], true, Some(parameters[3]))?,
                };
                let candidate = gate(1, last(projected)?.add(remembered)?)?;
                Ok(vec![hidden.sub(candidate)?.mul(update)?.add(candidate)?])
            }
            Cell::Lstm { is_coupled } => {
                let sums = projected.add(recurrent)?.chunks::<4>(1)?;
                let peepholes = self.peepholes.map(|_| parameters[2].chunks::<3>(0)).transpose()?;
                let seeing = |at: usize, cell: Value<'i>| {
                    gate(0, sums[at].plus(peepholes.map(|all| cell.mul(all[at])).transpose()?)?)
                };
                let input = seeing(0, states[1])?;
                let forget = if is_coupled { input.sub_from(1)? } else { seeing(2, states[1])? };
                let cell = states[1].mul(forget)?.add(input.mul(gate(1, sums[3])?)?)?;
                Ok(vec![seeing(1, cell)?.mul(function(2, cell)?)?, cell])
            }
        }
    }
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
