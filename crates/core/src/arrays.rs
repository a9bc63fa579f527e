//! Tensors as `ndarray` arrays.

use ndarray::{ArrayD, ArrayView, ArrayViewD, ArrayViewMutD, AsArray, Dimension};

use crate::{DataType, Element, Error, Tensor, TensorInfo};

const DENSE: &str = "a tensor has as many values as its shape has elements";

/// With the feature `ndarray`. An array that is given may have any strides, and may lack a leading dimension of 1.
impl Tensor {
    /// A copy of plain values.
    pub fn from_array<'a, T: Element, D: Dimension>(array: impl AsArray<'a, T, D>) -> Result<Self, Error> {
        let array = array.into();
        let mut tensor = Self::zeros(TensorInfo::new(array.shape(), T::TYPE)?)?;
        tensor.set_array(array)?;
        Ok(tensor)
    }

    /// The stored values, in place; an error if `T` is not the stored type.
    pub fn view<T: Element>(&self) -> Result<ArrayViewD<'_, T>, Error> {
        Ok(ArrayViewD::from_shape(&*self.shape(), self.values()?).expect(DENSE))
    }

    /// The stored values, to write in place; an error if `T` is not the stored type.
    pub fn view_mut<T: Element>(&mut self) -> Result<ArrayViewMutD<'_, T>, Error> {
        Ok(ArrayViewMutD::from_shape(&*self.shape(), self.values_mut()?).expect(DENSE))
    }

    /// Overwrites all values with ones of the stored type.
    pub fn set_array<'a, T: Element, D: Dimension>(&mut self, array: impl AsArray<'a, T, D>) -> Result<(), Error> {
        let array = self.check_shape(array.into())?;
        self.set_values(array.as_standard_layout().as_slice().expect("the layout is standard"))
    }

    /// Overwrites all values with `f32` ones, which are converted or quantized to the stored type.
    pub fn set_array_f32<'a, D: Dimension>(&mut self, floats: impl AsArray<'a, f32, D>) -> Result<(), Error> {
        let floats = self.check_shape(floats.into())?;
        self.set_f32(floats.as_standard_layout().as_slice().expect("the layout is standard"))
    }

    /// The values as `f32`, dequantized. Complex numbers gain a last axis for their two parts.
    pub fn to_array_f32(&self) -> ArrayD<f32> {
        let mut dims = self.shape().to_vec();
        dims.extend((self.data_type() == DataType::Complex64).then_some(2));
        ArrayD::from_shape_vec(dims, self.to_f32()).expect(DENSE)
    }

    fn check_shape<'a, T, D: Dimension>(&self, array: ArrayView<'a, T, D>) -> Result<ArrayView<'a, T, D>, Error> {
        let shape = self.shape();
        if *shape == *array.shape() || shape.strip_prefix(&[1]) == Some(array.shape()) {
            return Ok(array);
        }
        Err(Error::Tensor(format!("expected an array of shape {shape}, found {:?}", array.shape())))
    }
}
