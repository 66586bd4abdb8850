//! Tests of the product from outside. They share one binary, since each would link DataFusion.

mod analysis;
mod asynchronous;
mod cases;
#[cfg(feature = "cluster")]
mod cluster;
mod documents;
mod faults;
mod format;
mod histories;
mod imports;
mod keyed;
mod layers;
mod limits;
mod model;
mod project;
mod refresh;
mod values;
mod warnings;

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run.
fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 64, ..Config::default() }
}

fn repository(path: &str) -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn read(path: &str) -> String {
    std::fs::read_to_string(repository(path)).unwrap()
}

fn code_blocks(page: &str) -> Vec<String> {
    read(page).split("```elt\n").skip(1).map(|rest| rest.split("```").next().unwrap().to_owned()).collect()
}

fn assert_snapshot(name: &str, text: &str) {
    insta::with_settings!({snapshot_path => "../snapshots", prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!(name, text);
    });
}
