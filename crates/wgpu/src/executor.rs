//! One session's buffers, and a run over them.

use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use ulna_core::{BackendError, Executor, Inputs, Step, Tensor};
use wgpu::BufferUsages;

use crate::layout::Staging;
use crate::lowered::{FAULT, Operand, Storage, StorageId};
use crate::program::GpuProgram;

/// Some drivers fail on longer command buffers.
const DISPATCHES_PER_SUBMISSION: usize = 256;

/// The read-back starts with the fault, and each output in it starts at a multiple of this.
const READ_BACK_ALIGNMENT: usize = 16;

pub struct GpuExecutor {
    program: Arc<GpuProgram>,
    buffers: Vec<wgpu::Buffer>,
    bind_groups: Vec<wgpu::BindGroup>,
    staging: Staging,
    read_back: wgpu::Buffer,
    output_ranges: Vec<Range<usize>>,
}

impl GpuExecutor {
    pub fn new(program: Arc<GpuProgram>) -> Self {
        let (gpu, mut end) = (&program.gpu, READ_BACK_ALIGNMENT);
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        let range = |output: &Operand| {
            let range = end..end + output.layout.bytes();
            end = range.end.next_multiple_of(READ_BACK_ALIGNMENT);
            range
        };
        let mut executor = Self {
            buffers: program.pool.sizes.iter().map(|&bytes| gpu.buffer(bytes, usage)).collect(),
            bind_groups: Vec::new(),
            staging: Staging::default(),
            output_ranges: program.lowered.outputs.iter().map(range).collect(),
            read_back: gpu.buffer(end, BufferUsages::MAP_READ | BufferUsages::COPY_DST),
            program,
        };
        executor.bind_groups = (0..executor.program.kernels.len()).map(|kernel| executor.bind_group(kernel)).collect();
        executor
    }

    fn buffer(&self, storage: StorageId) -> &wgpu::Buffer {
        match &self.program.lowered.storages[storage] {
            Storage::Constant(weights) => &weights.buffer,
            Storage::Variable(_) => {
                &self.buffers[self.program.pool.buffers[storage].expect("every variable is placed")]
            }
        }
    }

