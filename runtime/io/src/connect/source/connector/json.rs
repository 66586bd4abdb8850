//! Takes JSON apart without parsing its values, so that every number keeps its digits.

use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::RawValue;

/// The text of each field of an object.
pub(super) type Fields<'a> = BTreeMap<String, &'a str>;

/// `None` unless `text` is an object.
pub(super) fn fields(text: &str) -> Option<Fields<'_>> {
    let spans = |valid: &str| {
        let parsed: BTreeMap<String, &RawValue> = serde_json::from_str(valid).ok()?;
        let in_text = |(name, value): (String, &RawValue)| {
            let start = value.get().as_ptr().addr() - valid.as_ptr().addr();
            Some((name, text.get(start..start + value.get().len())?))
        };
        parsed.into_iter().map(in_text).collect::<Option<Fields>>()
    };
    // Python prints these two words, which JSON lacks. Numbers of the same length leave every value in its place.
    spans(text).or_else(|| spans(&text.replace("NaN", "100").replace("Infinity", "10000000")))
}

pub(super) fn items(text: &str) -> Vec<&str> {
    serde_json::from_str::<Vec<&RawValue>>(text).unwrap_or_default().into_iter().map(RawValue::get).collect()
}

/// The value of a field that is a string.
pub(super) fn string(fields: &Fields, name: &str) -> Option<String> {
    serde_json::from_str(fields.get(name)?).ok()
}

/// The value of a field, which is null if it is missing.
pub(super) fn value(fields: &Fields, name: &str) -> Value {
    fields.get(name).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

/// The strings in a list. A single string counts as a list of one.
pub(super) fn strings(value: &Value) -> Vec<String> {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    items.iter().filter_map(Value::as_str).filter(|item| !item.is_empty()).map(str::to_owned).collect()
}
