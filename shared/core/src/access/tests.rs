use super::*;
use crate::{Code, Finding, fleet::AuthenticationMode as Mode, yaml};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};
use std::collections::BTreeMap;

const FOREIGN: &str = "\
# Made by eksctl.
- groups:
  - system:nodes
  - system:bootstrappers
  rolearn: arn:aws:iam::111122223333:role/nodes
  username: system:node:{{EC2PrivateDNSName}}
# Do not remove.
- RoleARN: arn:aws:iam::111122223333:role/Admin
  groups: [system:masters]
  team: platform
";

fn role(name: &str) -> String {
    format!("arn:aws:iam::111122223333:role/{name}")
}

fn roles(mappings: &[(&str, &str, &[&str])]) -> Value {
    let one = |(name, username, groups): &(&str, &str, &[&str])| json!({"arn": role(name), "username": username, "groups": groups});
    json!({"RoleMappings": mappings.iter().map(one).collect::<Vec<_>>()})
}

fn node_role(name: &str, kind: &str) -> Value {
    json!({"NodeRoles": [{"arn": role(name), "type": kind}]})
}

fn read(mut properties: Value) -> Result<Mappings, String> {
    properties["ClusterName"] = "shop".into();
    Mappings::read(&properties).map_err(|error| error.0)
}

/// A cluster that takes each plan's writes.
struct Cluster(Observed);

impl Cluster {
    fn new(mode: Mode, map_roles: &str) -> Self {
        let data = [("mapRoles".to_owned(), map_roles.to_owned())].into();
        let facts =
            Facts { admins: Some(Admins::default()), nodes: Some(vec![]), ..Facts::default() };
        let map = AuthMap { data, ..AuthMap::default() };
        Self(Observed { mode, map, facts: Some(facts), ..Observed::default() })
    }

    fn run(&mut self, stack: &str, properties: Value, undoing: bool) -> AccessPlan {
        let (owner, own_role) = (Owner::new(stack, "Map"), role("authmap"));
        let wanted = &read(properties).unwrap().wanted;
        let planned = plan(
            &Wish {
                owner: &owner,
                wanted,
                own_role: Some(&own_role),
                may_leave: if undoing { MayLeave::Anything } else { MayLeave::Nothing },
            },
            &self.0,
        );
        self.0.map = planned.map.clone().unwrap_or(self.0.map.clone());
        for EntryChange { before, after, .. } in &planned.entries {
            let key = Principal::key_of(&before.as_ref().or(after.as_ref()).unwrap().principal);
            self.0.entries.remove(&key);
            self.0.entries.extend(after.clone().map(|entry| (key, entry)));
        }
        planned
    }

    fn apply(&mut self, stack: &str, properties: Value) -> Vec<Code> {
        codes(&self.run(stack, properties, false).findings)
    }

    fn delete(&mut self, stack: &str) -> Vec<Code> {
        codes(&self.run(stack, json!({}), true).findings)
    }

    fn mapped(&self, name: &str) -> Option<String> {
        effective_grants(&self.0.map.data).unwrap().get(&role(name)).map(Grant::to_string)
    }

    fn entry(&self, name: &str) -> Option<String> {
        self.0.entries.get(&role(name)).map(|entry| format!("{} {}", entry.kind, entry.grant))
    }

    fn text(&mut self) -> &mut String {
        self.0.map.data.get_mut("mapRoles").unwrap()
    }

    fn facts(&mut self) -> &mut Facts {
        self.0.facts.as_mut().unwrap()
    }

    fn add_node(&mut self, role_name: Option<&str>, windows: bool) {
        let (instance, role) = (Some("i-1".to_owned()), role_name.map(role));
        let node = RunningNode { name: "ip-1".into(), instance, windows, role, fargate: false };
        self.facts().nodes = Some(vec![node]);
    }
}

fn codes(findings: &[Finding]) -> Vec<Code> {
    findings.iter().map(|finding| finding.code).collect()
}

const NONE: [Code; 0] = [];

