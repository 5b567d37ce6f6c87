//! Tests the matching of processes to a script's lines, and the prerequisites of a script.

use jobsize_core::commands::locate_command;
use jobsize_script::Script;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn parse_script(lines: &str) -> Script {
    Script::parse(format!("#!/bin/bash\n{lines}\n"), None)
}

/// Returns the line of the process with `command_line`, when bash has read up to the end of `current_line`.
fn locate_line(lines: &str, command_line: &str, current_line: Option<usize>) -> Option<u32> {
    let script = parse_script(lines);
    let patterns = script.list_command_patterns();
    let words: Vec<String> = command_line.split(' ').map(str::to_owned).collect();
    let offset = current_line.map(|line| script.text().split_inclusive('\n').take(line).map(str::len).sum());
    locate_command(&patterns, &words, offset, false).map(|index| patterns[index].line)
}

#[test]
fn arguments_identify_line_in_loop() {
    let lines = "for s in a b; do\npython $DIR/fit.py \"$s\"\npython $DIR/plot.py $s\n\
                 srun -n 2 ./work sleep 2\nsleep 2\ntime timeout 9 ./run.sh *.txt | sort\n$TOOL --all\ndone";
    for (command_line, expected) in [
        ("python /x/fit.py a", Some(3)),
        ("/usr/bin/python /x/plot.py b", Some(4)),
        ("srun -n 2 ./work sleep 2", Some(5)),
        ("/abs/./work sleep 2", Some(5)),
        ("sleep 2", Some(6)),
        ("/bin/bash ./run.sh a.txt b.txt", Some(7)),
        ("unrelated", None),
    ] {
        assert_eq!(locate_line(lines, command_line, Some(9)), expected, "{command_line}");
    }
}

#[test]
fn offset_identifies_line_that_arguments_cannot() {
    let lines = "./work 1\n./work 1\nRscript fit.R\n./work 2 &\n./work 2\npython <<EOF\nx\nEOF";
    for (command_line, current_line, expected) in [
        ("./work 1", Some(3), Some(3)),
        ("./work 1", None, None),
        ("/lib/R/exec/R --file=fit.R", Some(4), Some(4)),
        ("./work 1", Some(4), None),
        ("./work 2", Some(6), None),
        ("python", Some(9), Some(7)),
    ] {
        assert_eq!(locate_line(lines, command_line, current_line), expected, "{command_line} {current_line:?}");
    }
}

#[test]
fn header_and_logging_edits_preserve_indices() {
    let list_indices = |lines: &str| {
        let patterns = parse_script(lines).list_command_patterns().into_iter();
        patterns.filter_map(|pattern| Some((pattern.index?, pattern.program?))).collect::<Vec<_>>()
    };
    assert_eq!(
        list_indices("#SBATCH -t 5\njobsize record\necho a\n./a\ndate\n./b"),
        [(0, "a".into()), (1, "b".into())]
    );
    assert_eq!(locate_line("export A=1 # added by jobsize\n./a", "./a", None), Some(2));
}

/// Returns each prerequisite of `lines` as `Kind path`.
fn list_prerequisites(lines: &str) -> Vec<String> {
    let prerequisites = parse_script(&format!("#SBATCH -t 5\n{lines}")).list_prerequisites("/home/u");
    prerequisites.iter().map(|one| format!("{:?} {}", one.kind, one.path.display())).collect()
}

#[test]
fn prerequisites_follow_directories_and_variables() {
    for (lines, expected) in [
        (
            "cd run || exit 1\n./fit <in.txt >out/a",
            "WorkingDirectory run,Input run/in.txt,OutputDirectory run/out,ProgramFile run/fit",
        ),
        ("D=$HOME/data\nmodule load x\npython3 -u $D/a.py --input=b.csv c.csv", "Input /home/u/data/a.py,Input b.csv"),
        ("cd /s\ncd $SLURM_SUBMIT_DIR\nsrun -n 2 bwa mem", "WorkingDirectory /s,Command bwa"),
        ("source env/bin/activate\nfit --config c.yml", "Input env/bin/activate,Input c.yml"),
        ("mkdir -p a/b\ncd a\ncp x.txt y.txt", "Command mkdir,Command cp,Input a/x.txt"),
    ] {
        assert_eq!(list_prerequisites(lines).join(","), expected, "{lines}");
    }
}

#[test]
fn what_earlier_lines_could_supply_is_no_prerequisite() {
    for lines in [
        "module load x\nmissing",
        "ml x && missing",
        "export PATH=$PATH:/x\nmissing",
        "source ~/.bashrc\nmissing",
        "eval \"$(hook)\"\nmissing",
        "pip install x\nmissing",
        "missing() { :; }\nmissing",
        "make\n./missing <missing.txt",
        "tar xf a.tar\ncd missing",
        "echo a >missing.txt\ncat missing.txt",
        "mkdir -p \"$X\"\ncd missing",
        "if true; then missing <missing.txt; fi",
        "cd missing || mkdir missing",
        "command -v missing",
        "exit 0\nmissing",
        "cd $SCRATCH\n./missing",
        "F=missing.txt\nif true; then F=b.txt; fi\ncat $F",
        "cat ${F:-missing.txt} missing*.txt",
        "apptainer exec a.sif missing",
        "srun --label-of missing ./a",
        "fit missing.csv -o missing/out",
        "#SBATCH -d afterok:7\ncat missing.txt",
        "#SBATCH --container-image=x\nmissing",
    ] {
        assert!(!list_prerequisites(lines).concat().contains("missing"), "{lines}: {:?}", list_prerequisites(lines));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(19), cases: 200, ..ProptestConfig::default() })]

    /// Each line is a wrapper, a program and an argument, written literally or through a variable.
    #[test]
    fn located_line_is_never_another_line(
        commands in prop::collection::vec((0..4usize, 0..3usize, 0..3usize, any::<bool>()), 1..8),
        is_loop in any::<bool>(),
        has_offset in any::<bool>(),
    ) {
        let (wrappers, programs, arguments) = (["", "srun -n 2 ", "timeout 5 ", "env A=1 "], ["./fit", "sort", "sleep"], ["1", "sort", "a.txt"]);
        let format_line = |&(wrapper, program, argument, is_variable): &(usize, usize, usize, bool)| {
            format!("{}{} {}\n", wrappers[wrapper], programs[program], if is_variable { "$x" } else { arguments[argument] })
        };
        let lines: String = commands.iter().map(format_line).collect();
        let lines = if is_loop { format!("while :; do\n{lines}done") } else { format!(":\n{lines}") };
        for (index, &(_, program, argument, _)) in commands.iter().enumerate() {
            let current_line = has_offset.then_some(3 + if is_loop { commands.len() } else { index });
            let line = locate_line(&lines, &format!("{} {}", programs[program], arguments[argument]), current_line);
            let is_unique = has_offset && !is_loop || commands.iter().filter(|other| other.1 == program).count() == 1;
            prop_assert!(line == Some(index as u32 + 3) || line.is_none() && !is_unique, "{line:?} for {index} of\n{lines}");
        }
    }

    #[test]
    fn any_body_is_analyzed_without_panic(body in "(cd |srun |env |é|[a-c$<>|&;(){}*'\"=/. \n-]){0,40}") {
        let script = parse_script(&body);
        prop_assert_eq!(script.list_command_patterns().len(), script.get_body().commands.len());
        prop_assert!(script.list_prerequisites("/h").iter().all(|one| !one.path.as_os_str().is_empty()));
    }
}
