//! Collects Kubernetes objects as they stream past, keeping only their compact form.

use super::json::explain;
use noderoll_core::{
    kube::{Decoder, Kind, Object},
    upgrade::ClusterFacts,
};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value, value::RawValue};
use std::{collections::BTreeMap, fmt};

pub const MOST_NODES: usize = 10_000;
/// Also the limit for every other kind.
pub const MOST_PODS: usize = 300_000;
/// These become facts and not objects, so they have no [`Kind`].
const KARPENTER_KINDS: [(&str, &str); 2] =
    [("karpenter.sh/v1", "NodePool"), ("karpenter.k8s.aws/v1", "EC2NodeClass")];

/// What an object, or a list, says that it is.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a Kubernetes object")]
pub(super) struct Head {
    pub api_version: String,
    pub kind: String,
}

impl Head {
    pub fn of(fields: &Map<String, Value>) -> Self {
        let text = |key| fields.get(key).and_then(Value::as_str).unwrap_or_default().to_owned();
        Self { api_version: text("apiVersion"), kind: text("kind") }
    }

    /// What the items are, for a list such as `PodList`, whose items do not say.
    pub fn item(&self) -> Option<Self> {
        let kind = self.kind.strip_suffix("List").filter(|kind| !kind.is_empty())?;
        Some(Self { api_version: self.api_version.clone(), kind: kind.to_owned() })
    }
}

#[derive(Default)]
pub(super) struct Items {
    decoder: Decoder,
    pub objects: BTreeMap<Kind, Vec<Object>>,
    pub aws_auth: Option<BTreeMap<String, String>>,
    pub aws_auth_owners: Option<String>,
    pub facts: ClusterFacts,
    /// Items of any kind, ours or not.
    pub seen: usize,
    /// Items that came before their list's `kind`.
    unnamed: Vec<Box<[u8]>>,
    is_in_nested_list: bool,
}

impl Items {
    /// `list` is what is known so far of the list that holds the item.
    pub fn add(&mut self, head: Head, list: &Head, json: &[u8]) -> Result<(), String> {
        let Some(head) = Some(head).filter(|it| !it.kind.is_empty()).or_else(|| list.item()) else {
            self.unnamed.push(json.into());
            return if self.unnamed.len() > MOST_PODS { Err(too_many(Kind::Pod)) } else { Ok(()) };
        };
        self.seen += 1;
        if head.kind.ends_with("List") && list.item().is_none() {
            return self.nested_list(&head, json);
        } else if head.kind == "ConfigMap" {
            return self.config_map(json);
        }
        self.facts
            .take_in(&head.api_version, &head.kind, json)
            .map_err(|error| blame(&head, &error, json))?;
        let Some(kind) = identify(&head)? else { return Ok(()) };
        let mut object =
            self.decoder.object(kind, json).map_err(|error| blame(&head, &error, json))?;
        // In that version an empty selector matched no pod.
        if let Object::Pdb(budget) = &mut object
            && head.api_version == "policy/v1beta1"
            && budget.selector == Some(Default::default())
        {
            std::sync::Arc::make_mut(budget).selector = None;
        }
        let objects = self.objects.entry(kind).or_default();
        objects.push(object);
        // Two files may hold the same objects, so only distinct ones count.
        if objects.len() > most(kind) + most(kind) / 10 { settle(kind, objects) } else { Ok(()) }
    }

    /// As `jq -s` gathers them.
    fn nested_list(&mut self, list: &Head, json: &[u8]) -> Result<(), String> {
        #[derive(Deserialize)]
        struct List<'a> {
            #[serde(borrow)]
            items: Option<Vec<&'a RawValue>>,
        }
        let unreadable = |error| format!("{}: {}", list.kind, explain(&error, json));
        let List { items } = serde_json::from_slice(json).map_err(unreadable)?;
        // A custom resource's kind can end in `List` too.
        let Some(items) = items else { return Ok(()) };
        if std::mem::replace(&mut self.is_in_nested_list, true) {
            return Err("lists are nested three deep; save the inner ones by themselves".to_owned());
        }
        let outer = std::mem::take(&mut self.unnamed);
        for item in items {
            self.add(
                serde_json::from_str(item.get()).map_err(unreadable)?,
                list,
                item.get().as_bytes(),
            )?;
        }
        self.end_list(list)?;
        (self.unnamed, self.is_in_nested_list) = (outer, false);
        Ok(())
    }

    /// Call once the whole list has been read. Gives back the items of a plain array that have no
    /// kind.
    pub fn end_list(&mut self, list: &Head) -> Result<Vec<Box<[u8]>>, String> {
        let unnamed = std::mem::take(&mut self.unnamed);
        let Some(item) = list.item() else {
            return match unnamed.is_empty() || list.kind.is_empty() {
                true => Ok(unnamed),
                false => Err("an item of the list has no kind".to_owned()),
            };
        };
        if let Some(kind) = identify(&item)? {
            self.objects.entry(kind).or_default();
        }
        unnamed.iter().try_for_each(|json| self.add(item.clone(), list, json))?;
        Ok(Vec::new())
    }

    pub fn add_value(&mut self, item: &Value, list: &Head) -> Result<(), String> {
        let fields = item.as_object().ok_or("an item of the list is not a Kubernetes object")?;
        self.add(Head::of(fields), list, item.to_string().as_bytes())
    }

    pub fn absorb(&mut self, other: Self) -> Result<(), String> {
        self.seen += other.seen;
        if let Some(data) = other.aws_auth {
            self.keep_aws_auth(data)?;
        }
        self.aws_auth_owners = other.aws_auth_owners.or(self.aws_auth_owners.take());
        self.unnamed.extend(other.unnamed);
        self.facts.extend(other.facts);
        other.objects.into_iter().try_for_each(|(kind, more)| {
            let objects = self.objects.entry(kind).or_default();
            objects.extend(more);
            if objects.len() > most(kind) { settle(kind, objects) } else { Ok(()) }
        })
    }

    pub fn finish(mut self) -> Result<BTreeMap<Kind, Vec<Object>>, String> {
        self.objects.iter_mut().try_for_each(|(kind, objects)| settle(*kind, objects))?;
        Ok(self.objects)
    }

    fn keep_aws_auth(&mut self, data: BTreeMap<String, String>) -> Result<(), String> {
        if self.aws_auth.as_ref().is_some_and(|earlier| *earlier != data) {
            return Err("the snapshot holds two different aws-auth ConfigMaps".to_owned());
        }
        self.aws_auth = Some(data);
        Ok(())
    }

    fn config_map(&mut self, json: &[u8]) -> Result<(), String> {
        #[derive(Deserialize)]
        struct ConfigMap {
            data: Option<BTreeMap<String, String>>,
            metadata: Value,
        }
        let Name { namespace, name } = Name::of(json);
        if name == "aws-auth" && matches!(namespace.as_str(), "" | "kube-system") {
            let map: ConfigMap = serde_json::from_slice(json)
                .map_err(|error| format!("ConfigMap aws-auth: {}", explain(&error, json)))?;
            self.keep_aws_auth(map.data.unwrap_or_default())?;
            let owners = map.metadata["annotations"]["noderoll.io/owners"].as_str();
            self.aws_auth_owners = owners.map(str::to_owned);
        }
        Ok(())
    }
}