#[test]
fn comments_and_layout_survive_to_the_byte() {
    for text in [
        FOREIGN.to_owned(),
        FOREIGN.replace('\n', "\r\n"),
        FOREIGN.replace('\n', "\n  ").replacen('#', "  #", 1) + "\n",
    ] {
        let mut cluster = Cluster::new(Mode::ConfigMap, &text);
        assert_eq!(cluster.apply("a", roles(&[("team/dev", "dev", &["dev"])])), NONE);
        assert!(cluster.text().starts_with(&text));
        assert_eq!(cluster.mapped("dev").unwrap(), "dev [dev]");
        cluster.delete("a");
        assert_eq!((cluster.text().clone(), cluster.0.map.owners), (text, None));
    }
}

#[test]
fn delete_gives_back_what_it_changed_and_keeps_later_edits() {
    let mut cluster = Cluster::new(Mode::ConfigMap, FOREIGN);
    cluster.apply("a", roles(&[("ADMIN", "boss", &["audit", "system:masters"])]));
    assert_eq!(cluster.mapped("admin").unwrap(), "boss [audit, system:masters]");
    *cluster.text() = cluster.text().replace("- audit", "- audit\n    - by-hand");
    cluster.delete("a");
    assert_eq!(cluster.mapped("admin").unwrap(), "(default name) [by-hand, system:masters]");
    assert!(cluster.text().contains("team: platform"));
}

#[test]
fn an_update_repairs_a_mapping_that_was_removed() {
    let mut cluster = Cluster::new(Mode::ConfigMap, FOREIGN);
    for _ in 0..2 {
        cluster.apply("a", roles(&[("dev", "dev", &["dev"])]));
        assert_eq!(cluster.mapped("dev").unwrap(), "dev [dev]");
        *cluster.text() = FOREIGN.to_owned();
    }
    cluster.delete("a");
    assert_eq!((cluster.mapped("dev"), cluster.0.map.owners), (None, None));
}

/// https://github.com/kubernetes-sigs/aws-iam-authenticator/issues/271
#[test]
fn a_role_that_is_listed_twice_gets_one_entry() {
    let mut cluster = Cluster::new(Mode::ConfigMap, "");
    cluster.apply("a", roles(&[("ops", "ops", &["system:masters"]), ("x/OPS", "", &["view"])]));
    assert_eq!(cluster.text().matches("rolearn").count(), 1);
    assert_eq!(cluster.mapped("ops").unwrap(), "ops [system:masters, view]");

    let error = read(roles(&[("ops", "a", &[]), ("ops", "b", &[])])).unwrap_err();
    assert!(error.starts_with("RoleMappings[1].arn is listed twice"), "{error}");
}

#[test]
fn a_shadowed_entry_gains_nothing_and_comes_back() {
    let twice = format!("{FOREIGN}- rolearn: {}\n  groups: [view]\n", role("admin"));
    let mut cluster = Cluster::new(Mode::ConfigMap, &twice);
    assert_eq!(cluster.apply("a", roles(&[("admin", "", &["dev"])])), [Code::DuplicateMapping]);
    assert_eq!(cluster.mapped("admin").unwrap(), "(default name) [dev, view]");
    assert!(!cluster.text().contains("system:masters"));
    cluster.delete("a");
    assert_eq!(yaml::parse::<Value>(cluster.text()), yaml::parse(&twice));
}

#[test]
fn the_last_admin_stays() {
    for mode in [Mode::ConfigMap, Mode::ApiAndConfigMap, Mode::Api] {
        // Neither an ARN that never matches nor our own role is an admin who remains.
        let useless = format!("- rolearn: {}\n  groups: [system:masters]\n", role("path/old"));
        let mut cluster = Cluster::new(mode, &useless);
        cluster.apply("own", roles(&[("authmap", "", &["system:masters"])]));
        cluster.apply("a", roles(&[("ops", "", &["system:masters"]), ("dev", "", &["dev"])]));
        let before = cluster.0.clone();
        assert_eq!(cluster.apply("a", roles(&[("ops", "", &["view"])]))[0], Code::LastAdmin);
        assert_eq!((&cluster.0.map, &cluster.0.entries), (&before.map, &before.entries));

        let replaced = roles(&[("sre", "", &["system:masters"]), ("dev", "", &["dev"])]);
        assert!(!cluster.run("a", replaced, false).is_refused());
        assert_eq!(cluster.delete("a")[0], Code::LastAdmin);
        let present = |name| cluster.mapped(name).or(cluster.entry(name)).is_some();
        assert_eq!(["ops", "dev", "sre"].map(present), [false, false, true], "{mode:?}");
        assert!(cluster.run("a", json!({}), true).writes_nothing());
    }
}

