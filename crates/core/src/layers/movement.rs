use super::operands::{axis, info, is_single, may_hold, one_each, per_tensor, same_type};
use super::{Infer, Inferred, Operands};
use crate::dynamic::{all_agree, may_fit};
use crate::shape::listed;
use crate::{DataType, Encoding, Quantization, Size, TensorInfo};

/// How a layer that computes nothing chooses the elements of its results. See [`Layer::movement`](super::Layer::movement).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Movement {
    /// It reorders, repeats or joins its operands.
    Whole,
    /// It reads only a part of its operand, which the descriptor gives.
    Part,
    /// It reads only a part of its first operand, which the other operands give.
    IndexedPart,
    /// It writes its second operand into its first, at a place that the other operands give.
    IndexedUpdate,
}

impl Movement {
    /// Whether some operands are indices. If not, the shapes alone decide where each element goes.
    pub fn has_indices(self) -> bool {
        matches!(self, Self::IndexedPart | Self::IndexedUpdate)
    }

    /// Whether the layer reads no more of its first operand than it gives.
    pub fn reads_a_part(self) -> bool {
        matches!(self, Self::Part | Self::IndexedPart)
    }
}

descriptor! {
    /// The same elements in another shape.
    Reshape {
        /// The new dimensions.
        1 => shape: Vec<Size> as Vec<usize>;
    }
}

impl Infer for Reshape {
    fn movement(&self) -> Option<Movement> {
        Some(Movement::Whole)
    }

    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input] = operands.exactly()?;
        let result = operands.result(0, &self.shape, input)?;
        require!(
            result.fixed_elements().is_none_or(|count| may_hold(input, count)),
            "{input} cannot be reshaped to {}",
            result.dims()
        );
        Ok(vec![result])
    }
}

descriptor! {
    /// Reorders the axes, as NumPy does. Scales per channel follow their axis.
    Transpose {
        /// For each axis of the result, the axis of the input that it is.
        1 => sources: Vec<usize>;
    }
}

impl Transpose {
    /// From NCHW to NHWC, or their like of another rank.
    pub fn to_channels_last(rank: usize) -> Self {
        let mut sources: Vec<_> = (0..rank).collect();
        if rank > 2 {
            sources[1..].rotate_left(1);
        }
        Self { sources }
    }

    /// The transposition that undoes this one.
    #[must_use]
    pub fn inverse(&self) -> Self {
        let mut sources: Vec<_> = (0..self.sources.len()).collect();
        sources.sort_by_key(|&axis| self.sources[axis]);
        Self { sources }
    }
}

impl Infer for Transpose {
    fn movement(&self) -> Option<Movement> {
        Some(Movement::Whole)
    }

    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input] = operands.exactly()?;
        check_permutation(&self.sources, input)?;
        let dims: Vec<_> = self.sources.iter().map(|&axis| input.dims()[axis]).collect();
        let Some((axis, params)) = input.quantization().and_then(|all| Some((all.axis()?, all.params()))) else {
            return operands.moved(dims, input);
        };
        let followed = Quantization::per_channel(self.inverse().sources[axis], params.iter().copied());
        Ok(vec![info(dims, Encoding::with(input.data_type(), followed))?])
    }
}

descriptor! {
    /// Reorders the axes by the inverse of [`Transpose`]'s convention.
    Permute {
        /// For each axis of the input, the axis of the result that it becomes.
        1 => destinations: Vec<usize>;
    }
}

impl Permute {
    /// The same reordering as a [`Transpose`].
    pub fn as_transpose(&self) -> Transpose {
        Transpose::new(self.destinations.clone()).inverse()
    }
}

impl Infer for Permute {
    fn movement(&self) -> Option<Movement> {
        Some(Movement::Whole)
    }

    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        check_permutation(&self.destinations, operands.exactly::<1>()?[0])?;
        self.as_transpose().infer(operands)
    }
}

fn check_permutation(axes: &[usize], input: &TensorInfo) -> Result<(), String> {
    let rank = input.rank();
    require!(axes.len() == rank && (0..rank).all(|axis| axes.contains(&axis)), "{axes:?} is no order of {rank} axes");
    Ok(())
}

