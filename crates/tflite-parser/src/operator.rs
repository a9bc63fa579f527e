//! The one checked view of an operator, against which every translation is written.

use ulna_core::layers::{Activation, ActivationFunction, BinaryOperation, Cast, Clamp, ElementwiseBinary, Reshape};
use ulna_core::{DataType, Dim, Dims, Encoding, Layer, QuantParams, Quantization, Size, Tensor, TensorInfo, ValueId};
use ulna_import::Result;

use crate::blocks::Packed;
use crate::builder::{Builder, Frame, Value};
use crate::model::{entry, text};
use crate::schema::{self, Element, Fused, Operator};
use crate::tensors;

/// The most numbers in an operand that lists axes, sizes or the like, unless it has one for each result.
const LONGEST_LIST: usize = 64;

pub struct Op<'b, 'a> {
    pub builder: &'b mut Builder<'a>,
    pub frame: &'b mut Frame<'a>,
    pub table: Operator<'a>,
}

/// Operands, by their position in the file.
impl<'a> Op<'_, 'a> {
    /// The options of an operator that cannot do without.
    pub fn options<T>(&self, read: fn(&Operator<'a>) -> Option<T>) -> Result<T> {
        Ok(read(&self.table).ok_or("its options are missing")?)
    }

    pub fn custom_options(&self) -> Result<&'a [u8]> {
        self.builder.model().custom_options(self.table)
    }

    /// An operand's position among the subgraph's tensors, unless it is -1 or the list ends before it.
    pub fn index(&self, position: usize) -> Option<i32> {
        entry("operand", self.table.inputs(), position as i64).ok().filter(|&index| index != -1)
    }

    /// An operand as the file declares it.
    pub fn stored(&self, position: usize) -> Result<schema::Tensor<'a>> {
        let index = self.index(position).ok_or_else(|| format!("operand {position} is missing"))?;
        entry("tensor", self.frame.subgraph.tensors(), index)
    }

    pub fn value(&mut self, position: usize) -> Result<Value> {
        let index = self.index(position).ok_or_else(|| format!("operand {position} is missing"))?;
        self.builder.value_with_slices(self.frame, index)
    }

    /// An operand, which may be a slice that is not yet a layer.
    pub fn deferred_value(&mut self, position: usize) -> Result<Value> {
        let index = self.index(position).ok_or_else(|| format!("operand {position} is missing"))?;
        self.builder.value(self.frame, index)
    }

    pub fn values(&mut self) -> Result<Vec<Value>> {
        (0..self.table.inputs().unwrap_or_default().len()).map(|position| self.value(position)).collect()
    }

    pub fn input(&mut self, position: usize) -> Result<ValueId> {
        self.value(position)?.tensor()
    }

    pub fn optional(&mut self, position: usize) -> Result<Option<ValueId>> {
        self.index(position).map(|_| self.input(position)).transpose()
    }

    /// All operands that are present.
    pub fn inputs(&mut self) -> Result<Vec<ValueId>> {
        (0..self.table.inputs().unwrap_or_default().len()).filter_map(|at| self.optional(at).transpose()).collect()
    }

    /// Weights that multiply the operand at `input`. With a float input, old files call signed bytes uint8.
    pub fn weights(&mut self, position: usize, input: usize) -> Result<ValueId> {
        let (weights, input) = (self.input(position)?, self.input(input)?);
        let info = self.info(weights);
        let mislabelled = self.stored(position)?.element() == Element::UINT8 && !self.info(input).is_quantized();
        if !mislabelled {
            return Ok(weights);
        }
        let Some(quantization) = info.quantization() else { return Ok(weights) };
        let params = quantization.params().iter().map(|&params| QuantParams { zero_point: 0, ..params });
        let quantization = Quantization::per_channel(quantization.axis().unwrap_or(0), params);
        let signed = TensorInfo::sized(info.dims(), Encoding::with(DataType::I8, quantization))?;
        self.builder.budget().tensor(&signed, 0)?;
        let bytes = self.constant(position)?.bytes().to_vec();
        Ok(self.builder.graph.constant(Tensor::from_buffer(signed, bytes.into())?))
    }

    /// An operand that is quantized in blocks, if it can stay so.
    pub fn packed(&self, position: usize) -> Result<Option<Packed>> {
        let tensor = self.stored(position)?;
        let Some(blocks) = tensor.quantization().and_then(|stored| stored.scheme_as_blocks()) else { return Ok(None) };
        Ok(match (self.builder.model().blob(tensor)?, self.builder.block_params(self.frame, blocks)?) {
            (Some(bytes), (scales, None)) => Packed::new(tensor, bytes, blocks, scales),
            _ => None,
        })
    }

    pub fn info(&self, value: ValueId) -> &TensorInfo {
        self.builder.graph.info(value)
    }

    pub fn shape(&mut self, position: usize) -> Result<Dims> {
        self.input(position).map(|value| self.info(value).dims())
    }

    pub fn fixed_dims<const RANK: usize>(&mut self, position: usize) -> Result<[usize; RANK]> {
        let dims = self.dims::<RANK>(position)?;
        exactly(position, self.builder.require_fixed(&dims)?)
    }

    pub fn dims<const RANK: usize>(&mut self, position: usize) -> Result<[Size; RANK]> {
        let shape = self.shape(position)?;
        Ok((*shape)
            .try_into()
            .map_err(|_| format!("operand {position} must have {RANK} dimensions, but is {shape}"))?)
    }

    /// For an operator whose translation computes with the sizes of all its operands.
    pub fn require_fixed_shapes(&mut self) -> Result<()> {
        self.inputs()?.into_iter().try_for_each(|input| self.builder.fixed_shape(input).map(drop))
    }

    /// Whether an operand follows from constants and dimensions, and not from the data.
    pub fn is_known(&mut self, position: usize) -> Result<bool> {
        Ok(self.is_constant(position)? || self.input(position).map(|value| self.builder.known(value).is_some())?)
    }

    pub fn is_constant(&mut self, position: usize) -> Result<bool> {
        self.input(position).map(|value| self.builder.graph.constant_value(value).is_some())
    }

    pub fn constant(&mut self, position: usize) -> Result<&Tensor> {
        let value = self.input(position)?;
        self.builder.constant(value, format_args!("operand {position}"))
    }

    /// The integers of an operand, which may depend on dimensions or on the data.
    pub fn numbers(&mut self, position: usize) -> Result<Vec<Dim>> {
        let value = self.input(position)?;
        let info = self.info(value);
        let short = info.fixed_elements().is_none_or(|elements| elements <= self.output_count().max(LONGEST_LIST));
        supported_if!(short, "operand {position} must be a short list, but is {info}");
        require!(info.data_type().is_integer(), "operand {position} must hold integers, but is {info}");
        self.builder.numbers(value)
    }

    /// The integers of an operand that must be constant.
    pub fn integers(&mut self, position: usize) -> Result<Vec<i64>> {
        self.constant(position)?;
        Ok(self.numbers(position)?.iter().filter_map(Dim::fixed).collect())
    }

    /// [`Self::numbers`] for a descriptor.
    pub fn sizes(&mut self, position: usize) -> Result<Vec<Size>> {
        self.numbers(position).and_then(|numbers| self.builder.sizes(numbers))
    }

    pub fn fixed_sizes(&mut self, position: usize) -> Result<Vec<usize>> {
        tensors::sizes(self.integers(position)?)
    }

    pub fn fixed_array<const N: usize>(&mut self, position: usize) -> Result<[usize; N]> {
        exactly(position, self.fixed_sizes(position)?)
    }

    pub fn array<const N: usize>(&mut self, position: usize) -> Result<[Size; N]> {
        exactly(position, self.sizes(position)?)
    }

    /// Amounts before and after each axis.
    pub fn pairs(&mut self, position: usize) -> Result<Vec<[Size; 2]>> {
        self.sizes(position)?.chunks(2).map(|pair| exactly(position, pair.to_vec())).collect()
    }

    pub fn axes(&mut self, position: usize) -> Result<Vec<i32>> {
        let axis = |axis: i64| Ok(axis.try_into().map_err(|_| format!("there is no axis {axis}"))?);
        self.integers(position)?.into_iter().map(axis).collect()
    }

    pub fn axis(&mut self, position: usize) -> Result<i32> {
        exactly(position, self.axes(position)?).map(|[axis]| axis)
    }
}

