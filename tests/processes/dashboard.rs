//! The dashboard, in headless Chromium.

use std::process::Command;

use covey_tests::processes::{Processes, Site};
use tempfile::TempDir;

use crate::COVEY;
use crate::run::{Run, assert_has};

/// The page after its script has run, or `None` if there is no browser.
fn render(site: &Site) -> Option<String> {
    if Command::new("chromium").arg("--version").output().is_err() {
        covey_tests::skip("chromium is not installed");
        return None;
    }
    let profile = TempDir::new().unwrap();
    let page = Command::new("chromium")
        .args(["--headless", "--disable-gpu", "--no-first-run", "--no-proxy-server"])
        .args(["--disable-background-networking", "--disable-component-update", "--disable-sync"])
        .args(["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"])
        .args(rustix::process::geteuid().is_root().then_some("--no-sandbox"))
        .arg(format!("--user-data-dir={}", profile.path().display()))
        .args(["--virtual-time-budget=2500", "--dump-dom", &format!("http://{}", site.http)])
        .prints();
    Some(page)
}

#[test]
fn it_shows_members_partitions_and_caches_with_their_names_as_text() {
    let settings = "cluster.name = '<b>x</b>'\ncaches.'<i>tokens'.ttl = '15m'";
    let cluster = Processes::start_with(COVEY, 2, settings);
    cluster.redis(0).call(&["SET", "<i>tokens:abc", "v"]).unwrap();
    let Some(page) = render(cluster.site(0)) else { return };
    assert_has(&page, &[">Settled<", ">node-1<", ">ttl 15 min<", r#""entries">1<"#]);
    assert_has(&page, &[">&lt;b&gt;x&lt;/b&gt;<", ">&lt;i&gt;tokens<"]);
    assert_eq!(page.matches(r#"title="Partition "#).count(), 1024);
}
