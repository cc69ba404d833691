//! A cluster drawn from a seed: its shape, its workloads, what is wrong with the new version, and
//! who else acts meanwhile.

use super::{
    scenario::{EMPTY, FRESH, TEMPLATE, WORKERS},
    seconds,
};
use fastrand::Rng;
use noderoll_core::{
    Amount,
    kube::{Pdb, ZONE_LABEL},
};
use noderoll_sim::world::{App, Flaw, Group, Managed, TemplateSpec, World};
use serde_json::{Value, json};
use std::time::Duration;

const OTHERS: &str = "others";
const POOL: (&str, &str) = ("pool", "general");
const ZONES: [&str; 5] = ["us-east-1a", "us-east-1b", "us-east-1c", "us-east-1d", "us-east-1f"];
const NODE_MILLIS: u64 = 8000;
const FLAWS: [Flaw; 10] = [
    Flaw::LosesLabel(POOL.0),
    Flaw::LosesLabel(POOL.0),
    Flaw::StuckTaint("efs.csi.aws.com/agent-not-ready"),
    Flaw::StuckTaint("example.com/setting-up"),
    Flaw::LessRoom(50),
    Flaw::LessRoom(90),
    Flaw::BreaksPods,
    Flaw::BreaksPods,
    Flaw::CrashesPods(seconds(20)),
    Flaw::NeverJoins,
];

/// Someone else's act during the rollout.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Neighbour {
    /// The `web` Deployment gets this many replicas.
    Scale(u32),
    Deploy {
        works: bool,
    },
    JobFinishes,
    /// A scaling policy adds this.
    Policy(i32),
    /// A scheduled action sets the first size plus this.
    Schedule(i32),
    /// Each of these is about the group's instance with this index.
    SpotLoss(usize),
    RebalanceNotice(usize),
    MaintenanceNotice(usize),
}

#[derive(Debug, Clone)]
pub struct Plot {
    pub nodes: u32,
    zones: usize,
    /// Each instance's zone, if they are uneven.
    spread: Vec<usize>,
    /// Instances that run the new version already.
    pub upgraded: u32,
    /// The nodes of another group.
    pub others: u32,
    /// Of the nodes' CPU that pods request.
    percent_full: u64,
    /// Its pods are all of one size, so they fit together in any order.
    is_uniform: bool,
    disks: u32,
    one_per_node: u32,
    pub spread_replicas: u32,
    pub flaw: Option<Flaw>,
    exhausted_zone: Option<usize>,
    pub surge: Option<u32>,
    pub has_autoscaler: bool,
    /// Each with its time from the start of the deployment.
    pub neighbours: Vec<(Duration, Neighbour)>,
    pub route: Option<DrawnRoute>,
    seed: u64,
}

#[derive(Debug, Clone, Copy)]
pub struct DrawnRoute {
    from_managed: bool,
    to_managed: bool,
    /// The nodes that the destination has beforehand.
    pub nodes: u32,
}

impl Plot {
    pub fn draw(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(!seed);
        let nodes = match rng.u8(0..20) {
            0 => rng.u32(13..=30),
            1..5 => rng.u32(7..=12),
            _ => rng.u32(1..=6),
        };
        let zones = rng.usize(1..=ZONES.len());
        let one_in = |rng: &mut Rng, count| rng.u8(0..count) == 0;
        let flaw = one_in(rng, 3).then(|| FLAWS[rng.usize(..FLAWS.len())]);
        let is_uniform = one_in(rng, 5);
        let some = |rng: &mut Rng, count, most: u32| match one_in(rng, count) && !is_uniform {
            true => rng.u32(1..=most),
            false => 0,
        };
        let mut plot = Self {
            nodes,
            zones,
            spread: (0..nodes * u32::from(one_in(rng, 4))).map(|_| rng.usize(..zones)).collect(),
            upgraded: if flaw.is_none() && one_in(rng, 4) { rng.u32(..nodes) } else { 0 },
            others: if one_in(rng, 4) { rng.u32(1..=2) } else { 0 },
            percent_full: if is_uniform { 95 } else { [20, 40, 60, 90][rng.usize(..4)] },
            is_uniform,
            disks: some(rng, 3, nodes.min(5) + 1),
            // One more than there are nodes leaves a pod waiting from the start.
            one_per_node: some(rng, 3, nodes.min(8) + 1),
            spread_replicas: some(rng, 5, 6),
            flaw,
            exhausted_zone: (zones > 1 && one_in(rng, 10)).then(|| rng.usize(..zones)),
            surge: [None, None, None, Some(1), Some(3), Some(0)][rng.usize(..6)],
            has_autoscaler: one_in(rng, 3),
            neighbours: Vec::new(),
            route: None,
            seed,
        };
        for _ in 0..rng.usize(0..=5).saturating_sub(2) {
            let at = Duration::from_millis(rng.u64(..plot.usual_time().as_millis() as u64));
            let neighbour = match rng.u8(0..12) {
                0..4 => Neighbour::Scale(rng.u32(2..=plot.web_replicas() * 3)),
                4 | 5 => Neighbour::Deploy { works: !one_in(rng, 3) },
                6 => Neighbour::JobFinishes,
                7 => Neighbour::Policy([1, 2, -1][rng.usize(..3)]),
                8 => Neighbour::Schedule(rng.i32(-1..=2)),
                9 => Neighbour::SpotLoss(rng.usize(..)),
                10 => Neighbour::RebalanceNotice(rng.usize(..)),
                _ => Neighbour::MaintenanceNotice(rng.usize(..)),
            };
            plot.neighbours.push((at, neighbour));
        }
        plot
    }

