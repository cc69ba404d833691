use crate::{
    Minor,
    fleet::AddonVersion,
    upgrade::{AddonChoice, AddonOffer, Goal, Leg, Path},
};

/// `offered` has the versions for 1.31 and each minor after it, with the default first.
fn offer(name: &str, version: &str, offered: &[&str]) -> AddonOffer {
    let versions = |text: &str| {
        let one =
            |(at, it): (usize, &str)| AddonVersion { version: it.to_owned(), is_default: at == 0 };
        Vec::from_iter(text.split_whitespace().enumerate().map(one))
    };
    let offered = (31..).map(Minor).zip(offered.iter().map(|it| versions(it))).collect();
    AddonOffer {
        name: name.to_owned(),
        version: version.to_owned(),
        offered,
        ..AddonOffer::default()
    }
}

/// The legs and then the findings, with each hop in brackets.
fn course(from: u32, to: u32, offer: AddonOffer) -> String {
    let path =
        Path::new(Minor(from), Goal { version: Minor(to), is_downgrade: to < from }, &[], &[offer]);
    let legs = path.legs.iter().map(|leg| match leg {
        Leg::Hop { to, .. } => format!("[{to}]"),
        Leg::Addon { to, .. } => to.clone(),
        Leg::Nodes { .. } => unreachable!(),
    });
    let findings = path
        .findings
        .iter()
        .map(|it| format!("{:?}:{}@{}", it.severity, it.code, it.version.as_ref().unwrap()));
    Vec::from_iter(legs.chain(findings)).join(" ")
}

#[test]
fn an_addon_moves_only_when_it_must_and_then_to_what_fits_both_sides() {
    let offered = ["v1.0 v1.1 v1.2", "v1.1 v1.0 v1.2", "v1.2 v1.3 v1.10", "v1.3 v1.2 v1.10"];
    assert_eq!(course(31, 34, offer("dns", "v1.0", &offered)), "[1.32] v1.2 [1.33] [1.34] v1.3");
    assert_eq!(course(33, 34, offer("dns", "v1.10", &offered)), "[1.34]", "it is past the default");
    assert_eq!(course(33, 32, offer("dns", "v1.10", &offered)), "v1.2 [1.32]");
}

#[test]
fn the_cni_takes_each_of_its_minors_in_either_direction() {
    let offered = ["v1.16.0 v1.17.0 v1.17.3 v1.18.1 v1.19.2", "v1.19.2 v1.18.1 v1.17.3 v1.16.0"];
    assert_eq!(
        course(31, 32, offer("vpc-cni", "v1.16.0", &offered)),
        "[1.32] v1.17.3 v1.18.1 v1.19.2"
    );
    let choice = Some(AddonChoice::Version("v1.16.0".to_owned()));
    assert_eq!(
        course(32, 32, AddonOffer { choice, ..offer("vpc-cni", "v1.19.2", &offered) }),
        "v1.18.1 v1.17.3 v1.16.0"
    );
    let gap = offer("vpc-cni", "v1.16.0", &["v1.18.1 v1.16.0"]);
    assert_eq!(course(31, 31, gap), "Blocker:version-not-offered@1.31");
}

#[test]
fn what_fits_no_further_is_reported_at_the_version_where_that_happens() {
    let apart = ["v1.0", "v1.0", "v2.0"];
    assert_eq!(
        course(31, 33, offer("csi", "v1.0", &apart)),
        "[1.32] [1.33] v2.0 Warning:addon-incompatible@1.33"
    );
    assert_eq!(
        course(31, 33, offer("csi", "v1.0", &["v1.0", "v1.0", ""])),
        "[1.32] [1.33] Blocker:addon-incompatible@1.33"
    );
    let kept = AddonOffer { choice: Some(AddonChoice::Keep), ..offer("csi", "v1.0", &apart) };
    assert_eq!(course(31, 33, kept), "[1.32] [1.33] Warning:addon-incompatible@1.33");
    let own_copy = Some("DaemonSet/kube-system/kube-proxy".to_owned());
    let copy = AddonOffer { own_copy, ..offer("kube-proxy", "v1.29.7-minimal-eksbuild.2", &[]) };
    assert_eq!(course(31, 32, copy.clone()), "[1.32] Note:addon-incompatible@1.32");
    assert_eq!(course(31, 33, copy), "[1.32] [1.33] Blocker:would-break-skew@1.33");
}
