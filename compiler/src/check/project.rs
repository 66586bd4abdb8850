//! The declarations that are not nodes or connections: the project, params, envs and zones.

use std::collections::BTreeMap;

use elt_grammar::internal::{self as syntax, Block, Name, Value, ValueKind};
use elt_plan::{Location, Param, Pipeline, StorageLocation, Text, Tier, Type, Zone, check_ledger};

use super::connection::{PLACE, check_storage, denied_labels};
use super::names::{declare, declare_parent};
use crate::checker::{BlockRules, Checker};
use crate::diagnostic::{Code, Problem};
use crate::scalar::read_value;

const TIERS: [(&str, Tier); 3] = [("raw", Tier::Raw), ("trusted", Tier::Trusted), ("curated", Tier::Curated)];

pub(super) fn check_project(checker: &mut Checker, name: &Name, block: &Block) {
    declare(checker, "project", "project", name.span);
    checker.pipeline.project = Some(name.value.clone());
    let body =
        checker.body(block, &BlockRules::settings("a project", &["ledger", "lineage_url", "branches", "python"]));
    if let Some(ledger) = body.get("ledger").and_then(|ledger| checker.checked_text("ledger", ledger, check_ledger)) {
        checker.pipeline.ledger = ledger;
    }
    checker.pipeline.lineage_url =
        body.get("lineage_url").and_then(|url| checker.checked_text("lineage_url", url, Pipeline::check_lineage_url));
    checker.pipeline.python = body.get("python").and_then(|python| match checker.text(python)? {
        Text::Template(path) if !path.is_empty() => Some(Text::Template(path)),
        _ => checker.expected(python, "the name or the path of an interpreter, such as '.venv/bin/python'"),
    });
    checker.pipeline.branches = body.get("branches").and_then(|value| check_branches(checker, value));
}

/// A location alone, or a block with the settings of a zone's storage.
fn check_branches(checker: &mut Checker, value: &Value) -> Option<StorageLocation> {
    if let ValueKind::Map(block) = &value.value {
        let body = checker.body(block, &BlockRules::settings("`branches`", PLACE));
        return check_storage(checker, body, value.span);
    }
    let location = checker.checked_text("branches", value, |text| Location::parse(text).map(drop))?;
    Some(StorageLocation { location, options: BTreeMap::new(), ambient: false })
}

pub(super) fn check_param(
    checker: &mut Checker,
    name: &Name,
    written: &syntax::DataType,
    default: Option<&Value>,
    doc: Option<String>,
) {
    if written.nullable {
        checker.report(Problem::new(Code::InvalidType, written.span, "a param cannot be null").help("remove the `?`"));
    }
    match (declare(checker, "param", &name.value, name.span), checker.scalar_type(written, "a param")) {
        (Some(()), Some(data_type)) => {
            let value = default.and_then(|default| check_param_value(checker, default, &data_type));
            checker.pipeline.params.insert(name.value.clone(), Param { data_type, default: value.clone(), value, doc });
        }
        _ => drop(checker.broken.insert(name.value.clone())),
    }
}

fn check_param_value(checker: &mut Checker, value: &Value, data_type: &Type) -> Option<String> {
    let text = match &value.value {
        ValueKind::String(text) if text.contains("${") => {
            return checker.refuse(Problem::new(Code::InvalidValue, value.span, "a param's value cannot hold `${…}`"));
        }
        ValueKind::String(text) => text,
        ValueKind::Number(text) if !matches!(data_type, Type::String(_)) => text,
        ValueKind::Word(text) if *data_type == Type::Bool => text,
        ValueKind::Call { .. } => {
            let message = "a param's value is in the plan, so it cannot be a secret";
            let problem = Problem::new(Code::InvalidValue, value.span, message);
            return checker.refuse(problem.help("write `secret(…)` in the setting that needs it"));
        }
        _ => {
            return checker
                .expected(value, &format!("a value of type {data_type}; text and dates go in single quotes"));
        }
    };
    match read_value(text, data_type) {
        Ok(_) => Some(text.clone()),
        Err(cause) => checker.refuse(Problem::new(Code::InvalidValue, value.span, cause)),
    }
}

pub(super) fn check_env(checker: &mut Checker, name: &Name, block: &Block) {
    declare(checker, "env", &name.value, name.span);
    let params = checker.pipeline.params.clone();
    let broken = checker.broken.clone();
    let named_but_broken =
        block.settings.iter().map(|setting| &setting.name.value).filter(|name| broken.contains(*name));
    let known: Vec<&str> = params.keys().chain(named_but_broken).map(String::as_str).collect();
    let body = checker.body(block, &BlockRules::settings("an env", &known));
    let mut values = BTreeMap::new();
    for (name, param) in &params {
        let value = body.get(name).and_then(|value| check_param_value(checker, value, &param.data_type));
        values.extend(value.map(|value| (name.clone(), value)));
    }
    checker.pipeline.envs.insert(name.value.clone(), values);
}

pub(super) fn check_zone(checker: &mut Checker, name: &Name, tier: &Name, block: &Block, doc: Option<String>) {
    let declared = declare_parent(checker, name);
    let found = TIERS.iter().find(|(known, _)| *known == tier.value).map(|(_, tier)| *tier);
    let unknown = || Problem::unknown(Code::UnknownName, tier.span, "tier", &tier.value, &TIERS.map(|(name, _)| name));
    let tier = found.or_else(|| checker.refuse(unknown()));
    let body = checker.body(block, &BlockRules::settings("a zone", &[PLACE, &["deny", "iceberg"]].concat()));
    let deny = denied_labels(checker, body);
    let iceberg = checker.flag(body.get("iceberg")).unwrap_or(false);
    if let Some(value) = body.get("iceberg").filter(|_| iceberg && tier == Some(Tier::Raw)) {
        let message = "a raw zone holds files as they arrived, so it has no tables for Iceberg";
        checker.report(Problem::new(Code::WrongTier, value.span, message).help("set it on a trusted or curated zone"));
    }
    match (declared, tier, check_storage(checker, body, name.span)) {
        (Some(()), Some(tier), Some(place)) => {
            drop(checker.pipeline.zones.insert(name.value.clone(), Zone { tier, place, deny, iceberg, doc }))
        }
        _ => drop(checker.broken.insert(name.value.clone())),
    }
}

/// Checks that `name` is a zone of the tier that `writer` writes to.
pub(super) fn check_zone_tier(checker: &mut Checker, name: &Name, wanted: Tier, writer: &str) {
    let tier_name = |tier: Tier| TIERS.iter().find(|(_, known)| *known == tier).map_or("", |(name, _)| name);
    let zones = &checker.pipeline.zones;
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
        None if checker.broken.contains(&name.value) => return,
        None => Problem::unknown(Code::UnknownName, name.span, "zone", &name.value, &fitting),
    };
    checker.report(problem);
}
