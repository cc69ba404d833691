//! One run: set the scene, deploy under the case's mishaps, let it come to rest, and check.

use super::{
    Case, Check, Hosts, Mishap, Plot, Scenario, Violation,
    checker::InvariantChecker,
    ending::{Ending, is_gone},
    has_code,
    mishap::Cue,
    operator::PROCESS,
    queue,
    scenario::{FRESH, WORKERS},
    seconds,
};
use crate::events;
use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use noderoll_core::Code;
use noderoll_ports::Clock;
use noderoll_sim::{
    stack::{Function, Received, Stack},
    world::{CallRecord, Entry, Flaw},
};
use serde_json::json;
use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering},
    },
    time::Duration,
};
use tokio::{
    sync::Notify,
    task::{LocalSet, spawn_local},
    time::{sleep, timeout},
};

/// A crash or a stall whose cue has not come by then does not happen.
const CUE_LIMIT: Duration = seconds(600);
/// Lambda drops an event after three attempts, and then nobody is left to answer.
const MOST_REQUEST_CRASHES: u32 = 2;

pub struct Run {
    pub violations: Vec<Violation>,
    /// The stack's status, and each group's settings and nodes.
    pub end: String,
    /// For a drawn cluster: what kind it is, and how its rollout ended.
    pub outcome: Option<(&'static str, String)>,
    pub began: Timestamp,
    /// Until the stack's verdict, or the hook's completion.
    pub took: Duration,
    /// From the start of the deployment.
    pub calls: Vec<CallRecord>,
    pub timeline: Vec<Entry>,
    pub received: Vec<Received>,
    pub notes: Vec<(Timestamp, String)>,
}

/// In a runtime of its own, in virtual time.
pub fn run(case: &Case) -> Run {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().expect("a runtime");
    LocalSet::new().block_on(&runtime, Box::pin(play(case)))
}

#[derive(Clone)]
struct Stage {
    checker: InvariantChecker,
    /// The message that announces the node event.
    event: Option<String>,
    deletion: Arc<Notify>,
    interrupted: Arc<AtomicBool>,
    request_crashes: Arc<AtomicU32>,
}

async fn play(case: &Case) -> Run {
    let scenario = case.scenario;
    let world = scenario.world(case.seed, if case.seed == 0 { 0.0 } else { 0.3 });
    let stack = Stack::new(&world);
    if scenario == Scenario::ChainedWait {
        stack.shorten_links(1);
    }
    // A failed Create would delete the functions, and on the model every process with them.
    let is_created_first = match case.hosts {
        Hosts::Stack => !scenario.creates_the_stack() && scenario != Scenario::NodeEvent,
        hosts => hosts == Hosts::Both,
    };
    if is_created_first {
        let created = stack.deploy(scenario.properties(1)).await;
        assert!(created.succeeded(), "{created:?}");
    }
    if scenario.plot().is_some_and(|plot| plot.has_autoscaler) {
        let groups = [WORKERS].into_iter().chain(scenario.is_move().then_some(FRESH));
        groups.for_each(|name| world.add_autoscaler(&world.group(name).name));
    }
    // The minute's tick can fall anywhere in the rollout.
    sleep(Duration::from_millis(1000 + case.seed * 7919 % 60_000)).await;
    let event =
        if scenario == Scenario::NodeEvent { Some(lose_a_node(&stack).await) } else { None };

    let (began, earlier_calls) = (world.now(), world.calls().len());
    let checker = InvariantChecker::start(&stack, case);
    let stage = Stage {
        checker,
        event,
        deletion: Arc::default(),
        interrupted: Arc::default(),
        request_crashes: Arc::default(),
    };
    for (number, (at, mishap)) in case.mishaps.iter().cloned().enumerate() {
        spawn_local(stage.clone().befall(number + 1, at, mishap));
    }
    let plot = scenario.plot();
    if let Some(plot) = &plot {
        for (number, (at, neighbour)) in plot.neighbours.iter().enumerate() {
            spawn_local(stage.checker.clone().play(number, *at, *neighbour));
        }
    }
    tokio::task::yield_now().await;
    let last_mishap = case.mishaps.iter().map(|(at, _)| *at).max().unwrap_or_default();
    let (status, reason, ended) = match stage.checker.within_patience(stage.act(case.seed)).await {
        Some(ended) => ended,
        None => {
            stage.checker.report(Check::Completion, "the stack still waits", "");
            (String::new(), None, world.now())
        }
    };
    sleep(world.until(began + last_mishap)).await;
    stage.checker.check_the_end(&status, reason.as_deref(), ended).await;

    let group = |name| {
        let group = world.group(name);
        let launches = group.source.own_template().map(|template| template.version);
        format!("; {name} {:?} launches {launches:?}, runs {:?}", group.sizes, world.versions(name))
    };
    let outcome = plot.map(|plot| (kind_of(&plot), way_of(&status, reason.as_deref())));
    let end = status
        + &format!(" at {}", world.cluster_version())
        + &scenario
            .groups()
            .chain([WORKERS, FRESH].into_iter().filter(|_| scenario.is_move()))
            .map(group)
            .collect::<String>();
    let (violations, mut notes) = stage.checker.take();
    notes.extend(reason.map(|reason| (ended, format!("REASON {reason}"))));
    Run {
        violations,
        end,
        outcome,
        began,
        took: ended.duration_since(began).unsigned_abs(),
        calls: world.calls().split_off(earlier_calls),
        timeline: world.timeline(),
        received: stack.received(),
        notes,
    }
}

/// Auto Scaling takes the node of the single replica. Gives the hook's event.
async fn lose_a_node(stack: &Stack) -> String {
    let world = stack.world();
    let pod = world.pods_of("solo").remove(0);
    let mut machines = world.running(WORKERS).into_iter();
    let machine = machines.find(|machine| pod.is_on(&machine.node_name)).expect("the pod's node");
    world.mark_unhealthy(&machine.id);
    sleep(seconds(1)).await;
    events::hook(&world.waiting_hooks()[0], world.now())
}

impl Stage {
    async fn befall(self, number: usize, at: Duration, mishap: Mishap) {
        if !at.is_zero() {
            sleep(at).await;
        }
        let InvariantChecker { stack, operator, hosts, .. } = &self.checker;
        let world = stack.world();
        self.checker.note(format!("MISHAP {mishap:?}"));
        match mishap {
            Mishap::Sleep(length) => {
                let length = operator.stay_away(length);
                let commands = stack.running().into_iter().filter(|it| it.starts_with(PROCESS));
                commands.for_each(|name| stack.stall(&name, length));
            }
            Mishap::CancelUpdate | Mishap::DeleteStack
                if *hosts == Hosts::Terminal
                    || (*hosts == Hosts::Both && matches!(mishap, Mishap::DeleteStack)) =>
            {
                self.interrupted.store(true, Ordering::Relaxed);
                operator.clone().join(true).await;
            }
            Mishap::Crash(cue) => self.on_cue(cue, |name| self.crash(name)).await,
            Mishap::Stall(cue, length) => self.on_cue(cue, |name| stack.stall(name, length)).await,
            Mishap::Trouble(trouble) => world.inject(trouble),
            Mishap::RepeatEvent(request) => match self.event.clone() {
                Some(body) => queue::deliver(stack.clone(), number, body).await,
                None => stack.repeat_request(request),
            },
            Mishap::ExtraWorkers => {
                (0..2).for_each(|_| stack.invoke(Function::Status, json!({})));
                operator.clone().join(false).await;
            }
            Mishap::BreakWatches => world.break_watches(),
            Mishap::SkewClocks(millis) => {
                stack.skew_clocks(millis.into_iter().map(SignedDuration::from_millis));
            }
            Mishap::CancelUpdate => {
                self.interrupted.store(true, Ordering::Relaxed);
                stack.cancel();
            }
            Mishap::DeleteStack => self.deletion.notify_one(),
        }
    }

