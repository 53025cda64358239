//! Random names and values of the sorts that Pods hold.

use std::sync::LazyLock;

use fastrand::Rng;

const WORDS: &str = "account alert archive audit auth backup basket batch billing booking broker cache catalog \
    checkout claims config content coupon courier credit dispatch document edge email export feature feed fleet \
    forecast fraud gateway geo identity import index ingest inventory invoice ledger loyalty media member message \
    metrics notify offer order partner payment payroll policy portal pricing profile queue quota ranking refund \
    render report review risk routing schedule search session shipping stock storage stream supply sync tax tenant \
    ticket token tracking upload vendor wallet";

pub(super) fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

pub(super) fn word(rng: &mut Rng) -> &'static str {
    static SPLIT: LazyLock<Vec<&str>> = LazyLock::new(|| WORDS.split(' ').collect());
    pick(rng, &SPLIT)
}

/// In the alphabet of Kubernetes' generated names.
pub(super) fn suffix(rng: &mut Rng, length: usize) -> String {
    (0..length).map(|_| char::from(pick(rng, b"bcdfghjklmnpqrstvwxz2456789"))).collect()
}

pub(super) fn digest(rng: &mut Rng) -> String {
    format!("{:032x}{:032x}", rng.u128(..), rng.u128(..))
}

pub(super) fn uid(rng: &mut Rng) -> String {
    let hex = digest(rng);
    format!("{}-{}-4{}-a{}-{}", &hex[..8], &hex[8..12], &hex[12..15], &hex[15..18], &hex[18..30])
}

pub(super) fn release(rng: &mut Rng) -> String {
    format!("{}.{}.{}", rng.u8(0..6), rng.u8(0..40), rng.u8(0..20))
}

/// The name and value of an environment variable.
pub(super) fn setting(rng: &mut Rng) -> (String, String) {
    let (ending, value) = match rng.u8(0..7) {
        0 => (
            "URL",
            format!("https://{}.{}.svc.cluster.local:{}/{}", word(rng), word(rng), rng.u16(8000..9999), word(rng)),
        ),
        1 => ("TIMEOUT_MS", rng.u32(100..60_000).to_string()),
        2 => ("ENABLED", rng.bool().to_string()),
        3 => ("CLIENT_ID", uid(rng)),
        4 => ("BUCKET", format!("{}-{}-{}", word(rng), word(rng), suffix(rng, 8))),
        5 => ("TOPIC", format!("{}.{}.v{}", word(rng), word(rng), rng.u8(1..5))),
        _ => ("ROLE_ARN", format!("arn:aws:iam::{:012}:role/{}", rng.u64(..1_000_000_000_000), word(rng))),
    };
    (format!("{}_{}_{ending}", word(rng), word(rng)).to_uppercase(), value)
}
