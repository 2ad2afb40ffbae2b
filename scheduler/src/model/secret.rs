//! Values that must stay out of logs and panics.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// A value that never prints. It is serialized as itself, since Redis has to store it.
///
/// A private field holds one. A struct whose public field is a secret wraps that field in its own `Debug`.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Secret<T = String>(T);

impl<T> Secret<T> {
    /// Hides a value.
    pub fn new(value: T) -> Self {
        Self(value)
    }

    /// The value, for the code that needs it.
    pub fn expose(&self) -> &T {
        &self.0
    }

    /// The same, by value.
    pub fn into_exposed(self) -> T {
        self.0
    }
}

impl<T> fmt::Debug for Secret<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}

/// Settings by name, as they may be printed. A webhook's address may hold a password.
pub(crate) fn printable(settings: &Map<String, Value>) -> Map<String, Value> {
    let mut settings = settings.clone();
    if let Some(address) = settings.get_mut("webhook_url") {
        *address = format!("{:?}", Secret::new(())).into();
    }
    settings
}

/// Implements `Debug` for a struct with public secrets. `field: value` prints the value in the field's place.
/// Every field must be named, so a new one does not compile until it has been judged.
#[doc(hidden)]
#[macro_export]
macro_rules! debug_fields {
    ($name:ident { $($field:ident $(: $shown:expr)?),+ $(,)? }) => {
        impl ::std::fmt::Debug for $name {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                let Self { $($field),+ } = self;
                $($(let $field = &$shown;)?)+
                f.debug_struct(stringify!($name))$(.field(stringify!($field), $field))+.finish()
            }
        }
    };
}

/// Fails unless a value prints `shown`, and does not print `hunter2`.
#[cfg(test)]
#[track_caller]
pub(crate) fn assert_hides(value: &impl fmt::Debug, shown: &str) {
    let text = format!("{value:?} {value:#?}");
    assert!(text.contains(shown) && text.contains("(hidden)") && !text.contains("hunter2"), "{text}");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_stored_but_not_printed() {
        let secret: Secret = serde_json::from_str(r#""hunter2""#).unwrap();
        assert_eq!(format!("{secret:?}"), "(hidden)");
        assert_eq!(serde_json::to_string(&secret).unwrap(), r#""hunter2""#);
    }
}
