//! Evaluates runs and computes the next resource request. Performs no I/O.

pub mod audit;
pub mod backtest;
pub mod diagnose;
pub mod sizing;
pub mod study;
pub mod summary;
pub mod work;
pub mod workflow;
