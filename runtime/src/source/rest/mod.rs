//! A REST resource, page by page.

mod each;
mod envelope;
mod fetchxml;
mod lookup;
mod paging;
mod request;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use bytes::Bytes;
use each::values_of;
use elt_compiler::internal::{Api, Node, Paging, Request, Text, excerpt};
use envelope::Layout;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use paging::{MOST_EMPTY_PAGES, Pager, Reply};
pub(super) use request::texts_of;
use request::{Draft, Values};
use reqwest::Response;

use super::{Delivery, Feed, Least};
use crate::api::{Client, decode, gunzipped, gzipped};
use crate::error::{Error, Result};
use crate::format::{Format, format};
use crate::raw::{Mark, Range, Scale, of_reply};
use crate::read::format_options;
use crate::workspace::Workspace;

const USUAL_TIMEOUT: Duration = Duration::from_secs(60);

/// A reply is held in memory.
const LARGEST_REPLY: usize = 1 << 30;

pub(super) struct Rest {
    workspace: Arc<Workspace>,
    client: Client,
    request: Request,
    format: Arc<dyn Format>,
    layout: Layout,
    extension: String,
    scale: Option<Scale>,
    /// The values of `for_each`, or one that is none.
    each: Vec<Option<String>>,
    is_each_labelled: bool,
    notes: Vec<String>,
    /// Whether the user has been told that replies repeat a secret.
    has_masked: bool,
}

impl Rest {
    pub(super) async fn open(
        workspace: &Arc<Workspace>,
        node: &Node,
        api: &Api,
        request: &Request,
        scale: Option<Scale>,
    ) -> Result<Rest> {
        let dataset = node.dataset().ok_or_else(|| Error::new(format!("`{}` is not a stream", node.name)))?;
        let mut client = Client::new(workspace, node.name_parts().0, api, node.schedule.retry, USUAL_TIMEOUT)?;
        let extension =
            serde_json::to_value(&dataset.format).unwrap_or_default()["kind"].as_str().unwrap_or("bin").to_owned();
        if extension == "json" {
            client.headers.entry("accept").or_insert(reqwest::header::HeaderValue::from_static("application/json"));
        }
        if let Some(Paging::Fetchxml) = request.paging {
            fetchxml::ask_for_cookies(&mut client.headers)?;
        }
        for (name, text) in texts_of(request).into_iter().filter(|(_, text)| matches!(text, Text::Secret { .. })) {
            client.keep_secret(name, &workspace.text("the request", text)?);
        }
        let each = match node.for_each() {
            Some(each) => values_of(workspace, each).await?.into_iter().map(Some).collect(),
            None => vec![None],
        };
        let is_each_labelled = node.for_each().is_some_and(|each| !each.labels.is_empty());
        let options = format_options(workspace, node, dataset)?;
        let (layout, format) = (Layout::new(&options, &node.columns), format(options, &node.columns));
        Ok(Rest {
            workspace: Arc::clone(workspace),
            client,
            request: request.clone(),
            format,
            layout,
            extension,
            scale,
            each,
            is_each_labelled,
            notes: Vec::new(),
            has_masked: false,
        })
    }

    fn start(&self, range: Range, each: Option<String>) -> Result<Walk> {
        let ends = self.scale.as_ref().map(|scale| {
            let to = range.to.unwrap_or(Mark::at(self.workspace.now));
            [range.from.unwrap_or(Mark(0)), to].map(|mark| scale.show(mark))
        });
        let is_number = self.scale.as_ref().is_some_and(|scale| !scale.is_time());
        let draft = Draft::new(
            &self.workspace,
            &self.client,
            &self.request,
            &Values { ends, is_number, each: each.as_deref() },
        )?;
        // The value may be labelled, and the path hold a secret param, so the page is named as the pipeline has it.
        let shown = each.as_ref().filter(|_| !self.is_each_labelled);
        let path = if let Text::Template(path) = &self.request.path { path.as_str() } else { "the path" };
        let name = shown.map_or(path.to_owned(), |value| format!("{path} for {}", excerpt(value)));
        Ok(Walk { pager: Pager::new(&self.workspace, self.request.paging.as_ref(), draft)?, each, name })
    }

    /// `None` for a page with no records.
    async fn fetch(&mut self, walk: &mut Walk, name: &str) -> Result<Option<Delivery>> {
        let failed = |error: Error| error.map(|cause| format!("{name}: {cause}"));
        // On the first page such a status is likelier to mean a wrong path than no records.
        let end_status = self.request.end_status.filter(|_| walk.pager.pages > 0);
        let sent = self.client.send(walk.pager.call().map_err(failed)?, end_status).await;
        let mut response = sent.map_err(|error| failed(advise_on_end(error, walk.pager.pages)))?;
        if !response.status().is_success() {
            walk.pager.has_ended = true;
            return Ok(None);
        }
        let body = self.body(&mut response).await.map_err(failed)?;
        let (bytes, records) = self.records(&body, name, walk.each.as_deref())?;
        // A link or a cursor may hold a secret, so paging follows the reply as it came.
        let reply = Reply { url: response.url(), headers: response.headers(), body: &body, records: &records };
        walk.pager.advance(&reply, &self.client).map_err(failed)?;
        self.notes.extend(
            walk.pager
                .has_given_up()
                .then(|| format!("{name} links on, but {MOST_EMPTY_PAGES} empty pages in a row are taken for the end")),
        );
        let has_records = records.iter().any(|rows| rows.num_rows() > 0);
        Ok(has_records.then(|| Delivery::Reply {
            bytes,
            extension: self.extension.clone(),
            each: walk.each.clone(),
            records,
        }))
    }

