//! The limits of a program that cannot be changed, which come from its environment.

use ulna::{Limit, Limits};

use crate::Error;

const MIB: u64 = 1 << 20;

/// The default limits, with those that variables such as `ULNA_MAX_MEMORY_MIB` set.
pub fn limits_from_environment() -> Result<Limits, Error> {
    let mut limits = Limits::default();
    if let Some(mib) = read::<u64>(Limit::TensorBytes)? {
        limits.tensor_bytes = mib.saturating_mul(MIB);
    }
    if let Some(mib) = read::<u64>(Limit::MemoryBytes)? {
        limits.memory_bytes = mib.saturating_mul(MIB);
    }
    limits.layers = read(Limit::Layers)?.unwrap_or(limits.layers);
    limits.nesting = read(Limit::Nesting)?.unwrap_or(limits.nesting);
    limits.iterations = read(Limit::Iterations)?.unwrap_or(limits.iterations);
    limits.work = read(Limit::Work)?.unwrap_or(limits.work);
    Ok(limits)
}

/// An error's message. If a limit is the cause, it names the variable that changes that.
pub fn message_with_variable(error: &ulna::Error) -> String {
    error.with_advice(|limit| format!("the environment variable {}", variable(limit)))
}

/// It is named as the command's flag is.
fn variable(limit: Limit) -> String {
    format!("ULNA_MAX_{}", limit.name().replace("_bytes", "_mib").to_uppercase())
}

/// An empty variable counts as unset.
fn read<T: std::str::FromStr>(limit: Limit) -> Result<Option<T>, Error> {
    let name = variable(limit);
    let value = std::env::var_os(&name).unwrap_or_default();
    if value.is_empty() {
        return Ok(None);
    }
    match value.to_string_lossy().trim().parse() {
        Ok(number) => Ok(Some(number)),
        Err(_) => Err(Error::value(format!("the environment variable {name} is {value:?}, and not a whole number"))),
    }
}
