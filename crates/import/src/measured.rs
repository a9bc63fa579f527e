//! Sizes that depend on the data.

use ulna_core::dynamic::{Dimension, Dimensions, Sizes, dimensions_of};
use ulna_core::layers::Reshape;
use ulna_core::{Size, ValueId};

use crate::{Importer, Result};

impl Importer<'_> {
    /// Whether a size depends on a number that a layer of this graph finds when it runs.
    pub fn is_measured(&self, size: Size) -> Result<bool> {
        Ok(self.measured_roots(size)? > 0)
    }

    fn measured_roots(&self, size: Size) -> Result<usize> {
        let dimensions = dimensions_of(&self.graph);
        self.budget().references(dimensions.entries().len())?;
        Ok(dimensions
            .roots(&[size])
            .into_iter()
            .filter(|&root| dimensions.entries()[root] == Dimension::Measured)
            .count())
    }

    /// The size of a window at a computed position, such as 1 for `x[i:i + 1]`, wherever it lies within its axis.
    ///
    /// The formula is tried at a few points, which proves nothing. So the caller must have each run check the size.
    pub fn window_size(&self, size: Size) -> Result<Option<usize>> {
        // Where the start and the end are measured apart, nothing relates them.
        if self.measured_roots(size)? != 1 {
            return Ok(None);
        }
        let first = self.size_at(size, 0, 64);
        let grows_with_position = self.size_at(size, 1, 64) > first;
        let follows_axis = self.size_at(size, 0, 99) != first;
        Ok(if grows_with_position || follows_axis || first == Some(0) { None } else { first })
    }

    /// What a size comes to if all measured dimensions have one number, and all free ones another.
    fn size_at(&self, size: Size, measured: i64, free: i64) -> Option<usize> {
        let mut trial = Dimensions::default();
        for entry in dimensions_of(&self.graph).entries() {
            trial.push(match entry {
                Dimension::Measured => Dimension::Constant(measured),
                Dimension::Free { .. } => Dimension::Constant(free),
                other => other.clone(),
            });
        }
        Sizes::new(&trial).size(size).ok()
    }

    /// A list with a fixed length, if it is a [window](Self::window_size) of another. The reshape checks that length.
    pub(crate) fn with_window_size(&mut self, list: ValueId) -> Result<ValueId> {
        let [length] = *self.graph.info(list).dims() else { return Ok(list) };
        if !length.is_dynamic() {
            return Ok(list);
        }
        let Some(length) = self.window_size(length)? else { return Ok(list) };
        Ok(self.add("", Reshape::new(vec![length]).into(), &[list], &[])?[0])
    }
}