/// Results.
impl<'a> Op<'_, 'a> {
    pub fn output_count(&self) -> usize {
        self.table.outputs().unwrap_or_default().len()
    }

    /// A result as the file declares it. Its shape there need not be right.
    pub fn declared(&self, position: usize) -> Result<schema::Tensor<'a>> {
        entry("tensor", self.frame.subgraph.tensors(), entry("result", self.table.outputs(), position as i64)?)
    }

    pub fn declared_info(&self, position: usize) -> Result<TensorInfo> {
        let shape = tensors::sizes(self.declared(position)?.shape().unwrap_or_default())?;
        Ok(TensorInfo::new(shape, self.encoding(position)?)?)
    }

    pub fn encoding(&self, position: usize) -> Result<Encoding> {
        let tensor = self.declared(position)?;
        tensors::count_description(tensor, self.builder.budget())?;
        tensors::encoding(tensor)
    }

    /// Adds a layer on the way to the operator's results.
    pub fn add_node(
        &mut self,
        layer: impl Into<Layer>,
        inputs: &[ValueId],
        encodings: &[Encoding],
    ) -> Result<Vec<ValueId>> {
        let name = self.name();
        self.builder.add(&name, layer.into(), inputs, encodings)
    }

    /// What the operator's layers are called: as its first result is.
    pub fn name(&self) -> std::borrow::Cow<'a, str> {
        text(self.declared(0).ok().and_then(|tensor| tensor.name()))
    }

    /// A value whose axis must have a size.
    pub fn with_size(&mut self, value: ValueId, axis: usize, size: impl Into<Dim>) -> Result<ValueId> {
        let (name, size) = (self.name(), self.builder.size(size)?);
        self.builder.with_size(&name, value, axis, size)
    }

    /// Adds a layer with one result, stored as its operands are.
    pub fn add(&mut self, layer: impl Into<Layer>, inputs: &[ValueId]) -> Result<ValueId> {
        Ok(self.add_node(layer, inputs, &[])?[0])
    }

    pub fn binary(&mut self, operation: BinaryOperation, a: ValueId, b: ValueId) -> Result<ValueId> {
        self.add(ElementwiseBinary::new(operation), &[a, b])
    }

    pub fn cast(&mut self, value: ValueId, data_type: DataType) -> Result<ValueId> {
        Ok(self.add_node(Cast::new(), &[value], &[data_type.into()])?[0])
    }

    pub fn reshape(&mut self, value: ValueId, dims: impl Into<Vec<Size>>) -> Result<ValueId> {
        self.add(Reshape::sized(dims.into()), &[value])
    }

    /// A reshape to sizes that are computed.
    pub fn reshape_to(&mut self, value: ValueId, dims: impl IntoIterator<Item = Dim>) -> Result<ValueId> {
        let dims = self.builder.sizes(dims)?;
        self.reshape(value, dims)
    }

    /// The `I32` numbers `0, step, 2 * step` and so on, `count` of them.
    pub fn multiples(&mut self, step: usize, count: Size) -> Result<ValueId> {
        let start = self.integer_constant(&[], DataType::I32, |_| 0)?;
        let step = self.integer_constant(&[], DataType::I32, |_| step as i64)?;
        let name = self.name();
        self.builder.progression(&name, [start, step], count)
    }

    pub fn reshape_fixed(&mut self, value: ValueId, shape: impl Into<Vec<usize>>) -> Result<ValueId> {
        self.add(Reshape::new(shape.into()), &[value])
    }

    /// Applies a fused activation as a layer of its own.
    pub fn activate(&mut self, value: ValueId, fused: Fused) -> Result<ValueId> {
        if fused == Fused::NONE { Ok(value) } else { self.add(activation(fused)?, &[value]) }
    }

    /// An operand without its quantization, for an operator that works on the stored integers.
    pub fn stored_numbers(&mut self, position: usize) -> Result<ValueId> {
        let value = self.input(position)?;
        let info = self.info(value).clone();
        if info.quantization().is_none() {
            return Ok(value);
        }
        Ok(self.add_node(Reshape::sized(info.dims().to_vec()), &[value], &[info.data_type().into()])?[0])
    }

    /// Adds a constant whose elements are a function of their position.
    pub fn integer_constant(
        &mut self,
        dims: &[usize],
        data_type: DataType,
        value: impl Fn(usize) -> i64,
    ) -> Result<ValueId> {
        let info = TensorInfo::new(dims, data_type)?;
        self.builder.budget().tensor(&info, 8)?;
        let values: Vec<_> = (0..dims.iter().product()).map(value).collect();
        let mut tensor = Tensor::zeros(info)?;
        tensor.set_i64(&values)?;
        Ok(self.builder.graph.constant(tensor))
    }

    /// Adds an `f32` constant whose elements are a function of their position.
    pub fn float_constant(&mut self, dims: &[usize], value: impl Fn(usize) -> f32) -> Result<ValueId> {
        let info = TensorInfo::new(dims, DataType::F32)?;
        self.builder.budget().tensor(&info, 4)?;
        let values: Vec<_> = (0..dims.iter().product()).map(value).collect();
        Ok(self.builder.graph.constant(Tensor::new(info, &values)?))
    }

    /// Says what the operator's results are.
    pub fn finish<T: Into<Value>>(
        &mut self,
        results: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
    ) -> Result<()> {
        let (results, listed) = (results.into_iter(), self.output_count());
        require!(results.len() == listed, "it has {} results, but the file lists {listed}", results.len());
        for (index, value) in self.table.outputs().into_iter().flatten().zip(results) {
            self.frame.bind(index, value.into());
        }
        Ok(())
    }

    /// Adds the layer whose results are the operator's.
    pub fn emit(&mut self, layer: impl Into<Layer>, inputs: &[ValueId]) -> Result<()> {
        let encodings = (0..self.output_count()).map(|position| self.encoding(position)).collect::<Result<Vec<_>>>()?;
        let layer = layer.into();
        let computes = layer.clamp().is_some()
            || matches!(layer, Layer::Activation(_) | Layer::BatchMatMul(_) | Layer::Cast(_) | Layer::Quantize(_));
        let mut results = self.add_node(layer, inputs, &encodings)?;
        // A type that is narrower than a byte is held in one, but saturates at its own limits.
        if computes && let Some(range) = tensors::packed_range(self.declared(0)?.element()) {
            let [min, max] = range.map(|stored| self.info(results[0]).quant_params().dequantize(stored));
            results[0] = self.add(Activation::bounded_relu(min, max), &results[..1])?;
        }
        self.finish(results)
    }

    /// Translates an operator with a fused activation. `translate` is given it as a clamp; a TANH follows as a layer.
    pub fn with_fused(&mut self, fused: Fused, translate: impl FnOnce(&mut Self, Clamp) -> Result<()>) -> Result<()> {
        if fused != Fused::TANH {
            return translate(self, clamp(fused)?);
        }
        supported_if!(self.encoding(0)?.data_type.is_float(), "activation TANH can be fused only into a float result");
        translate(self, Clamp::NONE)?;
        let result = self.builder.value(self.frame, entry("result", self.table.outputs(), 0)?)?.tensor()?;
        self.emit(Activation::new(ActivationFunction::TanH), &[result])
    }

    /// [`Self::emit`] for a layer whose operands are the operator's first `count`.
    pub fn emit_first(&mut self, layer: impl Into<Layer>, count: usize) -> Result<()> {
        let inputs = (0..count).map(|position| self.input(position)).collect::<Result<Vec<_>>>()?;
        self.emit(layer, &inputs)
    }

    /// Makes a value's stored numbers the only result, whichever quantization the file declares for that.
    pub fn emit_stored(&mut self, value: ValueId) -> Result<()> {
        if *self.info(value).encoding() == self.encoding(0)? {
            return self.finish([value]);
        }
        self.emit(Reshape::sized(self.info(value).dims().to_vec()), &[value])
    }

    /// Makes numbers the only result, in its declared type.
    pub fn emit_numbers(&mut self, dims: &[usize], numbers: &[Dim]) -> Result<()> {
        let data_type = self.encoding(0)?.data_type;
        let value = self.builder.write(dims, numbers, data_type)?;
        self.finish([value])
    }
}

