//! Paged listings, and watches that outlive their connections.

use super::{
    paths::selection,
    transport::{Api, undecodable, within},
};
use crate::connect::call_error;
use futures::{StreamExt, stream::BoxStream};
use http_body_util::BodyExt;
use kube::client::Body;
use noderoll_core::kube::{Decoder, Page};
use noderoll_ports::{
    Call, CallError, ExponentialBackoff, Fault, backoff,
    cluster::{Change, Query},
    retry_for,
};
use serde::Deserialize;
use serde_json::value::RawValue;
use std::time::Duration;
use tokio::{
    sync::OwnedSemaphorePermit,
    time::{Instant, sleep, sleep_until},
};

const PAGE_SIZE: &str = "500";
const EXPIRED: u16 = 410;
const LISTING_RESTARTS: u32 = 2;
/// A later page is worth waiting for: giving up would repeat every page before it.
const PAGE_PATIENCE: Duration = Duration::from_secs(15);
/// The server ends each watch after this, so a longer silence means a dead connection.
const WATCH_SECONDS: &str = "50";
const SILENCE: Duration = Duration::from_secs(60);
const BETWEEN_CONNECTIONS: Duration = Duration::from_millis(250);

/// With `cached`, the server may answer from its cache, in one page.
pub(super) async fn list(
    api: &Api,
    query: &Query,
    decoder: &mut Decoder,
    cached: bool,
) -> Call<Page> {
    let action = format!("list {}", query.kind.plural());
    let (mut whole, mut restarts) = (Page::default(), 0);
    loop {
        let reply = match &whole.next {
            None if cached => {
                api.get(&action, &selection(query, &[("resourceVersion", "0")])).await
            }
            None => api.get(&action, &selection(query, &[("limit", PAGE_SIZE)])).await,
            Some(token) => {
                let path = selection(query, &[("limit", PAGE_SIZE), ("continue", token)]);
                let page = || async {
                    let reply = api.get(&action, &path).await?;
                    if reply.code == EXPIRED { Ok(reply) } else { reply.success() }
                };
                retry_for(PAGE_PATIENCE, page).await
            }
        }?;
        if reply.code == EXPIRED && restarts < LISTING_RESTARTS {
            (whole, restarts) = (Page::default(), restarts + 1);
            continue;
        }
        let mut page = reply.decode(|body| decoder.page(query.kind, body))?;
        whole.objects.append(&mut page.objects);
        (whole.resource_version, whole.next) = (page.resource_version, page.next);
        if whole.next.is_none() {
            return Ok(whole);
        }
    }
}

pub(super) fn watch(api: Api, query: Query) -> BoxStream<'static, Change> {
    let watch = Watch {
        action: format!("watch {}", query.kind.plural()),
        api,
        query,
        decoder: Decoder::new(),
        version: None,
        lines: None,
        slot: None,
        connect_at: Instant::now(),
        pauses: None,
    };
    let next = |mut watch: Watch| async move { Some((watch.next().await, watch)) };
    futures::stream::unfold(watch, next).boxed()
}

struct Watch {
    action: String,
    api: Api,
    query: Query,
    decoder: Decoder,
    /// Where to go on from. Absent when a listing is due.
    version: Option<String>,
    lines: Option<Lines>,
    slot: Option<OwnedSemaphorePermit>,
    connect_at: Instant,
    /// Before each listing but the first, until a watch delivers something.
    pauses: Option<ExponentialBackoff>,
}

#[derive(Deserialize)]
struct Line<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

impl Watch {
    async fn next(&mut self) -> Change {
        loop {
            match self.advance().await {
                Ok(Some(change)) => return change,
                Ok(None) => {}
                Err(error) => {
                    (self.version, self.lines) = (None, None);
                    // A version that has expired is routine, and needs only a new listing.
                    if error.fault != Fault::Conflict {
                        return Change::Interrupted(error);
                    }
                }
            }
        }
    }

    async fn advance(&mut self) -> Call<Option<Change>> {
        let Some(version) = &self.version else {
            match &mut self.pauses {
                Some(pauses) => sleep(pauses.next().unwrap_or_default()).await,
                None => self.pauses = Some(backoff()),
            }
            // Without the cache's index, finding one node's pods reads every pod from etcd.
            let cached = self.query.node.is_some();
            if cached && self.slot.is_none() {
                self.slot = self.api.node_watch_slot().await;
            }
            let page = list(&self.api, &self.query, &mut self.decoder, cached).await?;
            self.version = Some(page.resource_version);
            return Ok(Some(Change::Reset(page.objects)));
        };
        let Some(lines) = &mut self.lines else {
            sleep_until(self.connect_at).await;
            self.connect_at = Instant::now() + BETWEEN_CONNECTIONS;
            let parameters = [
                ("watch", "true"),
                ("allowWatchBookmarks", "true"),
                ("timeoutSeconds", WATCH_SECONDS),
                ("resourceVersion", version),
            ];
            let body = self.api.stream(&self.action, &selection(&self.query, &parameters)).await?;
            self.lines = Some(Lines { body, buffer: Vec::new(), start: 0 });
            return Ok(None);
        };
        // However a connection ends, the next one goes on from the same version.
        let Ok(Some(line)) = lines.next(&self.action).await else {
            self.lines = None;
            return Ok(None);
        };
        let unreadable = |error| undecodable(&self.action, error);
        let Line { r#type, object } = serde_json::from_slice(line).map_err(unreadable)?;
        let json = object.get().as_bytes();
        let change = match r#type {
            "ERROR" => {
                let status = serde_json::from_slice(json).map_err(unreadable)?;
                return Err(call_error(&self.action, &kube::Error::Api(status)));
            }
            "BOOKMARK" => {
                let mark: serde_json::Value = serde_json::from_slice(json).map_err(unreadable)?;
                self.version = mark["metadata"]["resourceVersion"].as_str().map(str::to_owned);
                None
            }
            "ADDED" | "MODIFIED" | "DELETED" => {
                let object = self.decoder.object(self.query.kind, json).map_err(unreadable)?;
                self.version = Some(object.meta().resource_version.to_string());
                Some(if r#type == "DELETED" {
                    Change::Removed(object)
                } else {
                    Change::Put(object)
                })
            }
            other => {
                let message = format!("unknown event type {other:?}");
                return Err(CallError::new(&self.action, Fault::Rejected, message));
            }
        };
        self.pauses = None;
        Ok(change)
    }
}

struct Lines {
    body: Body,
    buffer: Vec<u8>,
    start: usize,
}

impl Lines {
    async fn next(&mut self, action: &str) -> Call<Option<&[u8]>> {
        let mut searched = self.start;
        loop {
            if let Some(length) = self.buffer[searched..].iter().position(|byte| *byte == b'\n') {
                let start = std::mem::replace(&mut self.start, searched + length + 1);
                return Ok(Some(&self.buffer[start..self.start]));
            }
            self.buffer.drain(..std::mem::take(&mut self.start));
            searched = self.buffer.len();
            let frame =
                async { self.body.frame().await.transpose().map_err(|e| call_error(action, &e)) };
            let Some(frame) = within(action, SILENCE, frame).await? else { return Ok(None) };
            self.buffer.extend_from_slice(&frame.into_data().unwrap_or_default());
        }
    }
}
