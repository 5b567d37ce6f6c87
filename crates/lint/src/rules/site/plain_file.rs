use super::{format_policy_name, get_policy};
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "plain-file",
    summary: "The site's policy wants a small, regular file in UTF-8",
    explanation: "A reviewer must see the very text that will be submitted, so a profile can bar symbolic links, other \
        encodings and large files.",
    example: None,
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let (policy, bytes) = (get_policy(context), context.script.bytes());
    let mut diagnostics = Vec::new();
    if policy.plain_file && context.file_system.is_script_linked() {
        let message = format!("{} wants a regular file with no symbolic link on its path", format_policy_name(context));
        diagnostics.push(RULE.build_error(None, message).with_help("Check the file itself, by its real path."));
    }
    if let Some(Err(error)) = policy.plain_file.then(|| str::from_utf8(bytes)) {
        let offset = error.valid_up_to();
        let message = format!("{} wants UTF-8, and this byte is not", format_policy_name(context));
        diagnostics.push(RULE.build_error(offset..offset + 1, message).with_help("Save the script as UTF-8."));
    }
    if let Some(limit) = policy.file_under_bytes.filter(|limit| bytes.len() as u64 >= *limit) {
        let message =
            format!("the script has {} bytes, and {} wants under {limit}", bytes.len(), format_policy_name(context));
        diagnostics.push(RULE.build_error(None, message).with_help("Move data and long code into files of their own."));
    }
    diagnostics
}
