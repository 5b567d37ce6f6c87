//! Translates `#PBS` and `#BSUB` lines as sbatch does. Options that it drops are retained with `is_effective` false.

use crate::directive::Header;
use crate::getopt::{Arity, Grammar, OptionSpec};
use crate::{Directive, Origin, Word, lines};

const PBS_GRAMMAR: Grammar = Grammar {
    command: "sbatch, reading #PBS lines,",
    find_short_option: find_pbs_option,
    find_long_options: |_| Vec::new(),
};
const BSUB_GRAMMAR: Grammar = Grammar {
    command: "sbatch, reading #BSUB lines,",
    find_short_option: find_bsub_option,
    find_long_options: |_| Vec::new(),
};

/// Unlike `#SBATCH` lines, these are parsed after a command, up to this many non-comment lines.
const MAX_NON_COMMENT_LINE_COUNT: usize = 100;

const DROPPED: &str = "dropped";

/// Each key that sbatch searches for in a `-l` list, the option that it sets, and the terminator of its value.
const RESOURCE_KEYS: [(&str, &str, char); 21] = [
    ("cput=", "time", ','),
    ("pcput=", "time", ','),
    ("walltime=", "time", ','),
    ("mem=", "mem", ','),
    ("file=", "tmp", ','),
    ("nice=", "nice", ','),
    ("proc=", "constraint", ','),
    ("nodes=", "nodes", ','),
    ("naccelerators=", "gpus-per-node", ','),
    ("select=", "nodes", ':'),
    ("ncpus=", "mincpus", ':'),
    ("mpiprocs=", "ntasks-per-node", ':'),
    ("arch=", DROPPED, ','),
    ("host=", DROPPED, ','),
    ("opsys=", DROPPED, ','),
    ("other=", DROPPED, ','),
    ("pmem=", DROPPED, ','),
    ("pvmem=", DROPPED, ','),
    ("vmem=", DROPPED, ','),
    ("software=", DROPPED, ','),
    (SINGLE_GPU_KEY, "gpus-per-node", ','),
];
const SINGLE_GPU_KEY: &str = "accelerator=true";
const CASE_INSENSITIVE_KEYS: [&str; 5] = ["select=", "ncpus=", "mpiprocs=", "naccelerators=", SINGLE_GPU_KEY];

pub fn translate_directives(text: &str, header: &mut Header) {
    let first_index = header.directives.len();
    for (prefix, grammar) in [("#BSUB", BSUB_GRAMMAR), ("#PBS", PBS_GRAMMAR)] {
        let mut non_comment_count = 0;
        let scanned_lines = lines::split_lines(text).take_while(|line| {
            non_comment_count += usize::from(!line.text.starts_with('#'));
            non_comment_count <= MAX_NON_COMMENT_LINE_COUNT
        });
        let directive_lines: Vec<_> = scanned_lines.filter(|line| line.text.starts_with(prefix)).collect();
        if !directive_lines.is_empty() {
            let words: Vec<Word> =
                directive_lines.iter().flat_map(|line| super::split_words(line, prefix.len(), header)).collect();
            grammar.parse_all_options(&words, Origin::Translated, header);
            break;
        }
    }
    for directive in header.directives.split_off(first_index) {
        match (&*directive.name, &directive.value) {
            ("-l", Some(list)) => translate_resource_list(list, &mut header.directives),
            ("-W", Some(list)) if list.text.to_ascii_lowercase().starts_with("depend=") => {
                let value = list.split_once(&['=']).1;
                header.directives.push(Directive { name: "dependency".into(), value, ..directive });
            }
            ("lsf-memory", Some(size)) => {
                let value =
                    size.parse_count().map_or_else(|| size.clone(), |kib| Word::from_external(format!("{kib}K")));
                header.directives.push(Directive { name: "mem-per-cpu".into(), value: Some(value), ..directive });
            }
            ("ntasks", Some(range)) => {
                header.directives.push(Directive { value: range.split(b',').pop(), ..directive })
            }
            (name, _) => header.directives.push(Directive { is_effective: name != "unused", ..directive }),
        }
    }
}