choice! {
    /// What a [`Pad`] puts round its input.
    PaddingMode {
        /// One value.
        1 => Constant,
        /// A mirror image that does not repeat the edge.
        2 => Reflect,
        /// A mirror image that repeats the edge.
        3 => Symmetric,
    }
}

descriptor! {
    /// Operands: input, \[value\]. Extends each axis at both ends.
    Pad {
        /// The number of elements before and after each axis.
        1 => padding: Vec<[Size; 2]> as Vec<[usize; 2]>;
        /// What they hold.
        2 => mode: PaddingMode = PaddingMode::Constant,
        /// The (dequantized) value for `Constant`, unless the second operand gives one in the stored type.
        3 => value: f32 = 0.0,
    }
}

impl Infer for Pad {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let ([input], value) = operands.with_optional()?;
        one_each("paddings", self.padding.len(), input)?;
        if let Some(value) = value {
            same_type(input, value)?;
            require!(is_single(value), "the padding's value is {value}, not one number");
        }
        let mut dims = input.dims().to_vec();
        for (dim, &[before, after]) in dims.iter_mut().zip(&self.padding) {
            let most = match (self.mode, dim.fixed()) {
                (PaddingMode::Constant, _) | (_, None) => usize::MAX,
                (PaddingMode::Reflect, Some(count)) => count.saturating_sub(1),
                (PaddingMode::Symmetric, Some(count)) => count,
            };
            require!(
                may_fit(before, most) && may_fit(after, most),
                "an axis of {dim} is too short to mirror {before} and {after} elements"
            );
            *dim = operands.size(*dim + before + after)?;
        }
        operands.moved(dims, input)
    }
}

descriptor! {
    /// Repeats the input along each axis.
    Tile {
        /// How often.
        1 => multiples: Vec<Size> as Vec<usize>;
    }
}

impl Infer for Tile {
    fn movement(&self) -> Option<Movement> {
        Some(Movement::Whole)
    }

    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input] = operands.exactly()?;
        one_each("multiples", self.multiples.len(), input)?;
        let shape = input.dims();
        let dims = shape.iter().zip(&self.multiples).map(|(&dim, &times)| operands.size(dim * times));
        operands.moved(dims.collect::<Result<Vec<_>, _>>()?, input)
    }
}

descriptor! {
    /// Stretches the input's axes of size 1, aligned at the right.
    BroadcastTo {
        /// The result's dimensions.
        1 => shape: Vec<Size> as Vec<usize>;
    }
}

impl Infer for BroadcastTo {
    fn movement(&self) -> Option<Movement> {
        Some(Movement::Whole)
    }

    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input] = operands.exactly()?;
        let fits = all_agree(&operands.broadcast(&input.dims(), &self.shape)?, &self.shape);
        require!(fits, "{input} is larger than {}", listed(&self.shape));
        operands.moved(&self.shape, input)
    }
}

descriptor! {
    /// Reverses the order along some axes.
    ReverseV2 {
        /// The axes.
        1 => axes: Vec<i32>;
    }
}

impl Infer for ReverseV2 {
    fn movement(&self) -> Option<Movement> {
        Some(Movement::Whole)
    }

    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input] = operands.exactly()?;
        self.axes.iter().try_for_each(|&listed| axis(input, listed).map(drop))?;
        operands.moved(input.dims(), input)
    }
}

descriptor! {
    /// No operands. A tensor of one value, `F32` unless another encoding is asked for.
    Fill {
        /// The dimensions.
        1 => shape: Vec<Size> as Vec<usize>;
        /// The value, which is quantized if the result is.
        2 => value: f32 = 0.0,
    }
}

impl Infer for Fill {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        operands.exactly::<0>()?;
        let result = info(&self.shape, operands.encoding(0, &DataType::F32.into()))?;
        per_tensor(&result)?;
        require!(result.data_type() != DataType::Complex64, "it cannot fill {result}");
        Ok(vec![result])
    }
}

descriptor! {
    /// The input's dimensions, as `I32` unless `I64` is asked for. Arm NN's `Shape`.
    ShapeOf {;}
}

impl Infer for ShapeOf {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        operands.positions([operands.exactly::<1>()?[0].rank().into()])
    }
}

descriptor! {
    /// The number of the input's dimensions.
    Rank {;}
}

impl Infer for Rank {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        operands.exactly::<1>()?;
        operands.positions([])
    }
}
