//! Validates README.md and docs/: example output matches, commands parse, and links resolve.

mod support;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
use regex_lite::Regex;
use support::{BINARY_PATH, CommandOutput, Sandbox, get_repository_root};

/// The command prefix with which the README runs jobsize from source.
const CARGO_RUN_PREFIX: &str = "cargo run -q --";

#[derive(Default)]
struct Page {
    name: String,
    path: PathBuf,
    /// The language and text of each fenced block.
    code_blocks: Vec<(String, String)>,
    links: Vec<String>,
    anchors: Vec<String>,
}

impl Page {
    fn read(path: &Path) -> Self {
        let name = path.strip_prefix(get_repository_root()).unwrap().display().to_string();
        let (mut page, mut text) = (Self { name, path: path.to_owned(), ..Self::default() }, String::new());
        for event in Parser::new_ext(&fs::read_to_string(path).unwrap(), Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.into_string())
                }
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::Start(Tag::CodeBlock(kind)) => {
                    let language =
                        if let CodeBlockKind::Fenced(name) = kind { name.into_string() } else { String::new() };
                    page.code_blocks.push((language, String::new()));
                    text.clear();
                }
                Event::Text(fragment) | Event::Code(fragment) => text += &fragment,
                Event::End(TagEnd::CodeBlock) => {
                    page.code_blocks.last_mut().unwrap().1 = text.replace(CARGO_RUN_PREFIX, "jobsize")
                }
                Event::End(TagEnd::Heading(_)) => {
                    let slug = text.to_lowercase().replace(' ', "-");
                    page.anchors.push(slug.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), ""));
                }
                _ => {}
            }
        }
        page
    }

    fn iter_code_blocks<'a>(&'a self, language: &'a str) -> impl Iterator<Item = &'a str> {
        self.code_blocks.iter().filter(move |(candidate, _)| candidate == language).map(|(_, text)| &**text)
    }
}

fn load_pages() -> Vec<Page> {
    let entries = ["", "docs", "docs/reference", "docs/development"]
        .into_iter()
        .flat_map(|directory| get_repository_root().join(directory).read_dir().unwrap());
    let paths = entries.map(|entry| entry.unwrap().path());
    paths
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
        .map(|path| Page::read(&path))
        .collect()
}

#[track_caller]
fn assert_no_failures(checked_count: usize, failures: &[String]) {
    assert!(checked_count >= 10, "found only {checked_count} to try");
    assert!(failures.is_empty(), "\n{}", failures.join("\n\n"));
}

/// Returns whether `actual` matches `expected`, in which a `...` line matches any lines and `[..]` any text within a
/// line.
fn matches_expected_output(expected: &str, actual: &str) -> bool {
    let line = |line: &str| match line.trim() {
        "..." => "(?:.*\n)*".to_owned(),
        _ => line.trim_end().split("[..]").map(regex_lite::escape).collect::<Vec<_>>().join(".*") + "\n",
    };
    let pattern: String = expected.trim_end().lines().map(line).collect();
    let actual: String = actual.trim_end().lines().map(|line| line.trim_end().to_owned() + "\n").collect();
    Regex::new(&format!("^{pattern}$")).unwrap().is_match(&actual)
}

#[test]
fn wildcards_match_only_at_their_position() {
    assert!(matches_expected_output("a\n...\nd [..] s\n", "a\nb\nc\nd 1.5 s\n"));
    assert!(
        !matches_expected_output("a\n...\nd\n", "a\nd\ne\n")
            && !matches_expected_output("a [..]\n", "a 1\nb\n")
            && !matches_expected_output("", "a\n")
    );
}

