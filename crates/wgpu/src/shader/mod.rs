//! Specialises kernels: a shader is the files of `kernels/`, with the constants and accessors that they refer to.
//!
//! Shapes become constants, so that a driver can simplify indices. Scales and other floats are uniform, so that layers
//! of equal shape share a pipeline. A kernel that gains nothing from knowing its sizes may have uniform ones too.

mod access;
mod aliases;
mod unroll;

use std::collections::HashMap;
use std::fmt::{Display, Write};

pub use access::Kind;
use ulna_core::Step;
use ulna_core::semantics::Rearrangement;

use crate::lowered::{Binding, Dispatch, StorageId};
use crate::tuning::Tuning;

/// The text of a file in `kernels/`.
macro_rules! kernel {
    ($name:literal) => {
        include_str!(concat!("../kernels/", $name, ".wgsl"))
    };
}
pub(crate) use kernel;

pub struct Shader {
    name: String,
    files: Vec<&'static str>,
    declarations: String,
    counts: HashMap<String, usize>,
    numbers: Vec<(String, f32)>,
    bindings: Vec<Binding>,
    /// The sizes that are uniform, if the shader is for any size.
    uniform_sizes: Option<Vec<(String, u32)>>,
    /// How many workgroups there are across and down.
    groups: [usize; 2],
    /// The bytes that it reads and writes.
    traffic: usize,
}

