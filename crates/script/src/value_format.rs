//! Formats a new value in the same style as the value that it replaces.

use jobsize_core::{Bytes, Dialect, Seconds};

/// Formats `size` in the unit of `old` if that is exact. Always preserves the letter case and `B` suffix of `old`.
pub fn format_size_like(old: &str, size: Bytes, dialect: Dialect) -> String {
    let suffix = old.trim_start_matches(|c: char| !c.is_ascii_alphabetic());
    let unit = Bytes::parse(&format!("1024{suffix}"), dialect).map(|sample| sample.0 / 1024);
    let is_unit_reusable = Bytes::parse(old, dialect).is_some_and(|old| old.0 > 0) && !suffix.ends_with(['w', 'W']);
    let canonical = size.format_for_dialect(dialect);
    match unit {
        Some(unit) if is_unit_reusable && unit > 1 && size.0.is_multiple_of(unit) => {
            format!("{}{suffix}", size.0 / unit)
        }
        Some(2..) if is_unit_reusable && !suffix.is_empty() && size.0.is_multiple_of(1024) => {
            let (number, canonical_suffix) =
                canonical.split_at(canonical.bytes().take_while(u8::is_ascii_digit).count());
            let is_lowercase = suffix.starts_with(|c: char| c.is_ascii_lowercase());
            let letter = if is_lowercase {
                canonical_suffix[..1].to_ascii_lowercase()
            } else {
                canonical_suffix[..1].to_ascii_uppercase()
            };
            format!("{number}{letter}{}", &suffix[1..])
        }
        _ => canonical,
    }
}

/// Formats `time` in the format of `old`, unless that cannot represent `time` or is `M:S`, which is often misread as
/// hours and minutes.
pub fn format_time_like(old: &str, time: Seconds, dialect: Dialect) -> String {
    if Seconds::parse(old, dialect).is_none_or(|old| old.0 == 0) || old.contains('.') {
        return time.to_string();
    }
    let (days, hours, minutes, seconds) = (time.0 / 86_400, time.0 / 3600 % 24, time.0 / 60 % 60, time.0 % 60);
    let fields: Vec<&str> = old.split(['-', ':']).collect();
    let pad_field =
        |field_index: usize, value: u64| format!("{value:0width$}", width = fields[field_index].len().min(2));
    match (old.contains('-'), fields.len()) {
        (true, 2) if minutes + seconds == 0 => format!("{}-{}", pad_field(0, days), pad_field(1, hours)),
        (true, 3) if seconds == 0 => format!("{}-{}:{minutes:02}", pad_field(0, days), pad_field(1, hours)),
        (true, _) => format!("{}-{}:{minutes:02}:{seconds:02}", pad_field(0, days), pad_field(1, hours)),
        (false, 1) => time.0.div_ceil(dialect.syntax().time_unit_seconds).to_string(),
        (false, 3) => format!("{}:{minutes:02}:{seconds:02}", pad_field(0, time.0 / 3600)),
        (false, 4) => format!("{}:{hours:02}:{minutes:02}:{seconds:02}", pad_field(0, days)),
        _ => time.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Dialect::{Pbs, Slurm, Torque};

    #[test]
    fn size_preserves_unit_and_case() {
        for (old, mib, dialect, expected) in [
            ("64GB", 3072, Slurm, "3GB"),
            ("64g", 500, Slurm, "500m"),
            ("4000", 2048, Slurm, "2048"),
            ("1T", 2048, Slurm, "2G"),
            ("8000000K", 2, Slurm, "2048K"),
            ("0", 4096, Slurm, "4G"),
            ("2.5G", 2560, Slurm, "2560M"),
            ("32Gb", 1536, Pbs, "1536Mb"),
            ("30", 1024, Pbs, "1gb"),
            ("4gw", 1024, Torque, "1gb"),
        ] {
            assert_eq!(format_size_like(old, Bytes::MIB * mib, dialect), expected, "{old}");
        }
    }

    #[test]
    fn time_preserves_format() {
        for (old, minutes, dialect, expected) in [
            ("600", 90, Slurm, "90"),
            ("12:00", 15, Slurm, "00:15:00"),
            ("4:00:00", 15, Slurm, "0:15:00"),
            ("168:00:00", 15, Slurm, "00:15:00"),
            ("2-00", 1500, Slurm, "1-01"),
            ("2-00", 90, Slurm, "0-01:30:00"),
            ("0-04:00", 90, Slurm, "0-01:30"),
            ("UNLIMITED", 90, Slurm, "01:30:00"),
            ("3600", 15, Pbs, "900"),
            ("01:00:00:00", 1500, Torque, "01:01:00:00"),
        ] {
            assert_eq!(format_time_like(old, Seconds::MINUTE * minutes, dialect), expected, "{old}");
        }
    }
}
