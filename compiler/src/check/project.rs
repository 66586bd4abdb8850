//! The declarations round the graph: the project, params, envs, zones and sources.

use std::collections::BTreeMap;

use elt_grammar::internal::{self as syntax, Block, Name, StatementKind, Value, ValueKind};

use super::Checker;
use super::dataset::STREAM;
use super::settings::Shape;
use crate::diagnostic::{Code, Problem};
use crate::plan::model::{Param, Source, SourceKind, Tier, Zone, local_path};
use crate::plan::text::Text;
use crate::text::read_value;
use crate::types::Type;

const TIERS: [(&str, Tier); 3] = [("raw", Tier::Raw), ("trusted", Tier::Trusted), ("curated", Tier::Curated)];
const LATER_SOURCES: &[&str] = &["postgres", "mysql", "sqlite", "odbc", "rest", "kusto"];

impl<'a> Checker<'a> {
    pub(super) fn project(&mut self, name: &Name, block: &Block) {
        self.declare("project", "project", name.span);
        self.pipeline.project = Some(name.value.clone());
        let body = self.body(block, &Shape { later: &["lineage_url"], ..Shape::settings("a project", &["ledger"]) });
        if let Some(ledger) = body.get("ledger").and_then(|ledger| self.path_setting("ledger", ledger)) {
            self.pipeline.ledger = ledger;
        }
    }

    pub(super) fn param(
        &mut self,
        name: &Name,
        written: &syntax::DataType,
        default: Option<&Value>,
        doc: Option<String>,
    ) {
        if written.nullable {
            self.report(Problem::new(Code::InvalidType, written.span, "a param cannot be null").help("remove the `?`"));
        }
        match (self.declare("param", &name.value, name.span), self.scalar_type(written, "a param")) {
            (Some(()), Some(data_type)) => {
                let value = default.and_then(|default| self.param_value(default, &data_type));
                self.pipeline
                    .params
                    .insert(name.value.clone(), Param { data_type, default: value.clone(), value, doc });
            }
            _ => drop(self.broken.insert(name.value.clone())),
        }
    }

    fn param_value(&mut self, value: &Value, data_type: &Type) -> Option<String> {
        let text = match &value.value {
            ValueKind::String(text) if text.contains("${") => {
                return self.refuse(Problem::new(Code::InvalidValue, value.span, "a param's value cannot hold `${…}`"));
            }
            ValueKind::String(text) => text,
            ValueKind::Number(text) if !matches!(data_type, Type::String(_)) => text,
            ValueKind::Word(text) if *data_type == Type::Bool => text,
            ValueKind::Call { .. } => {
                let problem = Problem::new(
                    Code::InvalidValue,
                    value.span,
                    "a param's value is in the plan, so it cannot be a secret",
                );
                return self.refuse(problem.help("write `secret(…)` in the setting that needs it"));
            }
            _ => {
                return self
                    .expected(value, &format!("a value of type {data_type}; text and dates go in single quotes"));
            }
        };
        match read_value(text, data_type) {
            Ok(_) => Some(text.clone()),
            Err(cause) => self.refuse(Problem::new(Code::InvalidValue, value.span, cause)),
        }
    }

    pub(super) fn env(&mut self, name: &Name, block: &Block) {
        self.declare("env", &name.value, name.span);
        let params = self.pipeline.params.clone();
        let broken = self.broken.clone();
        let named_but_broken =
            block.settings.iter().map(|setting| &setting.name.value).filter(|name| broken.contains(*name));
        let known: Vec<&str> = params.keys().chain(named_but_broken).map(String::as_str).collect();
        let body = self.body(block, &Shape::settings("an env", &known));
        let mut values = BTreeMap::new();
        for (name, param) in &params {
            let value = body.get(name).and_then(|value| self.param_value(value, &param.data_type));
            values.extend(value.map(|value| (name.clone(), value)));
        }
        self.pipeline.envs.insert(name.value.clone(), values);
    }

