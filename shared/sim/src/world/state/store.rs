//! The API server's objects, and those who watch them.

use foldhash::{HashMap, HashSet};
use noderoll_core::{
    kube::{Key, Kind, Labels, Object, Text, Typed},
    scheduling::{Layout, Shape},
};
use noderoll_ports::cluster::{Change, Query};
use std::{collections::BTreeMap, hash::BuildHasher, sync::Arc};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

#[derive(Default)]
pub(crate) struct Store {
    /// A listing sorts, so the order of a hash map never shows.
    pub kinds: BTreeMap<Kind, HashMap<Key, Object>>,
    pub pods_by_node: HashMap<Text, HashMap<Key, Object>>,
    /// By `label_hash`. A listing checks the labels again, so a collision does no harm.
    by_label: HashMap<u64, HashSet<Key>>,
    /// By kind, then by the node or name that the query asks for, or the empty text.
    pub watchers: BTreeMap<Kind, HashMap<Text, Vec<Watcher>>>,
    pub version: u64,
    /// The scheduler's view of the same objects.
    pub layout: Layout,
}

pub(crate) struct Watcher {
    pub query: Query,
    pub changes: UnboundedSender<Change>,
}

pub(crate) fn cluster_key(name: &Text) -> Key {
    (Text::default(), name.clone())
}

/// Pods are looked for by a label's value in one namespace, and other kinds by its key.
fn label_hash(kind: Kind, namespace: &str, key: &str, value: &str) -> u64 {
    let narrower = (kind == Kind::Pod).then_some((namespace, value));
    foldhash::fast::FixedState::default().hash_one((kind, key, narrower))
}

fn in_order<'a>(objects: impl Iterator<Item = &'a Object>) -> impl Iterator<Item = &'a Object> {
    let named = objects.map(|it| ((it.meta().namespace.as_str(), it.meta().name.as_str()), it));
    let mut named: Vec<_> = named.collect();
    named.sort_unstable_by_key(|(name, _)| *name);
    named.into_iter().map(|(_, object)| object)
}

pub(crate) fn node_of(object: &Object) -> Option<&Text> {
    match object {
        Object::Pod(pod) => pod.node.as_ref(),
        _ => None,
    }
}

/// A pod's node, whether it is terminating, and its labels.
pub(crate) fn binding(object: &Object) -> Option<(&Text, bool, &Labels)> {
    let Object::Pod(pod) = object else { return None };
    Some((
        pod.node.as_ref().filter(|_| !pod.is_finished())?,
        pod.is_terminating(),
        &pod.meta.labels,
    ))
}

pub(crate) fn answers(query: &Query, object: &Object) -> bool {
    let meta = object.meta();
    query.namespace.as_ref().is_none_or(|namespace| meta.namespace == *namespace)
        && query.name.as_ref().is_none_or(|name| meta.name == *name)
        && query.node.as_ref().is_none_or(|name| node_of(object).is_some_and(|node| node == name))
        && query.labels.iter().all(|(key, wanted)| {
            meta.labels.get(key).is_some_and(|held| wanted.as_ref().is_none_or(|w| w == held))
        })
}

impl Store {
    pub fn object(&self, kind: Kind, key: &Key) -> Option<&Object> {
        self.kinds.get(&kind)?.get(key)
    }

    pub fn get<T: Typed>(&self, kind: Kind, key: &Key) -> Option<Arc<T>> {
        T::of(self.object(kind, key)?)
    }

    pub fn on_node(&self, node: &str) -> impl Iterator<Item = &Object> {
        in_order(self.pods_by_node.get(node).into_iter().flat_map(HashMap::values))
    }

    pub fn list(&self, query: &Query) -> Vec<Object> {
        let shelf = match &query.node {
            Some(node) if query.kind == Kind::Pod => self.pods_by_node.get(node.as_str()),
            _ => self.kinds.get(&query.kind),
        };
        let Some(shelf) = shelf else { return Vec::new() };
        let namespace = Text::from(query.namespace.as_deref().unwrap_or_default());
        let one_namespace = query.namespace.is_some() || !query.kind.is_namespaced();
        let labelled = query.labels.iter().filter_map(|(key, value)| {
            let is_indexed = query.kind != Kind::Pod || (one_namespace && value.is_some());
            let value = value.as_deref().unwrap_or_default();
            is_indexed.then(|| self.by_label.get(&label_hash(query.kind, &namespace, key, value)))
        });
        let rarest = labelled.min_by_key(|keys| keys.map(HashSet::len));
        let candidates: Box<dyn Iterator<Item = &Object>> = match (&query.name, rarest) {
            (Some(name), _) if one_namespace => {
                Box::new(shelf.get(&(namespace, name.into())).into_iter())
            }
            (None, Some(keys)) => {
                Box::new(keys.into_iter().flatten().filter_map(|key| shelf.get(key)))
            }
            _ => Box::new(shelf.values()),
        };
        in_order(candidates.filter(|object| answers(query, object))).cloned().collect()
    }

