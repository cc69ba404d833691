//! Cuts every listing into pages, however short it is, so that a client that reads one page fails.

use super::invalid;
use noderoll_ports::Call;
use serde_json::Value;
use std::{collections::BTreeMap, sync::Mutex};

/// Enough to page, and few enough that a large listing stays quick.
const PAGES: usize = 3;
const LISTINGS_KEPT: usize = 256;

/// Later pages come from the first reading, so that a changing model skips no item.
#[derive(Default)]
pub struct Pages(Mutex<BTreeMap<u64, Vec<Value>>>);

pub struct Page {
    pub items: Vec<Value>,
    pub next: Option<String>,
}

impl Pages {
    /// `listing` is awaited only for a first page.
    pub async fn page(
        &self,
        token: Option<&str>,
        listing: impl Future<Output = Call<Vec<Value>>>,
    ) -> Call<Page> {
        if let Some(token) = token {
            return self.resume(token).ok_or_else(|| invalid("The next token is not valid"));
        }
        let items = listing.await?;
        let mut kept = self.0.lock().unwrap();
        let id = kept.last_key_value().map_or(0, |(id, _)| id + 1);
        let page = cut(id, &items, 0);
        if page.next.is_some() {
            kept.insert(id, items);
        }
        if kept.len() > LISTINGS_KEPT {
            kept.pop_first();
        }
        Ok(page)
    }

    fn resume(&self, token: &str) -> Option<Page> {
        let (id, start) = token.strip_suffix('=')?.split_once("+/")?;
        let id = id.parse().ok()?;
        Some(cut(id, self.0.lock().unwrap().get(&id)?, start.parse().ok()?))
    }
}

fn cut(id: u64, items: &[Value], start: usize) -> Page {
    let size = items.len().div_ceil(PAGES);
    Page {
        items: items.iter().skip(start).take(size).cloned().collect(),
        // Like a real token, it breaks unless the client escapes it.
        next: (start + size < items.len()).then(|| format!("{id}+/{}=", start + size)),
    }
}
