//! Ulna's GPU backend, for any Vulkan, Metal or DirectX 12 device.
//!
//! A partition becomes a list of compute shaders, each specialised to its shapes. Its tensors stay on the device, so a
//! run is one upload, a submission for every few hundred kernels, and one read-back.
//!
//! ```
//! use ulna_core::{Backend, BackendRegistry};
//! use ulna_wgpu::Wgpu;
//!
//! let gpu = Wgpu::new().cache_folder(std::env::temp_dir().join("ulna"));
//! match gpu.availability() {
//!     Ok(adapter) => println!("running on {adapter}"),
//!     Err(reason) => println!("no GPU: {reason}"),
//! }
//! BackendRegistry::new().register(gpu);
//! ```

mod adapter;
mod backend;
mod cache;
mod device;
mod executor;
mod layout;
mod lower;
mod lowered;
mod program;
mod resident;
mod shader;
mod support;
#[cfg(test)]
mod tests;
mod tuning;

pub use adapter::{Adapter, AdapterKind, adapters};
pub use backend::Wgpu;
/// The release of wgpu whose devices [`Wgpu::with_wgpu31`] takes.
pub use wgpu as wgpu31;
