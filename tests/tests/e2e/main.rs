//! Every end-to-end test, in one binary to save link time.

mod adapters;
mod capture_matrix;
mod capture_rules;
mod churn;
mod command;
mod delivery;
mod flight;
mod gpu_failures;
mod gpu_suite;
mod gpu_time;
mod host_memory;
mod inspect;
mod layers;
mod native_frames;
mod newer_calls;
mod python_stacks;
mod ranks;
mod real_traces;
mod recorded_calls;
mod replay_timer;
mod routes;
mod size_cap;
mod surroundings;
mod timeline;
