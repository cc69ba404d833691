//! Reads a snapshot's folder.

use super::{
    FACTS, FORMAT, MANIFEST, Snapshot, aws,
    items::{Head, Items, YamlDocument},
    json::Window,
};
use crate::{BadFile, document::open};
use jiff::Timestamp;
use noderoll_core::{Code, Finding, Severity, kube::Object, preflight::gaps, upgrade::Topic, yaml};
use serde::Deserialize;
use serde_json::{Map, Value};
use std::{
    fs,
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
};

impl Snapshot {
    /// Reads every file directly inside `folder`, except hidden ones and Markdown.
    pub fn load(folder: &Path) -> Result<Arc<Self>, BadFile> {
        let mut loader = Loader::default();
        let mut saved = Timestamp::UNIX_EPOCH;
        let mut understood = false;
        for path in entries(folder).map_err(|cause| BadFile::new(folder, cause))? {
            let about = fs::metadata(&path).map_err(|cause| BadFile::new(&path, cause))?;
            let modified = about.modified().ok().and_then(|at| Timestamp::try_from(at).ok());
            saved = saved.max(modified.unwrap_or_default());
            let file = if about.is_file() { loader.file(&path)? } else { Outcome::default() };
            understood |= file.understood;
            loader.snapshot.remarks.extend(file.remark(&path));
        }
        if !understood {
            let cause = "no file here holds JSON or YAML from kubectl or the AWS CLI";
            return Err(BadFile::new(folder, cause));
        }
        let Loader { snapshot, mut items, manifest, .. } = loader;
        let (format, taken) = manifest.unwrap_or((FORMAT, saved));
        let mut snapshot = Self {
            taken,
            facts: std::mem::take(&mut items.facts).without_repeats(),
            aws_auth: items.aws_auth.take(),
            aws_auth_owners: items.aws_auth_owners.take(),
            objects: items.finish().map_err(|cause| BadFile::new(folder, cause))?,
            ..snapshot
        };
        if format == 1 {
            snapshot.migrate_from_format_1();
        }
        let gaps = gaps(&snapshot.objects, snapshot.scaling_groups.values());
        snapshot.remarks.retain(|remark| !gaps.contains(remark));
        snapshot.remarks.extend(gaps);
        Ok(Arc::new(snapshot))
    }

    /// Format 1 kept no webhook's selectors, which must not read as selecting every pod.
    fn migrate_from_format_1(&mut self) {
        for object in self.objects.values_mut().flatten() {
            if let Object::Webhooks(webhooks) = object {
                Arc::make_mut(webhooks).hooks.iter_mut().for_each(|hook| hook.conditional = true);
            }
        }
    }
}

/// The manifest comes first, so that a newer format is refused before anything else is read.
fn entries(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut names = (fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())))
        .collect::<std::io::Result<Vec<_>>>()?;
    names.retain(|name| {
        let name = name.as_encoded_bytes();
        !(name.starts_with(b".") || name.ends_with(b".md"))
    });
    names.sort_by_key(|name| (name != MANIFEST.0, name.clone()));
    Ok(names.iter().map(|name| folder.join(name)).collect())
}

fn is_named_as_data(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    ["json", "yaml", "yml"].iter().any(|known| extension.eq_ignore_ascii_case(known))
}

#[derive(Default)]
struct Outcome {
    understood: bool,
    /// It is one page of a longer listing.
    partial: bool,
    /// It is not UTF-8, so it may be packed data.
    not_text: bool,
}

impl Outcome {
    fn remark(&self, path: &Path) -> Option<Finding> {
        let name = path.file_name()?.display();
        let finding = if self.partial {
            Finding::warning(
                Code::SnapshotIncomplete,
                format!("{name} holds only part of a listing, so checks may miss something."),
                "Save it again, whole, and without --max-items, --no-paginate or a limit.",
            )
        } else if !self.understood {
            Finding::new(
                if is_named_as_data(path) { Severity::Warning } else { Severity::Note },
                Code::SnapshotFileIgnored,
                format!("{name} was ignored: it is not JSON or YAML from kubectl or the AWS CLI."),
                "If it belongs here, save the command's whole output as JSON.",
            )
        } else {
            return None;
        };
        Some(finding.about([format!("File/{name}")]))
    }
}

#[derive(Default)]
struct Loader {
    snapshot: Snapshot,
    items: Items,
    manifest: Option<(u64, Timestamp)>,
    outcome: Outcome,
}

