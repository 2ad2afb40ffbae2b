//! What a worker is told of an attempt that begins on it.
#![allow(missing_docs)]

use std::collections::BTreeMap;

use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::lua_values::OrFlag;
use crate::model::ids::{Id, Token};
use crate::model::json::Json;
use crate::model::metadata;
use crate::model::placement::Gang;
use crate::model::results::Kin;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct GrantOptions {
    pub timeout_ms: Option<u64>,
    pub stall_timeout_ms: Option<u64>,
    pub deadline_in_ms: Option<u64>,
    pub metadata: BTreeMap<String, String>,
    pub traceparent: Option<String>,
    pub resources: BTreeMap<String, f64>,
    pub gpus: Option<Vec<String>>,
    pub gang: Option<Box<Gang>>,
    /// Its tenant's, for a worker that isolates.
    pub weight: Option<f64>,
    pub has_checkpoint: bool,
    pub has_steps: bool,
    pub results: Option<Handed>,
    pub has_quota: bool,
    /// It has a key, or a place in a quota's concurrency, so it must not end while its handler runs.
    pub is_exclusive: bool,
}

/// Whose results an attempt is handed.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Handed {
    /// Its job has waited for them.
    Children,
    Stage,
    /// The same, where both stages are so large that a job should get them only if it asks.
    WideStage,
}

impl Handed {
    pub fn kin(self) -> Kin {
        if self == Self::Children { Kin::Children } else { Kin::Stage }
    }
}

#[derive(Clone, Debug)]
pub struct Grant {
    pub id: Id,
    pub token: Token,
    pub tenant: String,
    pub task: String,
    /// Empty for a payload that `input` must fetch.
    pub payload: Json,
    pub attempt: u64,
    pub options: GrantOptions,
}

/// Grants as Lua lists them: eight values for each, and no payloads.
#[derive(Clone, Debug, Default)]
pub(crate) struct Rows(Vec<Grant>);

impl Rows {
    pub fn with_payloads(self, payloads: impl IntoIterator<Item = Vec<u8>>) -> Vec<Grant> {
        let mut grants = self.0;
        grants.iter_mut().zip(payloads).for_each(|(grant, payload)| grant.payload = Json::stored(payload));
        grants
    }
}

impl<'de> Deserialize<'de> for Rows {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de> Visitor<'de> for Rows {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a list of grants")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut values: A) -> Result<Self, A::Error> {
        fn next<'de, T: Deserialize<'de>, A: SeqAccess<'de>>(values: &mut A) -> Result<T, A::Error> {
            values.next_element()?.ok_or_else(|| Error::custom("a grant is cut short"))
        }
        while let Some(id) = values.next_element()? {
            let values = &mut values;
            let (token, tenant, task, attempt) = (next(values)?, next(values)?, next(values)?, next(values)?);
            let (timeout_ms, OrFlag::<String>(text), OrFlag(extras)) =
                (next(values)?, next(values)?, next(values)?);
            let options = GrantOptions {
                timeout_ms: Some(timeout_ms).filter(|ms| *ms > 0),
                metadata: text.as_deref().map(metadata::split).unwrap_or_default(),
                ..extras.unwrap_or_default()
            };
            self.0.push(Grant {
                id,
                token,
                tenant,
                task,
                payload: Json::stored(Vec::new()),
                attempt,
                options,
            });
        }
        Ok(self)
    }
}
