//! The built-in table of programs that use several threads only when an option tells them to.

use std::sync::LazyLock;

use serde::Deserialize;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ThreadedProgram {
    names: Vec<String>,
    #[serde(default)]
    subcommands: Vec<String>,
    options: Vec<String>,
}

impl ThreadedProgram {
    /// Returns the entry for the program `name` if `arguments` give it no thread count.
    pub fn find_without_option(name: &str, arguments: &[&str]) -> Option<&'static Self> {
        #[derive(Deserialize)]
        struct Table {
            programs: Vec<ThreadedProgram>,
        }
        static TABLE: LazyLock<Table> = LazyLock::new(|| {
            toml::from_str(include_str!("threaded_programs.toml")).expect("threaded_programs.toml must parse")
        });
        let program = TABLE.programs.iter().find(|program| program.names.iter().any(|known| known == name))?;
        let has_subcommand = program.subcommands.iter().any(|known| arguments.first() == Some(&known.as_str()));
        let is_option =
            |word: &&str| program.options.iter().any(|option| word.starts_with(option.trim_end_matches('=')));
        ((has_subcommand || !program.has_subcommands()) && !arguments.iter().any(is_option)).then_some(program)
    }

    pub fn has_subcommands(&self) -> bool {
        !self.subcommands.is_empty()
    }

    /// Returns the option that sets the thread count to `value`.
    pub fn format_option(&self, value: &str) -> String {
        let option = self.options.first().map_or("", String::as_str);
        format!("{option}{}{value}", if option.ends_with('=') { "" } else { " " })
    }
}
