//! Finds the project's modules that a Python script imports. It reads their text, and runs nothing.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

/// Text in a string may match too. That only adds a file which the script does not need.
static IMPORT: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r"(?m)(?:^|[;:])[ \t]*(?:from[ \t]*([\w. ]+?)[ \t]*)?\bimport\b[ \t]*(\([^)]*|[^\n;]*)").ok()
});

/// The script's path, and every path at which it or one of its modules may find a module. `text_of` returns the files
/// that exist.
pub(crate) fn reachable_paths<'a>(script: &str, text_of: impl Fn(&str) -> Option<&'a str>) -> BTreeSet<String> {
    let (mut paths, mut waiting) = (BTreeSet::from([script.to_owned()]), vec![script.to_owned()]);
    while let Some(file) = waiting.pop() {
        for module in text_of(&file).map(imported_modules).unwrap_or_default() {
            waiting.extend(paths_of(&module, &file, script).into_iter().filter(|path| paths.insert(path.clone())));
        }
    }
    paths
}

/// Such as `a.b` or `..c`. In `from a import b`, `b` may be a module too.
fn imported_modules(text: &str) -> Vec<String> {
    let lines = text.trim_start_matches('\u{feff}').lines().map(|line| line.split('#').next().unwrap_or_default());
    let code = Vec::from_iter(lines).join("\n").replace("\\\n", " ");
    let mut modules = Vec::new();
    for statement in IMPORT.iter().flat_map(|pattern| pattern.captures_iter(&code)) {
        let names = statement[2].trim_start_matches('(').split(',').filter_map(|item| item.split_whitespace().next());
        let parent = statement.get(1).map(|parent| parent.as_str().replace(' ', ""));
        modules.extend(names.map(|name| match &parent {
            Some(dots) if dots.ends_with('.') => format!("{dots}{name}"),
            Some(parent) => format!("{parent}.{name}"),
            None => name.to_owned(),
        }));
    }
    modules
}

/// The files that importing a module may run: its own, and those of the packages around it. An absolute name starts
/// from the script's folder or from the project's.
fn paths_of(module: &str, importer: &str, script: &str) -> Vec<String> {
    let folder = |file: &str, levels: usize| match file.rmatch_indices('/').nth(levels - 1) {
        Some((slash, _)) => file[..=slash].to_owned(),
        None => String::new(),
    };
    let name = module.trim_start_matches('.');
    let roots = match module.len() - name.len() {
        0 => vec![folder(script, 1), String::new()],
        dots => vec![folder(importer, dots)],
    };
    let is_name = |part: &&str| !part.is_empty() && part.chars().all(|own| own.is_alphanumeric() || own == '_');
    let mut paths = Vec::new();
    for mut path in roots {
        for part in name.split('.').take_while(is_name) {
            paths.extend([format!("{path}{part}.py"), format!("{path}{part}/__init__.py")]);
            path = format!("{path}{part}/");
        }
    }
    paths
}
