//! Axes, which an operand may give when the model runs. Ranks are then still known, so each axis gets a formula.

use ulna_core::{DataType, Dim, MAX_RANK};

use super::Value;
use crate::Result;

/// The position of an axis that may count from the end.
pub fn resolve(axis: i64, rank: usize) -> Result<usize> {
    let position = if axis < 0 { axis + rank as i64 } else { axis };
    require!((0..rank as i64).contains(&position), "there is no axis {axis} among {rank}");
    Ok(position as usize)
}

/// 1 if two numbers are equal, and else 0.
pub fn same(a: impl Into<Dim>, b: impl Into<Dim>) -> Dim {
    let (a, b) = (a.into(), b.into());
    Dim::from(1) - a.clone().less(&b) - b.less(a)
}

/// For each axis, 1 if it is listed and else 0.
pub fn listed(axes: &[Dim], rank: usize) -> Vec<Dim> {
    (0..rank).map(|axis| axes.iter().fold(Dim::from(0), |found, listed| found.max(same(listed, axis)))).collect()
}

/// The number whose key is the wanted one, or else the default.
pub fn pick(keys: &[Dim], numbers: &[Dim], wanted: impl Into<Dim>, default: impl Into<Dim>) -> Dim {
    let wanted = wanted.into();
    keys.iter().zip(numbers).fold(default.into(), |found, (key, number)| same(key, &wanted).select(number, found))
}

/// The `rank` sizes that are left when those with a flag are dropped.
pub fn without(sizes: &[Dim], flags: &[Dim], rank: usize) -> Vec<Dim> {
    let mut places = Vec::new();
    let mut next = Dim::from(0);
    for flag in flags {
        places.push(flag.clone().select(-1, &next));
        next = next + 1 - flag;
    }
    (0..rank).map(|place| pick(&places, sizes, place, 1)).collect()
}

impl Value<'_> {
    /// The positions of the axes that this lists, among `rank`. One that is out of range fails the run.
    pub fn axes(self, rank: usize) -> Result<Vec<Dim>> {
        let list = self.flatten()?;
        require!(self.builder.fixed(list.size(0)?)? <= 2 * MAX_RANK, "{} is too long for a list of axes", self.info());
        match list.constant().filter(|tensor| tensor.data_type().is_integer()) {
            Some(tensor) => tensor.to_i64().into_iter().map(|axis| resolve(axis, rank).map(Dim::from)).collect(),
            None => self.builder.iota(rank, DataType::I64)?.gather(0, list.counted_from_start(rank.into())?)?.numbers(),
        }
    }

    /// Reshapes to three axes: all that lie before `axis`, `axis` itself, and all that lie after it.
    pub fn around(self, axis: &Dim) -> Result<Self> {
        let [mut before, mut along, mut after] = [1; 3].map(Dim::from);
        for (at, size) in self.dims().iter().enumerate() {
            before = before * Dim::from(at).less(axis).select(size, 1);
            along = along * same(at, axis).select(size, 1);
            after = after * axis.clone().less(at).select(size, 1);
        }
        self.reshape(vec![before, along, after])
    }
}