fn identify(Head { api_version, kind }: &Head) -> Result<Option<Kind>, String> {
    let names = || Kind::ALL.iter().map(|it| it.name()).chain(KARPENTER_KINDS.map(|it| it.1));
    if api_version.is_empty() && names().any(|name| name == kind) {
        return Err(format!("a {kind} has no apiVersion"));
    }
    // Other kinds are skipped, so a mistyped one would take its object with it unnoticed.
    let miscased = names().any(|name| {
        name != kind
            && name.eq_ignore_ascii_case(kind)
            && (Kind::identify(api_version, name).is_some()
                || KARPENTER_KINDS.contains(&(api_version.as_str(), name)))
    });
    if miscased || !kind.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
        return Err(format!("{kind:?} is not a kind; spell it as kubectl does"));
    }
    Ok(Kind::identify(api_version, kind))
}

fn most(kind: Kind) -> usize {
    if kind == Kind::Node { MOST_NODES } else { MOST_PODS }
}

fn too_many(kind: Kind) -> String {
    format!("the snapshot holds more than the limit of {} {}", most(kind), kind.plural())
}

/// Sorts the objects, and keeps the newest copy of each.
fn settle(kind: Kind, objects: &mut Vec<Object>) -> Result<(), String> {
    fn key(object: &Object) -> (&str, &str) {
        (&object.meta().namespace, &object.meta().name)
    }
    let age = |it: &Object| std::cmp::Reverse(it.meta().resource_version.parse::<u64>().ok());
    objects.sort_by(|a, b| key(a).cmp(&key(b)).then_with(|| age(a).cmp(&age(b))));
    objects.dedup_by(|a, b| key(a) == key(b));
    if objects.len() > most(kind) { Err(too_many(kind)) } else { Ok(()) }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Name {
    namespace: String,
    name: String,
}

impl Name {
    fn of(json: &[u8]) -> Self {
        #[derive(Deserialize)]
        struct Named {
            metadata: Name,
        }
        serde_json::from_slice::<Named>(json).map(|named| named.metadata).unwrap_or_default()
    }
}

fn blame(head: &Head, error: &serde_json::Error, json: &[u8]) -> String {
    let Name { namespace, name } = Name::of(json);
    let parts = [head.kind.as_str(), &namespace, &name];
    let parts: Vec<&str> = parts.into_iter().filter(|part| !part.is_empty()).collect();
    format!("{}: {}", parts.join("/"), explain(error, json))
}

/// One YAML document: its items, which are never all held as text, and its other fields.
#[derive(Default)]
pub(super) struct YamlDocument {
    pub items: Items,
    pub fields: Map<String, Value>,
}

impl<'de> Deserialize<'de> for YamlDocument {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for YamlDocument {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the output of kubectl or the AWS CLI")
    }

    fn visit_str<E>(self, _prose: &str) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, items: A) -> Result<Self, A::Error> {
        List(&mut self.items, Head::default()).visit_seq(items)?;
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            if key == "items" {
                map.next_value_seed(List(&mut self.items, Head::of(&self.fields)))?;
            } else {
                self.fields.insert(key, map.next_value()?);
            }
        }
        Ok(self)
    }
}

struct List<'a>(&'a mut Items, Head);

impl<'de> DeserializeSeed<'de> for List<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for List<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of Kubernetes objects")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element::<Value>()? {
            self.0.add_value(&item, &self.1).map_err(A::Error::custom)?;
        }
        Ok(())
    }
}
