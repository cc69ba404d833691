//! The removed APIs in a deployed Helm release, which would fail its next `helm upgrade`.

use super::{ApiUse, ClusterFacts, Evidence, REMOVED_APIS, facts::Metadata};
use crate::{Code, Finding, some_of, yaml};
use base64::{Engine, engine::general_purpose::STANDARD};
use flate2::read::GzDecoder;
use serde::Deserialize;
use std::io::Read;

/// Far more than a Secret's megabyte of manifests unpacks to.
const MOST_BYTES: u64 = 32 << 20;

#[derive(Deserialize)]
struct Secret {
    metadata: Metadata,
    data: Option<Data>,
}

#[derive(Deserialize)]
struct Data {
    release: Option<String>,
}

#[derive(Deserialize)]
struct Release {
    name: String,
    #[serde(default)]
    manifest: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Head {
    api_version: Option<String>,
    kind: Option<String>,
}

/// Nothing of the Secret's content is kept, or quoted in an error.
pub(super) fn read(json: &[u8], facts: &mut ClusterFacts) -> serde_json::Result<()> {
    let Secret { metadata, data } = serde_json::from_slice(json)?;
    let is_deployed =
        (metadata.label("owner"), metadata.label("status")) == (Some("helm"), Some("deployed"));
    let Some(packed) = data.and_then(|it| it.release).filter(|_| is_deployed) else {
        return Ok(());
    };
    let Some(Release { name, manifest }) = unpack(&packed) else {
        facts.unreadable.insert(metadata.reference("Secret"));
        return Ok(());
    };
    let object =
        format!("HelmRelease/{}/{name}", metadata.namespace.as_deref().unwrap_or("default"));
    let is_suspect = |text: &&str| REMOVED_APIS.iter().any(|api| text.contains(api.api_version));
    for document in manifest.split("\n---").filter(is_suspect) {
        match yaml::parse(document) {
            Ok(Some(Head { api_version: Some(used), kind: Some(kind) })) => {
                facts.api_uses.extend(ApiUse::of(object.clone(), &used, &kind, Evidence::Helm))
            }
            Ok(_) => {}
            Err(_) => facts.unreadable.extend([metadata.reference("Secret")]),
        }
    }
    Ok(())
}

/// One release that cannot be read must not hide what the others use.
pub fn check_releases(facts: &ClusterFacts) -> Option<Finding> {
    let message = format!(
        "These hold no readable Helm release, so its APIs were not checked: {}.",
        some_of(&facts.unreadable, 3)
    );
    let finding = Finding::warning(Code::NotRun, message, "Check them with helm get manifest.");
    (!facts.unreadable.is_empty()).then(|| finding.about(facts.unreadable.iter().cloned()))
}

/// Kubernetes' base64, around Helm's own, around gzipped JSON.
fn unpack(packed: &str) -> Option<Release> {
    let (zipped, mut json) = (STANDARD.decode(STANDARD.decode(packed).ok()?).ok()?, Vec::new());
    GzDecoder::new(&zipped[..]).take(MOST_BYTES).read_to_end(&mut json).ok()?;
    serde_json::from_slice(&json).ok()
}
