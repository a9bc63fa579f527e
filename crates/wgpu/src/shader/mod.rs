//! Specialises kernels: a shader is the files of `kernels/`, with the constants and accessors that they refer to.
//!
//! Shapes become constants, so that a driver can fold them. Scales and other real numbers are uniform, so that layers
//! of equal shape share a pipeline.

mod access;
mod unroll;

use std::collections::HashMap;
use std::fmt::{Display, Write};

pub use access::Kind;
use ulna_core::Step;

use crate::plan::{Binding, Dispatch, StorageId};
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
    groups: usize,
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
            groups: 0,
            traffic: 0,
        }
    }

    pub fn declare(&mut self, declaration: impl Display) -> &mut Self {
        writeln!(self.declarations, "{declaration}").expect("a string takes any text");
        self
    }

    pub fn count(&mut self, name: &str, value: usize) -> &mut Self {
        self.counts.insert(name.into(), value);
        self.declare(format_args!("const {name} = {value}u;"))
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

    /// Declares `name(index)`: where a walk over axes of some sizes and strides, outermost first, is after `index` steps.
    pub fn walk(&mut self, name: &str, start: usize, axes: &[(usize, isize)]) -> &mut Self {
        let (mut terms, mut inner) = (format!("{start}u"), 1);
        for (size, stride) in merged(axes).into_iter().rev() {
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
        let (binding, access) = (self.bindings.len(), if writes { "read_write" } else { "read" });
        self.declare(format_args!("@group(0) @binding({binding}) var<storage, {access}> {name}: {of_type};"))
    }

    pub fn bindings(&self) -> usize {
        self.bindings.len()
    }

    /// Gives each item of each slice a thread of its own; see `each.wgsl`.
    pub fn for_each(&mut self, tuning: Tuning, items: usize, slices: usize) -> &mut Self {
        let lanes = tuning.lanes(items);
        let (layers, across) = (tuning.subgroup.div_ceil(lanes), items.div_ceil(lanes));
        self.files.push(kernel!("each"));
        self.groups = across * slices.div_ceil(layers);
        self.count("ITEMS", items).count("ITEM_SLICES", slices).count("GROUPS_ACROSS", across);
        self.count("LANES", lanes).count("LAYERS", layers)
    }

    /// Gives each `run` of items in each block a team of threads; see `teams.wgsl`.
    pub fn in_teams(&mut self, [lanes, splits]: [usize; 2], items: usize, run: usize, blocks: usize) -> &mut Self {
        let across = items.div_ceil(lanes * run);
        self.files.push(kernel!("teams"));
        self.groups = across * blocks;
        self.count("ITEMS", items).count("BLOCKS", blocks).count("GROUPS_ACROSS", across);
        self.count("LANES", lanes).count("SPLITS", splits)
    }

    /// Workgroups are laid out in rows of at most `widest`.
    pub fn into_dispatch(mut self, mut step: Step, widest: usize, half: bool) -> Dispatch {
        let rows = self.groups.div_ceil(widest);
        let per_row = self.groups.div_ceil(rows);
        let fields: String = self.numbers.iter().map(|(name, _)| format!("{name}: f32, ")).collect();
        self.count("GROUPS_PER_ROW", per_row).declare(format_args!("struct Numbers {{ {fields}}}"));
        self.declare("@group(0) @binding(0) var<uniform> numbers: Numbers;");

        let mut source = String::from(if half { "enable f16;\n" } else { "" }) + &self.declarations;
        self.files.iter().for_each(|file| unroll::append(&mut source, file, &self.counts));
        (step.kernel, step.bytes) = (self.name, self.traffic as u64);
        let numbers = self.numbers.into_iter().map(|(_, value)| value).collect();
        Dispatch { source, numbers, bindings: self.bindings, groups: [per_row as u32, rows as u32], step }
    }
}

/// The same walk with the fewest axes.
pub fn merged(axes: &[(usize, isize)]) -> Vec<(usize, isize)> {
    let mut merged: Vec<(usize, isize)> = Vec::new();
    for &(size, stride) in axes.iter().filter(|(size, _)| *size > 1) {
        match merged.last_mut() {
            Some(outer) if outer.1 == stride * size as isize => *outer = (outer.0 * size, stride),
            _ => merged.push((size, stride)),
        }
    }
    merged
}
