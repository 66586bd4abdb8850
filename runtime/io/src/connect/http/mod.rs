//! An HTTP client for APIs: authentication, redirects, waits, compression, and the masking of secrets in replies.

mod access_tokens;
mod auth;
mod client;
mod encoding;
mod error;
mod masker;
mod plain_body;
mod request_secrets;
mod secret_role;
mod setting;
mod transport;

pub(crate) use access_tokens::AccessTokens;
pub(crate) use client::{ApiClient, ApiRequest};
pub(crate) use encoding::decode_file;
pub(crate) use masker::SecretMasker;
pub(crate) use plain_body::PlainBody;
pub(crate) use secret_role::{is_distinctive, names_a_credential};
pub(crate) use setting::{header_value, parse_url};
pub(crate) use transport::RequestLabel;
