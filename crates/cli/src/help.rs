//! The top-level help, which lists the commands by task.

/// Each heading with its commands.
const GROUPS: [(&str, &[&str]); 5] = [
    ("Every day", &["advise", "report", "check"]),
    ("Submit and measure", &["sbatch", "qsub", "submit", "record", "watch", "study"]),
    ("Look back", &["dashboard", "history", "audit", "backtest"]),
    ("The cluster", &["nodes", "site"]),
    ("Learn and set up", &["learn", "completions"]),
];

/// Returns `command` with its subcommands under the headings of `GROUPS`, which clap has no setting for.
pub fn group_subcommands(command: clap::Command) -> clap::Command {
    let (heading_style, name_style) = (*command.get_styles().get_header(), *command.get_styles().get_literal());
    let mut template = "{about-with-newline}\n{usage-heading} {usage}\n".to_owned();
    for (heading, names) in GROUPS {
        template += &format!("\n{heading_style}{heading}:{heading_style:#}\n");
        for subcommand in names.iter().filter_map(|name| command.find_subcommand(name)) {
            let (name, about) = (subcommand.get_name(), subcommand.get_about().cloned().unwrap_or_default());
            template += &format!("  {name_style}{name:11}{name_style:#}  {about}\n");
        }
    }
    command.help_template(template + &format!("\n{heading_style}Options:{heading_style:#}\n{{options}}{{after-help}}"))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn every_subcommand_is_in_one_group() {
        let command = crate::Cli::command();
        let mut expected: Vec<&str> = command.get_subcommands().map(clap::Command::get_name).collect();
        let mut grouped: Vec<&str> = super::GROUPS.iter().flat_map(|(_, names)| *names).copied().collect();
        expected.sort_unstable();
        grouped.sort_unstable();
        assert_eq!(grouped, expected);
    }
}
