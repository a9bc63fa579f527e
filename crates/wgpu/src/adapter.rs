//! The GPUs of this machine, and the choice among them.

use std::fmt;

/// What sort of device an adapter is. The best comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum AdapterKind {
    /// A GPU with memory of its own.
    Discrete,
    /// A GPU that shares the processor's memory, as on phones and boards.
    Integrated,
    /// A GPU of a virtual machine, or one that does not say what it is.
    Other,
    /// A program that imitates a GPU on the processor.
    Software,
}

/// A GPU as one graphics API offers it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Adapter {
    /// The device's own name.
    pub name: String,
    /// `Vulkan`, `Metal` or `Dx12`.
    pub api: String,
    /// What sort of device it is.
    pub kind: AdapterKind,
    /// The driver's name and version.
    pub driver: String,
}

impl Adapter {
    pub(crate) fn of(info: &wgpu::AdapterInfo) -> Self {
        let kind = match info.device_type {
            wgpu::DeviceType::DiscreteGpu => AdapterKind::Discrete,
            wgpu::DeviceType::IntegratedGpu => AdapterKind::Integrated,
            wgpu::DeviceType::VirtualGpu | wgpu::DeviceType::Other => AdapterKind::Other,
            wgpu::DeviceType::Cpu => AdapterKind::Software,
        };
        let driver = format!("{} {}", info.driver, info.driver_info);
        Self { name: info.name.clone(), api: format!("{:?}", info.backend), kind, driver }
    }
}

/// Such as `Mali-G610 (Vulkan, integrated)`.
impl fmt::Display for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}, {})", self.name, self.api, format!("{:?}", self.kind).to_lowercase())
    }
}

/// Every adapter of this machine, the best first.
pub fn adapters() -> Vec<Adapter> {
    enumerate().into_iter().map(|(description, _)| description).collect()
}

fn enumerate() -> Vec<(Adapter, wgpu::Adapter)> {
    if wgpu::Instance::enabled_backend_features().is_empty() {
        return Vec::new();
    }
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
    // By default, a debug build of the application would load validation layers and make its shaders slower.
    descriptor.flags = wgpu::InstanceFlags::empty();
    let found =
        pollster::block_on(wgpu::Instance::new(descriptor.with_env()).enumerate_adapters(wgpu::Backends::PRIMARY));
    let mut found: Vec<_> = found.into_iter().map(|adapter| (Adapter::of(&adapter.get_info()), adapter)).collect();
    found.sort_by_key(|(description, _)| description.kind);
    found
}

/// The adapter at a position in [`adapters`], or the first whose description contains a text; else the best.
pub(crate) fn choose(wanted: Option<&str>) -> Result<wgpu::Adapter, String> {
    let mut found = enumerate();
    if found.is_empty() {
        return Err("there is no Vulkan, Metal or DirectX 12 adapter".into());
    }
    let names: Vec<_> = found.iter().map(|(description, _)| description.to_string()).collect();
    let wanted = wanted.unwrap_or_default();
    let by_position = wanted.parse().ok().filter(|&position| position < found.len());
    // A single digit is a position, although most names contain one.
    let is_digit = matches!(wanted.as_bytes(), [b'0'..=b'9']);
    let by_name = if is_digit {
        None
    } else {
        names.iter().position(|name| name.to_lowercase().contains(&wanted.to_lowercase()))
    };
    match by_position.or(by_name) {
        Some(position) => Ok(found.swap_remove(position).1),
        None => Err(format!("no adapter matches {wanted:?}; counting from 0, there are {names:?}")),
    }
}