    /// The flaw and the zone without capacity are then the destination's.
    pub fn draw_move(seed: u64) -> Self {
        let (plot, rng) = (Self::draw(seed), &mut Rng::with_seed(seed.rotate_left(17)));
        let nodes = [0, 0, 1, plot.nodes][rng.usize(..4)];
        let route = Some(DrawnRoute { from_managed: rng.bool(), to_managed: rng.bool(), nodes });
        Self { upgraded: 0, surge: plot.surge.map(|it| it.max(1)), route, ..plot }
    }

    pub fn has_managed_source(&self) -> bool {
        self.route.is_some_and(|route| route.from_managed)
    }

    /// As many nodes as before may leave some pod without a place.
    pub fn may_fit_badly(&self) -> bool {
        self.percent_full > 60
            || self.disks > 0
            || self.spread_replicas > 0
            || self.one_per_node >= self.nodes
    }

    /// The zones were even before, and any could be launched in.
    pub fn is_even(&self) -> bool {
        self.spread.is_empty() && self.exhausted_zone.is_none()
    }

    /// Roughly, when nothing goes wrong.
    pub fn usual_time(&self) -> Duration {
        let width = self.surge.unwrap_or(self.zones as u32).max(1);
        seconds(u64::from(
            if self.route.is_some() { 80 } else { 40 } + 16 * self.nodes.div_ceil(width),
        ))
    }

    fn web_replicas(&self) -> u32 {
        if self.is_uniform { self.nodes * 4 } else { self.nodes + 1 }
    }

    pub fn has_neighbour(&self, of: impl Fn(Neighbour) -> bool) -> bool {
        self.neighbours.iter().any(|(_, neighbour)| of(*neighbour))
    }

    pub fn has_waiting_pod(&self) -> bool {
        self.one_per_node > self.nodes
    }

    pub fn has_node_events(&self) -> bool {
        use Neighbour::*;
        self.has_neighbour(|it| {
            matches!(it, SpotLoss(_) | RebalanceNotice(_) | MaintenanceNotice(_))
        })
    }

    /// Whether it is beyond doubt that the new nodes can hold the workloads, whatever their order.
    pub fn can_hold(&self) -> bool {
        let is_zonal = self.disks > 0 || self.spread_replicas > 0;
        let has_every_zone = self.is_even() && self.nodes as usize >= self.zones;
        let takes_room = self.has_neighbour(|it| match it {
            Neighbour::Scale(replicas) => {
                replicas > self.web_replicas()
                    && self.percent_full * u64::from(replicas) > 60 * u64::from(self.web_replicas())
            }
            Neighbour::Deploy { works } => !works || self.percent_full > 60,
            Neighbour::Schedule(change) => change < 0,
            _ => false,
        });
        let has_room = match self.surge {
            // A zone's only node cannot give up two pods under one budget before it has a successor.
            Some(0)
                if self.disks as usize > self.zones && (self.nodes as usize) < 2 * self.zones =>
            {
                false
            }
            Some(0) => self.nodes >= 3 && self.percent_full <= 40,
            _ => self.percent_full <= 60 || self.is_uniform,
        };
        has_room && (has_every_zone || !is_zonal) && !takes_room
    }

