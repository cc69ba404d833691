//! A kubeconfig in Secrets Manager.

use crate::{During, SdkConfig};
use noderoll_core::Secret;
use noderoll_ports::{Call, CallError, Fault};

/// The current version, whether it was stored as text or with `--secret-binary`.
pub async fn read_secret(config: &SdkConfig, id: &str) -> Call<Secret> {
    const ACTION: &str = "secretsmanager:GetSecretValue";
    let request = aws_sdk_secretsmanager::Client::new(config).get_secret_value().secret_id(id);
    let reply = request.send().await.during(ACTION)?;
    let binary = reply.secret_binary.and_then(|blob| String::from_utf8(blob.into_inner()).ok());
    let text = reply.secret_string.or(binary).map(Secret::new);
    text.ok_or_else(|| CallError::new(ACTION, Fault::Rejected, format!("{id} holds no UTF-8 text")))
}