fn find_pbs_option(letter: char) -> Option<OptionSpec> {
    let name = match letter {
        'h' => return Some(("hold", Arity::NoValue)),
        'I' | 'V' | 'z' => return Some(("unused", Arity::NoValue)),
        'A' => "account",
        'a' => "begin",
        'd' | 'w' => "chdir",
        'e' => "error",
        'J' | 't' => "array",
        'l' => "-l",
        'M' => "mail-user",
        'm' => "-m",
        'N' => "job-name",
        'o' => "output",
        'p' => "nice",
        'q' => "partition",
        'v' => "export",
        'W' => "-W",
        'c' | 'C' | 'j' | 'k' | 'r' | 'S' | 'u' => "unused",
        _ => return None,
    };
    Some((name, Arity::Required))
}

fn find_bsub_option(letter: char) -> Option<OptionSpec> {
    let name = match letter {
        'x' => return Some(("exclusive", Arity::NoValue)),
        'c' => "chdir",
        'e' => "error",
        'J' => "job-name",
        'M' => "lsf-memory",
        'm' => "nodelist",
        'n' => "ntasks",
        'o' => "output",
        'q' => "partition",
        'W' => "time",
        _ => return None,
    };
    Some((name, Arity::Required))
}

fn build_translated_directive(name: &str, key: &Word, value: Option<Word>) -> Directive {
    Directive { is_effective: name != DROPPED, ..Directive::new(name, key.clone(), value, Origin::Translated) }
}

/// Translates the `-l` value `list`. sbatch does not split it but matches keys at every offset, so `gpu_mem=` matches
/// `mem=`. Each value extends to its key's terminator: `ncpus=4,mem=1gb` requests `4,mem=1gb` CPUs.
fn translate_resource_list(list: &Word, directives: &mut Vec<Directive>) {
    let (text, first_index) = (list.text.as_str(), directives.len());
    let mut scan_offset = 0;
    while let Some((key_offset, (key, name, terminator))) = find_next_key(text, scan_offset) {
        let start = text[scan_offset..key_offset]
            .rfind([',', ':'])
            .map_or(scan_offset, |separator_index| scan_offset + separator_index + 1);
        add_dropped_resources(&list.slice(scan_offset..start), directives);
        let value_start = key_offset + key.len();
        if key == SINGLE_GPU_KEY {
            if directives[first_index..].iter().all(|earlier| earlier.name != name) {
                directives.push(build_translated_directive(
                    name,
                    &list.slice(start..value_start).split_once(&['=']).0,
                    Some(Word::from_external("1")),
                ));
            }
            scan_offset = value_start;
            continue;
        }
        let end = text[value_start..].find(terminator).map_or(text.len(), |length| value_start + length);
        let (raw_name, value) = (list.slice(start..value_start - 1), list.slice(value_start..end));
        match name {
            _ if key == "nodes=" => translate_nodes_spec(&raw_name, &value, directives),
            "mem" | "tmp" => {
                directives.push(build_translated_directive(name, &raw_name, Some(strip_byte_suffix(value))))
            }
            _ => directives.push(build_translated_directive(name, &raw_name, Some(value))),
        }
        scan_offset = text.len().min(end + 1);
    }
    add_dropped_resources(&list.slice_from(scan_offset), directives);
    directives.extend(derive_cpus_per_task(&directives[first_index..]));
}

fn find_next_key(text: &str, start_offset: usize) -> Option<(usize, (&'static str, &'static str, char))> {
    (start_offset..text.len()).find_map(|key_offset| {
        let is_match = |key: &str| {
            let substring = text.get(key_offset..key_offset + key.len()).unwrap_or_default();
            substring == key || substring.eq_ignore_ascii_case(key) && CASE_INSENSITIVE_KEYS.contains(&key)
        };
        Some((key_offset, RESOURCE_KEYS.into_iter().find(|(key, ..)| is_match(key))?))
    })
}

