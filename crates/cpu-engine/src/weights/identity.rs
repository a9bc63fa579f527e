//! Tells which constants are the same.
//!
//! Most repeats are the very same bytes of a file. But each signature has its own copy of what the parser or a pass
//! computed, so equal contents must count too, and without hashing all weights of every model.

use std::hash::{DefaultHasher, Hash, Hasher};

use foldhash::HashMap;
use ulna_core::Tensor;

/// The same for constants of equal shape, encoding and contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConstantId(usize);

/// How many constants of one fingerprint are told apart. It bounds the comparisons that a crafted file can cause.
const MOST_ALIKE: usize = 8;
/// An earlier copy of more bytes is let go of.
const LARGEST_KEPT_COPY: usize = 64 << 10;

#[derive(Default)]
pub struct Constants {
    count: usize,
    /// The tensor keeps the address from being used again.
    by_address: HashMap<usize, (Tensor, ConstantId)>,
    /// The latest copy of each constant, whose other uses are likely to come next.
    by_fingerprint: HashMap<u64, Vec<(Tensor, ConstantId)>>,
}

impl Constants {
    pub fn id(&mut self, tensor: &Tensor) -> ConstantId {
        let address = |tensor: &Tensor| tensor.bytes().as_ptr().addr();
        if let Some((_, id)) = self.by_address.get(&address(tensor)).filter(|(known, _)| known.info() == tensor.info())
        {
            return *id;
        }
        let mut hasher = DefaultHasher::new();
        let scale = tensor.info().quant_params().scale.to_bits();
        (tensor.shape(), tensor.data_type(), scale, fingerprint(tensor.bytes())).hash(&mut hasher);
        let alike = self.by_fingerprint.entry(hasher.finish()).or_default();
        let equal = alike.iter().position(|(known, _)| known == tensor);
        let dropped = equal.or((alike.len() == MOST_ALIKE).then_some(0)).map(|position| alike.remove(position));
        // Any other stays known by its address, or else each new shape would compare it or pack it again.
        if let Some((copy, _)) =
            dropped.as_ref().filter(|_| equal.is_some() && tensor.bytes().len() > LARGEST_KEPT_COPY)
        {
            self.by_address.remove(&address(copy));
        }
        let id = dropped.filter(|_| equal.is_some()).map_or(ConstantId(self.count), |(_, id)| id);
        self.count += usize::from(equal.is_none());
        let kept = tensor.clone().into_shared();
        alike.push((kept.clone(), id));
        self.by_address.insert(address(&kept), (kept, id));
        id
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
        assert_eq!([&a, &b, &copy_of_a, &a, &b].map(|tensor| constants.id(tensor).0), [0, 1, 0, 0, 1]);

        let alike: Vec<_> = (0..2 * MOST_ALIKE).map(|last| constant(-(last as f32))).collect();
        let mut ids = || alike.iter().map(|tensor| constants.id(tensor)).collect::<Vec<_>>();
        assert_eq!(ids(), ids());
    }
}
