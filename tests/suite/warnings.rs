//! The warnings, and the manual's example of each code.
//!
//! `tests/warnings/CODE.elt` has a rule in each paragraph. A rule whose name starts with `wrong` gets that code once, and
//! the others get nothing. These verdicts are model-labelled.

use std::collections::BTreeSet;

use elt::{Compilation, Diagnostic, SourceFile};
use elt_compiler::internal::{CODES, Fix};

use crate::cases::{each_case, show};
use crate::project::{PRELUDE, Project};
use crate::{assert_snapshot, code_blocks, read};

fn compile(declarations: &str, main: &str) -> Compilation {
    elt::compile(&[SourceFile::new("project.elt", declarations), SourceFile::new("main.elt", main)])
}

fn applied(text: &str, fix: &Fix) -> String {
    let mut fixed = text.to_owned();
    fix.edits.iter().rev().for_each(|(span, new)| fixed.replace_range(span.clone(), new));
    fixed
}

/// The snapshot has the warnings, and each rule after each of its quick fixes.
#[test]
fn each_check_finds_the_wrong_rules_and_no_others() {
    let declarations = PRELUDE.to_owned() + &read("tests/warnings/tables.elt");
    each_case("tests/warnings", |snapshot, text| {
        let code = snapshot.trim_start_matches("warnings__");
        if code == "tables" {
            return;
        }
        let Compilation { plan, diagnostics, .. } = compile(&declarations, text);
        let rule_of = |own: &Diagnostic| text[..own.span.start].matches("\n\n").count();
        let rules: Vec<&str> = text.split("\n\n").collect();
        let wrong = (0..rules.len()).filter(|&index| rules[index].starts_with("l2 gold.wrong"));
        let found: Vec<_> = diagnostics.iter().map(|own| (rule_of(own), own.code)).collect();
        assert_eq!(found, wrong.map(|index| (index, code)).collect::<Vec<_>>(), "{diagnostics:#?}");
        assert!(text.contains("gold.wrong") && text.contains("gold.right"), "{code}");

        let project = Project::new(text);
        project.write("project.elt", &declarations);
        let (mut transcript, mut allowed) = (show(project.call(&["check"])), text.to_owned());
        for diagnostic in &diagnostics {
            for fix in diagnostic.fixes.split_last().unwrap().1 {
                let fixed = applied(text, fix);
                let left = compile(&declarations, &fixed).diagnostics;
                assert_eq!(left.len(), diagnostics.len() - 1, "{}: {left:#?}", fix.title);
                let rule = fixed.split("\n\n").nth(rule_of(diagnostic)).unwrap();
                transcript += &format!("\n> {}\n{}\n", fix.title, rule.trim_end());
            }
        }
        // The last fix adds `allow CODE`. That changes nothing in the plan, and so rebuilds no table.
        diagnostics.iter().rev().for_each(|own| allowed = applied(&allowed, own.fixes.last().unwrap()));
        let silenced = compile(&declarations, &allowed);
        assert!(silenced.diagnostics.is_empty(), "{:#?}", silenced.diagnostics);
        assert_eq!(silenced.plan.unwrap().to_json(), plan.unwrap().to_json());
        assert_snapshot(snapshot, &transcript);
    });
}

#[test]
fn explain_prints_a_wrong_and_a_right_example_of_each_code() {
    let declarations = code_blocks("docs/warnings.md").pop().unwrap();
    let project = Project::empty();
    for (code, _) in CODES {
        let printed = project.succeed(&["explain", code]);
        let example =
            |text: &str| text.lines().filter_map(|line| line.strip_prefix("    ")).collect::<Vec<_>>().join("\n");
        let (wrong, right) = printed.split_once("\nWrong:\n").unwrap().1.split_once("\nRight:\n").unwrap();
        let found = compile(&declarations, &example(wrong)).diagnostics;
        assert_eq!(found.iter().map(|own| own.code).collect::<BTreeSet<_>>(), [*code].into(), "{found:#?}");
        let found = compile(&declarations, &example(right)).diagnostics;
        assert!(found.is_empty() && !example(right).is_empty(), "{code}: {found:#?}");
    }
}
