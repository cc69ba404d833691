//! The way back.

use super::*;
use noderoll_core::{Code, Leftover, Status};
use noderoll_sim::world::{Cause, Trouble};

#[tokio::test(start_paused = true)]
async fn a_destination_that_does_not_work_costs_no_old_node_and_is_given_back() {
    let flaws = [
        (Flaw::BreaksPods, Code::PodNotReady),
        (Flaw::CrashesPods(20 * SECOND), Code::PodNotReady),
        (Flaw::NeverJoins, Code::NodeNotJoined),
        (Flaw::BreaksDaemons, Code::NodeNotJoined),
        (Flaw::StuckTaint("example.com/setting-up"), Code::PodPinned),
    ];
    for (kind, (flaw, code)) in KINDS.into_iter().flat_map(|kind| flaws.map(|it| (kind, it))) {
        let site = Site::between(kind, kind, Some(flaw));
        let (before, outcome) = (site.ids(OLD), site.run().await);
        assert_eq!(
            (outcome.status, outcome.cause.code, &outcome.left_behind[..]),
            (Status::RolledBack, code, &[][..]),
            "{flaw:?}: {outcome}"
        );
        assert_eq!((site.ids(OLD), site.ready_in(OLD, "web")), (before, 12));
        assert_eq!(site.sizes(), [sizes(1, 6, 12), sizes(0, 0, 20)]);
        site.assert_tidy().await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_abort_or_an_alarm_as_late_as_the_last_bake_returns_every_pod_without_a_launch() {
    for (is_late, by_alarm) in [(false, false), (true, false), (true, true)] {
        let site = Site::between(Kind::SelfManaged, Kind::Managed, None).set("Alarms", "errors");
        site.world.set_alarm("errors", false);
        let outcome = site.run_while(async {
            if is_late {
                site.last_bake().await
            } else {
                site.halfway().await
            };
            match by_alarm {
                true => site.world.set_alarm("errors", true),
                false => site.steer(Steer::Abort).await,
            }
        });
        let outcome = outcome.await;
        let wanted = if by_alarm {
            (Status::RolledBack, Code::AlarmFiring)
        } else {
            (Status::Stopped, Code::Aborted)
        };
        assert_eq!(
            ((outcome.status, outcome.cause.code), &outcome.left_behind[..]),
            (wanted, &[][..]),
            "{outcome}"
        );
        assert_eq!(
            (site.ready_in(OLD, "web"), site.ids(NEW).len(), site.world.machines().len()),
            (12, 0, 12)
        );
        site.assert_tidy().await;
        assert!(
            site.world.account().terminations.iter().all(|it| it.cause == Cause::Requested),
            "each goes by name"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_destinations_own_nodes_and_pods_stay_and_only_the_moved_pods_leave_them() {
    for kind in KINDS {
        let site = Site::with(kind, old(6), None);
        site.add(kind, new(2, 20).label("pool", "new"));
        site.world.add_app(App::deployment("resident", 4).select("pool", "new"));
        let (own, residents) = (site.ids(NEW), site.world.pods_of("resident"));
        let outcome = site.run_while(async {
            site.last_bake().await;
            site.steer(Steer::Abort).await;
        });
        let outcome = outcome.await;
        assert_eq!(
            (site.ready_in(OLD, "web"), site.ids(NEW), &outcome.left_behind[..]),
            (12, own, &[][..]),
            "{outcome}"
        );
        assert_eq!((site.world.pods_of("resident"), site.sizes()[1]), (residents, sizes(0, 2, 20)));
        site.assert_tidy().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_whose_pods_no_longer_fit_the_source_stays_and_is_reported() {
    let site = Site::with(Kind::SelfManaged, old(3), None);
    site.world.add_app(App::deployment("big", 3).cpu(5000));
    site.add(Kind::Managed, new(0, 9));
    let outcome = site.run_while(async {
        site.last_bake().await;
        site.world.set_node_ready(&site.world.running(OLD)[0].node_name, false);
        site.steer(Steer::Abort).await;
    });
    let outcome = outcome.await;
    assert!(
        matches!(&outcome.left_behind[..], [left] if matches!(left.what, Leftover::DesiredCapacity { now: 1, wanted: 0, .. })),
        "{outcome}"
    );
    assert_eq!((site.ready_in(OLD, "big"), site.ready_in(NEW, "big")), (2, 1));
    site.assert_tidy().await;
}

#[tokio::test(start_paused = true)]
async fn an_abort_gets_the_time_that_a_slow_budget_needs() {
    let site = Site::with(Kind::Managed, old(6), None)
        .set("DrainTimeoutSeconds", "3000")
        .set("MaxUnavailable", "1");
    site.world.add_app(App::deployment("slow", 30).max_unavailable(1).starts_in(60 * SECOND));
    sleep(120 * SECOND).await;
    site.world.deploy("slow", true);
    sleep(3600 * SECOND).await;
    site.add(Kind::Managed, new(0, 9));
    let outcome = site.run_while(async {
        site.last_bake().await;
        site.steer(Steer::Abort).await;
    });
    let outcome = outcome.await;
    assert_eq!((site.ready_in(OLD, "slow"), &outcome.left_behind[..]), (30, &[][..]), "{outcome}");
}

#[tokio::test(start_paused = true)]
async fn launches_that_fail_are_called_off() {
    let site = Site::between(Kind::Managed, Kind::Managed, None);
    site.world.fail_launches(&site.world.group(NEW).name, Some("No capacity."));
    let outcome = site.run().await;
    assert_eq!(
        (outcome.status, outcome.cause.code, site.sizes()[1]),
        (Status::RolledBack, Code::LaunchFailed, sizes(0, 0, 20)),
        "{outcome}"
    );
    assert_eq!(site.world.account().pod_moves, 0);
    site.assert_tidy().await;
}

#[tokio::test(start_paused = true)]
async fn with_halt_the_source_is_reopened_and_the_destination_is_left_to_look_at() {
    let site = Site::between(Kind::Managed, Kind::Managed, Some(Flaw::BreaksPods))
        .set("OnFailure", "halt");
    let outcome = site.run().await;
    assert_eq!(
        (outcome.status, outcome.cause.code, site.ids(NEW).len()),
        (Status::Failed, Code::PodNotReady, 6),
        "{outcome}"
    );
    assert!(
        outcome
            .left_behind
            .iter()
            .any(|it| matches!(it.what, Leftover::DesiredCapacity { now: 6, wanted: 0, .. }))
    );
    site.assert_tidy().await;
}

#[tokio::test(start_paused = true)]
async fn a_missing_permission_is_named_within_minutes_and_nothing_is_left() {
    for action in ["autoscaling:SetInstanceProtection", "eks:UpdateNodegroupConfig"] {
        let site = Site::between(Kind::Managed, Kind::Managed, None);
        site.world.inject(Trouble::deny(action));
        let outcome = site.run().await;
        assert_eq!(
            (outcome.cause.code, &outcome.left_behind[..]),
            (Code::CallRefused, &[][..]),
            "{outcome}"
        );
        assert!(
            outcome.cause.message.contains(action) && site.world.elapsed() < 300 * SECOND,
            "{outcome}"
        );
        assert_eq!(site.sizes(), [sizes(1, 6, 12), sizes(0, 0, 20)]);
        site.assert_tidy().await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_way_back_stays_open_while_the_old_nodes_leave_their_load_balancer() {
    let site = Site::with(Kind::SelfManaged, old(3), None).set("Alarms", "errors");
    let arn = site.world.add_target_group("web", 900 * SECOND);
    site.world.set_alarm("errors", false);
    site.add(Kind::SelfManaged, Group::new("front", 3).template("nodes", 1).behind(&arn));
    site.add(Kind::SelfManaged, new(0, 9).behind(&arn));
    let site = site.set("AutoScalingGroups", "old,front");
    let outcome = site.run_while(async {
        site.last_bake().await;
        sleep(400 * SECOND).await;
        site.world.set_alarm("errors", true);
    });
    let outcome = outcome.await;
    assert_eq!(
        (outcome.status, site.ids(OLD).len(), site.ids(NEW).len()),
        (Status::RolledBack, 3, 0),
        "{outcome}"
    );
}

#[tokio::test(start_paused = true)]
async fn the_pods_return_although_eks_refuses_to_resize_the_destination() {
    let site = Site::with(Kind::SelfManaged, old(6), None).set("MaxSurge", "1");
    site.world.add_app(App::deployment("slow", 12).max_unavailable(1).starts_in(30 * SECOND));
    site.add(Kind::Managed, new(0, 9));
    let outcome = site.run_while(async {
        site.last_bake().await;
        site.world.inject(Trouble::deny("eks:UpdateNodegroupConfig"));
        site.steer(Steer::Abort).await;
    });
    let outcome = outcome.await;
    let is_reported = |it: &Leftover| matches!(it, Leftover::DesiredCapacity { .. });
    assert!(outcome.left_behind.iter().any(|it| is_reported(&it.what)), "{outcome}");
    assert_eq!((site.ready_in(NEW, "slow"), site.ready_in(NEW, "web")), (0, 0), "{outcome}");
}

#[tokio::test(start_paused = true)]
async fn pods_that_have_to_stay_on_the_destinations_own_nodes_are_reported() {
    let site = Site::with(Kind::SelfManaged, old(3), None);
    site.world.add_app(App::deployment("big", 3).cpu(5000));
    site.add(Kind::Managed, new(3, 9));
    let outcome = site.run_while(async {
        site.last_bake().await;
        site.world.set_node_ready(&site.world.running(OLD)[0].node_name, false);
        site.steer(Steer::Abort).await;
    });
    let outcome = outcome.await;
    assert_eq!(site.ready_in(NEW, "big"), 1);
    assert!(
        outcome.cause.message.contains("Pods of Deployment/default/big still run in Nodegroup/new"),
        "{outcome}"
    );
}

#[tokio::test(start_paused = true)]
async fn nodes_that_an_autoscaler_adds_during_the_undo_stay() {
    let site = Site::with(Kind::SelfManaged, old(6), None).set("MaxSurge", "1");
    site.world.add_app(App::deployment("slow", 12).max_unavailable(1).starts_in(30 * SECOND));
    site.add(Kind::SelfManaged, new(0, 20));
    let outcome = site.run_while(async {
        site.last_bake().await;
        site.steer(Steer::Abort).await;
        site.until(|_| site.sizes()[1].desired == 4).await;
        sleep(25 * SECOND).await;
        site.world.autoscale(NEW, site.sizes()[1].desired + 2);
    });
    let outcome = outcome.await;
    assert_eq!(
        (site.sizes()[1], &outcome.left_behind[..]),
        (sizes(0, 2, 20), &[][..]),
        "{outcome}"
    );
}

#[tokio::test(start_paused = true)]
async fn the_error_of_a_resize_that_eks_accepts_and_then_fails_is_quoted() {
    let site = Site::between(Kind::SelfManaged, Kind::Managed, None);
    site.world.fail_resizes(NEW, "AccessDenied", "The role may not scale the group");
    let outcome = site.run().await;
    let quoted = "of Nodegroup/new failed. AccessDenied: The role may not scale the group.";
    assert!(!outcome.is_success() && outcome.cause.message.contains(quoted), "{outcome}");
    assert_eq!(site.sizes(), [sizes(1, 6, 12), sizes(0, 0, 20)]);
    site.assert_tidy().await;
}
