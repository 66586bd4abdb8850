//! The examples in the manual and in `pipelines/` work as they stand.

use elt_compiler::internal::CODES;

use crate::cases::show;
use crate::project::{Project, files_under};
use crate::{assert_snapshot, code_blocks, read, repository};

/// A page's examples together are one project, and its tests pass.
#[test]
fn the_manuals_examples_compile() {
    let pages = [
        "adbc",
        "apis",
        "changes",
        "checks",
        "clouds",
        "databases",
        "erasing",
        "iceberg",
        "kusto",
        "language",
        "migrating",
        "own-code",
        "publishing",
        "refresh",
        "review",
        "sftp",
        "slices",
        "sqlserver",
        "steps",
        "synapse",
        "watermarks",
    ];
    for page in pages.iter().map(|name| format!("docs/{name}.md")).chain(["README.md".to_owned()]) {
        let files: Vec<_> = code_blocks(&page)
            .into_iter()
            .enumerate()
            .map(|(index, block)| elt::SourceFile::new(format!("{page}, example {index}"), block))
            .collect();
        let compilation = elt::compile(&files);
        assert!(!files.is_empty() && compilation.diagnostics.is_empty(), "{:#?}", compilation.diagnostics);
        let project = Project::empty();
        files.iter().enumerate().for_each(|(index, file)| project.write(&format!("{index}.elt"), file.text()));
        project.succeed(&["test"]);
    }
}

/// `INSTA_UPDATE=always` writes the table anew.
#[test]
fn the_table_of_codes_is_the_one_in_the_code() {
    let manual = read("docs/diagnostics.md");
    let (before, rest) = manual.split_once("| Code | Means |\n|---|---|\n").unwrap();
    let rows: String = CODES.iter().map(|(code, meaning)| format!("| `{code}` | {meaning} |\n")).collect();
    let generated = format!("{before}| Code | Means |\n|---|---|\n{rows}\n{}", rest.split_once("\n\n").unwrap().1);
    match std::env::var("INSTA_UPDATE").as_deref() {
        Ok("always") => std::fs::write(repository("docs/diagnostics.md"), generated).unwrap(),
        _ => assert_eq!(manual, generated),
    }
}

#[test]
fn every_code_has_a_snapshot() {
    let names = files_under(&repository("tests/snapshots"));
    let snapshots: String = names.iter().map(|name| read(&format!("tests/snapshots/{name}"))).collect();
    for (code, _) in CODES {
        assert!(snapshots.lines().any(|line| line == *code), "no snapshot shows {code}");
    }
}

#[test]
fn the_example_pipelines_run() {
    for folder in std::fs::read_dir(repository("pipelines")).unwrap().map(Result::unwrap) {
        let project = Project::copy_of(&folder.path());
        // These need a server, which the Python tests start.
        if ["backfill", "helpdesk", "mirror", "synapse", "warehouse"].iter().any(|name| folder.file_name() == *name) {
            project.succeed(&["check"]);
            continue;
        }
        let mut transcript =
            show(project.call(&["lineage"])) + "\n" + &show(project.call(&["run", "--now", "2025-03-31T12:00:00Z"]));
        for line in project.succeed(&["lineage"]).lines().filter(|line| line.starts_with("l2")) {
            let sql = format!("select * from {} order by 1, 2 limit 8", line.split_whitespace().nth(1).unwrap());
            transcript += &format!("\n> {sql}\n{}", project.succeed(&["query", &sql]));
        }
        transcript += &format!("\n$ elt test\n{}", project.succeed(&["test"]));
        assert_snapshot(&format!("pipelines__{}", folder.file_name().display()), &transcript);
    }
}

#[test]
fn init_makes_a_project_that_runs() {
    let project = Project::empty();
    project.succeed(&["init", "shop"]);
    project.succeed(&["-C", "shop", "run"]);
    assert_eq!(
        project.succeed(&["query", "select sum(revenue) as all from gold.product_sales", "-C", "shop", "--format=csv"]),
        "all\n165.70\n"
    );
    assert!(project.fail(&["init", "shop"]).contains("exists already"));
}

#[test]
fn completions_know_the_flags() {
    for shell in ["bash", "zsh", "fish", "powershell"] {
        assert!(Project::empty().succeed(&["completions", shell]).contains("discard-history"), "{shell}");
    }
}

#[test]
fn the_benchmarks_pipelines_compile() {
    for name in files_under(&repository("benchmarks")).iter().filter(|name| name.ends_with(".elt")) {
        let compilation = elt::compile(&[elt::SourceFile::new(name, read(&format!("benchmarks/{name}")))]);
        assert!(compilation.diagnostics.is_empty(), "{:#?}", compilation.diagnostics);
    }
}
