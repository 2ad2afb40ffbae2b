//! Evenhand on real Redis, with real processes. docs/guarantees.md maps promises to these tests.

mod batching;
mod gates;
mod hosts;
mod interfaces;
mod jobs;
mod neighbours;
mod on_call;
mod operations;
mod placement;
mod scaling;
mod schedules;
mod simulation;
mod support;
mod tenants;
mod waiting;
mod workers;