    fn bind_group(&self, kernel: usize) -> wgpu::BindGroup {
        let dispatch = &self.program.lowered.dispatches[kernel];
        let (pipeline, offset) = &self.program.kernels[kernel];
        let size = NonZeroU64::new(size_of_val(&*dispatch.numbers).next_multiple_of(16) as u64);
        let numbers = wgpu::BufferBinding { buffer: &self.program.numbers, offset: *offset, size };
        let storages = dispatch.bindings.iter().map(|binding| self.buffer(binding.storage).as_entire_buffer_binding());
        let entry =
            |(binding, buffer)| wgpu::BindGroupEntry { binding, resource: wgpu::BindingResource::Buffer(buffer) };
        let entries: Vec<_> = (0..).zip([numbers].into_iter().chain(storages)).map(entry).collect();
        let layout = &pipeline.get_bind_group_layout(0);
        self.program.gpu.device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries })
    }

    fn encoder(&self) -> wgpu::CommandEncoder {
        self.program.gpu.device.create_command_encoder(&Default::default())
    }

    fn batches(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let count = self.bind_groups.len();
        (0..count)
            .step_by(DISPATCHES_PER_SUBMISSION)
            .map(move |first| first..count.min(first + DISPATCHES_PER_SUBMISSION))
    }

    fn upload(&mut self, inputs: Inputs<'_>) {
        let mut staging = std::mem::take(&mut self.staging);
        let queue = &self.program.gpu.queue;
        for (operand, tensor) in self.program.lowered.inputs.iter().zip(inputs.iter()) {
            queue.write_buffer(self.buffer(operand.storage), 0, staging.packed(operand.layout, tensor));
        }
        if !self.program.lowered.faults.is_empty() {
            queue.write_buffer(self.buffer(FAULT), 0, &[0; 4]);
        }
        self.staging = staging;
    }

    fn record(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        kernels: Range<usize>,
        timestamp_writes: Option<wgpu::ComputePassTimestampWrites<'_>>,
    ) {
        let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
        for kernel in kernels {
            let [across, down] = self.program.lowered.dispatches[kernel].groups;
            pass.set_pipeline(&self.program.kernels[kernel].0);
            pass.set_bind_group(0, &self.bind_groups[kernel], &[]);
            pass.dispatch_workgroups(across, down, 1);
        }
    }

    /// Submits the last commands of a run, and waits for its outputs.
    fn download(&self, mut encoder: wgpu::CommandEncoder, outputs: &mut [Tensor]) -> Result<(), BackendError> {
        let (gpu, lowered) = (&self.program.gpu, &self.program.lowered);
        if !lowered.faults.is_empty() {
            encoder.copy_buffer_to_buffer(self.buffer(FAULT), 0, &self.read_back, 0, 4);
        }
        for (output, range) in lowered.outputs.iter().zip(&self.output_ranges) {
            let source = self.buffer(output.storage);
            let start = output.first_vec4 * output.layout.vec4_bytes();
            encoder.copy_buffer_to_buffer(
                source,
                start as u64,
                &self.read_back,
                range.start as u64,
                range.len() as u64,
            );
        }
        gpu.read(&self.read_back, encoder, |bytes| {
            let fault = bytemuck::pod_read_unaligned::<u32>(&bytes[..4]) as usize;
            if let Some(message) = fault.checked_sub(1).and_then(|fault| lowered.faults.get(fault)) {
                return Err(BackendError::new(message));
            }
            for ((output, range), tensor) in lowered.outputs.iter().zip(&self.output_ranges).zip(outputs) {
                output.layout.unpack(&bytes[range.clone()], tensor);
            }
            Ok(())
        })?
    }

    /// Runs some kernels in a pass each, and gives their times on the device's clock.
    fn time(&self, kernels: Range<usize>) -> Result<Vec<Duration>, BackendError> {
        let (gpu, count) = (&self.program.gpu, 2 * kernels.len() as u32);
        let descriptor = wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count };
        let query_set = &gpu.device.create_query_set(&descriptor);
        let mut encoder = self.encoder();
        for (query, kernel) in (0..).step_by(2).zip(kernels) {
            let writes = wgpu::ComputePassTimestampWrites {
                query_set,
                beginning_of_pass_write_index: Some(query),
                end_of_pass_write_index: Some(query + 1),
            };
            self.record(&mut encoder, kernel..kernel + 1, Some(writes));
        }
        let bytes = (count * wgpu::QUERY_SIZE) as usize;
        let resolved = gpu.buffer(bytes, BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC);
        let readable = gpu.buffer(bytes, BufferUsages::MAP_READ | BufferUsages::COPY_DST);
        encoder.resolve_query_set(query_set, 0..count, &resolved, 0);
        encoder.copy_buffer_to_buffer(&resolved, 0, &readable, 0, None);
        let period = f64::from(gpu.queue.get_timestamp_period());
        let time = |&[start, end]: &[u64; 2]| Duration::from_nanos((end.saturating_sub(start) as f64 * period) as u64);
        gpu.read(&readable, encoder, |bytes| bytemuck::cast_slice(bytes).iter().map(time).collect())
    }
}

impl Executor for GpuExecutor {
    fn run(&mut self, inputs: Inputs<'_>, outputs: &mut [Tensor]) -> Result<(), BackendError> {
        let gpu = Arc::clone(&self.program.gpu);
        gpu.guarded(|| {
            self.upload(inputs);
            let mut encoder = self.encoder();
            for batch in self.batches() {
                if batch.start > 0 {
                    gpu.queue.submit([std::mem::replace(&mut encoder, self.encoder()).finish()]);
                }
                self.record(&mut encoder, batch, None);
            }
            self.download(encoder, outputs)
        })
    }

    fn profile(&mut self, inputs: Inputs<'_>, outputs: &mut [Tensor]) -> Result<Vec<Step>, BackendError> {
        let gpu = Arc::clone(&self.program.gpu);
        if !gpu.has(wgpu::Features::TIMESTAMP_QUERY) {
            return self.run(inputs, outputs).map(|()| Vec::new());
        }
        gpu.guarded(|| {
            self.upload(inputs);
            let mut steps: Vec<_> =
                self.program.lowered.dispatches.iter().map(|dispatch| dispatch.step.clone()).collect();
            for batch in self.batches() {
                steps[batch.clone()].iter_mut().zip(self.time(batch)?).for_each(|(step, time)| step.time = time);
            }
            self.download(self.encoder(), outputs).map(|()| steps)
        })
    }
}
