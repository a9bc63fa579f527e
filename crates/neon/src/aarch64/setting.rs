//! The environment variable `ULNA_SME`.

use std::sync::LazyLock;

/// When the matrix unit is used, on a processor that has one.
#[derive(Clone, Copy, PartialEq)]
pub enum SmeSetting {
    /// Where it has been timed to win.
    Auto,
    On,
    Off,
}

impl SmeSetting {
    /// The variable is read once.
    pub fn get() -> Result<Self, String> {
        static SETTING: LazyLock<Result<SmeSetting, String>> = LazyLock::new(|| {
            let value = std::env::var_os("ULNA_SME").unwrap_or_default();
            match value.to_str() {
                Some("" | "auto") => Ok(SmeSetting::Auto),
                Some("on") => Ok(SmeSetting::On),
                Some("off") => Ok(SmeSetting::Off),
                _ => Err(format!("ULNA_SME is {value:?}, and must be auto, on or off")),
            }
        });
        SETTING.clone()
    }
}
