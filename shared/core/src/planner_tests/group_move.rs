use super::{
    report::{Report, Script},
    roll::{self as rolled, member, template},
    scene::Scene,
};
use crate::{
    GroupName, after,
    fleet::{LaunchSource, ScalingGroup, Sizes},
    group_move::{Action, Memory, Reading, Route, State, acknowledge, decide},
    roll::{self, Drain, GroupSpec, Observation, Reply},
};

/// The two nodes of `blue` move to `green`, which is empty.
struct Case {
    scene: Scene,
    groups: [ScalingGroup; 2],
    state: State,
    memory: Memory,
    report: Report,
}

fn spec(group: &str) -> GroupSpec {
    GroupSpec { group: group.into(), ..GroupSpec::default() }
}

impl Script for Case {
    fn has_ended(&self) -> bool {
        self.report.has_ended
    }

    fn decide(&mut self) {
        self.scene.now = after(self.scene.now, 1);
        let (now, cache) = (self.scene.now, self.scene.cache());
        for (node, drain) in &mut self.memory.nodes.drains {
            if matches!(drain, Drain::Due(_)) && cache.pods.load(node) == 0 {
                *drain = Drain::Done { at: now, returned: 0 };
            }
        }
        let readings = self.groups.clone().map(|group| Reading {
            spec: spec(&group.name),
            seen: Observation { read_at: now, group, listed: true, ..Observation::default() },
            ..Reading::default()
        });
        let (seen, context) = (Some((&readings[..], Ok(&cache))), self.scene.context());
        let mut out = decide("r", &mut self.state, &mut self.memory, seen, context).into_decision();
        self.report.add(now, &out, show);
        for action in std::mem::take(&mut out.actions) {
            self.perform(&action);
            acknowledge(&mut self.state, &mut self.memory, &action, Reply::Done, now, &mut out);
        }
        self.groups.iter_mut().for_each(|group| scale_in(group, &mut self.scene));
    }
}

impl Case {
    fn new() -> Self {
        let group = |name: &str, nodes: &[&str], min| ScalingGroup {
            name: name.into(),
            source: LaunchSource::Template(template(1)),
            sizes: Sizes { min, max: 2, desired: nodes.len() as u32 },
            zones: vec!["a".into()],
            members: nodes.iter().map(|node| member(node, 1)).collect(),
            ..ScalingGroup::default()
        };
        let groups = [group("blue", &["old1", "old2"], 1), group("green", &[], 0)];
        let [source, destination] = ["blue", "green"].map(|it| GroupName::SelfManaged(it.into()));
        let route = Route { sources: vec![source], destination };
        let state = State::new(route, vec!["blue".into(), "green".into()], spec("green"), None);
        let (memory, report) = Default::default();
        Self { scene: Scene::of(&["old1", "old2"]), groups, state, memory, report }
    }

    fn perform(&mut self, action: &Action) {
        match action {
            Action::Protect { side, instances, on } => (self.groups[*side].members.iter_mut())
                .filter(|it| instances.contains(&it.id))
                .for_each(|it| it.protected = *on),
            Action::Resize { side, change, .. } => {
                let sizes = &mut self.groups[*side].sizes;
                sizes.min = change.min.unwrap_or(sizes.min);
                sizes.max = change.max.unwrap_or(sizes.max);
                sizes.desired = change.desired.unwrap_or(sizes.desired).min(sizes.max);
            }
            Action::GiveBack { instance, units, .. } => {
                self.groups[1].members.retain(|it| it.id != *instance);
                self.groups[1].sizes.desired -= units;
                self.scene.nodes.remove(&instance[2..]);
            }
            Action::Node(
                roll::Action::Mark { node, edit }
                | roll::Action::Retire { node, edit, .. }
                | roll::Action::Release { node, edit, .. },
            ) => self.scene.edit(node, edit),
            other => panic!("{other:?} has no place in this scene"),
        }
    }

    /// `green` gets the nodes that it has asked for.
    fn launch(&mut self) -> &mut Self {
        let green = &mut self.groups[1];
        while green.members.len() < green.sizes.desired as usize {
            let node = format!("new{}", green.members.len() + 1);
            self.report.note(&format!("{node} joins"));
            green.members.push(member(&node, 1));
            self.scene.join(&node);
        }
        self
    }

    /// Finishes every drain that was asked for.
    fn drain(&mut self, to: &str, ready: bool) -> &mut Self {
        let drains = self.memory.nodes.drains.iter();
        let mut due =
            Vec::from_iter(drains.filter(|it| matches!(it.1, Drain::Due(_))).map(|it| it.0));
        due.sort();
        assert!(!due.is_empty(), "no drain");
        for node in due {
            self.scene.move_pods(node, Some(to), ready);
            let fate = if ready { "is ready" } else { "never gets ready" };
            self.report.note(&format!("the pod of {node} moves to {to} and {fate}"));
        }
        self
    }
}

/// As Auto Scaling would: above its desired capacity, a group loses what is not protected.
fn scale_in(group: &mut ScalingGroup, scene: &mut Scene) {
    while group.members.len() > group.sizes.desired as usize
        && let Some(at) = group.members.iter().position(|it| !it.protected)
    {
        scene.nodes.remove(&group.members.remove(at).id[2..]);
    }
}

fn show(action: &Action) -> String {
    match action {
        Action::Node(action) => rolled::show(action),
        Action::Resize { side, change, .. } => format!("Resize side {side}: {change:?}"),
        other => format!("{other:?}"),
    }
}

#[test]
fn a_good_destination_takes_both_pods_before_the_source_loses_a_node() {
    let mut case = Case::new();
    case.wait(40).launch().wait(40).drain("new1", true).wait(100);
    case.launch().wait(40).drain("new1", true).wait(300);
    case.report.assert_is("move_good_destination");
    assert!(case.report.has_ended && case.groups[0].members.is_empty());
}

#[test]
fn a_canary_whose_pod_never_gets_ready_is_given_back_and_the_source_stays_whole() {
    let mut case = Case::new();
    case.wait(40).launch().wait(40).drain("new1", false).wait(640);
    case.drain("old1", true).wait(300);
    case.report.assert_is("move_bad_destination");
    assert_eq!(case.groups.map(|it| it.members.len()), [2, 0]);
}