#[test]
fn an_admin_by_binding_counts_and_so_does_one_who_might_be() {
    let bound = Admins { groups: ["ops".to_owned()].into(), ..Admins::default() };
    for (admins, expected) in [(Some(bound), 1), (None, 1), (Some(Admins::default()), 0)] {
        let mut cluster = Cluster::new(Mode::Api, "");
        cluster.facts().admins = admins;
        cluster.apply("a", roles(&[("ops", "", &["ops"])]));
        assert_eq!(cluster.apply("a", json!({})), vec![Code::LastAdmin; expected]);
    }
}

#[test]
fn our_own_access_stays() {
    let mut cluster = Cluster::new(Mode::ConfigMap, FOREIGN);
    cluster.apply("a", roles(&[("authmap", "", &["system:masters"])]));
    assert_eq!(cluster.apply("a", roles(&[("authmap", "", &["view"])])), [Code::OwnAccess]);
    assert_eq!(cluster.apply("a", roles(&[("authmap", "", &["noderoll-authmap"])])), NONE);
}

#[test]
fn a_role_stays_while_nodes_use_it_or_might() {
    for (node_uses, expected) in [
        (Some("spot"), &[Code::RoleInUse][..]),
        (None, &[Code::RoleMaybeInUse]),
        (Some("nodes"), &[]),
    ] {
        let mut cluster = Cluster::new(Mode::ConfigMap, FOREIGN);
        cluster.apply("a", node_role("spot", "linux"));
        cluster.add_node(node_uses, false);
        assert_eq!(cluster.apply("a", json!({})), expected);
    }
    let mut cluster = Cluster::new(Mode::ConfigMap, FOREIGN);
    cluster.add_node(None, false);
    assert_eq!(cluster.apply("a", roles(&[("nodes", "renamed", &[])])), [Code::RoleInUse]);
}

/// https://github.com/terraform-aws-modules/terraform-aws-eks/issues/1456
#[test]
fn linux_and_windows_share_a_role_in_either_order() {
    let windows = NodeType::Windows.grant().to_string();
    for order in [["linux", "windows"], ["windows", "linux"]] {
        let mut cluster = Cluster::new(Mode::ConfigMap, FOREIGN);
        order.iter().for_each(|kind| drop(cluster.apply(kind, node_role("shared", kind))));
        assert_eq!(cluster.mapped("shared").unwrap(), windows);
        cluster.add_node(Some("shared"), true);
        assert_eq!(cluster.apply("windows", json!({})), [Code::RoleInUse]);
        cluster.add_node(Some("shared"), false);
        assert_eq!(cluster.delete("windows"), NONE);
        assert_eq!(cluster.mapped("shared").unwrap(), NodeType::Linux.grant().to_string());
    }
}

#[test]
fn two_stacks_cannot_give_one_role_two_names() {
    let mut cluster = Cluster::new(Mode::ApiAndConfigMap, FOREIGN);
    cluster.apply("a", roles(&[("dev", "one", &["a"])]));
    assert_eq!(cluster.apply("b", roles(&[("dev", "two", &["b"])])), [Code::UsernameConflict]);
    assert!(cluster.run("b", roles(&[("dev", "two", &["b"])]), true).writes_nothing());
}

#[test]
fn what_does_not_parse_is_named_and_never_written() {
    for (key, text, expected) in [
        ("mapUsers", "- userarn: a\n  groups: [b\n- userarn: c\n", "line "),
        ("mapRoles", "- rolearn: a\n\tusername: b\n", "tab at line 1"),
        (
            "mapRoles",
            "- rolearn: a\n- rolearn: b\n  groups: c\n",
            "groups must be a list of texts at line 2",
        ),
        ("mapRoles", "rolearn: a\n", "line 1"),
        ("mapAccounts", "- 1\n- {a: b}\n", "line 2"),
    ] {
        let mut cluster = Cluster::new(Mode::ConfigMap, FOREIGN);
        cluster.0.map.data.insert(key.into(), text.into());
        let planned = cluster.run("a", roles(&[("dev", "", &[])]), false);
        let message = &planned.findings[0].message;
        assert!(planned.is_refused() && planned.writes_nothing());
        assert!(message.starts_with(key) && message.contains(expected), "{message}");
    }
}

