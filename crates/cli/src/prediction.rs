//! How long a layer will take: the roofline of a device's rates, and what holds each kind of layer below it.

#![warn(clippy::disallowed_methods)]

use anyhow::Result;
use ulna::layers::{BinaryOperation, DepthwiseConvolution2d, ElementwiseBinary, FullyConnected};
use ulna::{
    BackendOptions, BackendRegistry, Bound, DataType, Encoding, Layer, Loader, NodeView, Placement, Rates, Tensor,
    TensorInfo,
};

use crate::compilation::Compilation;
use crate::rates::{self, best_time};

const REFERENCE: &str = "cpu-ref";
/// Rates are the best of a layer that runs again and again. In a network it has colder caches, and less handy sizes.
const IN_A_NETWORK: f64 = 1.25;
/// What Winograd's method gains over a GEMM in float, with its transforms paid for.
const WINOGRAD_GAIN: f64 = 1.6;

/// The seconds of what a GEMM's rate does not cover, for one type of numbers.
#[derive(Clone, Copy)]
struct Overheads {
    /// Starting and finishing one result of a GEMM.
    per_result: f64,
    /// One multiply-add of a depthwise filter.
    per_tap: f64,
    /// One element of any other layer.
    per_element: f64,
}

/// One list of backends.
#[derive(Clone, Copy)]
struct Speeds {
    rates: Rates,
    /// In float, and in 8 bits.
    overheads: [Overheads; 2],
}

impl Speeds {
    /// For a device that is known only by its rates. The overheads are so many multiply-adds of a float GEMM.
    fn typical(rates: Rates) -> Self {
        let in_multiply_adds = |counts: [f64; 3]| {
            let [per_result, per_tap, per_element] = counts.map(|count| count / rates.float_multiply_adds);
            Overheads { per_result, per_tap, per_element }
        };
        Self { rates, overheads: [[8.0, 3.0, 0.0], [8.0, 4.0, 10.0]].map(in_multiply_adds) }
    }

    fn measure(loader: &Loader, rates: Rates) -> Result<Self> {
        let overheads = |encoding: Encoding, rate: f64| {
            let time = |layer: Layer, input: &[usize], constant: &[usize]| {
                let constant = Tensor::zeros(TensorInfo::new(constant, encoding.clone())?)?;
                best_time(loader, layer, TensorInfo::new(input, encoding.clone())?, Some(constant))
            };
            let (image, elements) = ([1, 28, 28, 96], 28.0 * 28.0 * 96.0);
            let shallow = time(FullyConnected::new().into(), &[28 * 28, 16], &[96, 16])? / elements;
            let filter = DepthwiseConvolution2d::new().padding([[1; 2]; 2]);
            anyhow::Ok(Overheads {
                per_result: (shallow - 16.0 / rate).max(0.0),
                per_tap: time(filter.into(), &image, &[1, 3, 3, 96])? / elements / 9.0,
                per_element: time(ElementwiseBinary::new(BinaryOperation::Add).into(), &image, &[96])? / elements,
            })
        };
        let float = overheads(DataType::F32.into(), rates.float_multiply_adds)?;
        Ok(Self {
            rates,
            overheads: [float, overheads(Encoding::quantized(DataType::I8, 0.01, 0), rates.integer_multiply_adds)?],
        })
    }

    fn predict(&self, layer: &Placement<'_>, uses_winograd: bool) -> (f64, Bound) {
        let (node, cost) = (layer.node, layer.cost);
        if cost.bytes == 0 {
            return (0.0, Bound::Memory);
        }
        let is_integer = cost.integer || node.output_infos().any(TensorInfo::is_quantized);
        let (overheads, multiply_adds) = (self.overheads[usize::from(is_integer)], cost.multiply_adds as f64);
        let results: f64 = node.output_infos().map(|info| elements(info, cost.bytes)).sum();
        let rate = if cost.integer { self.rates.integer_multiply_adds } else { self.rates.float_multiply_adds };
        let computing = match node.layer() {
            Layer::DepthwiseConvolution2d(_) => multiply_adds * overheads.per_tap,
            _ if cost.multiply_adds == 0 => results.max(largest_read(node, cost.bytes)) * overheads.per_element,
            _ if uses_winograd => multiply_adds / self.rates.float_multiply_adds / WINOGRAD_GAIN,
            _ => multiply_adds / rate + results * overheads.per_result,
        };
        let computing = computing * IN_A_NETWORK;
        let moving = cost.bytes as f64 / self.rates.bytes;
        if computing > moving { (computing, Bound::Compute) } else { (moving, Bound::Memory) }
    }
}

/// The elements of a layer's first operand, as far as it reads them.
fn largest_read(node: NodeView<'_>, bytes: u64) -> f64 {
    let Some(info) = node.input_infos().next() else { return 0.0 };
    elements(info, bytes).min(bytes as f64 / info.data_type().size() as f64)
}

/// The elements of an operand or a result. A dynamic one is taken to be half of the `bytes` that its layer moves.
fn elements(info: &TensorInfo, bytes: u64) -> f64 {
    info.fixed_elements().map_or(bytes as f64 / 2.0 / info.data_type().size() as f64, |elements| elements as f64)
}

pub struct Predictor {
    listed: Speeds,
    /// Those of `cpu-ref`, if layers fall back to it.
    fallback: Option<Speeds>,
    registry: BackendRegistry,
    options: BackendOptions,
}

impl Predictor {
    /// `rates` are those of the loader's backends: measured here, or given for another device.
    pub fn new(compilation: &Compilation, rates: Rates, are_measured: bool, layers: &[Placement<'_>]) -> Result<Self> {
        let registry = ulna::registry();
        let mut available =
            compilation.backends.iter().filter_map(|id| registry.get(id)).filter(|it| it.availability().is_ok());
        let is_first = available.next().is_some_and(|backend| backend.id() == REFERENCE);
        let falls_back = !is_first && layers.iter().any(|layer| layer.backend == Some(REFERENCE));
        let (listed, fallback) = if are_measured {
            let reference = Loader::new().backends([REFERENCE]);
            let fallback = || Speeds::measure(&reference, rates::measure_with(&reference)?);
            (Speeds::measure(&compilation.loader(), rates)?, falls_back.then(fallback).transpose()?)
        } else {
            let slower = |rate: f64| rate / 15.0;
            let slow =
                Rates::new(slower(rates.float_multiply_adds), slower(rates.float_multiply_adds), slower(rates.bytes));
            (Speeds::typical(rates), falls_back.then(|| Speeds::typical(slow)))
        };
        let mut options = BackendOptions::default();
        options.allow_f16 = compilation.allow_f16;
        options.no_winograd = compilation.no_winograd;
        Ok(Self { listed, fallback, registry, options })
    }

    /// The seconds, and what decides them.
    pub fn predict(&self, layer: &Placement<'_>) -> (f64, Bound) {
        let is_reference = layer.backend == Some(REFERENCE);
        let speeds = if is_reference { self.fallback.unwrap_or(self.listed) } else { self.listed };
        let backend = layer.backend.and_then(|id| self.registry.get(id));
        // Backends see only fixed layers.
        let uses_winograd =
            layer.node.is_fixed() && backend.is_some_and(|backend| backend.uses_winograd(layer.node, &self.options));
        speeds.predict(layer, uses_winograd)
    }
}
