//! Finds the environment variables that a user's program must not inherit.

use std::collections::BTreeSet;

use elt_plan::Pipeline;
use serde_json::Value;

const CLOUD_PREFIXES: [&str; 3] = ["AWS_", "AZURE_", "GOOGLE_"];
const CREDENTIAL_WORDS: [&str; 5] = ["KEY", "SECRET", "TOKEN", "PASSWORD", "SERVICE_ACCOUNT"];

/// The names of the project's secrets, and of the credentials that it reads without `secret(…)`.
pub(super) fn secret_variables(pipeline: &Pipeline) -> BTreeSet<String> {
    let (mut names, mut has_ambient) = (BTreeSet::from(["OPENLINEAGE_API_KEY".to_owned()]), false);
    // A secret has the same JSON wherever it is in a plan, so this also finds those of settings that are added later.
    let plan = serde_json::to_value(pipeline).unwrap_or_default();
    let mut waiting = vec![&plan];
    while let Some(value) = waiting.pop() {
        names.extend(value.get("secret").and_then(Value::as_str).map(str::to_owned));
        has_ambient |= value.get("ambient") == Some(&Value::Bool(true));
        waiting.extend(value.as_array().into_iter().flatten());
        waiting.extend(value.as_object().into_iter().flat_map(|fields| fields.values()));
    }
    names.extend(pipeline.written_secrets.iter().cloned());
    let is_credential = |name: &String| {
        CLOUD_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
            && CREDENTIAL_WORDS.iter().any(|word| name.contains(word))
    };
    let inherited = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    names.extend(inherited.filter(|name| has_ambient && is_credential(name)));
    names
}
