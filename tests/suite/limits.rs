//! No text makes the compiler panic, and text past a limit is refused by name.

use std::path::PathBuf;
use std::sync::{LazyLock, mpsc};
use std::time::Duration;

use elt::{Compilation, Severity, SourceFile};
use proptest::prelude::*;
use proptest::sample::Index;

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

/// Generous, since the build is unoptimised and the machine may be busy. Work that grows too fast takes far longer.
const PATIENCE: Duration = Duration::from_secs(120);

fn compile_in_time(text: &str) -> Compilation {
    let (sender, receiver) = mpsc::channel();
    let files = [SourceFile::new("main.elt", text)];
    std::thread::spawn(move || drop(sender.send(elt::compile(&files))));
    receiver.recv_timeout(PATIENCE).unwrap_or_else(|error| panic!("the compiler panicked or hangs ({error}):\n{text}"))
}

fn assert_passes_in_time(rules: &str) {
    let compilation =
        compile_in_time(&format!("{PRELUDE}{SALES}l1 silver.t0 {{\n from drop.sales\n key id\n}}\n{rules}"));
    assert!(compilation.diagnostics.is_empty(), "{:#?}", compilation.diagnostics);
}

#[test]
fn a_wide_table_checks_in_time() {
    let each = |item: fn(usize) -> String| (0..300).map(item).collect::<Vec<_>>().join(", ");
    let (columns, sums) = (each(|n| format!("qty + {n} as c{n}")), each(|n| format!("sum(w.c{n}) as c{n}")));
    assert_passes_in_time(&format!(
        "l2 gold.wide {{ sql {{ select id, {columns} from silver.t0 }} }}
        l2 gold.different {{ sql {{ select distinct * exclude (id) from gold.wide }} }}
        l2 gold.past {{\n from gold.wide\n history by id\n}}
        l2 gold.sums {{ sql {{ select {sums} from gold.wide w left join silver.t0 t on t.id = w.c0 }} }}"
    ));
}

#[test]
fn a_long_join_checks_in_time() {
    let joins: String = (1..100).map(|n| format!(" left join silver.t0 t{n} on t{n}.id = t{}.qty", n - 1)).collect();
    assert_passes_in_time(&format!(
        "l2 gold.x {{ sql {{ select t99.id, sum(t0.qty) as qty from silver.t0 t0{joins} group by 1 }} }}"
    ));
}

#[test]
fn a_long_chain_checks_in_time() {
    let rule = |n: usize| format!("l1 silver.t{n} {{\n from silver.t{}\n derive qty = qty + 1\n key id\n}}\n", n - 1);
    assert_passes_in_time(&(1..=500).map(rule).collect::<String>());
}

/// Each project in `pipelines/` as one text.
static PROJECTS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let mut folders: Vec<_> =
        std::fs::read_dir(repository("pipelines")).unwrap().map(|own| own.unwrap().path()).collect();
    folders.sort();
    let text = |folder: &PathBuf| {
        let names = files_under(folder).into_iter().filter(|name| name.ends_with(".elt"));
        names.map(|name| std::fs::read_to_string(folder.join(name)).unwrap()).collect()
    };
    folders.iter().map(text).collect()
});

fn errors_or_a_plan(text: &str) -> Result<(), TestCaseError> {
    let compilation = compile_in_time(text);
    let has_error = compilation.diagnostics.iter().any(|diagnostic| diagnostic.severity == Severity::Error);
    prop_assert_eq!(compilation.plan.is_none(), has_error);
    prop_assert!(compilation.diagnostics.iter().all(|diagnostic| text.get(diagnostic.span.clone()).is_some()));
    if let Some(plan) = compilation.plan {
        // No rule may drop out of the plan unreported.
        let rules = text.lines().filter(|line| line.starts_with("l1 ") || line.starts_with("l2 ")).count();
        prop_assert!(
            plan.lineage(None).unwrap().nodes.iter().filter(|node| node.kind.starts_with('l')).count() >= rules
        );
        prop_assert_eq!(elt::Plan::from_json(&plan.to_json()).unwrap().to_json(), plan.to_json());
    }
    Ok(())
}

proptest! {
    #![proptest_config(crate::seeded(80))]

    #[test]
    fn a_damaged_project_gets_errors_or_a_plan(
        project in any::<Index>(),
        edits in prop::collection::vec((any::<Index>(), 0..12_usize, r#"[(){}\[\]'",.=$*é\n\r -]{0,2}|null|select| case | as | 1 "#), 1..4),
    ) {
        let mut text = project.get(&PROJECTS).clone();
        for (place, length, inserted) in edits {
            let start = text.floor_char_boundary(place.index(text.len()));
            text.replace_range(start..text.floor_char_boundary(start + length), &inserted);
        }
        errors_or_a_plan(&text)?;
    }

    /// Such edits mostly parse, and so reach the typing and the analysis.
    #[test]
    fn a_reworded_project_gets_errors_or_a_plan(
        project in any::<Index>(),
        edits in prop::collection::vec((any::<Index>(), 0..40_usize, 0..4_u8), 1..4),
    ) {
        let mut lines: Vec<String> = project.get(&PROJECTS).lines().map(str::to_owned).collect();
        let is_inner = |line: &str| line.starts_with("  ") && !line.contains(['{', '}']);
        let inner: Vec<usize> = (0..lines.len()).filter(|&line| is_inner(&lines[line])).collect();
        for (place, distance, kind) in edits {
            let place = place.index(inner.len());
            let (line, near) = (inner[place], inner[(place + distance % 4 + 1) % inner.len()]);
            let word = |line: &str| {
                let words = line.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
                words.filter(|word| !word.is_empty()).cycle().nth(distance).unwrap_or("null").to_owned()
            };
            match kind {
                0 => lines[line].clear(),
                1 => lines.swap(line, near),
                2 => lines[line] = lines[near].clone(),
                _ => lines[line] = lines[line].replacen(&word(&lines[line]), &word(&lines[near]), 1),
            }
        }
        errors_or_a_plan(&lines.join("\n"))?;
    }
}
