//! Renders results as terminal text or CSV. Performs no I/O itself.

pub mod advice;
pub mod audit;
pub mod chart;
pub mod check;
pub mod csv;
pub mod diff;
pub mod report;
pub mod site;
pub mod study;
pub mod style;
pub mod table;
pub mod watch;
pub mod workflow;
