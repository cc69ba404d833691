//! A rollout and a notice both close one node. Whichever lets go last reopens it.

use super::*;
use noderoll_core::{Cause, Code};
use noderoll_ports::cluster::Eviction;
use noderoll_sim::world::TemplateSpec;
use serde_json::json;

const CORDONS: [(&str, &str); 2] =
    [("ON_SCHEDULED_CHANGE", "cordon"), ("EXCLUDE_FROM_LOAD_BALANCERS", "true")];

#[derive(Debug, Clone, Copy)]
enum Act {
    Notice,
    Resolve,
    Abort,
}

impl Scene {
    async fn act(&self, act: Act, machine: &Machine) {
        let now = self.world.now();
        let notice = |status| [events::health(&[&machine.id], now, now + seconds(900_000), status)];
        match act {
            Act::Notice => {
                assert_eq!(self.deliver_with(&CORDONS, &notice("upcoming")).await, [""; 0])
            }
            Act::Resolve => {
                assert_eq!(self.deliver_with(&CORDONS, &notice("closed")).await, [""; 0])
            }
            Act::Abort => {
                let (store, id) = (
                    self.stack.host("operator").engine.store,
                    self.stack.open_records().remove(0).id,
                );
                let cause = Cause::new(Code::Aborted, "Aborted.");
                store.ask_to_stop(&id, &cause).await.unwrap();
            }
        }
        sleep(seconds(200)).await;
    }
}

/// Gives the node that a rollout is draining, and cannot empty.
async fn stuck_drain(scene: &Scene) -> Machine {
    let world = &scene.world;
    world.add_template_version(WORKERS, TemplateSpec::image("ami-2"));
    world.answer_evictions("default", Some(Eviction::Blocked("Not now".to_owned())));
    let properties =
        json!({"AutoScalingGroups": WORKERS, "LaunchTemplateVersion": "2", "Wait": "false"});
    assert!(scene.stack.deploy(properties).await.succeeded());
    sleep(seconds(200)).await;
    let mut closed = world.running(WORKERS);
    closed.retain(|it| scene.is_cordoned(it));
    assert_eq!(closed.len(), 1);
    closed.remove(0)
}

#[tokio::test(start_paused = true)]
async fn the_node_stays_closed_until_both_have_let_go_and_is_then_as_it_was() {
    for acts in [[Act::Notice, Act::Abort, Act::Resolve], [Act::Notice, Act::Resolve, Act::Abort]] {
        let scene = scene([App::deployment("web", 3)]).await;
        let before = scene.world.node(&scene.node.node_name).unwrap();
        let machine = stuck_drain(&scene).await;
        assert_eq!(machine.id, scene.node.id);
        for act in acts {
            assert!(scene.is_cordoned(&machine), "before {act:?} of {acts:?}");
            scene.act(act, &machine).await;
        }
        let after = scene.world.node(&machine.node_name).unwrap();
        assert_eq!(
            (after.unschedulable, &after.taints, &after.meta.labels, &after.meta.annotations),
            (false, &before.taints, &before.meta.labels, &before.meta.annotations),
            "{acts:?}"
        );
        let reopened =
            |it: &&world::Entry| it.what == WorldEvent::Uncordoned { instance: machine.id.clone() };
        assert_eq!(scene.world.timeline().iter().filter(reopened).count(), 1, "{acts:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_operators_own_cordon_outlasts_both() {
    let scene = scene([App::deployment("web", 3)]).await;
    let cordon = Edit { cordon: Some(true), ..Edit::default() };
    scene.world.edit(Subject::Node(&scene.node.node_name), &cordon);
    let machine = stuck_drain(&scene).await;
    for act in [Act::Notice, Act::Abort, Act::Resolve] {
        scene.act(act, &machine).await;
    }
    assert!(scene.is_cordoned(&machine));
}
