use super::{
    report::{Report, Script},
    scene::{Scene, effects},
};
use crate::{
    Directive, TemplateVersion, after,
    fleet::{LaunchSource, Member, ScalingGroup, Sizes, TemplateRef},
    roll::{
        Action, Drain, Goal, GroupSpec, Launch, Memory, Observation, Reply, State, acknowledge,
        decide,
    },
};

pub(super) fn template(version: u64) -> TemplateRef {
    TemplateRef {
        id: "lt".into(),
        name: "workers".into(),
        version: TemplateVersion::Number(version),
    }
}

pub(super) fn member(node: &str, version: u64) -> Member {
    let (id, template) = (format!("i-{node}"), Some(template(version).into()));
    Member {
        id,
        zone: "a".into(),
        state: "InService".into(),
        healthy: true,
        template,
        ..Member::default()
    }
}

/// A group of two nodes at version 1, whose template is at version 2.
struct Case {
    scene: Scene,
    group: ScalingGroup,
    state: State,
    memory: Memory,
    report: Report,
}

impl Script for Case {
    fn has_ended(&self) -> bool {
        self.report.has_ended
    }

    fn decide(&mut self) {
        self.scene.now = after(self.scene.now, 1);
        let launch =
            Launch { id: "lt".into(), name: "workers".into(), version: 2, ..Launch::default() };
        let (now, cache) = (self.scene.now, self.scene.cache());
        for (node, drain) in &mut self.memory.drains {
            if matches!(drain, Drain::Due(_)) && cache.pods.load(node) == 0 {
                *drain = Drain::Done { at: now, returned: 0 };
            }
        }
        let (group, launches) = (self.group.clone(), Some(Goal::Templates(vec![launch])));
        let seen =
            Observation { read_at: now, group, launches, listed: true, ..Observation::default() };
        let seen = Some((&seen, Ok(&cache)));
        let mut out =
            decide("r", &mut self.state, &mut self.memory, seen, self.scene.context()).decision;
        self.report.add(now, &out, show);
        for action in std::mem::take(&mut out.actions) {
            self.perform(&action);
            acknowledge(&mut self.state, &mut self.memory, &action, Reply::Done, now, &mut out);
        }
    }
}

impl Case {
    fn new() -> Self {
        let group = ScalingGroup {
            name: "workers".into(),
            source: LaunchSource::Template(template(2)),
            sizes: Sizes { min: 0, max: 2, desired: 2 },
            zones: vec!["a".into()],
            members: vec![member("old1", 1), member("old2", 1)],
            ..ScalingGroup::default()
        };
        let state = State::new(GroupSpec { group: "workers".into(), ..GroupSpec::default() });
        let (memory, report) = Default::default();
        Self { scene: Scene::of(&["old1", "old2"]), group, state, memory, report }
    }

    fn perform(&mut self, action: &Action) {
        let ScalingGroup { sizes, members, suspended, protects_new, .. } = &mut self.group;
        match action {
            Action::Suspend(process) => drop(suspended.insert(process.clone())),
            Action::Resume(process) => drop(suspended.remove(process)),
            Action::ProtectLaunches(on) => *protects_new = *on,
            Action::Protect { instances, on } => members
                .iter_mut()
                .filter(|it| instances.contains(&it.id))
                .for_each(|it| it.protected = *on),
            Action::Resize { max, desired } => {
                (sizes.max, sizes.desired) =
                    (max.unwrap_or(sizes.max), desired.unwrap_or(sizes.desired))
            }
            Action::Mark { node, edit }
            | Action::Retire { node, edit, .. }
            | Action::Release { node, edit, .. } => self.scene.edit(node, edit),
            Action::Terminate { instance, decrement, .. } => {
                members.retain(|it| it.id != *instance);
                sizes.desired -= u32::from(*decrement);
                self.scene.nodes.remove(&instance[2..]);
            }
            other => panic!("{other:?} has no place in this scene"),
        }
    }

    fn join(&mut self, node: &str) -> &mut Self {
        self.report.note(&format!("{node} joins"));
        self.group.members.push(Member { protected: self.group.protects_new, ..member(node, 2) });
        self.scene.join(node);
        self
    }

    /// Finishes the one drain that was asked for.
    fn drain(&mut self, to: &str, ready: bool) -> &mut Self {
        let mut due = self.memory.drains.iter_mut().filter(|it| matches!(it.1, Drain::Due(_)));
        let (Some((node, drain)), None) = (due.next(), due.next()) else { panic!("not one drain") };
        *drain = Drain::Done { at: self.scene.now, returned: 0 };
        self.scene.move_pods(node, Some(to), ready);
        let fate = if ready { "is ready" } else { "never gets ready" };
        self.report.note(&format!("the pod of {node} moves to {to} and {fate}"));
        self
    }
}

pub(super) fn show(action: &Action) -> String {
    match action {
        Action::Mark { node, edit } => format!("Mark {node} {}", effects(edit)),
        Action::Retire { node, edit, .. } => format!("Retire {node} {}", effects(edit)),
        Action::Release { node, edit, .. } => format!("Release {node} {}", effects(edit)),
        Action::Terminate { instance, decrement, .. } => {
            format!("Terminate {instance}, decrement: {decrement}")
        }
        other => format!("{other:?}"),
    }
}

#[test]
fn a_good_version_replaces_both_nodes_and_puts_everything_back() {
    let mut case = Case::new();
    case.wait(20).join("new1").wait(20).drain("new1", true).wait(100);
    case.join("new2").wait(20).drain("new2", true).wait(100);
    case.report.assert_is("roll_good_version");
}

#[test]
fn a_canary_whose_pod_never_gets_ready_costs_no_old_node() {
    let mut case = Case::new();
    case.wait(20).join("new1").wait(20).drain("new1", false).wait(620);
    case.drain("old1", true).wait(100);
    case.report.assert_is("roll_bad_version");
}

#[test]
fn a_stop_during_the_first_drain_reopens_the_node_and_gives_the_surge_back() {
    let mut case = Case::new();
    case.wait(20).join("new1").wait(20).report.note("a stop arrives");
    case.scene.directive = Directive::Stop { by: after(case.scene.now, 720) };
    case.wait(100).report.assert_is("roll_stopped");
}

#[test]
fn a_worker_that_arrives_after_a_stops_deadline_still_puts_back_what_needs_no_waiting() {
    let mut case = Case::new();
    case.wait(3).report.note("a stop arrives, and no worker runs until after its deadline");
    case.scene.directive = Directive::Stop { by: after(case.scene.now, 720) };
    case.scene.now = after(case.scene.now, 730);
    case.memory = Memory::default();
    case.wait(100).report.assert_is("roll_stopped_late");
    assert!(case.group.suspended.is_empty() && case.scene.nodes["old1"].taints.is_empty());
}
