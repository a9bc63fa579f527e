//! The labels of record nodes, in which any text stays text.

/// Converters join the names of fused operators into hundreds of characters, which would decide the drawing's width.
const LINE_LENGTH: usize = 44;
const MOST_LINES: usize = 3;
/// With the two limits above, this keeps a label within the 16 KiB that Graphviz reads of a string.
const MOST_ENTRIES: usize = 24;

/// A title above a box for each group of entries that is not empty.
pub(super) fn record(title: &str, groups: &[&[(String, String)]]) -> String {
    let mut label = format!("{{{title}");
    for entries in groups.iter().filter(|entries| !entries.is_empty()) {
        label.push('|');
        label.extend(entries.iter().take(MOST_ENTRIES).map(|(key, value)| entry(key, value)));
        if entries.len() > MOST_ENTRIES {
            label += &format!("and {} more\\l", entries.len() - MOST_ENTRIES);
        }
    }
    label + "}"
}

/// `key : value` in lines that are set flush left, and end after a separator where they can.
fn entry(key: &str, value: &str) -> String {
    let text: Vec<_> = format!("{key} : {value}").chars().collect();
    let (mut rest, mut lines) = (&text[..], Vec::new());
    while !rest.is_empty() && lines.len() < MOST_LINES {
        let last_break = rest.get(..LINE_LENGTH).and_then(|line| line.iter().rposition(|c| "/;,".contains(*c)));
        let length = if rest.len() <= LINE_LENGTH { rest.len() } else { last_break.map_or(LINE_LENGTH, |at| at + 1) };
        lines.push(escaped(&String::from_iter(&rest[..length])));
        rest = &rest[length..];
    }
    lines.join(r"\l\ \ \ \ ") + if rest.is_empty() { r"\l" } else { r"…\l" }
}

/// Text that neither the dot language, nor a record, nor the XML of an SVG file takes for anything else.
fn escaped(text: &str) -> String {
    let mut label = String::new();
    for c in text.chars() {
        match c {
            '"' | '\\' | '{' | '}' | '|' | '<' | '>' => label.extend(['\\', c]),
            '&' => label += "&amp;",
            // A record keeps only one of several plain spaces.
            ' ' if label.ends_with(' ') => label += r"\ ",
            _ if c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{fffe}' | '\u{ffff}') => {
                label += &escaped(&c.escape_default().to_string());
            }
            _ => label.push(c),
        }
    }
    label
}
