//! The tensors of bound KV caches, which have [room](crate::compile::KvCache) along one axis.

use ulna_core::dynamic::Sizes;
use ulna_core::{Budget, Error, Shape, Tensor, TensorInfo};

use crate::compile::{KvCache, Plan};

/// Makes a cache's tensor the buffer that the next run needs: large enough, and with zeros where the cache grows.
/// `past` is the shape of its filled part, and `counted` what the budget has counted for it.
pub fn make_room(
    plan: &Plan,
    cache: &KvCache,
    tensor: &mut Tensor,
    past: Shape,
    sizes: &mut Sizes,
    budget: &Budget,
    counted: &mut u64,
) -> Result<(), Error> {
    let (axis, name, stored) = (cache.axis, &plan.input_names[cache.input], plan.slots[cache.input].info());
    let refusal = |reason: String| Error::Binding(format!("input {name:?} is {past}, but {reason}"));
    let length = sizes.size(cache.length).map_err(refusal)?;
    let fits = tensor.shape()[axis] >= length && tensor.data_type() == stored.data_type();
    let capacity = if fits {
        tensor.shape()[axis]
    } else {
        let filled = stored.with_shape(with_length(past, axis, length)?)?;
        allowed_capacity(cache, &filled, name, budget)?
    };
    sizes.set_all(&[cache.buffer[axis]], [capacity as i64]);
    let buffer = sizes.shape(&cache.buffer).map_err(refusal)?;
    if past[axis] > length || (0..past.rank()).any(|other| other != axis && past[other] != buffer[other]) {
        return Err(refusal(format!("the cache that is made of it is {}", with_length(buffer, axis, length)?)));
    }
    if !fits {
        let info = stored.with_shape(buffer)?;
        budget.hold_growth(counted, info.bytes() as u64, "a KV cache")?;
        *tensor = copy_of_filled(tensor, past, info)?;
    } else if tensor.elements() > 0 {
        let row = buffer.around(axis)[2] * stored.data_type().size();
        for block in tensor.bytes_mut().chunks_exact_mut(capacity * row) {
            block[past[axis] * row..length * row].fill(0);
        }
    }
    Ok(())
}

/// The capacity of a new buffer. Its spare rows never take a cache past the limit on one tensor.
fn allowed_capacity(cache: &KvCache, filled: &TensorInfo, name: &str, budget: &Budget) -> Result<usize, Error> {
    let length = filled.shape()[cache.axis];
    let wanted = cache.capacity_for(length);
    let limits = budget.limits().unwrap_or_default();
    if filled.bytes() == 0 {
        return Ok(wanted);
    }
    limits.check_tensor(filled, format_args!("input {name:?}"))?;
    let most = limits.tensor_bytes / (filled.bytes() / length) as u64;
    Ok(most.min(wanted as u64) as usize)
}

pub fn with_length(shape: Shape, axis: usize, length: usize) -> Result<Shape, Error> {
    let mut dims = shape.to_vec();
    dims[axis] = length;
    Shape::new(dims)
}

/// A new tensor that has the filled part of another, and zeros elsewhere. The three shapes differ along one axis at most.
pub fn copy_of_filled(tensor: &Tensor, filled: Shape, info: TensorInfo) -> Result<Tensor, Error> {
    if info.data_type() != tensor.data_type() {
        let alike = copy_of_filled(tensor, filled, tensor.info().with_shape(filled)?)?;
        return copy_of_filled(&Tensor::from_f32(info.with_shape(filled)?, &alike.to_f32())?, filled, info);
    }
    let mut copy = Tensor::zeros(info)?;
    if filled.elements() == 0 {
        return Ok(copy);
    }
    let (from, to) = (tensor.shape(), copy.shape());
    let axis = (0..filled.rank()).find(|&axis| from[axis] != filled[axis] || to[axis] != filled[axis]).unwrap_or(0);
    let [_, length, inner] = filled.around(axis);
    let row = inner * tensor.data_type().size();
    let blocks = tensor.bytes().chunks_exact(from[axis] * row);
    for (source, target) in blocks.zip(copy.bytes_mut().chunks_exact_mut(to[axis] * row)) {
        target[..length * row].copy_from_slice(&source[..length * row]);
    }
    Ok(copy)
}
