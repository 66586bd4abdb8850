//! Whenever the runs happen, a table equals a rebuild from raw, and a model that shares no code with elt.

use proptest::prelude::*;

use crate::project::Project;

#[derive(Clone, Debug)]
enum Event {
    Write {
        file: u8,
        quantities: Vec<u8>,
    },
    Delete {
        file: u8,
    },
    /// Lands what is new, and builds nothing.
    Land,
    Run,
    LoseLedger,
}

fn event() -> impl Strategy<Value = Event> {
    prop_oneof![
        5 => (0..4_u8, prop::collection::vec(0..4_u8, 0..3)).prop_map(|(file, quantities)| Event::Write { file, quantities }),
        1 => (0..4_u8).prop_map(|file| Event::Delete { file }),
        1 => Just(Event::Land),
        4 => Just(Event::Run),
        1 => Just(Event::LoseLedger),
    ]
}

#[derive(Default)]
struct Model {
    source: std::collections::BTreeMap<u8, Vec<u8>>,
    batches: Vec<(u8, Vec<u8>)>,
}

impl Model {
    fn land(&mut self) {
        for (file, quantities) in &self.source {
            if self.batches.iter().rfind(|(landed, _)| landed == file).is_none_or(|(_, landed)| landed != quantities) {
                self.batches.push((*file, quantities.clone()));
            }
        }
    }

    fn rows(&self, keeps_old_versions: bool) -> Vec<String> {
        let is_replaced =
            |index: usize| self.batches[index + 1..].iter().any(|(file, _)| *file == self.batches[index].0);
        let counted = self.batches.iter().enumerate().filter(|(index, _)| keeps_old_versions || !is_replaced(*index));
        let rows = counted.flat_map(|(index, (file, quantities))| {
            quantities
                .iter()
                .filter(|&&quantity| quantity > 0)
                .map(move |quantity| format!("{file}.csv,{},{quantity}", index + 1))
        });
        sorted(rows.collect())
    }
}

fn sorted(mut rows: Vec<String>) -> Vec<String> {
    rows.sort();
    rows
}

proptest! {
    #![proptest_config(crate::seeded(16))]

    #[test]
    fn a_table_equals_a_rebuild(events in prop::collection::vec(event(), 6..16), keeps_old_versions: bool) {
        let project = Project::new(&format!(
            "stream drop.s -> bronze {{\n path = '*.csv'\n format csv\n load files {{ changed = {} }}\n columns {{ qty: int32 }}\n}}
            l1 silver.s {{\n from drop.s\n filter qty > 0\n select _file, _batch, qty\n}}",
            if keeps_old_versions { "add" } else { "replace" }
        ));
        let mut model = Model::default();
        for event in events.into_iter().chain([Event::Run]) {
            match event {
                Event::Write { file, quantities } => {
                    project.write(&format!("in/{file}.csv"), quantities.iter().fold("qty\n".to_owned(), |text, qty| text + &format!("{qty}\n")));
                    model.source.insert(file, quantities);
                }
                Event::Delete { file } => drop((model.source.remove(&file), std::fs::remove_file(project.path(&format!("in/{file}.csv"))))),
                Event::LoseLedger => drop(std::fs::remove_dir_all(project.path(".elt"))),
                Event::Land => drop((project.succeed(&["run", "-s", "drop.s"]), model.land())),
                Event::Run => {
                    project.succeed(&["run"]);
                    model.land();
                    prop_assert_eq!(sorted(project.rows("select * from silver.s")), model.rows(keeps_old_versions));
                }
            }
        }
        project.succeed(&["run", "--rebuild"]);
        prop_assert_eq!(sorted(project.rows("select * from silver.s")), model.rows(keeps_old_versions));
        let unaccounted = "select count(*) from elt.instances where kind = 'l1' and rows_read <> rows_rejected + rows_filtered + rows_inserted";
        prop_assert_eq!(project.rows(unaccounted), ["0"]);
    }
}
