//! Gives bound KV caches room to grow, so that a token writes its own rows and copies no others.
//!
//! ```text
//! past [1,3,T,64] ─ Concat ─ present [1,3,T+1,64] ─ Attention
//!
//! past ─ UpdateCache ─ buffer [1,3,capacity,64] ─ Slice(0..T+1) ─ Attention
//! ```
//!
//! The input's tensor then is the buffer. The [frame](crate::run::cache) makes it large enough before a run, and the
//! runtime does the update in place.

#![warn(clippy::disallowed_methods)]

use std::collections::HashMap;

use ulna_core::dynamic::{dimensions_mut, dimensions_of};
use ulna_core::layers::{Cast, Slice, UpdateCache};
use ulna_core::{DataType, Dim, Dims, Error, Graph, Layer, NodeView, Size, TensorInfo, ValueId};

use super::BoundOutput;

/// A bound input that grows in place.
#[derive(Clone)]
pub struct KvCache {
    pub input: usize,
    /// The position of the layer that updates it.
    pub layer: usize,
    pub axis: usize,
    /// The sizes of that axis before and after a run, without the room.
    pub past: Size,
    pub length: Size,
    /// Its tensor in a run. Along the axis it has a dimension of its own, the capacity.
    pub buffer: Dims,
}

impl KvCache {
    /// The capacity for a length that has outgrown the old one. Pages that are never written cost no memory.
    pub fn capacity_for(&self, length: usize) -> usize {
        if self.past == self.length { length } else { length + length / 4 + 16 }
    }
}

/// The graph with a buffer for each bound input that only grows or is updated, if it has any. With `in_f16`, the
/// buffers of `f32` caches are `f16`.
pub fn add_room(old: &Graph, bindings: &[BoundOutput], in_f16: bool) -> Result<Option<(Graph, Vec<KvCache>)>, Error> {
    let uses = old.use_counts();
    let updates: HashMap<_, _> = bindings.iter().filter_map(|&binding| find_update(old, &uses, binding)).collect();
    if updates.is_empty() {
        return Ok(None);
    }
    let mut copy =
        GraphCopy { old, new: Graph::new(), values: HashMap::new(), caches: Vec::new(), buffers: HashMap::new() };
    *dimensions_mut(&mut copy.new) = dimensions_of(old).clone();
    for (position, input) in old.inputs().iter().enumerate() {
        let mut info = old.info(input.value).clone();
        if in_f16 && info.data_type() == DataType::F32 && updates.values().any(|update| update.input == position) {
            info = TensorInfo::sized(info.dims(), DataType::F16)?;
        }
        copy.values.insert(input.value, copy.new.input(&input.name, info));
    }
    for state in old.states() {
        copy.values.insert(state.before, copy.new.state(&state.name, state.initial.clone())?);
    }
    for node in old.nodes() {
        match updates.get(&node.index()) {
            Some(&update) => copy.add_update(node, update)?,
            None => copy.add_layer(node)?,
        }
    }
    for output in old.outputs() {
        let value = copy.value(output.value);
        copy.new.output(&output.name, value)?;
    }
    for state in old.states() {
        let [before, after] = [state.before, state.after].map(|value| copy.value(value));
        copy.new.update_state(before, after)?;
    }
    Ok(Some((copy.new, copy.caches)))
}

#[derive(Clone, Copy)]
struct CacheUpdate {
    input: usize,
    axis: usize,
}

/// The position of the layer that makes a bound output by writing rows into its input, which nothing else reads.
fn find_update(graph: &Graph, uses: &[usize], binding: BoundOutput) -> Option<(usize, CacheUpdate)> {
    let (past, present) = (graph.inputs()[binding.input].value, graph.outputs()[binding.output].value);
    let node = graph.producer(present)?;
    let axis = match node.layer() {
        Layer::Concat(layer) if layer.origins.is_none() && node.inputs.len() == 2 => layer.axis,
        Layer::UpdateCache(layer) => layer.axis,
        _ => return None,
    };
    let axis = node.input(0).dims().axis(axis)?;
    let is_private = uses[past.index()] == 1 && graph.results().filter(|&result| result == present).count() == 1;
    let rescales = node.input(1).encoding() != node.output(0).encoding();
    let keeps_length = node.input(0).dims() == node.output(0).dims();
    let may_be_bound = keeps_length || node.input(0).dims()[axis].is_dynamic();
    let is_in_place = node.inputs[0] == past && is_private && !rescales && may_be_bound;
    is_in_place.then_some((node.index(), CacheUpdate { input: binding.input, axis }))
}

