//! Records events, and hands them to subscribers.

use super::{
    handle::World,
    state::{Entry, State, WorldEvent},
};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

impl State {
    pub fn record(&mut self, what: WorldEvent) {
        let entry = Entry { at: self.now, what };
        self.timeline.subscribers.retain(|subscriber| subscriber.send(entry.clone()).is_ok());
        self.timeline.entries.push(entry);
    }
}

impl World {
    pub fn timeline(&self) -> Vec<Entry> {
        self.with(|state| state.timeline.entries.clone())
    }

    /// The whole timeline so far, then each entry as it happens.
    pub fn subscribe(&self) -> UnboundedReceiver<Entry> {
        let (sender, receiver) = unbounded_channel();
        self.with(|state| {
            for entry in &state.timeline.entries {
                sender.send(entry.clone()).ok();
            }
            state.timeline.subscribers.push(sender);
        });
        receiver
    }
}
