//! Finds each column's values by following its path through a `Tree`.

use elt_plan::PathStep;

use super::target::{ColumnTarget, TargetShape, ValueOrigin};
use crate::connect::format::names::is_same_name;
use crate::connect::format::tree::{NodeId, ParsedKind, Tree};

/// What a column's path leads to in one record.
#[derive(Clone)]
pub(in crate::connect::format) enum PathMatch {
    Absent,
    One(NodeId),
    /// Several XML elements with the same name.
    Many(Box<[NodeId]>),
    /// The path does not lead to one value.
    Invalid(PathError),
}

#[derive(Clone, Copy, PartialEq, Eq, Debug, thiserror::Error)]
pub(in crate::connect::format) enum PathError {
    #[error("its key appears twice in one object")]
    DuplicateKey,
    #[error("its path takes a position in what is not an array")]
    NotAnArray,
    #[error("its path takes a key of what is not an object")]
    NotAnObject,
}

/// For each target, finds its value in each of `holders`, which are records or the structs inside them.
pub(super) fn select_values(tree: &Tree, holders: &[PathMatch], targets: &[ColumnTarget]) -> Vec<Vec<PathMatch>> {
    let by_each_name: Vec<&ColumnTarget> = targets.iter().flat_map(ColumnTarget::by_each_name).collect();
    let mut values = follow_paths(tree, holders, &by_each_name).into_iter();
    targets.iter().map(|target| first_present(target, tree, values.by_ref().take(1 + target.others.len()))).collect()
}

/// `values` has a list for each of the column's names. In each row, returns the first value that is not missing.
pub(in crate::connect::format) fn first_present(
    target: &ColumnTarget,
    tree: &Tree,
    values: impl Iterator<Item = Vec<PathMatch>>,
) -> Vec<PathMatch> {
    let is_missing = |value: &PathMatch| match (value, &target.shape) {
        (PathMatch::One(node), TargetShape::Scalar(readers)) => {
            readers.text.is_missing(tree.text(*node)) || tree.kind(*node) == ParsedKind::Null
        }
        (PathMatch::One(node), _) => tree.kind(*node) == ParsedKind::Null,
        (PathMatch::Many(_), _) => false,
        (PathMatch::Absent, _) => true,
        (PathMatch::Invalid(cause), _) => *cause != PathError::DuplicateKey,
    };
    let fill = |mut earlier: Vec<PathMatch>, later: Vec<PathMatch>| {
        for (earlier, later) in earlier.iter_mut().zip(later) {
            if matches!(earlier, PathMatch::Absent) || is_missing(earlier) && !is_missing(&later) {
                *earlier = later;
            }
        }
        earlier
    };
    values.reduce(fill).unwrap_or_default()
}

fn follow_paths(tree: &Tree, holders: &[PathMatch], targets: &[&ColumnTarget]) -> Vec<Vec<PathMatch>> {
    if targets.first().is_some_and(|target| target.origin == ValueOrigin::Xml) {
        let values = |target| holders.iter().map(|holder| in_element(tree, holder, target, targets)).collect();
        return targets.iter().copied().map(values).collect();
    }
    let mut values = vec![Vec::new(); targets.len()];
    let paths: Vec<_> = targets.iter().map(|target| target.path.as_slice()).enumerate().collect();
    descend(tree, holders.to_vec(), &paths, &mut values);
    values
}

/// Paths with a common prefix are followed together, so that each object is scanned only once.
fn descend(tree: &Tree, holders: Vec<PathMatch>, paths: &[(usize, &[PathStep])], values: &mut [Vec<PathMatch>]) {
    if let [(target, [])] = paths {
        values[*target] = holders;
        return;
    }
    let (mut names, mut onward) = (Vec::<&str>::new(), Vec::<Vec<_>>::new());
    for &(target, path) in paths {
        match path {
            [] => values[target].clone_from(&holders),
            [PathStep::Position(position), rest @ ..] => {
                let element = |holder| match within(tree, holder, ParsedKind::Array) {
                    Ok(array) => tree.children(array).nth(position - 1).map_or(PathMatch::Absent, PathMatch::One),
                    Err(found) => found,
                };
                descend(tree, holders.iter().map(element).collect(), &[(target, rest)], values);
            }
            [PathStep::Name(name), rest @ ..] => match names.iter().position(|known| known == name) {
                Some(index) => onward[index].push((target, rest)),
                None => {
                    names.push(name);
                    onward.push(vec![(target, rest)]);
                }
            },
        }
    }
    if !names.is_empty() {
        for (members, paths) in members(tree, &holders, &names).into_iter().zip(onward) {
            descend(tree, members, &paths, values);
        }
    }
}

#[inline]
fn within(tree: &Tree, holder: &PathMatch, kind: ParsedKind) -> Result<NodeId, PathMatch> {
    match *holder {
        PathMatch::One(node) if tree.kind(node) == kind => Ok(node),
        PathMatch::One(node) if tree.kind(node) == ParsedKind::Null => Err(PathMatch::Absent),
        PathMatch::One(_) if kind == ParsedKind::Array => Err(PathMatch::Invalid(PathError::NotAnArray)),
        PathMatch::One(_) => Err(PathMatch::Invalid(PathError::NotAnObject)),
        _ => Err(holder.clone()),
    }
}

