//! Every end-to-end test, in one binary to save link time.

mod adapters;
mod capture_matrix;
mod capture_rules;
mod churn;
mod delivery;
mod gpu_failures;
mod gpu_time;
mod python_stacks;
mod recorded_calls;
mod routes;
mod timeline;
