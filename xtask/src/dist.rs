//! `cargo xtask dist`

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX, EXE_SUFFIX};
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::cross::{self, in_toolchain, products};
use crate::targets::Target;
pub use crate::wheel::Arguments;
use crate::{read, root, run, target_folder, wheel};

pub fn dist(arguments: &Arguments) -> Result<()> {
    let Arguments { target, gpu, profile } = arguments;
    let (mut build, triple, mut built) = match target {
        Some(target) => (cross::cargo_for(*target, "build")?, target.triple(), target_folder().join(target.triple())),
        None => {
            let mut build = in_toolchain("cargo")?;
            build.arg("build");
            (build, read(in_toolchain("rustc")?.args(["--print", "host-tuple"]))?.trim().into(), target_folder())
        }
    };
    target.iter().try_for_each(|&target| cross::check_tools(target, None))?;
    run(build.args(products(*target)).args(["--profile", profile]).args((!gpu).then_some("--no-default-features")))?;
    built.push(if profile == "dev" { "debug" } else { profile });

    let (executable, shared) =
        if target.is_some() { ("", ["lib", ".so"]) } else { (EXE_SUFFIX, [DLL_PREFIX, DLL_SUFFIX]) };
    let mut files: Vec<(&str, PathBuf)> = vec![
        ("bin", built.join(format!("ulna{executable}"))),
        ("include", root().join("crates/tflite-c/include/ulna_tflite_c.h")),
        ("lib", built.join("libulna_tflite_c.a")),
        ("lib/pkgconfig", root().join("crates/tflite-c/ulna_tflite_c.pc")),
    ];
    files.extend(["LICENSE-APACHE", "LICENSE-MIT", "README.md"].map(|name| ("", root().join(name))));
    if *target != Some(Target::Musl) {
        files.extend(["ulna_tflite_c", "ulna_delegate"].map(|name| ("lib", built.join(shared.join(name)))));
    }
    if target.is_none_or(Target::has_wheel) {
        files.push(("wheels", wheel::build(arguments, &wheel::tools()?)?));
    }

    let (name, folder) = (format!("ulna-{}-{triple}", env!("CARGO_PKG_VERSION")), target_folder().join("dist"));
    fs::create_dir_all(&folder)?;
    let staging = tempfile::tempdir_in(&folder)?;
    for (place, file) in files {
        let place = staging.path().join(&name).join(place);
        fs::create_dir_all(&place)?;
        let copy = place.join(file.file_name().expect("each is a file"));
        fs::copy(&file, copy).with_context(|| format!("cannot copy {}", file.display()))?;
    }
    let archive = format!("{name}.tar.gz");
    run(Command::new("tar").args(["-czf", &archive, &name]).current_dir(staging.path()))?;
    fs::rename(staging.path().join(&archive), folder.join(&archive))?;
    println!("the archive is {}", folder.join(archive).display());
    Ok(())
}
