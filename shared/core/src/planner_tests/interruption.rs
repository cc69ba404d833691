use super::{
    report::Report,
    scene::{Scene, effects},
};
use crate::{
    Cause, Code, Status, after,
    nodeevents::{self, Action, Interruption, Notice, Settings, marks::warn},
};

/// Node `a` gets a rebalance recommendation. `taint` is the setting `TaintNodes`.
fn recommend(scene: &mut Scene, taint: bool) -> Interruption {
    let mut settings =
        Settings::from_environment(|name| (name == "CLUSTER_NAME").then(|| "shop".into())).unwrap();
    settings.marking.taint = taint;
    let notice =
        Notice { instance: "i-a".into(), at: scene.now, cause: nodeevents::Cause::Rebalance };
    scene.edit("a", &warn(&scene.nodes["a"], &notice).unwrap());
    Interruption::new(&notice, &scene.nodes["a"], None, &settings, scene.now)
}

/// After a drain of node `a`, its pod goes to `successor`.
fn report(nodes: &[&str], successor: Option<&str>) -> Report {
    let (mut scene, mut report, mut drained) = (Scene::of(nodes), Report::default(), None);
    let mut step = recommend(&mut scene, false).waiting(scene.now);
    for _ in 0..1000 {
        scene.now = after(scene.now, 2);
        let out = step.decide(&drained, Some(&scene.cache()), scene.context());
        report.add(scene.now, &out, show);
        let mut ends = |cause: Cause, status| drained = Some((scene.now, cause.ends(status)));
        match out.actions.first() {
            _ if out.outcome.is_some() => break,
            Some(Action::Close(edit)) => scene.edit("a", edit),
            Some(Action::Drain) => {
                ends(Cause::new(Code::Drained, "The node is empty."), Status::Succeeded);
                scene.move_pods("a", successor, successor.is_some());
            }
            Some(Action::Reopen(edit, cause)) => {
                ends(cause.clone(), Status::Failed);
                scene.edit("a", edit);
            }
            _ => {}
        }
    }
    report
}

fn show(action: &Action) -> String {
    match action {
        Action::Close(edit) => format!("Close {}", effects(edit)),
        Action::Reopen(edit, _) => format!("Reopen {}", effects(edit)),
        other => format!("{other:?}"),
    }
}

#[test]
fn a_node_with_time_to_spare_is_drained_where_there_is_room() {
    report(&["a", "b"], Some("b")).assert_is("interruption_drained");
}

#[test]
fn the_only_node_stays_in_service() {
    report(&["a"], None).assert_is("interruption_no_room");
}

#[test]
fn a_node_reopens_for_a_pod_that_found_no_other() {
    report(&["a", "b"], None).assert_is("interruption_reopened");
}

#[test]
fn a_drain_that_is_put_off_after_its_turn_began_still_taints_its_node() {
    let mut scene = Scene::of(&["a", "b"]);
    let begun = recommend(&mut scene, true);
    let stored: Interruption = serde_json::from_value(serde_json::json!(begun)).unwrap();
    let out = stored.waiting(scene.now).decide(&None, Some(&scene.cache()), scene.context());
    assert!(matches!(&out.actions[..], [Action::Close(edit)] if edit.add_taints.len() == 1));
}
