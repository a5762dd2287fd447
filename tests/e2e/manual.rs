//! The manual's settings and links. Its Rust examples are this package's doctests.

use std::fs;
use std::path::{Path, PathBuf};

use covey::{Access, Config, Secret};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The text of a file, by its path from the repository's root.
pub(crate) fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(root().join(path)).unwrap()
}

/// The files with this extension in a folder and below it, by their paths from the root.
fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let walk = walkdir::WalkDir::new(root().join(folder)).into_iter();
    let found: Vec<PathBuf> = walk
        .filter_entry(|entry| entry.file_name() != "target" && entry.file_name() != ".git")
        .map(|entry| entry.unwrap().path().strip_prefix(root()).unwrap().into())
        .filter(|path: &PathBuf| path.extension().is_some_and(|found| found == extension))
        .collect();
    assert!(!found.is_empty(), "{folder} has no {extension} file");
    found
}

/// Every text between `open` and `close` in the manual, with its page.
fn between(open: &str, close: &str) -> Vec<(PathBuf, String)> {
    let mut found = Vec::new();
    for page in files("", "md") {
        for rest in read(&page).split(open).skip(1) {
            found.push((page.clone(), rest.split_once(close).unwrap().0.into()));
        }
    }
    assert!(!found.is_empty(), "the manual has no {open}");
    found
}

/// Checks an example's settings, with fresh keys in place of the files that it names.
fn check(example: &str) -> Result<(), Box<dyn std::error::Error>> {
    let mut table: toml::Table = example.parse()?;
    let mut config: Config =
        table.remove("distributed_cache").unwrap_or(table.into()).try_into()?;
    let certificate = std::mem::take(&mut config.tls).cert_file;
    if let Some(file) = config.cluster.secret_file.take().or(certificate) {
        let mut secret = Secret::generate();
        if file.ends_with("covey-client") {
            secret = secret.credential(&Access::default())?;
        }
        config.cluster.secret = Some(secret);
    }
    Ok(config.check()?)
}

#[test]
fn every_toml_example_passes_the_check() {
    let in_config = files("config", "toml").into_iter().map(|file| (file.clone(), read(file)));
    for (place, example) in in_config.chain(between("```toml\n", "```")) {
        check(&example).unwrap_or_else(|error| panic!("{}: {error}\n{example}", place.display()));
    }
}

#[test]
fn every_page_with_a_rust_example_is_a_doctest() {
    for (page, attributes) in between("```rust", "\n") {
        let (includer, path) = match page.strip_prefix("crates/covey") {
            Ok(own) => ("crates/covey/src/lib.rs", format!("../{}", own.display())),
            Err(_) => ("tests/harness/lib.rs", format!("../../{}", page.display())),
        };
        let page = page.display();
        assert!(read(includer).contains(&format!("include_str!({path:?})")), "{page} is left out");
        assert!(["", ",no_run"].contains(&attributes.as_str()), "{page} has {attributes}");
    }
}

#[test]
fn the_page_on_configuration_names_every_setting() {
    let page = read("docs/configuration.md");
    let serde_json::Value::Object(tables) = serde_json::to_value(Config::default()).unwrap() else {
        panic!("a config is a map");
    };
    for (table, settings) in &tables {
        for setting in settings.as_object().unwrap().keys() {
            let names = [format!("| `{setting}`"), format!("`{table}.{setting}`")];
            assert!(names.iter().any(|name| page.contains(name)), "{table}.{setting} is missing");
        }
    }
}

#[test]
fn every_link_within_the_repository_leads_somewhere() {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    for (page, link) in between("](", ")").into_iter().filter(|(_, link)| !link.contains("://")) {
        let (file, section) = link.split_once('#').unwrap_or((&link, ""));
        let file = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
        let has_section =
            || read(&file).lines().any(|line| line.starts_with('#') && anchor(line) == section);
        let leads_somewhere = root().join(&file).exists() && (section.is_empty() || has_section());
        assert!(leads_somewhere, "{}: {link}", page.display());
    }
}
