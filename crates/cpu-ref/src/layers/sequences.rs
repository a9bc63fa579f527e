use ulna_core::layers::{ConcatFromSequence, ItemShapes, SplitToSequence};
use ulna_core::{BackendError, DataType, Object, Shape, Tensor, TensorInfo};

use crate::Result;
use crate::values::{axis, from_integers};

pub fn split(layer: &SplitToSequence, input: &Tensor, sizes: &Tensor) -> Result<Tensor> {
    let (shape, sizes) = (input.shape(), sizes.to_i64());
    let along = axis(shape, layer.axis);
    let is_allowed = |size: &i64| if layer.keep_axis { (0..=shape[along] as i64).contains(size) } else { *size == 1 };
    if !sizes.iter().all(is_allowed) || sizes.iter().sum::<i64>() != shape[along] as i64 {
        return Err(BackendError::new(format!("the sizes of the parts do not fit axis {along} of {}", input.info())));
    }
    // The deepest that a model declares is an optional sequence. Dropping a long chain would overflow the stack.
    if input.objects().iter().any(|item| matches!(item, Object::Tensor(inner) if inner.data_type() == DataType::Tensor))
    {
        return Err(BackendError::new("its sequences lie more than two deep"));
    }
    let [blocks, length, inner] = shape.around(along);
    let (mut items, mut start) = (Vec::new(), 0);
    for size in sizes {
        let mut dims = shape.to_vec();
        dims[along] = size as usize;
        let run = dims[along] * inner;
        if !layer.keep_axis {
            dims.remove(along);
        }
        let runs = (0..blocks).map(|block| (input, block * length * inner + start, run));
        items.push(join_runs(runs, TensorInfo::new(dims, input.data_type())?)?);
        start += run;
    }
    Ok(Tensor::from_sequence(items)?)
}

pub fn concat(layer: &ConcatFromSequence, sequence: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let items = sequence.tensors()?;
    if items.len() < sequence.elements() {
        return Err(absent());
    }
    let (shape, mut length) = (output.shape(), 0);
    let along = axis(shape, layer.axis);
    for item in &items {
        let mut expected = shape.to_vec();
        if layer.new_axis {
            expected.remove(along);
            length += 1;
        } else {
            expected[along] = item.shape().get(along).copied().unwrap_or_default();
            length += expected[along];
        }
        if *item.shape() != *expected || item.data_type() != output.data_type() {
            return Err(BackendError::new(format!("an item is {}, which is no part of {output}", item.info())));
        }
    }
    if length != shape[along] {
        return Err(BackendError::new(format!("its {} items do not fill {output}", items.len())));
    }
    let [blocks, ..] = shape.around(along);
    let runs = (0..blocks).flat_map(|block| {
        items.iter().map(move |&item| (item, block * (item.elements() / blocks), item.elements() / blocks))
    });
    join_runs(runs, output.clone())
}

/// A tensor of runs of elements, each of which is a source, a first position and a length.
fn join_runs<'a>(runs: impl Iterator<Item = (&'a Tensor, usize, usize)>, info: TensorInfo) -> Result<Tensor> {
    if info.elements() == 0 {
        return Ok(Tensor::zeros(info)?);
    }
    if info.data_type().is_object() {
        let objects = runs.flat_map(|(source, first, length)| &source.objects()[first..][..length]);
        return Ok(Tensor::from_objects(info, objects.cloned().collect())?);
    }
    let (size, mut result, mut filled) = (info.data_type().size(), Tensor::zeros(info)?, 0);
    for (source, first, length) in runs {
        result.bytes_mut()[filled..][..length * size].copy_from_slice(&source.bytes()[first * size..][..length * size]);
        filled += length * size;
    }
    Ok(result)
}

pub fn shapes(layer: &ItemShapes, items: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let mut sizes = Vec::new();
    for item in items.objects() {
        let shape: Shape = match item {
            Object::Tensor(tensor) => tensor.shape(),
            Object::Map(map) => map.keys().shape(),
            _ => return Err(absent()),
        };
        if shape.rank() != layer.rank {
            return Err(BackendError::new(format!(
                "an item has shape {shape}, but must have {} dimensions",
                layer.rank
            )));
        }
        sizes.extend(shape.iter().map(|&size| size as i64));
    }
    from_integers(output, sizes)
}

fn absent() -> BackendError {
    BackendError::new("a value is absent")
}
