//! Projects the need of a set of runs onto other work, from their spread and their input sizes.

/// The headroom for work that no run has done, even if all runs agree exactly.
const OTHER_WORK_FACTOR: f64 = 1.25;
/// Sizes within this ratio are alike.
const SIMILAR_SIZE_RATIO: f64 = 1.25;
/// A trend needs three sizes, of which the largest is at least this multiple of the smallest.
const MIN_TREND_RANGE: f64 = 1.5;
/// A trend explains the needs if it predicts them all to within this ratio of one another.
const MAX_RESIDUAL_RATIO: f64 = 1.5;
/// Past this multiple of the largest size, need is taken to grow at least in proportion.
const MAX_TREND_REACH: f64 = 4.0;
const HEADROOM_PER_OCTAVE: f64 = 0.25;
/// Without a trend, need may grow with the square of the size.
const ASSUMED_EXPONENT: i32 = 2;
const MAX_EXPONENT: f64 = 3.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    /// The input's size, if known.
    pub size: Option<f64>,
    pub need: f64,
}

/// The next run's need, as multiples of the largest need so far.
#[derive(Clone, Copy, Debug)]
pub(super) struct Projection {
    pub bound: f64,
    pub expected: f64,
    /// The next size over the largest so far.
    pub size_ratio: Option<f64>,
    pub is_beyond_sizes: bool,
    /// Whether need grew with size.
    pub follows_size: bool,
}

/// Needs that differ by less than `noise` agree. Without `is_other_work`, the runs differ only in their input's size.
pub(super) fn project_need(samples: &[Sample], next_size: Option<f64>, noise: f64, is_other_work: bool) -> Projection {
    let max_need = samples.iter().map(|sample| sample.need).fold(1.0, f64::max);
    let mut points: Vec<(f64, f64)> = samples.iter().filter_map(|sample| Some((sample.size?, sample.need))).collect();
    points.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1)));
    let size_ratio = next_size.zip(points.last()).map(|(next_size, largest)| next_size / largest.0.max(1.0));
    let trend = Trend::fit(&points, noise).filter(|_| points.len() == samples.len() && size_ratio.is_some());
    let follows_size = trend.as_ref().is_some_and(|trend| trend.slope > 0.0 && trend.has_growth);
    let (growth, expected) = match (size_ratio.unwrap_or(1.0), &trend) {
        (ratio @ ..=1.0, Some(_)) if follows_size => {
            // The runs up to the first whose input was no smaller bound the need.
            let next_size = ratio * points[points.len() - 1].0;
            let size_bound = points.iter().find(|point| point.0 >= next_size).map_or(f64::MAX, |point| point.0);
            let need = points.iter().filter(|point| point.0 <= size_bound).map(|point| point.1).fold(1.0, f64::max);
            (need / max_need, need / max_need)
        }
        (..=1.0, _) => (1.0, 1.0),
        (ratio, Some(trend)) => {
            let expected = 1.0 + trend.compute_increase(ratio) / max_need;
            let within_reach = 1.0 + trend.compute_increase(ratio.min(MAX_TREND_REACH)) / max_need;
            let power_law = ratio.powf(trend.mean_exponent);
            (expected.max(within_reach * ratio / MAX_TREND_REACH).max(power_law), expected)
        }
        (ratio, None) => (ratio.powi(ASSUMED_EXPONENT), ratio),
    };
    let distance_factor = 1.0 + HEADROOM_PER_OCTAVE * size_ratio.unwrap_or(1.0).log2().max(0.0);
    let spread = trend.map_or(f64::MAX, |trend| trend.residual_ratio).min(compute_spread(samples, max_need, noise));
    // The next of n runs is rarely further above their maximum than they are spread, and less so as n grows.
    let spread_factor = OTHER_WORK_FACTOR * spread.powf((3.0 / samples.len().max(3) as f64).max(0.25));
    Projection {
        bound: growth * distance_factor * if is_other_work { spread_factor } else { 1.0 },
        expected,
        size_ratio,
        is_beyond_sizes: size_ratio > Some(SIMILAR_SIZE_RATIO),
        follows_size,
    }
}

/// Returns the ratio of the largest need to the lower quartile.
fn compute_spread(samples: &[Sample], max_need: f64, noise: f64) -> f64 {
    let mut needs: Vec<f64> = samples.iter().map(|sample| sample.need).collect();
    needs.sort_by(f64::total_cmp);
    needs
        .get(needs.len().saturating_sub(1) / 4)
        .map_or(1.0, |quartile| ((max_need + noise) / (quartile + noise)).max(1.0))
}

