//! What goes wrong in a run, and how a seed chooses it.

use super::{Scenario, seconds};
use fastrand::Rng;
use noderoll_sim::world::{Side, Trouble};
use std::time::Duration;

/// AWS publishes no bound. This is the one that noderoll claims to bear.
const LONGEST_READ_LAG: Duration = seconds(15);
/// The longest freeze that noderoll claims to bear in a worker that wakes again.
const LONGEST_FREEZE: Duration = seconds(240);
const LONGEST_SKEW_MILLIS: i64 = 5000;
const SEEDS_FOR_EACH_HOST: u64 = 1_000_000;
/// The third quarter of each host's seeds are moves, and the last are upgrades of the cluster.
pub const FIRST_MOVE_SEED: u64 = SEEDS_FOR_EACH_HOST / 2;
pub const FIRST_UPGRADE_SEED: u64 = SEEDS_FOR_EACH_HOST / 4 * 3;
const MOST_MISHAPS: usize = 8;

const SERVICES: [&str; 16] = [
    "*",
    "*",
    "*",
    "*",
    "dynamodb:*",
    "autoscaling:*",
    "eks:*",
    "events:*",
    "ec2:*",
    "elasticloadbalancing:*",
    "cloudformation:*",
    "signed-url:*",
    "* nodes",
    "* pods",
    "* leases",
    "patch *",
];
const WRITES: [&str; 11] = [
    "autoscaling:SetInstanceProtection",
    "dynamodb:PutItem",
    "dynamodb:DeleteItem",
    "autoscaling:Update*",
    "autoscaling:Terminate*",
    "autoscaling:*Processes",
    "eks:Update*",
    "events:*Rule",
    "signed-url:*",
    "patch *",
    "create pods/eviction",
];

#[derive(Debug, Clone)]
pub enum Mishap {
    Crash(Cue),
    Stall(Cue, Duration),
    /// A laptop is closed: every process of the command stands still for this long.
    Sleep(Duration),
    Trouble(Trouble),
    /// Lambda delivers the request with this number again, or SQS the node's event.
    RepeatEvent(usize),
    /// Two more invocations of `status` at the same moment, and the same command in a second terminal.
    ExtraWorkers,
    BreakWatches,
    /// In milliseconds. Invocations take them in turn.
    SkewClocks(Vec<i64>),
    /// Without a stack, `noderoll abort`.
    CancelUpdate,
    /// Wherever the command takes part, `noderoll abort`.
    DeleteStack,
}

/// Whom a crash or a stall hits, and when.
#[derive(Debug, Clone, Copy)]
pub enum Cue {
    /// Every invocation that is running.
    Now,
    /// Whoever makes this write, counting from 1.
    Write(u64, Side),
    /// Whoever next makes such a call.
    Call(&'static str, Side),
}

/// Who is asked to roll the group.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hosts {
    Stack,
    /// `noderoll run`.
    Terminal,
    /// The two at about the same time, for the same version.
    Both,
}

impl Hosts {
    pub const ALL: [Self; 3] = [Self::Stack, Self::Terminal, Self::Both];

    /// Each has a million seeds, and `Both` has all those beyond as well.
    pub fn first_seed(self) -> u64 {
        self as u64 * SEEDS_FOR_EACH_HOST + 1
    }

    pub fn can_play(self, scenario: Scenario) -> bool {
        use Scenario::*;
        match self {
            Self::Stack => true,
            Self::Terminal => !matches!(scenario, ChainedWait | LateAnswer | NodeEvent),
            // After a managed failure the second finds the target reached, or rightly asks EKS again.
            Self::Both => !matches!(
                scenario,
                ChainedWait
                    | LateAnswer
                    | NodeEvent
                    | ManagedFailure
                    | ManagedBreaksPods
                    | SeveralGroups
                    | UpgradeFailedHop
                    | UpgradeBadPool
            ),
        }
    }

    /// The calls to the table that this host's mishaps aim at.
    fn aim(self, pattern: &'static str) -> &'static str {
        match pattern {
            _ if self == Self::Stack => pattern,
            "dynamodb:*" => "* configmaps",
            "dynamodb:PutItem" => "update configmaps",
            "dynamodb:DeleteItem" => "delete configmaps",
            _ => pattern,
        }
    }
}

/// All that decides a run.
#[derive(Debug, Clone)]
pub struct Case {
    pub scenario: Scenario,
    pub hosts: Hosts,
    pub seed: u64,
    /// Each with its time from the start of the deployment.
    pub mishaps: Vec<(Duration, Mishap)>,
}

impl Case {
    pub fn undisturbed(scenario: Scenario) -> Self {
        Self { scenario, hosts: Hosts::Stack, seed: 0, mishaps: Vec::new() }
    }

