//! The lowered graph: a partition as a list of kernels over buffers.

use std::sync::Arc;

use ulna_core::{BufferPlan, Step};

use crate::layout::Layout;
use crate::resident::Weights;

/// A position in [`LoweredGraph::storages`].
pub type StorageId = usize;

/// Where the runs of a session note an index that is out of range.
pub const FAULT: StorageId = 0;

pub enum Storage {
    /// Shared by all sessions.
    Constant(Arc<Weights>),
    /// Bytes that each session has for itself.
    Variable(usize),
}

/// A tensor on the device. One that is a range of another's slices lies within that one.
#[derive(Clone, Copy, Debug)]
pub struct Operand {
    pub storage: StorageId,
    pub first_vec4: usize,
    pub layout: Layout,
}

#[derive(Clone, Copy)]
pub struct Binding {
    pub storage: StorageId,
    pub writes: bool,
}

pub struct Dispatch {
    pub source: String,
    /// The bits of the uniform numbers, at binding 0. Layers that differ only in these share a pipeline.
    pub numbers: Vec<u32>,
    /// The storage buffers, from binding 1 on.
    pub bindings: Vec<Binding>,
    pub groups: [u32; 2],
    pub step: Step,
}

#[derive(Default)]
pub struct LoweredGraph {
    pub storages: Vec<Storage>,
    pub dispatches: Vec<Dispatch>,
    pub inputs: Vec<Operand>,
    pub outputs: Vec<Operand>,
    /// The message for each number from 1 on that a kernel may write to [`FAULT`].
    pub faults: Vec<String>,
}

impl LoweredGraph {
    /// The buffers of a session, and which of them holds each variable storage.
    ///
    /// wgpu tracks whole buffers, and refuses a dispatch that reads and writes the same one. So tensors take turns in
    /// whole buffers, and not in ranges of a single arena.
    pub fn pool(&self) -> BufferPlan {
        let bytes = self.storages.iter().map(|storage| match storage {
            Storage::Constant(_) => None,
            Storage::Variable(bytes) => Some(*bytes),
        });
        // All inputs are uploaded before the first dispatch.
        let mut steps = vec![Vec::from_iter(self.inputs.iter().map(|input| input.storage).chain([FAULT]))];
        for dispatch in &self.dispatches {
            steps.push(dispatch.bindings.iter().map(|binding| binding.storage).collect());
        }
        let kept: Vec<_> = self.outputs.iter().map(|output| output.storage).chain([FAULT]).collect();
        BufferPlan::new(&bytes.collect::<Vec<_>>(), &steps, &kept)
    }
}