    async fn body(&mut self, response: &mut Response) -> Result<Bytes> {
        let mut body = Vec::new();
        while let (Some(part), ..=LARGEST_REPLY) = (self.client.chunk(response).await?, body.len()) {
            body.extend(part);
        }
        let body = decode(response.headers(), body, LARGEST_REPLY + 1)?;
        if body.len() > LARGEST_REPLY {
            return Err(Error::new("the reply is larger than 1 GiB; have the server page it, or land it as a file"));
        } else if body.trim_ascii().is_empty() && response.status() != 204 && matches!(&*self.extension, "json" | "xml")
        {
            return Err(Error::passing("the reply is empty, where a page with no records would still be a document"));
        }
        Ok(body.into())
    }

    /// The reply as it lands, without secrets, and its records.
    fn records(&mut self, body: &Bytes, name: &str, each: Option<&str>) -> Result<(Bytes, Vec<RecordBatch>)> {
        let unpacked = gunzipped(body, LARGEST_REPLY);
        let plain = unpacked.as_deref().unwrap_or(body);
        let (envelope, secrets) = (self.layout.inspect(plain), self.client.secrets());
        if let Some(report) = envelope.error {
            let report = self.workspace.scrub(&secrets.mask_text(report.as_bytes()));
            let (records, report) =
                (self.layout.describe_records(), Vec::from_iter(report.split_whitespace()).join(" "));
            let message = |report: &str| {
                format!(
                    "{name}: the reply reports an error, so {records} may be incomplete{report}; correct the request, or run again later"
                )
            };
            return Err(Error::new(message("")).or_with_values(message(&format!(": {report:.300}"))));
        }
        let read = |bytes: &Bytes| of_reply(&*self.format, name, bytes.clone(), each);
        let Some(masked) = secrets.mask(plain, envelope.records) else { return Ok((body.clone(), read(body)?)) };
        if matches!(&*self.extension, "parquet" | "orc" | "xlsx") {
            return Err(Error::new(format!(
                "{name}: the reply repeats a secret of the request, which cannot be masked in this format; send the secret in a header that the server does not repeat"
            )));
        }
        let bytes = Bytes::from(if unpacked.is_some() { gzipped(&masked.bytes)? } else { masked.bytes });
        let records = read(&bytes)?;
        if masked.is_ambiguous && read(body).is_ok_and(|original| original != records) {
            return Err(Error::new(format!(
                "{name}: a declared column holds a secret of the request, which is too short to be told from data; use a longer secret, or remove that column"
            )));
        }
        if !std::mem::replace(&mut self.has_masked, true) {
            self.notes.push(format!("{name}: the reply repeats a secret of the request, which lands as `***`"));
        }
        Ok((bytes, records))
    }
}

fn advise_on_end(error: Error, pages: u64) -> Error {
    match pages > 0 && error.to_string().starts_with("the server answered 404") {
        true => {
            error.map(|cause| format!("{cause}; if that is how it ends its pages, give `paginate` `end_status = 404`"))
        }
        false => error,
    }
}

/// The pages for one value of `for_each`.
struct Walk {
    pager: Pager,
    each: Option<String>,
    name: String,
}

#[async_trait]
impl Feed for Rest {
    fn read(&mut self, range: Range) -> BoxStream<'_, Result<Delivery>> {
        let waiting = VecDeque::from(self.each.clone());
        let pages =
            stream::try_unfold((self, waiting, None::<Walk>), move |(rest, mut waiting, mut walk)| async move {
                loop {
                    let Some(current) = walk.as_mut().filter(|walk| !walk.pager.has_ended) else {
                        let Some(each) = waiting.pop_front() else { return Ok(None) };
                        walk = Some(rest.start(range, each)?);
                        continue;
                    };
                    let name = match rest.request.paging {
                        Some(_) => format!("page {} of {}", current.pager.pages + 1, current.name),
                        None => current.name.clone(),
                    };
                    if let Some(delivery) = rest.fetch(current, &name).await? {
                        return Ok(Some((delivery, (rest, waiting, walk))));
                    }
                }
            });
        pages.boxed()
    }

    fn notes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notes)
    }

    fn each_values(&self) -> Vec<String> {
        self.each.iter().flatten().cloned().collect()
    }

    fn select_each(&mut self, values: Vec<String>) {
        self.each = values.into_iter().map(Some).collect();
    }

    async fn least(&mut self, from: Option<Mark>) -> Result<Least> {
        Ok(Least::Known(from))
    }
}