    /// Every odd seed of a roll or a move draws its cluster too. `usual` says how long a scenario
    /// takes when nothing goes wrong.
    pub fn seeded(seed: u64, usual: impl Fn(Scenario) -> Duration) -> Self {
        let hosts =
            Hosts::ALL.into_iter().rfind(|it| seed >= it.first_seed()).unwrap_or(Hosts::Stack);
        let has_turn = |it: &Scenario| hosts.can_play(*it) && *it != Scenario::ChainedWait;
        let fixed = Vec::from_iter(Scenario::ALL.into_iter().filter(has_turn));
        let scenario = match fixed[(seed / 2 % fixed.len() as u64) as usize] {
            _ if seed % SEEDS_FOR_EACH_HOST > FIRST_UPGRADE_SEED => {
                let upgrades = Vec::from_iter(Scenario::UPGRADES.into_iter().filter(has_turn));
                upgrades[seed as usize % upgrades.len()]
            }
            _ if seed % SEEDS_FOR_EACH_HOST > FIRST_MOVE_SEED => match seed % 4 {
                0 => Scenario::MOVES[(seed / 4) as usize % Scenario::MOVES.len()],
                _ => Scenario::DrawnMove(seed),
            },
            // The two ways to wait without a WaitCondition share a turn.
            Scenario::LateAnswer if seed.is_multiple_of(4) => Scenario::ChainedWait,
            scenario if seed.is_multiple_of(2) => scenario,
            _ => Scenario::Drawn(seed),
        };
        let rng = &mut Rng::with_seed(seed);
        let mut span = usual(scenario).as_millis() as u64 + 5000;
        let moment = |rng: &mut Rng, span: u64| {
            // Much happens in the first second, and in the last few.
            let millis = match rng.u8(0..10) {
                0 => 0..1500,
                1 => span.saturating_sub(10_000)..span,
                _ => 0..span,
            };
            Duration::from_millis(rng.u64(millis))
        };
        let mut mishaps: Vec<_> = weather(rng).map(|mishap| (Duration::ZERO, mishap)).collect();
        let most = if scenario.plot().is_some() { MOST_MISHAPS / 2 } else { MOST_MISHAPS };
        for _ in 0..rng.usize(1..=most) {
            let (at, mishap) = (moment(rng, span), random_mishap(rng, hosts));
            if matches!(mishap, Mishap::Crash(_) | Mishap::Stall(..)) {
                span += 30_000;
                // A successor that starts early is still at work when a stalled worker wakes.
                if rng.bool() {
                    mishaps.push((at + seconds(rng.u64(25..50)), Mishap::ExtraWorkers));
                }
            }
            mishaps.push((at, mishap));
        }
        match rng.u8(0..8) {
            _ if scenario == Scenario::NodeEvent => {}
            0 | 1 => mishaps.push((moment(rng, span), Mishap::CancelUpdate)),
            2 => mishaps.push((moment(rng, span), Mishap::DeleteStack)),
            _ => {}
        }
        if hosts != Hosts::Stack && rng.u8(0..6) == 0 {
            mishaps.push((moment(rng, span), Mishap::Sleep(seconds(rng.u64(300..7200)))));
        }
        mishaps.sort_by_key(|(at, _)| *at);
        Self { scenario, hosts, seed, mishaps }
    }
}

fn random_mishap(rng: &mut Rng, hosts: Hosts) -> Mishap {
    let service = hosts.aim(SERVICES[rng.usize(..SERVICES.len())]);
    let lasting = |rng: &mut Rng, trouble: Trouble, longest| {
        Mishap::Trouble(trouble.lasting(seconds(rng.u64(1..=longest))))
    };
    let chance = f64::from(rng.u8(1..=6)) / 10.0;
    let up_to = |rng: &mut Rng, most: Duration| seconds(rng.u64(1..=most.as_secs()));
    match rng.u8(0..20) {
        0..4 => Mishap::Crash(random_cue(rng, hosts)),
        4..7 => {
            let longest = if rng.u8(0..4) == 0 { LONGEST_FREEZE } else { seconds(120) };
            Mishap::Stall(random_cue(rng, hosts), seconds(30) + up_to(rng, longest - seconds(30)))
        }
        7 | 8 => lasting(rng, Trouble::throttle(service).chance(chance), 120),
        9 => lasting(rng, Trouble::outage(service), 60),
        10 | 11 => lasting(rng, Trouble::lose_reply(service).chance(chance), 120),
        12..15 => {
            let stale = Trouble::stale(service, up_to(rng, LONGEST_READ_LAG));
            lasting(rng, stale.chance(chance + 0.4), 240)
        }
        15 => {
            let slow = Trouble::slow(service, up_to(rng, seconds(4)));
            lasting(rng, slow.chance(chance), 120)
        }
        16 => Mishap::RepeatEvent(rng.usize(0..3)),
        17 => Mishap::ExtraWorkers,
        18 => Mishap::BreakWatches,
        _ => Mishap::RepeatEvent(1),
    }
}

/// What lasts through the first minutes.
fn weather(rng: &mut Rng) -> impl Iterator<Item = Mishap> + use<> {
    let lag = seconds(rng.u64(1..=LONGEST_READ_LAG.as_secs()));
    let skews = (0..3).map(|_| rng.i64(-LONGEST_SKEW_MILLIS..=LONGEST_SKEW_MILLIS)).collect();
    let troubles = [
        Trouble::stale("*", lag).chance(0.7),
        Trouble::throttle("*").chance(0.1),
        Trouble::lose_reply("*").chance(0.2),
    ];
    let troubles = troubles.map(|trouble| Mishap::Trouble(trouble.lasting(seconds(300))));
    let all = troubles.into_iter().chain([Mishap::SkewClocks(skews)]);
    all.filter(|_| rng.u8(0..3) == 0).collect::<Vec<_>>().into_iter()
}

fn random_cue(rng: &mut Rng, hosts: Hosts) -> Cue {
    let side = if rng.bool() { Side::Before } else { Side::After };
    match rng.u8(0..4) {
        0 => Cue::Now,
        1 => Cue::Write(rng.u64(1..=10), side),
        _ => Cue::Call(hosts.aim(WRITES[rng.usize(..WRITES.len())]), side),
    }
}
