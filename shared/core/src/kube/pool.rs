//! Hands out one copy of each value.

use std::{collections::HashSet, hash::Hash, sync::Arc};

#[derive(Debug)]
pub(crate) struct Pool<T: ?Sized> {
    held: HashSet<Arc<T>>,
    sweep_at: usize,
}

impl<T: ?Sized> Default for Pool<T> {
    fn default() -> Self {
        Self { held: HashSet::new(), sweep_at: 0 }
    }
}

impl<T: ?Sized + Eq + Hash> Pool<T> {
    pub fn get(&self, value: &T) -> Option<&Arc<T>> {
        self.held.get(value)
    }

    pub fn share(&mut self, value: Arc<T>) -> Arc<T> {
        if let Some(shared) = self.get(&value) {
            return Arc::clone(shared);
        }
        // A long watch would otherwise keep the values of every object that it ever saw.
        if self.held.len() >= self.sweep_at {
            self.held.retain(|held| Arc::strong_count(held) > 1);
            self.sweep_at = self.held.len() * 2 + 1024;
        }
        self.held.insert(Arc::clone(&value));
        value
    }
}
