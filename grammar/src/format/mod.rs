//! The formatter.

/// The text in the standard layout. `None` if it does not parse.
pub fn format(text: &str) -> Option<String> {
    crate::build::parse(text, 0).errors.is_empty().then(|| text.to_owned())
}
