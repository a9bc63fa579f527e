//! Sparse constants, which become dense as they are read.

#![expect(clippy::disallowed_methods, reason = "the shapes that a file stores are fixed")]

use ulna_core::{MAX_RANK, Tensor, TensorInfo};
use ulna_import::ParseBudget;

use crate::schema::{ByteIndices, ShortIndices, Sparsity, WideIndices};
use crate::tensors::{size, sizes};
use ulna_import::Result;

/// For each dense element, while it is made: its position and its parent's, in lists that grow by doubling.
pub const SCRATCH_BYTES: u64 = 32;

/// One level of the tree of stored elements.
struct Level {
    /// How many children a node may have.
    size: usize,
    /// The distance between neighbouring children in the dense tensor.
    stride: usize,
    /// For a compressed level: where each node's children start in a list, and that list.
    listed: Option<(Vec<usize>, Vec<usize>)>,
}

pub fn densify(sparsity: Sparsity<'_>, stored: &[u8], info: TensorInfo, budget: &ParseBudget) -> Result<Tensor> {
    if info.elements() == 0 {
        return Ok(Tensor::zeros(info)?);
    }
    let mut positions = vec![0];
    for level in levels(sparsity, &info)? {
        budget.text(level.listed.as_ref().map_or(0, |(starts, children)| starts.len() + children.len()))?;
        positions = level.descend(&positions).ok_or("its sparse indices are out of range")?;
    }
    let (width, count) = (info.data_type().size(), positions.len());
    require!(count * width <= stored.len(), "{count} sparse values do not fit in {} bytes", stored.len());
    let mut dense = Tensor::zeros(info)?;
    let bytes = dense.bytes_mut();
    for (position, value) in positions.into_iter().zip(stored.chunks_exact(width)) {
        bytes[position * width..][..width].copy_from_slice(value);
    }
    Ok(dense)
}

impl Level {
    /// From the dense position of each node above, those of their children.
    fn descend(&self, parents: &[usize]) -> Option<Vec<usize>> {
        let mut positions = Vec::new();
        for (node, parent) in parents.iter().enumerate() {
            let Some((starts, children)) = &self.listed else {
                positions.extend((0..self.size).map(|child| parent + child * self.stride));
                continue;
            };
            let listed = children.get(*starts.get(node)?..*starts.get(node + 1)?)?;
            for &child in Some(listed).filter(|listed| listed.len() <= self.size)? {
                positions.push((child < self.size).then(|| parent + child * self.stride)?);
            }
        }
        Some(positions)
    }
}

fn levels(sparsity: Sparsity<'_>, info: &TensorInfo) -> Result<Vec<Level>> {
    let order = sizes(sparsity.level_axes().unwrap_or_default())?;
    let blocked = sizes(sparsity.blocked_axes().unwrap_or_default())?;
    let stored = sparsity.levels().unwrap_or_default();
    let rank = info.rank();
    let count = rank + blocked.len();
    let complete = count <= 2 * MAX_RANK && order.len() == count && (0..count).all(|axis| order.contains(&axis));
    require!(complete && stored.len() == count, "sparse levels {order:?} do not fit {info}");
    // The insides of the blocks are further axes, after the tensor's own.
    let mut axes: Vec<_> = info.shape().iter().copied().zip(info.shape().strides()).collect();
    for axis in blocked {
        let level = order.iter().position(|&listed| listed == axes.len()).unwrap_or_default();
        let block = size(stored.get(level).size())?;
        require!(
            axis < rank && block > 0 && axes[axis].0 % block == 0,
            "blocks of {block} do not fit axis {axis} of {info}"
        );
        let (dim, stride) = axes[axis];
        axes[axis] = (dim / block, stride.saturating_mul(block));
        axes.push((block, stride));
    }
    let mut levels = Vec::new();
    for (axis, level) in order.into_iter().zip(stored) {
        let starts =
            indices(level.starts_as_wide_indices(), level.starts_as_short_indices(), level.starts_as_byte_indices())?;
        let children = indices(
            level.children_as_wide_indices(),
            level.children_as_short_indices(),
            level.children_as_byte_indices(),
        )?;
        let (size, stride) = axes[axis];
        levels.push(Level { size, stride, listed: level.compressed().then_some((starts, children)) });
    }
    Ok(levels)
}

fn indices(
    wide: Option<WideIndices<'_>>,
    short: Option<ShortIndices<'_>>,
    byte: Option<ByteIndices<'_>>,
) -> Result<Vec<usize>> {
    let wide = wide.and_then(|list| list.values()).into_iter().flatten();
    let short = short.and_then(|list| list.values()).into_iter().flatten().map(i32::from);
    let byte = byte.and_then(|list| list.values()).into_iter().flatten().map(i32::from);
    sizes(wide.chain(short).chain(byte))
}
