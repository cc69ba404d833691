use super::{
    report::{Report, Script},
    scene::Scene,
};
use crate::{
    Amount, Directive, after,
    fleet::{Update, UpdateStatus},
    health::Monitor,
    managed::{
        Action, GroupReading, Observation, Reply, State, Tracker, UpdateStage, acknowledge, decide,
        tests::{reading, state},
    },
    recovery::HealthCheck,
};

/// A group of two nodes at version 1, which is to get version 2.
struct Case {
    scene: Scene,
    group: GroupReading,
    update: Update,
    state: State,
    tracker: Tracker,
    monitor: Monitor,
    firing: Vec<String>,
    report: Report,
}

impl Script for Case {
    fn has_ended(&self) -> bool {
        self.report.has_ended
    }

    fn decide(&mut self) {
        self.scene.now = after(self.scene.now, 1);
        let seen = Some(match self.state.stage {
            UpdateStage::Following { .. } => Observation::Update(self.update.clone().into(), None),
            UpdateStage::Restoring { .. } => {
                Observation::Setting(Some(self.group.group.clone().into()), false)
            }
            _ => Observation::Group(self.group.clone().into()),
        });
        let cache = self.scene.cache();
        let check = HealthCheck {
            settings: &Default::default(),
            waivers: &Default::default(),
            began: self.update.created,
            cluster: Some(Ok(&cache)),
            firing: &self.firing,
            monitor: &mut self.monitor,
            lock: &Default::default(),
        };
        let mut out =
            decide("r", &mut self.state, &mut self.tracker, seen, check, self.scene.context());
        self.report.add(self.scene.now, &out, show);
        for action in std::mem::take(&mut out.actions) {
            if let Action::UpdateConfig(config, _) = action {
                self.group.group.update_config = config;
            }
            acknowledge(
                &mut self.state,
                Reply::Accepted(self.update.clone()),
                self.scene.now,
                &mut out,
            );
        }
    }
}

impl Case {
    fn new() -> Self {
        let scene = Scene::of(&["1", "2"]);
        Self {
            group: reading(1, &[(9, 1), (9, 2)], &[]),
            update: reading(1, &[], &[(1000, 2, UpdateStatus::InProgress)]).updates.remove(0),
            state: state(UpdateStage::starting(scene.now)),
            tracker: Tracker::resume(2, &Default::default(), scene.now),
            monitor: Monitor::default(),
            firing: Vec::new(),
            report: Report::default(),
            scene,
        }
    }

    fn finish_update(&mut self, ready: bool) -> &mut Self {
        let fate = if ready { "are ready" } else { "never get ready" };
        self.report.note(&format!("EKS replaces both nodes and reports success; the pods {fate}"));
        for (old, new) in [("1", "3"), ("2", "4")] {
            self.scene.join(new);
            self.scene.move_pods(old, Some(new), ready);
            self.scene.nodes.remove(old);
        }
        let config = self.group.group.update_config.clone();
        (self.group, self.update.status) =
            (reading(2, &[(9, 3), (9, 4)], &[]), UpdateStatus::Successful);
        self.group.group.update_config = config;
        self
    }
}

fn show(action: &Action) -> String {
    match action {
        Action::UpdateConfig(config, _) => format!("UpdateConfig {}", config.max_unavailable),
        Action::UpdateVersion(change, _) => format!("UpdateVersion {:?}", change.template),
    }
}

#[test]
fn max_unavailable_is_set_for_the_update_and_put_back() {
    let mut case = Case::new();
    case.state.max_unavailable = Some(Amount::Count(2));
    case.wait(20).finish_update(true).wait(200).report.assert_is("managed_good_version");
}

#[test]
fn a_stop_says_that_eks_goes_on() {
    let mut case = Case::new();
    case.wait(20).report.note("a stop arrives");
    case.scene.directive = Directive::Stop { by: after(case.scene.now, 60) };
    case.wait(20).report.assert_is("managed_stopped");
}

#[test]
fn pods_that_stay_down_fail_an_update_that_eks_calls_successful() {
    Case::new().wait(20).finish_update(false).wait(700).report.assert_is("managed_bad_version");
}

#[test]
fn an_alarm_delays_the_start_and_later_fails_the_update() {
    let mut case = Case::new();
    for firing in [true, false, true, false] {
        case.report.note(if firing { "the alarm fires" } else { "the alarm clears" });
        case.firing = Vec::from_iter(firing.then(|| "errors".to_owned()));
        case.wait(10);
    }
    case.finish_update(true).wait(100).report.assert_is("managed_alarm");
}
