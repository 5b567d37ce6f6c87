//! The edit operations that every scheduler's `edit` module shares.

use jobsize_core::request::RequestPart;

use crate::{Directive, Origin, Script, Span, Word, format_option_args};

/// Replaces a span of a script.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edit {
    pub span: Span,
    pub text: Vec<u8>,
}

impl Edit {
    pub fn replace(span: Span, text: impl Into<Vec<u8>>) -> Self {
        Self { span, text: text.into() }
    }

    pub fn insert(offset: usize, text: impl Into<Vec<u8>>) -> Self {
        Self::replace(offset..offset, text)
    }

    pub fn delete(span: Span) -> Self {
        Self::replace(span, "")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EditError {
    #[error("`{0}` is not a value in the script; change it where it is set")]
    SetExternally(String),
    #[error("the options that the script uses cannot express the new {0}; change it by hand")]
    NotRepresentable(&'static str),
    #[error("the edited script would be refused: {0}")]
    Rejected(String),
}

/// Reparses the script after each edit, so that every step observes the effects of earlier steps.
pub(crate) struct Editor {
    pub script: Script,
}

pub(crate) type EditResult = Result<(), EditError>;

impl Editor {
    pub fn apply_edit(&mut self, edit: Edit) {
        self.script = self.script.with_edits([edit]);
    }

    pub fn get_part(&self, index: usize) -> RequestPart {
        self.script.request.parts.get(index).cloned().unwrap_or_default()
    }

    pub fn find_directive(&self, part_index: usize, name: &str) -> Option<Directive> {
        self.script.directives.iter().find(|d| d.is_effective && d.part_index == part_index && d.name == name).cloned()
    }

    pub fn rewrite_word(&mut self, word: &Word, text: impl ToString) -> EditResult {
        let text = text.to_string();
        if word.text != text && word.parse_count().is_none_or(|count| text.parse() != Ok(count)) {
            let span = word.get_span().ok_or_else(|| EditError::SetExternally(word.text.to_string()))?;
            self.apply_edit(Edit::replace(span, text));
        }
        Ok(())
    }

    /// Sets the effective directive `name` to `value`, adding it if absent.
    pub fn set_option(&mut self, part_index: usize, name: &str, value: impl ToString) -> EditResult {
        let value = value.to_string();
        match self.find_directive(part_index, name) {
            Some(old) if old.get_value_text() == value => {}
            Some(old) if old.origin > Origin::Translated => return Err(EditError::SetExternally(old.format_option())),
            Some(Directive { value: Some(old), .. }) => return self.rewrite_word(&old, value),
            _ => {
                let prefix = self.script.dialect.syntax().directive_prefix;
                let line = format!("{prefix} {}", format_option_args(self.script.dialect, name, &value).join(" "));
                self.apply_edit(self.script.build_insertion(part_index, line.as_bytes()));
            }
        }
        Ok(())
    }

    /// Removes the effective directive `name` and every duplicate that would become effective.
    pub fn unset_option(&mut self, part_index: usize, name: &str) -> EditResult {
        while let Some(old) = self.find_directive(part_index, name) {
            self.apply_edit(
                self.script.build_removal(&old).ok_or_else(|| EditError::SetExternally(old.format_option()))?,
            );
        }
        Ok(())
    }

    pub fn set_or_unset_option(&mut self, part_index: usize, name: &str, value: Option<impl ToString>) -> EditResult {
        match value {
            Some(value) => self.set_option(part_index, name, value),
            None => self.unset_option(part_index, name),
        }
    }
}
