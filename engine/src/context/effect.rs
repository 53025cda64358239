//! Calls of outside systems.

use std::{
    any::type_name,
    fmt::{Debug, Display},
};

use decklog_store::{Answer, Call, journal::MAX_VALUE_BYTES, withhold::SENSITIVE};
use serde::{Serialize, de::DeserializeOwned};

use super::{Context, intercept::intercepted};

/// Why an effect gave no output.
#[derive(Debug, thiserror::Error)]
pub enum EffectError<E: Display + Debug> {
    /// The call returned this error.
    #[error("{0}")]
    Failed(E),
    /// The service could not be built, or the answer was lost or cannot be recorded. The call may have taken effect.
    #[error("{0}")]
    Unknown(String),
}

impl Context {
    /// Calls a [service](crate::App::service), with the input and the result on record. Replay answers from there.
    ///
    /// ```
    /// # use decklog::{Context, Result};
    /// struct Dns;
    ///
    /// impl Dns {
    ///     async fn zone_of(&self, host: String) -> Result<String, String> {
    ///         host.split_once('.').map(|(_, zone)| zone.into()).ok_or(format!("{host} has no zone"))
    ///     }
    /// }
    ///
    /// async fn zone(cx: Context) -> Result<String> {
    ///     Ok(cx.effect("zone", "shop.example.com".to_owned(), Dns::zone_of).await?)
    /// }
    /// ```
    ///
    /// Pass all that the call depends on as `input`, because replay compares nothing else. The handler gets the result
    /// back from its JSON when live too, so a type that loses something in serde shows it at once.
    pub async fn effect<S, I, O, E>(
        &self,
        name: &str,
        input: I,
        call: impl AsyncFnOnce(&S, I) -> Result<O, E>,
    ) -> Result<O, EffectError<E>>
    where
        S: Send + Sync + 'static,
        I: Serialize,
        O: Serialize + DeserializeOwned,
        E: Serialize + DeserializeOwned + Display + Debug,
    {
        let unknown = |problem: String| EffectError::Unknown(format!("the effect {name} failed: {problem}"));
        let recorded = Call::Effect { name: name.into(), input: encode(&input).map_err(unknown)? };
        let services = &self.declared.shared.services;
        let interceptor = services.interceptor.as_deref();
        let perform = async {
            if let Some(answer) = interceptor.and_then(|interceptor| interceptor.recorded_answer(&recorded)) {
                return answer;
            }
            let service = match services.get::<S>().await {
                Ok(service) => service,
                Err(problem) => return Answer::Lost(problem),
            };
            match call(&service, input).await {
                Ok(output) => encode(&output).map_or_else(Answer::Lost, Answer::Returned),
                Err(error) => encode(&error).map_or_else(Answer::Lost, Answer::Failed),
            }
        };
        // On the heap, since each future around it would hold another copy.
        let perform = Box::pin(perform);
        let perform = async { services.run(perform).await.unwrap_or_else(Answer::Lost) };
        let perform = intercepted(interceptor, name, type_name::<E>(), perform);
        match self.backend.effect(&recorded, services.limit_of::<S>(), perform).await {
            Answer::Returned(json) => decode(&json).map_err(unknown),
            Answer::Failed(json) => Err(decode(&json).map_or_else(unknown, EffectError::Failed)),
            Answer::Lost(problem) => Err(unknown(problem)),
            Answer::Response(_) | Answer::Unchanged(_) | Answer::Woke => {
                Err(unknown("the journal's answer is not an effect's".into()))
            }
        }
    }
}

fn encode(value: &impl Serialize) -> Result<String, String> {
    let json = serde_json::to_string(value).map_err(|error| format!("its value cannot be recorded: {error}"))?;
    let too_large = || format!("its value is past the limit of {} MiB", MAX_VALUE_BYTES >> 20);
    (json.len() <= MAX_VALUE_BYTES).then_some(json).ok_or_else(too_large)
}

fn decode<T: DeserializeOwned>(json: &str) -> Result<T, String> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json)).map_err(|error| {
        let reason = if json.contains(SENSITIVE) { error.path().to_string() } else { error.to_string() };
        format!("its value does not come back from JSON: {reason}")
    })
}
