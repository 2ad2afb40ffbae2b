//! Any number of cells as one. Each decision is still made inside a cell; this only finds the right one to ask.

mod advice;
mod checks;
mod directory;
mod duties;
pub(crate) mod events;
mod failures;
mod forwards;
mod jobs;
mod keys;
mod lists;
mod quotas;
mod routing;
pub(crate) mod state;
mod sums;
mod tenants;
mod upgrade;
