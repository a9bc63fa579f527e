//! Writes out the loops that are marked `// unrolled`.
//!
//! An array stays in registers only if every index is a constant. WGSL has no way to ask for that, and drivers differ
//! in what they unroll. A marked loop is also valid as it stands, and means the same.

use std::collections::HashMap;

/// Appends a kernel's source. A marked loop must count from zero, up to a number or to one of `counts`.
pub fn append(source: &mut String, kernel: &str, counts: &HashMap<String, usize>) {
    append_lines(source, &kernel.lines().collect::<Vec<_>>(), counts);
}

fn append_lines(source: &mut String, mut lines: &[&str], counts: &HashMap<String, usize>) {
    while let [line, rest @ ..] = lines {
        lines = rest;
        let Some((indent, variable, bound)) = marked_loop(line) else {
            source.extend([line, "\n"]);
            continue;
        };
        let end = rest.iter().position(|line| line.strip_prefix(indent) == Some("}")).expect("the loop is closed");
        for turn in 0..bound.parse().unwrap_or_else(|_| counts[bound]) {
            // Not a `const`: that would make an index an error even in a branch that is never taken.
            *source += &format!("{indent}{{ let {variable} = {turn}u;\n");
            append_lines(source, &rest[..=end], counts);
        }
        lines = &rest[end + 1..];
    }
}

/// The indentation, the variable and the bound of `for (var i = 0u; i < BOUND; i++) { // unrolled`.
fn marked_loop(line: &str) -> Option<(&str, &str, &str)> {
    let (indent, head) = line.strip_suffix("// unrolled")?.split_once("for (var ")?;
    let (variable, bound) = head.split("; ").nth(1)?.split_once(" < ")?;
    Some((indent, variable, bound))
}
