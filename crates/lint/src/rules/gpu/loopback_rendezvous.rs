use super::layout::{Launch, list_launches};
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "loopback-rendezvous",
    summary: "Several nodes that each connect to themselves",
    explanation: "With `localhost` as the address, with `--standalone`, or with no address at all, each node waits for \
        the others at its own loopback address.",
    example: Some((
        "#SBATCH --nodes=2 --gres=gpu:4\nsrun torchrun --nnodes=2 --rdzv_backend=c10d --rdzv_endpoint=localhost:29500 fit.py",
        "#SBATCH --nodes=2 --gres=gpu:4\nsrun torchrun --nnodes=2 --rdzv_backend=c10d --rdzv_endpoint=$HOSTNAME:29500 fit.py",
    )),
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    list_launches(context.script).filter(Launch::spans_nodes).filter_map(|launch| check_launch(&launch)).collect()
}

fn check_launch(launch: &Launch) -> Option<Diagnostic> {
    let options = &launch.command.options;
    let address = options
        .find_option(&["--rdzv_endpoint"])
        .or_else(|| options.find_option(&["--master_addr", "--main_process_ip"]));
    let is_loopback =
        |host: &str| ["localhost", "127.", "0.0.0.0", "[::1]"].iter().any(|prefix| host.starts_with(prefix));
    let (span, cause) = match address {
        _ if options.has_switch("--standalone") => {
            (launch.command.span.clone(), "`--standalone` means localhost".into())
        }
        Some(address) if address.is_certain && is_loopback(&address.value) => {
            (address.span, format!("`{}` is a loopback address", address.display_text))
        }
        None if launch.has_all_settings() => {
            (launch.command.span.clone(), "torchrun's default address is localhost".into())
        }
        _ => return None,
    };
    let message = format!("{cause}, so the {} nodes never find each other", launch.step.nodes?);
    Some(RULE.build_warning(span, message).with_help("Name the first node: `$(scontrol show hostnames | head -n1)`."))
}