    fn crash(&self, name: &str) {
        let count = || self.request_crashes.fetch_add(1, Ordering::Relaxed);
        if !name.starts_with("NodeUpdate") || count() < MOST_REQUEST_CRASHES {
            self.checker.stack.crash(name);
        }
    }

    async fn on_cue(&self, cue: Cue, strike: impl Fn(&str)) {
        let trap = match cue {
            Cue::Now => return self.checker.stack.running().iter().for_each(|name| strike(name)),
            Cue::Write(nth, side) => self.checker.world().trap_write(nth, side),
            Cue::Call(pattern, side) => self.checker.world().trap_call(pattern, 1, side),
        };
        if let Ok(CallRecord { caller: Some(name), action, .. }) =
            timeout(CUE_LIMIT, trap.sprung()).await
        {
            self.checker.note(format!("STRIKES {name} at {action}: {cue:?}"));
            strike(&name);
        }
    }

    /// Gives the stack's last status, the rollout's reason if it waited for one, and the time.
    async fn act(&self, seed: u64) -> (String, Option<String>, Timestamp) {
        let InvariantChecker { stack, scenario, hosts, .. } = &self.checker;
        let world = stack.world();
        if let Some(body) = self.event.clone() {
            spawn_local(queue::deliver(stack.clone(), 0, body));
            while !world.waiting_hooks().is_empty() {
                sleep(seconds(1)).await;
            }
            return (String::new(), None, world.now());
        }
        let (ending, was_heard) = match hosts {
            Hosts::Stack => self.deploy().await,
            Hosts::Terminal => self.command().await,
            Hosts::Both => {
                // Either comes first, by nothing or by much of a rollout.
                let rng = &mut Rng::with_seed(seed);
                let span =
                    scenario.plot().map_or(60_000, |plot| plot.usual_time().as_millis() as u64);
                let most = if rng.bool() { 1000 } else { span };
                let mut delays = [Duration::ZERO, Duration::from_millis(rng.u64(..most))];
                rng.shuffle(&mut delays);
                let (deployed, ran) = tokio::join!(
                    biased;
                    async { sleep(delays[0]).await; self.deploy().await },
                    async { sleep(delays[1]).await; self.command().await },
                );
                // What a failed rollout left short is not the next one's to answer for.
                let is_bad = self.checker.has_left_workloads_short();
                let has_say =
                    |(ending, was_heard): &(Ending, bool)| (ending.is_green != is_bad, *was_heard);
                let is_stopped = self.interrupted.load(Ordering::Relaxed);
                let (ending, was_heard) = std::cmp::max_by_key(deployed, ran, has_say);
                let was_heard = was_heard && (ending.is_green || !is_stopped);
                (ending, was_heard)
            }
        };
        (ending.status, was_heard.then_some(ending.reason), world.now())
    }

