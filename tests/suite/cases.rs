//! File-driven tests: a new case needs no Rust. Each file's transcript is a snapshot.
//!
//! A file in `tests/diagnostics` is checked. A file in `tests/cases` is a script, in which a line
//! that starts with `=== ` is a command and the lines below it are its text:
//!
//! - `write FILE`, or `bytes FILE` with `\r`, `\t` and `\xNN` escapes
//! - `edit FILE`, with the old text, a line `->`, and the new text
//! - `remove PATH`, `list FOLDER`, `set VARIABLE=VALUE`
//! - `elt ARGUMENTS`, with `'…'` round one that has spaces
//! - `commit`, which commits every `.elt` file to git
//! - `query`, with a query on each line
//! - `# a remark`
//!
//! Both start with `project.elt` holding `PRELUDE`.

use crate::project::{Output, Project, files_under};
use crate::{assert_snapshot, repository};

fn each_file(folder: &str, transcript: impl Fn(&str) -> String) {
    each_case(folder, |name, text| assert_snapshot(name, &transcript(text)));
}

/// `check` takes the name of a file's snapshot, and the file's text. If the variable `CASE` is set, only the files
/// whose names contain it are checked.
pub(crate) fn each_case(folder: &str, mut check: impl FnMut(&str, &str)) {
    let group = folder.rsplit('/').next().unwrap();
    let names = files_under(&repository(folder));
    assert!(!names.is_empty());
    let wanted = std::env::var("CASE").unwrap_or_default();
    for name in names.into_iter().filter(|name| name.contains(&wanted)) {
        let text = std::fs::read_to_string(repository(folder).join(&name)).unwrap();
        check(&format!("{group}__{}", name.split('.').next().unwrap()), &text);
    }
}

#[test]
fn diagnostics() {
    each_file("tests/diagnostics", |text| show(Project::new(text).call(&["check"])));
}

#[test]
fn commands() {
    each_file("tests/cases/commands", play);
}

#[test]
fn csv() {
    each_file("tests/cases/csv", play);
}

#[test]
fn formats() {
    each_file("tests/cases/formats", play);
}

#[test]
fn recovery() {
    each_file("tests/cases/recovery", play);
}

#[test]
fn refresh() {
    each_file("tests/cases/refresh", play);
}

#[test]
fn slices() {
    each_file("tests/cases/slices", play);
}

#[test]
fn review() {
    each_file("tests/cases/review", play);
}

#[test]
fn runs() {
    each_file("tests/cases/runs", play);
}

#[test]
fn sql() {
    each_file("tests/cases/sql", play);
}

#[test]
fn steps() {
    each_file("tests/cases/steps", play);
}

fn play(script: &str) -> String {
    play_with(script, |_| {})
}

/// `prepare` is called at the start, and whenever the variables have changed.
pub(crate) fn play_with(script: &str, mut prepare: impl FnMut(&mut Project)) -> String {
    let mut project = Project::new("");
    prepare(&mut project);
    let mut transcript = String::new();
    for section in format!("\n{script}").split("\n=== ").skip(1) {
        let (line, text) = section.split_once('\n').unwrap_or((section, ""));
        let text = text.trim_end_matches('\n');
        match line.split_once(' ').unwrap_or((line, "")) {
            ("write", name) => project.write(name, format!("{text}\n")),
            ("bytes", name) => project.write(name, unescape(text)),
            ("edit", name) => {
                let (old, new) = text.split_once("\n->").unwrap();
                project.edit(name, old, new.trim_start_matches('\n'));
            }
            ("remove", name) => std::fs::remove_dir_all(project.path(name))
                .or_else(|_| std::fs::remove_file(project.path(name)))
                .unwrap(),
            ("set", assignment) => {
                project.variables.extend(assignment.split_once('=').map(|(name, value)| (name.into(), value.into())));
                prepare(&mut project);
            }
            ("list", folder) => {
                transcript += &format!(
                    "$ list {folder}\n{}\n",
                    steady(&project.files(folder).iter().map(|name| format!("{name}\n")).collect::<String>())
                )
            }
            ("elt", arguments) => transcript += &format!("$ {line}\n{}\n", show(project.call(&words(arguments)))),
            ("commit", "") => project.commit(),
            ("query", "") => {
                for query in text.lines() {
                    transcript += &format!("> {query}\n{}\n", show(project.call(&["query", query])));
                }
            }
            ("#", _) => transcript += &format!("{line}\n"),
            _ => panic!("unknown command `{line}`"),
        }
    }
    transcript
}

fn words(arguments: &str) -> Vec<&str> {
    let parts = arguments.split('\'').enumerate();
    parts
        .flat_map(|(index, part)| if index % 2 == 1 { vec![part] } else { part.split_whitespace().collect() })
        .collect()
}

fn unescape(text: &str) -> Vec<u8> {
    let text = text.replace("\\r", "\r").replace("\\t", "\t");
    let mut parts = text.split("\\x");
    let mut bytes = parts.next().unwrap().as_bytes().to_vec();
    for part in parts {
        bytes.push(u8::from_str_radix(&part[..2], 16).unwrap());
        bytes.extend(part[2..].bytes());
    }
    bytes
}

/// Progress lines are left out, since nodes that run side by side finish in any order.
pub(crate) fn show(output: Output) -> String {
    let is_progress =
        |line: &&str| line.split_once(": ").is_some_and(|(node, _)| node.contains('.') && !node.contains([' ', ':']));
    let err: String = output.err.lines().filter(|line| !is_progress(line)).map(|line| format!("{line}\n")).collect();
    let status = output.status.filter(|&status| status != 0).map(|status| format!("[exit {status}]\n"));
    steady(&format!("{}{err}{}", output.out, status.unwrap_or_default()))
}

/// Takes out what differs from run to run: durations and generated names.
fn steady(text: &str) -> String {
    let steady_line = |line: &str| {
        if line.contains("\"duration_ms\"") || line.contains("\"run_id\"") {
            return format!("{}: …\n", line.split(':').next().unwrap());
        }
        let words = line.split_inclusive(|character: char| !character.is_ascii_alphanumeric() && character != '.').map(
            |word| {
                let bare = word.trim_end_matches(|character: char| !character.is_ascii_alphanumeric());
                let is_duration =
                    bare.contains('.') && bare.strip_suffix('s').is_some_and(|number| number.parse::<f64>().is_ok());
                let is_generated = !line.contains("fingerprint")
                    && word.bytes().take_while(u8::is_ascii_hexdigit).count() == 32
                    && !word.starts_with("99")
                    && !line.contains("feed.");
                match (is_duration, is_generated) {
                    (true, _) => word.replace(bare, "?.??s"),
                    (_, true) => format!("<id>{}", &word[32..]),
                    _ => word.to_owned(),
                }
            },
        );
        words.collect::<String>() + "\n"
    };
    text.lines().map(steady_line).collect()
}
