//! An open device, and the way from wgpu's errors to error values.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use ulna_core::BackendError;
use wgpu::{BufferUsages, ErrorFilter, Features};

use crate::Adapter;
use crate::tuning::{MOST_THREADS, Tuning};

/// Keeps the position of every element of a buffer within 32 bits.
const MOST_BUFFER_BYTES: u64 = 1 << 30;

/// A convolution binds its input, its weights, its bias and its result.
const LEAST_BINDINGS: u32 = 4;

#[derive(Clone, Debug)]
pub struct Gpu {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub adapter: Adapter,
    pub limits: wgpu::Limits,
    pub tuning: Tuning,
    /// Why the device was lost. An application's device does not tell, since its one callback is the application's.
    loss: Arc<OnceLock<String>>,
}

impl Gpu {
    pub fn open(adapter: &wgpu::Adapter) -> Result<Self, String> {
        Self::open_within(adapter, adapter.limits())
    }

    pub fn open_within(adapter: &wgpu::Adapter, limits: wgpu::Limits) -> Result<Self, String> {
        let useful = Features::SHADER_F16 | Features::TIMESTAMP_QUERY | Features::PIPELINE_CACHE;
        let descriptor = wgpu::DeviceDescriptor {
            label: Some("ulna"),
            required_features: adapter.features() & useful,
            required_limits: limits,
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        };
        let (device, queue) = pollster::block_on(adapter.request_device(&descriptor))
            .map_err(|error| format!("{} does not open: {error}", adapter.get_info().name))?;
        let gpu = Self::new(device, queue)?;
        let loss = Arc::clone(&gpu.loss);
        gpu.device.set_device_lost_callback(move |reason, message| {
            loss.get_or_init(|| if message.is_empty() { format!("{reason:?}") } else { message });
        });
        Ok(gpu)
    }

    pub fn new(device: wgpu::Device, queue: wgpu::Queue) -> Result<Self, String> {
        let adapter = Adapter::of(&device.adapter_info());
        let limits = device.limits();
        let needs = [
            ("storage buffers in a shader", limits.max_storage_buffers_per_shader_stage, LEAST_BINDINGS),
            ("threads in a workgroup", limits.max_compute_invocations_per_workgroup, MOST_THREADS as u32),
            ("threads across a workgroup", limits.max_compute_workgroup_size_x, MOST_THREADS as u32),
            ("threads down a workgroup", limits.max_compute_workgroup_size_y, MOST_THREADS as u32),
        ];
        if let Some((what, offered, needed)) = needs.into_iter().find(|(_, offered, needed)| offered < needed) {
            return Err(format!("{adapter} allows {offered} {what}, and the kernels need {needed}"));
        }
        Ok(Self { tuning: Tuning::of(adapter.kind), device, queue, adapter, limits, loss: Arc::default() })
    }

    pub fn has(&self, feature: Features) -> bool {
        self.device.features().contains(feature)
    }

    /// How many storage buffers one kernel may use. More than WebGPU's default would gain little.
    pub fn bindings(&self) -> usize {
        self.limits.max_storage_buffers_per_shader_stage.min(8) as usize
    }

    /// Whether a kernel can bind a buffer; if not, the reason.
    pub fn check_size(&self, what: impl std::fmt::Display, bytes: usize) -> Result<(), String> {
        let limit = self.limits.max_storage_buffer_binding_size.min(self.limits.max_buffer_size).min(MOST_BUFFER_BYTES);
        if bytes as u64 > limit {
            return Err(format!("{what} would take {bytes} bytes on the device, whose limit for a binding is {limit}"));
        }
        Ok(())
    }

    pub fn buffer(&self, bytes: usize, usage: BufferUsages) -> wgpu::Buffer {
        let size = bytes as u64;
        self.device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false })
    }

    /// A buffer that holds some bytes from the next submission on.
    pub fn upload(&self, bytes: &[u8], usage: BufferUsages) -> wgpu::Buffer {
        let buffer = self.buffer(bytes.len(), usage | BufferUsages::COPY_DST);
        self.queue.write_buffer(&buffer, 0, bytes);
        buffer
    }

    pub fn check_not_lost(&self) -> Result<(), BackendError> {
        self.loss.get().map_or(Ok(()), |reason| Err(lost(reason)))
    }

    /// Does something on this thread, and returns the errors that wgpu would otherwise turn into panics.
    pub fn guarded<T>(&self, work: impl FnOnce() -> Result<T, BackendError>) -> Result<T, BackendError> {
        self.check_not_lost()?;
        let filters = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory];
        let scopes = filters.map(|filter| self.device.push_error_scope(filter));
        let outcome = work();
        // A lack of memory comes first: it makes a buffer invalid, and each use of that buffer a further error.
        let errors: Vec<_> = scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).collect();
        self.check_not_lost()?;
        match errors.first() {
            None => outcome,
            Some(wgpu::Error::OutOfMemory { .. }) => Err(BackendError::new("the GPU is out of memory")),
            // A lost device shows only in that its buffers are invalid, and that its queue takes nothing.
            Some(_) if self.queue.submit([]).is_none() => Err(lost("it takes no more work")),
            Some(error) => {
                let words: Vec<_> = error.to_string().split_whitespace().map(String::from).collect();
                Err(BackendError::new(format!("the GPU refuses the work: {}", words.join(" "))))
            }
        }
    }

    /// Submits commands, waits for them, and reads a buffer that they have filled.
    pub fn read<T>(
        &self,
        buffer: &wgpu::Buffer,
        commands: wgpu::CommandEncoder,
        reader: impl FnOnce(&[u8]) -> T,
    ) -> Result<T, BackendError> {
        let submission = self.queue.submit([commands.finish()]).ok_or_else(|| lost("it takes no more work"))?;
        let (sender, receiver) = std::sync::mpsc::channel();
        buffer.map_async(wgpu::MapMode::Read, .., move |outcome| drop(sender.send(outcome)));
        let wait = wgpu::PollType::Wait { submission_index: Some(submission), timeout: None };
        // `poll` panics if the device is lost while it waits.
        let polled = catch_unwind(AssertUnwindSafe(|| self.device.poll(wait)));
        polled.map_err(|_| lost("it failed during a run"))?.map_err(lost)?;
        receiver.recv().map_err(lost)?.map_err(lost)?;
        let value = buffer.get_mapped_range(..).map(|bytes| reader(&bytes)).map_err(lost);
        buffer.unmap();
        value
    }
}

fn lost(reason: impl std::fmt::Display) -> BackendError {
    BackendError::new(format!("the GPU was lost: {reason}"))
}
