//! `elt docs`: one HTML page that needs nothing else. `page/model.js` describes the data in it.

mod describe;
#[cfg(feature = "runtime")]
mod history;
mod layout;
#[cfg(feature = "runtime")]
mod state;
mod written;

use serde_json::json;

use super::Outcome;
use super::project::Project;

/// These are joined into one module. Each comes after the scripts that it uses while it loads.
const SCRIPTS: &[&str] = &[
    include_str!("page/elements.js"),
    include_str!("page/wording.js"),
    include_str!("page/model.js"),
    include_str!("page/path.js"),
    include_str!("page/lines.js"),
    include_str!("page/scene.js"),
    include_str!("page/camera.js"),
    include_str!("page/graph.js"),
    include_str!("page/code.js"),
    include_str!("page/charts.js"),
    include_str!("page/calendar.js"),
    include_str!("page/columns.js"),
    include_str!("page/runs.js"),
    include_str!("page/panel.js"),
    include_str!("page/theme.js"),
    include_str!("page/search.js"),
    include_str!("page/main.js"),
];

pub(super) fn page(project: &Project) -> Outcome<String> {
    let plan = project.plan()?;
    let pipeline = plan.pipeline();
    let mut nodes = describe::nodes(pipeline);
    let bands = layout::arrange(&mut nodes);
    #[cfg(feature = "runtime")]
    let history = history::read(&plan, &project.environment());
    #[cfg(not(feature = "runtime"))]
    let history = serde_json::Value::Null;
    let data = json!({
        "project": pipeline.project.as_deref().unwrap_or("elt"),
        "places": describe::places(pipeline),
        "bands": bands,
        "nodes": nodes,
        "written": written::read(&project.files()?),
        "isLarge": nodes.len() > layout::MAX_DRAWN,
        "history": history,
    });
    let lines = SCRIPTS.iter().flat_map(|script| script.split_inclusive('\n'));
    let script: String = lines.filter(|line| !line.starts_with("import ")).collect();
    // The data goes in last, so that no text in it is mistaken for a placeholder. `<` is escaped, so that the data
    // cannot close its `<script>` element.
    Ok(include_str!("page/index.html")
        .replacen("/*style*/", include_str!("page/style.css"), 1)
        .replacen("/*script*/", &script, 1)
        .replacen("/*data*/", &data.to_string().replace('<', "\\u003c"), 1))
}
