use super::operands::{info, of_type};
use super::{Infer, Inferred, Operands};
use crate::DataType;

descriptor! {
    /// The Fourier transform of the last two axes of floats. Of the last axis it gives the first `width / 2 + 1`
    /// frequencies; the others mirror them.
    Rfft2d {
        /// The height and width to which the input is cut, or padded with zeros: powers of two.
        1 => size: [usize; 2];
    }
}

impl Infer for Rfft2d {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input] = operands.exactly()?;
        let [height, width] = self.size;
        of_type("input", input, DataType::F32)?;
        require!(height.is_power_of_two() && width.is_power_of_two(), "{height} and {width} are not powers of two");
        let [ref batch @ .., _, _] = *input.dims() else {
            return Err(format!("{input} has fewer than two axes").into());
        };
        Ok(vec![info([batch, &[height.into(), (width / 2 + 1).into()]].concat(), DataType::Complex64)?])
    }
}
