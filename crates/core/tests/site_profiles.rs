use jobsize_core::site::{BUILT_IN_PROFILES, GpuModel, Profile, get_gpu_models};
use jobsize_core::{Bytes, Seconds, Site};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[test]
fn built_in_profiles_round_trip_through_toml() {
    assert_eq!(BUILT_IN_PROFILES.len(), 7);
    for (name, text) in BUILT_IN_PROFILES {
        Profile::parse(text, name).unwrap();
        let site = Site::load_built_in(name).unwrap();
        assert_eq!(site.name, *name);
        let reparsed = Site::parse(&Profile::from_site(&site, "copy").to_toml()).unwrap();
        assert_eq!(Site { origins: site.origins.clone(), ..reparsed }, site);
    }
}

#[test]
fn inherited_values_record_their_origin() {
    let site = Site::load_built_in("eth-ideal-starter").unwrap();
    assert!(
        site.policy.is_forbidden("mem") && site.policy.is_forbidden("qos") && !site.policy.is_forbidden("job-name")
    );
    assert_eq!(site.origins["policy.options.mem.forbidden"], "built-in eth-euler");
    assert_eq!(site.origins["policy.limits.max_cpus"], "built-in eth-ideal-starter");
}

#[test]
fn overriding_list_resets_unlisted_flag() {
    let user_profile = Profile::parse("[[nodes]]\nname = 'only'", "own").unwrap();
    let site = Site::from_layers([Profile::load_built_in("eth-euler").unwrap(), user_profile]).unwrap();
    assert_eq!((site.nodes.len(), site.unlisted_nodes, site.unlisted_queues), (1, false, true));
}

#[test]
fn parse_error_reports_line_and_cause() {
    for (text, expected_line, expected_cause) in [
        ("name = 'x'\n\n[limits]\nmax_tme = '1h'", 4, "unknown key `max_tme`"),
        ("[[nodes]]\nname = 'a'\nmemory = 512", 3, "a size with its unit"),
        ("[[nodes]]\nname = 'a'\nmemory = '1,024G'", 3, "a size with its unit"),
        ("\n[[nodes]]\ncores = 4", 2, "`name`"),
        ("[limits]\nmax_time = '12:00'", 2, "a time with its unit"),
        ("\ntarget = 80", 2, "from 0 to 1"),
        ("[billing]\ncpu = -1", 2, "not negative"),
        ("[policy.options]\ntime = { pattern = '(' }", 2, "group"),
        ("name = 'x'\ndialect = slurm", 2, "quote"),
    ] {
        let error = Site::parse(text).unwrap_err();
        assert_eq!(error.line, Some(expected_line), "{error}");
        assert!(error.message.contains(expected_cause), "{error}");
    }
}

#[test]
fn sizes_and_durations_accept_common_formats() {
    for size in ["1536G", "1536 GB", "1536gib", "1.5T", "1,5 TiB", "1572864M"] {
        let site = Site::parse(&format!("\u{feff}[limits]\r\nmax_memory = '{size}'\r\n")).unwrap();
        assert_eq!(site.limits.max_memory, Some(Bytes::GIB * 1536), "{size}");
    }
    for time in ["48h", "2 D", "2880min", "2880m", "48:00:00", "2-00:00:00"] {
        assert_eq!(
            Site::parse(&format!("limits.max_time = '{time}'")).unwrap().limits.max_time,
            Some(Seconds::DAY * 2)
        );
    }
}

#[test]
fn gpu_name_resolves_to_vram_unless_ambiguous() {
    assert!(get_gpu_models().iter().all(|model| model.iter_slices().count() == model.mig.len()));
    for (name, gb) in [
        ("NVIDIA A100-SXM4-40GB", Some(40)),
        ("a100_80gb", Some(80)),
        ("a100", None),
        ("a100_3g.20gb", Some(20)),
        ("1g.5gb", Some(5)),
        ("h100", Some(80)),
        ("NVIDIA H100 NVL", Some(94)),
        ("nvidia_geforce_rtx_2080_ti", Some(11)),
        ("rtx4090", Some(24)),
        ("A10G", Some(24)),
        ("l40s", Some(48)),
        ("v100-32g", Some(32)),
        ("Quadro T4000", None),
        ("gh200", None),
    ] {
        assert_eq!(GpuModel::get_vram_by_name(name), gb.map(|gb| Bytes::GIB * gb), "{name}");
    }
    assert_eq!(
        GpuModel::find_unique("NVIDIA H100 80GB HBM3").unwrap().iter_slices().next(),
        Some(("1g.10gb", Bytes::GIB * 10))
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 200, failure_persistence: None, ..Default::default() })]

    #[test]
    fn corrupt_profile_parses_or_reports_line(profile_index in 0..6usize, offset in 0..4000usize, deleted_length in 0..9usize, replacement in "[ -~\né]{0,4}") {
        let mut text: Vec<char> = BUILT_IN_PROFILES[profile_index].1.chars().collect();
        let offset = offset % text.len();
        text.splice(offset..(offset + deleted_length).min(text.len()), replacement.chars());
        let text: String = text.into_iter().collect();
        if let Err(error) = Site::parse(&text) {
            prop_assert!(error.line.is_some_and(|error_line| error_line <= text.lines().count() + 1), "{error}");
        }
    }
}
