//! What Metal and DirectX 12 would be given. Neither's compiler runs on Linux, so this checks naga's text: it must
//! declare no name twice in a scope, and glslang, which also reads HLSL, must compile that.

use std::collections::{BTreeMap, HashSet};
use std::process::Command;
use std::sync::LazyLock;

use naga::back::{hlsl, msl, pipeline_constants};
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use ulna_conformance::Suite;
use ulna_core::{BackendOptions, NodeView};

use super::{gpu, has, lacks};
use crate::lower::lower;
use crate::{AdapterKind, support};

/// The source of each distinct shader of a share of the conformance suite, with a case that has it.
static SHADERS: LazyLock<BTreeMap<String, String>> = LazyLock::new(|| {
    let mut shaders = BTreeMap::new();
    let Some(gpu) = gpu(AdapterKind::Integrated, wgpu::Limits::default()) else { return shaders };
    let has_f16 = has(&gpu, wgpu::Features::SHADER_F16);
    let is_taken = |node: NodeView<'_>| support::check(node, &gpu).is_ok();
    let shares =
        ["#00", "#01", "ElementwiseUnary F32", "ElementwiseBinary F32", "Cast", "Normalization F32", "Gather I32"];
    for share in shares {
        let mut options = BackendOptions::default();
        options.allow_f16 = has_f16 && share == "#01";
        for case in Suite::new().only(share).cases().filter(|case| case.graph.nodes().all(is_taken)) {
            for dispatch in lower(&gpu, &case.graph, &options).unwrap().dispatches {
                shaders.insert(dispatch.source, format!("{} of {}", dispatch.step.kernel, case.name));
            }
        }
    }
    shaders
});

fn parsed(source: &str) -> (naga::Module, ModuleInfo) {
    let module = naga::front::wgsl::parse_str(source).unwrap();
    let info = Validator::new(ValidationFlags::all(), Capabilities::default() | Capabilities::SHADER_FLOAT16)
        .validate(&module)
        .unwrap();
    // As wgpu does, which drops what the entry point does not use.
    let entry = Some((naga::ShaderStage::Compute, "main"));
    let (module, info) = pipeline_constants::process_overrides(&module, &info, entry, &Default::default()).unwrap();
    (module.into_owned(), info.into_owned())
}

fn to_msl((module, info): &(naga::Module, ModuleInfo)) -> String {
    // From 2.1 on, packed dot products have a form of their own.
    let options = msl::Options { lang_version: (2, 4), ..Default::default() };
    msl::write_string(module, info, &options, &Default::default()).unwrap().0
}

fn to_hlsl((module, info): &(naga::Module, ModuleInfo), shader_model: hlsl::ShaderModel) -> String {
    let (mut text, options) = (String::new(), hlsl::Options { shader_model, ..Default::default() });
    let written = hlsl::Writer::new(&mut text, &options, &Default::default()).write(module, info, None).unwrap();
    assert!(written.entry_point_names.iter().all(Result::is_ok));
    text
}

/// The variable that a statement such as `const metal::float4 x = y;` or `int x[4];` declares.
fn declared(statement: &str) -> Option<&str> {
    let head = statement.split(['=', '[', ';']).next()?;
    let is_word = |word: &&str| word.chars().all(|c| c.is_alphanumeric() || "_:<>&".contains(c));
    match head.split_whitespace().collect::<Vec<_>>()[..] {
        ["return" | "using", ..] => None,
        ref words @ [_, .., name] if words.iter().all(is_word) && !name.ends_with(['<', '>', '&']) => Some(name),
        _ => None,
    }
}

/// The variables and functions that C-like text, with one statement on a line, declares twice in one scope.
fn duplicates(text: &str) -> Vec<&str> {
    let (mut scopes, mut found) = (vec![HashSet::new()], Vec::new());
    for line in text.lines() {
        // Functions may be overloaded, so one is known by its whole signature.
        let is_function = line.starts_with(char::is_alphabetic) && line.trim_end_matches(" {").ends_with(')');
        let name = if is_function { Some(line) } else { declared(line).filter(|_| line.ends_with(';')) };
        found.extend(name.filter(|name| !scopes.last_mut().unwrap().insert(*name)));
        for brace in line.matches(['{', '}']) {
            if brace == "{" { scopes.push(HashSet::new()) } else { drop(scopes.pop()) }
        }
    }
    assert_eq!(scopes.len(), 1, "the braces do not match");
    found
}

#[test]
fn a_name_declared_twice_is_found() {
    let text = "void f() {\n int a = 1;\n {\n int a = 2;\n }\n a = 3;\n a += 3;\n packed_char4 b = as_type<packed_char4>(a);\n";
    assert!(duplicates(&format!("{text}}}\nvoid f(int a) {{\n}}")).is_empty());
    assert_eq!(duplicates(&format!("{text}}}\nvoid f() {{\n}}")), ["void f() {"]);
    assert_eq!(
        duplicates(&format!("{text} packed_char4 b = as_type<packed_char4>(a);\n const int a[2];\n}}")),
        ["b", "a"]
    );
}

#[test]
fn every_kernel_file_is_in_a_translated_shader() {
    if SHADERS.is_empty() {
        return;
    }
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/kernels")).unwrap() {
        let path = file.unwrap().path();
        let text = std::fs::read_to_string(&path).unwrap();
        let heading = text.lines().next().unwrap();
        assert!(heading.starts_with("// "), "{} has no heading", path.display());
        assert!(SHADERS.keys().any(|source| source.contains(heading)), "no case uses {}", path.display());
    }
}

#[test]
fn no_name_is_declared_twice_for_metal_or_directx() {
    for (source, name) in &*SHADERS {
        let module = parsed(source);
        for text in [to_msl(&module), to_hlsl(&module, hlsl::ShaderModel::V6_4)] {
            assert_eq!(duplicates(&text), [""; 0], "{name}:\n{text}");
        }
    }
}

/// glslang lacks two forms of HLSL that naga writes: zero cast to an array, and a call that gives a global constant.
fn for_glslang(line: &str) -> String {
    if let Some((head, array)) = line.strip_suffix("])0;").and_then(|rest| rest.rsplit_once('(')) {
        return match head.strip_suffix(" = ") {
            Some(declaration) => format!("{declaration};\n"),
            None => format!("{}]; return zero;\n", array.replacen('[', " zero[", 1)),
        };
    }
    match line.split_once(" = Constructarray").filter(|_| line.starts_with("static const")) {
        Some((declaration, call)) => {
            format!("{declaration} = {{{}}};\n", call.split_once('(').unwrap().1.trim_end_matches(");"))
        }
        None => format!("{line}\n"),
    }
}

#[test]
fn glslang_compiles_the_hlsl() {
    if Command::new("glslangValidator").arg("--version").output().is_err() {
        return lacks("glslangValidator is not installed");
    }
    let folder = tempfile::tempdir().unwrap();
    // It knows neither loads of `half` nor packed dot products, which came with later shader models.
    for (source, name) in SHADERS.iter().filter(|(source, _)| !source.starts_with("enable f16")) {
        let text: String = to_hlsl(&parsed(source), hlsl::ShaderModel::V5_1).lines().map(for_glslang).collect();
        std::fs::write(folder.path().join("shader.hlsl"), &text).unwrap();
        let arguments = "-D -V -Od -S comp -e main -o shader.spv shader.hlsl".split(' ');
        let output = Command::new("glslangValidator").args(arguments).current_dir(&folder).output().unwrap();
        assert!(output.status.success(), "{name}: {}\n{text}", String::from_utf8_lossy(&output.stdout));
    }
}
