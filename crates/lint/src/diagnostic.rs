//! The types of a lint rule and its diagnostics.

use jobsize_core::{Finding, Severity};
use jobsize_script::{Edit, Span};

use crate::Context;

pub struct Rule {
    pub name: &'static str,
    /// One line, with no trailing period.
    pub summary: &'static str,
    /// The rationale and the exemptions, in Markdown.
    pub explanation: &'static str,
    /// Script lines that trigger the rule without a site profile, and their corrected form. Tests check both.
    pub example: Option<(&'static str, &'static str)>,
    pub check_script: fn(&Context) -> Vec<Diagnostic>,
}

#[derive(Clone, Debug)]
pub struct Diagnostic {
    pub finding: Finding,
    /// `None` if the diagnostic applies to the entire script, or to an option set outside it.
    pub span: Option<Span>,
    /// The edits that `--fix` applies. They must be unambiguous.
    pub fix: Vec<Edit>,
    /// Whether it is often intended, and so is reported only on request.
    pub is_optional: bool,
}

impl Rule {
    pub fn build_diagnostic(
        &self,
        severity: Severity,
        span: impl Into<Option<Span>>,
        message: impl Into<String>,
    ) -> Diagnostic {
        Diagnostic {
            finding: Finding::new(severity, self.name, message),
            span: span.into(),
            fix: Vec::new(),
            is_optional: false,
        }
    }

    /// Builds an error: the job would be rejected, or would certainly differ from the intended one.
    pub fn build_error(&self, span: impl Into<Option<Span>>, message: impl Into<String>) -> Diagnostic {
        self.build_diagnostic(Severity::Error, span, message)
    }

    /// Builds a warning: very likely a mistake.
    pub fn build_warning(&self, span: impl Into<Option<Span>>, message: impl Into<String>) -> Diagnostic {
        self.build_diagnostic(Severity::Warning, span, message)
    }

    /// Builds a note: suspicious, but often intentional.
    pub fn build_note(&self, span: impl Into<Option<Span>>, message: impl Into<String>) -> Diagnostic {
        self.build_diagnostic(Severity::Note, span, message)
    }
}

impl Diagnostic {
    pub fn with_help(self, help: impl Into<String>) -> Self {
        Self { finding: self.finding.with_help(help), ..self }
    }

    pub fn with_optional(self, is_optional: bool) -> Self {
        Self { is_optional, ..self }
    }

    pub fn with_fix(self, edits: impl IntoIterator<Item = Edit>) -> Self {
        Self { fix: edits.into_iter().collect(), ..self }
    }
}
