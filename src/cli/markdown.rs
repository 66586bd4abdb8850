//! A diff as a comment on a pull request. Text from the project appears only in code spans, so it cannot add markup.

use elt::{Diff, DiffState, NodeDiff};

/// GitHub allows 65,536 characters in a comment.
const MAX_COMMENT_BYTES: usize = 55_000;

pub(super) struct Page(Vec<String>);

impl Page {
    pub(super) fn of_branch(name: &str) -> Page {
        Page(vec![format!("## The branch {} and production", code(name))])
    }

    pub(super) fn of(diff: &Diff, base: &str, is_new: bool) -> Page {
        let mut page = Page(vec![format!("## Changes since {}\n", code(base))]);
        if diff.nodes.is_empty() && diff.project.is_empty() {
            page.0.push("Nothing changed in meaning.".to_owned());
            return page;
        }
        if is_new {
            page.0.push("The project's folder has no `.elt` file there, so everything counts as new.\n".to_owned());
        }
        let count = |wanted: &dyn Fn(&NodeDiff) -> bool| diff.nodes.iter().filter(|node| wanted(node)).count();
        let states = [
            (DiffState::Added, "added"),
            (DiffState::Changed, "changed"),
            (DiffState::Removed, "removed"),
            (DiffState::Affected, "affected downstream"),
        ];
        let totals = states.map(|(state, word)| (count(&|node| node.state == state), word));
        let totals: Vec<String> =
            totals.iter().filter(|(count, _)| *count > 0).map(|(count, word)| format!("{count} {word}")).collect();
        let summary = match count(&|node| node.breaking) {
            0 => "Nothing breaks.".to_owned(),
            broken => format!("**{broken} with breaking changes.**"),
        };
        page.0.push(format!(
            "Nodes: {}. {summary}",
            if totals.is_empty() { "none changed".to_owned() } else { totals.join(", ") }
        ));

        let breaking = diff.nodes.iter().flat_map(|node| {
            node.changes
                .iter()
                .filter(|change| change.breaking)
                .map(|change| format!("- `{}`: {}", node.name, change.message))
        });
        page.section("What breaks", breaking.collect());
        let changed = diff.nodes.iter().filter(|node| node.state != DiffState::Affected).flat_map(|node| {
            match node.changes.len() {
                0 | 1 => vec![format!("- `{}`: {}", node.name, node.reason)],
                _ => [format!("- `{}`", node.name)]
                    .into_iter()
                    .chain(node.changes.iter().map(|change| format!("  - {}", change.message)))
                    .collect(),
            }
        });
        page.section(
            "What changed",
            diff.project.iter().map(|change| format!("- {}", change.message)).chain(changed).collect(),
        );
        let rebuilt = diff.nodes.iter().filter(|node| node.rebuilds).map(|node| match node.state {
            DiffState::Affected => format!("- `{}`: {}", node.name, node.reason),
            _ => format!("- `{}`", node.name),
        });
        page.section("What will rebuild", rebuilt.collect());
        let waiting = diff.nodes.iter().filter(|node| node.stale && !node.rebuilds);
        page.section(
            "What stays stale until a manual or disabled rule runs",
            waiting.map(|node| format!("- `{}`", node.name)).collect(),
        );
        page
    }

    fn section(&mut self, title: &str, lines: Vec<String>) {
        if !lines.is_empty() {
            self.0.push(format!("\n### {title}\n"));
            self.0.extend(lines);
        }
    }

    pub(super) fn finish(self) -> String {
        let mut text = String::new();
        for line in self.0 {
            if text.len() + line.len() > MAX_COMMENT_BYTES {
                return text + "\nThe rest is left out; `--format json` has all of it.\n";
            }
            text += &(line + "\n");
        }
        text
    }
}

#[cfg(feature = "runtime")]
impl Page {
    pub(super) fn add_rows(&mut self, replays: &[elt::Replay]) {
        let is_same = |replay: &&elt::Replay| {
            replay.notes.is_empty() && replay.rows.as_ref().is_some_and(|rows| rows.samples.is_empty())
        };
        if replays.is_empty() && self.0.len() == 1 {
            self.0.push("\nNo table differs from production's.".to_owned());
        }
        let (same, others): (Vec<_>, Vec<_>) = replays.iter().partition(is_same);
        for elt::Replay { name, error, rows, notes, .. } in others {
            let lines = notes
                .iter()
                .map(|note| format!("{note}.\n"))
                .chain(rows.iter().flat_map(describe_rows))
                .chain(error.iter().map(|error| format!("Not compared: {}", code(error))));
            self.section(&format!("Rows of `{name}`"), lines.collect());
        }
        let same = same.iter().filter_map(|replay| {
            let rows = replay.rows.as_ref()?.unchanged;
            Some(format!("- `{}`: {rows} {}", replay.name, if rows == 1 { "row" } else { "rows" }))
        });
        self.section("Same rows, apart from added or removed columns", same.collect());
    }
}

#[cfg(feature = "runtime")]
fn describe_rows(rows: &elt::RowDiff) -> Vec<String> {
    /// The key and the columns that changed are shown as well.
    const MAX_COLUMNS: usize = 8;
    let elt::RowDiff { columns, key, added, removed, changed, unchanged, changed_columns, samples, .. } = rows;
    let by = match key.as_slice() {
        [] => String::new(),
        key => format!(", by {}", key.iter().map(|part| code(part)).collect::<Vec<_>>().join(", ")),
    };
    let mut lines = vec![format!("{added} added, {removed} removed, {changed} changed and {unchanged} unchanged{by}.")];
    if !changed_columns.is_empty() {
        let counts: Vec<String> =
            changed_columns.iter().map(|(name, count)| format!("{} in {count}", code(name))).collect();
        lines.push(format!("Changed: {}.", counts.join(", ")));
    }
    if samples.is_empty() {
        return lines;
    }
    let is_shown = |&index: &usize| {
        index < MAX_COLUMNS || key.contains(&columns[index]) || changed_columns.contains_key(&columns[index])
    };
    let shown: Vec<usize> = (0..columns.len()).filter(is_shown).collect();
    let row = |first: &str, cell: &dyn Fn(usize) -> String| {
        format!(
            "| {first} |{}",
            shown.iter().map(|&index| format!(" {} |", cell(index).replace('|', "\\|"))).collect::<String>()
        )
    };
    lines.extend([String::new(), row("", &|index| code(&columns[index])), row("---", &|_| "---".to_owned())]);
    let value = |value: &elt::Value| {
        if *value == elt::Value::Null { "null".to_owned() } else { code(&super::query::plain(value)) }
    };
    lines.extend(samples.iter().filter_map(|sample| match (&sample.before, &sample.after) {
        (Some(old), Some(new)) => Some(row("changed", &|index| match old[index] == new[index] {
            true => value(&new[index]),
            false => format!("{} → {}", value(&old[index]), value(&new[index])),
        })),
        (Some(old), None) => Some(row("removed", &|index| value(&old[index]))),
        (None, new) => new.as_ref().map(|new| row("added", &|index| value(&new[index]))),
    }));
    lines
}

fn code(text: &str) -> String {
    Diff::code(text)
}
