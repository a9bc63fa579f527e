//! The targets of `cargo xtask cross`, and the tools that each needs.

use std::env;
use std::ffi::OsString;
use std::path::Path;

use crate::program;

/// Android 7, the first with Vulkan.
const ANDROID_API: u32 = 24;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Target {
    /// 64-bit Arm Linux
    #[value(name = "aarch64-unknown-linux-gnu", alias = "gnu")]
    Gnu,
    /// 64-bit Arm Linux, as static binaries that need no C library [short: musl]
    #[value(name = "aarch64-unknown-linux-musl", alias = "musl")]
    Musl,
    /// 64-bit Android, with the NDK that ANDROID_NDK_HOME names [short: android]
    #[value(name = "aarch64-linux-android", alias = "android")]
    Android,
    /// 32-bit Arm Linux [short: armv7]
    #[value(name = "armv7-unknown-linux-gnueabihf", alias = "armv7")]
    Armv7,
}

/// How a target's programs run on another processor.
pub struct Emulator {
    pub program: &'static str,
    /// Where the target's C library is.
    pub libraries: &'static str,
    /// One processor for each set of kernels.
    pub processors: &'static [&'static str],
}

impl Target {
    pub fn triple(self) -> String {
        clap::ValueEnum::to_possible_value(&self).expect("no target is hidden").get_name().into()
    }

    pub fn has_wheel(self) -> bool {
        matches!(self, Self::Gnu | Self::Armv7)
    }

    /// The name of one of cargo's settings for this target, such as `LINKER`.
    pub fn variable(self, setting: &str) -> String {
        format!("CARGO_TARGET_{}_{setting}", self.triple().to_uppercase().replace('-', "_"))
    }

    /// The C compiler that links. Rust brings its own musl, so glibc's compiler serves that too.
    pub fn linker(self) -> OsString {
        let usual = match self {
            Self::Gnu | Self::Musl => "aarch64-linux-gnu-gcc".into(),
            Self::Armv7 => "arm-linux-gnueabihf-gcc".into(),
            Self::Android => {
                let (host, script) = match env::consts::OS {
                    "macos" => ("darwin", ""),
                    "windows" => ("windows", ".cmd"),
                    other => (other, ""),
                };
                let compiler = format!("aarch64-linux-android{ANDROID_API}-clang{script}");
                let tools = format!("toolchains/llvm/prebuilt/{host}-x86_64/bin");
                Path::new(&program("ANDROID_NDK_HOME", "$ANDROID_NDK_HOME")).join(tools).join(compiler).into()
            }
        };
        env::var_os(self.variable("LINKER")).unwrap_or(usual)
    }

    /// How to get the linker.
    pub fn linker_advice(self) -> &'static str {
        match self {
            Self::Gnu | Self::Musl => "sudo apt install gcc-aarch64-linux-gnu libc6-dev-arm64-cross",
            Self::Armv7 => "sudo apt install gcc-arm-linux-gnueabihf libc6-dev-armhf-cross",
            Self::Android => "install Android's NDK, and set ANDROID_NDK_HOME to its folder",
        }
    }

    pub fn emulator(self) -> Option<Emulator> {
        match self {
            Self::Gnu | Self::Musl => Some(Emulator {
                program: "qemu-aarch64",
                libraries: "/usr/aarch64-linux-gnu",
                processors: &["cortex-a53", "cortex-a76", "max"],
            }),
            Self::Armv7 => Some(Emulator {
                program: "qemu-arm",
                libraries: "/usr/arm-linux-gnueabihf",
                processors: &["cortex-a7"],
            }),
            Self::Android => None,
        }
    }
}