#[test]
fn format_1_is_read_and_a_newer_one_is_left_alone() {
    let mut cluster = Cluster::new(Mode::ConfigMap, FOREIGN);
    cluster.apply("a", roles(&[("admin", "boss", &["audit"])]));
    let stored = r#"{"format":1,"owners":{"edc063261ce7423b":{"by":{"75d1e29329":["boss",["audit"]]},"found":[null,["system:masters"]]}}}"#;
    assert_eq!(cluster.0.map.owners.as_deref(), Some(stored));

    cluster.0.map.owners = Some(r#"{"format":2,"owners":[]}"#.to_owned());
    let planned = cluster.run("a", json!({}), true);
    assert!(planned.writes_nothing() && planned.findings[0].message.contains("format 2"));
}

#[test]
fn a_change_of_mode_carries_every_owners_mappings_across() {
    let mut cluster = Cluster::new(Mode::ConfigMap, FOREIGN);
    let mine = roles(&[("ops", "ops:{{SessionName}}", &["system:masters", "a"])]);
    cluster.apply("a", mine.clone());
    cluster.apply("b", roles(&[("ops", "", &["b"])]));
    cluster.0.mode = Mode::ApiAndConfigMap;
    assert_eq!(cluster.apply("a", mine), NONE);
    let expected =
        "STANDARD ops:{{SessionName}} [a, b, AmazonEKSClusterAdminPolicy in the cluster]";
    assert_eq!(cluster.entry("ops").unwrap(), expected);
    cluster.delete("a");
    assert_eq!(cluster.entry("ops").unwrap(), "STANDARD ops:{{SessionName}} [b]");
    cluster.delete("b");
    assert_eq!((cluster.entry("ops"), cluster.mapped("ops")), (None, None));
}

#[test]
fn no_entry_is_made_that_would_hide_someone_elses_mapping() {
    let mut cluster = Cluster::new(Mode::ApiAndConfigMap, FOREIGN);
    assert_eq!(cluster.apply("a", roles(&[("admin", "", &["dev"])])), [Code::EntryWouldOverride]);
    assert_eq!(cluster.entry("admin"), None);
    assert_eq!(cluster.mapped("admin").unwrap(), "(default name) [dev, system:masters]");
}

#[test]
fn what_a_mode_cannot_express_is_said() {
    let policy = json!({"RoleMappings": [
        {"arn": role("dev"), "policies": [{"name": "AmazonEKSViewPolicy", "namespaces": "*"}]}
    ]});
    let accounts = json!({"Accounts": ["012345678901"]});
    for (mode, properties, code, refused) in [
        (Mode::ConfigMap, policy, Code::PolicyNeedsEntries, true),
        (Mode::ApiAndConfigMap, accounts.clone(), Code::NoEntryForm, false),
        (Mode::Api, accounts, Code::NoEntryForm, true),
        (Mode::Api, roles(&[("dev", "system:dev", &[])]), Code::NoEntryForm, true),
        (Mode::Api, roles(&[("dev", "{{AccountID}}", &[])]), Code::NoEntryForm, true),
        (Mode::Api, roles(&[("dev", "", &["system:monitoring"])]), Code::NoEntryForm, true),
    ] {
        let planned = Cluster::new(mode, "").run("a", properties, false);
        assert_eq!((codes(&planned.findings), planned.is_refused()), (vec![code], refused));
    }
    let mut cluster = Cluster::new(Mode::Api, "");
    cluster.apply("a", node_role("shared", "linux"));
    assert_eq!(cluster.apply("b", node_role("shared", "windows")), [Code::EntryType]);
}

#[test]
fn bad_properties_name_their_fix() {
    let arn = |arn: &str| json!({"RoleMappings": [{"arn": arn}]});
    for (properties, expected) in [
        (arn("arn:aws:iam::111122223333:user/ann"), "move it to UserMappings"),
        (arn("arn:aws:sts::111122223333:assumed-role/a/b"), "not a session's"),
        (arn("arn:aws:iam::111122223333:instance-profile/a"), "instance profile's role"),
        (arn("admin"), "use an IAM ARN"),
        (json!({"Accounts": [12345678901_u64]}), "leading zero"),
        (json!({"RoleMappings": [{"rolearn": "a"}]}), "Did you mean arn?"),
        (
            json!({"RoleMappings": [{"arn": role("a"), "policies": [{"name": "P", "namespaces": ""}]}]}),
            "namespaces is required",
        ),
    ] {
        let error = read(properties).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn the_most_mappings_fit_and_one_more_is_refused() {
    let many = |count| {
        let one = |n| json!({"arn": role(&format!("team-{n}")), "username": format!("team-{n}:{{{{SessionName}}}}"), "groups": ["developers", format!("team-{n}")]});
        json!({"RoleMappings": (0..count).map(one).collect::<Vec<_>>()})
    };
    let mut cluster = Cluster::new(Mode::ConfigMap, FOREIGN);
    assert_eq!(cluster.apply("a", many(MOST_MAPPINGS)), NONE);
    assert_eq!(effective_grants(&cluster.0.map.data).unwrap().len(), MOST_MAPPINGS + 2);
    assert!(read(many(MOST_MAPPINGS + 1)).unwrap_err().contains("the limit is 2000"));
}

fn awkward_text() -> impl Strategy<Value = String> {
    let known =
        ["{{SessionName}}", "a: b", "no", "012", "1e3", "~", "x\n- rolearn: y", "a #b", "dev"];
    prop_oneof![
        prop::sample::select(known.to_vec()).prop_map(str::to_owned),
        "[a-c:{}'\"\\\\#,\n\r\t \u{85}\u{2028}\u{feff}é-]{1,8}",
        ".{1,4}",
    ]
}

/// A number that picks a principal, a username and groups.
type Drawn = (u8, Option<String>, Vec<String>);

fn drawn() -> impl Strategy<Value = Vec<Drawn>> {
    let groups = prop::collection::vec(awkward_text(), 0..3);
    prop::collection::vec((0..6_u8, prop::option::of(awkward_text()), groups), 0..6)
}

fn arn(n: u8) -> String {
    format!("arn:aws:iam::111122223333:{}/P{n}", if n < 4 { "role" } else { "user" })
}

/// Entries may repeat, and carry a field that we do not know. Text is written with escapes only.
fn foreign_data(entries: &[Drawn], as_json: bool) -> BTreeMap<String, String> {
    let quote = |text: &String| {
        let escaped: String = text.chars().map(|c| format!("\\U{:08x}", u32::from(c))).collect();
        format!("\"{escaped}\"")
    };
    let list = |field: &str, users: bool| {
        let items = entries.iter().filter(|(n, ..)| (*n >= 4) == users).map(|(n, name, groups)| {
            let name = name.as_ref().map_or("null".to_owned(), quote);
            let groups = groups.iter().map(quote).collect::<Vec<_>>().join(", ");
            format!(
                "{{{field}: '{}', username: {name}, groups: [{groups}], note: [{name}]}}",
                arn(*n)
            )
        });
        match as_json {
            true => format!("[{}]", items.collect::<Vec<_>>().join(", ")),
            false => items.map(|item| format!("- {item}\n")).collect(),
        }
    };
    let data = [
        ("mapRoles", list("roleARN", false)),
        ("mapUsers", list("userarn", true)),
        ("other", "[".into()),
    ];
    data.into_iter().map(|(key, text)| (key.to_owned(), text)).collect()
}

fn properties_of(mappings: &[Drawn]) -> Value {
    let once: BTreeMap<_, _> =
        mappings.iter().map(|(n, name, groups)| (*n, (name, groups))).collect();
    let list = |users: bool| {
        let ours = once.iter().filter(|(n, _)| (**n >= 4) == users);
        ours.map(|(n, (name, groups))| json!({"arn": arn(*n), "username": name, "groups": groups}))
            .collect::<Vec<_>>()
    };
    json!({"RoleMappings": list(false), "UserMappings": list(true)})
}

/// The unknown field of every entry, in no order.
fn notes(data: &BTreeMap<String, String>) -> Vec<String> {
    let lists = ["mapRoles", "mapUsers"].iter().filter_map(|key| data.get(*key));
    let items =
        lists.flat_map(|text| yaml::parse::<Option<Vec<Value>>>(text).unwrap().unwrap_or_default());
    let mut notes: Vec<String> = items.map(|item| item["note"].to_string()).collect();
    notes.sort();
    notes
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300,
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn applying_twice_changes_nothing_and_deleting_gives_back_the_meaning(
        foreign in drawn(),
        steps in prop::collection::vec((prop::sample::select(vec!["a", "b"]), drawn()), 1..4),
        as_json: bool,
        with_entries: bool,
    ) {
        let mut cluster = Cluster::new(if with_entries { Mode::ApiAndConfigMap } else { Mode::ConfigMap }, "");
        let original = foreign_data(&foreign, as_json);
        cluster.0.map.data = original.clone();
        for (stack, mappings) in steps {
            let properties = properties_of(&mappings);
            let first = cluster.run(stack, properties.clone(), false);
            prop_assert!(cluster.run(stack, properties.clone(), false).writes_nothing());
            if first.is_refused() {
                prop_assert_eq!(first.findings[0].code, Code::UsernameConflict);
                continue;
            }
            let grants = effective_grants(&cluster.0.map.data).unwrap();
            for (key, mapping) in read(properties).unwrap().wanted {
                prop_assert!(grants[&key].includes(&mapping.grant));
            }
        }
        cluster.delete("a");
        cluster.delete("b");
        let data = &cluster.0.map.data;
        prop_assert_eq!(effective_grants(data), effective_grants(&original));
        prop_assert_eq!((notes(data), &data["other"]), (notes(&original), &original["other"]));
        prop_assert_eq!((cluster.0.map.owners, cluster.0.entries.len()), (None, 0));
    }
}

#[test]
fn a_mapping_that_eks_would_refuse_as_an_entry_is_found_before_any_write() {
    for (name, username) in [
        ("dev", "{{SessionName}}"),
        ("dev", "dev-{{SessionNameRaw}}:x"),
        ("AWSServiceRoleForAmazonEMRContainers", "emr"),
        ("aws-service-role/batch.amazonaws.com/Batch", "batch"),
    ] {
        let plan =
            Cluster::new(Mode::Api, "").run("a", roles(&[(name, username, &["dev"])]), false);
        assert!(
            plan.findings.iter().any(|it| it.code == Code::NoEntryForm && it.blocks()),
            "{name}"
        );
        assert!(plan.writes_nothing());
    }
    let mut cluster = Cluster::new(Mode::Api, "");
    assert_eq!(cluster.apply("a", roles(&[("dev", "dev:{{SessionName}}", &["dev"])])), NONE);
}

#[test]
fn a_hybrid_nodes_mapping_is_not_taken_for_fargates() {
    let (mut cluster, name) = (Cluster::new(Mode::Api, ""), "system:node:{{SessionName}}");
    let groups = ["system:bootstrappers", "system:nodes", "system:node-proxier"];
    cluster.apply("a", roles(&[("hybrid", name, &groups[..2]), ("fargate", name, &groups)]));
    assert!(cluster.entry("hybrid").unwrap().starts_with("HYBRID_LINUX"));
    assert!(cluster.entry("fargate").unwrap().starts_with("FARGATE_LINUX"));
}

#[test]
fn an_empty_quoted_string_is_an_empty_list() {
    for empty in ["''", "\"\"", "``"] {
        let mut cluster = Cluster::new(Mode::ConfigMap, FOREIGN);
        cluster.0.map.data.insert("mapUsers".to_owned(), empty.to_owned());
        assert_eq!(cluster.apply("a", roles(&[("dev", "dev", &["dev"])])), NONE, "{empty}");
    }
}
