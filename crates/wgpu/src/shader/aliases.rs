//! Replaces each type alias by the type that it stands for.
//!
//! naga takes an alias for a type of its own, and for DirectX 12 then defines that type's helper functions twice.

/// The same source without its lines `alias Name = type;`.
pub fn expand(mut source: String) -> String {
    while let Some(start) = source.find("\nalias ") {
        let end = start + source[start..].find(';').expect("an alias ends with a semicolon");
        let line: String = source.drain(start..=end).collect();
        let (name, target) = line["\nalias ".len()..line.len() - 1].split_once(" = ").expect("an alias has a target");
        let is_outside_word = |c: char| !c.is_ascii_alphanumeric() && c != '_';
        let mut expanded = String::with_capacity(source.len());
        let mut copied = 0;
        for (at, _) in source.match_indices(name) {
            let after = at + name.len();
            if source[..at].ends_with(is_outside_word) && source[after..].starts_with(is_outside_word) {
                expanded.extend([&source[copied..at], target]);
                copied = after;
            }
        }
        source = expanded + &source[copied..];
    }
    source
}
