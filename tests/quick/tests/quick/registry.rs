//! Deadlines, and several stacks at once, in virtual time.

use futures::future::join_all;
use noderoll_cfn::{Kind, Reply, Request, ReturnAddress};
use noderoll_core::Secret;
use noderoll_engine::registry::handle;
use noderoll_ports::registry::Registry;
use noderoll_quick::registry::{packages, properties, table, url, with};
use noderoll_sim::registry::{ModelRegistry, Trouble};
use serde_json::Value;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const ALLOWED: Duration = Duration::from_secs(880);

/// Sends what CloudFormation would send for one resource.
struct Stack<'a> {
    model: &'a ModelRegistry,
    name: String,
    requests: u32,
    id: String,
    properties: Value,
}

impl<'a> Stack<'a> {
    fn new(model: &'a ModelRegistry, name: &str) -> Self {
        Self { model, name: name.into(), requests: 0, id: "unset".into(), properties: Value::Null }
    }

    async fn send(&mut self, kind: Kind, id: &str, properties: Value, old: Value) -> Reply {
        self.requests += 1;
        let address = ReturnAddress {
            url: Secret::new(""),
            request_id: self.requests.to_string(),
            stack_id: self.name.clone(),
            logical_id: "Type".to_owned(),
            physical_id: id.to_owned(),
        };
        let resource_type = "Custom::RegisterType".to_owned();
        let request = Request { kind, resource_type, address, properties, old_properties: old };
        let started = Instant::now();
        let reply = handle(self.model, &request, ALLOWED).await;
        assert!(started.elapsed() < ALLOWED);
        reply.unwrap_or_else(|failure| Reply::failed(failure.0))
    }

    async fn create(&mut self, properties: Value) -> Reply {
        let reply = self.send(Kind::Create, "unset", properties.clone(), Value::Null).await;
        self.id = reply.physical_id.clone().unwrap_or("unset".to_owned());
        self.properties = properties;
        reply
    }

    /// With `keep` false, another resource fails later and the stack rolls back.
    async fn update(&mut self, new: Value, keep: bool) -> Reply {
        let (old_id, old) = (self.id.clone(), self.properties.clone());
        let reply = self.send(Kind::Update, &old_id, new.clone(), old.clone()).await;
        let new_id = reply.physical_id.clone().unwrap_or(old_id.clone());
        let keep = keep && reply.success;
        if new_id != old_id {
            let (id, properties) = if keep { (&old_id, old) } else { (&new_id, new.clone()) };
            let cleanup = self.send(Kind::Delete, id, properties, Value::Null).await;
            assert!(cleanup.success, "{}", cleanup.reason);
        } else if !keep {
            let rollback = self.send(Kind::Update, &old_id, old, new.clone()).await;
            assert!(rollback.success && rollback.physical_id.is_none(), "{rollback:?}");
        }
        if keep {
            (self.id, self.properties) = (new_id, new);
        }
        reply
    }

    async fn delete(&mut self) -> Reply {
        self.send(Kind::Delete, &self.id.clone(), self.properties.clone(), Value::Null).await
    }

    fn has_its_version(&self) -> bool {
        let live = self.model.live(&table());
        live.values().filter(|package| **package == self.properties["SchemaHandlerPackage"]).count()
            == 1
    }
}

fn trial(package: &str) -> Value {
    with(properties(package), "SetAsDefault", "false")
}

#[tokio::test(start_paused = true)]
async fn stacks_that_act_at_once_on_an_unreliable_registry_remove_exactly_their_own() {
    for seed in 0..300 {
        let model = ModelRegistry::default();
        let shared_by_hand = seed % 2 == 0;
        if shared_by_hand {
            model.add_version(&table(), &url("theirs"));
        }
        model.fail_package(&url("bad"), "Internal Failure");
        model.set_registration_time(Duration::from_secs(seed % 7));
        model.make_unreliable(seed);
        let lives = (0..3).map(|n| live_a_life(Stack::new(&model, &n.to_string()), seed * 3 + n));
        join_all(lives).await;
        assert_eq!(packages(&model), if shared_by_hand { "theirs*" } else { "" }, "seed {seed}");
    }
}

async fn live_a_life(mut stack: Stack<'_>, seed: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let created = stack.create(properties(&stack.name)).await;
    assert!(created.success, "seed {seed}: {}", created.reason);
    for step in 0..rng.u32(..4) {
        let package = format!("{}-{step}", stack.name);
        let (new, should_work) = match rng.u32(..4) {
            0 => (properties("bad"), false),
            1 => (trial(&package), true),
            2 => (with(stack.properties.clone(), "SetAsDefault", &rng.bool().to_string()), true),
            _ => (properties(&package), true),
        };
        let reply = stack.update(new, rng.bool()).await;
        assert_eq!(reply.success, should_work, "seed {seed}: {}", reply.reason);
        assert!(stack.has_its_version(), "seed {seed}");
    }
    let deleted = stack.delete().await;
    assert!(deleted.success && !stack.has_its_version(), "seed {seed}: {}", deleted.reason);
}

#[tokio::test(start_paused = true)]
async fn a_registration_that_outlasts_create_is_removed_by_the_delete_that_follows() {
    let model = ModelRegistry::default();
    model.add_version(&table(), &url("theirs"));
    model.set_registration_time(Duration::from_secs(2000));
    let mut stack = Stack::new(&model, "slow");
    let created = stack.create(properties("a")).await;
    assert!(!created.success && created.reason.contains("time ran out"), "{created:?}");
    let too_early = stack.delete().await;
    assert!(!too_early.success && too_early.reason.contains("Delete the stack again"));
    assert!(stack.delete().await.success);
    sleep(Duration::from_secs(2000)).await;
    assert_eq!((&*packages(&model), model.count("SetTypeDefaultVersion")), ("theirs*", 0));
}