/// For each name, finds that member in each object. Case is ignored, but a key that equals one name exactly matches no
/// other name.
fn members(tree: &Tree, holders: &[PathMatch], names: &[&str]) -> Vec<Vec<PathMatch>> {
    let takers = |key: &str| match names.iter().position(|name| *name == key) {
        Some(exact) => (vec![exact], true),
        None => ((0..names.len()).filter(|&index| is_same_name(names[index], key)).collect(), false),
    };
    let mut values = vec![vec![PathMatch::Absent; holders.len()]; names.len()];
    let mut exact_in = vec![usize::MAX; names.len()];
    // Objects usually have their keys in the same order, so remembering the last key at each index saves a lookup.
    let (mut known, mut places) = (Vec::<(&str, (Vec<usize>, bool))>::new(), Vec::<usize>::new());
    let mut by_key = std::collections::HashMap::new();
    // The last object that was searched for its keys, and its row.
    let mut searched = None;
    for (row, holder) in holders.iter().enumerate() {
        let object = match within(tree, holder, ParsedKind::Object) {
            Ok(object) => object,
            Err(found) => {
                values.iter_mut().for_each(|values| values[row] = found.clone());
                continue;
            }
        };
        if let Some((model, model_row)) = searched.filter(|&(model, _)| has_same_keys(tree, model, object)) {
            for values in &mut values {
                values[row] = match &values[model_row] {
                    PathMatch::One(member) => PathMatch::One(member - model + object),
                    other => other.clone(),
                };
            }
            continue;
        }
        searched = Some((object, row));
        for (place, member) in tree.children(object).enumerate() {
            let key = tree.name(member);
            if places.get(place).is_none_or(|&index| known[index].0 != key) {
                places.resize(places.len().max(place + 1), 0);
                places[place] = *by_key.entry(key).or_insert_with(|| {
                    known.push((key, takers(key)));
                    known.len() - 1
                });
            }
            let (_, (takers, is_exact)) = &known[places[place]];
            for &name in takers {
                let value = &mut values[name][row];
                match (*is_exact, exact_in[name] == row, &*value) {
                    (true, false, _) => (*value, exact_in[name]) = (PathMatch::One(member), row),
                    (false, true, _) => {}
                    (false, false, PathMatch::Absent) => *value = PathMatch::One(member),
                    _ => *value = PathMatch::Invalid(PathError::DuplicateKey),
                }
            }
        }
    }
    values
}

/// Whether each member of an object has the same key, and the same distance from the object, as in `model`. This
/// compares spans, so it may miss equal keys.
#[inline]
fn has_same_keys(tree: &Tree, model: NodeId, object: NodeId) -> bool {
    let inside = |node: NodeId| &tree.nodes[node as usize + 1..tree.nodes[node as usize].end as usize];
    let (expected, found) = (inside(model), inside(object));
    expected.len() == found.len()
        && expected.iter().zip(found).all(|(one, own)| one.name == own.name && one.end - model == own.end - object)
}

/// Follows a path in XML. A column without `from` reads an attribute if there is no element with its name.
fn in_element(tree: &Tree, holder: &PathMatch, target: &ColumnTarget, siblings: &[&ColumnTarget]) -> PathMatch {
    let PathMatch::One(holder) = *holder else { return PathMatch::Absent };
    let mut nodes = vec![holder];
    let mut steps = target.path.iter().peekable();
    while let Some(step) = steps.next() {
        let PathStep::Name(name) = step else { continue };
        let position = steps.next_if(|step| matches!(step, PathStep::Position(_)));
        let is_unclaimed = |found: &str| {
            let declared = |step: &PathStep| matches!(step, PathStep::Name(claimed) if claimed == found);
            !siblings.iter().any(|sibling| sibling.path.iter().any(declared))
        };
        let mut next = Vec::new();
        for &node in &nodes {
            let named = |is_wanted: &dyn Fn(&str) -> bool| {
                let found: Vec<NodeId> = tree.children(node).filter(|&child| is_wanted(tree.name(child))).collect();
                Some(found).filter(|found| !found.is_empty())
            };
            let is_attribute = |found: &str| found.strip_prefix('@').is_some_and(|found| is_same_name(found, name));
            let found = named(&|found| found == name)
                .or_else(|| named(&|found| is_same_name(found, name) && is_unclaimed(found)))
                .or_else(|| named(&|found| target.column.from.is_none() && is_attribute(found) && is_unclaimed(found)))
                .unwrap_or_default();
            match position {
                Some(PathStep::Position(position)) => next.extend(found.get(position - 1)),
                _ => next.extend(found),
            }
        }
        nodes = next;
    }
    match *nodes {
        [] => PathMatch::Absent,
        [node] => PathMatch::One(node),
        _ => PathMatch::Many(nodes.into()),
    }
}
