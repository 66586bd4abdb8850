//! Races, deaths, full disks and damaged files: none may lose a row, double one, or show half a batch.

use std::io::Write;

use crate::project::{Output, Project, SALES};

fn rows(from: u64, count: u64) -> String {
    (from..from + count)
        .fold("id,qty\n".to_owned(), |text, id| text + &format!("{},1\n", id * 2_654_435_761 % 1_000_000_007))
}

fn with_files(count: u64) -> Project {
    let project = Project::new(SALES);
    (0..count).for_each(|file| project.write(&format!("in/{file:03}.csv"), rows(file * 100, 100)));
    project
}

#[test]
fn overlapping_runs_all_succeed_and_load_nothing_twice() {
    let project = with_files(12);
    let runs: Vec<_> = (0..4).map(|_| project.command(&["run"]).spawn().unwrap()).collect();
    for output in runs.into_iter().map(|run| run.wait_with_output().unwrap()) {
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    assert_eq!(project.rows("select lines, qty from gold.total"), ["1200,1200"]);
    assert_eq!(project.files("lake/raw").iter().filter(|name| name.ends_with(".csv")).count(), 12);
    assert_eq!(
        project
            .rows("select sum(rows_inserted) from elt.instances where node = 'silver.sales' and status = 'succeeded'"),
        ["1200"]
    );
}

#[test]
fn a_run_killed_at_any_moment_is_finished_by_the_next() {
    let project = with_files(12);
    for pause in (0..).map(|round| std::time::Duration::from_millis(10 + round * round)) {
        let mut run = project.command(&["run"]).spawn().unwrap();
        std::thread::sleep(pause);
        run.kill().unwrap();
        if run.wait().unwrap().code().is_some() {
            break;
        }
    }
    project.succeed(&["run"]);
    assert_eq!(project.rows("select lines, qty from gold.total"), ["1200,1200"]);
    assert_eq!(project.rows("select count(*) from elt.instances where status = 'running'"), ["0"]);
}

#[cfg(unix)]
#[test]
fn a_signal_stops_a_run_cleanly() {
    use std::io::BufRead;
    for (signal, status) in [("-INT", 130), ("-TERM", 143)] {
        let endless = "l2 gold.slow { sql { select count(*) as n from silver.sales a, silver.sales b, silver.sales c where a.id + b.id > c.id } }
            l2 gold.later { from gold.slow }";
        let project = Project::new(&format!("{SALES}{endless}"));
        project.write("in/1.csv", rows(0, 20_000));
        let mut run = project.command(&["run"]).spawn().unwrap();
        let mut progress = std::io::BufReader::new(run.stderr.take().unwrap()).lines().map(Result::unwrap);
        assert!(progress.any(|line| line == "gold.slow: started"));
        assert!(
            std::process::Command::new("sh")
                .args(["-c", &format!("kill {signal} {}", run.id())])
                .status()
                .unwrap()
                .success()
        );
        assert!(progress.last().unwrap().contains("interrupted"));
        assert_eq!(run.wait().unwrap().code(), Some(status));
        assert_eq!(
            project.rows("select status from elt.instances where node in ('gold.slow', 'gold.later')"),
            ["abandoned"]
        );
        assert_eq!(project.files("lake/curated/slow"), [""; 0]);
        assert_eq!(project.rows("select count(*) from silver.sales"), ["20000"]);
    }
}

#[test]
fn a_table_that_is_fed_often_keeps_few_files_and_its_reader_still_appends() {
    let project = Project::new(&SALES.replace("l2 gold.total", "l1 silver.copy { from silver.sales }\nl2 gold.total"));
    for file in 0..35 {
        project.write(&format!("in/{file:03}.csv"), rows(file * 100, 100));
        project.succeed(&["run", "-s", "+silver.copy"]);
    }
    assert_eq!(
        project.rows("select sum(rows_read), max(rows_deleted) from elt.instances where node = 'silver.copy'"),
        ["3500,0"]
    );
    assert_eq!(
        project.rows("select id from silver.copy"),
        project.rows("select id from drop.sales"),
        "rows keep their order"
    );
    project.succeed(&["maintain", "--retain", "0s", "-s", "silver.sales"]);
    let last =
        std::fs::read_to_string(project.path("lake/trusted/sales/_delta_log/00000000000000000036.json")).unwrap();
    assert_eq!(last.matches("\"remove\"").count(), 4, "the runs had joined the first 32");
}

/// A limit on the size of files stands in for a full disk.
#[cfg(unix)]
#[test]
fn a_write_that_fails_leaves_the_table_as_it_was() {
    let project = with_files(1);
    project.succeed(&["run"]);
    project.write("in/large.csv", rows(1_000, 300_000));
    for (node, place) in [("drop.sales", "lake/raw/drop/sales"), ("silver.sales", "lake/trusted/sales")] {
        let before = project.files("lake");
        let mut shell = std::process::Command::new("sh");
        shell
            .args(["-c", "ulimit -f 1000; exec \"$0\" run -s \"$1\"", env!("CARGO_BIN_EXE_elt"), node])
            .current_dir(project.path(""));
        let Output { status, err, .. } = Output::of(&mut shell);
        assert!(
            status == Some(1) && err.contains(&format!("cannot write {place}")) && err.contains("too large"),
            "{err}"
        );
        assert_eq!(project.files("lake"), before);
        assert_eq!(project.rows("select count(*) from silver.sales"), ["100"]);
        project.succeed(&["run", "-s", node]);
    }
    assert_eq!(project.rows("select count(*), count(distinct id) from silver.sales"), ["300100,300100"]);
}

#[test]
fn rejects_in_a_large_file_keep_their_lines() {
    let project = Project::new(&SALES.replace("load files", "load files\n  rejects { limit = 1% }"));
    let line =
        |number: u64| if number.is_multiple_of(90_001) { "x,1\r\n".to_owned() } else { format!("\"{number}\",1\r\n") };
    project.write("in/large.csv", "id,qty\r\n".to_owned() + &(2..=300_000).map(line).collect::<String>());
    project.succeed(&["run"]);
    assert_eq!(project.rows("select line from elt.rejects order by 1"), ["90001", "180002", "270003"]);
    assert_eq!(
        project.rows("select count(*), sum(id) from silver.sales"),
        [format!("299996,{}", 300_000_u64 * 300_001 / 2 - 1 - 6 * 90_001)]
    );
}

#[test]
fn compressed_files_read_as_plain_ones_and_cut_ones_fail() {
    let plain = rows(0, 500);
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(plain.as_bytes()).unwrap();
    let mut bzip2 = bzip2::write::BzEncoder::new(Vec::new(), Default::default());
    bzip2.write_all(plain.as_bytes()).unwrap();
    let zstd = zstd::encode_all(plain.as_bytes(), 1).unwrap();
    for (kind, name, bytes) in [
        ("gzip", "a.csv.GZ", gzip.finish().unwrap()),
        ("bzip2", "a.csv.bz2", bzip2.finish().unwrap()),
        ("zstd", "a.csv.zst", zstd),
    ] {
        let project = Project::new(&SALES.replace("*.csv", "*"));
        project.write(&format!("in/{name}"), &bytes[..bytes.len() - 9]);
        let error = project.fail(&["run"]);
        assert!(error.contains(name) && error.contains(&format!("not a whole {kind} file")), "{error}");
        project.write(&format!("in/{name}"), &bytes);
        project.succeed(&["run"]);
        project.edit("main.elt", "format csv", &format!("format csv {{ compression = {kind} }}"));
        project.write("in/b.dat", &bytes);
        project.succeed(&["run"]);
        assert_eq!(project.rows("select lines from gold.total"), ["1000"]);
    }
}

#[test]
fn a_join_larger_than_memory_finishes() {
    let project = Project::new(&format!(
        "{SALES}l2 gold.pairs {{ sql {{ select count(*) as n from silver.sales a join silver.sales b on a.id = b.id }} }}"
    ));
    project.write("in/large.csv", rows(0, 400_000));
    project.succeed(&["run", "--memory", "6MiB"]);
    assert_eq!(project.rows("select n from gold.pairs"), ["400000"]);
    assert_eq!(
        project.rows("select status from elt.instances where node = 'gold.pairs' order by id"),
        ["failed", "succeeded"]
    );
}

/// DataFusion's own way of spilling this join would repeat or lose the rows that have no match.
#[test]
fn an_outer_join_without_a_key_is_right_when_it_is_larger_than_memory() {
    let project = Project::new(
        "l2 gold.unmatched { sql {
          with wide as (select value as id, repeat(cast(value as varchar), 10000) as text from generate_series(1, 300))
          select count(*) as n, sum(length(a.text || b.text)) as letters from wide a left join wide b on b.id > a.id + 297
        } }",
    );
    project.succeed(&["run", "--memory", "4MiB"]);
    assert_eq!(project.rows("select n, letters from gold.unmatched"), ["301,120000"]);
}

