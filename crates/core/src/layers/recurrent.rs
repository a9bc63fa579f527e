use super::operands::{counts, dims, fixed, float_or_quantized, may_hold, of_type};
use super::{Activation, ActivationFunction, Clamp, Infer, Inferred, Operands};
use crate::dynamic::all_agree;
use crate::error::RuleError;
use crate::{DataType, NodeView, QuantParams, Size, TensorInfo};

descriptor! {
    /// Long short-term memory over a sequence `[batch, time, features]`, or for one timestep `[batch, features]`.
    /// [`LstmOperands`] gives the operands' order. Results: the outputs of all timesteps, the new output state and the new
    /// cell state.
    ///
    /// It runs in float, in float with 8-bit weights, or in integers: an int8 input, output state and weights, with
    /// an int16 cell state whose scale is a power of two.
    Lstm {;
        /// The function of the cell gate and of the cell's output. In integers it is always `tanh`.
        1 => activation: Activation = Activation::new(ActivationFunction::TanH),
        /// The greatest magnitude of the cell state; 0 for no limit.
        2 => cell_clip: f32 = 0.0,
        /// The greatest magnitude of the projection's result; 0 for no limit.
        3 => projection_clip: f32 = 0.0,
        /// Whether the input gate is one minus the forget gate (CIFG), and so has no operands.
        4 => coupled_gates: bool = false,
        /// Whether the gates also see the cell state.
        5 => peephole: bool = false,
        /// Whether the output is projected.
        6 => projection: bool = false,
        /// Whether the projection has a bias.
        7 => projection_bias: bool = false,
        /// Whether each gate is normalized before its bias is added.
        8 => layer_norm: bool = false,
        /// Whether a sequence is `[time, batch, features]`.
        9 => time_major: bool = false,
        /// Whether dynamic-range quantization gives each row a zero point.
        10 => asymmetric_inputs: bool = false,
        /// In integers with `layer_norm`: the scale of the input, forget, cell and output gates before normalization.
        11 => gate_scales: [f32; 4] = [1.0 / 4096.0; 4],
        /// In integers: the quantization of the output before projection. `None` is that of the output state.
        12 => hidden_grid: Option<QuantParams> = None,
    }
}

/// The operands of one gate of an [`Lstm`], in order.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct LstmGate<T> {
    /// `[cells, features]`
    pub input_weights: T,
    /// `[cells, outputs]`
    pub recurrent_weights: T,
    /// `[cells]`
    pub bias: T,
    /// `[cells]`, with `peephole`; the cell gate never has one.
    pub peephole: Option<T>,
    /// `[cells]`, with `layer_norm`.
    pub norm: Option<T>,
}

/// The operands of an [`Lstm`], in order.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct LstmOperands<T> {
    /// The sequence.
    pub input: T,
    /// `[batch, outputs]`
    pub output_state: T,
    /// `[batch, cells]`
    pub cell_state: T,
    /// The input gate, unless it is coupled; then the forget, cell and output gates.
    pub gates: [Option<LstmGate<T>>; 4],
    /// `[outputs, cells]`, with `projection`.
    pub projection: Option<T>,
    /// `[outputs]`, with `projection_bias`.
    pub projection_bias: Option<T>,
}

impl Lstm {
    /// Names the entries of a list of operands; `None` if there are too few or too many.
    pub fn operands<T>(&self, list: impl IntoIterator<Item = T>) -> Option<LstmOperands<T>> {
        let mut list = list.into_iter();
        let mut next_if = |present: bool| if present { list.next().map(Some) } else { Some(None) };
        let input = next_if(true)??;
        let output_state = next_if(true)??;
        let cell_state = next_if(true)??;
        let mut gates = [None, None, None, None];
        for (index, gate) in gates.iter_mut().enumerate().skip(usize::from(self.coupled_gates)) {
            *gate = Some(LstmGate {
                input_weights: next_if(true)??,
                recurrent_weights: next_if(true)??,
                bias: next_if(true)??,
                peephole: next_if(self.peephole && index != 2)?,
                norm: next_if(self.layer_norm)?,
            });
        }
        let projection = next_if(self.projection)?;
        let projection_bias = next_if(self.projection && self.projection_bias)?;
        let operands = LstmOperands { input, output_state, cell_state, gates, projection, projection_bias };
        list.next().is_none().then_some(operands)
    }

    /// The number of sequences and of timesteps in an input of the given shape.
    pub fn batch_and_timesteps<T: Copy + From<usize>>(&self, input: &[T]) -> (T, T) {
        match *input {
            [timesteps, batch, _] if self.time_major => (batch, timesteps),
            [batch, timesteps, _] => (batch, timesteps),
            _ => (input.first().copied().unwrap_or(0.into()), 1.into()),
        }
    }
}

