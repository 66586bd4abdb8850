//! Converts between a store's paths and a server's, which are any bytes.
//!
//! A store's path is UTF-8 without control characters. So each other byte of a name becomes a character of Unicode's
//! private use area, from which the byte is restored when the file is opened.

use std::ops::RangeInclusive;

use object_store::path::{Path, PathPart};

use super::error::{Result, SftpError};

const ESCAPES: RangeInclusive<char> = '\u{F700}'..='\u{F7FF}';

/// A relative path, if its first folder is `~`. A server resolves those from the user's home folder.
pub(super) fn server_path(path: &Path) -> Vec<u8> {
    let text = match path.as_ref() {
        "~" => ".".to_owned(),
        text => text.strip_prefix("~/").map_or_else(|| format!("/{text}"), |rest| format!("./{rest}")),
    };
    let mut bytes = Vec::new();
    for character in text.chars() {
        if ESCAPES.contains(&character) {
            bytes.push(character as u8);
        } else {
            bytes.extend(character.encode_utf8(&mut [0; 4]).bytes());
        }
    }
    bytes
}

/// The path of the entry that the server calls `name`.
pub(super) fn child(folder: &Path, name: &[u8]) -> Result<Path> {
    let escape = |byte: u8| char::from_u32(u32::from(*ESCAPES.start()) + u32::from(byte));
    let mut text = String::new();
    for chunk in name.utf8_chunks() {
        for character in chunk.valid().chars() {
            if character.is_ascii_control() || ESCAPES.contains(&character) {
                text.extend(character.encode_utf8(&mut [0; 4]).bytes().filter_map(escape));
            } else {
                text.push(character);
            }
        }
        text.extend(chunk.invalid().iter().copied().filter_map(escape));
    }
    Ok(folder.clone().join(PathPart::parse(&text).map_err(|_| SftpError::Protocol)?))
}

/// The path itself, and then each folder above it.
pub(super) fn ancestors(path: &Path) -> Vec<Path> {
    std::iter::successors(Some(path.clone()), Path::parent).collect()
}
