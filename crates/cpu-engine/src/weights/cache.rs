//! One model's packed weights, for all its partitions, loop rounds and signatures.
//!
//! A model that is read again for other shapes brings new constants each time, so the cache forgets those whose graphs
//! and programs are gone.

use std::any::{Any, TypeId};
use std::hash::BuildHasher;
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;

use bytemuck::{Pod, cast_slice};
use foldhash::{HashMap, HashSet};
use ulna_core::layers::TreeAggregate;
use ulna_core::{Budget, DataType, Error, NodeView, QuantParams, Tensor, f16};

use super::blocks::{BlockEncoding, BlockMatrix};
use super::depthwise::{DepthwiseFilter, PackedTaps};
use super::identity::{BYTES_PER_ENTRY, ConstantId, Constants, buffer, fingerprint};
use super::matrix::{Matrix, Order, PackedMatrices};
use super::trees::{PackedTrees, TreeTables};
use super::view::Weights;
use super::winograd;
use crate::gemm::{PackedBlocks, Precision, RhsShape};
use crate::memory::{Allocator, Vector};
use crate::quantization::signed_params;
use crate::{Kernels, MAX_LANES};

/// How weights are packed. Nothing in it depends on the size of a layer's input.
#[derive(PartialEq, Eq, Hash)]
enum Packing {
    Gemm {
        precision: Precision,
        order: Order,
        groups: usize,
        shape: RhsShape,
    },
    Winograd {
        tile: usize,
    },
    Blocks {
        encoding: BlockEncoding,
        is_gated: bool,
        /// For each source. Without this, the flat list of constants could be divided among them in several ways.
        has_zero_points: Vec<bool>,
    },
    /// With the bits of the scales that are folded in; a float filter has none for the output.
    Depthwise {
        is_half: bool,
        window: [usize; 2],
        bias: Option<ConstantId>,
        input_zero_point: i32,
        input_scale: u32,
        output_scale: Option<u32>,
    },
    Trees {
        features: usize,
        targets: usize,
        depth: usize,
        aggregate: Discriminant<TreeAggregate>,
    },
}

#[derive(PartialEq, Eq, Hash)]
struct Key {
    /// Each constant, and whether it is read transposed.
    constants: Vec<(ConstantId, bool)>,
    instruction_set: &'static str,
    packing: Packing,
}

impl Key {
    fn ids(&self) -> impl Iterator<Item = ConstantId> {
        let bias = if let Packing::Depthwise { bias, .. } = self.packing { bias } else { None };
        self.constants.iter().map(|&(id, _)| id).chain(bias)
    }
}

/// All that the numbers of a GEMM's epilogue follow from.
#[derive(PartialEq, Eq, Hash)]
struct EpilogueKey {
    kind: TypeId,
    /// The address of the packed weights, which the cache keeps alive.
    weights: usize,
    bias: Option<ConstantId>,
    /// The zero point and the bits of the scale.
    input: (i32, u32),
    output_scale: u32,
}

#[derive(Default)]
pub struct WeightCache {
    allocator: Allocator,
    constants: Constants,
    matrices: HashMap<Key, Arc<PackedMatrices>>,
    taps: HashMap<Key, Arc<PackedTaps>>,
    blocks: HashMap<Key, Arc<PackedBlocks>>,
    trees: HashMap<Key, Arc<PackedTrees>>,
    fit_bf16: HashMap<ConstantId, bool>,
    fit_f16: HashMap<ConstantId, bool>,
    epilogues: HashMap<EpilogueKey, Box<dyn Any + Send>>,
    signed: HashMap<ConstantId, Tensor>,
    /// By their fingerprint or, if that is taken, by a hash of all their bytes.
    vectors: HashMap<u64, Vector<u8>>,
}

impl WeightCache {
    /// Says that up to about so many bytes will be packed next, and where to count them.
    pub fn expect(&mut self, bytes: usize, budget: &Budget) -> Result<(), Error> {
        self.allocator.expect(bytes, budget);
        // This goes through all entries, so it waits until about as much has been added as they take.
        if self.constants.added_bytes > self.constants.copies() * BYTES_PER_ENTRY / 2 {
            self.forget_unused();
        }
        self.allocator.count(0)
    }

