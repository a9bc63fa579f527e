//! A lowered graph with its pipelines built.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::thread;

use ulna_core::{BackendError, BackendOptions, BufferPlan, Executor, Graph, Program};
use wgpu::{BufferBindingType, BufferUsages};

use crate::cache::Cache;
use crate::device::Gpu;
use crate::executor::GpuExecutor;
use crate::lower::lower;
use crate::lowered::{Dispatch, LoweredGraph};
use crate::resident::Resident;

pub struct GpuProgram {
    pub gpu: Arc<Gpu>,
    pub lowered: LoweredGraph,
    pub pool: BufferPlan,
    /// For each dispatch: its pipeline, and where its numbers start.
    pub kernels: Vec<(Arc<wgpu::ComputePipeline>, u64)>,
    pub numbers: wgpu::Buffer,
}

impl GpuProgram {
    pub fn new(
        gpu: &Arc<Gpu>,
        graph: &Graph,
        options: &BackendOptions,
        cache_folder: Option<&Path>,
    ) -> Result<Self, BackendError> {
        gpu.guarded(|| {
            let resident = options.shared.get::<Resident>();
            resident.forget_unused();
            let mut lowered = lower(gpu, graph, options)?;
            let pool = lowered.pool();
            options.budget.hold(pool.sizes.iter().sum::<usize>() as u64, "the tensors on the GPU")?;
            let alignment = (gpu.limits.min_uniform_buffer_offset_alignment as usize / 4).max(4);
            let (mut numbers, mut offsets) = (Vec::new(), Vec::new());
            for dispatch in &lowered.dispatches {
                offsets.push(4 * numbers.len() as u64);
                numbers.extend(&dispatch.numbers);
                numbers.resize(numbers.len().next_multiple_of(alignment), 0u32);
            }
            let numbers = gpu.upload(bytemuck::cast_slice(&numbers), BufferUsages::UNIFORM);
            // The weights travel while the shaders compile.
            gpu.queue.submit([]);

            let cache = cache_folder.and_then(|folder| Cache::open(gpu, folder));
            let pipelines =
                pipelines(gpu, &resident, &lowered.dispatches, cache.as_ref().map(|cache| &cache.pipelines))?;
            cache.inspect(Cache::save);
            lowered.dispatches.iter_mut().for_each(|dispatch| dispatch.source = String::new());
            let kernels = pipelines.into_iter().zip(offsets).collect();
            Ok(Self { gpu: Arc::clone(gpu), pool, lowered, kernels, numbers })
        })
    }
}

impl Program for GpuProgram {
    fn executor(self: Arc<Self>) -> Result<Box<dyn Executor>, BackendError> {
        Ok(Box::new(self.gpu.guarded(|| Ok(GpuExecutor::new(Arc::clone(&self))))?))
    }

    fn arena_bytes(&self) -> Option<usize> {
        Some(self.pool.sizes.iter().sum())
    }
}

/// The pipeline of each dispatch. Equal sources are compiled once, and different ones on all cores.
fn pipelines<'a>(
    gpu: &Gpu,
    resident: &Resident,
    dispatches: &'a [Dispatch],
    cache: Option<&wgpu::PipelineCache>,
) -> Result<Vec<Arc<wgpu::ComputePipeline>>, BackendError> {
    let distinct: HashMap<_, _> = dispatches.iter().map(|dispatch| (&dispatch.source, dispatch)).collect();
    let mut ready: HashMap<_, _> =
        distinct.keys().filter_map(|&source| Some((source, resident.pipeline(source)?))).collect();
    let distinct: Vec<_> = distinct.into_values().filter(|dispatch| !ready.contains_key(&dispatch.source)).collect();
    let _span = tracing::debug_span!("pipelines", count = distinct.len()).entered();
    let share = distinct.len().div_ceil(thread::available_parallelism().map_or(1, usize::from)).max(1);
    let build = |share: &[&'a Dispatch]| {
        gpu.guarded(|| {
            Ok(share.iter().map(|&dispatch| (&dispatch.source, pipeline(gpu, dispatch, cache))).collect::<Vec<_>>())
        })
    };
    let built = thread::scope(|scope| {
        let start = |share| (share, thread::Builder::new().spawn_scoped(scope, move || build(share)));
        let workers: Vec<_> = distinct.chunks(share).map(start).collect();
        let outcomes = workers.into_iter().map(|(share, worker)| match worker {
            Ok(worker) => worker.join().unwrap_or_else(|_| Err(BackendError::new("the shader compiler panicked"))),
            Err(_) => build(share),
        });
        // Every worker is joined before an error is returned, or the scope would pass a panic on.
        outcomes.collect::<Vec<_>>().into_iter().collect::<Result<Vec<_>, _>>()
    })?;
    for (source, pipeline) in built.into_iter().flatten() {
        resident.keep_pipeline(source, ready.entry(source).or_insert(Arc::new(pipeline)));
    }
    Ok(dispatches.iter().map(|dispatch| Arc::clone(&ready[&dispatch.source])).collect())
}

fn pipeline(gpu: &Gpu, dispatch: &Dispatch, cache: Option<&wgpu::PipelineCache>) -> wgpu::ComputePipeline {
    let label = Some(&*dispatch.step.kernel);
    let storage = dispatch.bindings.iter().map(|binding| BufferBindingType::Storage { read_only: !binding.writes });
    let entry = |(binding, ty)| wgpu::BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None },
        count: None,
    };
    let entries: Vec<_> = (0..).zip([BufferBindingType::Uniform].into_iter().chain(storage)).map(entry).collect();
    let bindings = gpu.device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries: &entries });
    let layout = wgpu::PipelineLayoutDescriptor { label, bind_group_layouts: &[Some(&bindings)], immediate_size: 0 };
    let source = wgpu::ShaderSource::Wgsl(dispatch.source.as_str().into());
    gpu.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label,
        layout: Some(&gpu.device.create_pipeline_layout(&layout)),
        module: &gpu.device.create_shader_module(wgpu::ShaderModuleDescriptor { label, source }),
        entry_point: Some("main"),
        // Every kernel writes its workgroup memory before it reads it.
        compilation_options: wgpu::PipelineCompilationOptions {
            constants: &[],
            zero_initialize_workgroup_memory: false,
        },
        cache,
    })
}
