//! Finds the tests by which a script skips work that an earlier run has done, as in `[ -f done ] || stage`.

use tree_sitter::Node;

use super::commands::is_housekeeping;
use super::trace::get_source;

/// Bounds the search of one branch, so that nested conditionals are not quadratic.
const MAX_BRANCH_NODE_COUNT: usize = 200;

/// Returns the file operand of the conditional `node`, if more work is done when that file is missing.
pub fn find_checkpoint_operand<'a>(node: Node<'a>, text: &str) -> Option<Node<'a>> {
    let children: Vec<Node> = node.named_children(&mut node.walk()).collect();
    let (condition, branches) = children.split_first()?;
    let (operand, is_negated) = parse_file_test(*condition, text)?;
    let (mut if_true, mut if_false): (Vec<Node>, Vec<Node>) = match node.kind() {
        "if_statement" => branches.iter().partition(|branch| !matches!(branch.kind(), "else_clause" | "elif_clause")),
        "list" if node.child(1)?.kind() == "&&" => (branches.to_vec(), Vec::new()),
        "list" => (Vec::new(), branches.to_vec()),
        _ => return None,
    };
    if is_negated {
        std::mem::swap(&mut if_true, &mut if_false);
    }
    let (if_present, if_missing) = (list_commands(if_true, text), list_commands(if_false, text));
    let is_skip = |words: &Vec<&str>| matches!(words[..], ["exit" | "return" | "continue"] | ["exit" | "return", "0"]);
    let is_workload = |words: &Vec<&str>| !is_housekeeping(words[0]);
    let is_precondition = if_missing.iter().any(|words| words[0] == "exit") && !if_missing.iter().any(is_workload);
    (!is_precondition && (if_missing.iter().any(is_workload) || if_present.iter().any(is_skip))).then_some(operand)
}

/// Parses `[ ! -f FILE ]` and its variants. Returns FILE, and whether the test is negated.
fn parse_file_test<'a>(condition: Node<'a>, text: &str) -> Option<(Node<'a>, bool)> {
    let source = get_source(condition, text);
    let mut words = source.split_ascii_whitespace().take_while(|word| !matches!(*word, "-f" | "-e" | "-s")).take(5);
    let prefix: Vec<&str> = words.by_ref().collect();
    if !matches!(prefix.iter().filter(|word| **word != "!").collect::<Vec<_>>()[..], [&"[" | &"[[" | &"test"]) {
        return None;
    }
    let operand = iter_nodes(vec![condition]).find_map(|node| {
        matches!(get_source(node, text), "-f" | "-e" | "-s").then(|| node.next_named_sibling()).flatten()
    })?;
    Some((operand, prefix.len().is_multiple_of(2)))
}

/// Returns the words of each command in `nodes`.
fn list_commands<'a>(nodes: Vec<Node>, text: &'a str) -> Vec<Vec<&'a str>> {
    let commands = iter_nodes(nodes).filter(|node| node.kind() == "command");
    let words = commands.map(|command| get_source(command, text).split_ascii_whitespace().take(3).collect::<Vec<_>>());
    words.filter(|words| !words.is_empty()).collect()
}

fn iter_nodes(mut pending: Vec<Node>) -> impl Iterator<Item = Node> {
    let visit_next = move || {
        let node = pending.pop()?;
        pending.extend(node.named_children(&mut node.walk()).take(MAX_BRANCH_NODE_COUNT));
        Some(node)
    };
    std::iter::from_fn(visit_next).take(MAX_BRANCH_NODE_COUNT)
}
