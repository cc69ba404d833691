//! The table's items as the release of format 1 wrote them.

use noderoll_core::Secret;
use noderoll_ports::stack::{Item, Revision};
use serde_json::Value;

/// `saved` is an item of a fixture, with `pk`, `sk` and `body`.
pub fn item(saved: &Value) -> Item {
    let text = |field: &str| saved[field].as_str().unwrap_or_default().to_owned();
    Item {
        partition: text("pk"),
        key: text("sk"),
        revision: Revision { writer: "format-1".to_owned(), serial: 1 },
        format: 1,
        body: Secret::new(saved["body"].to_string()),
        expires: None,
    }
}
