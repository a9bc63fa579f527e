//! Packs decision trees.

use foldhash::HashMap;
use ulna_core::layers::{TreeAggregate, TreeEnsemble};
use ulna_core::{DataType, Error, NodeView, Tensor};

use crate::kernels::trees::{Forest, Node, Number, VALUES_TOGETHER};
use crate::memory::{Allocator, Vector};

/// A layer whose tables are constants.
#[derive(Clone, Copy)]
pub struct TreeTables<'a> {
    pub layer: &'a TreeEnsemble,
    pub features: usize,
    pub tables: [&'a Tensor; 5],
}

/// What a [`Forest`] borrows. Nodes and values are bytes, as their type is the layer's.
pub struct PackedTrees {
    nodes: Vector<u8>,
    depths: Vector<u32>,
    columns: Vector<[u32; 2]>,
    first_targets: Vector<u32>,
    values: Vector<u8>,
    width: usize,
    features: usize,
    targets: usize,
    aggregate: TreeAggregate,
}

impl PackedTrees {
    pub fn forest<T: Number>(&self) -> Forest<'_, T> {
        let Self { width, features, targets, aggregate, .. } = *self;
        Forest {
            nodes: bytemuck::cast_slice::<u8, T::Key>(&self.nodes).as_chunks().0,
            depths: &self.depths,
            columns: &self.columns,
            first_targets: &self.first_targets,
            values: bytemuck::cast_slice(&self.values),
            width,
            features,
            targets,
            aggregate,
        }
    }

    pub fn bytes(&self) -> usize {
        self.nodes.len() + self.values.len()
    }
}

impl<'a> TreeTables<'a> {
    pub fn of(node: NodeView<'a>, layer: &'a TreeEnsemble) -> Self {
        let tables = std::array::from_fn(|table| node.constant(1 + table).expect("they are constants"));
        Self { layer, features: node.input(0).shape()[1], tables }
    }

    /// A bound on the memory that checking and packing take for a while.
    pub fn scratch_bytes(self) -> u64 {
        self.tables.iter().map(|table| 32 * table.elements() as u64).sum()
    }

    pub fn pack(self, allocator: &mut Allocator) -> Result<PackedTrees, Error> {
        self.layer.check_tables(self.features, self.tables).map_err(Error::Tensor)?;
        let [roots, splits, thresholds, first_targets, values] = self.tables;
        let (roots, splits) = (roots.values::<i32>()?, splits.values::<i32>()?.as_chunks().0);
        let (columns, column_of_split) = columns(splits);
        let layout = Layout { roots, splits, column_of_split };
        let nodes = match thresholds.data_type() {
            DataType::F32 => allocator.vector(layout.nodes(thresholds.values::<f32>()?).as_flattened())?.cast(),
            _ => allocator.vector(layout.nodes(thresholds.values::<f64>()?).as_flattened())?.cast(),
        };
        let stored_width = values.shape()[1];
        let is_padded = stored_width > 1 && self.layer.aggregate == TreeAggregate::Sum;
        let width = if is_padded { stored_width.next_multiple_of(VALUES_TOGETHER) } else { stored_width };
        let size = values.data_type().size();
        let mut padded = Vec::new();
        for leaf in values.bytes().chunks(stored_width * size) {
            padded.extend_from_slice(leaf);
            padded.resize(padded.len() + (width - stored_width) * size, 0);
        }
        Ok(PackedTrees {
            nodes,
            depths: allocator.vector(&depths(roots, splits))?,
            columns: allocator.vector(&columns)?,
            first_targets: allocator.vector(first_targets.values::<i32>()?)?.cast(),
            values: allocator.vector(&padded)?,
            width,
            features: self.features,
            targets: self.layer.targets,
            aggregate: self.layer.aggregate,
        })
    }
}

/// The pairs of a feature and a way for NaN that the splits use, and each split's column of keys.
fn columns(splits: &[[i32; 4]]) -> (Vec<[u32; 2]>, Vec<u32>) {
    let (mut columns, mut column_of_split) = (Vec::new(), Vec::new());
    let mut known = HashMap::default();
    for &[feature, _, _, nan_goes_left] in splits {
        let column = [feature as u32, nan_goes_left as u32];
        column_of_split.push(*known.entry(column).or_insert_with(|| {
            columns.push(column);
            columns.len() as u32
        }));
    }
    (columns, column_of_split)
}

fn depths(roots: &[i32], splits: &[[i32; 4]]) -> Vec<u32> {
    let mut depths = Vec::with_capacity(splits.len());
    for &[_, left, right, _] in splits {
        depths.push(1 + depth_of(left, &depths).max(depth_of(right, &depths)));
    }
    roots.iter().map(|&root| depth_of(root, &depths)).collect()
}

fn depth_of(node: i32, depths: &[u32]) -> u32 {
    usize::try_from(node).map_or(0, |split| depths[split])
}

/// After the roots come the two children of each split, from the last split to the first. So children follow their
/// parent, and a split with several parents is copied without what lies below it.
struct Layout<'a> {
    roots: &'a [i32],
    splits: &'a [[i32; 4]],
    column_of_split: Vec<u32>,
}

impl Layout<'_> {
    fn nodes<T: Number>(&self, thresholds: &[T]) -> Vec<Node<T>> {
        let mut nodes = Vec::with_capacity(self.roots.len() + 2 * self.splits.len());
        let children = self.splits.iter().rev().flat_map(|split| &split[1..3]);
        for (position, &node) in self.roots.iter().chain(children).enumerate() {
            nodes.push(match usize::try_from(node) {
                Ok(split) => {
                    let left = self.roots.len() + 2 * (self.splits.len() - 1 - split);
                    [thresholds[split].key(false), self.column_of_split[split].into(), (left as u32).into()]
                }
                Err(_) => [(-1 - node) as u32, 0, position as u32].map(T::Key::from),
            });
        }
        nodes
    }
}
