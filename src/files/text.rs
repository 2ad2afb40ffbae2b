//! A file's text, whatever its encoding and its line ends.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

const MAX_BYTES: u64 = 1024 * 1024 * 1024;

fn decode(bytes: Vec<u8>, name: &str) -> Result<String> {
    match bytes[..] {
        [0x1f, 0x8b, ..] => bail!("it is compressed; unpack it with gunzip"),
        [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => {
            bail!("it is a spreadsheet or an archive; save it as CSV")
        }
        _ => {}
    }
    // A byte order mark overrides this.
    let unmarked = match bytes[..] {
        [1..=255, 0, _, 0, ..] => UTF_16LE,
        [0, 1..=255, 0, _, ..] => UTF_16BE,
        _ => std::str::from_utf8(&bytes).map_or(WINDOWS_1252, |_| UTF_8),
    };
    let (text, encoding, is_malformed) = unmarked.decode(&bytes);
    ensure!(!is_malformed, "it begins as {} but does not go on so", encoding.name());
    if encoding == WINDOWS_1252 {
        eprintln!("warning: {name} is not UTF-8, so it is read as Windows-1252");
    }
    ensure!(!text.contains('\0'), "it is not a text file");
    // Old editors end a file with Ctrl-Z.
    Ok(text.trim_end_matches('\u{1a}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// Reads a file, or standard input for `-`. Every line of the text ends in `\n` alone.
pub fn read(path: &Path) -> Result<String> {
    let name = path.display().to_string();
    let read = || {
        let source: Box<dyn Read> =
            if name == "-" { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(path)?) };
        let mut bytes = Vec::new();
        source.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_BYTES, "it is larger than 1 GiB; split it");
        decode(bytes, &name)
    };
    read().with_context(|| format!("cannot read {name}"))
}

/// An error gives the line's number and not its text, which may hold a secret.
pub fn read_toml<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T> {
    let text = read(path)?;
    toml::from_str(&text).map_err(|error| {
        let line = text[..error.span().map_or(0, |span| span.start)].matches('\n').count() + 1;
        let is_odd = |character: &char| {
            character.is_whitespace() && !character.is_ascii() || "“”‘’".contains(*character)
        };
        let odd = text.lines().nth(line - 1).unwrap_or_default().chars().find(is_odd);
        let hint = odd
            .map(|odd| format!("; it has U+{:04X}, where a plain space or quote may be meant", odd as u32));
        anyhow::anyhow!("{}, line {line}: {}{}", path.display(), error.message(), hint.unwrap_or_default())
    })
}
