//! Tests of study planning, table parsing and curve fitting.

use jobsize_advise::study::{
    Axis, AxisValue, Report, ReportOptions, Sample, build_point_request, build_recommended_request, build_report,
    read_table,
};
use jobsize_core::{Bytes, Seconds, Site};
use jobsize_script::Script;
use proptest::prelude::*;

fn make_default_options() -> ReportOptions {
    ReportOptions::new(&Site::default())
}

fn report_from_table(text: &str, options: &ReportOptions) -> Report {
    let (axis, samples, _) = read_table(text).unwrap().unwrap();
    build_report(axis, &samples, options).unwrap()
}

fn report_from_pairs(axis: Axis, pairs: impl IntoIterator<Item = (f64, f64)>, prediction_value: f64) -> Report {
    let samples: Vec<Sample> =
        pairs.into_iter().map(|(x, t)| Sample { seconds: Some(t), ..Sample::new(AxisValue::Number(x)) }).collect();
    build_report(axis, &samples, &ReportOptions { prediction_value: Some(prediction_value), ..make_default_options() })
        .unwrap()
}

fn render_point_header(header: &str, axis: Axis, value: AxisValue, site: &Site) -> String {
    let script = Script::parse(format!("#!/bin/bash\n{header}\n./run\n"), None);
    let edited = script.edit(&build_point_request(&script.request, axis, &value, site).unwrap()).unwrap();
    edited.text().lines().filter(|line| line.starts_with("#S") || line.starts_with("#P")).collect::<Vec<_>>().join("; ")
}

#[test]
fn point_request_changes_axis_and_preserves_memory() {
    let render_header =
        |header, axis, count: f64| render_point_header(header, axis, AxisValue::Number(count), &Site::default());
    assert_eq!(render_header("#SBATCH -c 8 --mem-per-cpu=2G", Axis::Cpus, 2.0), "#SBATCH -c 2 --mem-per-cpu=8G");
    assert_eq!(render_header("#SBATCH -N 1 -n 8 --mem=16G", Axis::Tasks, 4.0), "#SBATCH -N 1 -n 4 --mem=16G");
    assert_eq!(
        render_header("#SBATCH -N 1 --ntasks-per-node=8 --mem=16G", Axis::Nodes, 4.0),
        "#SBATCH -N 4 --ntasks-per-node=8 --mem=4G"
    );
    assert_eq!(
        render_header("#SBATCH --gpus=a100:1 --mem-per-gpu=8G", Axis::Gpus, 2.0),
        "#SBATCH --gpus=a100:2 --mem-per-gpu=4G; #SBATCH --nodes=1"
    );
    assert_eq!(
        render_header("#PBS -l select=1:ncpus=8:mem=16gb", Axis::Nodes, 2.0),
        "#PBS -l select=2:ncpus=8:mem=8gb"
    );
    assert_eq!(render_header("#PBS -l nodes=1:ppn=8,mem=16gb", Axis::Cpus, 2.0), "#PBS -l nodes=1:ppn=2,mem=16gb");
    let split = render_point_header(
        "#SBATCH -N 2 --ntasks-per-node=16 -c 1 --mem=8G",
        Axis::Split,
        AxisValue::Name("4x4".into()),
        &Site::default(),
    );
    assert_eq!(split, "#SBATCH -N 2 --ntasks-per-node=4 -c 4 --mem=8G");
}

#[test]
fn node_type_sets_constraint_and_partition() {
    let render_header = |site, header, name: &str| {
        render_point_header(header, Axis::NodeType, AxisValue::Name(name.into()), &Site::load_built_in(site).unwrap())
    };
    assert_eq!(render_header("osc-pitzer", "#SBATCH -C 40core", "48core"), "#SBATCH -C 48core");
    let gpu = render_header("osc-pitzer", "#SBATCH --gpus=1", "v100-32g");
    assert!(gpu.contains("--constraint=v100-32g") && gpu.contains("--partition=gpuserial-48core"), "{gpu}");
    assert_eq!(
        render_header("qut-aqua", "#PBS -l select=1:ngpus=1:gpu_id=H100", "gpu_id=A100"),
        "#PBS -l select=1:ngpus=1:gpu_id=A100"
    );
}

#[test]
fn deadline_selects_cheapest_feasible_point() {
    let recommend_for_deadline = |seconds| {
        report_from_table(
            "cpus,seconds\n1,800\n2,410\n4,215\n8,205\n",
            &ReportOptions { deadline: Some(Seconds(seconds)), ..make_default_options() },
        )
        .recommended
    };
    assert_eq!(
        [recommend_for_deadline(500), recommend_for_deadline(210), recommend_for_deadline(100)],
        [Some(AxisValue::Number(2.0)), Some(AxisValue::Number(8.0)), None]
    );
}