    fn forget_unused(&mut self) {
        let blocks_before = self.packed() + self.vectors.len();
        let mut in_use = HashSet::default();
        in_use.extend(ids_in_use(&self.matrices));
        in_use.extend(ids_in_use(&self.taps));
        in_use.extend(ids_in_use(&self.blocks));
        in_use.extend(ids_in_use(&self.trees));
        in_use.extend(self.signed.iter().filter(|(_, copy)| buffer(copy).storage_users() > 1).map(|(&id, _)| id));
        let known = self.constants.forget_unused(in_use);

        let is_known = |key: &Key| key.ids().all(|id| known.contains(&id));
        self.matrices.retain(|key, _| is_known(key));
        self.taps.retain(|key, _| is_known(key));
        self.blocks.retain(|key, _| is_known(key));
        self.trees.retain(|key, _| is_known(key));
        self.fit_bf16.retain(|id, _| known.contains(id));
        self.fit_f16.retain(|id, _| known.contains(id));
        self.signed.retain(|id, _| known.contains(id));
        let weights: HashSet<_> = self.matrices.values().map(|packed| Arc::as_ptr(packed).addr()).collect();
        self.epilogues.retain(|key, _| weights.contains(&key.weights) && key.bias.is_none_or(|id| known.contains(&id)));
        self.vectors.retain(|_, vector| vector.is_shared());
        if self.packed() + self.vectors.len() < blocks_before {
            self.allocator.close_mapping();
        }
    }

