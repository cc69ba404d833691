//! Connections to a cluster. Making one sends nothing, and no client retries.

mod error;
mod kubeconfig;
mod token;

pub use error::{Cause, call_error, cause_of, no_answer};
pub use kubeconfig::{IamLogin, StoredKubeconfig};
pub use token::{Signer, sign_token};

use http::{Request, Uri, header::AUTHORIZATION};
use kube::{
    Client, Config,
    client::{Body, ClientBuilder},
    config::{Cluster, Context, Kubeconfig, NamedCluster, NamedContext},
};
use noderoll_core::fleet::EksCluster;
use noderoll_ports::{Call, CallError, Fault};
use std::{path::Path, sync::Arc, time::Duration};
use token::Tokens;
use tower::BoxError;

/// Covers DNS, a proxy and the TLS handshake.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const ACTION: &str = "connect to the cluster";

#[derive(Clone)]
pub struct Connection {
    /// It has no read timeout, since a watch can be silent: give each call its own limit.
    pub client: Client,
    /// What the kubeconfig calls the cluster.
    pub name: Option<String>,
    config: Config,
    tokens: Option<Arc<Tokens>>,
}

impl Connection {
    /// Signs its own tokens. `HTTPS_PROXY` and `NO_PROXY` apply, as they do to a kubeconfig.
    pub fn eks(cluster: &EksCluster, signer: Signer) -> Call<Self> {
        let Some(server) = cluster.endpoint.clone() else {
            let EksCluster { name, status, .. } = cluster;
            return Err(unusable(format!("cluster {name} is {status} and has no endpoint")));
        };
        let name = || cluster.name.clone();
        let address = Cluster {
            server: Some(server),
            certificate_authority_data: cluster.certificate_authority.clone(),
            ..Cluster::default()
        };
        let context = Some(Context { cluster: name(), ..Context::default() });
        let file = Kubeconfig {
            clusters: vec![NamedCluster {
                name: name(),
                cluster: Some(address),
                ..NamedCluster::default()
            }],
            contexts: vec![NamedContext { name: name(), context, ..NamedContext::default() }],
            current_context: Some(name()),
            ..Kubeconfig::default()
        };
        let config = Config::try_from(file).map_err(kubeconfig::unreadable)?;
        Self::new(config, Some(Arc::new(Tokens::new(name(), signer))))
    }

    /// As kubectl would: `file`, else `KUBECONFIG`, else `~/.kube/config`, else the pod's own
    /// account. Credential plugins run.
    pub fn like_kubectl(file: Option<&Path>, context: Option<&str>) -> Call<Self> {
        let (config, name) = kubeconfig::like_kubectl(file, context)?;
        Ok(Self { name, ..Self::new(config, None)? })
    }

    /// `signer` is for a kubeconfig whose `login` is set.
    pub fn stored(kubeconfig: StoredKubeconfig, signer: Option<Signer>) -> Call<Self> {
        let tokens = kubeconfig.login.zip(signer);
        let tokens = tokens.map(|(login, signer)| Arc::new(Tokens::new(login.cluster, signer)));
        Self::new(kubeconfig.config, tokens)
    }

    /// A client for one API server at `host:port`, which must prove to be this cluster's.
    pub fn at(&self, authority: &str) -> Call<Client> {
        let mut config = self.config.clone();
        let host = self.url().host().map(|host| host.trim_matches(['[', ']']).to_owned());
        config.tls_server_name = config.tls_server_name.or(host);
        let url = Uri::builder().scheme("https").authority(authority).path_and_query("/").build();
        config.cluster_url = url.map_err(|_| unusable(format!("{authority:?} is no address")))?;
        client(config, self.tokens.clone())
    }

    pub fn url(&self) -> &Uri {
        &self.config.cluster_url
    }

    fn new(mut config: Config, tokens: Option<Arc<Tokens>>) -> Call<Self> {
        // kube would repeat a 429, which is how a budget refuses an eviction.
        config.default_retry = false;
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        Ok(Self { client: client(config.clone(), tokens.clone())?, name: None, config, tokens })
    }
}

fn client(config: Config, tokens: Option<Arc<Tokens>>) -> Call<Client> {
    let plain = ClientBuilder::try_from(config).map_err(|error| call_error(ACTION, &error))?;
    let Some(tokens) = tokens else { return Ok(plain.build()) };
    let plain = plain.build();
    let namespace = plain.default_namespace().to_owned();
    let signed = tower::service_fn(move |mut request: Request<Body>| {
        let (plain, tokens) = (plain.clone(), Arc::clone(&tokens));
        async move {
            request.headers_mut().insert(AUTHORIZATION, tokens.header().await?);
            Ok::<_, BoxError>(plain.send(request).await?)
        }
    });
    Ok(Client::new(signed, namespace))
}

fn unusable(why: impl Into<String>) -> CallError {
    CallError::new(ACTION, Fault::Rejected, why)
}
