//! Refreshes of tables that are large enough for a run to choose them: what they read, store and survive.

use std::ops::Range;

use serde_json::Value;

use crate::project::Project;

const ROWS: u64 = 140_000;

const SALES: &str = "
stream drop.sales -> bronze {
  path = '*.csv'
  format csv
  load files
  columns { id: int64, basket: int64, shop: string, total: int64 }
}
l1 silver.sales {
  from drop.sales
  merge by id
}
";

const BASKETS: &str = "select basket, max(total) as best from silver.sales group by basket";
const SHOPS: &str = "select shop, sum(total) as total, avg(total) as mean from silver.sales group by shop";

/// Writes a file with these ids, each of which has `total`. A basket has two ids, and there are four shops.
fn deliver(project: &Project, ids: Range<u64>, total: u64) {
    let rows: String = ids.map(|id| format!("{id},{},s{},{total}\n", id / 2, id % 4)).collect();
    let number = project.files("in").len();
    project.write(&format!("in/{number:03}.csv"), format!("id,basket,shop,total\n{rows}"));
}

fn built(rules: &[(&str, &str)], setting: &str) -> Project {
    let rule = |(name, sql): &(&str, &str)| format!("l2 gold.{name} {{\n sql {{ {sql} }}\n {setting}\n}}\n");
    let project = Project::new(&(SALES.to_owned() + &rules.iter().map(rule).collect::<String>()));
    deliver(&project, 0..ROWS, 1);
    project.succeed(&["run"]);
    project
}

/// Runs the project, checks that each rule's table equals its query, and returns their reports.
fn run(project: &Project, rules: &[(&str, &str)], options: &[&str]) -> Vec<Value> {
    let report: Value =
        serde_json::from_str(&project.succeed(&[&["run", "--format", "json"], options].concat())).unwrap();
    let check = |(name, sql): &(&str, &str)| {
        let [mut stored, mut computed] = [&format!("select * from gold.{name}"), *sql].map(|sql| project.rows(sql));
        (_, _) = (stored.sort(), computed.sort());
        assert!(stored == computed, "gold.{name} differs from its query");
        report["nodes"].as_array().unwrap().iter().find(|node| node["name"] == format!("gold.{name}")).unwrap().clone()
    };
    rules.iter().map(check).collect()
}

#[track_caller]
fn assert_did(node: &Value, action: &str, reason: &str) {
    assert_eq!(node["action"], action, "{node}");
    assert!(node["reason"].as_str().unwrap().ends_with(reason), "{node}");
}

#[test]
fn a_run_takes_the_cheaper_way_and_says_why() {
    let largest = "select shop, max(total) as best from silver.sales group by shop";
    let rules = [("shops", SHOPS), ("baskets", BASKETS), ("largest", largest)];
    let project = built(&rules, "");
    deliver(&project, ROWS - 3..ROWS + 2, 7);
    let [shops, baskets, largest] = &run(&project, &rules, &[])[..] else { unreachable!() };
    assert_did(shops, "refresh", "a refresh costs less than a rebuild");
    assert_eq!((&shops["rows"]["read"], &shops["rows"]["updated"]), (&5.into(), &4.into()));
    assert_did(baskets, "refresh", "a refresh costs less than a rebuild");
    assert_eq!((&baskets["rows"]["read"], &baskets["rows"]["inserted"]), (&11.into(), &1.into()));
    assert_did(largest, "rebuild", "the change affects so many rows that a refresh would cost more");

    deliver(&project, 0..ROWS / 2, 9);
    for node in run(&project, &rules, &[]) {
        assert_did(&node, "rebuild", "so many rows changed that a refresh would cost more");
    }
}

#[test]
fn a_merge_and_a_refresh_skip_the_row_groups_without_their_keys() {
    // These rows make one file with two row groups, of which the second is the smaller.
    let (project, rows) = (Project::new(&format!("{SALES}l2 gold.baskets {{ sql {{ {BASKETS} }} }}")), 200_000);
    deliver(&project, 0..rows, 1);
    project.succeed(&["run"]);
    deliver(&project, rows - 1..rows, 7);
    let log = project.call(&["run", "-vv"]).err;
    for node in ["silver.sales", "gold.baskets"] {
        let search = log.lines().find(|line| line.contains(node) && line.contains("found the row groups")).unwrap();
        let read = search.split_once(" rows=").and_then(|(_, rest)| rest.strip_suffix(&format!(" of={rows}")));
        assert!(read.is_some_and(|read| read.parse::<u64>().unwrap() < rows / 2), "{search}");
    }
}

#[test]
fn a_change_that_is_larger_than_memory_is_refreshed() {
    let paired = "select a.id, b.id as other, a.total + b.total as total from silver.sales a left join silver.sales b using (basket)";
    let rules = [("baskets", BASKETS), ("paired", paired)];
    let project = built(&rules, "refresh = incremental\n allow fanout silver.sales");
    deliver(&project, ROWS / 4..ROWS + 1_000, 7);
    for node in run(&project, &rules, &["--memory", "16MiB"]) {
        assert_did(&node, "refresh", "it has `refresh = incremental`");
    }
}

#[test]
fn totals_of_many_groups_are_kept_up_without_writing_them_all() {
    let sums = "select div(id, 3) as third, sum(total) as total from silver.sales group by div(id, 3)";
    let (rules, totals) = ([("sums", sums)], "lake/curated/sums/_elt/totals");
    let project = built(&rules, "");
    let first = project.files(totals);
    for total in 2..5 {
        deliver(&project, ROWS - 10 * total..ROWS + 10 * total, total);
        assert_did(&run(&project, &rules, &[])[0], "refresh", "");
    }
    project.succeed(&["maintain", "--retain", "0s"]);
    let left = project.files(totals);
    assert!(first.iter().all(|file| left.contains(file)) && left.len() == first.len() + 1, "{first:?} {left:?}");
    assert_eq!(
        project.files("lake/trusted/sales/_elt/changes"),
        [""; 0],
        "deleted rows must not outlive their versions"
    );
}

