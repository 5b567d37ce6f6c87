//! Applies the fixes that rules provide, except those that would make two directives conflict.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jobsize_core::Text;
use jobsize_script::{Edit, Origin, ParseErrorKind, Script};

use crate::{Context, Diagnostic, lint_script};

/// A fix can expose another, but valid fixes converge in fewer passes than this.
const MAX_FIX_PASS_COUNT: usize = 50;
/// Above this fix count, a conflict removes all fixes untested, since each test requires a reparse.
const MAX_TESTED_FIX_COUNT: usize = 50;

/// Applies the safe fixes until none remains. Returns the new script and the diagnostics that were fixed.
pub fn fix_script(context: &Context) -> (Script, Vec<Diagnostic>) {
    let (mut script, mut fixed) = (context.script.clone(), Vec::new());
    // A file that is not a job script is left unchanged.
    let is_script = ["#!", "SBATCH", "PBS"].iter().any(|marker| script.text().contains(marker));
    for _ in 0..if is_script { MAX_FIX_PASS_COUNT } else { 0 } {
        let diagnostics = select_disjoint_fixes(lint_script(&Context { script: &script, ..*context }));
        let next = apply_fixes(&script, &diagnostics);
        if next.bytes() == script.bytes() {
            break;
        }
        fixed.extend(diagnostics);
        script = next;
    }
    (script, fixed)
}

fn apply_fixes(script: &Script, diagnostics: &[Diagnostic]) -> Script {
    script.with_edits(diagnostics.iter().flat_map(|diagnostic| diagnostic.fix.iter().cloned()))
}

/// Selects the `diagnostics` with non-overlapping fixes. An overlapping fix is recomputed in the next pass.
fn select_disjoint_fixes(mut diagnostics: Vec<Diagnostic>) -> Vec<Diagnostic> {
    let mut spans = BTreeMap::new();
    diagnostics.retain(|diagnostic| {
        let has_overlap =
            |edit: &Edit| spans.range(..=edit.span.end).next_back().is_some_and(|(_, end)| *end >= edit.span.start);
        let is_selected = !diagnostic.fix.is_empty() && !diagnostic.fix.iter().any(has_overlap);
        spans.extend(diagnostic.fix.iter().filter(|_| is_selected).map(|edit| (edit.span.start, edit.span.end)));
        is_selected
    });
    diagnostics
}

/// Returns the name and value of each directive in `script` that conflicts with another.
fn find_conflicts(script: &Script) -> BTreeSet<(Text, String)> {
    let iter_script_directives = || script.directives.iter().filter(|directive| directive.origin <= Origin::Translated);
    let mut values: HashMap<_, BTreeSet<&str>> = HashMap::new();
    // The scheduler merges duplicates of these options.
    for directive in
        iter_script_directives().filter(|directive| !["mail-type", "-W", "plugin"].contains(&directive.name.as_str()))
    {
        values.entry((directive.part_index, &directive.name)).or_default().insert(directive.get_value_text());
    }
    let duplicates = values.into_iter().filter(|(_, values)| values.len() > 1);
    let duplicates =
        duplicates.flat_map(|((_, name), values)| values.into_iter().map(|value| (name.clone(), value.to_owned())));
    let conflicts = script.errors.iter().filter(|error| error.kind == ParseErrorKind::Conflict);
    duplicates.chain(conflicts.map(|error| (error.word.clone(), String::new()))).collect()
}

/// Removes each fix in `diagnostics` that introduces a conflict, since the intended directive is ambiguous.
pub(crate) fn remove_conflicting_fixes(context: &Context, diagnostics: &mut [Diagnostic]) {
    let fix_count = diagnostics.iter().filter(|diagnostic| !diagnostic.fix.is_empty()).count();
    if fix_count == 0 {
        return;
    }
    let existing_conflicts = find_conflicts(context.script);
    let fully_fixed = apply_fixes(context.script, &select_disjoint_fixes(diagnostics.to_vec()));
    let new_conflicts = &find_conflicts(&fully_fixed) - &existing_conflicts;
    if new_conflicts.is_empty() {
        return;
    }
    let list_directives = |script: &Script| -> BTreeSet<(Text, String)> {
        script
            .directives
            .iter()
            .map(|directive| (directive.name.clone(), directive.get_value_text().to_owned()))
            .collect()
    };
    let original = list_directives(context.script);
    for diagnostic in diagnostics.iter_mut().filter(|diagnostic| !diagnostic.fix.is_empty()) {
        let causes_conflict = || {
            let fixed = context.script.with_edits(diagnostic.fix.iter().cloned());
            let added = &list_directives(&fixed) - &original;
            !find_conflicts(&fixed).is_subset(&existing_conflicts)
                || added
                    .iter()
                    .any(|(name, _)| new_conflicts.iter().any(|(conflicting_name, _)| conflicting_name == name))
        };
        if fix_count > MAX_TESTED_FIX_COUNT || causes_conflict() {
            diagnostic.fix.clear();
            let help = diagnostic.finding.help.get_or_insert_default();
            *help = format!("{help} It would then clash with another directive, so keep only one.").trim_start().into();
        }
    }
}