#[test]
fn ordered_lists_take_little_more_memory_than_their_values() {
    let project = Project::new(
        "l2 gold.listed { sql {
          select value % 100 as part, string_agg(cast(value as varchar), ',' order by value desc) as text
          from generate_series(1, 200000) group by 1
        } }",
    );
    project.succeed(&["run", "--memory", "24MiB"]);
    assert_eq!(project.rows("select left(text, 13) from gold.listed where part = 7"), ["\"199907,199807\""]);
}

#[test]
fn a_window_larger_than_memory_keeps_its_partitions_whole() {
    let project = Project::new(&format!(
        "{SALES}l2 gold.sized {{ sql {{
          select id, count(*) over (partition by id % 7) as large, count(*) over (partition by id % 50000) as small
          from silver.sales
        }} }}"
    ));
    project.write("in/large.csv", (0..350_000).fold("id,qty\n".to_owned(), |text, id| text + &format!("{id},1\n")));
    project.succeed(&["run", "--memory", "12MiB"]);
    assert_eq!(project.rows("select count(*) from gold.sized where large = 50000 and small = 7"), ["350000"]);
}

#[test]
fn a_bad_constant_from_an_inner_select_fails_the_check() {
    let project = Project::new(&format!(
        "{SALES}l2 gold.odd {{ sql {{
          select id from (select id, '(' as pattern from silver.sales) where cast(id as varchar) ~ pattern
        }} }}"
    ));
    let error = project.fail(&["check"]);
    assert!(error.contains("invalid-sql"), "{error}");
}

