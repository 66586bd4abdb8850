//! The same faults during an adoption. Each table must have its old rows or its new ones, and adopting again must finish.

use std::sync::atomic::Ordering;

use proptest::test_runner::{RngAlgorithm, TestRng};

use super::{InjectedFault, PIPELINE, TestLake, compile};
use crate::{Action, Environment, Report, RunOptions, drop_branch, run};

const BRANCH: &str = "try";

/// Also returns how many writes it made.
fn adopt(lake: &TestLake, fault: Option<(usize, InjectedFault)>) -> (Report, usize) {
    let (environment, store) = lake.environment(fault);
    let options = RunOptions { adopt: Some(BRANCH.to_owned()), ..RunOptions::default() };
    (run(&lake.plan, &environment, &options, |_| {}).unwrap(), store.writes.load(Ordering::SeqCst))
}

#[test]
fn every_write_of_an_adoption_may_end_the_process() {
    let mut start = TestLake::new();
    start.deliver(&mut TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    start.run(None);
    let before = start.contents();
    start.plan = compile(&PIPELINE.replace("  merge by id", "  derive amount = 7 * amount\n  merge by id"));
    let on_branch = Environment { branch: Some(BRANCH.to_owned()), ..start.environment(None).0 };
    assert!(run(&start.plan, &on_branch, &RunOptions::default(), |_| {}).unwrap().succeeded());
    let (built, adopted) = (start.fork(), start.fork());
    built.run(None);
    let (after, (report, writes)) = (built.contents(), adopt(&adopted, None));
    assert_eq!(report.nodes.iter().filter(|node| node.action == Action::Adopt).count(), 5, "{report:#?}");
    for at in 0..writes {
        let lake = start.fork();
        adopt(&lake, Some((at, InjectedFault::Crash)));
        for (table, seen) in lake.contents() {
            assert!(seen == before[table] || seen == after[table], "write {at} left {table} with {seen:#?}");
        }
        let (report, _) = adopt(&lake, None);
        assert!(report.nodes.iter().all(|node| matches!(node.action, Action::Adopt | Action::Skip)), "{report:#?}");
        drop_branch(&lake.plan, &lake.environment(None).0, BRANCH).unwrap();
        assert_eq!(lake.contents(), after, "after write {at}");
    }
}
