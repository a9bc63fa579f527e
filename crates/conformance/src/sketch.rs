//! Draws random tensors and layers into a graph.
//!
//! Inputs lie within about ±2 and weights keep that spread, so a result fits its quantized range without calibration.

use std::cell::{Cell, RefCell};
use std::ops::RangeInclusive;

use ulna_core::layers::Clamp;
use ulna_core::semantics::tolerance::DYNAMIC_RANGE;
use ulna_core::{DataType, Encoding, Graph, Layer, QuantParams, Quantization, Shape, Tensor, TensorInfo, ValueId};

use crate::{Precision, Tolerance};

const VALID: &str = "a case is made of valid tensors and layers";

/// A min and a max, as dequantized values.
pub(crate) type Span = [f32; 2];

/// A case in the making. Its methods take `&self`, so that calls can nest.
pub(crate) struct Sketch {
    pub precision: Precision,
    /// Whether numbers lie at the ends of their ranges, where accumulators overflow if they can.
    pub extreme: bool,
    pub tolerance: Cell<Tolerance>,
    random: RefCell<fastrand::Rng>,
    graph: RefCell<Graph>,
    inputs: RefCell<Vec<Tensor>>,
}

impl Sketch {
    pub fn new(precision: Precision, extreme: bool, seed: u64) -> Self {
        let float = if precision == Precision::DynamicRange { DYNAMIC_RANGE as f32 } else { Tolerance::LAYER.float };
        Self {
            precision,
            extreme,
            tolerance: Cell::new(Tolerance { float, ..Tolerance::LAYER }),
            random: RefCell::new(fastrand::Rng::with_seed(seed)),
            graph: RefCell::default(),
            inputs: RefCell::default(),
        }
    }

    /// The graph, whose outputs are all results that nothing reads, and its inputs.
    pub fn into_parts(self) -> (Graph, Vec<Tensor>) {
        let uses = self.graph.borrow().use_counts();
        let results: Vec<_> = self.graph.borrow().nodes().flat_map(|node| node.outputs.clone()).collect();
        results.into_iter().filter(|value| uses[value.index()] == 0).for_each(|value| self.output(value));
        (self.graph.into_inner(), self.inputs.into_inner())
    }

    pub fn int(&self, range: RangeInclusive<usize>) -> usize {
        self.random.borrow_mut().u64(*range.start() as u64..=*range.end() as u64) as usize
    }

    pub fn float(&self, [least, greatest]: Span) -> f32 {
        least + (greatest - least) * self.random.borrow_mut().f32()
    }

