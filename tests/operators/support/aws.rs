//! Keeps the AWS SDK away from real accounts and from the instance metadata service.

/// A dummy access key, secret key and session token.
pub const AWS_KEYS: [&str; 3] = ["AKIADUMMYACCESSKEY00", "dummy-secret-access-key", "dummy-session-token"];
/// The endpoint of a process that should make no call.
pub const NOWHERE: &str = "http://127.0.0.1:1";

/// The variables of a process that can load the SDK. They leave nothing for its default chains to look up.
pub fn aws_environment(endpoint: &str) -> Vec<(&'static str, String)> {
    assert!(endpoint.starts_with("http://127.0.0.1:"), "{endpoint} is not on loopback");
    let variables = [
        ("AWS_ENDPOINT_URL", endpoint),
        ("AWS_REGION", "eu-west-1"),
        ("AWS_ACCESS_KEY_ID", AWS_KEYS[0]),
        ("AWS_SECRET_ACCESS_KEY", AWS_KEYS[1]),
        ("AWS_SESSION_TOKEN", AWS_KEYS[2]),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_CONFIG_FILE", "/dev/null"),
        ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
    ];
    variables.map(|(name, value)| (name, value.into())).into()
}
