use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::ids::Id;
use super::job::{JobError, State};
use super::json::Json;

/// What has become of one child of a job, or of one job of a stage.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct JobResult {
    /// Its place among the others, from 0.
    pub index: u64,
    pub id: Id,
    pub task: String,
    pub state: State,
    /// Null unless it has succeeded.
    #[schema(value_type = Json, required = false)]
    pub result: Option<Json>,
    /// Why it failed or was cancelled.
    pub error: Option<JobError>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub idempotency_key: Option<String>,
}

/// Whose results an attempt reads.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kin {
    /// Its job's children.
    Children,
    /// The jobs of the stage before its own.
    Stage,
}
