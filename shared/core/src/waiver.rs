//! A user's acceptance of a finding, for one object or for all.

use crate::{
    Code, Parsed, Properties, clip,
    kube::{Meta, Object, Pod},
    nearest,
};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// Holds codes, separated by commas, that are waived for the object that carries it.
pub const WAIVE_ANNOTATION: &str = "noderoll.io/waive";
const QUOTED_BYTES: usize = 80;

/// Each reads `CODE`, `CODE:Kind/name` or `CODE:Kind/namespace/name`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waivers(BTreeSet<String>);

pub fn waiver(code: Code, object: &str) -> String {
    format!("{code}:{object}")
}

impl Waivers {
    pub fn read(properties: &Properties) -> Parsed<Self> {
        let known: Vec<String> = Code::WAIVABLE.iter().map(Code::to_string).collect();
        let known: Vec<&str> = known.iter().map(String::as_str).collect();
        let given = properties.names("Waive")?;
        for text in &given {
            let (code, object) =
                text.split_once(':').map_or((&**text, None), |(c, o)| (c, Some(o)));
            let problem = if !known.contains(&code) {
                let nearest = nearest(&clip(code, QUOTED_BYTES), &known).unwrap_or_default();
                format!("is no preflight code: try {nearest}")
            } else if object.is_some_and(|object| !is_reference(object)) {
                format!("names no object: write {code}:Kind/namespace/name, as the refusal does")
            } else {
                continue;
            };
            let text = clip(text, QUOTED_BYTES);
            return Err(properties.bad("Waive", format!("holds {text:?}, which {problem}")));
        }
        Ok(given.into_iter().collect())
    }

    /// Those that the objects' annotations give.
    pub fn annotated<'a>(objects: impl Iterator<Item = &'a Object>) -> Self {
        let of = |object: &'a Object| {
            let codes = object.meta().waived_codes();
            codes.map(move |code| format!("{code}:{}", object.reference()))
        };
        objects.flat_map(of).collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = &String> {
        self.0.iter()
    }

    pub fn extend(&mut self, more: &Self) {
        self.0.extend(more.iter().cloned());
    }

    pub fn contains(&self, waiver: &str) -> bool {
        self.0.contains(waiver)
    }

    /// The code is waived for every object.
    pub fn covers_all(&self, code: Code) -> bool {
        !self.0.is_empty() && self.contains(&code.to_string())
    }

    pub fn covers(&self, code: Code, object: &str) -> bool {
        self.covers_all(code) || self.contains(&waiver(code, object))
    }

    /// The code is waived for this very pod, or for its workload.
    pub fn names_pod(&self, code: Code, pod: &Pod) -> bool {
        let objects = || [pod.reference(), pod.workload_reference()];
        pod.meta.waives(code)
            || (!self.0.is_empty() && objects().iter().any(|it| self.contains(&waiver(code, it))))
    }

    pub fn covers_pod(&self, code: Code, pod: &Pod) -> bool {
        self.covers_all(code) || self.names_pod(code, pod)
    }
}

impl FromIterator<String> for Waivers {
    fn from_iter<I: IntoIterator<Item = String>>(waivers: I) -> Self {
        Self(waivers.into_iter().collect())
    }
}

impl Meta {
    fn waived_codes(&self) -> impl Iterator<Item = &str> {
        self.annotations
            .get(WAIVE_ANNOTATION)
            .into_iter()
            .flat_map(|it| it.split(','))
            .map(str::trim)
    }

    pub fn waives(&self, code: Code) -> bool {
        self.waived_codes().any(|waived| waived == code.to_string())
    }
}

fn is_reference(text: &str) -> bool {
    let parts: Vec<&str> = text.split('/').collect();
    matches!(parts.len(), 2 | 3)
        && text.starts_with(|first: char| first.is_ascii_uppercase())
        && parts.iter().all(|part| !part.is_empty() && part.trim() == *part)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn read(text: &str) -> Parsed<Waivers> {
        Waivers::read(&Properties::read(&json!({"Waive": text}), &["Waive"])?)
    }

    #[test]
    fn a_waiver_for_one_object_covers_no_other_object_and_no_other_code() {
        let waivers = read("bare-pod:Pod/shop/a, no-room").unwrap();
        assert!(waivers.covers(Code::BarePod, "Pod/shop/a"));
        assert!(waivers.covers(Code::NoRoom, "Nodegroup/any"));
        assert!(!waivers.covers(Code::BarePod, "Pod/shop/ab"));
        assert!(!waivers.covers(Code::LocalData, "Pod/shop/a"));
    }

    #[test]
    fn a_waiver_that_could_match_nothing_is_refused_with_its_form() {
        assert!(read("bare-pods:Pod/a/b").unwrap_err().0.ends_with("try bare-pod."));
        for object in ["", "a", "pod/a/b", "Pod/a/", "Pod/a/b/c", " Pod/a/b"] {
            let error = read(&format!("bare-pod:{object}")).unwrap_err().0;
            assert!(error.contains("bare-pod:Kind/namespace/name"), "{error}");
        }
    }
}
