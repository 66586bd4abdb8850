//! The request that a stream sends to a `rest` source.

use elt_grammar::internal::{Block, Name, NodeName, Span, StatementKind, Value, ValueKind};
use elt_plan::{Column, EACH, Load, Paging, Payload, Request, Selection, Text, Watermark};

use crate::checker::{BlockRules, CheckedBlock, Checker};
use crate::diagnostic::{Code, Problem};

/// The names in `${…}` that are not params, and that each request fills in.
const OWN: &[&str] = &["from", "to", "each"];

const PAGING: &[&str] = &["next_link", "next_url", "cursor", "offset", "page", "fetchxml"];

/// `load` is `None` if it has errors.
pub(super) fn check_request(
    checker: &mut Checker,
    body: CheckedBlock,
    owner: &NodeName,
    load: Option<&Load>,
    columns: &[Column],
) -> Option<Selection> {
    let before = checker.errors;
    let has = |name: &&str| match *name {
        "each" => body.get("for_each").is_some(),
        _ => matches!(load, Some(Load::Watermark(_)) | None),
    };
    let own: Vec<&str> = OWN.iter().copied().filter(has).collect();
    let path = checker.required(body.get("path"), body, owner.span, "path = '/orders'");
    let path = path.and_then(|path| checker.text_with(path, &own));
    let mut params = Vec::new();
    for entry in body.get("params").map_or(&[][..], |params| checker.map(params, "{ 'status' = 'open' }")) {
        let values =
            if let ValueKind::List(items) = &entry.value.value { items } else { std::slice::from_ref(&entry.value) };
        params.extend(values.iter().filter_map(|value| Some((entry.name.value.clone(), checker.scalar(value, &own)?))));
    }
    let payload = body.get("body").and_then(|payload| check_payload(checker, payload, &own));
    let paging = match body.statement("paginate") {
        Some(StatementKind::Paginate { kind, options }) => check_paging(checker, kind, options, &params),
        _ => None,
    };
    let (paging, end_status) = paging.map_or((None, None), |(paging, status)| (Some(paging), status));
    let trusts_replies = checker.flag(body.get("trust_replies")).unwrap_or(false);
    let request = Request { path: path?, params, body: payload, paging, end_status, trusts_replies };
    if checker.errors > before {
        return None;
    }
    if let (Some(value), false) = (body.get("for_each"), request.mentions("each")) {
        let problem = Problem::new(Code::Missing, value.span, "the request would be the same for each value");
        checker.report(problem.help("put `${each}` in its `path`, `params` or `body`"));
    }
    if body.get("for_each").is_some() && columns.iter().any(|column| column.name == EACH) {
        let problem =
            Problem::new(Code::InvalidName, owner.span, "`for_each` gives this stream a column `_each` already");
        checker.report(problem.help("choose another name, and add `from '_each'`"));
    }
    if let Some(Load::Watermark(watermark)) = load {
        check_range(checker, &request, watermark, columns, owner.span);
    }
    Some(Selection::Request { request: Box::new(request) })
}

fn check_range(checker: &mut Checker, request: &Request, watermark: &Watermark, columns: &[Column], span: Span) {
    let is_integer = columns.iter().any(|column| column.name == watermark.column && column.data_type.is_integer());
    let (message, help) = if is_integer && request.mentions("to") {
        ("the last `${to}` is the run's time, so an integer watermark cannot use it", "send `${from}` alone")
    } else if watermark.window.is_some() && !(request.mentions("from") && request.mentions("to")) {
        ("the API is not told where a `window` starts and ends", "send `${from}` and `${to}`, or remove `window`")
    } else if watermark.window.is_some() && watermark.start.is_none() {
        ("an API cannot be asked where the first `window` starts", "add `start = '2024-01-01'` to `load watermark`")
    } else {
        return;
    };
    checker.report(Problem::new(Code::InvalidValue, span, message).help(help));
}

pub(super) fn check_payload(checker: &mut Checker, value: &Value, own: &[&str]) -> Option<Payload> {
    Some(match &value.value {
        ValueKind::Number(digits) if serde_json::from_str::<serde_json::Number>(digits).is_ok() => {
            Payload::Literal(digits.clone())
        }
        ValueKind::Word(word) if matches!(word.as_str(), "true" | "false" | "null") => Payload::Literal(word.clone()),
        ValueKind::List(items) => {
            Payload::List(items.iter().filter_map(|item| check_payload(checker, item, own)).collect())
        }
        ValueKind::Map(_) => {
            let entries = checker.map(value, "{ 'status' = 'open' }").iter();
            Payload::Map(
                entries
                    .filter_map(|entry| Some((entry.name.value.clone(), check_payload(checker, &entry.value, own)?)))
                    .collect(),
            )
        }
        _ => Payload::Text(checker.text_with(value, own)?),
    })
}

/// Returns the kind of paging and its `end_status`.
fn check_paging(
    checker: &mut Checker,
    kind: &Name,
    block: &Block,
    params: &[(String, Text)],
) -> Option<(Paging, Option<u16>)> {
    let word = checker.kind_among(kind, "kind of paging", PAGING)?;
    let settings: &[&str] = match word {
        "next_link" => &["end_status"],
        "next_url" => &["path", "end_status"],
        "cursor" => &["path", "param", "end_status"],
        "offset" => &["param", "size_param", "size", "end_status"],
        "page" => &["param", "start", "end_status"],
        _ => &[],
    };
    let body = checker.body(block, &BlockRules::settings(&format!("`paginate {word}`"), settings));
    let end_status = body.get("end_status").and_then(|status| check_end_status(checker, status));
    let mut required = |example| checker.required_text(body, kind.span, example);
    let paging = match word {
        "next_link" => Paging::NextLink,
        "next_url" => Paging::NextUrl { path: required("path = 'links.next'")? },
        "cursor" => {
            let (path, param) = (required("path = 'meta.cursor'"), required("param = 'cursor'"));
            Paging::Cursor { path: path?, param: param? }
        }
        "offset" => {
            let param = required("param = 'offset'");
            let size_param = body.get("size").or(body.get("size_param")).and_then(|_| required("size_param = 'limit'"));
            size_param.as_ref().and_then(|_| checker.required(body.get("size"), body, kind.span, "size = 100"));
            Paging::Offset { param: param?, size_param, size: checker.count(body.get("size"), 1) }
        }
        "page" => Paging::Page { param: required("param = 'page'")?, start: checker.count(body.get("start"), 0) },
        _ if params.iter().any(|(name, _)| name == "fetchXml") => Paging::Fetchxml,
        _ => {
            let problem = Problem::new(Code::Missing, kind.span, "`paginate fetchxml` has no query to page through");
            return checker.refuse(problem.help("add `params = { 'fetchXml' = '<fetch>…</fetch>' }`"));
        }
    };
    Some((paging, end_status))
}

/// A status that means a failed login, a rate limit or a server error is refused, since it would end the paging too
/// early.
fn check_end_status(checker: &mut Checker, value: &Value) -> Option<u16> {
    let status = if let ValueKind::Number(digits) = &value.value { digits.parse::<u16>().ok() } else { None };
    status
        .filter(|status| matches!(status, 400 | 404 | 410 | 416 | 422))
        .or_else(|| checker.expected(value, "400, 404, 410, 416 or 422"))
}