#[test]
fn time_scales_up_unless_workload_is_same() {
    let script = Script::parse("#!/bin/bash\n#SBATCH -c 8 -t 10:00:00\n./run\n", None);
    let report = report_from_table("cpus,seconds\n1,800\n2,410\n4,300\n8,205\n", &make_default_options());
    let get_totals = |is_same_workload| {
        build_recommended_request(&script.request, Some(&script), &report, is_same_workload, &Site::default())
            .unwrap()
            .compute_totals()
    };
    assert_eq!((get_totals(false).cpus, get_totals(false).seconds), (Some(2), Some(Seconds::HOUR * 20)));
    assert_eq!(get_totals(true).seconds, Some(Seconds(900)));
}

#[test]
fn full_size_request_covers_prediction_interval() {
    let report = report_from_table(
        "size,seconds,memory_gib\n1,400,2\n2,700,3\n4,1300,5\n8,2500,9\n",
        &ReportOptions { prediction_value: Some(40.0), ..make_default_options() },
    );
    let predicted = report.predicted.as_ref().unwrap();
    assert!(
        (predicted.seconds / 12_100.0 - 1.0).abs() < 0.03 && (predicted.curve.unwrap().start_up - 100.0).abs() < 15.0,
        "{predicted:?}"
    );
    let script = Script::parse("#!/bin/bash\n#SBATCH --mem=10G -t 60\n./run\n", None);
    let requested = build_recommended_request(&script.request, Some(&script), &report, true, &Site::default())
        .unwrap()
        .compute_totals();
    assert!(
        requested.seconds.unwrap().0 as f64 > predicted.high
            && (Bytes::GIB * 51..Bytes::GIB * 80).contains(&requested.mem_bytes.unwrap()),
        "{requested:?}"
    );
}

#[test]
fn short_trials_and_extrapolation_are_reported() {
    let report = report_from_pairs(Axis::Size, [(1.0, 2.0), (2.0, 3.0), (4.0, 5.0)], 1000.0);
    assert_eq!(report.findings.iter().map(|finding| finding.rule).collect::<Vec<_>>(), ["far-reach", "short-trials"]);
}

#[test]
fn constraint_requires_significant_net_saving() {
    let is_type_recommended = |fast_seconds: [f64; 2], wait| {
        let make_sample = |name: &str, seconds, wait| Sample {
            seconds: Some(seconds),
            wait_seconds: Some(wait),
            ..Sample::new(AxisValue::Name(name.into()))
        };
        let samples = [
            make_sample("old", 1000.0, 0.0),
            make_sample("old", 1001.0, 0.0),
            make_sample("new", fast_seconds[0], wait),
            make_sample("new", fast_seconds[1], wait),
        ];
        build_report(Axis::NodeType, &samples, &make_default_options()).unwrap().recommended.is_some()
    };
    assert_eq!(
        [
            is_type_recommended([700.0, 701.0], 60.0),
            is_type_recommended([700.0, 701.0], 900.0),
            is_type_recommended([950.0, 951.0], 0.0),
            is_type_recommended([500.0, 990.0], 0.0)
        ],
        [true, false, false, false]
    );
    assert_eq!(report_from_table("node_type,seconds\nold,1000\nnew,500\n", &make_default_options()).recommended, None);
}

#[test]
fn table_formats_parse_identically() {
    let parse_samples = |text| read_table(text).unwrap().unwrap().1;
    let expected = parse_samples("cpus,seconds\n1,1200.5\n2,630\n");
    for text in [
        "My runs\n\nCores;Time (s)\r\n1;1.200,5\r\n;\r\n2;630\r\n",
        "n_cpus\telapsed\n1\t00:20:00.5\n2\t00:10:30\n",
        "| threads | seconds |\n|---|---|\n| 1 | 1,200.5 |\n| 2 | 630 |\n",
        "cpus   seconds\n1      1200.5\n2      630\n",
        ",cpus,seconds,note\n,1,\"1,200.5\",first\n,2,10.5 min,\n,4,failed,\n",
    ] {
        assert_eq!(parse_samples(text), expected, "{text}");
    }
}

