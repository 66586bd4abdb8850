//! Guesses what a secret is for, from its value and from the name under which it is sent.

/// The name of a credential usually ends in one of these, as `api_key` does.
const CREDENTIAL_WORDS: [&str; 17] = [
    "key",
    "token",
    "secret",
    "password",
    "pass",
    "pwd",
    "pw",
    "passwd",
    "passcode",
    "credential",
    "jwt",
    "auth",
    "authorization",
    "bearer",
    "basic",
    "sig",
    "signature",
];

/// The name of a param or a header that says whose data is wanted usually ends in one of these.
const IDENTIFIER_WORDS: [&str; 13] = [
    "id",
    "account",
    "user",
    "username",
    "login",
    "email",
    "org",
    "organization",
    "tenant",
    "company",
    "project",
    "workspace",
    "domain",
];

/// These end in `id`, but some APIs use them for their key.
const KEY_NAMES: [&str; 3] = ["appid", "sessionid", "sessid"];

/// What APIs take as the password when the user name is the key.
const DUMMY_PASSWORDS: [&str; 10] =
    ["x-oauth-basic", "api_token", "api_key", "apikey", "token", "none", "null", "unused", "dummy", "nopass"];

/// What a secret is for. This decides whether records may contain it as ordinary data.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SecretRole {
    /// It grants access, so it is masked inside the records too.
    Credential,
    /// Inside the records it is masked only where it looks like a credential: in `name=value`, or after a name such as
    /// `token`.
    Unknown,
    /// For example, an account's id. It is never masked inside the records.
    Identifier,
}

impl SecretRole {
    pub(super) fn of_header(name: &str) -> SecretRole {
        if names_an_identifier(name) { SecretRole::Identifier } else { SecretRole::Credential }
    }

    pub(super) fn of_param(name: &str, value: &str) -> SecretRole {
        if names_an_identifier(name) {
            SecretRole::Identifier
        } else if names_a_credential(name) || looks_like_key(value) {
            SecretRole::Credential
        } else {
            SecretRole::Unknown
        }
    }
}

fn names_an_identifier(name: &str) -> bool {
    let name = name.to_lowercase().replace(['_', '-'], "");
    let ends_with_any = |words: &[&str]| words.iter().any(|word| name.ends_with(word));
    ends_with_any(&IDENTIFIER_WORDS) && !ends_with_any(&KEY_NAMES)
}

pub(super) fn is_placeholder(password: &str) -> bool {
    let password = password.trim().to_lowercase();
    password.chars().all(|character| "x_-*.".contains(character)) || DUMMY_PASSWORDS.contains(&password.as_str())
}

/// Whether a text looks randomly generated, unlike a word or a version number.
pub(super) fn looks_like_key(text: &str) -> bool {
    text.len() >= 12 && is_distinctive(text) && text.contains(|character: char| character.is_ascii_digit())
}

pub(crate) fn names_a_credential(name: &str) -> bool {
    let name = name.to_lowercase();
    CREDENTIAL_WORDS.iter().any(|word| name.ends_with(word))
}

/// Whether this text is unlikely to appear in data by chance. A short word or a short number is not distinctive.
pub(crate) fn is_distinctive(text: &str) -> bool {
    let is_uniform = text.chars().all(char::is_alphabetic) || text.chars().all(char::is_numeric);
    text.len() >= if is_uniform { 16 } else { 8 }
}
