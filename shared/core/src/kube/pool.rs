//! Hands out one copy of each value.

use arcstr::ArcStr;
use foldhash::HashSet;
use std::{borrow::Borrow, hash::Hash, sync::Arc};

pub(crate) trait Shared: Clone + Eq + Hash {
    fn is_in_use(&self) -> bool;
}

impl<T: ?Sized + Eq + Hash> Shared for Arc<T> {
    fn is_in_use(&self) -> bool {
        Arc::strong_count(self) > 1
    }
}

impl Shared for ArcStr {
    fn is_in_use(&self) -> bool {
        ArcStr::strong_count(self) > Some(1)
    }
}

#[derive(Debug)]
pub(crate) struct Pool<T> {
    held: HashSet<T>,
    sweep_at: usize,
}

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self { held: HashSet::default(), sweep_at: 0 }
    }
}

impl<T: Shared> Pool<T> {
    pub fn get<V: ?Sized + Eq + Hash>(&self, value: &V) -> Option<&T>
    where
        T: Borrow<V>,
    {
        self.held.get(value)
    }

    pub fn share(&mut self, value: T) -> T {
        if let Some(shared) = self.held.get(&value) {
            return shared.clone();
        }
        // A long watch would otherwise keep the values of every object that it ever saw.
        if self.held.len() >= self.sweep_at {
            self.held.retain(T::is_in_use);
            self.sweep_at = self.held.len() * 2 + 1024;
        }
        self.held.insert(value.clone());
        value
    }
}