impl Shader {
    pub fn new(name: impl Into<String>, files: &[&'static str]) -> Self {
        Self {
            name: name.into(),
            files: [&[kernel!("common"), kernel!("functions")], files].concat(),
            declarations: String::new(),
            counts: HashMap::new(),
            // WGSL has no way to write these two.
            numbers: vec![("infinity".into(), f32::INFINITY), ("nan".into(), f32::NAN)],
            bindings: Vec::new(),
            uniform_sizes: None,
            groups: [0; 2],
            traffic: 0,
        }
    }

    /// The same shader for tensors of any size: compiling takes far longer than anything else in a load.
    pub fn with_uniform_sizes(self) -> Self {
        Self { uniform_sizes: Some(Vec::new()), ..self }
    }

    /// Adds a file of functions that few shaders need, unless it is there already.
    pub fn include(&mut self, file: &'static str) -> &mut Self {
        if !self.files.contains(&file) {
            self.files.push(file);
        }
        self
    }

    pub fn declare(&mut self, declaration: impl Display) -> &mut Self {
        writeln!(self.declarations, "{declaration}").expect("a string takes any text");
        self
    }

    pub fn count(&mut self, name: &str, value: usize) -> &mut Self {
        self.counts.insert(name.into(), value);
        self.declare(format_args!("const {name} = {value}u;"))
    }

    /// A count that need not be a constant.
    pub fn size(&mut self, name: &str, value: usize) -> &mut Self {
        let Some(sizes) = &mut self.uniform_sizes else { return self.count(name, value) };
        sizes.push((name.into(), value as u32));
        self.declare(format_args!("var<private> {name}: u32;"))
    }

    pub fn flag(&mut self, name: &str, value: bool) -> &mut Self {
        self.declare(format_args!("const {name} = {value};"))
    }

    pub fn list(&mut self, name: &str, values: impl IntoIterator<Item = usize>) -> &mut Self {
        let values: Vec<_> = values.into_iter().map(|value| format!("{value}u")).collect();
        self.declare(format_args!("const {name} = array({});", values.join(", ")))
    }

    pub fn extent(&mut self, name: &str, [depth, height, width]: [usize; 3]) -> &mut Self {
        self.declare(format_args!("const {name} = vec3u({depth}, {height}, {width});"))
    }

    pub fn offset(&mut self, name: &str, [depth, height, width]: [isize; 3]) -> &mut Self {
        self.declare(format_args!("const {name} = vec3i({depth}, {height}, {width});"))
    }

    /// Sets `numbers.<name>`.
    pub fn named_number(&mut self, name: &str, value: f32) -> &mut Self {
        self.numbers.push((name.into(), value));
        self
    }

    /// An expression for a number.
    pub fn number(&mut self, value: f32) -> String {
        let name = format!("n{}", self.numbers.len());
        self.named_number(&name, value);
        format!("numbers.{name}")
    }

    /// Declares `name(index)`: where a walk over axes of some sizes and strides is at its `index`th element.
    pub fn walk(&mut self, name: &str, start: usize, axes: &[(usize, isize)]) -> &mut Self {
        let (mut terms, mut inner) = (format!("{start}u"), 1);
        for (size, stride) in Rearrangement::merged(axes).into_iter().rev() {
            let sign = if stride < 0 { '-' } else { '+' };
            terms += &format!(" {sign} index / {inner} % {size} * {}", stride.unsigned_abs());
            inner *= size;
        }
        self.declare(format_args!("fn {name}(index: u32) -> u32 {{ return {terms}; }}"))
    }

    /// Binds a buffer as a variable of some type.
    pub fn bind(
        &mut self,
        name: &str,
        of_type: impl Display,
        storage: StorageId,
        writes: bool,
        bytes: usize,
    ) -> &mut Self {
        self.bindings.push(Binding { storage, writes });
        self.traffic += bytes;
        let binding = self.bindings.len();
        let access = if writes { "read_write" } else { "read" };
        self.declare(format_args!("@group(0) @binding({binding}) var<storage, {access}> {name}: {of_type};"))
    }

    pub fn bindings(&self) -> usize {
        self.bindings.len()
    }

    /// Gives each item of each slice a thread of its own; see `each.wgsl`.
    pub fn for_each(&mut self, tuning: Tuning, items: usize, slices: usize) -> &mut Self {
        let lanes = tuning.lanes(items);
        let layers = tuning.subgroup.div_ceil(lanes);
        let across = items.div_ceil(lanes);
        self.files.push(kernel!("each"));
        self.groups = [across, slices.div_ceil(layers)];
        self.size("ITEMS", items).size("ITEM_SLICES", slices).count("LANES", lanes).count("LAYERS", layers)
    }

    /// Gives each `run` of items in each block `splits` threads of a workgroup; see `workgroup.wgsl`.
    pub fn in_workgroups(&mut self, [lanes, splits]: [usize; 2], items: usize, run: usize, blocks: usize) -> &mut Self {
        self.files.push(kernel!("workgroup"));
        self.groups = [items.div_ceil(lanes * run), blocks];
        self.size("ITEMS", items).size("BLOCKS", blocks).count("LANES", lanes).count("SPLITS", splits)
    }

    /// The device takes at most `widest` workgroups along an axis.
    pub fn into_dispatch(mut self, mut step: Step, widest: usize, half: bool) -> Dispatch {
        let [across, down] = self.groups;
        let wrapped = self.groups.iter().any(|&count| count > widest);
        let rows = if wrapped { (across * down).div_ceil(widest) } else { down };
        let per_row = (across * down).div_ceil(rows);
        self.flag("WRAPPED", wrapped).size("GROUPS_ACROSS", across).size("GROUPS_PER_ROW", per_row);

        let sizes = self.uniform_sizes.take().unwrap_or_default();
        let floats = self.numbers.iter().map(|(name, value)| (format!("{name}: f32, "), value.to_bits()));
        let (fields, numbers): (String, _) =
            floats.chain(sizes.iter().map(|(name, size)| (format!("{name}: u32, "), *size))).unzip();
        let loads: String = sizes.iter().map(|(name, _)| format!("{name} = numbers.{name}; ")).collect();
        self.declare(format_args!("struct Numbers {{ {fields}}}\nfn load_uniform_sizes() {{ {loads}}}"));
        self.declare("@group(0) @binding(0) var<uniform> numbers: Numbers;");

        let mut source = String::from(if half { "enable f16;\n" } else { "\n" }) + &self.declarations;
        self.files.iter().for_each(|file| unroll::append(&mut source, file, &self.counts));
        let source = aliases::expand(source);
        (step.kernel, step.bytes) = (self.name, self.traffic as u64);
        Dispatch { source, numbers, bindings: self.bindings, groups: [per_row as u32, rows as u32], step }
    }
}