    /// Stores an object under a new resource version, and gives it back as stored.
    pub fn put(&mut self, object: impl Into<Object>) -> Object {
        let mut object = object.into();
        self.version += 1;
        let meta = object.meta_mut();
        meta.resource_version = self.version.to_string().into();
        if meta.uid.is_empty() {
            meta.uid = format!("00000000-0000-4000-8000-{:012x}", self.version).into();
        }
        let key = meta.key();
        if let Some(node) = node_of(&object) {
            self.pods_by_node.entry(node.clone()).or_default().insert(key.clone(), object.clone());
        }
        let earlier = self.kinds.entry(object.kind()).or_default().insert(key, object.clone());
        self.index_labels(earlier.as_ref(), Some(&object));
        self.lay_out(earlier.as_ref(), Some(&object));
        self.announce(&object, |query| match answers(query, &object) {
            true => Some(Change::Put(object.clone())),
            false => (earlier.as_ref().is_some_and(|earlier| answers(query, earlier)))
                .then(|| Change::Removed(object.clone())),
        });
        object
    }

    pub fn put_as<T: Typed + Into<Object>>(&mut self, object: T) -> Arc<T> {
        T::of(&self.put(object)).expect("an object keeps its type")
    }

    pub fn remove(&mut self, kind: Kind, key: &Key) {
        let Some(object) = self.kinds.get_mut(&kind).and_then(|shelf| shelf.remove(key)) else {
            return;
        };
        if let Some(shelf) = node_of(&object).and_then(|node| self.pods_by_node.get_mut(node)) {
            shelf.remove(key);
        }
        self.index_labels(Some(&object), None);
        self.lay_out(Some(&object), None);
        self.announce(&object, |query| {
            answers(query, &object).then(|| Change::Removed(object.clone()))
        });
    }

    fn index_labels(&mut self, was: Option<&Object>, is: Option<&Object>) {
        let Some(kind) = is.or(was).map(Object::kind) else { return };
        let [was, is] = [was, is].map(|it| it.map(Object::meta));
        if was.map(|it| &it.labels) == is.map(|it| &it.labels) {
            return;
        }
        for (meta, exists) in [(was, false), (is, true)] {
            let Some(meta) = meta else { continue };
            for (key, value) in meta.labels.iter() {
                let label = label_hash(kind, &meta.namespace, key, value);
                let keys = self.by_label.entry(label).or_default();
                match exists {
                    true => keys.insert(meta.key()),
                    false => keys.remove(&meta.key()),
                };
            }
        }
    }

    pub fn lay_out(&mut self, was: Option<&Object>, is: Option<&Object>) {
        if was.and_then(binding) != is.and_then(binding) {
            for (object, change) in
                [(was, Layout::unbind as fn(&mut _, &_, &_, _)), (is, Layout::bind)]
            {
                if let (Some(Object::Pod(pod)), Some((node, terminating, _))) =
                    (object, object.and_then(binding))
                {
                    change(&mut self.layout, &Shape::of(pod), node, terminating);
                }
            }
        }
        match (was, is) {
            (_, Some(object)) => self.layout.put(object),
            (Some(Object::Node(node)), None) => self.layout.remove_node(&node.meta.name),
            _ => {}
        }
    }

    /// What matches now, and the changes from now on.
    pub fn watch(&mut self, query: &Query) -> (Vec<Object>, UnboundedReceiver<Change>) {
        let (changes, receiver) = unbounded_channel();
        let topic = query.node.as_deref().or(query.name.as_deref()).unwrap_or_default();
        let watchers = self.watchers.entry(query.kind).or_default();
        watchers.entry(topic.into()).or_default().push(Watcher { query: query.clone(), changes });
        (self.list(query), receiver)
    }

    pub fn break_watches(&mut self) {
        self.watchers.clear();
    }

    pub fn announce(&mut self, object: &Object, change: impl Fn(&Query) -> Option<Change>) {
        let Some(topics) = self.watchers.get_mut(&object.kind()) else { return };
        let node = node_of(object).map(Text::as_str);
        for topic in ["", &object.meta().name].into_iter().chain(node) {
            let Some(watchers) = topics.get_mut(topic) else { continue };
            watchers.retain(|watcher| match change(&watcher.query) {
                Some(change) => watcher.changes.send(change).is_ok(),
                None => !watcher.changes.is_closed(),
            });
            if watchers.is_empty() {
                topics.remove(topic);
            }
        }
    }
}