impl Infer for Lstm {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        use DataType::{F32, I8, I16, I32, U8};
        let named = self.operands(operands.inputs.iter().copied());
        let named = named.ok_or_else(|| format!("{} operands do not fit its options", operands.inputs.len()))?;
        let (input, shape) = (named.input, named.input.dims());
        require!(matches!(shape.rank(), 2 | 3) && !shape.has_empty_axis(), "input {input} is no sequence");
        let batch = self.batch_and_timesteps(&shape).0;
        let features = shape[shape.rank() - 1];
        operands.inputs[3..].iter().try_for_each(|weights| fixed("weights", weights).map(drop))?;
        let (outputs, cells) = (state_width(named.output_state, batch), state_width(named.cell_state, batch));
        require!(!outputs.is_dynamic() && !cells.is_dynamic(), "the width of its states must be fixed");
        require!(outputs != 0 && cells != 0, "its states are too small for a batch of {batch}");
        require!(self.projection || outputs == cells, "{cells} cells need a projection to give {outputs} outputs");
        require!(self.cell_clip >= 0.0 && self.projection_clip >= 0.0, "a clipping threshold is negative");

        let integer = input.data_type() == I8;
        let check = |role: &str, tensor: &TensorInfo, size: &[Size], in_float: &[DataType], in_integers: DataType| {
            let fits = if let [count] = *size { may_hold(tensor, count) } else { all_agree(&tensor.dims(), size) };
            require!(fits, "{role} must have shape {size:?}, but is {tensor}");
            let suits =
                if integer { tensor.data_type() == in_integers } else { in_float.contains(&tensor.data_type()) };
            require!(suits, "{role} {tensor} does not suit input {input}");
            // Beside a float input, a matrix may be quantized row by row.
            let is_by_rows = !integer && size.len() == 2 && tensor.channel_axis() == Some(0);
            if tensor.data_type() == I32 || is_by_rows { Ok(()) } else { float_or_quantized(tensor) }
        };
        let for_batch = |width: Size| operands.size(batch * width);
        check("input", input, &shape, &[F32], I8)?;
        check("output state", named.output_state, &[for_batch(outputs)?], &[F32], I8)?;
        check("cell state", named.cell_state, &[for_batch(cells)?], &[F32], I16)?;
        for gate in named.gates.iter().flatten() {
            check("input weights", gate.input_weights, &[cells, features], &[F32, I8, U8], I8)?;
            check("recurrent weights", gate.recurrent_weights, &[cells, outputs], &[F32, I8, U8], I8)?;
            check("bias", gate.bias, &[cells], &[F32], I32)?;
            gate.peephole.map_or(Ok(()), |tensor| check("peephole", tensor, &[cells], &[F32, I8, U8], I16))?;
            gate.norm.map_or(Ok(()), |tensor| check("normalization", tensor, &[cells], &[F32], I16))?;
        }
        named.projection.map_or(Ok(()), |tensor| check("projection", tensor, &[outputs, cells], &[F32, I8, U8], I8))?;
        named.projection_bias.map_or(Ok(()), |tensor| check("projection bias", tensor, &[outputs], &[F32], I32))?;
        if integer {
            let exponent = named.cell_state.quant_params().scale.log2();
            let power = (exponent - exponent.round()).abs() < 1e-3 && (-15.0..=-9.0).contains(&exponent.round());
            require!(power, "the cell state's scale must be a power of two from 2^-15 to 2^-9");
            let mut scales = self.gate_scales.into_iter().chain(self.hidden_grid.map(|params| params.scale));
            require!(scales.all(|scale| scale.is_normal() && scale > 0.0), "an intermediate scale is not positive");
        }
        let dims = [&shape[..shape.rank() - 1], &[outputs]].concat();
        Ok(vec![operands.result(0, dims, named.output_state)?, named.output_state.clone(), named.cell_state.clone()])
    }

    #[expect(clippy::disallowed_methods, reason = "only fixed layers are counted")]
    fn multiply_adds(&self, node: NodeView<'_>) -> u64 {
        let (batch, timesteps) = self.batch_and_timesteps(&node.input(0).shape());
        let matrices = node.input_infos().skip(3).filter(|operand| operand.shape().rank() == 2);
        matrices.map(|weights| weights.elements() as u64).sum::<u64>() * (batch * timesteps) as u64
    }
}

/// The elements of a state for each entry of a batch that is not empty. A fixed state may have any shape.
fn state_width(state: &TensorInfo, batch: Size) -> Size {
    match (state.fixed_elements(), batch.fixed(), &*state.dims()) {
        (Some(elements), Some(batch), _) => (elements / batch).into(),
        (.., &[_, width]) => width,
        _ => 0.into(),
    }
}

descriptor! {
    /// A gated recurrent unit over a sequence. A dense layer before it applies the input weights and the biases.
    ///
    /// Operands, all `F32`: that layer's sums for the update, reset and candidate gates, `[time, batch, 3 × units]`; the
    /// first state, `[batch, units]`; the three gates' recurrent weights, each `[units, units]`; and the candidate's
    /// recurrent bias, `[units]`. The result is the state after each timestep, `[time, batch, units]`.
    Gru {;
        /// Whether the reset gate applies after the candidate's recurrent weights and bias, as in PyTorch and Keras, and
        /// not to the state before them.
        1 => resets_late: bool = false,
    }
}

