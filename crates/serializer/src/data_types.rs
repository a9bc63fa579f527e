//! The stored number of each data type.

use ulna_core::DataType;

use crate::schema::DataType as Stored;

const PAIRS: [(DataType, Stored); 17] = [
    (DataType::F32, Stored::F32),
    (DataType::F16, Stored::F16),
    (DataType::I8, Stored::I8),
    (DataType::U8, Stored::U8),
    (DataType::I16, Stored::I16),
    (DataType::I32, Stored::I32),
    (DataType::I64, Stored::I64),
    (DataType::Bool, Stored::Bool),
    (DataType::Complex64, Stored::Complex64),
    (DataType::F64, Stored::F64),
    (DataType::U16, Stored::U16),
    (DataType::U32, Stored::U32),
    (DataType::U64, Stored::U64),
    (DataType::BF16, Stored::BF16),
    (DataType::String, Stored::Text),
    (DataType::Tensor, Stored::Tensor),
    (DataType::Map, Stored::Map),
];

pub fn store(data_type: DataType) -> Option<Stored> {
    PAIRS.iter().find(|pair| pair.0 == data_type).map(|pair| pair.1)
}

pub fn restore(stored: Stored) -> Option<DataType> {
    PAIRS.iter().find(|pair| pair.1 == stored).map(|pair| pair.0)
}
