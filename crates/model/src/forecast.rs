//! The distribution of a job's required amount, and the request that minimises the expected cost.
//!
//! Amounts lie on a logarithmic grid, as fractions of an upper bound. Each past run adds a Laplace kernel. A Laplace
//! tail decays by a constant factor per step, so two passes convolve any number of runs, in all widths at once.

const OCTAVES_BELOW: usize = 10;
const OCTAVES_ABOVE: usize = 1;
/// Widths double from one lane to the next.
const LANE_COUNT: usize = 8;
const MIN_LOG_WIDTH: f32 = -6.0;
/// This fraction of each kernel is four times as wide, because real jobs have heavy tails.
const HEAVY_TAIL_FRACTION: f32 = 1.0 / 16.0;
/// Prevents subnormal numbers, which are slow, in the convolution passes.
const SUBNORMAL_GUARD: f32 = 1e-20;

type Lanes = [f32; LANE_COUNT];

/// The penalties for a kill, in addition to its wasted reservation, and the constraints on the request.
#[derive(Debug, Clone, Copy)]
pub(crate) struct CostParameters {
    /// As a multiple of the upper bound.
    pub kill_penalty: f32,
    /// As a multiple of the amount that the killed job required.
    pub lost_work_penalty: f32,
    pub max_kill_probability: f32,
    /// As a fraction of the upper bound.
    pub min_fraction: f32,
}

#[derive(Debug)]
pub(crate) struct Forecast {
    steps_per_octave: usize,
    mass: Vec<Lanes>,
    total_weight: f32,
    /// The lowest step that has any mass. Requests below it are not evaluated.
    first_step: usize,
}

impl Forecast {
    pub fn new(steps_per_octave: usize) -> Self {
        let step_count = (OCTAVES_BELOW + OCTAVES_ABOVE) * steps_per_octave + 2;
        Self { steps_per_octave, mass: vec![[0.0; LANE_COUNT]; step_count], total_weight: 0.0, first_step: step_count }
    }

    /// Adds a kernel of `weight` at `centre` octaves above the upper bound, with a scale of `2^log_width` octaves.
    pub fn add_kernel(&mut self, weight: f32, centre: f32, log_width: f32) {
        let octave = (centre + OCTAVES_BELOW as f32).clamp(0.0, (OCTAVES_BELOW + OCTAVES_ABOVE) as f32);
        let (step, upper_fraction) = split_integer_fraction(octave * self.steps_per_octave as f32);
        let (lane, wider_fraction) =
            split_integer_fraction((log_width - MIN_LOG_WIDTH).clamp(0.0, LANE_COUNT as f32 - 1.001));
        for (lanes, weight) in
            self.mass[step..].iter_mut().zip([weight * (1.0 - upper_fraction), weight * upper_fraction])
        {
            lanes[lane] += weight * (1.0 - wider_fraction);
            lanes[lane + 1] += weight * wider_fraction;
        }
        self.total_weight += weight;
        self.first_step = self.first_step.min(step);
    }

    /// Returns the request that minimises the expected reservation, with a doubled retry after each kill, plus the kill
    /// penalties. The result is a fraction of the upper bound, which is assumed to be sufficient.
    pub fn find_optimal_fraction(mut self, parameters: CostParameters) -> f64 {
        let (per_octave, upper_step) = (self.steps_per_octave, OCTAVES_BELOW * self.steps_per_octave);
        let probabilities = self.compute_kill_probabilities();
        let step_ratio = (-1.0 / per_octave as f32).exp2();
        let min_step = upper_step.saturating_sub((-parameters.min_fraction.log2() * per_octave as f32) as usize);
        let mut retry_costs = vec![0.0; upper_step + per_octave];
        let (mut best_step, mut min_cost, mut request, mut expected_excess) = (upper_step, 1.0, 1.0, 0.0);
        for step in (min_step.max(self.first_step)..upper_step).rev() {
            let probability = probabilities[step - self.first_step];
            expected_excess += probability * request * (1.0 - step_ratio);
            request *= step_ratio;
            if probability > parameters.max_kill_probability {
                break;
            }
            retry_costs[step] = probability * 2.0 * request + retry_costs[step + per_octave];
            let lost_work = expected_excess + probability * request;
            let cost = request
                + retry_costs[step]
                + parameters.kill_penalty * probability
                + parameters.lost_work_penalty * lost_work;
            if cost < min_cost {
                (best_step, min_cost) = (step, cost);
            }
        }
        (-((upper_step - best_step) as f64) / per_octave as f64).exp2()
    }

