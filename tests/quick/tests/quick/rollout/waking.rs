//! The lease, the hand-over, and the races around the schedule.

use super::*;
use noderoll_sim::{
    stack::Function,
    world::{Script, Side, Trouble},
};

fn status_invocations(stack: &Stack) -> usize {
    stack.invocations().iter().filter(|call| call.function == Function::Status).count()
}

#[tokio::test(start_paused = true)]
async fn an_idle_day_calls_each_function_once() {
    let (_, stack) = created().await;
    assert_green(&stack.deploy(version("2")).await);
    assert_comes_to_rest(&stack).await;
    let (all, status) = (stack.invocations().len(), status_invocations(&stack));
    sleep(24 * 60 * MINUTE).await;
    assert_eq!((stack.invocations().len() - all, status_invocations(&stack) - status), (2, 1));
}

/// An idle tick is held at each of its calls while a rollout starts, and the wake event is lost.
#[tokio::test(start_paused = true)]
async fn an_idle_tick_cannot_switch_the_schedule_off_under_new_work() {
    let moments = [
        ("dynamodb:Query", 1),
        ("events:DisableRule", 1),
        ("dynamodb:Query", 2),
        ("dynamodb:Query", 3),
    ];
    for ((call, nth), side) in
        moments.into_iter().flat_map(|m| [(m, Side::Before), (m, Side::After)])
    {
        let (world, stack) = created().await;
        world.inject(Trouble::deny("events:PutEvents"));
        let trap = world.trap_call(call, nth, side);
        stack.invoke(Function::Status, json!({}));
        trap.sprung().await;
        let let_go = async {
            sleep(MINUTE / 4).await;
            drop(trap);
        };
        let deployed = deploy_while(&stack, version("11"), let_go).await;
        assert!(deployed.succeeded(), "held at {call} {nth} {side:?}: {deployed:?}");
        assert_comes_to_rest(&stack).await;
    }
}

/// The other way round: the request is held while a whole idle tick runs.
#[tokio::test(start_paused = true)]
async fn new_work_survives_an_idle_tick_at_any_moment_of_its_start() {
    for (nth, side) in (1..=4).flat_map(|nth| [(nth, Side::Before), (nth, Side::After)]) {
        let (world, stack) = created().await;
        world.inject(Trouble::deny("events:PutEvents"));
        let trap = world.trap_write(nth, side);
        let idle_tick = async {
            trap.sprung().await;
            stack.invoke(Function::Status, json!({}));
            sleep(MINUTE / 12).await;
            drop(trap);
        };
        assert_green(&deploy_while(&stack, version("11"), idle_tick).await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_worker_switches_the_schedule_back_on_and_the_daily_call_finds_lost_work() {
    let (world, stack) = created().await;
    world.script_update("workers", Script::stall_after(1, 60 * MINUTE));
    assert_green(&stack.deploy(json!({"LaunchTemplateVersion": "2", "Wait": "false"})).await);
    let switch_off = async |name| stack.host(name).events.switch_schedule(false).await.unwrap();
    switch_off("a stack update").await;
    sleep(2 * MINUTE).await;
    assert!(stack.schedule_is_on());

    world.inject(Trouble::deny("events:EnableRule").lasting(60 * MINUTE));
    switch_off("another").await;
    sleep(3 * 60 * MINUTE).await;
    assert_eq!(stack.open_records().len(), 1);
    sleep(24 * 60 * MINUTE).await;
    assert_comes_to_rest(&stack).await;
}

#[tokio::test(start_paused = true)]
async fn only_one_worker_follows_at_a_time_and_the_next_is_already_waiting() {
    let (world, stack) = created().await;
    world.script_update("workers", Script::stall_after(1, 45 * MINUTE));
    assert_green(&stack.deploy(version("2")).await);
    let polls: Vec<_> =
        world.calls().into_iter().filter(|call| &*call.action == "eks:DescribeUpdate").collect();
    let mut workers: Vec<_> = polls.iter().map(|call| call.caller.clone()).collect();
    workers.dedup();
    assert_eq!(workers.iter().collect::<std::collections::BTreeSet<_>>().len(), workers.len());
    assert!(workers.len() >= 4, "{workers:?}");
    assert!(polls.windows(2).all(|pair| pair[1].at < pair[0].at + Duration::from_secs(5)));
}

#[tokio::test(start_paused = true)]
async fn a_crashed_worker_is_replaced() {
    let (world, stack) = created().await;
    let trap = world.trap_call("eks:DescribeUpdate", 20, Side::Before);
    let crash = async { stack.crash(&trap.sprung().await.caller.unwrap()) };
    assert_green(&deploy_while(&stack, version("2"), crash).await);
    assert_comes_to_rest(&stack).await;
}

#[tokio::test(start_paused = true)]
async fn a_stalled_worker_that_wakes_late_changes_nothing() {
    let (world, stack) = created().await;
    let trap = world.trap_call("eks:DescribeUpdate", 20, Side::Before);
    assert_green(&stack.deploy(version("2")).await);
    assert!(trap.caught().is_some());
    drop(trap);
    assert_comes_to_rest(&stack).await;
    assert_eq!(stack.received().iter().filter(|put| put.url.contains("/handle2/")).count(), 1);
}
