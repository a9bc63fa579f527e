//! Layers for strings, sequences and maps. Those that only move elements take such [objects](crate::Object) too: a
//! `Gather` picks from a sequence, and a `Concat` inserts into one.

use super::operands::{axis, dims, indices, info, of_type};
use super::{Infer, Inferred, Operands};
use crate::{DataType, MAX_RANK, Size, TensorInfo};

descriptor! {
    /// Operands: a vector of keys in ascending order, and queries of the same type. Gives the `I32` position of each
    /// query among the keys, or the number of keys if it is none of them.
    ///
    /// Strings are ordered by their bytes. NaN is one key, after all others.
    Lookup {;}
}

impl Infer for Lookup {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [keys, queries] = operands.exactly()?;
        dims::<1>("keys", keys)?;
        of_type("queries", queries, keys.data_type())?;
        let data_type = keys.data_type();
        let is_ordered = data_type.is_float() || data_type.is_integer() || data_type == DataType::String;
        require!(is_ordered && keys.quantization().is_none(), "{keys} cannot be keys");
        Ok(vec![info(queries.dims(), DataType::I32)?])
    }
}

descriptor! {
    /// Operands: a tensor, and a vector of the sizes of its parts along an axis. Gives the parts as a sequence.
    SplitToSequence {
        /// The axis.
        1 => axis: i32;
        /// Whether the parts keep that axis. If not, each must have size 1.
        2 => keep_axis: bool = true,
    }
}

impl Infer for SplitToSequence {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input, sizes] = operands.exactly()?;
        axis(input, self.axis)?;
        indices(sizes)?;
        Ok(vec![info(dims::<1>("sizes", sizes)?, DataType::Tensor)?])
    }
}

descriptor! {
    /// Joins the items of a sequence. Their type is the one given to [`Graph::add_as`](crate::Graph::add_as).
    ConcatFromSequence {
        /// The axis of the result along which they lie.
        1 => axis: i32,
        /// The result's shape, which a run checks. [`ItemShapes`] tells it.
        2 => shape: Vec<Size> as Vec<usize>;
        /// Whether the items lack that axis, and so are stacked.
        3 => new_axis: bool = false,
    }
}

impl Infer for ConcatFromSequence {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [sequence] = operands.exactly()?;
        of_type("input", sequence, DataType::Tensor)?;
        dims::<1>("input", sequence)?;
        let result = info(&self.shape, operands.encodings.first().ok_or("the result's type must be given")?.clone())?;
        axis(&result, self.axis)?;
        Ok(vec![result])
    }
}

descriptor! {
    /// Gives the shape of each tensor in its operand as `I64`, along a new last axis. A map counts as a vector of its
    /// entries.
    ItemShapes {
        /// The rank that each must have.
        1 => rank: usize;
    }
}

impl Infer for ItemShapes {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [items] = operands.exactly()?;
        require!(matches!(items.data_type(), DataType::Tensor | DataType::Map), "{items} holds no tensors or maps");
        require!(self.rank <= MAX_RANK, "no tensor has {} dimensions", self.rank);
        Ok(vec![info([&items.dims()[..], &[self.rank.into()]].concat(), DataType::I64)?])
    }
}

descriptor! {
    /// Operands: a vector of keys, and a matrix with a column for each. Gives a map for each row.
    ZipMap {;}
}

impl Infer for ZipMap {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [keys, values] = operands.exactly()?;
        let ([count], [rows, columns]) = (dims("keys", keys)?, dims("values", values)?);
        require!(operands.equal(count, columns), "values {values} do not fit keys {keys}");
        check_entries(keys, values)?;
        Ok(vec![info([rows], DataType::Map)?])
    }
}

descriptor! {
    /// Gives the keys of one map in ascending order, and their values. The types of both are given to
    /// [`Graph::add_node`](crate::Graph::add_node), and the map's own are [cast](super::Cast) to them.
    UnzipMap {
        /// The number of entries, which a run checks. [`ItemShapes`] tells it.
        1 => count: Size as usize;
    }
}

impl Infer for UnzipMap {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [map] = operands.exactly()?;
        of_type("input", map, DataType::Map)?;
        dims::<0>("input", map)?;
        let [keys, values] = operands.encodings else { return Err("the results' types must be given".into()) };
        let (keys, values) = (info([self.count], keys.data_type)?, info([self.count], values.data_type)?);
        check_entries(&keys, &values)?;
        Ok(vec![keys, values])
    }
}

fn check_entries(keys: &TensorInfo, values: &TensorInfo) -> Result<(), String> {
    require!(matches!(keys.data_type(), DataType::I64 | DataType::String), "{keys} cannot be the keys of a map");
    require!(!matches!(values.data_type(), DataType::Tensor | DataType::Map), "{values} cannot be the values of a map");
    Ok(())
}
