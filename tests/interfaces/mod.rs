//! The HTTP API, the command line and the dashboard.

mod cli;
pub mod dashboard;
mod examples;
pub mod http;
mod monitoring;
pub mod roles;
