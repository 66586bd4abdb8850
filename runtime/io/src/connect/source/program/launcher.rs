//! Turns the settings of a source into a program that is ready to start.

use std::sync::Arc;
use std::time::Duration;

use elt_plan::{Executable, Payload, Pipeline, TemplateError, Text, Type};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::credentials::Credentials;
use crate::base::{Cancellation, Cause, Error, Program, Result, Settings};
use crate::lake::catalog::Catalog;

#[derive(Debug, thiserror::Error)]
enum LaunchError {
    #[error("`{setting}` {cause}")]
    Unresolved { setting: String, cause: TemplateError },
    /// Only a plan that was edited by hand can have this error and the next.
    #[error("`{name}` names no program to run")]
    NoProgram { name: String },
    #[error("`{name}` has a secret among its arguments, which other users can see; move it to `variables`")]
    SecretArgument { name: String },
}

impl Cause for LaunchError {}

#[derive(Clone)]
pub(crate) struct Launcher {
    settings: Arc<Settings>,
    pipeline: Arc<Pipeline>,
    /// The source's name.
    pub(crate) name: String,
    pub(crate) executable: Executable,
    pub(crate) cancel: Cancellation,
}

impl Launcher {
    pub(crate) fn new(catalog: &Catalog, source: &str, cancel: &Cancellation) -> Result<Launcher> {
        let name = source.to_owned();
        let Some(executable) = catalog.source(source)?.executable().cloned() else {
            return Err(LaunchError::NoProgram { name }.into());
        };
        let (settings, pipeline) = (Arc::clone(&catalog.settings), Arc::clone(&catalog.pipeline));
        Ok(Launcher { settings, pipeline, name, executable, cancel: cancel.clone() })
    }

    pub(crate) fn program(&self, timeout_ms: Option<u64>) -> Result<Program> {
        let run = self.arguments("run", &self.executable.run, &|_| None)?;
        let (first, rest) = run.split_first().ok_or_else(|| LaunchError::NoProgram { name: self.name.clone() })?;
        let mut program = Program::new(&self.settings, &self.pipeline, first).arguments(rest);
        for (name, value) in &self.executable.variables {
            program = program.variable(name, self.text("variables", value)?);
        }
        Ok(program.timeout(timeout_ms.map(Duration::from_millis)))
    }

    /// `own` provides the values of `${…}` that are not params.
    pub(super) fn arguments(
        &self,
        setting: &str,
        texts: &[Text],
        own: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Vec<String>> {
        let resolve = |text: &Text| match text {
            Text::Secret { .. } => Err(LaunchError::SecretArgument { name: self.name.clone() }.into()),
            _ => self
                .settings
                .with_bindings(|bindings| text.resolve_with(bindings, own))
                .map_err(|cause| Error::from(LaunchError::Unresolved { setting: setting.to_owned(), cause })),
        };
        texts.iter().map(resolve).collect()
    }

    pub(super) fn text(&self, setting: &str, text: &Text) -> Result<String> {
        let value = self.settings.text(&format!("the `{setting}` of `{}`", self.name), text)?;
        // A traceback may quote a secret inside a URL, or only the password of one.
        if let Text::Secret { .. } = text {
            const IN_URL: &percent_encoding::AsciiSet =
                &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
            self.settings.keep_secret(&utf8_percent_encode(&value, IN_URL).to_string());
            self.settings.keep_secret(value.trim());
            if let Some(password) = url::Url::parse(&value).ok().as_ref().and_then(url::Url::password) {
                self.settings.keep_secret(password);
                self.settings.keep_secret(&percent_encoding::percent_decode_str(password).decode_utf8_lossy());
            }
        }
        Ok(value)
    }

    /// The source's `config` as JSON, with its secrets.
    pub(crate) fn config(&self) -> Result<String> {
        self.executable.config.as_ref().map_or(Ok("{}".to_owned()), |config| self.json(config))
    }

    /// It is written as text, so that a number keeps all its digits.
    fn json(&self, payload: &Payload) -> Result<String> {
        Ok(match payload {
            Payload::Literal(literal) => literal.clone(),
            Payload::Text(text) => {
                let value = self.text("config", text)?;
                let is_literal = self.is_typed_param(text)
                    && matches!(serde_json::from_str(&value), Ok(Value::Number(_) | Value::Bool(_)));
                if is_literal { value } else { Value::from(value).to_string() }
            }
            Payload::List(items) => {
                format!("[{}]", items.iter().map(|item| self.json(item)).collect::<Result<Vec<_>>>()?.join(","))
            }
            Payload::Map(entries) => {
                let entry = |(name, value): &(String, _)| Ok(format!("{}:{}", Value::from(&**name), self.json(value)?));
                format!("{{{}}}", entries.iter().map(entry).collect::<Result<Vec<_>>>()?.join(","))
            }
        })
    }

    /// Whether the text is just one param, which is not a string.
    fn is_typed_param(&self, text: &Text) -> bool {
        let Text::Template(template) = text else { return false };
        let param = template.strip_prefix("${").and_then(|rest| self.settings.params.get(rest.strip_suffix('}')?));
        param.is_some_and(|param| !matches!(param.data_type, Type::String(_)))
    }

    /// The credentials among the secrets that the program is given.
    pub(crate) fn credentials(&self) -> Result<Credentials> {
        let mut credentials = Credentials::default();
        let mut texts =
            Vec::from_iter(self.executable.variables.iter().map(|(name, text)| ("variables", &**name, text)));
        let mut waiting = Vec::from_iter(self.executable.config.iter().map(|config| ("", config)));
        while let Some((name, payload)) = waiting.pop() {
            match payload {
                Payload::Text(text) => texts.push(("config", name, text)),
                Payload::Literal(_) => {}
                Payload::List(items) => waiting.extend(items.iter().map(|item| (name, item))),
                Payload::Map(entries) => waiting.extend(entries.iter().map(|(name, value)| (&**name, value))),
            }
        }
        for (setting, name, text) in texts {
            if let Text::Secret { secret } = text {
                credentials.add(secret, name, &self.text(setting, text)?);
            }
        }
        Ok(credentials)
    }

    pub(crate) fn scrub(&self, text: &str) -> String {
        self.settings.scrub(text)
    }
}