#[test]
fn the_key_of_a_vanished_group_leaves_the_totals() {
    let sums =
        "select basket, sum(total) as total from silver.sales where total > 0 and basket < 40000 group by basket";
    let (rules, totals) = ([("sums", sums)], "lake/curated/sums/_elt/totals");
    let project = built(&rules, "");
    let first = project.files(totals);
    deliver(&project, 0..2, 0);
    assert_eq!(run(&project, &rules, &[])[0]["rows"]["deleted"], 1);
    project.succeed(&["maintain", "--retain", "0s"]);
    let left = project.files(totals);
    assert!(left.len() == 1 && !first.contains(&left[0]), "{first:?} {left:?}");
}

/// With so little memory, the changed keys do not fit their set, and some of the other keys' rows are read too.
#[test]
fn a_history_gets_no_version_from_a_part_of_a_group() {
    let history = "l2 gold.best {\n sql { select basket, max(total) as best from silver.sales group by basket }\n history by basket\n refresh = incremental\n}";
    let project = Project::new(&format!("{SALES}{history}"));
    for (name, rows) in [("a", "1000000,999999,s,100\n"), ("b", "1000001,999999,s,1\n10,5,s,1\n")] {
        project.write(&format!("in/{name}.csv"), format!("id,basket,shop,total\n{rows}"));
        project.succeed(&["run"]);
    }
    deliver(&project, 0..ROWS, 1);
    project.succeed(&["run", "--memory", "16MiB"]);
    assert_eq!(project.rows("select best, is_current from gold.best where basket = 999999"), ["100,true"]);
}

#[test]
fn damaged_totals_and_changes_cost_only_a_rebuild() {
    let rules = [("shops", SHOPS)];
    let project = built(&rules, "");
    let damage = |folder: &str| {
        for file in project.files(folder).iter().map(|file| format!("{folder}/{file}")) {
            let mut bytes = std::fs::read(project.path(&file)).unwrap();
            bytes[20] ^= 1;
            project.write(&file, bytes);
        }
    };
    damage("lake/curated/shops/_elt/totals");
    assert_eq!(project.call(&["verify"]).status, Some(1));
    deliver(&project, 0..1, 2);
    assert_did(&run(&project, &rules, &[])[0], "rebuild", "a refresh found a damaged file");

    deliver(&project, 1..2, 3);
    project.succeed(&["run", "-s", "+silver.sales"]);
    damage("lake/trusted/sales/_elt/changes");
    assert_did(&run(&project, &rules, &[])[0], "rebuild", "it is not known which rows of `silver.sales` changed");

    deliver(&project, 0..1, 4);
    assert_did(&run(&project, &rules, &[])[0], "refresh", "");
    project.succeed(&["verify"]);
}

#[test]
fn totals_hold_no_label_that_their_table_lacks() {
    let counts = "select n, count(*) as shops from (select count(*) as n from silver.sales group by shop) group by n";
    let rules = [("counts", counts)];
    let project = Project::new(&format!("{SALES}l2 gold.counts {{\n sql {{ {counts} }}\n refresh = incremental\n}}"));
    let holds_shops = || {
        project.succeed(&["maintain", "--retain", "0s"]);
        let read = |file: &String| std::fs::read(project.path(&format!("lake/curated/{file}"))).unwrap();
        project.files("lake/curated").iter().any(|file| String::from_utf8_lossy(&read(file)).contains("-secret"))
    };
    let add = |id: u64| project.write(&format!("in/{id}.csv"), format!("id,basket,shop,total\n{id},1,{id}-secret,1\n"));
    add(1);
    run(&project, &rules, &[]);
    assert!(holds_shops());

    project.edit("main.elt", "shop: string", "shop: string @pii");
    assert_did(&run(&project, &rules, &[])[0], "rebuild", "that has been labelled since");
    add(2);
    assert_did(&run(&project, &rules, &[])[0], "refresh", "");
    assert!(!holds_shops());

    // Each grouping must find its own totals again, or none.
    project.edit("main.elt", " @pii", "");
    for id in 3..5 {
        add(id);
        assert_did(&run(&project, &rules, &[])[0], "refresh", "");
    }
}

#[test]
fn a_published_file_keeps_the_order_of_its_rule() {
    let rules = [("shops", &*format!("{SHOPS} order by shop"))];
    let project = Project::new(&format!(
        "{SALES}sink out: files {{ location = 'out' }}\nl2 gold.shops {{\n sql {{ {} }}\n publish to out 'shops.csv'\n}}",
        rules[0].1
    ));
    let shops = || {
        let text = std::fs::read_to_string(project.path("out/shops.csv")).unwrap();
        text.lines().skip(1).map(|line| &line[..2]).collect::<String>()
    };
    deliver(&project, 0..20_000, 1);
    project.succeed(&["run"]);
    deliver(&project, 1..2, 5);
    assert_did(&run(&project, &rules, &[])[0], "rebuild", "for the file that it publishes");
    assert_eq!(shops(), "s0s1s2s3");
    project.edit("main.elt", "order by shop", "order by shop desc");
    project.succeed(&["run"]);
    assert_eq!(shops(), "s3s2s1s0");
}
