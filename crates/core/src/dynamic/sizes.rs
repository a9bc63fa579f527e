use super::dim::saturate;
use super::{Dimension, Dimensions, Size};
use crate::{Dims, Shape, TensorInfo};

/// What a graph's dynamic dimensions are in one run, as far as that is known.
#[derive(Clone, Debug)]
pub struct Sizes {
    dimensions: Dimensions,
    /// For each entry. A measured one has none at first, nor has a formula that divides by zero or overflows.
    numbers: Vec<Option<i128>>,
    /// The formulas before this position are up to date.
    evaluated: usize,
}

impl Sizes {
    /// The free dimensions have their defaults.
    pub fn new(dimensions: &Dimensions) -> Self {
        let numbers = dimensions.entries().iter().map(|entry| match *entry {
            Dimension::Free { default, .. } => default.try_into().ok(),
            Dimension::Constant(number) => Some(number.into()),
            Dimension::Measured | Dimension::Formula(..) => None,
        });
        Self { dimensions: dimensions.clone(), numbers: numbers.collect(), evaluated: 0 }
    }

    /// The same, where each measured dimension has a guess.
    pub fn guessing(dimensions: &Dimensions, guess: i64) -> Self {
        let mut sizes = Self::new(dimensions);
        let entries = dimensions.entries().iter().zip(&mut sizes.numbers);
        entries
            .filter(|(entry, _)| **entry == Dimension::Measured)
            .for_each(|(_, number)| *number = Some(guess.into()));
        sizes
    }

    /// Gives numbers to the free and the measured dimensions among some sizes. Any other size stays as it is.
    pub fn set_all(&mut self, sizes: &[Size], numbers: impl IntoIterator<Item = i64>) {
        sizes.iter().zip(numbers).for_each(|(&size, number)| self.set(size, number));
    }

    /// The same for the sizes of a declared shape, and a tensor that has it.
    pub fn set_shape(&mut self, declared: &[Size], found: Shape) {
        self.set_all(declared, found.iter().map(|&size| size as i64));
    }

    fn set(&mut self, size: Size, number: i64) {
        let number = i128::from(number);
        if let Some(Dimension::Free { .. } | Dimension::Measured) = self.dimensions.entry(size)
            && let Some(position) = size.entry_index()
            && self.numbers[position].replace(number) != Some(number)
        {
            self.evaluated = self.evaluated.min(position);
        }
    }

    /// Sets the dimensions of some declared shapes from those of real tensors. If one then does not come to its tensor's
    /// shape, this gives its position and what it comes to.
    pub fn bind_all(
        &mut self,
        pairs: impl Iterator<Item = (Dims, Shape)> + Clone,
    ) -> Result<(), (usize, Option<Shape>)> {
        for (declared, found) in pairs.clone() {
            self.set_shape(&declared, found);
        }
        let check = |(position, (declared, found)): (usize, (Dims, Shape))| match self.shape(&declared).ok() {
            Some(shape) if shape == found => Ok(()),
            other => Err((position, other)),
        };
        pairs.enumerate().try_for_each(check)
    }

    /// What a size or a stored number comes to.
    pub fn number(&mut self, size: Size) -> Result<i64, String> {
        let Some(position) = size.entry_index() else { return Ok(size.unchecked().try_into().unwrap_or(i64::MAX)) };
        let entries = self.dimensions.entries();
        for (next, entry) in entries.iter().enumerate().take(position + 1).skip(self.evaluated) {
            if let Dimension::Formula(operation, operands) = *entry {
                let [a, b] = operands.map(|operand| *self.numbers[..next].get(operand)?);
                self.numbers[next] = a.zip(b).and_then(|(a, b)| operation.apply(a, b));
            }
            self.evaluated = next + 1;
        }
        let number = self.numbers.get(position).copied().flatten().map(saturate);
        number.ok_or_else(|| {
            format!("size {} divides by zero, overflows, or is not known yet", self.dimensions.name(size))
        })
    }

    /// The same for what must be a size.
    pub fn size(&mut self, size: Size) -> Result<usize, String> {
        if let Some(count) = size.fixed() {
            return Ok(count);
        }
        let number = self.number(size)?;
        let fits = i32::try_from(number).ok().and_then(|number| usize::try_from(number).ok());
        fits.ok_or_else(|| format!("expected a size, found {number}"))
    }

    /// What a shape comes to.
    pub fn shape(&mut self, shape: &[Size]) -> Result<Shape, String> {
        let mut dims = [0; crate::MAX_RANK];
        for (dim, &size) in dims.iter_mut().zip(shape) {
            *dim = self.size(size)?;
        }
        Shape::new(&dims[..shape.len().min(dims.len())]).map_err(|error| error.to_string())
    }

    /// A tensor's description for show, where a dimension that cannot be worked out is zero.
    pub fn nominal(&mut self, info: &TensorInfo) -> TensorInfo {
        let dims: Vec<_> = info.dims().iter().map(|&size| self.size(size).unwrap_or(0)).collect();
        let emptied = info.dims().iter().map(|size| size.fixed().unwrap_or(0)).collect();
        let mut choices = [dims, emptied].into_iter().flat_map(|dims| info.with_shape(dims));
        choices.next().expect("its fixed dimensions are within the limits")
    }
}
