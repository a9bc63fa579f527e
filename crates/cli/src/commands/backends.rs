//! `ulna backends`

use std::io::Write;

use anyhow::Result;
use serde_json::json;

use crate::terminal::printable;

pub fn list(json: bool, out: &mut impl Write) -> Result<()> {
    let (registry, default) = (ulna::registry(), ulna::default_backends());
    let backends = registry.iter().map(|backend| (backend.id(), backend.availability()));
    #[cfg(feature = "wgpu")]
    let adapters = crate::gpu::adapters();
    #[cfg(not(feature = "wgpu"))]
    let adapters = Vec::<String>::new();
    if json {
        let describe = |(id, availability): (&str, Result<String, String>)| match availability {
            Ok(device) => json!({ "id": id, "available": true, "device": device }),
            Err(reason) => json!({ "id": id, "available": false, "reason": reason }),
        };
        let backends: Vec<_> = backends.map(describe).collect();
        let report = json!({ "backends": backends, "adapters": adapters, "default": default });
        return Ok(writeln!(out, "{report}")?);
    }
    for (id, availability) in backends {
        match availability {
            Ok(device) => writeln!(out, "{id:<8} available    {}", printable(&device))?,
            Err(reason) => writeln!(out, "{id:<8} unavailable  {}", printable(&reason))?,
        }
        if id == "wgpu" {
            for (number, adapter) in adapters.iter().enumerate() {
                writeln!(out, "{:8} adapter {number:<4} {}", "", printable(adapter))?;
            }
        }
    }
    Ok(writeln!(out, "\ndefault: --backends {}", default.join(","))?)
}