fn exactly<T, const N: usize>(position: usize, list: Vec<T>) -> Result<[T; N]> {
    Ok(list
        .try_into()
        .map_err(|list: Vec<T>| format!("expected {N} numbers in operand {position}, found {}", list.len()))?)
}

/// The position of an axis that may count from the end.
pub fn resolve(axis: i32, rank: usize) -> Result<usize> {
    let position = i64::from(axis) + if axis < 0 { rank as i64 } else { 0 };
    require!((0..rank as i64).contains(&position), "there is no axis {axis} among {rank}");
    Ok(position as usize)
}

/// A fused activation as a layer of its own.
pub fn activation(fused: Fused) -> Result<Activation> {
    Ok(match fused {
        Fused::TANH => Activation::new(ActivationFunction::TanH),
        _ => clamp(fused).map(|range| Activation::bounded_relu(range.min, range.max))?,
    })
}

fn clamp(fused: Fused) -> Result<Clamp> {
    match fused {
        Fused::NONE => Ok(Clamp::NONE),
        Fused::RELU => Ok(Clamp::RELU),
        Fused::RELU6 => Ok(Clamp::RELU6),
        Fused::RELU_N1_TO_1 => Ok(Clamp { min: -1.0, max: 1.0 }),
        other => Err(unsupported!("activation {other:?} cannot be fused into it")),
    }
}
