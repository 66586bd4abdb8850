//! The settings and statements that a stream may have, for each kind of source.

use crate::checker::BlockRules;

const FILES: BlockRules = BlockRules {
    owner: "a stream",
    settings: &["path", "member", "extra_columns", "enabled", "manual", "tags"],
    statements: &["format", "load", "columns", "key", "rejects", "retry", "expect"],
    steps: &[],
};

const ROWS: BlockRules = BlockRules {
    owner: "a database's stream",
    settings: &["table", "query", "extra_columns", "enabled", "manual", "tags"],
    statements: &["load", "columns", "key", "rejects", "retry", "expect"],
    steps: &[],
};

const REQUESTS: BlockRules = BlockRules {
    owner: "an API's stream",
    settings: &["path", "params", "body", "for_each", "trust_replies", "extra_columns", "enabled", "manual", "tags"],
    statements: &["format", "load", "paginate", "columns", "key", "rejects", "retry", "expect"],
    steps: &[],
};

const COMMANDS: BlockRules = BlockRules {
    owner: "a command's stream",
    settings: &["args", "timeout", "extra_columns", "enabled", "manual", "tags"],
    statements: &["format", "load", "columns", "key", "rejects", "retry", "expect"],
    steps: &[],
};

const CONNECTORS: BlockRules = BlockRules {
    owner: "a connector's stream",
    settings: &["table", "timeout", "extra_columns", "enabled", "manual", "tags"],
    statements: &["load", "columns", "key", "rejects", "retry", "expect"],
    steps: &[],
};

/// What the streams of a kind of source may hold.
pub(super) fn stream_rules(source_kind: &str) -> BlockRules<'static> {
    match source_kind {
        "files" => FILES,
        "rest" => REQUESTS,
        "command" => COMMANDS,
        "singer" | "airbyte" => CONNECTORS,
        _ => ROWS,
    }
}
