//! The manual's TOML examples. Its Rust examples are this package's doctests.

use std::fs;

#[test]
fn every_toml_example_in_the_manual_is_a_config() {
    let mut examples = 0;
    for page in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs")).unwrap() {
        let page = page.unwrap().path();
        if page.extension().is_none_or(|extension| extension != "md") {
            continue;
        }
        for rest in fs::read_to_string(&page).unwrap().split("```toml\n").skip(1) {
            let (example, _) = rest.split_once("```").unwrap();
            let config = toml::from_str::<covey::Config>(example);
            assert!(config.is_ok(), "{}: {config:?}", page.display());
            examples += 1;
        }
    }
    assert!(examples > 0);
}
