//! Tells which constants are the same.
//!
//! Most repeats are the very same bytes of a file. But each signature has its own copy of what the parser or a pass
//! computed, so equal contents must count too, and without hashing all weights of every model.

use std::hash::{DefaultHasher, Hash, Hasher};

use foldhash::{HashMap, HashSet};
use ulna_core::{Buffer, Tensor};

/// The same for constants of equal shape, encoding and contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConstantId(usize);

/// How many constants of one fingerprint are told apart. It bounds the comparisons that a crafted file can cause.
const MOST_ALIKE: usize = 8;
/// An earlier copy of more bytes is let go of.
const LARGEST_KEPT_COPY: usize = 64 << 10;
/// About what it takes to know a constant, besides its contents.
pub const BYTES_PER_ENTRY: usize = 256;

#[derive(Default)]
pub struct Constants {
    count: usize,
    /// The bytes of the copies that have become known since [`Self::forget_unused`], with their entries.
    pub added_bytes: usize,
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
        let id = if let Some(position) = alike.iter().position(|(known, _)| known == tensor) {
            let (earlier_copy, id) = alike.remove(position);
            // A small copy stays known by its address, or else each new shape would compare it again.
            if tensor.bytes().len() > LARGEST_KEPT_COPY {
                self.by_address.remove(&address(&earlier_copy));
            }
            id
        } else {
            // The oldest stays known by its address, or else each new shape would pack it again.
            if alike.len() == MOST_ALIKE {
                alike.remove(0);
            }
            self.count += 1;
            ConstantId(self.count - 1)
        };
        self.added_bytes = self.added_bytes.saturating_add(tensor.bytes().len() + BYTES_PER_ENTRY);
        let kept = tensor.clone().into_shared();
        alike.push((kept.clone(), id));
        self.by_address.insert(address(&kept), (kept, id));
        id
    }

    /// The number of copies that are known.
    pub fn copies(&self) -> usize {
        self.by_address.len()
    }

    /// Lets go of the copies that nothing else holds, but for one of each constant that is `in_use`: the next reading of
    /// the model must be able to compare with it. Gives the constants that stay known.
    pub fn forget_unused(&mut self, in_use: HashSet<ConstantId>) -> HashSet<ConstantId> {
        let held = self.storages_held_elsewhere();
        self.by_address.retain(|_, (copy, _)| held.contains(&buffer(copy).storage_id()));
        let mut known = in_use;
        known.extend(self.by_address.values().map(|&(_, id)| id));
        self.by_fingerprint.retain(|_, alike| {
            alike.retain(|(_, id)| known.contains(id));
            !alike.is_empty()
        });
        self.added_bytes = 0;
        known
    }

    /// The storages that have more users than the copies here account for.
    fn storages_held_elsewhere(&self) -> HashSet<usize> {
        let mut other_users = HashMap::default();
        for (copy, _) in self.by_address.values().chain(self.by_fingerprint.values().flatten()) {
            let buffer = buffer(copy);
            *other_users.entry(buffer.storage_id()).or_insert(buffer.storage_users()) -= 1;
        }
        other_users.into_iter().filter(|&(_, users)| users > 0).map(|(storage, _)| storage).collect()
    }
}

/// The bytes of a tensor that has been made shared.
pub fn buffer(tensor: &Tensor) -> &Buffer {
    tensor.buffer().expect("the cache keeps only shared tensors")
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
