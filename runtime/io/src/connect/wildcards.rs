//! Matches names with the wildcards of `path` and `member`. A wildcard skips hidden names, unless its pattern asks for them.

use elt_plan::{AddressError, member_segments, path_glob};

/// The prefixes of the marker files that Hadoop, Hive and Spark write beside their data.
const MARKERS: [&str; 6] = ["_SUCCESS", "_started_", "_committed_", "_metadata", "_common_metadata", "_tmp."];

/// Expands a choice at the start of a pattern: `{_eu,us}*` becomes `_eu*` and `us*`.
fn alternatives(pattern: &str) -> Vec<String> {
    let Some(inside) = pattern.strip_prefix('{') else { return vec![pattern.to_owned()] };
    let (mut choices, mut start, mut depth, mut is_in_class) = (Vec::new(), 0, 0, false);
    for (index, character) in inside.char_indices() {
        match character {
            '[' | ']' => is_in_class = character == '[',
            _ if is_in_class => {}
            '{' => depth += 1,
            '}' if depth > 0 => depth -= 1,
            ',' | '}' if depth == 0 => {
                choices.extend(Some(&inside[start..index]).filter(|choice| !choice.is_empty()));
                start = index + 1;
                if character == '}' {
                    break;
                }
            }
            _ => {}
        }
    }
    choices.into_iter().flat_map(alternatives).map(|choice| choice + &inside[start..]).collect()
}

/// A shell hides `.git`, and Spark keeps unfinished files in `_temporary`. But `_day=1` is a partition.
fn is_hidden_folder(name: &str) -> bool {
    name.starts_with('.') || name.starts_with('_') && !name.contains('=')
}

/// Whether it is a marker, or a temporary file of an editor or an upload. Other names may start with `_`, as
/// `_orders.csv` does.
fn is_hidden_file(name: &str) -> bool {
    // A name with an extension, such as `_metadata.csv`, is data.
    let is_marker =
        |start: &&str| name.strip_prefix(*start).is_some_and(|rest| !rest.contains('.') || start.ends_with('.'));
    name.starts_with('.')
        || MARKERS.iter().any(is_marker)
        || name.ends_with("._COPYING_")
        || name.ends_with("_$folder$")
}

/// Takes a name, and the function that decides whether it is hidden.
type NameMatcher = Box<dyn Fn(&str, fn(&str) -> bool) -> bool + Send + Sync>;

/// The part of a pattern between two `/`.
pub(super) struct NamePattern(NameMatcher);

impl NamePattern {
    pub(super) fn new(segment: &str) -> Result<NamePattern, AddressError> {
        let (glob, segment) = (path_glob(segment)?, segment.to_owned());
        // A pattern that itself starts with `.` or `_` asks for hidden names.
        let explicit = alternatives(&segment).into_iter().filter(|pattern| pattern.starts_with(['.', '_']));
        let explicit: Vec<_> = explicit.filter_map(|pattern| path_glob(&pattern).ok()).collect();
        Ok(NamePattern(Box::new(move |name, is_hidden| {
            let is_asked_for = || explicit.iter().any(|glob| glob.is_match(name));
            name == segment || glob.is_match(name) && (!is_hidden(name) || is_asked_for())
        })))
    }

    pub(super) fn matches_file(&self, name: &str) -> bool {
        self.0(name, is_hidden_file)
    }

    pub(super) fn matches_folder(&self, name: &str) -> bool {
        self.0(name, is_hidden_folder)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("`member` {0}")]
pub(super) struct InvalidMember(#[from] AddressError);

/// The whole pattern of `member`, for paths that have been listed already.
pub(super) struct PathPattern {
    /// Each with whether it is `**`.
    segments: Vec<(NamePattern, bool)>,
}

impl PathPattern {
    pub(super) fn new(member: &str) -> Result<PathPattern, InvalidMember> {
        let segment = |segment| Ok((NamePattern::new(segment)?, segment == "**"));
        Ok(PathPattern {
            segments: member_segments(member)?.into_iter().map(segment).collect::<Result<_, AddressError>>()?,
        })
    }

    pub(super) fn matches(&self, path: &str) -> bool {
        // `zip` keeps the `..` of the paths that it is given. That is no hidden folder, and `unzip` drops it too.
        let names: Vec<&str> = path.split('/').filter(|name| *name != "..").collect();
        let Some((file, folders)) = names.split_last() else { return false };
        // Whether the segments so far match the first 0, 1, 2… folders.
        let mut reached = Vec::from_iter((0..names.len()).map(|count| count == 0));
        for (index, (pattern, is_deep)) in self.segments.iter().enumerate() {
            for (count, folder) in folders.iter().enumerate().filter(|_| *is_deep) {
                reached[count + 1] |= reached[count] && pattern.matches_folder(folder);
            }
            if index + 1 == self.segments.len() {
                return reached[folders.len()] && pattern.matches_file(file);
            } else if !is_deep {
                let next =
                    folders.iter().zip(&reached).map(|(folder, before)| *before && pattern.matches_folder(folder));
                reached = [false].into_iter().chain(next).collect();
            }
        }
        false
    }
}
