//! `elt erase` is killed after each of its writes. Running it again must finish the erasure, and lose no other row.

use std::sync::atomic::Ordering;

use futures::TryStreamExt;
use object_store::{ObjectStore, ObjectStoreExt};

use super::{InjectedFault, TestLake, compile};
use crate::{EraseOptions, erase};

/// The history has no copy of the erased column, so it can be cleared only with what raw had.
const PIPELINE: &str = "
zone bronze: raw { location = 'raw' }
zone silver: trusted { location = 'trusted' }
zone gold: curated { location = 'curated' }
source drop: files { location = 'in' }
stream drop.people -> bronze {
  path = '*.csv'
  format csv
  load files
  rejects { limit = 1 }
  columns { id: int64, email: string, age: int32 }
}
l1 silver.people { from drop.people }
l2 gold.ages {
  from silver.people
  select id, age
  history by id
}
";
const ERASED: &str = "gone@example.com";

fn erase_person(lake: &TestLake, fault: Option<(usize, InjectedFault)>) -> (bool, usize) {
    let (environment, store) = lake.environment(fault);
    let (stream, column, values) = ("drop.people".to_owned(), "email".to_owned(), vec![ERASED.to_owned()]);
    let options = EraseOptions { stream, column, values, is_confirmed: true, ..EraseOptions::default() };
    let report = erase(&lake.plan, &environment, &options);
    (report.is_ok_and(|report| report.succeeded()), store.writes.load(Ordering::SeqCst))
}

/// The value is searched for in every file but the source's. Snappy leaves its first occurrence as it is.
fn is_cleared(lake: &TestLake) -> bool {
    futures::executor::block_on(async {
        for meta in lake.store.list(None).try_collect::<Vec<_>>().await.unwrap() {
            let bytes = lake.store.get(&meta.location).await.unwrap().bytes().await.unwrap();
            if !meta.location.as_ref().contains("/in/") && String::from_utf8_lossy(&bytes).contains(&ERASED[..5]) {
                return false;
            }
        }
        true
    })
}

#[test]
fn an_erasure_may_be_killed_after_any_write() {
    let start = TestLake { plan: compile(PIPELINE), ..TestLake::new() };
    start.add_file(format!("id,email,age\n1,{ERASED},30\n2,b@example.com,40\n1,{ERASED},bad\n"));
    start.run(None);
    assert!(!is_cleared(&start));
    let check = |lake: &TestLake, fault| {
        assert_eq!(lake.rows("select id from drop.people"), ["[2]"], "after {fault:?}");
        assert_eq!(lake.rows("select id from silver.people"), ["[2]"], "after {fault:?}");
        assert_eq!(lake.rows("select id, age from gold.ages"), ["[2, 40]"], "after {fault:?}");
        assert!(is_cleared(lake), "after {fault:?}");
    };
    let (_, writes) = erase_person(&start.fork(), None);
    for fault in (0..writes).map(|at| (at, InjectedFault::Crash)) {
        let lake = start.fork();
        if !erase_person(&lake, Some(fault)).0 {
            assert!(erase_person(&lake, None).0, "after {fault:?}");
        }
        check(&lake, fault);
    }
}
