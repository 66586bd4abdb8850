//! Sources that are programs, and their streams.

use std::collections::BTreeMap;

use elt_grammar::internal::{NodeName, Span, StatementKind, Value, ValueKind};
use elt_plan::{Column, Executable, Load, Selection, Text};

use super::request::check_payload;
use crate::checker::{CheckedBlock, Checker};
use crate::diagnostic::{Code, Problem};

/// The names in `${…}` that are not params, and that each run of a command fills in.
const RANGE: &[&str] = &["from", "to"];

pub(super) fn check_executable(checker: &mut Checker, body: CheckedBlock, owner: Span) -> Option<Executable> {
    const EXAMPLE: &str = "['python3', 'fetch.py']";
    let mut variables = BTreeMap::new();
    for entry in body.get("variables").map_or(&[][..], |map| checker.map(map, "{ TOKEN = secret('TOKEN') }")) {
        let name = &entry.name.value;
        if name.is_empty() || name.contains(['=', '\0']) {
            let problem = Problem::new(Code::InvalidName, entry.name.span, "this cannot name an environment variable");
            checker.report(problem.help("use letters, digits and `_`"));
        }
        variables.extend(checker.scalar(&entry.value, &[]).map(|value| (name.clone(), value)));
    }
    let config = body.get("config").and_then(|config| match config.value {
        ValueKind::Map(_) => check_payload(checker, config, &[]),
        _ => checker.expected(config, "a map such as `{ token = secret('TOKEN') }`"),
    });
    let timeout_ms = check_timeout(checker, body);
    let written = checker.required(body.get("run"), body, owner, &format!("run = {EXAMPLE}"))?;
    let before = checker.errors;
    let run = check_arguments(checker, written, EXAMPLE, &[]);
    if checker.errors == before && run.first().is_none_or(|first| *first == Text::Template(String::new())) {
        return checker.expected(written, &format!("a program and its arguments, as in `{EXAMPLE}`"));
    }
    Some(Executable { run, variables, config, timeout_ms })
}

/// `load` is `None` if it has errors.
pub(super) fn check_command(
    checker: &mut Checker,
    body: CheckedBlock,
    owner: &NodeName,
    load: Option<&Load>,
    columns: &[Column],
) -> Selection {
    let own = if matches!(load, Some(Load::Watermark(_)) | None) { RANGE } else { &[] };
    let before = checker.errors;
    let args =
        body.get("args").map_or(Vec::new(), |args| check_arguments(checker, args, "['--since', '${from}']", own));
    if let Some(Load::Watermark(watermark)) = load.filter(|_| checker.errors == before) {
        let mentions = |name| args.iter().any(|argument| argument.mentions(name));
        let is_integer = columns.iter().any(|column| column.name == watermark.column && column.data_type.is_integer());
        let problem = if is_integer && mentions("to") {
            Some(("the last `${to}` is the run's time, so an integer watermark cannot use it", "pass `${from}` alone"))
        } else if watermark.window.is_some() && !(mentions("from") && mentions("to")) {
            Some(("the program is not told where a `window` starts and ends", "put `${from}` and `${to}` in `args`"))
        } else if watermark.window.is_some() && watermark.start.is_none() {
            let help = "add `start = '2024-01-01'` to `load watermark`";
            Some(("a program cannot be asked where the first `window` starts", help))
        } else {
            None
        };
        if let Some((message, help)) = problem {
            checker.report(Problem::new(Code::InvalidValue, owner.span, message).help(help));
        }
    }
    Selection::Command { args, timeout_ms: check_timeout(checker, body) }
}

pub(super) fn check_connector_stream(checker: &mut Checker, body: CheckedBlock, owner: &NodeName) -> Option<Selection> {
    let cursor = match body.statement("load") {
        Some(StatementKind::Load { kind, options, .. }) if kind.value == "state" => {
            let setting = options.settings.iter().find(|setting| setting.name.value == "cursor");
            setting.and_then(|setting| checker.text(&setting.value))
        }
        _ => None,
    };
    let timeout_ms = check_timeout(checker, body);
    let stream = match body.get("table") {
        Some(table) => checker.text(table)?,
        None => Text::Template(owner.full()[owner.parent.value.len() + 1..].replace("${", "$${")),
    };
    Some(Selection::Connector { stream, cursor, timeout_ms })
}

fn check_arguments(checker: &mut Checker, list: &Value, example: &str, own: &[&str]) -> Vec<Text> {
    let items = checker.list(list, example);
    let check = |item: &Value| match checker.scalar(item, own)? {
        Text::Secret { secret } => {
            let problem = Problem::new(Code::Misplaced, item.span, "other users of a machine can see an argument");
            checker.refuse(problem.help(format!("give the source `variables = {{ {secret} = secret('{secret}') }}`")))
        }
        text => Some(text),
    };
    items.iter().filter_map(check).collect()
}

fn check_timeout(checker: &mut Checker, body: CheckedBlock) -> Option<u64> {
    let timeout = body.get("timeout")?;
    match checker.duration(timeout)? {
        0 => checker.expected(timeout, "a duration above zero; leave `timeout` out for no limit"),
        length => Some(length.unsigned_abs().div_ceil(1_000)),
    }
}