/// The new graph in the making.
struct GraphCopy<'a> {
    old: &'a Graph,
    new: Graph,
    /// The new value for each old one. That of an updated cache is its buffer.
    values: HashMap<ValueId, ValueId>,
    caches: Vec<KvCache>,
    /// By the old value of each updated cache, its position in `caches`.
    buffers: HashMap<ValueId, usize>,
}

impl GraphCopy<'_> {
    fn value(&mut self, old: ValueId) -> ValueId {
        *self.values.entry(old).or_insert_with(|| {
            self.new.constant(self.old.constant_value(old).expect("all other values have been copied").clone())
        })
    }

    fn add_update(&mut self, node: NodeView<'_>, CacheUpdate { input, axis }: CacheUpdate) -> Result<(), Error> {
        let mut operands = self.operands(node)?;
        let stored = self.new.info(operands[0]).data_type();
        operands[1] = self.cast(node, operands[1], stored)?;
        let capacity = self.new.dimension("capacity", 1);
        let buffer = self.new.add_node_like(&node, UpdateCache::sized(axis as i32, capacity), &operands, &[])?[0];
        self.values.insert(node.outputs[0], buffer);
        self.buffers.insert(node.outputs[0], self.caches.len());
        self.caches.push(KvCache {
            input,
            layer: self.new.nodes().len() - 1,
            axis,
            past: node.input(0).dims()[axis],
            length: node.output(0).dims()[axis],
            buffer: self.new.info(buffer).dims(),
        });
        Ok(())
    }

    fn add_layer(&mut self, node: NodeView<'_>) -> Result<(), Error> {
        let results = match node.layer() {
            Layer::Slice(slice) if self.lies_within_cache(node, slice)? => {
                vec![self.read(node, node.inputs[0], slice.clone())?]
            }
            layer => {
                let operands = self.operands(node)?;
                self.new.add_node_like(&node, layer.clone(), &operands, &node.encodings())?
            }
        };
        self.values.extend(node.outputs.iter().copied().zip(results));
        Ok(())
    }

    /// Whether a slice is of an updated cache, and is proved to stay out of its room.
    fn lies_within_cache(&mut self, node: NodeView<'_>, slice: &Slice) -> Result<bool, Error> {
        let Some(&cache) = self.buffers.get(&node.inputs[0]) else { return Ok(false) };
        let KvCache { axis, length, .. } = self.caches[cache];
        let reach = (Dim::from(slice.begin[axis]) + slice.size[axis]).max(length);
        Ok(self.new.size(reach)? == length && node.input(0).encoding() == node.output(0).encoding())
    }

    /// The operands of a layer, with the filled part of each buffer.
    fn operands(&mut self, node: NodeView<'_>) -> Result<Vec<ValueId>, Error> {
        let mut operands = Vec::new();
        for &input in &node.inputs {
            operands.push(if self.buffers.contains_key(&input) {
                let filled = self.old.info(input).dims().to_vec();
                self.read(node, input, Slice::sized(vec![0.into(); filled.len()], filled))?
            } else {
                self.value(input)
            });
        }
        Ok(operands)
    }

    /// A slice of an updated cache, in the type that the model has for it.
    fn read(&mut self, reader: NodeView<'_>, cache: ValueId, slice: Slice) -> Result<ValueId, Error> {
        let stored = self.new.add_node_like(&reader, slice, &[self.values[&cache]], &[])?[0];
        self.cast(reader, stored, self.old.info(cache).data_type())
    }

    fn cast(&mut self, like: NodeView<'_>, value: ValueId, to: DataType) -> Result<ValueId, Error> {
        if self.new.info(value).data_type() == to {
            return Ok(value);
        }
        Ok(self.new.add_node_like(&like, Cast::new(), &[value], &[to.into()])?[0])
    }
}
