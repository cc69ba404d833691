//! The report, in headless Chromium.

use super::text;
use anyhow::Result;
use axum::{Router, http::Uri, response::Html};
use noderoll_harness::{
    process::serve,
    rehearse::{
        answer, browser, call,
        scenes::{self, ASG, GROUP, crowded, saved, self_managed, shop},
    },
};
use noderoll_sim::world::{App, Group};
use serde_json::Value;
use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, Mutex},
};

const POLICY: &str = r#"http-equiv="Content-Security-Policy""#;
/// Its requests go to the test's own server.
const MARKUP: &str = "\"'></title></style></svg><img src=/asked><script>document.write('r'+'an!')\
                      </script><style>@import '/imported';</style>";

async fn report(mut call: Command, snapshot: &Path) -> Result<(Value, String)> {
    let file = tempfile::NamedTempFile::new()?;
    call.arg("--snapshot").arg(snapshot).arg("--report").arg(file.path());
    Ok((answer(call).await?.1, fs::read_to_string(file)?))
}

/// What Chromium makes of `page`, and whatever else it asked the server for.
async fn visit(page: String) -> Result<(String, BTreeSet<String>)> {
    let asked = Arc::new(Mutex::new(BTreeSet::new()));
    let log = asked.clone();
    let router = Router::new()
        .route("/", axum::routing::get(async move || Html(page)))
        .fallback(async move |uri: Uri| log.lock().unwrap().extend([uri.to_string()]));
    let document = browser::document(&serve(router).await?).await?;
    Ok((document, asked.lock().unwrap().clone()))
}

#[tokio::test]
async fn hostile_names_stay_text_and_nothing_is_requested() -> Result<()> {
    let hostile = |kind: &str| format!("{kind}{MARKUP}\u{202e}");
    let world = scenes::empty();
    world.add_group(Group::new(&hostile("group"), 2).template(GROUP, 1));
    world.add_app(
        App::deployment(&hostile("app"), 1)
            .recreate()
            .namespace(&hostile("space"))
            .min_available(1),
    );
    let folder = saved(&world).await?;
    let in_json = serde_json::to_string(&hostile("node"))?;
    for file in fs::read_dir(&folder)? {
        let file = file?.path();
        let renamed = fs::read_to_string(&file)?.replace("ec2.internal", in_json.trim_matches('"'));
        fs::write(file, renamed)?;
    }
    let mut call = call("--template-version 2 --preflight warn --asg")?;
    call.arg(hostile("group"));
    let (found, page) = report(call, folder.path()).await?;
    assert!(text(&found["stall"]["reason"]).contains("<img"), "{found:#}");

    // Without the policy, so that the escaping stands alone.
    let unguarded = page.replace(POLICY, "");
    assert_ne!(page, unguarded);
    let (document, asked) = visit(unguarded.clone()).await?;
    assert_eq!(asked, BTreeSet::new());
    assert!(!document.contains("ran!") && !document.contains('\u{202e}'));
    for kind in ["group", "app", "space", "node"] {
        assert!(document.contains(&format!("{kind}\"'&gt;&lt;/title&gt;")), "{kind} is not shown");
    }

    // Had a name got through, this test would see it, and the policy would stop it.
    let leaked = |page: &str| page.replace("<main>", &format!("<main>{MARKUP}"));
    let (document, asked) = visit(leaked(&unguarded)).await?;
    assert!(document.contains("ran!") && asked.contains("/asked") && asked.contains("/imported"));
    let (document, asked) = visit(leaked(&page)).await?;
    assert!(!document.contains("ran!") && asked.is_empty(), "{asked:?}");
    Ok(())
}

#[tokio::test]
async fn the_page_names_every_node_and_refers_to_nothing_outside() -> Result<()> {
    for (world, flags, folded) in
        [(shop(self_managed(3)), "", false), (crowded(self_managed(30)), "--max-surge 50%", true)]
    {
        let folder = saved(&world).await?;
        let (found, page) = report(call(&format!("{ASG} {flags}"))?, folder.path()).await?;
        assert!(page.contains(text(&found["reason"])));
        assert_eq!(page.contains("Every node by name"), folded);
        assert!(["Old", "New"].iter().all(|age| page.contains(&format!("{age} nodes of {GROUP}"))));
        assert!(page.matches(r#"class="row lane""#).count() >= 2 * world.nodes().len());
        assert!(world.nodes().iter().all(|node| page.contains(&*node.meta.name)));
        let page = page.replace(r#"href="data:,""#, "");
        for outside in ["<script", "src=", "href=", "url(", "@import", "://", "NaN"] {
            assert!(!page.contains(outside), "{outside}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_refusal_has_a_page_with_its_blocker_and_no_timeline() -> Result<()> {
    let world = self_managed(2);
    world.add_app(App::deployment("ledger", 1).recreate().min_available(1));
    let (_, page) = report(call(ASG)?, saved(&world).await?.path()).await?;
    assert!(page.contains("Would be refused") && page.contains("budget-never-allows"));
    assert!(!page.contains("Timeline"));
    Ok(())
}

/// With `SCREENSHOTS` set to a folder, the page and its pictures stay there.
#[tokio::test]
async fn the_page_follows_the_reader_s_colour_scheme() -> Result<()> {
    let folder = saved(&shop(self_managed(6))).await?;
    let flags = format!("{ASG} --set BakeSeconds=60 --jitter 20");
    let (_, page) = report(call(&flags)?, folder.path()).await?;
    let kept = std::env::var_os("SCREENSHOTS").map_or(folder.path().to_owned(), PathBuf::from);
    fs::write(kept.join("report.html"), &page)?;
    let url = serve(Router::new().route("/", axum::routing::get(async move || Html(page)))).await?;
    let mut pictures = BTreeSet::new();
    for (name, dark) in [("report.png", false), ("report-dark.png", true)] {
        browser::screenshot(&url, &kept.join(name), (1180, 1418), dark).await?;
        pictures.insert(fs::read(kept.join(name))?);
    }
    assert_eq!(pictures.len(), 2);
    Ok(())
}
