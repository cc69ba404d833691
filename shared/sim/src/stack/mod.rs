//! noderoll's own stack around a world: the real handlers, and models of what runs them.

mod account;
mod chain;
mod cloudformation;
mod lambda;
mod process;
mod table;

pub use account::{Published, Received};
pub use cloudformation::{Deployment, Signal};
pub use lambda::{Function, Invocation};

use crate::world::{World, lock};
use account::{Account, Caller};
use cloudformation::FakeCloudFormation;
use lambda::Lambda;
use noderoll_core::rollout::Record;
use noderoll_engine::foreground::Foreground;
use noderoll_engine::{
    rollout::{
        Engine,
        store::{DONE, OPEN, Store, decode},
    },
    stack::StackHost,
};
use noderoll_ports::stack::Item;
use process::Processes;
use std::sync::{Arc, Mutex};
use table::{Backend, ModelTable};

/// A handle on the stack. Clones share it.
#[derive(Clone)]
pub struct Stack {
    world: World,
    account: Arc<Mutex<Account>>,
    lambda: Arc<Mutex<Lambda>>,
    cloudformation: Arc<Mutex<FakeCloudFormation>>,
    processes: Arc<Mutex<Processes>>,
}

impl Stack {
    /// The functions, table and rules. The first `deploy` adds the custom resource.
    pub fn new(world: &World) -> Self {
        let stack = Self {
            world: world.clone(),
            account: Arc::default(),
            lambda: Arc::default(),
            cloudformation: Arc::default(),
            processes: Arc::default(),
        };
        stack.start_rules();
        stack
    }

    pub fn world(&self) -> &World {
        &self.world
    }

    /// What a process of this name works with. The name must be new each time.
    pub fn host(&self, name: &str) -> StackHost {
        self.host_of(&self.caller(name), name, name)
    }

    /// The same for a process of `noderoll run`, which needs nothing of the stack.
    pub fn terminal(&self, name: &str) -> Foreground {
        Foreground::new(self.engine(&self.caller(name), (name, name), Backend::ConfigMaps))
    }

    fn caller(&self, name: &str) -> Arc<Caller> {
        let skew = lock(&self.lambda).next_skew();
        Arc::new(Caller { stack: self.clone(), world: self.world.as_caller(name).with_skew(skew) })
    }

    fn host_of(&self, caller: &Arc<Caller>, name: &str, request_id: &str) -> StackHost {
        let engine = self.engine(caller, (name, request_id), Backend::DynamoDb);
        let deadline = engine.now() + lambda::TIMEOUT;
        StackHost { engine, deadline, events: caller.clone(), courier: caller.clone() }
    }

    fn engine(
        &self,
        caller: &Arc<Caller>,
        (name, worker_id): (&str, &str),
        table: Backend,
    ) -> Engine {
        let (cloud, table) = (caller.world.cloud(), Arc::new(ModelTable(caller.clone(), table)));
        Engine {
            worker_id: worker_id.to_owned(),
            store: Store::new(table, cloud.clock.clone(), name.to_owned()),
            connector: caller.clone(),
            may_roll_blind: lock(&self.account).no_cluster_access,
            scopes: None,
            links: Default::default(),
            cloud,
        }
    }

    /// As with `ClusterAccess=none`.
    pub fn deny_cluster_access(&self) {
        lock(&self.account).no_cluster_access = true;
    }

    pub fn schedule_is_on(&self) -> bool {
        lock(&self.account).schedule_on
    }

    pub fn items(&self) -> Vec<Item> {
        lock(&self.account).items.values().cloned().collect()
    }

    pub fn edit_config_maps(&self, edit: impl FnMut(&mut Item)) {
        lock(&self.account).config_maps.values_mut().for_each(edit);
    }

    pub fn insert_item(&self, item: Item) {
        lock(&self.account).items.insert((item.partition.clone(), item.key.clone()), item);
    }

    /// Of either host. Read without a call, so no fault applies.
    pub fn open_records(&self) -> Vec<Record> {
        self.records(OPEN)
    }

    pub fn closed_records(&self) -> Vec<Record> {
        self.records(DONE)
    }

    fn records(&self, partition: &str) -> Vec<Record> {
        let account = lock(&self.account);
        let items = account
            .items
            .values()
            .chain(account.config_maps.values())
            .filter(|item| item.partition == partition);
        items.filter_map(|item| Some(decode(item).ok()?.value)).collect()
    }

    /// Every answer and signal that arrived, repeats included.
    pub fn received(&self) -> Vec<Received> {
        lock(&self.account).received.clone()
    }

    /// Waits for the answer or signal with this place in [`Self::received`].
    pub async fn arrival(&self, index: usize) -> Received {
        let arrival = lock(&self.account).arrival.clone();
        loop {
            let another = arrival.notified();
            let found = lock(&self.account).received.get(index).cloned();
            match found {
                Some(put) => return put,
                None => another.await,
            }
        }
    }

    pub fn published(&self) -> Vec<Published> {
        lock(&self.account).published.clone()
    }

    /// Every value recorded for a metric.
    pub fn metric(&self, name: &str) -> Vec<i64> {
        let account = lock(&self.account);
        account
            .metrics
            .iter()
            .filter(|(metric, _)| metric == name)
            .map(|(_, value)| *value)
            .collect()
    }
}
