//! Generates the reference pages that come from the code, and checks that the committed ones are current.

mod support;

use std::collections::BTreeSet;
use std::fs;

use jobsize_core::Site;
use regex_lite::Regex;
use serde_json::Value;
use support::{Sandbox, get_repository_root};

/// Compares `docs/reference/{name}` with `body`, or writes it if `UPDATE_DOCS` is set.
#[track_caller]
fn assert_page_is_current(name: &str, source: &str, body: &str) {
    let expected = format!("<!-- Generated from {source}: UPDATE_DOCS=1 cargo test --test reference -->\n{body}");
    let path = get_repository_root().join("docs/reference").join(name);
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&path, &expected).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == expected, "{name} is out of date; run this test with UPDATE_DOCS=1");
}

/// Returns the Rust files in `directory`, in order of name.
fn read_sources(directory: &str) -> Vec<String> {
    let entries = get_repository_root().join(directory).read_dir().unwrap();
    let paths: BTreeSet<_> = entries.map(|entry| entry.unwrap().path()).collect();
    let is_source = |path: &std::path::PathBuf| path.extension().is_some_and(|extension| extension == "rs");
    paths.into_iter().filter(is_source).map(|path| fs::read_to_string(path).unwrap()).collect()
}

fn format_default(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// Appends the help of the command `words`, and of its subcommands, to `page`.
fn append_help(sandbox: &Sandbox, words: &[&str], page: &mut String) {
    let arguments = match words {
        // These leave `-h` to the scheduler's command.
        ["sbatch" | "qsub"] => [&["help"], words].concat(),
        _ => [words, &["-h"]].concat(),
    };
    let help = sandbox.run_jobsize(&arguments).assert_exit_code(0).stdout;
    let is_own_section = |section: &&str| words.is_empty() || !section.starts_with("Options for every command");
    let sections: Vec<&str> = help.trim_end().split("\n\n").filter(is_own_section).collect();
    let (title, text) = ([&["jobsize"], words].concat().join(" "), sections.join("\n\n"));
    let text: Vec<&str> = text.lines().map(str::trim_end).collect();
    *page += &format!("\n## {title}\n\n```text\n{}\n```\n", text.join("\n"));
    let is_command_list =
        |section: &&&str| section.starts_with("Commands:") || words.is_empty() && !section.starts_with("Options");
    let entries = sections.iter().filter(is_command_list).flat_map(|section| section.lines());
    let names = entries.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    for name in names.filter(|name| !["", "help"].contains(name)) {
        append_help(sandbox, &[words, &[name]].concat(), page);
    }
}

#[test]
fn command_reference_is_current() {
    let mut page = "# Commands and options\n".to_owned();
    append_help(&Sandbox::new(), &[], &mut page);
    assert_page_is_current("commands.md", "the commands' help", &page);
}

#[test]
fn finding_reference_is_current_and_complete() {
    let mut page = "# Findings\n\nWhat `report`, `watch` and the dashboard say about a job. A name with a value after \
        it is a [threshold](profile.md#thresholds), with its default.\n"
        .to_owned();
    let sources = [read_sources("crates/advise/src/diagnose"), read_sources("crates/advise/src/summary")].concat();
    for source in &sources {
        let module_doc = source.lines().map_while(|line| line.strip_prefix("//!"));
        for line in module_doc.skip_while(|line| !line.starts_with(" # Findings: ")) {
            page += &format!("{}\n", line.strip_prefix(' ').unwrap_or(line).replace("# Findings:", "\n##"));
        }
    }
    for (key, value) in serde_json::to_value(Site::default().thresholds).unwrap().as_object().unwrap() {
        page = page.replace(&format!("`{key}`"), &format!("`{key}` ({})", format_default(value)));
    }
    let rule_pattern = Regex::new(r#"(?:new_warning|new_note|describe)\(\s*"([a-z-]+)""#).unwrap();
    for rule in rule_pattern.captures_iter(&sources.concat()) {
        assert!(page.contains(&format!("`{}`", &rule[1])), "no module's documentation lists {}", &rule[1]);
    }
    assert_page_is_current("findings.md", "crates/advise/src/diagnose", &page);
}

/// A key of a profile.
struct Key {
    name: String,
    rust_type: String,
    description: String,
}

/// Returns the keys of the struct `name` in `source`, if it is a table of a profile.
fn list_keys(source: &str, name: &str) -> Option<Vec<Key>> {
    let body = source.split_once(&format!("deny_unknown_fields)]\npub struct {name} {{\n"))?.1.split_once("\n}")?.0;
    let field_pattern = Regex::new(r"((?: *///.*\n)*)((?: *#\[.*\n)*) *pub (\w+): (.*),").unwrap();
    let fields = field_pattern.captures_iter(body).filter(|field| !field[2].contains("serde(skip)"));
    let keys = fields.map(|field| Key {
        name: field[2].split("rename = \"").nth(1).and_then(|rest| rest.split('"').next()).unwrap_or(&field[3]).into(),
        rust_type: field[4].into(),
        description: field[1].replace("///", "").split_whitespace().collect::<Vec<_>>().join(" "),
    });
    Some(keys.collect())
}

#[test]
fn profile_reference_is_current() {
    let source = read_sources("crates/core/src/site").concat();
    let defaults = serde_json::to_value(Site::default().thresholds).unwrap();
    let mut page = "# Profile keys\n\nThe keys of a [site's profile](sites.md#profile-format).\n".to_owned();
    // Each struct with the heading of its table, which is the first key that has it.
    let (mut tables, mut index) = (vec![("Site".to_owned(), "Top level".to_owned())], 0);
    while let Some((name, heading)) = tables.get(index).cloned() {
        page += &format!("\n## {heading}\n\n| Key | Value | Meaning |\n|---|---|---|\n");
        for key in list_keys(&source, &name).unwrap() {
            let item_type = key.rust_type.trim_end_matches('>').rsplit(['<', ' ']).next().unwrap();
            let value = match item_type {
                _ if list_keys(&source, item_type).is_some() => {
                    if tables.iter().all(|(known, _)| known != item_type) {
                        tables.push((item_type.to_owned(), format!("`{}`", key.name)));
                    }
                    let heading = &tables.iter().find(|(known, _)| known == item_type).unwrap().1;
                    format!("[table](#{})", heading.trim_matches('`'))
                }
                "bool" => "true or false".to_owned(),
                "Bytes" => "size".to_owned(),
                "Seconds" => "time".to_owned(),
                "u32" | "u64" | "i32" | "f64" => "number".to_owned(),
                _ => "text".to_owned(),
            };
            let container = match key.rust_type.split('<').next().unwrap() {
                "Vec" => ", in a list",
                "BTreeMap" => ", by name",
                _ => "",
            };
            let default = defaults.get(&key.name).map(|value| format!("; {} by default", format_default(value)));
            let Key { name, description, .. } = key;
            page += &format!("| `{name}` | {value}{container}{} | {description} |\n", default.unwrap_or_default());
        }
        index += 1;
    }
    assert_page_is_current("profile.md", "crates/core/src/site", &page);
}
