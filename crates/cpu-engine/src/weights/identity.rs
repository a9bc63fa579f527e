//! Tells which constants are the same.
//!
//! Most repeats are the very same bytes of a file. But each signature has its own copy of what the parser or a pass
//! computed, so equal contents must count too, and without hashing all weights of every model.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use ulna_core::Tensor;

/// The same for constants of equal shape, encoding and contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConstantId(usize);

#[derive(Default)]
pub struct Constants {
    /// The latest copy of each. Its other uses are likely to come next, and compare by address.
    latest: Vec<Tensor>,
    /// Guesses, by a hash of the address and by one of the contents. Each is confirmed by comparing.
    guesses: HashMap<u64, usize>,
}

impl Constants {
    pub fn id(&mut self, tensor: &Tensor) -> ConstantId {
        let mut hasher = DefaultHasher::new();
        (tensor.shape(), tensor.data_type(), tensor.info().quant_params().scale.to_bits()).hash(&mut hasher);
        let mut with_address = hasher.clone();
        tensor.bytes().as_ptr().hash(&mut with_address);
        let by_address = with_address.finish();
        let confirmed = |hash| self.guesses.get(&hash).copied().filter(|&id| self.latest[id] == *tensor);
        if let Some(id) = confirmed(by_address) {
            return ConstantId(id);
        }
        hasher.write_u64(fingerprint(tensor.bytes()));
        let by_contents = hasher.finish();
        let id = confirmed(by_contents).unwrap_or(self.latest.len());
        match self.latest.get_mut(id) {
            Some(latest) => *latest = tensor.clone(),
            None => self.latest.push(tensor.clone()),
        }
        self.guesses.extend([(by_address, id), (by_contents, id)]);
        ConstantId(id)
    }
}

/// A hash of some evenly spaced samples of the bytes, or of all if they are few.
pub fn fingerprint(bytes: &[u8]) -> u64 {
    const SAMPLES: usize = 16;
    const SAMPLE_BYTES: usize = 64;
    let mut hasher = DefaultHasher::new();
    hasher.write_usize(bytes.len());
    for stretch in bytes.chunks(bytes.len().div_ceil(SAMPLES).max(SAMPLE_BYTES)) {
        hasher.write(&stretch[..stretch.len().min(SAMPLE_BYTES)]);
    }
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn constants_are_told_apart_by_a_value_that_no_sample_holds() {
        let constant = |last: f32| {
            let values = [vec![1.0; 9999], vec![last]].concat();
            Tensor::from_values([10_000], &values).unwrap().into_shared()
        };
        let (a, copy_of_a, b) = (constant(1.0), constant(1.0), constant(2.0));
        assert_eq!(fingerprint(a.bytes()), fingerprint(b.bytes()));
        let mut constants = Constants::default();
        assert_eq!([&a, &copy_of_a, &b, &a, &b].map(|tensor| constants.id(tensor).0), [0, 0, 1, 0, 1]);
    }
}
