//! Seeded mutations of valid input, fed to each parser that we wrote. None may panic.
//!
//! `FUZZ_CASES` sets how many each parser gets.

use jiff::Timestamp;
use noderoll_core::{
    Secret,
    access::{AuthMap, Mappings, MayLeave, Observed, Owner, Wish, plan},
    kube::{Decoder, Kind},
    nodeevents::read_message,
    registry::TypeMark,
    stack::NodeUpdate,
    yaml,
};
use noderoll_files::Snapshot;
use noderoll_harness::process::repository;
use noderoll_kubernetes::connect::StoredKubeconfig;
use noderoll_quick::events;
use serde_json::{Value, json};
use std::{
    fs,
    panic::{AssertUnwindSafe, catch_unwind},
};

const PIECES: [&str; 30] = [
    "\"",
    "'",
    ":",
    ",",
    "{",
    "}",
    "[",
    "]",
    "\n",
    "\r\n",
    "\t",
    "- ",
    "---\n",
    "&a ",
    "*a",
    "!x ",
    "null",
    "%",
    "/",
    "\\",
    "-1",
    "0",
    "4294967295",
    "99999999999999999999",
    "1e999",
    "é",
    "🙂",
    "\u{feff}",
    "\0",
    "9999-12-31T23:59:59Z",
];

fn mutate(seed: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let mut bytes = seed.to_vec();
    for _ in 0..random.usize(1..4) {
        let from = random.usize(..=bytes.len());
        let span = from..bytes.len().min(from + random.usize(..24));
        // Replacing one whole word keeps the syntax, and so reaches the code behind it.
        let in_word = |byte: &&u8| byte.is_ascii_alphanumeric() || b"-.".contains(byte);
        let word = from - bytes[..from].iter().rev().take_while(in_word).count()
            ..from + bytes[from..].iter().take_while(in_word).count();
        let piece = PIECES[random.usize(..PIECES.len())].as_bytes().to_vec();
        let (place, new) = match random.u8(..8) {
            0 => (span, Vec::new()),
            1 => (from..from, bytes[span].to_vec()),
            2 => (from..from, vec![random.u8(..)]),
            3 => (from..from, piece),
            _ => (word, piece),
        };
        bytes.splice(place, new);
    }
    bytes
}

/// `accepts` says whether the input was taken, which must happen for some mutations and not all.
fn fuzz(seeds: &[String], accepts: impl Fn(&[u8]) -> bool) {
    let cases: u64 = std::env::var("FUZZ_CASES").map_or(1000, |cases| cases.parse().unwrap());
    assert!(seeds.iter().all(|seed| accepts(seed.as_bytes())), "a seed is not valid");
    let mut accepted = 0;
    for case in 0..cases {
        let random = &mut fastrand::Rng::with_seed(case);
        let input = mutate(seeds[random.usize(..seeds.len())].as_bytes(), random);
        let outcome = catch_unwind(AssertUnwindSafe(|| accepts(&input)));
        accepted += u64::from(
            outcome.unwrap_or_else(|_| panic!("case {case}: {}", String::from_utf8_lossy(&input))),
        );
    }
    assert!(0 < accepted && accepted < cases, "{accepted} of {cases} were accepted");
}

fn on_text(accepts: impl Fn(&str) -> bool) -> impl Fn(&[u8]) -> bool {
    move |bytes| accepts(&String::from_utf8_lossy(bytes))
}

fn example(path: &str) -> String {
    fs::read_to_string(repository().join("examples/snapshots").join(path)).unwrap()
}

fn mappings() -> Value {
    json!({
        "ClusterName": "shop",
        "RoleMappings": [{"arn": "arn:aws:iam::111122223333:role/team/admin", "username": "a:{{SessionName}}", "groups": ["view"]}],
        "NodeRoles": [{"arn": "arn:aws:iam::111122223333:role/node", "type": "windows"}],
        "Accounts": ["111122223333"],
    })
}

