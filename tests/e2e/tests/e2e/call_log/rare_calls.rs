//! Puts the rarer calls in the call log, by playing on the model what is too slow over HTTP.

use noderoll_harness::call_log::{self, Entry};
use noderoll_sim::{
    stack::{Function, Stack},
    world::{App, Group, Managed, Settings, World},
};
use serde_json::{Value, json};
use std::time::Duration;
use tokio::time::sleep;

fn enter_in_call_log(stack: &Stack) {
    let invocations = stack.invocations();
    for call in stack.world().calls() {
        let Some(by) = invocations.iter().find(|it| Some(&*it.name) == call.caller.as_deref())
        else {
            continue;
        };
        let function =
            if by.function == Function::Status { "status" } else { "nodeupdate" }.to_owned();
        if call.action.contains(':') && !call.action.starts_with("signed-url") {
            call_log::record(Entry::Aws {
                function,
                action: call.action.to_string(),
                request: None,
            });
        }
    }
    let sent = stack.received().into_iter().map(|put| put.body);
    for text in sent.chain(stack.published().into_iter().map(|event| event.detail)) {
        call_log::inspect(&text.to_string());
    }
}

#[tokio::test(start_paused = true)]
async fn a_rollout_with_every_option_and_then_one_that_is_cancelled() {
    let world = World::new(Settings::default());
    world.add_template("managed", &["", ""]);
    world.add_managed(Managed::new("managed", 2).template("managed", 1));
    world.add_template("pool", &["ami-1", "ami-2", "ami-3"]);
    let balancer = world.add_target_group("web", Duration::from_secs(300));
    world.add_group(Group {
        warm_pool: 1,
        ..Group::new("pool", 2).behind(&balancer).tag("roll", "")
    });
    world.add_app(App::deployment("web", 4).max_unavailable(1));
    // A group's activities are read only once it has been short for a while.
    world.edit_timings(|timings| timings.scaling = Duration::from_secs(8));
    world.set_alarm("errors", false);
    let stack = Stack::new(&world);
    let everything: Value = json!({
        "NodeGroups": "managed", "GroupTag": "roll", "LaunchTemplateVersion": "2",
        "ReleaseVersion": "latest", "MaxUnavailable": "2", "Alarms": "errors",
    });
    let first = stack.deploy(everything).await;
    assert!(first.succeeded(), "{first:?}");

    let cancel_once_deregistered = async {
        let earlier = world.count("elasticloadbalancing:DeregisterTargets");
        while world.count("elasticloadbalancing:DeregisterTargets") == earlier {
            assert!(world.elapsed() < Duration::from_secs(86_400), "no target was deregistered");
            sleep(Duration::from_secs(1)).await;
        }
        stack.cancel();
    };
    let next =
        stack.deploy(json!({"NodeGroups": "", "ReleaseVersion": "", "LaunchTemplateVersion": "3"}));
    assert_eq!(tokio::join!(next, cancel_once_deregistered).0.status, "UPDATE_ROLLBACK_COMPLETE");
    enter_in_call_log(&stack);
}
