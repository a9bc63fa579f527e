//! The weights of recurrent operators, and one direction's slice of an operand.

use ulna_core::{DataType, Dim};
use ulna_import::Result;

use super::quantization::Scales;
use crate::operator::Op;
use crate::value::Value;

/// Takes one direction's slice from operands whose first axis has all directions.
#[derive(Clone, Copy)]
pub struct DirectionSlice {
    pub direction: usize,
    pub directions: usize,
    /// That in which the operator computes.
    pub data_type: DataType,
}

impl DirectionSlice {
    /// The slice, whose first axis must have so many rows.
    pub fn of(self, operand: Value<'_>, rows: impl Into<Dim>) -> Result<Value<'_>> {
        self.as_stored(operand, rows.into())?.cast(self.data_type)
    }

    fn as_stored(self, operand: Value<'_>, rows: Dim) -> Result<Value<'_>> {
        operand.split_axis(0, dims![self.directions])?.index(0, self.direction)?.split_axis(0, vec![rows])
    }
}

/// Weights as `[directions, rows, inputs]`, or one direction's as `[rows, inputs]`. The rows are those of one gate after
/// another.
#[derive(Clone, Copy)]
pub enum GateWeights<'b> {
    Float(Value<'b>),
    /// Each row has a scale and a zero point.
    Quantized {
        bytes: Value<'b>,
        scales: Value<'b>,
        zero_points: Value<'b>,
    },
}

impl<'b> GateWeights<'b> {
    /// From bytes that are `[directions, inputs, rows]`. The zero points follow the scales among the operands.
    pub fn read_quantized(op: &Op<'b>, position: usize, scales: usize) -> Result<Self> {
        op.builder.eagerly(|| {
            let bytes = op.input(position)?;
            let [directions, _, rows] = bytes.sizes()?;
            let [scales, zero_points] = [scales, scales + 1].map(|position| {
                let given = op.input(position)?;
                given.merge_axes(1..given.rank())?.broadcast(dims![directions, rows])
            });
            Ok(Self::Quantized { bytes: bytes.transpose([0, 2, 1])?, scales: scales?, zero_points: zero_points? })
        })
    }

    pub fn stored(self) -> Value<'b> {
        match self {
            Self::Float(stored) | Self::Quantized { bytes: stored, .. } => stored,
        }
    }

    /// One direction's, which must have so many rows.
    pub fn slice(self, slice: DirectionSlice, rows: &Dim) -> Result<Self> {
        Ok(match self {
            Self::Float(all) => Self::Float(slice.of(all, rows)?),
            Self::Quantized { bytes, scales, zero_points } => Self::Quantized {
                bytes: slice.as_stored(bytes, rows.clone())?,
                scales: slice.as_stored(scales, rows.clone())?,
                zero_points: slice.as_stored(zero_points, rows.clone())?,
            },
        })
    }

    pub fn is_foldable(self) -> bool {
        match self {
            Self::Float(floats) => floats.is_foldable(),
            Self::Quantized { bytes, scales, zero_points } => {
                [bytes, scales, zero_points].into_iter().all(Value::is_foldable)
            }
        }
    }

    /// One direction's weights, dequantized if need be.
    pub fn floats(self) -> Result<Value<'b>> {
        match self {
            Self::Float(floats) => Ok(floats),
            Self::Quantized { bytes, scales, zero_points } => {
                bytes.builder.eagerly(|| by_row(scales, zero_points).dequantize(bytes))
            }
        }
    }

    /// One direction's weights for each gate of an LSTM, in the type that they have.
    pub fn lstm_gates(self) -> Result<[Value<'b>; 4]> {
        let Self::Quantized { bytes, scales, zero_points } = self else { return self.stored().chunks(0) };
        bytes.builder.eagerly(|| {
            let mut gates: [_; 4] = bytes.chunks(0)?;
            let (scales, zero_points) = (scales.chunks::<4>(0)?, zero_points.chunks::<4>(0)?);
            for (gate, weights) in gates.iter_mut().enumerate() {
                *weights = by_row(scales[gate], zero_points[gate]).for_float_input(*weights)?;
            }
            Ok(gates)
        })
    }
}

fn by_row<'b>(scale: Value<'b>, zero_point: Value<'b>) -> Scales<'b> {
    Scales { scale, zero_point: Some(zero_point), axis: 0, block_size: 0 }
}