#[test]
fn custom_resource_properties() {
    let rollout = json!({
        "ClusterName": "shop", "NodeGroups": "a,b", "GroupTag": "k=v", "LaunchTemplateVersion": "$Latest",
        "KubernetesVersion": "1.34", "ReleaseVersion": "1.34.2-20261120", "MaxUnavailable": "25%", "MaxSurge": "3",
        "WaitSeconds": "900", "BakeSeconds": "60", "DrainTimeoutSeconds": "60", "Waive": "bare-pod",
    });
    let as_json = |bytes: &[u8]| serde_json::from_slice::<Value>(bytes).unwrap_or_default();
    fuzz(&[rollout.to_string()], |bytes| NodeUpdate::read(&as_json(bytes)).is_ok());
    fuzz(&[mappings().to_string()], |bytes| Mappings::read(&as_json(bytes)).is_ok());
    let id =
        "noderoll-type/1/RESOURCE/A::B::C/0123456789abcdef/version/00000002/00000001".to_owned();
    fuzz(&[id], on_text(|text| TypeMark::read(text).is_ok()));
}

#[test]
fn aws_auth_and_its_ownership_marks() {
    let roles = "- rolearn: arn:aws:iam::111122223333:role/admin # boss\n  username: boss\n  groups:\n  - system:masters\n\
                 - {rolearn: 'arn:aws:iam::111122223333:role/node', groups: [system:nodes]}\n";
    let (wanted, owner) =
        (Mappings::read(&mappings()).unwrap().wanted, Owner::new("stack", "resource"));
    let planned = |map: AuthMap| {
        let wish =
            Wish { owner: &owner, wanted: &wanted, own_role: None, may_leave: MayLeave::Nothing };
        plan(&wish, &Observed { map, ..Observed::default() }).map
    };
    let with_roles = |text: &str| AuthMap {
        data: [("mapRoles".into(), text.into())].into(),
        ..AuthMap::default()
    };
    let other = "- rolearn: arn:aws:iam::111122223333:role/other\n  username: other\n  \
                 groups: [edit] # ours\n";
    fuzz(&[other.into()], on_text(|text| planned(with_roles(text)).is_some()));
    fuzz(
        &[roles.into()],
        on_text(|text| noderoll_core::access::effective_grants(&with_roles(text).data).is_ok()),
    );
    let owners = planned(AuthMap::default()).unwrap().owners.unwrap();
    fuzz(
        &[owners],
        on_text(|text| {
            planned(AuthMap { owners: Some(text.into()), ..AuthMap::default() }).is_some()
        }),
    );
}

#[test]
fn queue_messages() {
    let (instance, at) = ("i-0123456789abcdef0", Timestamp::from_second(1_796_115_600).unwrap());
    let seeds = [
        events::spot(instance, at),
        events::state_change(instance, "stopping", at),
        events::scheduled(&[instance], at),
        events::test_notification(),
    ];
    fuzz(&seeds, on_text(|text| read_message(text).is_ok()));
}

#[test]
fn kubeconfigs_and_yaml() {
    let kubeconfig = "current-context: c\ncontexts: [{name: c, context: {cluster: k, user: u}}]\n\
        clusters: [{name: k, cluster: {server: 'https://127.0.0.1:9'}}]\nusers:\n- name: u\n  user:\n    exec:\n      \
        command: aws\n      args: [eks, get-token, --cluster-name=shop, --region, eu-west-1]\n";
    fuzz(&[kubeconfig.into()], on_text(|text| StoredKubeconfig::read(&Secret::new(text)).is_ok()));
    fuzz(&[kubeconfig.into()], on_text(|text| yaml::parse::<Value>(text).is_ok()));
}

#[test]
fn kubernetes_objects() {
    let list: Value = yaml::parse(&example("managed/kubernetes.yaml")).unwrap();
    let seeds: Vec<String> =
        list["items"].as_array().unwrap().iter().map(Value::to_string).collect();
    fuzz(&seeds, |bytes| {
        Kind::ALL.into_iter().filter(|kind| Decoder::new().object(*kind, bytes).is_ok()).count() > 0
    });
}

#[test]
fn snapshot_files() {
    let names = [
        "kubernetes.yaml",
        "nodegroup.json",
        "groups.json",
        "templates.json",
        "subnets.json",
        "cluster.json",
    ];
    let folder = tempfile::tempdir().unwrap();
    fuzz(&names.map(|name| example(&format!("managed/{name}"))), |bytes| {
        fs::write(folder.path().join("file.yaml"), bytes).unwrap();
        Snapshot::load(folder.path()).is_ok()
    });
}
