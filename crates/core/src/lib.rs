//! Types shared by all other crates: units, requests, jobs, sites and findings. No I/O.

pub mod columns;
pub mod commands;
pub mod dialect;
pub mod finding;
pub mod hostlist;
pub mod job;
pub mod job_id;
pub mod log;
pub mod merge;
pub mod request;
pub mod series;
pub mod site;
pub mod summary;
pub mod table;
pub mod text;
pub mod threaded_programs;
pub mod units;
pub mod usage;
pub mod waiting;
pub mod work;

pub use dialect::Dialect;
pub use finding::{Finding, Severity};
pub use job::{Job, State};
pub use job_id::JobId;
pub use request::{Request, RequestPart, Resources};
pub use series::Series;
pub use site::Site;
pub use text::Text;
pub use units::{Bytes, CpuTime, Seconds};