impl Infer for Gru {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [sums, state, update, reset, candidate, bias] = operands.exactly()?;
        let shape = states_over_time(operands, sums, state, &[update, reset, candidate])?;
        require!(*bias.dims() == [shape[2]], "bias {bias} does not fit weights {candidate}");
        operands.computed(shape, sums)
    }

    fn multiply_adds(&self, node: NodeView<'_>) -> u64 {
        recurrent_multiply_adds(node)
    }
}

descriptor! {
    /// A plain recurrent layer over a sequence. A dense layer before it applies the input weights and the bias.
    ///
    /// Operands, all `F32`: that layer's sums, `[time, batch, units]`; the first state, `[batch, units]`; and the recurrent
    /// weights, `[units, units]`. The result is the state after each timestep, `[time, batch, units]`.
    Rnn {;
        /// The function that makes a state of the sums.
        1 => activation: Activation = Activation::new(ActivationFunction::TanH),
    }
}

impl Infer for Rnn {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [sums, state, weights] = operands.exactly()?;
        self.activation.infer(&Operands { inputs: &[sums], equal_sizes: Default::default(), ..*operands })?;
        operands.computed(states_over_time(operands, sums, state, &[weights])?, sums)
    }

    fn multiply_adds(&self, node: NodeView<'_>) -> u64 {
        recurrent_multiply_adds(node)
    }
}

/// Checks the operands that a [`Gru`] and an [`Rnn`] have in common, and gives the result's shape.
fn states_over_time(
    operands: &Operands<'_>,
    sums: &TensorInfo,
    state: &TensorInfo,
    gates: &[&TensorInfo],
) -> Result<[Size; 3], RuleError> {
    for operand in operands.inputs {
        of_type("each operand", operand, DataType::F32)?;
    }
    let [timesteps, batch, width] = dims("the sums", sums)?;
    require!(timesteps != 0, "its sequence {sums} has no timesteps");
    let [units, _] = counts("weights", gates[0], dims("weights", gates[0])?)?;
    for weights in gates {
        require!(units > 0 && weights.dims() == [units, units], "weights {weights} do not fit {units} units");
    }
    require!(operands.equal(width, (gates.len() * units).into()), "sums {sums} do not fit {units} units");
    require!(operands.all_equal(&state.dims(), &[batch, units.into()]), "state {state} does not fit sums {sums}");
    Ok([timesteps, batch, units.into()])
}

#[expect(clippy::disallowed_methods, reason = "only fixed layers are counted")]
fn recurrent_multiply_adds(node: NodeView<'_>) -> u64 {
    node.input(0).elements() as u64 * node.input(2).shape()[0] as u64
}

descriptor! {
    /// A low-rank filter over time, used in keyword spotting. Operands: input `[batch, features]`, feature weights
    /// `[filters, features]`, time weights `[filters, memory]`, state `[batch, filters × memory]`, \[bias\].
    /// Results: the output `[batch, filters / rank]` and the new state.
    ///
    /// It runs in float, in float with 8-bit weights, or with an int8 input and int16 time weights and state.
    Svdf {
        /// How many filters add up to one output.
        1 => rank: usize;
        /// The range of a float output.
        2 => clamp: Clamp = Clamp::NONE,
        /// Whether dynamic-range quantization gives each row a zero point.
        3 => asymmetric_inputs: bool = false,
    }
}

impl Infer for Svdf {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let ([input, feature, time, state], bias) = operands.with_optional()?;
        operands.inputs.iter().try_for_each(|operand| fixed("each operand", operand).map(drop))?;
        let [batch, features] = counts("input", input, dims("input", input)?)?;
        let [filters, memory] = counts("time weights", time, dims("time weights", time)?)?;
        self.clamp.check()?;
        require!(feature.dims() == [filters, features], "feature weights {feature} do not fit {input} and {time}");
        require!(!feature.dims().has_empty_axis() && memory > 0, "its weights are empty");
        require!(self.rank > 0 && filters % self.rank == 0, "{filters} filters do not divide by rank {}", self.rank);
        require!(state.dims() == [batch, filters * memory], "state {state} does not fit {input} and {time}");
        [input, feature, time, state].into_iter().try_for_each(float_or_quantized)?;
        let integer = input.is_quantized();
        let expected = if integer { [DataType::I8, DataType::I16, DataType::I32] } else { [DataType::F32; 3] };
        of_type("input", input, expected[0])?;
        of_type("state", state, expected[1])?;
        require!(!integer || feature.is_quantized() && time.is_quantized(), "float weights do not suit {input}");
        if let Some(bias) = bias {
            of_type("bias", bias, expected[2])?;
            require!(may_hold(bias, filters / self.rank), "bias {bias} does not fit {} units", filters / self.rank);
        }
        let mut results = operands.float_or_quantized([batch, filters / self.rank].map(Size::from), input)?;
        results.push(state.clone());
        Ok(results)
    }

    #[expect(clippy::disallowed_methods, reason = "only fixed layers are counted")]
    fn multiply_adds(&self, node: NodeView<'_>) -> u64 {
        node.input(0).shape()[0] as u64 * (node.input(1).elements() + node.input(2).elements()) as u64
    }
}
