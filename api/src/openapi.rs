//! The OpenAPI document: what the routes say of themselves, and what is true of them all.

use axum::body::Bytes;
use serde_json::json;

use crate::problem::MEDIA_TYPE;

/// The finished document, as JSON.
#[derive(Clone)]
pub(crate) struct Document(pub Bytes);

pub(crate) fn finish(document: utoipa::openapi::OpenApi, base_path: &str) -> Document {
    let mut document = serde_json::to_value(document).unwrap_or_default();
    if !base_path.is_empty() {
        document["servers"] = json!([{"url": base_path}]);
    }
    document["components"]["securitySchemes"] = json!({"bearer": {"type": "http", "scheme": "bearer"}});
    let problem = json!({
        "description": "A problem. A limit answers 429 with Retry-After, and an unreachable Redis 503.",
        "content": {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
    });
    for (path, item) in document["paths"].as_object_mut().into_iter().flatten() {
        for operation in item.as_object_mut().into_iter().flat_map(|item| item.values_mut()) {
            operation["responses"]["default"] = problem.clone();
            operation["security"] = if path.starts_with("/v1/") || path == "/metrics" {
                json!([{"bearer": []}])
            } else {
                json!([])
            };
        }
    }
    Document(document.to_string().into())
}
