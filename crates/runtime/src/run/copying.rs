//! How tensors pass between graphs, each of which declares its own quantization for them.

use std::mem::replace;

use ulna_core::{DataType, Error, Limit, Meter, Tensor, TensorInfo};

/// The units of work in copying a tensor: one for each cache line.
pub fn copy_work(info: &TensorInfo) -> u64 {
    info.bytes().div_ceil(64) as u64
}

pub fn total_bytes<'a>(tensors: impl Iterator<Item = &'a Tensor>) -> u64 {
    tensors.map(|tensor| tensor.info().bytes() as u64).sum()
}

/// A tensor that takes no memory.
pub fn placeholder() -> Tensor {
    TensorInfo::new([0], DataType::U8).and_then(Tensor::zeros).expect("an empty tensor allocates nothing")
}

/// Gives `target` the shape and the elements of `source`, and the quantization that is `declared` for it.
pub fn copy(target: &mut Tensor, source: &Tensor, declared: &TensorInfo, meter: &mut Meter) -> Result<(), Error> {
    if target.shape() != source.shape() || target.info().encoding() != declared.encoding() {
        target.recycle(&declared.with_shape(source.shape())?)?;
    }
    meter.add(Limit::Work, copy_work(source.info()));
    target.copy_from(source);
    Ok(())
}

/// Gives a tensor the quantization that is `declared` for its new place.
pub fn relabel(tensor: &mut Tensor, declared: &TensorInfo) -> Result<(), Error> {
    if tensor.info().encoding() != declared.encoding() {
        let info = declared.with_shape(tensor.shape())?;
        *tensor = replace(tensor, placeholder()).reinterpret(info)?;
    }
    Ok(())
}
