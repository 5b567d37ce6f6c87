// Prints the next request for a script: cargo run --example advise -- SCRIPT [RUN]...

use jobsize_app::evidence::Options;
use jobsize_app::{Application, Config, Event};

fn main() -> anyhow::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let Some((script, runs)) = arguments.split_first() else { anyhow::bail!("give a script, and optionally its runs") };
    let app = Application::new(Config::from_process(), |event: Event| {
        if let Event::Warning(message) = event {
            eprintln!("warning: {message}");
        }
    });
    let (_, advice) = app.advise_script(script.as_ref(), runs, &Options::default())?;
    for line in &advice.lines {
        println!("{}: {} -> {} ({})", line.resource.get_label(), line.requested, line.advised, line.reason);
    }
    Ok(())
}