    /// Those of some constants that are not packed in any form, and of equal ones only the first.
    pub fn unpacked<'a>(&mut self, mut tensors: Vec<&'a Tensor>) -> Vec<&'a Tensor> {
        let keys = self.matrices.keys().chain(self.taps.keys()).chain(self.blocks.keys());
        let mut seen: HashSet<_> = keys.flat_map(Key::ids).collect();
        tensors.retain(|tensor| seen.insert(self.constants.id(tensor)));
        tensors
    }

    /// The number of things that have been packed.
    pub fn packed(&self) -> usize {
        self.matrices.len() + self.taps.len() + self.blocks.len() + self.trees.len()
    }

    pub fn gemm(
        &mut self,
        kernels: &dyn Kernels,
        matrix: Matrix<'_>,
        precision: Precision,
    ) -> Result<Arc<PackedMatrices>, Error> {
        let Matrix { sources, order, groups, shape } = matrix;
        let key = self.key(kernels, sources, Packing::Gemm { precision, order, groups, shape });
        get_or_pack(&mut self.matrices, key, || PackedMatrices::pack(kernels, &mut self.allocator, matrix, precision))
    }

    /// Whether no weight loses anything as bfloat16, as when a model was trained in that.
    pub fn fits_bf16(&mut self, weights: &Tensor) -> bool {
        let is_short = |bits: &u32| bits.trailing_zeros() >= 16;
        let fits = || weights.data_type() == DataType::F32 && cast_slice(weights.bytes()).iter().all(is_short);
        *self.fit_bf16.entry(self.constants.id(weights)).or_insert_with(fits)
    }

    /// Whether a constant's greatest finite number is zero or a normal `f16`.
    pub fn fits_f16(&mut self, constant: &Tensor) -> bool {
        let fits = || {
            let sizes = cast_slice::<u8, f32>(constant.bytes()).iter().map(|value| value.abs());
            let greatest = sizes.filter(|size| size.is_finite()).fold(0.0, f32::max);
            greatest == 0.0 || (f16::MIN_POSITIVE.to_f32()..=f16::MAX.to_f32()).contains(&greatest)
        };
        match constant.data_type() {
            DataType::F32 => *self.fit_f16.entry(self.constants.id(constant)).or_insert_with(fits),
            other => other == DataType::F16,
        }
    }

    pub fn blocks(&mut self, kernels: &dyn Kernels, matrix: BlockMatrix<'_>) -> Result<Arc<PackedBlocks>, Error> {
        let BlockMatrix { sources, is_gated } = matrix;
        let tensors = sources.iter().flat_map(|source| source.tensors());
        let constants = tensors.map(|tensor| (self.constants.id(tensor), false)).collect();
        let has_zero_points = sources.iter().map(|source| source.zero_points.is_some()).collect();
        let packing = Packing::Blocks { encoding: sources[0].encoding, is_gated, has_zero_points };
        let key = Key { constants, instruction_set: kernels.name(), packing };
        get_or_pack(&mut self.blocks, key, || matrix.pack(kernels, &mut self.allocator))
    }

    pub fn trees(&mut self, trees: TreeTables<'_>) -> Result<Arc<PackedTrees>, Error> {
        let TreeTables { layer, features, tables } = trees;
        let constants = tables.iter().map(|table| (self.constants.id(table), false)).collect();
        let aggregate = discriminant(&layer.aggregate);
        let packing = Packing::Trees { features, targets: layer.targets, depth: layer.depth, aggregate };
        let key = Key { constants, instruction_set: "", packing };
        get_or_pack(&mut self.trees, key, || trees.pack(&mut self.allocator))
    }

    pub fn winograd(
        &mut self,
        kernels: &dyn Kernels,
        weights: Weights<'_>,
        tile: usize,
    ) -> Result<Arc<PackedMatrices>, Error> {
        let key = self.key(kernels, &[weights], Packing::Winograd { tile });
        get_or_pack(&mut self.matrices, key, || winograd::pack(kernels, &mut self.allocator, weights, tile))
    }

    pub fn depthwise(
        &mut self,
        kernels: &dyn Kernels,
        filter: DepthwiseFilter<'_>,
        window: [usize; 2],
    ) -> Result<Arc<PackedTaps>, Error> {
        let (weights, bias, input, output_scale) = match filter {
            DepthwiseFilter::Float { weights, bias, input_scale: scale, .. } => {
                (weights, bias, QuantParams { scale, zero_point: 0 }, None)
            }
            DepthwiseFilter::Integer(layer) => (layer.weights, layer.bias, layer.input, Some(layer.output_scale)),
        };
        let packing = Packing::Depthwise {
            is_half: matches!(filter, DepthwiseFilter::Float { is_half: true, .. }),
            window,
            bias: bias.map(|bias| self.constants.id(bias)),
            input_zero_point: input.zero_point,
            input_scale: input.scale.to_bits(),
            output_scale: output_scale.map(f32::to_bits),
        };
        let key = self.key(kernels, &[weights], packing);
        get_or_pack(&mut self.taps, key, || PackedTaps::pack(kernels, &mut self.allocator, filter, window))
    }

    /// The [columns](Self::columns) that a layer has beside its packed `weights`, worked out once for all shapes. Of the
    /// layer, `make` may look at no more than its weights, its bias, its input's quantization and its result's scale.
    pub fn epilogue<T: Any + Clone + Send>(
        &mut self,
        node: NodeView<'_>,
        weights: &Arc<PackedMatrices>,
        make: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let input = signed_params(node.input(0));
        let key = EpilogueKey {
            kind: TypeId::of::<T>(),
            weights: Arc::as_ptr(weights).addr(),
            bias: node.constant(2).map(|bias| self.constants.id(bias)),
            input: (input.zero_point, input.scale.to_bits()),
            output_scale: node.output(0).quant_params().scale.to_bits(),
        };
        if let Some(known) = self.epilogues.get(&key).and_then(|known| known.downcast_ref::<T>()) {
            return Ok(known.clone());
        }
        let made = make(self)?;
        self.epilogues.insert(key, Box::new(made.clone()));
        Ok(made)
    }

    /// One value for each column of a GEMM, such as its bias, followed by the zeros that a narrow GEMM reads.
    pub fn columns<T: Pod>(&mut self, mut values: Vec<T>) -> Result<Vector<T>, Error> {
        values.resize(values.len() + MAX_LANES, T::zeroed());
        let bytes: &[u8] = cast_slice(&values);
        let mut key = fingerprint(bytes);
        // Two that differ only between the samples must both stay, or each new shape would store them again.
        if self.vectors.get(&key).is_some_and(|known| **known != *bytes) {
            key = self.vectors.hasher().hash_one(bytes);
        }
        if let Some(known) = self.vectors.get(&key).filter(|known| ***known == *bytes) {
            return Ok(known.cast());
        }
        let vector = self.allocator.vector(&values)?;
        self.vectors.insert(key, vector.cast());
        Ok(vector)
    }

    /// The same, rounded to `f16`.
    pub fn half_columns(&mut self, values: Vec<f32>) -> Result<Vector<f16>, Error> {
        self.columns(values.into_iter().map(f16::from_f32).collect())
    }

    /// A uint8 constant with the sign bits flipped, as the engine holds all uint8.
    pub fn signed(&mut self, tensor: &Tensor) -> Tensor {
        let flipped = || {
            let mut copy = tensor.clone();
            copy.bytes_mut().iter_mut().for_each(|byte| *byte ^= 0x80);
            copy.into_shared()
        };
        self.signed.entry(self.constants.id(tensor)).or_insert_with(flipped).clone()
    }

    /// Whether [`Self::signed`] has no copy to make.
    pub fn has_signed(&mut self, tensor: &Tensor) -> bool {
        self.signed.contains_key(&self.constants.id(tensor))
    }

    fn key(&mut self, kernels: &dyn Kernels, sources: &[Weights<'_>], packing: Packing) -> Key {
        let constants = sources.iter().map(|source| (self.constants.id(source.tensor), source.transposed)).collect();
        Key { constants, instruction_set: kernels.name(), packing }
    }
}

/// The constants whose packed forms a program holds.
fn ids_in_use<T>(known: &HashMap<Key, Arc<T>>) -> impl Iterator<Item = ConstantId> {
    known.iter().filter(|(_, packed)| Arc::strong_count(packed) > 1).flat_map(|(key, _)| key.ids())
}

fn get_or_pack<T>(
    known: &mut HashMap<Key, Arc<T>>,
    key: Key,
    pack: impl FnOnce() -> Result<T, Error>,
) -> Result<Arc<T>, Error> {
    if let Some(packed) = known.get(&key) {
        return Ok(Arc::clone(packed));
    }
    let packed = Arc::new(pack()?);
    known.insert(key, Arc::clone(&packed));
    Ok(packed)
}