    pub fn one_in(&self, times: usize) -> bool {
        self.int(1..=times) == 1
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.int(0..=choices.len() - 1)].clone()
    }

    pub fn permutation(&self, length: usize) -> Vec<usize> {
        let mut order: Vec<_> = (0..length).collect();
        self.random.borrow_mut().shuffle(&mut order);
        order
    }

    /// A size on or next to the edge of a vector or a tile.
    pub fn channels(&self) -> usize {
        self.pick(&[1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 65])
    }

    /// Small dimensions, of which the last is [`Self::channels`].
    pub fn dims(&self, ranks: RangeInclusive<usize>) -> Vec<usize> {
        let rank = self.int(ranks);
        (1..=rank).map(|axis| if axis == rank { self.channels() } else { self.int(1..=5) }).collect()
    }

    /// An axis of a value, sometimes counted from the end.
    pub fn axis(&self, value: ValueId) -> i32 {
        let rank = self.shape(value).rank();
        self.int(0..=2 * rank - 1) as i32 - rank as i32
    }

    pub fn clamp(&self) -> Clamp {
        self.pick(&[Clamp::NONE, Clamp::NONE, Clamp::RELU, Clamp::RELU6, Clamp { min: -1.0, max: 1.0 }])
    }

    pub fn info(&self, value: ValueId) -> TensorInfo {
        self.graph.borrow().info(value).clone()
    }

    pub fn shape(&self, value: ValueId) -> Shape {
        self.info(value).shape()
    }

    pub fn is_quantized(&self) -> bool {
        matches!(self.precision, Precision::I8 | Precision::U8 | Precision::I16)
    }

    /// The precision's encoding with the smallest scale that covers a span and zero.
    pub fn covering(&self, [least, greatest]: Span) -> Encoding {
        let least = least.min(0.0);
        let greatest = greatest.max(0.0);
        let data_type = self.precision.data_type();
        match data_type {
            DataType::I16 => Encoding::quantized(data_type, greatest.max(-least) / 32768.0, 0),
            DataType::I8 | DataType::U8 => {
                let scale = (greatest - least) / 255.0;
                Encoding::quantized(data_type, scale, (-least / scale).round() as i32 + data_type.limits().0 as i32)
            }
            _ => data_type.into(),
        }
    }

    /// An encoding whose scale LiteRT fixes. The zero point is that for int8.
    pub fn fixed(&self, scale: f32, zero_point: i32) -> Encoding {
        match self.precision {
            Precision::I8 => Encoding::quantized(DataType::I8, scale, zero_point),
            Precision::U8 => Encoding::quantized(DataType::U8, scale, zero_point + 128),
            _ => self.covering([-1.0, 1.0]),
        }
    }

    /// Some encoding for a computed result.
    pub fn encoding(&self) -> Encoding {
        self.covering([-self.float([2.0, 4.0]), self.float([2.0, 4.0])])
    }

    fn tensor(&self, dims: impl AsRef<[usize]>, encoding: Encoding, number: impl Fn() -> f32) -> Tensor {
        let info = TensorInfo::new(dims, encoding).expect(VALID);
        let values: Vec<_> = (0..info.elements()).map(|_| number()).collect();
        Tensor::from_f32(info, &values).expect(VALID)
    }

    /// Numbers within a span, in an encoding.
    pub fn numbers(&self, dims: impl AsRef<[usize]>, encoding: impl Into<Encoding>, span: Span) -> Tensor {
        self.tensor(dims, encoding.into(), || self.float(span))
    }

    /// Numbers of the precision, for an operand that can take any.
    pub fn data(&self, dims: impl AsRef<[usize]>) -> Tensor {
        let span = [-self.float([1.0, 2.5]), self.float([1.0, 2.5])];
        match (self.precision.data_type(), self.extreme) {
            (DataType::I32, _) => self.numbers(dims, DataType::I32, [-9.0, 9.0]),
            (_, false) => self.numbers(dims, self.covering(span), span),
            (DataType::F32, true) => {
                self.tensor(dims, DataType::F32.into(), || self.pick(&[0.0, 1.0, 30.0]) * self.float(span))
            }
            (_, true) => {
                let end = self.pick(&span);
                let span = [end.min(0.0), end.max(0.0)];
                self.tensor(dims, self.covering(span), || if self.one_in(8) { -end } else { end })
            }
        }
    }

    /// Whole numbers below a bound.
    pub fn indices(&self, dims: impl AsRef<[usize]>, bound: usize) -> Tensor {
        self.tensor(dims, self.pick(&[DataType::I32, DataType::I64]).into(), || self.int(0..=bound - 1) as f32)
    }

    pub fn feed(&self, tensor: Tensor) -> ValueId {
        let name = format!("input {}", self.inputs.borrow().len());
        let value = self.graph.borrow_mut().input(name, tensor.info().clone());
        self.inputs.borrow_mut().push(tensor);
        value
    }

    pub fn constant(&self, tensor: Tensor) -> ValueId {
        self.graph.borrow_mut().constant(tensor)
    }

    pub fn feed_or_constant(&self, tensor: Tensor) -> ValueId {
        if self.one_in(2) { self.feed(tensor) } else { self.constant(tensor) }
    }

    pub fn input(&self, dims: impl AsRef<[usize]>) -> ValueId {
        self.feed(self.data(dims))
    }

    /// Numbers that are stored as those of another value are.
    pub fn like(&self, other: ValueId, dims: impl AsRef<[usize]>) -> Tensor {
        self.numbers(dims, self.info(other).encoding().clone(), [-2.0, 2.0])
    }

    pub fn bools(&self, dims: impl AsRef<[usize]>) -> ValueId {
        self.feed(self.numbers(dims, DataType::Bool, [0.0, 1.0]))
    }

    /// Weights whose output channels lie along `axis`.
    pub fn weights(&self, dims: &[usize], axis: usize) -> Tensor {
        let terms = (dims.iter().product::<usize>() / dims[axis]) as f32;
        let reach = if self.extreme { 1.0 / terms } else { (3.0 / terms).sqrt() };
        let params = |zero_point| QuantParams { scale: reach * self.float([0.7, 1.2]) / 127.0, zero_point };
        let encoding = match self.precision {
            Precision::F32 | Precision::I32 => return self.numbers(dims, DataType::F32, [-reach, reach]),
            Precision::F16Weights => return self.numbers(dims, DataType::F16, [-reach, reach]),
            Precision::U8 => {
                let zero_point = if self.extreme { self.pick(&[0, 255]) } else { self.int(120..=136) as i32 };
                Encoding::with(DataType::U8, Quantization::per_channel(axis, [params(zero_point)]))
            }
            _ => {
                let scales = if self.one_in(4) { 1 } else { dims[axis] };
                Encoding::with(DataType::I8, Quantization::per_channel(axis, (0..scales).map(|_| params(0))))
            }
        };
        let (least, greatest) = encoding.data_type.limits();
        let usual = self.one_in(2);
        let mut weights = Tensor::zeros(TensorInfo::new(dims, encoding).expect(VALID)).expect(VALID);
        // Trained weights are mostly far from the ends of their range, which kernels may exploit.
        let is_peaked = self.one_in(3);
        let stored = |_| match self.extreme {
            true if usual != self.one_in(8) => least,
            true => greatest,
            false if is_peaked && !self.one_in(40) => least + self.int(80..=176) as i64,
            false => least + self.int(1..=255) as i64,
        };
        weights.set_i64(&(0..weights.info().elements()).map(stored).collect::<Vec<_>>()).expect(VALID);
        weights
    }

    /// Adds a convolution or a dense layer with its weights and, mostly, a bias.
    pub fn weighted(&self, layer: impl Into<Layer>, input: ValueId, dims: &[usize], axis: usize) -> ValueId {
        let weights = self.weights(dims, axis);
        let encoding = match weights.info().quantization().filter(|_| self.is_quantized()) {
            Some(quantization) => {
                let of_bias = |params: &QuantParams| QuantParams {
                    scale: params.scale * self.info(input).quant_params().scale,
                    zero_point: 0,
                };
                let data_type = if self.precision == Precision::I16 { DataType::I64 } else { DataType::I32 };
                Encoding::with(data_type, Quantization::per_channel(0, quantization.params().iter().map(of_bias)))
            }
            None if self.precision == Precision::F16Weights => DataType::F16.into(),
            None => DataType::F32.into(),
        };
        let mut operands = vec![input, self.constant(weights)];
        if !self.one_in(5) {
            operands.push(self.constant(self.numbers([dims[axis]], encoding, [-0.5, 0.5])));
        }
        self.compute(layer, &operands)
    }

    /// Adds a layer and gives all its results.
    pub fn add_all(&self, layer: impl Into<Layer>, operands: &[ValueId], encodings: &[Encoding]) -> Vec<ValueId> {
        self.graph.borrow_mut().add_node("", layer, operands, encodings).expect(VALID)
    }

    /// Adds a layer whose result is stored as its operands are.
    pub fn add(&self, layer: impl Into<Layer>, operands: &[ValueId]) -> ValueId {
        self.add_all(layer, operands, &[])[0]
    }

    pub fn add_as(&self, layer: impl Into<Layer>, operands: &[ValueId], encoding: impl Into<Encoding>) -> ValueId {
        self.add_all(layer, operands, &[encoding.into()])[0]
    }

    /// Adds a layer whose result has quantization parameters of its own.
    pub fn compute(&self, layer: impl Into<Layer>, operands: &[ValueId]) -> ValueId {
        self.add_as(layer, operands, self.encoding())
    }

    /// Makes a value an output although layers read it.
    pub fn output(&self, value: ValueId) {
        let mut graph = self.graph.borrow_mut();
        if graph.producer(value).is_some() && graph.outputs().iter().all(|output| output.value != value) {
            graph.output(format!("value {}", value.index()), value).expect(VALID);
        }
    }

    /// Allows for LiteRT's 16-bit tables, between whose entries the reference interpolates.
    pub fn allow_int16_lsbs(&self, lsbs: u64) {
        let tolerance = self.tolerance.get();
        self.tolerance.set(Tolerance { wide_steps: tolerance.wide_steps.max(lsbs as i64), ..tolerance });
    }
}
