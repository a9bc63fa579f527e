//! Moves strings, tensors and maps.

use ulna_core::{DataType, Layer, Tensor, TensorInfo};

use super::compute;
use crate::Result;

/// Runs a layer that only moves elements on the objects' positions, counted through all its operands.
pub fn moved(layer: &Layer, inputs: &[&Tensor], outputs: &[&TensorInfo]) -> Result<Vec<Tensor>> {
    // The first position of each operand that holds objects, and those objects.
    let (mut sources, mut count) = (Vec::new(), 0);
    let mut numbered = Vec::new();
    for input in inputs {
        if input.data_type().is_object() {
            sources.push((count, input.objects()));
            let positions = Vec::from_iter(count..count + input.elements() as i64);
            numbered.push(Some(Tensor::from_values(input.shape(), &positions)?));
            count += input.elements() as i64;
        } else {
            numbered.push(None);
        }
    }
    let operands =
        Vec::from_iter(numbered.iter().zip(inputs).map(|(positions, &input)| positions.as_ref().unwrap_or(input)));
    let infos = outputs.iter().map(|output| TensorInfo::new(output.shape(), DataType::I64));
    let infos = infos.collect::<Result<Vec<_>, _>>()?;
    let mut results = Vec::new();
    for (positions, &output) in compute(layer, &operands, &Vec::from_iter(&infos))?.iter().zip(outputs) {
        let objects = positions.values::<i64>()?.iter().map(|&position| {
            let (first, objects) = sources[sources.partition_point(|&(first, _)| first <= position) - 1];
            objects[(position - first) as usize].clone()
        });
        results.push(Tensor::from_objects(output.clone(), objects.collect())?);
    }
    Ok(results)
}
