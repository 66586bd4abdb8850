//! Reads a setting as a string, a choice, a number, a list or a map.

use std::collections::BTreeSet;
use std::fmt::Display;

use elt_grammar::internal::{Name, Setting, Span, Value, ValueKind};
use elt_plan::{Bindings, Text, expand, parse_duration};

use super::blocks::{BlockRules, CheckedBlock};
use super::state::Checker;
use crate::diagnostic::{Code, Problem};

impl Checker<'_> {
    pub(crate) fn expected<T>(&mut self, value: &Value, what: &str) -> Option<T> {
        self.refuse(Problem::new(Code::InvalidValue, value.span, format!("expected {what}")))
    }

    /// Reads a required string. Its name is the first word of `example`, which the help shows.
    pub(crate) fn required_text(&mut self, body: CheckedBlock, owner: Span, example: &str) -> Option<Text> {
        let value = self.required(body.get(example.split(' ').next()?), body, owner, example)?;
        self.text(value)
    }

    pub(crate) fn text(&mut self, value: &Value) -> Option<Text> {
        self.text_with(value, &[])
    }

    /// Reads a value of a map as a string. A number or a bool is accepted as its text.
    pub(crate) fn scalar(&mut self, value: &Value, own: &[&str]) -> Option<Text> {
        match &value.value {
            ValueKind::Number(digits) => Some(Text::Template(digits.clone())),
            ValueKind::Word(word) if word == "true" || word == "false" => Some(Text::Template(word.clone())),
            _ => self.text_with(value, own),
        }
    }

    /// Reads a string in which `${…}` may name a param, or one of `own`.
    pub(crate) fn text_with(&mut self, value: &Value, own: &[&str]) -> Option<Text> {
        match &value.value {
            ValueKind::String(template) => {
                let mut unknown = None;
                let expanded = expand(template, |name| {
                    if !self.pipeline.params.contains_key(name) && !self.broken.contains(name) && !own.contains(&name) {
                        unknown.get_or_insert(name.to_owned());
                    }
                    Ok(String::new())
                });
                match (expanded, unknown) {
                    (Err(cause), _) => {
                        self.refuse(Problem::new(Code::InvalidValue, value.span, format!("this string {cause}")))
                    }
                    (_, Some(name)) => {
                        let known: Vec<_> = self.pipeline.params.keys().collect();
                        let problem = Problem::unknown(Code::UnknownName, value.span, "param", &name, &known);
                        self.refuse(match name.as_str() {
                            "from" | "to" => {
                                problem.help("only a request or `args` has it, and only with `load watermark`")
                            }
                            "each" => problem.help("only a request has it, and only with `for_each`"),
                            _ => problem,
                        })
                    }
                    _ => Some(Text::Template(template.clone())),
                }
            }
            ValueKind::Call { function, arguments } if function.value == "secret" => match arguments.as_slice() {
                [Value { value: ValueKind::String(name), .. }]
                    if !name.is_empty() && !name.contains(['=', '\0', '$']) =>
                {
                    Some(Text::Secret { secret: name.clone() })
                }
                _ => self.expected(value, "the name of an environment variable, as in `secret('TOKEN')`"),
            },
            _ => self.expected(value, "a string in single quotes"),
        }
    }

    /// Reads a string that `check` must accept. If it needs a secret or an unset param, the runtime checks it instead.
    pub(crate) fn checked_text<T, E: Display>(
        &mut self,
        name: &str,
        value: &Value,
        check: impl FnOnce(&str) -> Result<T, E>,
    ) -> Option<Text> {
        let text = self.text(value)?;
        match self.known_value(&text).map(|known| check(&known)) {
            Some(Err(cause)) => self.refuse(Problem::new(Code::InvalidValue, value.span, format!("`{name}` {cause}"))),
            _ => Some(text),
        }
    }

    pub(crate) fn known_value(&self, text: &Text) -> Option<String> {
        text.resolve(Bindings { params: &self.pipeline.params, secret: &|_| None }).ok()
    }

    pub(crate) fn choice<T: Copy>(&mut self, value: Option<&Value>, choices: &[(&str, T)]) -> Option<T> {
        let value = value?;
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        let ValueKind::Word(word) = &value.value else {
            return self.expected(value, &format!("`{}`, without quotes", names.join("` or `")));
        };
        let chosen = choices.iter().find(|(name, _)| name == word).map(|(_, chosen)| *chosen);
        chosen.or_else(|| self.refuse(Problem::unknown(Code::InvalidValue, value.span, "value", word, &names)))
    }

    pub(crate) fn word<T: Copy>(&mut self, word: &Name, choices: &[(&str, T)]) -> Option<T> {
        self.choice(Some(&Value { value: ValueKind::Word(word.value.clone()), span: word.span }), choices)
    }

    pub(crate) fn kind_among(&mut self, kind: &Name, what: &str, known: &[&'static str]) -> Option<&'static str> {
        let found = known.iter().copied().find(|known| *known == kind.value);
        found.or_else(|| self.refuse(Problem::unknown(Code::UnknownName, kind.span, what, &kind.value, known)))
    }

    pub(crate) fn flag(&mut self, value: Option<&Value>) -> Option<bool> {
        self.choice(value, &[("true", true), ("false", false)])
    }

    pub(crate) fn count(&mut self, value: Option<&Value>, least: u64) -> Option<u64> {
        let value = value?;
        let count = if let ValueKind::Number(number) = &value.value { number.parse().ok() } else { None };
        count.filter(|&count| count >= least).or_else(|| self.expected(value, &format!("a whole number from {least}")))
    }

    pub(crate) fn list<'v>(&mut self, value: &'v Value, example: &str) -> &'v [Value] {
        match &value.value {
            ValueKind::List(items) => items,
            _ => self.expected(value, &format!("a list such as `{example}`")).unwrap_or(&[]),
        }
    }

    pub(crate) fn map<'v>(&mut self, value: &'v Value, example: &str) -> &'v [Setting] {
        let ValueKind::Map(block) = &value.value else {
            return self.expected(value, &format!("a map such as `{example}`")).unwrap_or(&[]);
        };
        let names: Vec<&str> = block.settings.iter().map(|entry| entry.name.value.as_str()).collect();
        self.body(block, &BlockRules::settings("a map", &names));
        &block.settings
    }

    /// A list of names, sorted.
    pub(crate) fn words(&mut self, list: Option<&Value>, example: &str, what: &str) -> Vec<String> {
        let items = list.map_or(&[][..], |list| self.list(list, example));
        let words = items.iter().filter_map(|item| match &item.value {
            ValueKind::Word(word) | ValueKind::String(word) => Some(word.clone()),
            _ => self.expected(item, what),
        });
        words.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// In microseconds.
    pub(crate) fn duration(&mut self, value: &Value) -> Option<i64> {
        let length = if let ValueKind::Duration(text) = &value.value { parse_duration(text) } else { None };
        length.or_else(|| self.expected(value, "a duration such as `30s`, `10m`, `2h` or `7d`, of up to 100 years"))
    }
}
