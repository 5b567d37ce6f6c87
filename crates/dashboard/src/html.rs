//! Puts the data, the style and the scripts into one file.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

const STYLE: &str = concat!(include_str!("../web/page.css"), include_str!("../web/charts.css"));

/// Each after those that it imports.
const MODULES: [&str; 14] = [
    include_str!("../web/dom.js"),
    include_str!("../web/format.js"),
    include_str!("../web/data.js"),
    include_str!("../web/table.js"),
    include_str!("../web/parts.js"),
    include_str!("../web/chart.js"),
    include_str!("../web/graphs.js"),
    include_str!("../web/usage.js"),
    include_str!("../web/audit.js"),
    include_str!("../web/overview.js"),
    include_str!("../web/job.js"),
    include_str!("../web/array.js"),
    include_str!("../web/study.js"),
    include_str!("../web/main.js"),
];

/// A page that loads nothing can't import, so the modules share one scope. Each import is one line.
static SCRIPT: LazyLock<String> = LazyLock::new(|| {
    let lines = MODULES.iter().flat_map(|module| module.lines()).filter(|line| !line.starts_with("import "));
    lines.flat_map(|line| [line.strip_prefix("export ").unwrap_or(line), "\n"]).collect()
});

/// What the page may connect to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Nothing,
    OwnServer,
}

/// The whole page, around the JSON from [`crate::data`].
pub fn html(data: &str, reach: Reach) -> String {
    let digest = |text: &str| BASE64_STANDARD.encode(Sha256::digest(text));
    let (script, live) = (SCRIPT.as_str(), reach == Reach::OwnServer);
    format!(
        include_str!("../web/page.html"),
        script_digest = digest(script),
        style_digest = digest(STYLE),
        connect = if live { "'self'" } else { "'none'" },
        live = live,
        style = STYLE,
        // In JSON a `<` can only be inside a string, and without one no text can end the element.
        data = data.replace('<', "\\u003c"),
        script = script,
    )
}

/// Whether a file that starts with `prefix` is a page from [`html`].
pub fn is_page(prefix: &[u8]) -> bool {
    let text = String::from_utf8_lossy(prefix);
    text.starts_with("<!doctype html>\n<html lang=\"en\" data-live=") && text.contains("\n<title>jobsize</title>\n")
}
