pub mod format_page;
mod refusals;
mod round_trips;
mod version1;
mod version2;

use ulna_core::{Buffer, DataType, Limits, Network, TensorInfo};

fn read(bytes: impl Into<Buffer>) -> Result<Network, crate::Error> {
    crate::read(bytes, &Limits::default())
}

fn info(dims: &[usize], data_type: DataType) -> TensorInfo {
    TensorInfo::new(dims, data_type).unwrap()
}
