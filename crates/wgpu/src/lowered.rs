//! The lowered graph: a partition as a list of kernels over buffers.

use std::collections::BTreeSet;
use std::sync::Arc;

use ulna_core::Step;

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

/// The buffers of a session, and which of them holds each variable storage.
///
/// wgpu tracks whole buffers, and refuses a dispatch that reads and writes the same one. So tensors take turns in
/// whole buffers, and not in ranges of a single arena.
pub struct Pool {
    pub sizes: Vec<usize>,
    pub places: Vec<Option<usize>>,
}

impl LoweredGraph {
    pub fn pool(&self) -> Pool {
        let mut last_use = vec![0; self.storages.len()];
        for (time, dispatch) in self.dispatches.iter().enumerate() {
            dispatch.bindings.iter().for_each(|binding| last_use[binding.storage] = time);
        }
        for storage in self.outputs.iter().map(|output| output.storage).chain([FAULT]) {
            last_use[storage] = usize::MAX;
        }

        let mut pool = Pool { sizes: Vec::new(), places: vec![None; self.storages.len()] };
        let mut free = BTreeSet::new();
        for storage in self.inputs.iter().map(|input| input.storage).chain([FAULT]) {
            pool.place(storage, &self.storages[storage], &mut free);
        }
        for (time, dispatch) in self.dispatches.iter().enumerate() {
            let storages = || dispatch.bindings.iter().map(|binding| binding.storage);
            storages().for_each(|storage| pool.place(storage, &self.storages[storage], &mut free));
            let done = storages().filter(|&storage| last_use[storage] == time);
            free.extend(done.filter_map(|storage| pool.places[storage]).map(|place| (pool.sizes[place], place)));
        }
        pool
    }
}

impl Pool {
    /// Takes the smallest free buffer that is large enough, or else grows the largest.
    fn place(&mut self, id: StorageId, storage: &Storage, free: &mut BTreeSet<(usize, usize)>) {
        let (&Storage::Variable(bytes), None) = (storage, self.places[id]) else { return };
        let chosen = free.range((bytes, 0)..).next().or(free.last()).copied();
        let place = chosen.and_then(|entry| free.take(&entry)).map_or(self.sizes.len(), |(_, place)| place);
        self.sizes.resize(self.sizes.len().max(place + 1), 0);
        self.sizes[place] = self.sizes[place].max(bytes);
        self.places[id] = Some(place);
    }
}
