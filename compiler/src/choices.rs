//! What may stand at a place, for an editor. The answer comes from the checks, so there is no second list to keep.

use crate::check::{SourceFile, compile};

/// A name that means nothing. Where the compiler finds it unknown, its help lists every name that it does know.
pub const QUESTION: &str = "elt_what_may_stand_here";

const ANSWER: &str = "the choices are:\n";

pub struct Choice {
    pub name: String,
    /// The code of the diagnostic that lists it, such as `unknown-setting`.
    pub code: &'static str,
}

pub(crate) fn answer<S: AsRef<str>>(known: &[S]) -> String {
    ANSWER.to_owned() + &known.iter().map(S::as_ref).collect::<Vec<_>>().join("\n")
}

/// The names that would do in place of each `QUESTION` in the files.
pub fn choices(files: &[SourceFile]) -> Vec<Choice> {
    let mut choices = Vec::new();
    for diagnostic in compile(files).diagnostics {
        let names = diagnostic.help.as_deref().and_then(|help| help.strip_prefix(ANSWER)).unwrap_or_default();
        choices.extend(names.lines().map(|name| Choice { name: name.to_owned(), code: diagnostic.code }));
    }
    choices
}
