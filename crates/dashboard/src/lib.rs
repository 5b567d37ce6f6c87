//! Renders jobs, an audit or a study as one HTML page, and serves it with token authentication.
//!
//! All findings and their text are computed here, by the same code as the terminal output. The scripts in `web/` only
//! filter, sort, zoom and draw. `web/types.d.ts` declares the data types for them.

mod advice;
mod audit;
mod compression;
mod connections;
mod detail;
mod html;
mod jobs;
mod larger_runs;
mod reconcile;
mod row;
mod series;
mod server;
mod study;
mod workflow;
mod workloads;

pub use html::{ConnectPolicy, is_dashboard_page, render_html};
pub use jobs::JobsContent;
use jobsize_advise::audit::Audit;
use jobsize_advise::study::Report;
use jobsize_core::Site;
use serde::Serialize;
pub use server::Server;
pub use workflow::WorkflowContent;

/// The data that a page displays.
#[derive(Clone, Copy)]
pub enum PageContent<'a> {
    Jobs(JobsContent<'a>),
    Audit(&'a Audit),
    /// `directives` request what the study recommends.
    Study {
        name: &'a str,
        report: &'a Report,
        directives: &'a [String],
    },
}

#[derive(Serialize)]
struct PageData<'a> {
    site: &'a str,
    #[serde(rename = "made")]
    generated_at: i64,
    #[serde(flatten)]
    view: View<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum View<'a> {
    Jobs(jobs::JobsView<'a>),
    Audit(Box<audit::AuditView<'a>>),
    Study(study::StudyView<'a>),
}

/// Serializes `content` as JSON. `generated_at` is in Unix seconds.
pub fn serialize_page_data(content: PageContent, site: &Site, generated_at: i64) -> String {
    let view = match content {
        PageContent::Jobs(content) => View::Jobs(jobs::JobsView::from_content(content, site, generated_at)),
        PageContent::Audit(audit) => View::Audit(Box::new(audit::AuditView::from_audit(audit))),
        PageContent::Study { name, report, directives } => {
            View::Study(study::StudyView::from_report(name, report, directives, site.get_target()))
        }
    };
    serde_json::to_string(&PageData { site: &site.name, generated_at, view }).expect("every key is a string")
}
