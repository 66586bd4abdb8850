//! Keeps the credentials that a program was given out of what it prints, since that is stored in the lake.

use memchr::memmem;
use serde_json::Value;

use crate::connect::http::{is_distinctive, names_a_credential};

#[derive(Clone, Default)]
pub(crate) struct Credentials(Vec<Credential>);

#[derive(Clone)]
struct Credential {
    value: String,
    /// The value as it is inside a string of JSON.
    in_json: String,
    /// What a stored state has in its place.
    placeholder: String,
}

impl Credentials {
    pub(crate) const NOTE: &str = "the program printed one of its secrets, which lands as `***`";

    /// A secret that could also be data, such as an account's id or a short word, is left out.
    pub(super) fn add(&mut self, secret: &str, given_as: &str, value: &str) {
        let value = value.trim();
        let has_password = url::Url::parse(value).is_ok_and(|url| url.password().is_some());
        if (names_a_credential(secret) || names_a_credential(given_as) || has_password) && is_distinctive(value) {
            let (in_json, placeholder) = (in_json(value), in_json(&format!("${{secret:{secret}}}")));
            self.0.push(Credential { value: value.to_owned(), in_json, placeholder });
            // One secret may contain another.
            self.0.sort_by_key(|credential| std::cmp::Reverse(credential.value.len()));
        }
    }

    /// Returns `None` if there is nothing to mask.
    pub(crate) fn mask(&self, data: &[u8]) -> Option<Vec<u8>> {
        let mut masked: Option<Vec<u8>> = None;
        for form in self.0.iter().flat_map(|credential| [&credential.value, &credential.in_json]) {
            let (data, mut result, mut copied) = (masked.as_deref().unwrap_or(data), Vec::new(), 0);
            for start in memmem::find_iter(data, form) {
                result.extend([&data[copied..start], b"***"].concat());
                copied = start + form.len();
            }
            if copied > 0 {
                result.extend(&data[copied..]);
                masked = Some(result);
            }
        }
        masked
    }

    /// A connector's state, with the name of each credential in place of its value.
    pub(crate) fn hide_in_state(&self, state: String) -> String {
        self.0.iter().fold(state, |state, credential| state.replace(&credential.in_json, &credential.placeholder))
    }

    pub(crate) fn restore_in_state(&self, state: String) -> String {
        self.0.iter().fold(state, |state, credential| state.replace(&credential.placeholder, &credential.in_json))
    }
}

fn in_json(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}