#[test]
fn summaries_and_checkpoints_change_nothing() {
    let project = with_files(101);
    project.succeed(&["run"]);
    assert!(project.path("lake/raw/drop/sales/_elt/summary.json").exists());
    for _ in 0..50 {
        project.succeed(&["run", "--rebuild", "-s", "gold.total"]);
    }
    for version in 0..50 {
        std::fs::remove_file(project.path(&format!("lake/curated/total/_delta_log/{version:020}.json"))).unwrap();
    }
    assert!(project.succeed(&["run"]).contains("3 up to date"));
    project.write("in/more.csv", rows(0, 1));
    assert!(project.succeed(&["run"]).contains("appended"));
    assert_eq!(project.rows("select lines from gold.total"), ["10101"]);
}

#[test]
fn what_a_later_release_wrote_is_refused_by_name() {
    let project = with_files(1);
    project.succeed(&["run"]);
    project.succeed(&["compile", "-o", "plan.json"]);
    project.edit("plan.json", "\"format_version\": 1", "\"format_version\": 2");
    assert!(project.fail(&["run", "--plan", "plan.json"]).contains("format version 2"));
    let state = format!("lake/trusted/sales/_elt/{}", project.files("lake/trusted/sales/_elt")[0]);
    for file in [&state, "lake/raw/drop/sales/_elt/0000000001.json"] {
        project.edit(file, "\"format_version\":1", "\"format_version\":9");
        assert!(project.fail(&["run"]).contains(&format!("{file} has format version 9")));
    }
    // SQLite keeps its `user_version` in bytes 60 to 63.
    let mut ledger = std::fs::read(project.path(".elt/ledger.db")).unwrap();
    ledger[63] = 2;
    project.write(".elt/ledger.db", ledger);
    assert!(project.fail(&["run"]).contains("ledger.db has format version 2"));
}

#[test]
fn a_landed_file_that_was_cut_short_is_noticed() {
    let project = with_files(1);
    project.succeed(&["run"]);
    project.write(&format!("lake/raw/{}", project.files("lake/raw")[0]), rows(0, 3));
    assert!(project.fail(&["run", "--rebuild"]).contains("restore it from a copy"));
    assert_eq!(project.rows("select count(*) from silver.sales"), ["100"]);
}

#[test]
fn a_table_that_elt_did_not_write_is_left_alone() {
    let project = with_files(1);
    project.succeed(&["run"]);
    project.edit("lake/trusted/sales/_delta_log/00000000000000000000.json", "elt.state", "other.tool");
    let before = project.files("lake");
    assert!(project.fail(&["run", "--rebuild"]).contains("was not written by elt"));
    assert_eq!(project.files("lake"), before);
}