    /// Also says whether the rollout's own verdict ended it.
    async fn deploy(&self) -> (Ending, bool) {
        let InvariantChecker { stack, scenario, .. } = &self.checker;
        let ending = Ending::of_deployment(tokio::select! {
            biased;
            deployed = stack.deploy(scenario.properties(scenario.version())) => deployed,
            () = self.deletion.notified() => stack.delete().await,
        });
        self.checker.note(format!("STACK {}", ending.status));
        let was_heard = self.check_verdict(&ending);
        if is_gone(&ending.status) {
            stack.dismantle();
        }
        (ending, was_heard)
    }

    async fn command(&self) -> (Ending, bool) {
        let ending = Ending::of_record(&self.checker.operator.run().await);
        self.checker.note(format!("COMMAND {}", ending.reason));
        if self.checker.hosts == Hosts::Terminal {
            self.checker.check_put_back(Check::CleanBeforeVerdict);
        }
        let was_heard = self.check_verdict(&ending);
        (ending, was_heard)
    }

    fn check_verdict(&self, Ending { status, is_green, reason, was_signalled }: &Ending) -> bool {
        let checker = &self.checker;
        let deleted = status.starts_with("DELETE");
        let gave_way = checker.hosts == Hosts::Both && has_code(reason, Code::Superseded);
        let cancelled = (self.interrupted.load(Ordering::Relaxed) && !was_signalled) || gave_way;
        if status.ends_with("FAILED") {
            checker.report(Check::Completion, "the stack is stuck", format!("{status}: {reason}"));
        } else if *is_green && !deleted {
            checker.check_success();
        } else if !deleted && !cancelled && checker.scenario.plot().is_none() {
            match checker.scenario.failure() {
                Some((code, name)) if has_code(reason, code) && reason.contains(name) => {}
                Some(_) => {
                    checker.report(Check::Completion, "it failed for another reason", reason)
                }
                None => checker.report(Check::Completion, "a passing fault failed it", reason),
            }
        }
        !deleted && !cancelled
    }
}

fn kind_of(plot: &Plot) -> &'static str {
    match (plot.flaw, plot.can_hold()) {
        (None, true) => "A good version, and surely room",
        (None, false) => "A good version, and perhaps no room",
        (Some(Flaw::LessRoom(_)), _) => "Smaller nodes",
        (Some(_), _) => "A bad version",
    }
}

fn way_of(status: &str, reason: Option<&str>) -> String {
    match reason {
        None => "cancelled".to_owned(),
        Some(reason) if status == "UPDATE_COMPLETE" && reason.contains("Left behind") => {
            "succeeded and left something".to_owned()
        }
        Some(_) if status == "UPDATE_COMPLETE" => "succeeded".to_owned(),
        Some(reason) => Code::ALL
            .iter()
            .find(|code| has_code(reason, **code))
            .map_or("failed".to_owned(), Code::to_string),
    }
}
