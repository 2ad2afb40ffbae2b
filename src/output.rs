//! Text for terminals. Whatever users wrote is shown, and never obeyed.

use std::io::Write;

use anyhow::Result;
use comfy_table::{Table, presets};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::Value;

/// A heading, and the JSON pointer of what goes under it.
pub type Column = (&'static str, &'static str);

const MAX_CELL_CHARS: usize = 100;

/// Writes a line to standard output; unlike `println!`, a closed pipe is an error and not a panic.
pub fn say(text: &str) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{text}")?)
}

/// Escapes what a terminal would act on, apart from line ends and tabs.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.replace("\r\n", "\n").chars() {
        let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if reorders || (character.is_control() && !matches!(character, '\n' | '\t')) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// A value on one line.
pub fn inline(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => text.replace('\n', "\\n"),
        Value::Array(items) => items.iter().map(inline).collect::<Vec<_>>().join(", "),
        Value::Object(fields) => {
            let fields = fields.iter().filter(|(_, value)| !value.is_null());
            let field = |(name, value): (&String, &Value)| match value {
                Value::Object(_) => format!("{name}=({})", inline(value)),
                _ => format!("{name}={}", inline(value)),
            };
            fields.map(field).collect::<Vec<_>>().join(" ")
        }
        other => other.to_string(),
    }
}

pub fn table<Row: IntoIterator<Item = String>>(
    headings: &[&str],
    rows: impl IntoIterator<Item = Row>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    if !headings.is_empty() {
        table.set_header(headings.iter().copied());
    }
    table.add_rows(
        rows.into_iter().map(|row| row.into_iter().map(|cell| printable(&cell)).collect::<Vec<_>>()),
    );
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

pub fn rows(items: &[Value], what: &str, columns: &[Column]) -> String {
    if items.is_empty() {
        return format!("There are no {what}.");
    }
    let cell = |item: &Value, pointer| {
        let text = inline(item.pointer(pointer).unwrap_or(&Value::Null));
        text.char_indices()
            .nth(MAX_CELL_CHARS)
            .map_or(text.clone(), |(cut, _)| format!("{}...", &text[..cut]))
    };
    let headings: Vec<_> = columns.iter().map(|(heading, _)| *heading).collect();
    table(&headings, items.iter().map(|item| columns.iter().map(move |(_, pointer)| cell(item, pointer))))
}

/// An object's fields, one to a line, leaving out the empty ones.
pub fn fields(thing: &Value) -> String {
    let fields = thing.as_object().into_iter().flatten();
    let fields = fields
        .filter(|(_, value)| !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty()));
    let text = |value: &Value| match value.as_array().filter(|items| items[0].is_object()) {
        Some(items) => items.iter().map(inline).collect::<Vec<_>>().join("\n"),
        None => inline(value),
    };
    table(&[], fields.map(|(name, value)| [name.clone(), text(value)]))
}

/// A bar on standard error, shown only if that is a terminal.
pub fn progress_bar(length: u64, label: &str) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {human_pos}/{human_len}, {eta} left");
    ProgressBar::new(length).with_style(style.expect("the template is valid")).with_message(label.to_owned())
}

/// Writes a line to standard error. Unlike `eprintln`, it does no harm if nobody reads that any more.
macro_rules! note {
    ($($text:tt)+) => {{
        use std::io::Write;
        let _ = writeln!(std::io::stderr(), $($text)+);
    }};
}
pub(crate) use note;
