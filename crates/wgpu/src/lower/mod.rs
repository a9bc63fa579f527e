//! From a partition's layers to a [`LoweredGraph`].

mod blocking;
mod convolution;
mod depthwise;
mod elementwise;
mod epilogue;
mod filter;
mod joining;
mod matrix;
mod movement;
mod pooling;
mod reduction;
mod window;

use std::convert::Infallible;
use std::sync::Arc;

pub use blocking::Blocking;
pub use filter::Filter;
pub use pooling::Pool;
use ulna_core::{BackendError, BackendOptions, Budget, Graph, Layer, NodeView, Step, Tensor, TensorInfo, ValueId};
use wgpu::BufferUsages;

use crate::device::Gpu;
use crate::layout::{Layout, Staging};
use crate::lowered::{LoweredGraph, Operand, Storage, StorageId};
use crate::resident::{Packing, Resident, Weights};
use crate::shader::Shader;
use crate::tuning::Tuning;

/// It fails only for want of memory: past the model's budget, or where a tensor is too large to bind.
type Lowered<T = ()> = Result<T, BackendError>;

struct Lowering<'a> {
    gpu: &'a Gpu,
    tuning: Tuning,
    graph: &'a Graph,
    budget: &'a Budget,
    resident: &'a Resident,
    /// Whether floats are `f16` on the device.
    half: bool,
    /// For each value: the layers that read it, and whether it is an output.
    readers: Vec<Vec<usize>>,
    is_output: Vec<bool>,
    operands: Vec<Option<Operand>>,
    /// For each layer, whether an earlier one's epilogue computes it.
    fused: Vec<bool>,
    /// Profile attribution: the layers whose kernel is the next to be emitted.
    attribution: Step,
    staging: Staging,
    lowered: LoweredGraph,
}

pub fn lower(gpu: &Gpu, graph: &Graph, options: &BackendOptions) -> Lowered<LoweredGraph> {
    let values = graph.value_count();
    let resident = options.shared.get::<Resident>();
    let fault = Storage::Variable(size_of::<u32>());
    let mut lowering = Lowering {
        gpu,
        tuning: gpu.tuning,
        graph,
        budget: &options.budget,
        resident: &resident,
        half: options.allow_f16 && gpu.has(wgpu::Features::SHADER_F16),
        readers: vec![Vec::new(); values],
        is_output: vec![false; values],
        operands: vec![None; values],
        fused: vec![false; graph.nodes().len()],
        attribution: Step::default(),
        staging: Staging::default(),
        lowered: LoweredGraph { storages: vec![fault], ..LoweredGraph::default() },
    };
    for node in graph.nodes() {
        node.inputs.iter().for_each(|input| lowering.readers[input.index()].push(node.index()));
    }
    graph.results().for_each(|output| lowering.is_output[output.index()] = true);
    for input in graph.inputs() {
        let operand = lowering.variable(lowering.layout(graph.info(input.value)))?;
        lowering.operands[input.value.index()] = Some(operand);
        lowering.lowered.inputs.push(operand);
    }
    for node in graph.nodes() {
        if !lowering.fused[node.index()] {
            lowering.attribute(node);
            lowering.layer(node)?;
        }
    }
    lowering.lowered.outputs = graph.results().map(|output| lowering.operand(output)).collect();
    Ok(lowering.lowered)
}

