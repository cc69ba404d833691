//! Others who act during a move.

use super::*;
use noderoll_core::{Code, Status, drain::Edit, fleet::VersionChange};
use noderoll_ports::cluster::Subject;
use noderoll_sim::world::WorldEvent;

#[tokio::test(start_paused = true)]
async fn no_autoscaler_policy_or_owner_refills_the_source_or_shrinks_either_group() {
    for kind in KINDS {
        let site = Site::between(kind, kind, None).set("BakeSeconds", "1200");
        let [source, destination] = [OLD, NEW].map(|name| site.world.group(name).name);
        [&source, &destination].into_iter().for_each(|name| site.world.add_autoscaler(name));
        let outcome = site.run_while(async {
            site.last_bake().await;
            let before = [OLD, NEW].map(|name| site.ids(name));
            site.world.autoscale(&source, 9);
            site.world.trigger_policy(&source, 2);
            site.world.trigger_policy(&destination, -3);
            // As Terraform does, which puts back all that its file says.
            site.world
                .cloud()
                .scaling
                .resize(&destination, Some(0), Some(20), Some(0))
                .await
                .unwrap();
            sleep(900 * SECOND).await;
            assert_eq!([OLD, NEW].map(|name| site.ids(name)), before);
        });
        let outcome = outcome.await;
        assert_eq!(
            (outcome.cause.code, site.sizes()),
            (Code::Moved, [sizes(0, 0, 12), sizes(0, 6, 20)]),
            "{outcome}"
        );
        assert_eq!(site.world.account().harms(), [] as [String; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_undo_keeps_what_others_added_and_the_bounds_that_they_set() {
    let site = Site::between(Kind::SelfManaged, Kind::SelfManaged, None);
    let outcome = site.run_while(async {
        site.halfway().await;
        site.world.cloud().scaling.resize(NEW, None, Some(30), Some(7)).await.unwrap();
        site.last_bake().await;
        site.steer(Steer::Abort).await;
    });
    let outcome = outcome.await;
    assert_eq!(
        (site.sizes()[1], site.ready_in(OLD, "web"), &outcome.left_behind[..]),
        (sizes(0, 1, 30), 12, &[][..]),
        "{outcome}"
    );
    site.assert_tidy().await;
}

#[tokio::test(start_paused = true)]
async fn a_replaced_old_instance_and_an_uncordoned_node_are_drained_before_the_end() {
    let site = Site::between(Kind::SelfManaged, Kind::Managed, None).set("BakeSeconds", "200");
    let outcome = site.run_while(async {
        site.last_bake().await;
        let old = site.world.running(OLD);
        site.world.kill(&old[0].id);
        site.world.edit(
            Subject::Node(&old[1].node_name),
            &Edit { cordon: Some(false), ..Edit::default() },
        );
        site.world.add_app(App::deployment("late", 14).one_per_node());
    });
    let outcome = outcome.await;
    assert!(
        site.world.timeline().iter().any(|it| matches!(it.what, WorldEvent::Uncordoned { .. }))
    );
    assert_eq!((outcome.cause.code, site.ready_in(NEW, "web")), (Code::Moved, 12), "{outcome}");
    site.assert_tidy().await;
}

#[tokio::test(start_paused = true)]
async fn a_move_waits_for_an_update_of_either_group() {
    let site = Site::between(Kind::Managed, Kind::Managed, None);
    let id = site.world.node_group(OLD).template.unwrap().id;
    site.world
        .start_update(OLD, &VersionChange { template: Some((id, 2)), ..VersionChange::default() })
        .unwrap();
    let outcome = site.run().await;
    let first_write =
        site.world.writes().into_iter().find(|it| it.action.starts_with("autoscaling:")).unwrap();
    assert!(site.world.updates()[0].finished.unwrap() <= first_write.at);
    assert_eq!(
        (outcome.cause.code, site.sizes()),
        (Code::Moved, [sizes(0, 0, 12), sizes(0, 6, 20)]),
        "{outcome}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_lost_move_keeps_rolls_off_its_groups_and_the_next_move_can_undo_it() {
    let site = Site::between(Kind::SelfManaged, Kind::Managed, None);
    assert!(site.stack.deploy(json!({"AutoScalingGroups": OLD})).await.succeeded());
    tokio::select! { _ = site.halfway() => {}, outcome = site.run() => panic!("{outcome}") }
    sleep(1000 * SECOND).await;
    let roll = site.stack.deploy(json!({"LaunchTemplateVersion": "2"})).await;
    assert!(!roll.succeeded() && roll.reason.contains("unfinished"), "{roll:?}");
    let cancel = async {
        site.until(|it| {
            it.spec.move_to.is_some() && it.owner != "run" && it.progress.phase == Phase::Baking
        })
        .await;
        site.stack.cancel();
    };
    let (moved, ()) = tokio::join!(
        site.stack.deploy(json!({"MoveTo": NEW, "LaunchTemplateVersion": ""})),
        cancel
    );
    assert_eq!(
        (&*moved.status, site.sizes()),
        ("UPDATE_ROLLBACK_COMPLETE", [sizes(1, 6, 12), sizes(0, 0, 20)]),
        "{moved:?}"
    );
    let late = site.run().await;
    assert_eq!(
        (late.status, late.cause.code, site.ready_in(OLD, "web")),
        (Status::Stopped, Code::Superseded, 12)
    );
    site.assert_tidy().await;
}

#[tokio::test(start_paused = true)]
async fn pods_that_someone_else_moved_onto_a_bad_destination_still_fail_the_move() {
    let site = Site::with(Kind::SelfManaged, old(1), Some(Flaw::BreaksPods));
    site.add(Kind::SelfManaged, new(0, 9));
    let outcome = site.run_while(async {
        site.until(|_| site.world.group(NEW).sizes.desired > 0).await;
        sleep(30 * SECOND).await;
        site.world.kill(&site.ids(OLD)[0]);
    });
    let outcome = outcome.await;
    assert!(outcome.cause.message.contains("No pod that has come"), "{outcome}");
    sleep(60 * SECOND).await;
    assert_eq!(site.ready_in(OLD, "web"), 2);
}
