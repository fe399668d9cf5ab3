//! Every end-to-end test, in one binary to save link time.

mod capture_matrix;
mod delivery;
mod recorded_calls;
mod routes;
