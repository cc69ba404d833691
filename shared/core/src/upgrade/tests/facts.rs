use crate::{
    Minor, Severity,
    upgrade::{
        ClusterFacts, Software, Topic, check_controllers, check_releases, check_removed_apis,
    },
};
use base64::{Engine, engine::general_purpose::STANDARD};
use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};
use std::io::Write;

const OLD: &str = "flowcontrol.apiserver.k8s.io/v1beta3";

fn facts(objects: &[Value]) -> serde_json::Result<ClusterFacts> {
    let mut facts = ClusterFacts::default();
    for object in objects {
        let [api_version, kind] = ["apiVersion", "kind"].map(|it| object[it].as_str().unwrap());
        facts.take_in(api_version, kind, object.to_string().as_bytes())?;
    }
    Ok(facts)
}

fn release(status: &str, manifest: &str) -> Value {
    let mut zipped = GzEncoder::new(Vec::new(), Compression::fast());
    zipped.write_all(json!({"name": status, "manifest": manifest}).to_string().as_bytes()).unwrap();
    let release = STANDARD.encode(STANDARD.encode(zipped.finish().unwrap()));
    let metadata =
        json!({"namespace": "shop", "name": "r", "labels": {"owner": "helm", "status": status}});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"release": release}})
}

#[test]
fn each_kind_of_evidence_is_found_and_only_what_is_sure_blocks() {
    let schema = |metadata| json!({"apiVersion": "flowcontrol.apiserver.k8s.io/v1", "kind": "FlowSchema", "metadata": metadata});
    let written = |name, manager, operation| {
        schema(
            json!({"name": name, "managedFields": [{"manager": manager, "operation": operation, "apiVersion": OLD}]}),
        )
    };
    let applied = json!({"kubectl.kubernetes.io/last-applied-configuration": json!({"apiVersion": OLD}).to_string()});
    let manifest = format!(
        "---\r\nkind: Service\r\n---\r\n# Source: a.yaml\r\napiVersion: \"{OLD}\"\r\nkind: FlowSchema\r\n"
    );
    let mut found = facts(&[
        schema(json!({"name": "by-kubectl", "annotations": applied, "managedFields": null})),
        written("by-argo", "argocd", "Apply"),
        written("by-operator", "operator", "Update"),
        written("built-in", "api-priority-and-fairness-config-producer-v1", "Update"),
        schema(json!({"name": "eks-exempt", "annotations": applied, "managedFields": [{"manager": "eks-internal"}]})),
        release("deployed", &manifest),
        release("superseded", &manifest),
    ])
    .unwrap();
    found.take_in_metrics(
        "# HELP apiserver_requested_deprecated_apis\n\
         apiserver_requested_deprecated_apis{group=\"\",removed_release=\"\",resource=\"endpoints\",version=\"v1\"} 1\n\
         apiserver_requested_deprecated_apis{group=\"a.io\",removed_release=\"1.32\",resource=\"bs\",subresource=\"\",version=\"v1beta1\"} 1\n",
    );
    assert_eq!(check_removed_apis(&found.api_uses, &[Minor(33), Minor(34)]), []);
    let findings = check_removed_apis(&found.api_uses, &[Minor(32)]);
    assert_eq!(
        Vec::from_iter(findings.iter().map(|it| (it.severity, it.objects.join(" ")))),
        [
            (Severity::Warning, "Resource/bs".to_owned()),
            (Severity::Blocker, "FlowSchema/by-argo FlowSchema/by-kubectl".to_owned()),
            (Severity::Blocker, "HelmRelease/shop/deployed".to_owned()),
            (Severity::Warning, "FlowSchema/by-operator".to_owned()),
        ]
    );
}

#[test]
fn a_damaged_release_is_named_and_not_quoted() {
    let mut secret = release("deployed", "");
    secret["data"]["release"] = json!("hunter2");
    let sound = release("deployed", &format!("apiVersion: {OLD}\nkind: FlowSchema\n"));
    let found = facts(&[secret, sound]).unwrap().about(Topic::HelmReleases);
    assert_eq!(
        (&*check_releases(&found).unwrap().message, found.api_uses.len()),
        ("These hold no readable Helm release, so its APIs were not checked: Secret/shop/r.", 1)
    );
}

#[test]
fn controllers_are_known_by_their_images_and_checked_at_each_version() {
    let deployment = |name: &str, image: &str| {
        let spec =
            json!({"template": {"spec": {"containers": [{"image": "busybox"}, {"image": image}]}}});
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": "ops", "name": name}, "spec": spec})
    };
    let found = facts(&[
        deployment("nodes", "mirror.example:5000/karpenter/controller:1.5.2@sha256:12ab"),
        deployment("scaler", "mirror.example/autoscaling/cluster-autoscaler:v1.32.1"),
        deployment("dns", "mirror.example:5000/coredns@sha256:12ab"),
        deployment("web", "nginx:1.2"),
    ])
    .unwrap();
    assert_eq!((found.components.len(), found.components[0].software), (3, Software::Karpenter));
    let findings = check_controllers(&found.components, true, &[32, 33, 34].map(Minor));
    assert_eq!(
        Vec::from_iter(findings.iter().map(|it| (
            it.severity,
            &*it.objects[0],
            it.version.as_deref().unwrap()
        ))),
        [
            (Severity::Blocker, "Deployment/ops/nodes", "1.34"),
            (Severity::Warning, "Deployment/ops/scaler", "1.33"),
            (Severity::Warning, "Deployment/ops/dns", "1.32"),
        ]
    );
}
