//! Writes the body of a stream for an entry in the catalogue of a Singer or an Airbyte connector.

use std::collections::HashSet;

use elt_io::connect::source::CatalogStream;
use serde_json::Value;

use super::quoting::{identifier, is_word, setting_literal, string_literal, unused_name};

/// A value that is nested deeper is declared as a string, which holds its JSON.
const MAX_DEPTH: usize = 4;

/// `name` is the name of the stream in the project.
pub(super) fn stream_body(stream: &CatalogStream, name: &str) -> String {
    let table = if stream.id == name { String::new() } else { format!("table = {}\n", setting_literal(&stream.id)) };
    let load = if stream.is_incremental == Some(true) { "state" } else { "full" };
    let (mut columns, mut names, mut taken) = (String::new(), Vec::new(), HashSet::new());
    for (position, (field, schema)) in (1..).zip(stream.schema["properties"].as_object().into_iter().flatten()) {
        let is_usable = is_word(field) && !["_file", "_batch", "_loaded_at"].contains(&field.as_str());
        let wanted = if is_usable { field.clone() } else { identifier(field, &format!("column_{position}")) };
        let column = unused_name(&wanted, |name| taken.contains(&name.to_lowercase()));
        let is_plain = !field.is_empty() && !field.contains(['.', '[', '"']);
        let path = if is_plain { field.clone() } else { format!("\"{}\"", field.replace('"', "\"\"")) };
        let from = match string_literal(&path) {
            _ if column == *field => String::new(),
            Some(path) => format!(" from {path}"),
            None => continue,
        };
        let is_key = stream.key.iter().any(|part| part == std::slice::from_ref(field));
        let mark = if is_key { "" } else { "?" };
        let data_type = type_of(schema, 0);
        let remark = if data_type == "float64" { " -- or a decimal, to keep every digit" } else { "" };
        columns += &format!("{column}: {data_type}{mark}{from}{remark}\n");
        taken.insert(column.to_lowercase());
        names.push((field, column, data_type));
    }
    if columns.is_empty() {
        columns = "record: string from '.' -- the connector does not list its fields\n".to_owned();
    }
    let column_of = |part: &Vec<String>| {
        let (_, column, data_type) = names.iter().find(|(field, ..)| part == std::slice::from_ref(*field))?;
        (!data_type.starts_with("list") && !data_type.starts_with("struct")).then_some(column.as_str())
    };
    let key = stream.key.iter().map(column_of).collect::<Option<Vec<_>>>().filter(|key| !key.is_empty());
    let key = key.map(|key| format!("key {}\n", key.join(", "))).unwrap_or_default();
    format!("{table}load {load}\n{key}columns {{\n{columns}}}\n")
}

/// Our type for a JSON Schema. Any value fits a string, so that stands for whatever has no better type.
fn type_of(schema: &Value, depth: usize) -> String {
    if let Some(choices) = schema["anyOf"].as_array().or(schema["oneOf"].as_array()) {
        let choices = choices.iter().filter(|choice| choice["type"].is_null() || !kinds_of(choice).is_empty());
        let mut types = Vec::from_iter(choices.map(|choice| type_of(choice, depth)));
        types.dedup();
        return if types.len() == 1 { types.remove(0) } else { "string".to_owned() };
    }
    let (format, own) = (schema["format"].as_str().unwrap_or(""), schema["airbyte_type"].as_str().unwrap_or(""));
    let is_wide = schema["maximum"].as_f64().is_some_and(|most| most > 1e19) || own == "big_integer";
    let simple = match kinds_of(schema).as_slice() {
        ["boolean"] => "bool",
        ["integer"] if is_wide => "decimal(38, 0)",
        ["integer"] => "int64",
        ["number"] if own == "integer" => "int64",
        ["number"] | ["integer", "number"] => return number_type(schema),
        ["string"] if format == "date-time" && own == "timestamp_without_timezone" => "timestamp",
        ["string"] if format == "date-time" => "timestamptz",
        ["string"] if format == "date" => "date",
        ["string"] if own == "time_without_timezone" => "time",
        ["string"] if own == "big_integer" => "decimal(38, 0)",
        ["array"] if depth < MAX_DEPTH && schema["items"].is_object() => {
            return format!("list<{}?>", type_of(&schema["items"], depth + 1));
        }
        ["object"] if depth < MAX_DEPTH => return struct_type(schema, depth).unwrap_or_else(|| "string".to_owned()),
        _ => "string",
    };
    simple.to_owned()
}

/// The names in `type` other than `null`, sorted.
fn kinds_of(schema: &Value) -> Vec<&str> {
    let kinds = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
    let mut kinds = Vec::from_iter(kinds.iter().filter_map(Value::as_str).filter(|kind| *kind != "null"));
    kinds.sort_unstable();
    kinds
}

/// Taps give the scale of a decimal as `multipleOf`, such as 0.01.
fn number_type(schema: &Value) -> String {
    let step = schema["multipleOf"].as_f64();
    let scale = (0..=18).find(|&scale| step.is_some_and(|step| (step * 10_f64.powi(scale) - 1.0).abs() < 1e-9));
    scale.map_or("float64".to_owned(), |scale| format!("decimal(38, {scale})"))
}

fn struct_type(schema: &Value, depth: usize) -> Option<String> {
    let (fields, mut taken) = (schema["properties"].as_object().filter(|fields| !fields.is_empty())?, HashSet::new());
    let member = |(name, schema): (&String, &Value)| {
        (is_word(name) && taken.insert(name.to_lowercase())).then(|| format!("{name}: {}?", type_of(schema, depth + 1)))
    };
    Some(format!("struct {{\n{}\n}}", fields.iter().map(member).collect::<Option<Vec<_>>>()?.join("\n")))
}
