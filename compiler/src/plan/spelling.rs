//! A step of the plan, spelt as the language has it.

use std::fmt;

use serde::Serialize;

use super::rule::{Keyed, Lookup, Redaction, Step};

impl fmt::Display for Step {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&match self {
            Step::From { inputs } => format!("from {}", inputs.join(", ")),
            Step::Sql { query } => format!("sql {{ {query} }}"),
            Step::Trim { columns } => format!("trim {}", columns.join(", ")),
            Step::Rename { columns } => format!("rename {{ {} }}", pairs(columns, "->")),
            Step::Select { columns } => format!("select {}", columns.join(", ")),
            Step::Derive { column, expression } => format!("derive {column} = {expression}"),
            Step::Filter { condition } => format!("filter {condition}"),
            Step::Cast { column, to, format: None } => format!("cast {column} as {to}"),
            Step::Cast { column, to, format: Some(format) } => format!("cast {column} as {to} format '{format}'"),
            Step::Fill { column, expression } => format!("fill {column} = {expression}"),
            Step::Timezone { column, zone, to_local } => {
                format!("timezone {column} {} '{zone}'", if *to_local { "to" } else { "from" })
            }
            Step::Julian { column, style } => format!("julian {column} as {}", word(style)),
            Step::Flatten { columns } => format!("flatten {}", columns.join(", ")),
            Step::Redact { column, with } => match with {
                Redaction::Null => format!("redact {column} with null"),
                Redaction::Mask { last } => format!("redact {column} with mask({last})"),
                Redaction::Hash { secret } => format!("redact {column} with hash(secret('{secret}'))"),
            },
            Step::Surrogate { column, from } => format!("surrogate {column} from {}", from.join(", ")),
            Step::Expect { name, condition, otherwise } => {
                format!("expect {name}: {condition} else {}", word(otherwise))
            }
            Step::Reference { name, column, table, target, otherwise } => {
                format!("expect {name}: {column} references {table}.{target} else {}", word(otherwise))
            }
            Step::Keyed(step) => keyed(step),
            Step::Pivot { aggregate, column, cells, by } => {
                let cells = pairs(cells.iter().map(|(value, name)| (value, name)), "as");
                format!("pivot {aggregate} for {column} in ({cells}) by {}", by.join(", "))
            }
            Step::Unpivot { columns, name, value } => format!("unpivot {} into {name}, {value}", columns.join(", ")),
            Step::Explode { column, name } => format!("explode {column} as {name}"),
            Step::Lookup(Lookup { table, columns, on, at }) => format!(
                "lookup {} from {table} on {}{}",
                pairs(columns.iter().map(|(column, name)| (column, name)), "as"),
                pairs(on.iter().map(|(ours, theirs)| (ours, theirs)), "="),
                clause("at", at.as_slice())
            ),
            Step::Snapshot { by } => format!("snapshot by {}", word(by)),
        })
    }
}

fn keyed(step: &Keyed) -> String {
    let settings = [
        (!step.track.is_empty()).then(|| format!("track = [{}]", step.track.join(", "))),
        step.delete_when.as_ref().map(|condition| format!("delete_when = {condition}")),
        step.delete_missing.then(|| "delete_missing = true".to_owned()),
    ];
    let settings = settings.into_iter().flatten().collect::<Vec<_>>().join(", ");
    let clauses = [clause("by", &step.by), clause("latest", &step.latest), clause("at", step.at.as_slice())].concat();
    let block = if settings.is_empty() { settings } else { format!(" {{ {settings} }}") };
    format!("{}{clauses}{block}{}", word(&step.kind), if step.allow_empty { " (allow empty)" } else { "" })
}

fn clause(keyword: &str, columns: &[String]) -> String {
    if columns.is_empty() { String::new() } else { format!(" {keyword} {}", columns.join(", ")) }
}

fn pairs<'a>(pairs: impl IntoIterator<Item = (&'a String, &'a String)>, link: &str) -> String {
    pairs.into_iter().map(|(one, other)| format!("{one} {link} {other}")).collect::<Vec<_>>().join(", ")
}

/// A choice has the same word in the language and in the plan.
fn word(choice: &impl Serialize) -> String {
    serde_json::to_value(choice).unwrap_or_default().as_str().unwrap_or_default().to_owned()
}
