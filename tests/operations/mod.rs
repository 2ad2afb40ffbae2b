//! Running Evenhand in production: faults, deployments, repairs and upgrades.

mod containers;
mod deployment;
mod doctor;
mod manual;
mod pools;
pub mod production;
mod redis_faults;
mod reference;
mod soak;
mod stored_formats;
mod upgrade;
