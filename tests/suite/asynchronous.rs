//! The Rust API may be called from async code.

use std::ops::ControlFlow;

use crate::project::Project;

struct Rows(Vec<String>);

impl elt::QueryOutput for Rows {
    fn columns(&mut self, _: &[String]) {}

    fn row(&mut self, values: &[elt::Value]) -> ControlFlow<()> {
        self.0.extend(values.iter().map(elt::Value::to_json));
        ControlFlow::Continue(())
    }
}

#[test]
fn every_command_works_inside_a_runtime() {
    for mut builder in [tokio::runtime::Builder::new_current_thread(), tokio::runtime::Builder::new_multi_thread()] {
        let project = Project::new(
            "stream drop.s -> bronze { path = '*.csv', format csv, load files, columns { id: int64 } }
            sink dw: sqlite { url = 'dw.db' }
            source copy: sqlite { url = 'dw.db' }
            l1 silver.t {\n from drop.s\n publish to dw 't'\n}
            test 'a row passes' for silver.t {\n given drop.s {\n | id |\n | 1 |\n }\n expect {\n | id |\n | 1 |\n }\n}",
        );
        project.write("in/1.csv", "id\n7\n");
        let file = |name| elt::SourceFile::new(name, std::fs::read_to_string(project.path(name)).unwrap());
        let plan = elt::compile(&[file("project.elt"), file("main.elt")]).plan.unwrap();
        let environment = elt::Environment::new(project.path(""));
        builder.enable_all().build().unwrap().block_on(async {
            assert!(elt::run(&plan, &environment, &elt::RunOptions::default(), |_| {}).unwrap().succeeded());
            let mut rows = Rows(Vec::new());
            elt::query(&plan, &environment, "select id from silver.t", &mut rows).unwrap();
            assert_eq!(rows.0, ["7"]);
            let status = elt::status(&plan, &environment, &[]).unwrap();
            assert!(status.nodes.iter().all(|node| node.state == elt::State::Fresh));
            assert!(elt::test(&plan, &environment, &[]).unwrap()[0].passed());
            assert!(elt::infer_tables(&plan, &environment, "copy", "t").unwrap().contains("id: int64"));
        });
    }
}