impl Loader {
    fn file(&mut self, path: &Path) -> Result<Outcome, BadFile> {
        let seen = self.items.seen;
        let mut window = Window::new(open(path)?);
        let is_data = window.begins_as_data().map_err(|cause| BadFile::new(path, cause))?;
        // A file that may hold a part of the cluster is never passed over.
        if let Err(cause) = self.stream(window)
            && (is_data
                || is_named_as_data(path)
                || self.outcome.not_text
                || self.outcome.understood)
        {
            return Err(BadFile::new(path, cause));
        }
        self.outcome.understood |= self.items.seen > seen;
        Ok(std::mem::take(&mut self.outcome))
    }

    fn stream(&mut self, mut window: Window<impl Read>) -> Result<(), String> {
        if window.holds_json() {
            while window.peek()?.is_some() {
                self.json_document(&mut window)?;
            }
            return Ok(());
        }
        for document in yaml::documents::<YamlDocument>(&mut window.into_reader()) {
            self.outcome.not_text = matches!(document, Err(yaml::BadYaml::NotText));
            let YamlDocument { items, fields } = document.map_err(|cause| cause.to_string())?;
            // kubectl writes a list's kind after its items.
            self.outcome.partial |=
                items.seen > 0 && fields.contains_key("apiVersion") && !fields.contains_key("kind");
            self.items.absorb(items)?;
            self.document(fields)?;
        }
        Ok(())
    }

    fn json_document<R: Read>(&mut self, window: &mut Window<R>) -> Result<(), String> {
        let mut fields = Map::new();
        let mut items = |window: &mut Window<R>, list: Head| {
            window.entries(*b"[]", |window| {
                window.with_value(|head, json| self.items.add(head, &list, json))
            })
        };
        if window.peek()? == Some(b'[') {
            items(window, Head::default())?;
        } else {
            window.entries(*b"{}", |window| {
                let key: String = window.value()?;
                window.expect(b':')?;
                if key == "items" && window.peek()? != Some(b'n') {
                    items(window, Head::of(&fields))
                } else if fields.insert(key.clone(), window.value()?).is_some() {
                    Err(format!("the key {key} appears twice; keep one"))
                } else {
                    Ok(())
                }
            })?;
        }
        self.document(fields)
    }

    /// `fields` are all of a document but its items.
    fn document(&mut self, fields: Map<String, Value>) -> Result<(), String> {
        let head = Head::of(&fields);
        let document = Value::Object(fields);
        // `jq -s` gathers the AWS CLI's documents in a plain array.
        for json in self.items.end_list(&head)? {
            let fields = serde_json::from_slice(&json).map_err(|cause| cause.to_string())?;
            self.document(fields)?;
        }
        let has_text =
            |at| document.pointer(at).and_then(Value::as_str).is_some_and(|t| !t.is_empty());
        self.outcome.partial |=
            ["/metadata/continue", "/NextToken", "/nextToken"].into_iter().any(has_text);
        if let Some(manifest) = document.get(MANIFEST.1) {
            self.manifest = Some(read_manifest(manifest)?);
            let remarks = manifest.get("remarks").map(Vec::<Finding>::deserialize).transpose();
            self.snapshot.remarks.extend(
                remarks.map_err(|cause| format!("remarks: {cause}"))?.into_iter().flatten(),
            );
        } else if let Some(saved) = document.get(FACTS) {
            let (topics, facts): (Vec<Topic>, _) =
                Deserialize::deserialize(saved).map_err(|cause| format!("{FACTS}: {cause}"))?;
            self.snapshot.topics.extend(topics);
            self.items.facts.extend(facts);
        } else if let Some(Value::String(version)) = document.pointer("/serverVersion/gitVersion") {
            self.snapshot.kubernetes_version = Some(version.clone());
        } else if head.kind.is_empty() {
            self.outcome.understood |= aws::read(&mut self.snapshot, &document)?;
            return Ok(());
        } else if !head.kind.ends_with("List") {
            self.items.add_value(&document, &Head::default())?;
        }
        self.outcome.understood = true;
        Ok(())
    }
}

/// The format, and when the snapshot was taken.
fn read_manifest(manifest: &Value) -> Result<(u64, Timestamp), String> {
    match (manifest["format"].as_u64(), manifest["taken"].as_str().map(str::parse)) {
        (Some(format @ 1..=FORMAT), Some(Ok(taken))) => Ok((format, taken)),
        (Some(newer), _) if newer > FORMAT => Err(format!(
            "the snapshot has format {newer}, and this noderoll reads up to {FORMAT}; upgrade \
             noderoll"
        )),
        _ => Err("the manifest needs a numeric format and the time when it was taken".to_owned()),
    }
}
