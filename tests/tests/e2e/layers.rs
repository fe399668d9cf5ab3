//! The recorder's modules use each other in one direction only.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use graphwatch_tests::build;

fn text_under(path: &Path) -> String {
    match path.read_dir() {
        Ok(entries) => entries.map(|entry| text_under(&entry.unwrap().path())).collect(),
        Err(_) => std::fs::read_to_string(path).unwrap(),
    }
}

/// The first name of each path that starts at the crate's root: `a` and `b` in `crate::{a::{x, y}, b}`.
fn modules_used(source: &str) -> BTreeSet<&str> {
    let first_word = |text| str::trim_start(text).split(|it: char| !it.is_alphanumeric() && it != '_').next().unwrap();
    let mut used = BTreeSet::new();
    for path in source.split("crate::").skip(1) {
        used.insert(first_word(path));
        let mut depth = 0;
        for (at, character) in path.char_indices() {
            depth += i32::from(character == '{') - i32::from(character == '}');
            match (depth, character) {
                (0, _) => break,
                (1, '{' | ',') => _ = used.insert(first_word(&path[at + 1..])),
                _ => {}
            }
        }
    }
    used.remove("");
    used
}

#[test]
fn paths_are_read_through_nested_braces() {
    assert_eq!(modules_used("use crate::{a::{x, y}, b}; crate::c::d(e, f)"), ["a", "b", "c"].into());
}

#[test]
fn each_module_uses_only_those_listed_before_it() {
    let folder = build::source("../preload/src");
    let root = text_under(&folder.join("lib.rs"));
    let modules = root.lines().filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';'));
    let ranks: BTreeMap<_, _> = modules.zip(0..).collect();
    assert_eq!(ranks.len() + 1, folder.read_dir().unwrap().count(), "lib.rs lists every module");
    for (module, rank) in &ranks {
        let as_folder = folder.join(module);
        let top_file = if as_folder.is_dir() { as_folder.join("mod.rs") } else { as_folder.with_extension("rs") };
        let upwards = text_under(&top_file).lines().any(|line| line.starts_with("use super::"));
        assert!(!upwards, "{module} names another module by `super`, which hides it from this test");
        let source = text_under(if as_folder.is_dir() { &as_folder } else { &top_file });
        for used in modules_used(&source) {
            assert!(ranks[used] <= *rank, "{module} uses {used}, which lies above it");
        }
    }
}