fn add_dropped_resources(items: &Word, directives: &mut Vec<Directive>) {
    for item in items.split(b',').iter().flat_map(|item| item.split(b':')) {
        // An item without `=` continues the previous value, as in `place=scatter:excl`.
        if let (key, value @ Some(_)) = item.split_once(&['=']) {
            directives.push(build_translated_directive(DROPPED, &key, value));
        }
    }
}

/// Strips a `b` that directly follows the digits of `size`, as sbatch does, which changes the unit from bytes to MiB.
fn strip_byte_suffix(size: Word) -> Word {
    match size.text.strip_suffix(['b', 'B']) {
        Some(number) if number.ends_with(|c: char| c.is_ascii_digit()) => size.slice(0..number.len()),
        _ => size,
    }
}

/// Divides each node's CPUs among its tasks if `list` has all of `select`, `ncpus` and `mpiprocs`.
fn derive_cpus_per_task(list: &[Directive]) -> Option<Directive> {
    let find_last = |key: &str| list.iter().rfind(|directive| directive.raw_name.text.eq_ignore_ascii_case(key));
    let (cpus, ranks) =
        (find_last("select").and(find_last("ncpus"))?, find_last("mpiprocs")?.value.as_ref()?.parse_count()?);
    let task_cpus = cpus.value.as_ref()?.parse_count().filter(|cpus| *cpus > ranks)?.checked_div(ranks)?;
    Some(Directive {
        name: "cpus-per-task".into(),
        value: Some(Word::from_external(task_cpus.to_string())),
        ..cpus.clone()
    })
}

/// Sums the node counts and the `ppn` values of all `terms`. The task count is the product of the two sums.
fn translate_nodes_spec(key: &Word, terms: &Word, directives: &mut Vec<Directive>) {
    let (mut counts, mut ppn_fields, mut hosts) = (Vec::new(), Vec::new(), Vec::new());
    for item in terms.split_once(&['#']).0.split(b'+').iter().flat_map(|term| term.split(b':')) {
        match item.split_once(&['=']) {
            (field, Some(value)) if field.text == "ppn" => ppn_fields.push((field, value)),
            (field, value @ Some(_)) if field.text == "gpus" => {
                directives.push(build_translated_directive("gpus-per-node", &field, value))
            }
            _ if item.text.starts_with(|c: char| c.is_ascii_digit()) => counts.push(item),
            _ if item.text.is_empty() => {}
            _ => hosts.push(item),
        }
    }
    if let Some(last_host) = hosts.last() {
        // After a node count, the word was intended as a property, so it is reported without `key`.
        let raw_name = if counts.is_empty() { key } else { last_host };
        let names: Vec<&str> = hosts.iter().map(|host| &*host.text).collect();
        let list = if hosts.len() == 1 { last_host.clone() } else { Word::from_external(names.join(",")) };
        directives.push(Directive {
            span: last_host.get_span(),
            ..build_translated_directive("nodelist", raw_name, Some(list))
        });
    }
    let sum_counts =
        |words: &mut dyn Iterator<Item = &Word>| words.filter_map(Word::parse_count).fold(0, u32::saturating_add);
    let (node_count, tasks_per_node) =
        (sum_counts(&mut counts.iter()), sum_counts(&mut ppn_fields.iter().map(|(_, count)| count)));
    let build_count_word = |count: u32| Some(Word::from_external(count.to_string()));
    match &counts[..] {
        [] => {}
        [count] => directives.push(build_translated_directive("nodes", key, Some(count.clone()))),
        _ => directives.push(build_translated_directive("nodes", key, build_count_word(node_count))),
    }
    match &ppn_fields[..] {
        [] => {}
        [(field, count)] if !counts.is_empty() || hosts.len() < 2 => {
            directives.push(build_translated_directive("ntasks-per-node", field, Some(count.clone())))
        }
        _ => directives.push(build_translated_directive(
            "ntasks",
            key,
            build_count_word(node_count.max(1).saturating_mul(tasks_per_node)),
        )),
    }
}
