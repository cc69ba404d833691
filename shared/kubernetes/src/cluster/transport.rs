//! One request with a time limit, and its answer whatever the status.

use super::paths::segment;
use crate::connect::{call_error, no_answer};
use http::{Method, Request, Response, header};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kube::{Client, client::Body, core::Status};
use noderoll_ports::{Call, CallError, Fault, cluster::WRITE_TIMEOUT};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, value::RawValue};
use std::{sync::Arc, time::Duration};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

/// For one page.
const READ_TIMEOUT: Duration = Duration::from_secs(30);
pub(super) const ITEMS_A_PAGE: usize = 100;
const READS_AT_ONCE: usize = 32;
const WRITES_AT_ONCE: usize = 96;
const NODES_WATCHED_AT_ONCE: usize = 300;

#[derive(Clone)]
pub(super) struct Api {
    client: Client,
    slots: Arc<Slots>,
}

/// Each call and each watch takes a connection, and Lambda allows 1,024 open files.
struct Slots {
    reads: Semaphore,
    writes: Semaphore,
    node_watches: Arc<Semaphore>,
}

pub(super) struct Reply {
    pub action: String,
    pub code: u16,
    pub retry_after: Option<Duration>,
    pub body: Vec<u8>,
}

impl Api {
    pub fn new(client: Client) -> Self {
        let slots = Slots {
            reads: Semaphore::new(READS_AT_ONCE),
            writes: Semaphore::new(WRITES_AT_ONCE),
            node_watches: Arc::new(Semaphore::new(NODES_WATCHED_AT_ONCE)),
        };
        Self { client, slots: Arc::new(slots) }
    }

    /// Hold it for as long as one node's pods are watched.
    pub async fn node_watch_slot(&self) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.slots.node_watches).acquire_owned().await.ok()
    }

    pub async fn get(&self, action: &str, path: &str) -> Call<Reply> {
        let _slot = self.slots.reads.acquire().await;
        let request = Request::get(path).body(Body::empty());
        within(action, READ_TIMEOUT, self.exchange(action, request)).await
    }

    /// The items of every page of a listing. `path` has a query.
    pub async fn get_all<T: DeserializeOwned>(&self, action: &str, path: &str) -> Call<Vec<T>> {
        let mut items = Vec::new();
        let keep = |json: &[u8]| serde_json::from_slice(json).map(|item| items.push(item));
        self.for_each(action, path, ITEMS_A_PAGE, keep).await.map(|()| items)
    }

    /// As [`Self::get_all`], holding only one page of so many items.
    pub async fn for_each(
        &self,
        action: &str,
        path: &str,
        page_size: usize,
        mut each: impl FnMut(&[u8]) -> serde_json::Result<()>,
    ) -> Call<()> {
        #[derive(Deserialize)]
        struct Page<'a> {
            metadata: ListMeta,
            #[serde(borrow)]
            items: Vec<&'a RawValue>,
        }
        let mut token = String::new();
        loop {
            let path = format!("{path}&limit={page_size}&continue={}", segment(&token));
            token = self.get(action, &path).await?.decode(|body| {
                let Page { metadata, items } = serde_json::from_slice(body)?;
                items.iter().try_for_each(|item| each(item.get().as_bytes()))?;
                Ok(metadata.continue_.unwrap_or_default())
            })?;
            if token.is_empty() {
                return Ok(());
            }
        }
    }

    /// A patch is a JSON merge patch.
    pub async fn write(
        &self,
        action: &str,
        method: Method,
        path: &str,
        body: &Value,
    ) -> Call<Reply> {
        let format = match method {
            Method::PATCH => "application/merge-patch+json",
            _ => "application/json",
        };
        // The server gives up when we do, so that a write cannot land long after its fence.
        let joint = if path.contains('?') { '&' } else { '?' };
        let path = format!("{path}{joint}timeout={}s", WRITE_TIMEOUT.as_secs() - 1);
        let request = Request::builder().method(method).uri(path);
        let body = Body::from(body.to_string().into_bytes());
        // The wait for a slot counts against the limit that the caller's fence relies on.
        within(action, WRITE_TIMEOUT, async {
            let _slot = self.slots.writes.acquire().await;
            self.exchange(action, request.header(header::CONTENT_TYPE, format).body(body)).await
        })
        .await
    }

    /// The body of a successful response, as it arrives.
    pub async fn stream(&self, action: &str, path: &str) -> Call<Body> {
        within(action, READ_TIMEOUT, async {
            let response = self.send(action, Request::get(path).body(Body::empty())).await?;
            match response.status().is_success() {
                true => Ok(response.into_body()),
                false => Err(Reply::read(action, response).await?.error()),
            }
        })
        .await
    }

    async fn exchange(&self, action: &str, request: http::Result<Request<Body>>) -> Call<Reply> {
        Reply::read(action, self.send(action, request).await?).await
    }

    async fn send(
        &self,
        action: &str,
        request: http::Result<Request<Body>>,
    ) -> Call<Response<Body>> {
        let request =
            request.map_err(|e| CallError::new(action, Fault::Rejected, e.to_string()))?;
        self.client.send(request).await.map_err(|error| call_error(action, &error))
    }
}

pub(super) async fn within<T>(
    action: &str,
    limit: Duration,
    call: impl Future<Output = Call<T>>,
) -> Call<T> {
    timeout(limit, call).await.unwrap_or_else(|_| Err(no_answer(action, limit)))
}

impl Reply {
    async fn read(action: &str, response: Response<Body>) -> Call<Self> {
        let (head, body) = response.into_parts();
        let seconds = head.headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok());
        let body = body.collect_bytes().await.map_err(|error| call_error(action, &error))?;
        Ok(Self {
            action: action.to_owned(),
            code: head.status.as_u16(),
            retry_after: seconds.and_then(|text| text.parse().ok()).map(Duration::from_secs),
            body: body.into(),
        })
    }

    /// A proxy, and the server's rate limit, answer in plain text.
    pub fn status(&self) -> Status {
        let stated: Status = serde_json::from_slice(&self.body).unwrap_or_default();
        Status { code: self.code, ..stated }
    }

    pub fn error(&self) -> CallError {
        call_error(&self.action, &kube::Error::Api(self.status().boxed()))
    }

    pub fn success(self) -> Call<Self> {
        if (200..300).contains(&self.code) { Ok(self) } else { Err(self.error()) }
    }

    pub fn decode<T>(self, decode: impl FnOnce(&[u8]) -> serde_json::Result<T>) -> Call<T> {
        let reply = self.success()?;
        decode(&reply.body).map_err(|error| undecodable(&reply.action, error))
    }

    pub fn json<T: DeserializeOwned>(self) -> Call<T> {
        self.decode(|body| serde_json::from_slice(body))
    }
}

pub(super) fn undecodable(action: &str, error: serde_json::Error) -> CallError {
    call_error(action, &kube::Error::SerdeError(error))
}
