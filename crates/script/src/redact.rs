//! Replaces the values on a job's command line by digests: arguments, wrapped commands and exported variables.

use jobsize_core::Dialect;
use jobsize_core::work::Salt;

use crate::SubmitLine;

/// Returns `line` as it may be stored. The function is idempotent.
pub fn redact_command_line(line: &str, dialect: Dialect, salt: &Salt) -> String {
    // A record loses the quotes, so the end of a wrapped command is not known, and the rest of the line is redacted.
    let is_command_start = |word: &str| match dialect {
        Dialect::Slurm => matches!(word.split('=').next(), Some("--wrap" | "--wra" | "--wr")),
        Dialect::Pbs | Dialect::Torque => word == "--" || word.starts_with("-F"),
    };
    let line = if line.contains('=') { redact_variables(line, dialect, salt) } else { line.to_owned() };
    let words: Vec<&str> = line.split_ascii_whitespace().collect();
    let has_arguments = words.len() > 2 && dialect == Dialect::Slurm;
    let parsed = has_arguments.then(|| SubmitLine::parse(&line, dialect)).filter(|parsed| parsed.script.is_some());
    let argument_index = parsed.map_or(words.len(), |parsed| words.len() - parsed.arguments.len());
    let (kept, hidden) = match words[..argument_index].iter().position(|word| is_command_start(word)) {
        Some(index) => {
            let is_short = words[index].starts_with("-F");
            let option_length = if is_short { 2 } else { words[index].find('=').unwrap_or(words[index].len()) };
            let (option, attached) = words[index].split_at(option_length);
            ([&words[..index], &[option]].concat(), [&[attached.trim_start_matches('=')], &words[index + 1..]].concat())
        }
        None => (words[..argument_index].to_vec(), words[argument_index..].to_vec()),
    };
    format!("{} {}", kept.join(" "), salt.digest_value(hidden.join(" ").trim())).trim_end().to_owned()
}

fn redact_variables(line: &str, dialect: Dialect, salt: &Salt) -> String {
    let option = match dialect {
        Dialect::Slurm => "--export",
        Dialect::Pbs | Dialect::Torque => "-v",
    };
    let (mut redacted, mut rest) = (String::new(), line);
    while !rest.is_empty() {
        let list = rest.strip_prefix(option).map(|list| list.trim_start_matches(['=', ' ']));
        let next = list.unwrap_or_else(|| rest.split_once(char::is_whitespace).map_or("", |(_, next)| next));
        redacted += &rest[..rest.len() - next.len()];
        rest = if list.is_some() { redact_variable_list(next, salt, &mut redacted) } else { next };
    }
    redacted
}

/// Appends the leading `NAME=VALUE,...` list of `text` to `redacted`, with its values redacted, and returns the
/// remainder.
fn redact_variable_list<'a>(mut text: &'a str, salt: &Salt, redacted: &mut String) -> &'a str {
    let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "_-\"'".contains(c));
    let digest = |value: &str| salt.digest_value(value.trim_matches(['"', '\'']));
    loop {
        let (item, rest) = text.split_at(find_item_length(text));
        match item.split_once('=') {
            Some((name, value)) if is_name(name) => {
                *redacted += &format!("{}={}", name.trim_matches(['"', '\'']), digest(value))
            }
            None if is_name(item) => *redacted += item,
            // The continuation of a value that contains a comma.
            _ => *redacted += &digest(item),
        }
        let Some(next) = rest.strip_prefix(',') else { return rest };
        redacted.push(',');
        text = next.trim_start();
    }
}

/// Returns the length of the first item of `text`, which ends at an unquoted comma or whitespace. An unclosed quote
/// extends to the end. Since a record loses quotes, words after a value continue it, up to an option or a file name.
fn find_item_length(text: &str) -> usize {
    let (mut quote, mut has_value) = (None, false);
    let is_continuation = |rest: &str| {
        let mut words = rest.split_ascii_whitespace();
        let word = words.next().unwrap_or("-");
        !word.starts_with('-') && (word.contains(['=', ',']) || !word.contains(['.', '/'])) && words.next().is_some()
    };
    let end = text.char_indices().find(|&(index, character)| {
        match quote {
            None if character == '"' || character == '\'' => quote = Some(character),
            Some(opening_quote) if character == opening_quote => quote = None,
            _ => {}
        }
        has_value |= character == '=';
        let ends_value = character.is_whitespace() && !(has_value && is_continuation(&text[index..]));
        quote.is_none() && (character == ',' || ends_value)
    });
    end.map_or(text.len(), |(index, _)| index)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SALT: Salt = Salt([7; 16]);

    #[test]
    fn values_are_redacted_and_options_are_not() {
        for (dialect, line, value, expected) in [
            (
                Dialect::Slurm,
                "sbatch --mem=1G --export=ALL,A=s3 job.sh",
                "s3",
                "sbatch --mem=1G --export=ALL,A=@ job.sh",
            ),
            (Dialect::Slurm, "sbatch --export A=a=b,B job.sh", "a=b", "sbatch --export A=@,B job.sh"),
            (Dialect::Slurm, "sbatch --export=A=x y z job.sh", "x y z", "sbatch --export=A=@ job.sh"),
            (Dialect::Slurm, "sbatch -v job.sh --password p --wrap q", "--password p --wrap q", "sbatch -v job.sh @"),
            (Dialect::Slurm, "sbatch -t 5 --wrap=login -p x", "login -p x", "sbatch -t 5 --wrap @"),
            (Dialect::Slurm, "sbatch --wrap login x", "login x", "sbatch --wrap @"),
            (Dialect::Pbs, "qsub -vA=é -l mem=1gb", "é", "qsub -vA=@ -l mem=1gb"),
            (Dialect::Pbs, "qsub -v A='x, y', B=\"x, y\" job.sh", "x, y", "qsub -v A=@,B=@ job.sh"),
            (Dialect::Pbs, "qsub -N a -- login x", "login x", "qsub -N a -- @"),
            (Dialect::Torque, "qsub -v \"A=x y\" job.sh", "x y", "qsub -v A=@ job.sh"),
            (Dialect::Torque, "qsub job.sh -Fx y", "x y", "qsub job.sh -F @"),
        ] {
            let redacted = redact_command_line(line, dialect, &SALT);
            assert_eq!(redacted, expected.replace('@', &SALT.digest_value(value)));
            assert_eq!(redact_command_line(&redacted, dialect, &SALT), redacted);
        }
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config {
            rng_seed: proptest::test_runner::RngSeed::Fixed(5),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn random_command_line_never_panics_or_leaks(line in "(-v|--export|--wrap|-F|[= \u{a0},'\"éA]){0,12}") {
            for (dialect, start) in [
                (Dialect::Pbs, "qsub -v K=s3cret"),
                (Dialect::Slurm, "sbatch --export=K=s3cret"),
                (Dialect::Slurm, "sbatch job.sh s3cret"),
            ] {
                assert!(!redact_command_line(&format!("{start} {line}"), dialect, &SALT).contains("s3cret"));
            }
        }
    }
}
