//! The files in `deploy/` agree with the binary. `deploy/validate.sh` checks their own formats.

use std::fs;

use covey_tests::processes::Processes;
use tempfile::TempDir;

use crate::run::{Run, assert_has, covey};
use crate::{COVEY, ROOT};

#[test]
fn the_settings_of_each_deployment_pass_check_config() {
    let folder = TempDir::new().unwrap();
    let secret = folder.path().join("secret");
    fs::write(&secret, covey(&["keygen"]).prints()).unwrap();
    for deployment in ["compose", "kubernetes", "systemd"] {
        covey(&["check-config", &format!("{ROOT}/deploy/{deployment}/covey.toml")])
            .env("COVEY_NODE__ADVERTISE", "192.0.2.1:7700")
            .env("COVEY_CLUSTER__SECRET_FILE", &secret)
            .env("COVEY_REDIS__PASSWORD_FILE", &secret)
            .exits(0);
    }
}

#[test]
fn the_alerts_and_the_manual_name_only_metrics_that_exist() {
    let (_, metrics) = Processes::start(COVEY, 1).http(0, "/metrics").unwrap();
    for file in ["deploy/prometheus/alerts.yml", "docs/operating.md"] {
        let text = fs::read_to_string(format!("{ROOT}/{file}")).unwrap();
        let words = text.split(|c: char| !c.is_ascii_lowercase() && c != '_');
        let names: Vec<_> = words.filter(|word| word.starts_with("covey_")).collect();
        assert!(!names.is_empty());
        assert_has(&metrics, &names);
    }
}