    pub(super) fn zone(&mut self, name: &Name, tier: &Name, block: &Block, doc: Option<String>) {
        let declared = self.declare_parent(name);
        let found = TIERS.iter().find(|(known, _)| *known == tier.value).map(|(_, tier)| *tier);
        let unknown =
            || Problem::unknown(Code::UnknownName, tier.span, "tier", &tier.value, &TIERS.map(|(name, _)| name));
        let tier = found.or_else(|| self.refuse(unknown()));
        let shape = Shape { later: &["options", "auth"], ..Shape::settings("a zone", &["location", "deny"]) };
        let deny = block.settings.iter().find(|setting| setting.name.value == "deny").map(|setting| &setting.value);
        let deny = self.words(deny, "[pii]", "a label's name, without `@`");
        match (declared, tier, self.location(name, block, &shape)) {
            (Some(()), Some(tier), Some(location)) => {
                drop(self.pipeline.zones.insert(name.value.clone(), Zone { tier, location, deny, doc }))
            }
            _ => drop(self.broken.insert(name.value.clone())),
        }
    }

    pub(super) fn source(&mut self, name: &Name, kind: &Name, block: &'a Block, doc: Option<String>) {
        let declared = self.declare_parent(name);
        let settings = [STREAM.settings, &["location"]].concat();
        let before = self.errors;
        let location = match kind.value.as_str() {
            "files" => self.location(
                name,
                block,
                &Shape { owner: "a source", settings: &settings, later: &["options", "auth"], ..STREAM },
            ),
            other if LATER_SOURCES.contains(&other) => {
                self.refuse(Problem::unsupported(kind.span, format_args!("a `{other}` source")))
            }
            other => self.refuse(Problem::unknown(Code::UnknownName, kind.span, "kind of source", other, &["files"])),
        };
        self.defaults.insert(name.value.clone(), block);
        let is_whole = self.errors == before
            && !block.statements.iter().any(|statement| matches!(statement.kind, StatementKind::Broken));
        match declared.and(location).filter(|_| is_whole) {
            Some(location) => drop(
                self.pipeline.sources.insert(name.value.clone(), Source { kind: SourceKind::Files { location }, doc }),
            ),
            None => drop(self.broken.insert(name.value.clone())),
        }
    }

    /// Zones and sources share one namespace, since either can stand before the dot in SQL.
    fn declare_parent(&mut self, name: &Name) -> Option<()> {
        if name.value == "elt" {
            let problem = Problem::new(
                Code::InvalidName,
                name.span,
                "the name `elt` is taken by `elt.instances` and `elt.rejects`",
            );
            return self.refuse(problem.help("choose another name"));
        }
        self.plain_name(name)?;
        self.declare("parent", &name.value, name.span)
    }

    fn location(&mut self, owner: &Name, block: &Block, shape: &Shape) -> Option<Text> {
        let body = self.body(block, shape);
        let location = self.required(body.get("location"), body, owner.span, "location = 'folder'")?;
        self.path_setting("location", location)
    }

    fn path_setting(&mut self, name: &str, value: &Value) -> Option<Text> {
        self.checked_text(name, value, |path| local_path(path).map(drop))
    }

    /// Checks that `name` is a zone of the tier that `writer` writes to.
    pub(super) fn zone_of_tier(&mut self, name: &Name, wanted: Tier, writer: &str) {
        let tier_name = |tier: Tier| TIERS.iter().find(|(_, known)| *known == tier).map_or("", |(name, _)| name);
        let zones = &self.pipeline.zones;
        let fitting: Vec<_> = zones.iter().filter(|(_, zone)| zone.tier == wanted).map(|(name, _)| name).collect();
        let problem = match zones.get(&name.value) {
            Some(zone) if zone.tier == wanted => return,
            Some(zone) => {
                let message = format!(
                    "{writer} writes to a {} zone, and `{}` is {}",
                    tier_name(wanted),
                    name.value,
                    tier_name(zone.tier)
                );
                let help = match fitting.first() {
                    Some(other) => format!("write to `{other}`"),
                    None => format!("declare one: `zone NAME: {} {{ location = '…' }}`", tier_name(wanted)),
                };
                Problem::new(Code::WrongTier, name.span, message).help(help)
            }
            None if self.broken.contains(&name.value) => return,
            None => Problem::unknown(Code::UnknownName, name.span, "zone", &name.value, &fitting),
        };
        self.report(problem);
    }
}
