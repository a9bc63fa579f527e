use ulna_core::semantics::Keys;
use ulna_core::{BackendError, Map, Object, Tensor, TensorInfo};

use super::conversion::cast;
use crate::Result;

pub fn zip(keys: &Tensor, values: &Tensor, output: &TensorInfo) -> Result<Tensor> {
    let maps = Map::of_rows(keys.clone(), values.clone())?;
    Ok(Tensor::from_objects(output.clone(), maps.into_iter().map(Object::Map).collect())?)
}

pub fn unzip(input: &Tensor, outputs: &[&TensorInfo]) -> Result<Vec<Tensor>> {
    let [map] = input.maps()?[..] else { return Err(BackendError::new("its map is absent")) };
    if map.keys().shape() != outputs[0].shape() {
        return Err(BackendError::new(format!(
            "its map has {} entries, not {}",
            map.keys().elements(),
            outputs[0].elements()
        )));
    }
    let (keys, values) = (cast(map.keys(), outputs[0])?, cast(&map.values()?, outputs[1])?);
    let order = Keys::of(&keys).sorted_positions();
    Ok(vec![keys.select(&order)?, values.select(&order)?])
}