    pub fn set_up(&self, world: &World) {
        let rng = &mut Rng::with_seed(self.seed);
        world.add_template(TEMPLATE, &["ami-1"]);
        world.add_template_version(
            TEMPLATE,
            TemplateSpec { flaw: self.flaw, ..TemplateSpec::image("ami-2") },
        );
        let group = |name, size| {
            Group::new(name, size)
                .template(TEMPLATE, 1)
                .zones(&ZONES[..self.zones])
                .label(POOL.0, POOL.1)
        };
        let has_room = self.has_autoscaler || !self.neighbours.is_empty() || rng.bool();
        let workers = group(WORKERS, self.nodes).tag("aws-node-termination-handler/managed", "");
        let add = |group, is_managed| match is_managed {
            true => drop(world.add_managed(Managed::of(group))),
            false => world.add_group(group),
        };
        let workers = Group {
            spread: self.spread.clone(),
            upgraded: self.route.is_none().then_some((self.upgraded, 2)),
            protected: rng.u8(0..10) == 0 && !self.has_autoscaler,
            ..if has_room {
                workers.bounds(1, self.nodes * 3 + 2)
            } else {
                workers.bounds(self.nodes, self.nodes)
            }
        };
        add(workers, self.has_managed_source());
        world.add_group(group(EMPTY, 0));
        if self.others > 0 {
            world.add_group(group(OTHERS, self.others));
        }
        let exhaust = |name: &str| {
            self.exhausted_zone.into_iter().for_each(|zone| world.exhaust_zone(name, ZONES[zone]))
        };
        let Some(route) = self.route else {
            exhaust(WORKERS);
            return self.add_apps(world, rng);
        };
        self.add_apps(world, rng);
        let fresh = group(FRESH, route.nodes).tag("aws-node-termination-handler/managed", "");
        add(fresh.template(TEMPLATE, 2).bounds(0, self.nodes * 3 + 6), route.to_managed);
        exhaust(&world.group(FRESH).name);
    }

    fn add_apps(&self, world: &World, rng: &mut Rng) {
        let budgeted = |app: App, replicas: u32, rng: &mut Rng| match rng.u8(0..4) {
            0 if replicas > 1 => app.max_unavailable(1),
            1 => app.budget(Pdb { max_unavailable: Some(Amount::Percent(25)), ..Pdb::default() }),
            _ => app,
        };
        let millis = NODE_MILLIS * self.percent_full / 100;
        world.add_app(App::daemon_set("agent"));
        let web = App::deployment("web", self.web_replicas()).select(POOL.0, POOL.1);
        if self.is_uniform {
            return world.add_app(budgeted(web.cpu(millis / 4), 4, rng));
        }
        // Their sizes add up to at most the share that is asked for, with the largest placed first.
        let nodes = u64::from(self.nodes);
        let each = |percent: u64, pods: u32| {
            (millis * nodes * percent / 100 / u64::from(pods)).min(millis / 3)
        };
        if self.disks > 0 {
            let db = App::stateful_set("db", self.disks).volume().cpu(each(20, self.disks));
            let db = if self.disks <= self.nodes && rng.bool() { db.one_per_node() } else { db };
            world.add_app(budgeted(db, self.disks, rng));
        }
        if self.one_per_node > 0 {
            let cache = App::deployment("cache", self.one_per_node)
                .cpu(each(10, self.one_per_node))
                .one_per_node();
            // A budget would be closed by the pod that waits.
            world.add_app(if self.one_per_node <= self.nodes {
                budgeted(cache, self.one_per_node, rng)
            } else {
                cache
            });
        }
        if self.spread_replicas > 0 {
            world.add_app(App::deployment("api", self.spread_replicas).spread_over(ZONE_LABEL));
        }
        world.add_app(budgeted(web.cpu(each(35, self.web_replicas())), 2, rng));
        world.add_app(App::deployment("worker", self.nodes).cpu(each(35, self.nodes)));
        let extras = [
            App::deployment("solo", 1),
            App::deployment("broken", 2).never_ready(),
            App::job("report", 2),
        ];
        extras.into_iter().filter(|_| rng.u8(0..3) == 0).for_each(|app| world.add_app(app));
    }

    pub fn properties(&self) -> Value {
        json!({
            "MaxSurge": self.surge.map(|surge| surge.to_string()).unwrap_or_default(),
            "BakeSeconds": "30",
            "JoinTimeoutSeconds": "200",
            "PodReadyTimeoutSeconds": "150",
            "DrainTimeoutSeconds": "500",
        })
    }
}