#[tokio::test(start_paused = true)]
async fn an_update_answers_within_the_service_timeout_and_names_what_it_left() {
    let model = ModelRegistry::default();
    let mut stack = Stack::new(&model, "slow");
    stack.create(properties("a")).await;
    model.set_registration_time(Duration::from_secs(200));
    let started = Instant::now();
    let reply = stack.update(with(properties("b"), "ServiceTimeout", "120"), true).await;
    assert!(started.elapsed() < Duration::from_secs(120));
    assert!(
        !reply.success && reply.reason.ends_with("--registration-token registration-1"),
        "{reply:?}"
    );
    sleep(Duration::from_secs(200)).await;
    assert_eq!(packages(&model), "a* b");
}

#[tokio::test(start_paused = true)]
async fn a_version_that_cannot_become_the_default_is_taken_away() {
    let model = ModelRegistry::default();
    let (mut first, mut second) = (Stack::new(&model, "first"), Stack::new(&model, "second"));
    first.create(properties("a")).await;
    for trouble in [Trouble::Deny, Trouble::Throttle] {
        model.heal();
        model.inject("SetTypeDefaultVersion", trouble, 1000);
        let updated = first.update(properties("b"), true).await;
        assert!(
            !updated.success && updated.reason.contains("cloudformation:SetTypeDefaultVersion")
        );
        assert!(!second.create(properties("c")).await.success);
        assert!(second.delete().await.success);
        assert_eq!(packages(&model), "a*");
    }
}

#[tokio::test(start_paused = true)]
async fn set_as_default_is_switched_without_registering() {
    let model = ModelRegistry::default();
    model.add_version(&table(), &url("theirs"));
    let mut stack = Stack::new(&model, "trial");
    stack.create(trial("a")).await;
    assert_eq!(packages(&model), "theirs* a");
    stack.update(properties("a"), false).await;
    assert_eq!(packages(&model), "theirs* a");
    stack.update(properties("a"), true).await;
    assert_eq!((&*packages(&model), model.submissions().len()), ("theirs a*", 1));
}

#[tokio::test(start_paused = true)]
async fn a_rollback_does_not_take_the_default_from_another_stack() {
    let model = ModelRegistry::default();
    model.fail_package(&url("bad"), "Internal Failure");
    let (mut first, mut second) = (Stack::new(&model, "first"), Stack::new(&model, "second"));
    first.create(properties("a")).await;
    second.create(properties("b")).await;
    for (new, keep) in [(trial("bad"), true), (properties("c"), false)] {
        first.update(new, keep).await;
        assert_eq!(packages(&model), "a b*");
    }
}

#[tokio::test(start_paused = true)]
async fn the_default_goes_home_after_any_number_of_updates() {
    let model = ModelRegistry::default();
    model.add_version(&table(), &url("theirs"));
    model.add_version(&table(), &url("untested"));
    let mut stack = Stack::new(&model, "busy");
    stack.create(properties("0")).await;
    for n in 1..=60 {
        assert!(stack.update(properties(&n.to_string()), true).await.success);
    }
    assert_eq!(packages(&model), "theirs untested 60*");
    stack.delete().await;
    assert_eq!(packages(&model), "theirs* untested");
}

#[tokio::test(start_paused = true)]
async fn a_renamed_type_takes_the_old_one_away() {
    let model = ModelRegistry::default();
    let mut stack = Stack::new(&model, "renamed");
    stack.create(properties("a")).await;
    let reply = stack.update(with(properties("a"), "TypeName", "Shop::Db::Index"), true).await;
    assert!(reply.attributes["TypeVersionArn"].ends_with("/Shop-Db-Index/00000001"));
    assert_eq!(packages(&model), "");
}

#[tokio::test(start_paused = true)]
async fn a_version_that_someone_deregistered_is_registered_again() {
    let model = ModelRegistry::default();
    let mut stack = Stack::new(&model, "pruned");
    stack.create(properties("a")).await;
    model.deregister_type(&table()).await.unwrap();
    let reply = stack.update(properties("a"), true).await;
    assert_eq!((&*reply.attributes["VersionId"], &*packages(&model)), ("00000002", "a*"));
}

#[tokio::test(start_paused = true)]
async fn an_id_from_a_newer_noderoll_is_refused_and_left_alone() {
    let model = ModelRegistry::default();
    let mut stack = Stack::new(&model, "newer");
    stack.create(properties("a")).await;
    stack.id = stack.id.replace("noderoll-type/1/", "noderoll-type/2/");
    let reply = stack.delete().await;
    assert!(!reply.success && reply.reason.contains("newer noderoll"));
    assert_eq!(packages(&model), "a*");
}

#[tokio::test(start_paused = true)]
async fn a_denial_just_after_the_grant_is_waited_out_and_a_lasting_one_is_not() {
    for (denials, succeeds) in [(4, true), (1000, false)] {
        let (model, started) = (ModelRegistry::default(), Instant::now());
        model.inject("RegisterType", Trouble::Deny, denials);
        assert_eq!(Stack::new(&model, "first").create(properties("a")).await.success, succeeds);
        assert!(started.elapsed() < Duration::from_secs(120));
    }
}