    /// Returns, for each step from `first_step`, the probability that the required amount exceeds it.
    fn compute_kill_probabilities(&mut self) -> Vec<f32> {
        let decay: Lanes = std::array::from_fn(|lane| {
            (-1.0 / (self.steps_per_octave as f32 * (lane as f32 + MIN_LOG_WIDTH).exp2())).exp()
        });
        let mut probabilities = Vec::with_capacity(self.mass.len());
        let mut from_below = [0.0; LANE_COUNT];
        for lanes in &mut self.mass[self.first_step..] {
            *lanes = with_heavy_tail(*lanes);
            from_below = std::array::from_fn(|lane| from_below[lane] * decay[lane] + lanes[lane] + SUBNORMAL_GUARD);
            probabilities.push(sum_lanes(from_below) / 2.0);
        }
        let (mut from_above, mut mass_above) = ([0.0; LANE_COUNT], 0.0);
        for (lanes, probability) in self.mass[self.first_step..].iter().zip(&mut probabilities).rev() {
            *probability = (*probability + mass_above - sum_lanes(from_above) / 2.0).max(0.0) / self.total_weight;
            from_above = std::array::from_fn(|lane| (from_above[lane] + lanes[lane] + SUBNORMAL_GUARD) * decay[lane]);
            mass_above += sum_lanes(*lanes);
        }
        probabilities
    }
}

fn with_heavy_tail(lanes: Lanes) -> Lanes {
    let [a, b, c, d, e, f, g, h] = lanes;
    let widened = [0.0, 0.0, a, b, c, d, e, f + g + h];
    std::array::from_fn(|lane| lanes[lane] + HEAVY_TAIL_FRACTION * (widened[lane] - lanes[lane]))
}

/// Sums the lanes pairwise, so that the compiler can vectorise it.
fn sum_lanes([a, b, c, d, e, f, g, h]: Lanes) -> f32 {
    ((a + e) + (c + g)) + ((b + f) + (d + h))
}

fn split_integer_fraction(position: f32) -> (usize, f32) {
    let integer_part = position as u32;
    (integer_part as usize, position - integer_part as f32)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NO_PENALTIES: CostParameters =
        CostParameters { kill_penalty: 0.0, lost_work_penalty: 0.0, max_kill_probability: 1.0, min_fraction: 0.0 };

    #[test]
    fn kill_probabilities_match_laplace_tail() {
        let mut forecast = Forecast::new(16);
        forecast.add_kernel(0.0, -10.0, 0.0);
        forecast.add_kernel(3.0, -4.0, -2.0);
        for (step, probability) in forecast.compute_kill_probabilities().into_iter().enumerate() {
            let distance = step as f32 / 16.0 - 6.0;
            let tail = |width: f32| (-distance.abs() / width).exp() / 2.0;
            let tail = (1.0 - HEAVY_TAIL_FRACTION) * tail(0.25) + HEAVY_TAIL_FRACTION * tail(1.0);
            let expected = if distance < 0.0 { 1.0 - tail } else { tail };
            assert!((probability - expected).abs() < 1e-5, "step {step}: {probability}, not {expected}");
        }
    }

    /// Returns the optimal fraction when 90% of runs require 1/8 of the upper bound, and 10% require nearly half.
    fn optimize_bimodal_forecast(parameters: CostParameters) -> f64 {
        let mut forecast = Forecast::new(48);
        forecast.add_kernel(9.0, -3.0, MIN_LOG_WIDTH);
        forecast.add_kernel(1.0, -1.2, MIN_LOG_WIDTH);
        forecast.find_optimal_fraction(parameters)
    }

    #[test]
    fn kill_penalty_or_limit_covers_rare_large_run() {
        assert!((0.125..0.14).contains(&optimize_bimodal_forecast(NO_PENALTIES)));
        for parameters in [
            CostParameters { kill_penalty: 5.0, ..NO_PENALTIES },
            CostParameters { lost_work_penalty: 10.0, ..NO_PENALTIES },
            CostParameters { max_kill_probability: 0.02, ..NO_PENALTIES },
        ] {
            assert!((0.435..0.5).contains(&optimize_bimodal_forecast(parameters)), "{parameters:?}");
        }
        assert!((0.7..0.72).contains(&optimize_bimodal_forecast(CostParameters { min_fraction: 0.7, ..NO_PENALTIES })));
    }
}
