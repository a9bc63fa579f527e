//! One model's packed weights, for all its partitions, loop rounds and signatures.

use std::collections::HashMap;
use std::sync::Arc;

use bytemuck::{Pod, cast_slice};
use ulna_core::{Budget, Error, QuantParams, Tensor};

use super::depthwise::{DepthwiseFilter, PackedTaps};
use super::identity::{ConstantId, Constants, fingerprint};
use super::matrix::{Matrix, Order, PackedMatrices};
use super::view::Weights;
use super::winograd;
use crate::gemm::{Precision, RhsShape};
use crate::memory::{Allocator, Vector};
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
    /// With the bits of the scales that are folded in; a float filter has none for the output.
    Depthwise {
        window: [usize; 2],
        bias: Option<ConstantId>,
        input_zero_point: i32,
        input_scale: u32,
        output_scale: Option<u32>,
    },
}

#[derive(PartialEq, Eq, Hash)]
struct Key {
    /// Each constant, and whether it is read transposed.
    constants: Vec<(ConstantId, bool)>,
    instruction_set: &'static str,
    packing: Packing,
}

#[derive(Default)]
pub struct WeightCache {
    allocator: Allocator,
    constants: Constants,
    matrices: HashMap<Key, Arc<PackedMatrices>>,
    taps: HashMap<Key, Arc<PackedTaps>>,
    signed: HashMap<ConstantId, Tensor>,
    /// By their fingerprint.
    vectors: HashMap<u64, Vector<u8>>,
}

impl WeightCache {
    /// Says that up to about so many bytes will be packed next, and where to count them.
    pub fn expect(&mut self, bytes: usize, budget: &Budget) {
        self.allocator.expect(bytes, budget);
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
            DepthwiseFilter::Float { weights, bias, input_scale: scale } => {
                (weights, bias, QuantParams { scale, zero_point: 0 }, None)
            }
            DepthwiseFilter::Integer(layer) => (layer.weights, layer.bias, layer.input, Some(layer.output_scale)),
        };
        let packing = Packing::Depthwise {
            window,
            bias: bias.map(|bias| self.constants.id(bias)),
            input_zero_point: input.zero_point,
            input_scale: input.scale.to_bits(),
            output_scale: output_scale.map(f32::to_bits),
        };
        let key = self.key(kernels, &[weights], packing);
        get_or_pack(&mut self.taps, key, || PackedTaps::pack(kernels, &mut self.allocator, filter, window))
    }

    /// One value for each column of a GEMM, such as its bias, followed by the zeros that a narrow GEMM reads.
    pub fn columns<T: Pod>(&mut self, mut values: Vec<T>) -> Result<Vector<T>, Error> {
        values.resize(values.len() + MAX_LANES, T::zeroed());
        let bytes: &[u8] = cast_slice(&values);
        let fingerprint = fingerprint(bytes);
        if let Some(known) = self.vectors.get(&fingerprint).filter(|known| ***known == *bytes) {
            return Ok(known.cast());
        }
        let vector = self.allocator.vector(&values)?;
        self.vectors.insert(fingerprint, vector.cast());
        Ok(vector)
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
