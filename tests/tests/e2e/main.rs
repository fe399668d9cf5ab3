//! Every end-to-end test, in one binary to save link time.

mod adapters;
mod capture_matrix;
mod delivery;
mod python_stacks;
mod recorded_calls;
mod routes;
