//! `python` passes the rows through a function of the user's.
//!
//! ```elt
//! python 'score.py' returns { id: int64, score: float64 }
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion_expr::{Extension, LogicalPlan, ident};
use elt_grammar::internal::{self as syntax, Name, Statement};
use elt_plan::{Column, PythonStep, is_internal};

use super::builder::RuleBuilder;
use super::planned::PlannedStep;
use super::syntax::{StepHelp, StepSyntax};
use crate::checker::{Checker, declared_twice, reading_option_span};
use crate::diagnostic::{Code, Problem};
use crate::lower::{LowerResult, Lowering, refuse};
use crate::notation::{Quoted, comma_separated};
use crate::python_imports::reachable_paths;
use crate::python_node::PythonNode;
use crate::source_file::{MAX_FILE_BYTES, named_path};

pub(super) const SYNTAX: &[StepSyntax] = &[StepSyntax {
    help: StepHelp {
        keyword: "python",
        usage: "`python 'score.py' returns { NAME: TYPE, … }`",
        summary: "Passes the rows through a Python function.",
        ..StepHelp::L2
    },
    check,
    ..StepSyntax::ROW_STEP
}];

fn check(checker: &mut Checker, builder: &mut RuleBuilder, statement: &Statement) -> Option<()> {
    let (arguments, span) = (statement.arguments()?, statement.keyword.span);
    // The later steps need only the columns, so they are checked even if the script cannot be read.
    let (script, files) = read_script(checker, arguments.string.as_ref()?).unwrap_or_default();
    let declared = check_returns(checker, &arguments.returns)?;
    if declared.is_empty() {
        let problem = Problem::new(Code::Missing, span, "`returns` has no columns");
        return checker.refuse(problem.help("list those that the function returns, as in `returns { id: int64 }`"));
    }
    arguments.returns.iter().for_each(|column| builder.mark_created(&column.name));
    builder.declared = declared.iter().map(|column| (column.name.clone(), column.clone())).collect();
    let returns = declared.iter().map(Column::as_read).collect();
    let labels = declared.into_iter().map(|column| column.labels).collect();
    builder.add(checker, PythonStep { script, files, returns, labels }, span)
}

/// The script's path, and the text of the script and of the project's modules that it imports.
fn read_script(checker: &mut Checker, written: &Name) -> Option<(String, BTreeMap<String, String>)> {
    let Some(script) = named_path(&written.value, ".py") else {
        let problem = Problem::new(Code::InvalidValue, written.span, "expected a `.py` file in the project's folder");
        return checker.refuse(problem.help("write a path such as 'steps/score.py', with `/` and without `..`"));
    };
    let all = checker.files;
    let find = |path: &str| all.binary_search_by_key(&path, |file| file.path()).ok().map(|index| all[index]);
    if find(&script).is_none() {
        let problem = Problem::new(Code::Missing, written.span, format!("there is no file `{script}`"));
        return checker.refuse(problem.help("the path starts from the project's folder"));
    }
    let mut files = BTreeMap::new();
    for file in reachable_paths(&script, |path| Some(find(path)?.text())).iter().filter_map(|path| find(path)) {
        let path = file.path();
        if file.text().len() > MAX_FILE_BYTES {
            let problem = Problem::new(Code::TooLarge, written.span, format!("`{path}` is larger than 16 MiB"));
            return checker.refuse(problem.help("move its data into a file that it reads"));
        } else if file.undecodable.is_some() {
            let problem = Problem::new(Code::Syntax, written.span, format!("`{path}` is not UTF-8"));
            return checker.refuse(problem.help("save the file as UTF-8"));
        }
        // Python ignores both of these, so a checkout on Windows must rebuild nothing.
        files.insert(path.to_owned(), file.text().trim_start_matches('\u{feff}').replace("\r\n", "\n"));
    }
    Some((script, files))
}

fn check_returns(checker: &mut Checker, written: &[syntax::Column]) -> Option<Vec<Column>> {
    let (before, mut columns) = (checker.errors, Vec::new());
    for (index, column) in written.iter().enumerate() {
        let Name { value: name, span } = &column.name;
        if let Some(span) = reading_option_span(column) {
            let problem =
                Problem::new(Code::Misplaced, span, "`optional`, `from` and `format` say how a source is read");
            checker.report(problem.help("remove it: `returns` only describes the function's result"));
        }
        if written[..index].iter().any(|earlier| earlier.name.value == *name) {
            checker.report(declared_twice("column", &column.name));
        } else if is_internal(name) {
            let problem = Problem::new(Code::InvalidName, *span, "names that start with `elt ` are reserved");
            checker.report(problem.help("choose another name"));
        }
        let labels = BTreeSet::from_iter(column.labels.iter().map(|label| label.value.clone())).into_iter().collect();
        columns.extend(checker.data_type(&column.data_type).map(|data_type| Column {
            doc: column.doc.clone(),
            labels,
            ..Column::new(name, data_type, column.data_type.nullable)
        }));
    }
    (checker.errors == before).then_some(columns)
}

impl PlannedStep for PythonStep {
    fn lower(&self, lowering: &mut Lowering) -> LowerResult {
        if lowering.visible_columns().next().is_none() {
            return refuse(Code::Missing, "the steps before this one leave no column for the function; keep one");
        }
        lowering.project(lowering.visible_columns().map(ident).collect())?;
        let node = PythonNode::new(std::mem::take(&mut lowering.plan), self)?;
        lowering.start_from(LogicalPlan::Extension(Extension { node: Arc::new(node) }))
    }

    fn describe(&self) -> String {
        let columns = comma_separated(&self.returns, |own| format!("{}: {}", Quoted(&own.name), own.declared_type()));
        format!("python '{}' returns {{ {columns} }}", self.script.replace('\'', "''"))
    }
}