/// How need grows at the upper end of the measured sizes.
struct Trend {
    max_size: f64,
    /// Need for each unit of size.
    slope: f64,
    /// 1 for linear growth.
    exponent: f64,
    /// The exponent between the smallest and the largest size, which noise affects less.
    mean_exponent: f64,
    residual_ratio: f64,
    /// Whether the need at the largest size is well above that at the smallest.
    has_growth: bool,
}

impl Trend {
    /// `points` are sizes with their needs, in order. Returns `None` unless size explains need.
    fn fit(points: &[(f64, f64)], noise: f64) -> Option<Self> {
        let (first, last) = (*points.first()?, *points.last()?);
        let inner = points.iter().filter(|point| point.0 > first.0 * 1.05 && point.0 < last.0 / 1.05);
        let center = (first.0 + last.0) / 2.0;
        let middle = *inner.min_by(|a, b| (a.0 - center).abs().total_cmp(&(b.0 - center).abs()))?;
        let compute_slope = |from: (f64, f64), to: (f64, f64)| ((to.1 - from.1) / (to.0 - from.0)).max(0.0);
        let (lower_slope, upper_slope) = (compute_slope(first, middle), compute_slope(middle, last));
        let interpolate =
            |size: f64| middle.1 + (size - middle.0) * if size < middle.0 { lower_slope } else { upper_slope };
        let ratios = points.iter().map(|&(size, need)| (need + noise) / (interpolate(size) + noise));
        let residual_ratio = ratios.clone().fold(0.0, f64::max) / ratios.fold(f64::MAX, f64::min);
        let has_growth = last.1 > first.1 * SIMILAR_SIZE_RATIO;
        // The slope of size^p grows as size^(p - 1), and each slope is that at the middle of its range.
        let curvature = (upper_slope / lower_slope).ln() / ((middle.0 + last.0) / (first.0 + middle.0)).ln();
        let exponent = if has_growth && curvature > 0.0 { (1.0 + curvature).min(MAX_EXPONENT) } else { 1.0 };
        let end_slope = upper_slope * (2.0 * last.0 / (middle.0 + last.0)).powf(exponent - 1.0);
        (last.0 >= first.0 * MIN_TREND_RANGE && residual_ratio <= MAX_RESIDUAL_RATIO).then_some(Self {
            max_size: last.0,
            slope: end_slope.max(compute_slope(first, last)),
            exponent,
            mean_exponent: ((last.1.max(1.0) / first.1.max(1.0)).ln() / (last.0 / first.0).ln())
                .clamp(0.0, MAX_EXPONENT),
            residual_ratio,
            has_growth,
        })
    }

    /// Returns the further need at `ratio` times the largest size.
    fn compute_increase(&self, ratio: f64) -> f64 {
        self.slope * self.max_size * (ratio.powf(self.exponent) - 1.0) / self.exponent
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bound_covers_power_laws_with_overhead_and_noise() {
        let mut random = fastrand::Rng::with_seed(14);
        for _ in 0..3000 {
            let (exponent, overhead) = (0.5 + 1.5 * random.f64(), 300.0 * random.f64());
            let compute_need = |size: f64| overhead + 1000.0 * size.powf(exponent);
            let sizes: Vec<f64> = (0..random.usize(1..8)).map(|_| 1.0 + 9.0 * random.f64()).collect();
            let to_sample =
                |&size: &f64| Sample { size: Some(size), need: compute_need(size) * (0.97 + 0.06 * random.f64()) };
            let samples: Vec<Sample> = sizes.iter().map(to_sample).collect();
            let max_need = samples.iter().map(|sample| sample.need).fold(0.0, f64::max);
            let next_size = sizes.iter().copied().fold(0.0, f64::max) * (0.2 + 3.8 * random.f64());
            let bound = project_need(&samples, Some(next_size), 100.0, false).bound * max_need;
            // The sizer adds at least a fifth.
            assert!(
                bound * 1.2 >= compute_need(next_size),
                "{samples:?}, exponent {exponent}, next {next_size}: {bound}"
            );
        }
    }

    #[test]
    fn linear_trend_is_followed_in_both_directions() {
        let samples = [1.0, 2.0, 3.0, 4.0].map(|size| Sample { size: Some(size), need: 1000.0 * size });
        let project = |next_size| project_need(&samples, Some(next_size), 100.0, false);
        assert_eq!((project(8.0).expected, project(8.0).bound), (2.0, 2.5));
        assert_eq!((project(1.5).bound, project(4.0).bound), (0.5, 1.0));
    }

    #[test]
    fn wider_spread_gives_more_headroom() {
        let project =
            |needs: [f64; 3]| project_need(&needs.map(|need| Sample { size: None, need }), None, 0.0, true).bound;
        assert_eq!((project([8.0, 8.0, 8.0]), project([2.0, 3.0, 8.0])), (1.25, 5.0));
    }
}
