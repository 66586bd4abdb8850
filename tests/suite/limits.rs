//! No text makes the compiler panic, and text past a limit is refused by name.

use elt::{Severity, SourceFile};
use proptest::prelude::*;

use crate::project::{PRELUDE, Project, SALES, files_under};
use crate::repository;

fn codes(text: &str) -> Vec<&'static str> {
    let compilation = elt::compile(&[SourceFile::new("project.elt", PRELUDE), SourceFile::new("main.elt", text)]);
    compilation.diagnostics.iter().map(|diagnostic| diagnostic.code).collect()
}

fn query(sql: &str) -> String {
    format!("{SALES}l2 gold.x {{ sql {{ {sql} }} }}")
}

fn nested(open: &str, inner: &str, close: &str, depth: usize) -> String {
    open.repeat(depth) + inner + &close.repeat(depth)
}

#[test]
fn input_past_a_limit_is_refused() {
    let doubling: String = (1..40)
        .map(|level| format!(", t{level} as (select * from t{0} union all select * from t{0})", level - 1))
        .collect();
    for text in [
        format!("{SALES}l1 silver.x {{\n from drop.sales\n derive x = {}\n}}", nested("(", "1", ")", 100_000)),
        format!(
            "{SALES}l1 silver.x {{\n from drop.sales\n derive x = {}\n}}",
            nested("case when true then ", "1", " end", 1_000)
        ),
        format!("{SALES}l1 silver.x {{\n from drop.sales\n tags = {}\n}}", nested("[", "a", "]", 100_000)),
        format!("{SALES}l1 silver.x {{\n from drop.sales\n{}}}", "filter id > 0\n".repeat(2_000)),
        format!("zone z: raw {}", nested("{ a = ", "1", "}", 100_000)),
        format!("param p: {}", nested("list<", "int8", ">", 100_000)),
        query(&format!("select {} as x", nested("(", "1", ")", 10_000))),
        query(&format!("select * from {}", nested("(select * from ", "drop.sales", ")", 1_000))),
        query(&format!("select 1{} as x", " + 1".repeat(50_000))),
        query(&format!("select 1 as x{}", " union all select 1".repeat(5_000))),
        query(&format!("select 1 as x from drop.sales{}", " cross join drop.sales".repeat(5_000))),
        query(&format!("select 1 in (1{}) as x", ", 1".repeat(200_000))),
        query(&format!("with t0 as (select 1 as x){doubling} select * from t39")),
        query(&format!("select {} as x", nested("cast(", "1 +", " as int64)", 40))),
        query(&format!("select {} as x", nested("abs(coalesce(", "1", ", 2))", 30))),
        "-".repeat(17 << 20),
    ] {
        assert_eq!(codes(&text), ["too-large"], "{}", &text[text.len().saturating_sub(80)..]);
    }
}

#[test]
fn input_as_large_as_people_bring_runs() {
    let rules = [
        format!(
            "select {} as x from drop.sales",
            nested("coalesce(", &nested("abs(", "qty", ")", 30), ", nullif(id, 0))", 25)
        ),
        format!("select qty{} as x from drop.sales", " + qty".repeat(299)),
        format!(
            "select qty as x from drop.sales where id = 0{}",
            (1..200).map(|id| format!(" or id = {id}")).collect::<String>()
        ),
        format!("select sum(x) as x from (select 1 as x{})", " union all select 1".repeat(99)),
        format!("select qty as x from {}", nested("(select * from ", "drop.sales", ")", 40)),
    ];
    let declared: String =
        rules.iter().enumerate().map(|(index, sql)| format!("l2 gold.r{index} {{ sql {{ {sql} }} }}\n")).collect();
    let project = Project::new(&(SALES.to_owned() + &declared));
    project.write("in/1.csv", "id,qty\n7,-2\n");
    project.succeed(&["run"]);
    let all = "select a.x, b.x, c.x, d.x, e.x from gold.r0 a, gold.r1 b, gold.r2 c, gold.r3 d, gold.r4 e";
    assert_eq!(project.rows(all), ["2,-600,-2,100,-2"]);
}

#[test]
fn an_endless_record_is_refused() {
    let project = Project::new(SALES);
    project.write("in/1.csv", format!("id,qty\n1,1\n2,\"{}", "a long line\n".repeat(6 << 20)));
    assert!(project.fail(&["run"]).contains("1.csv, line 3: this record is longer than 64 MiB"));
}

fn shop() -> String {
    let folder = repository("pipelines/shop");
    let names = files_under(&folder).into_iter().filter(|name| name.ends_with(".elt"));
    names.map(|name| std::fs::read_to_string(folder.join(name)).unwrap()).collect()
}

proptest! {
    #![proptest_config(crate::seeded(300))]

    #[test]
    fn a_damaged_project_gets_errors_or_a_plan(
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..12_usize, r#"[(){}\[\]'",.=$*é\n\r -]{0,2}|null|select| case | as | 1 "#), 1..4),
    ) {
        let mut text = shop();
        for (place, length, inserted) in edits {
            let start = text.floor_char_boundary(place.index(text.len()));
            text.replace_range(start..text.floor_char_boundary(start + length), &inserted);
        }
        let compilation = elt::compile(&[SourceFile::new("main.elt", &text)]);
        let has_error = compilation.diagnostics.iter().any(|diagnostic| diagnostic.severity == Severity::Error);
        prop_assert_eq!(compilation.plan.is_none(), has_error);
        prop_assert!(compilation.diagnostics.iter().all(|diagnostic| text.get(diagnostic.span.clone()).is_some()));
        if let Some(plan) = compilation.plan {
            // No rule may drop out of the plan unreported.
            let rules = text.lines().filter(|line| line.starts_with("l1 ") || line.starts_with("l2 ")).count();
            prop_assert!(plan.lineage(None).unwrap().nodes.iter().filter(|node| node.kind.starts_with('l')).count() >= rules);
            prop_assert_eq!(elt::Plan::from_json(&plan.to_json()).unwrap().to_json(), plan.to_json());
        }
    }
}