#[test]
fn ambiguous_table_error_includes_line() {
    for (text, expected_message) in [
        ("cpus;seconds\n1;1.200\n", "line 2: `1.200` could have"),
        ("cpus,seconds\n1,12:30\n", "hours or minutes"),
        ("cpus,seconds\n1,5\n2,4,5\n", "line 3: this row has more cells"),
        ("cpus,seconds,memory\n1,5,16\n", "unit of memory"),
        ("cpus,seconds\n1.5,5\n", "no plain number"),
        ("cpus,seconds\n1,-5\n", "above zero"),
    ] {
        let error = read_table(text).unwrap().unwrap_err().to_string();
        assert!(error.contains(expected_message), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: prop::test_runner::RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn fit_recovers_amdahls_law(serial in 0.0..500.0, parallel in 100.0..9000.0) {
        let compute_true_time = |count: f64| serial + parallel / count;
        let predict_at = |count| report_from_pairs(Axis::Cpus, [1.0, 2.0, 4.0, 8.0].map(|n| (n, compute_true_time(n))), count).predicted.unwrap();
        prop_assert!((predict_at(6.0).seconds / compute_true_time(6.0) - 1.0).abs() < 1e-6);
        prop_assert!((predict_at(32.0).low..predict_at(32.0).high).contains(&compute_true_time(32.0)));
    }

    #[test]
    fn interval_contains_noisy_power_law(start_up in 0.0..100.0, exponent in 0.8..2.5f64, noise in prop::array::uniform4(0.99..1.01)) {
        let compute_true_time = |size: f64| start_up + 100.0 * size.powf(exponent);
        let pairs = [1.0, 2.0, 4.0, 8.0].into_iter().zip(noise).map(|(size, noise)| (size, compute_true_time(size) * noise));
        let predicted = report_from_pairs(Axis::Size, pairs, 64.0).predicted.unwrap();
        prop_assert!((predicted.low..predicted.high).contains(&compute_true_time(64.0)) && predicted.high / predicted.low < 2.0, "{predicted:?}");
    }

    #[test]
    fn arbitrary_table_does_not_panic(body in "[0-9,;:.\\n\\-e xé\"]{0,80}", axis in "cpus|size|split|node_type") {
        if let Some(Ok((axis, samples, _))) = read_table(&format!("{axis},seconds\n1,5\n{body}")) {
            let _ = build_report(axis, &samples, &ReportOptions { prediction_value: axis.is_numeric().then_some(7.0), ..make_default_options() });
        }
    }
}

fn read_report(table: &str) -> Report {
    let (axis, samples, _) = read_table(table).unwrap().unwrap();
    build_report(axis, &samples, &make_default_options()).unwrap()
}

#[test]
fn impossible_results_recommend_nothing() {
    for table in [
        "cpus,seconds\n1,40\n2,2\n4,2\n",
        "cpus,seconds\n1,2\n2,2\n4,40\n",
        "nodes,seconds\n1,900\n2,800\n4,700\n8,120\n",
        "node_type,seconds\na,40\nb,2\na,2\nb,2\n",
        "size,seconds\n10,40\n20,2\n40,2\n",
    ] {
        let report = read_report(table);
        assert!(report.is_implausible && report.recommended.is_none(), "{table}");
    }
    assert_eq!(read_report("cpus,seconds\n1,900\n2,290\n").recommended, Some(AxisValue::Number(2.0)));
}

#[test]
fn trial_with_far_less_cpu_time_recommends_nothing() {
    let make_sample = |cpus: f64, seconds: f64, cpu_seconds: f64| Sample {
        seconds: Some(seconds),
        cpu_seconds: Some(cpu_seconds),
        ..Sample::new(AxisValue::Number(cpus))
    };
    for (cpu_seconds, is_implausible) in [(3.0, true), (42.0, false)] {
        let samples = [make_sample(1.0, 40.0, 40.0), make_sample(16.0, 3.0, cpu_seconds)];
        assert_eq!(build_report(Axis::Cpus, &samples, &make_default_options()).unwrap().is_implausible, is_implausible);
    }
}

#[test]
fn table_skips_failed_and_summary_rows() {
    let table = "node_type,time,exit_code\nSKYLAKE,2m3.456s,0\nskylake,1h 2m,0\nrome,5,1\nrome,#DIV/0!,0\n\
        #REF!,7,0\nrome,90,0:0\nTotal,3938,\n";
    let (_, samples, skipped_lines) = read_table(table).unwrap().unwrap();
    let rows: Vec<_> = samples.iter().map(|sample| (sample.value.to_string(), sample.seconds.unwrap())).collect();
    assert_eq!(rows, [("SKYLAKE".to_owned(), 123.456), ("SKYLAKE".to_owned(), 3720.0), ("rome".to_owned(), 90.0)]);
    assert_eq!(skipped_lines, [4, 5, 6]);
}
