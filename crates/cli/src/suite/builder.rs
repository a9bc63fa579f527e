//! Layers with random weights, in float or in int8.

use anyhow::Result;
use ulna::layers::{Clamp, Convolution2d, DepthwiseConvolution2d, FullyConnected, Softmax, same_padding};
use ulna::{DataType, Encoding, Graph, Layer, QuantParams, Quantization, Tensor, TensorInfo, ValueId};

/// The scale of all int8 activations.
const SCALE: f32 = 1.0 / 32.0;

/// Adds a network's layers to its input, and gives its output.
pub type Build = fn(&mut Builder) -> Result<ValueId>;

pub struct Builder {
    pub graph: Graph,
    quantized: bool,
    random: fastrand::Rng,
    input: Option<Tensor>,
}

impl Builder {
    /// A network, and an input for it.
    pub fn build(data_type: DataType, build: Build) -> Result<(Graph, Tensor)> {
        let random = fastrand::Rng::with_seed(0);
        let mut builder = Self { graph: Graph::new(), quantized: data_type == DataType::I8, random, input: None };
        let output = build(&mut builder)?;
        builder.graph.output("output", output)?;
        Ok((builder.graph, builder.input.expect("every network has an input")))
    }

    pub fn input(&mut self, shape: &[usize]) -> Result<ValueId> {
        let input = self.noise(shape, self.encoding(SCALE, 0), 1.0)?;
        Ok(self.graph.input("input", self.input.insert(input).info().clone()))
    }

    /// The size of a value's last axis.
    pub fn channels(&self, x: ValueId) -> usize {
        self.graph.info(x).shape().last().copied().unwrap_or(1)
    }

    /// The padding that keeps an image's size, but for the stride.
    pub fn same(&self, x: ValueId, size: usize, stride: usize) -> [[usize; 2]; 2] {
        [1, 2].map(|axis| same_padding(self.graph.info(x).shape()[axis], size, stride, 1))
    }

    pub fn convolution(
        &mut self,
        x: ValueId,
        outputs: usize,
        size: usize,
        stride: usize,
        clamp: Clamp,
    ) -> Result<ValueId> {
        let layer = Convolution2d::new().stride([stride; 2]).padding(self.same(x, size, stride)).clamp(clamp);
        self.weighted(layer, x, &[outputs, size, size, self.channels(x)], 0)
    }

    /// 3×3, with ReLU6.
    pub fn depthwise(&mut self, x: ValueId, stride: usize) -> Result<ValueId> {
        let layer = DepthwiseConvolution2d::new().stride([stride; 2]).padding(self.same(x, 3, stride));
        self.weighted(layer.clamp(Clamp::RELU6), x, &[1, 3, 3, self.channels(x)], 3)
    }

    pub fn dense(&mut self, x: ValueId, outputs: usize, clamp: Clamp) -> Result<ValueId> {
        self.weighted(FullyConnected::new().keep_dims(true).clamp(clamp), x, &[outputs, self.channels(x)], 0)
    }

    /// A dense layer with small weights. A sum of many strong branches would let one LSB grow to the size of the result.
    pub fn branch(&mut self, x: ValueId, outputs: usize) -> Result<ValueId> {
        self.with_gain(FullyConnected::new().keep_dims(true).into(), x, (&[outputs, self.channels(x)], 0), 0.05)
    }

    pub fn softmax(&mut self, x: ValueId, beta: f32) -> Result<ValueId> {
        Ok(self.graph.add_as(Softmax::new().beta(beta), &[x], self.encoding(1.0 / 256.0, -128))?)
    }

    /// Adds a layer whose result is an ordinary activation.
    pub fn add(&mut self, layer: impl Into<Layer>, operands: &[ValueId]) -> Result<ValueId> {
        Ok(self.graph.add_as(layer, operands, self.encoding(SCALE, 0))?)
    }

    fn encoding(&self, scale: f32, zero_point: i32) -> Encoding {
        if self.quantized { Encoding::quantized(DataType::I8, scale, zero_point) } else { DataType::F32.into() }
    }

    fn weighted(&mut self, layer: impl Into<Layer>, x: ValueId, shape: &[usize], axis: usize) -> Result<ValueId> {
        // This keeps the size of the activations from layer to layer, so a fault in the first still shows in the last.
        let layer = layer.into();
        let gain = if layer.clamp().is_some_and(|clamp| clamp.min == 0.0) { 2.0 } else { 1.0 };
        self.with_gain(layer, x, (shape, axis), gain)
    }

    fn with_gain(&mut self, layer: Layer, x: ValueId, (shape, axis): (&[usize], usize), gain: f32) -> Result<ValueId> {
        let reach = (3.0 * gain * shape[axis] as f32 / shape.iter().product::<usize>() as f32).sqrt();
        let per_channel = |data_type, axis_of_scales, scale| match self.quantized {
            true => Encoding::with(
                data_type,
                Quantization::per_channel(axis_of_scales, vec![QuantParams { scale, zero_point: 0 }; shape[axis]]),
            ),
            false => DataType::F32.into(),
        };
        let weights = per_channel(DataType::I8, axis, reach / 127.0);
        let bias = per_channel(DataType::I32, 0, SCALE * reach / 127.0);
        let constants = [self.noise(shape, weights, reach)?, self.noise(&[shape[axis]], bias, 0.02)?];
        let [weights, bias] = constants.map(|tensor| self.graph.constant(tensor));
        self.add(layer, &[x, weights, bias])
    }

    fn noise(&mut self, shape: &[usize], encoding: Encoding, reach: f32) -> Result<Tensor> {
        let info = TensorInfo::new(shape, encoding)?;
        let floats: Vec<_> = (0..info.elements()).map(|_| (self.random.f32() * 2.0 - 1.0) * reach).collect();
        Ok(Tensor::from_f32(info, &floats)?)
    }
}
