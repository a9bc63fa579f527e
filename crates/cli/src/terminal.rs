//! Text for people: messages, tables and amounts.

use std::io::{self, Write};

/// Text from a file, with the characters that could steer a terminal or reorder a line spelled out.
pub fn printable(text: &str) -> String {
    let steers = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().map(|c| if steers(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// Prints one line on stderr.
pub fn complain(level: &str, message: &str) {
    // With stderr closed, there is nobody left to tell.
    let _ = writeln!(io::stderr(), "{level}: {}", printable(message));
}

/// Commands call this once they have succeeded, so that a failure has one message.
pub fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| complain("warning", warning));
}

/// An amount with a decimal prefix, such as `300.8 M`, to which a unit may be appended.
pub fn scaled(amount: u64) -> String {
    let prefixes = [(1e12, 'T'), (1e9, 'G'), (1e6, 'M'), (1e3, 'k')];
    let Some((size, prefix)) = prefixes.into_iter().find(|&(size, _)| amount as f64 >= size) else {
        return format!("{amount} ");
    };
    let value = amount as f64 / size;
    format!("{value:.decimals$} {prefix}", decimals = 3 - value.log10().min(2.0) as usize)
}

/// Prints cells in columns. A heading that begins with `>` sets its column flush right.
pub fn table<const N: usize>(
    out: &mut impl Write,
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let titles = headings.map(|heading| heading.trim_start_matches('>').to_owned());
    let rows: Vec<_> = [titles].into_iter().chain(rows).map(|row| row.map(|cell| printable(&cell))).collect();
    // One long cell must not push all other rows apart.
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count().min(60)).max().unwrap_or(0);
    let widths: [_; N] = std::array::from_fn(width);
    rows.iter().try_for_each(|row| {
        let cells = row.iter().zip(widths).zip(headings).map(|((cell, width), heading)| {
            if heading.starts_with('>') { format!("{cell:>width$}  ") } else { format!("{cell:width$}  ") }
        });
        writeln!(out, "{}", cells.collect::<String>().trim_end())
    })
}