impl Lowering<'_> {
    fn layer(&mut self, node: NodeView<'_>) -> Lowered {
        match node.layer() {
            _ if elementwise::is_elementwise(node) => self.elementwise(node),
            Layer::DepthwiseConvolution2d(layer) if depthwise::suits(node) => self.depthwise(node, layer),
            _ if Filter::of(node).is_some() => self.convolution(node),
            Layer::BatchMatMul(layer) => self.batched_gemm(node, layer),
            Layer::Pooling2d(_) | Layer::Pooling3d(_) => self.pooling(node),
            Layer::Resize(layer) => self.resize(node, layer),
            Layer::Reduce(layer) => self.reduce(node, layer),
            Layer::ArgMinMax(layer) => self.arg_min_max(node, layer),
            Layer::Softmax(layer) => self.softmax(node, layer.axis, layer.beta, false),
            Layer::LogSoftmax(layer) => self.softmax(node, layer.axis, layer.beta, true),
            Layer::L2Normalization(_) | Layer::InstanceNormalization(_) => self.normalization(node),
            Layer::Normalization(layer) => self.local_response(node, layer),
            Layer::Concat(_) | Layer::Stack(_) => self.join(node),
            Layer::Gather(_) | Layer::GatherNd(_) => self.gather(node),
            Layer::Pad(layer) => self.pad(node, layer),
            _ => self.rearrangement(node),
        }
    }

    fn layout(&self, info: &TensorInfo) -> Layout {
        Layout::of(info, self.half)
    }

    /// A value that has been computed, or a constant.
    fn operand(&mut self, value: ValueId) -> Operand {
        if let Some(operand) = self.operands[value.index()] {
            return operand;
        }
        let tensor = self.graph.constant_value(value).expect("layers follow their operands");
        let (resident, layout) = (self.resident, self.layout(tensor.info()));
        let Ok(weights) = resident.weights(tensor, Packing::Plain, || Ok::<_, Infallible>(self.upload(tensor)));
        let operand = self.place(weights, layout);
        *self.operands[value.index()].insert(operand)
    }

    /// A small constant that only this program has.
    fn constant(&mut self, tensor: &Tensor) -> Operand {
        let weights = self.upload(tensor);
        self.place(weights.into(), self.layout(tensor.info()))
    }

    fn upload(&mut self, tensor: &Tensor) -> Weights {
        let bytes = self.staging.packed(Layout::of(tensor.info(), self.half), tensor);
        Weights { buffer: self.gpu.upload(bytes, BufferUsages::STORAGE), sums: Vec::new() }
    }

    fn place(&mut self, weights: Arc<Weights>, layout: Layout) -> Operand {
        Operand { storage: self.add(Storage::Constant(weights)), first_vec4: 0, layout }
    }

    /// Binds a table that only this shader reads, as an array of some type.
    fn table(&mut self, shader: &mut Shader, name: &str, entry: &str, bytes: &[u8]) -> Lowered {
        let table = self.upload_table(name, bytes)?;
        self.bind_table(shader, name, entry, table.into());
        Ok(())
    }

    fn upload_table(&self, name: &str, bytes: &[u8]) -> Lowered<Weights> {
        self.gpu.check_size(name, bytes.len()).map_err(BackendError::new)?;
        Ok(Weights { buffer: self.gpu.upload(bytes, BufferUsages::STORAGE), sums: Vec::new() })
    }

    fn bind_table(&mut self, shader: &mut Shader, name: &str, entry: &str, table: Arc<Weights>) {
        let bytes = table.buffer.size() as usize;
        shader.bind(name, format_args!("array<{entry}>"), self.add(Storage::Constant(table)), false, bytes);
    }

    fn variable(&mut self, layout: Layout) -> Lowered<Operand> {
        self.gpu.check_size("a tensor between two kernels", layout.bytes()).map_err(BackendError::new)?;
        Ok(Operand { storage: self.add(Storage::Variable(layout.bytes())), first_vec4: 0, layout })
    }

    fn add(&mut self, storage: Storage) -> StorageId {
        self.lowered.storages.push(storage);
        self.lowered.storages.len() - 1
    }

    fn attribute(&mut self, node: NodeView<'_>) {
        self.attribution.operator = self.attribution.operator.or(node.operator());
        self.attribution.layers.push(node.layer().kind());
        self.attribution.multiply_adds += node.multiply_adds();
    }

    fn emit(&mut self, shader: Shader) {
        let widest = self.gpu.limits.max_compute_workgroups_per_dimension as usize;
        self.lowered.dispatches.push(shader.into_dispatch(std::mem::take(&mut self.attribution), widest, self.half));
    }

    /// Emits a kernel that only prepares another's operand, and so has no layers in a profile.
    fn aside<T>(&mut self, prepare: impl FnOnce(&mut Self) -> T) -> T {
        let attribution = std::mem::take(&mut self.attribution);
        let prepared = prepare(self);
        self.attribution = attribution;
        prepared
    }
}