/// The examples of one page run in order, in one copy of the repository's files.
#[test]
fn console_examples_match_actual_output() {
    let (mut checked_count, mut failures) = (0, Vec::new());
    for page in load_pages().iter().filter(|page| page.iter_code_blocks("console").next().is_some()) {
        let sandbox = Sandbox::new();
        let mut copy = Command::new("cp");
        copy.current_dir(get_repository_root())
            .args(["-r", "examples", "lessons", "sites"])
            .arg(sandbox.resolve_path(""));
        CommandOutput::from_command(&mut copy).assert_exit_code(0);
        std::os::unix::fs::symlink(get_repository_root().join("tests"), sandbox.resolve_path("tests")).unwrap();
        for code_block in page.iter_code_blocks("console") {
            for example in format!("\n{}", code_block.replace("\\\n", "")).split("\n$ ").skip(1) {
                let (line, expected) = example.split_once('\n').unwrap_or((example, ""));
                let actual = run_shell(&sandbox, line);
                checked_count += 1;
                if !matches_expected_output(expected, &actual) {
                    failures.push(format!("{}: $ {line}\n--- expected\n{expected}\n--- actual\n{actual}", page.name));
                }
            }
        }
    }
    assert_no_failures(checked_count, &failures);
}

fn run_shell(sandbox: &Sandbox, line: &str) -> String {
    let mut shell = Command::new("/bin/bash");
    shell
        .args(["-c", &format!("exec 2>&1; {line}")])
        .current_dir(sandbox.resolve_path(""))
        .stdin(Stdio::null())
        .env_clear();
    shell.env("PATH", format!("{}:/usr/bin:/bin", Path::new(BINARY_PATH).parent().unwrap().display()));
    shell.env("HOME", sandbox.resolve_path("")).env("JOBSIZE_SCHEDULER", "none").env("TZ", "UTC");
    CommandOutput::from_command(&mut shell).stdout
}

/// Returns the arguments of each `jobsize` command in the shell command `line`, up to any `--`.
fn extract_invocations(line: &str) -> Vec<Vec<String>> {
    let command_pattern =
        Regex::new(r"(?:^\s*|[|;&(]\s*|srun |\* |=\S+ |/bin/)jobsize ((?:'[^']*'|\x22[^\x22]*\x22|[^|;&)<>#])+)")
            .unwrap();
    let split_arguments = |text: &str| {
        let words = shlex::split(text.trim_end_matches(" 2")).unwrap_or_else(|| panic!("unbalanced quotes in {line}"));
        words.into_iter().take_while(|word| word != "--").collect()
    };
    command_pattern.captures_iter(line).map(|captures| split_arguments(&captures[1])).collect()
}

#[test]
fn cluster_command_examples_parse() {
    assert_eq!(
        extract_invocations("A=1 jobsize x 'a|b' 2>log | jobsize y -- z # jobsize w"),
        [vec!["x", "a|b"], vec!["y"]]
    );
    let (sandbox, mut checked_count, mut failures) = (Sandbox::new(), 0, Vec::new());
    // `jobsize sbatch` leaves `--help` to the scheduler's command.
    sandbox.install_stub("sbatch", "true");
    for page in load_pages() {
        let shell = page.iter_code_blocks("sh").collect::<String>().replace("\\\n", "");
        for words in shell.lines().map(|line| line.trim_start_matches("$ ")).flat_map(extract_invocations) {
            // `--help` makes jobsize parse the preceding arguments without running the command.
            let outcome = sandbox.run_jobsize(&words.iter().map(String::as_str).chain(["--help"]).collect::<Vec<_>>());
            checked_count += 1;
            if outcome.exit_code != Some(0) {
                failures.push(format!("{}: jobsize {}\n{}", page.name, words.join(" "), outcome.stderr));
            }
        }
    }
    assert_no_failures(checked_count, &failures);
}

#[test]
fn relative_links_resolve() {
    let (mut checked_count, mut failures) = (0, Vec::new());
    for page in load_pages() {
        for link in page.links.iter().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').map_or((&**link, None), |(file, anchor)| (file, Some(anchor)));
            let path = if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
            checked_count += 1;
            if !path.exists()
                || anchor.is_some_and(|anchor| !Page::read(&path).anchors.iter().any(|candidate| candidate == anchor))
            {
                failures.push(format!("{}: broken link {link}", page.name));
            }
        }
    }
    assert_no_failures(checked_count, &failures);
}
