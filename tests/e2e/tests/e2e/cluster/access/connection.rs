//! Tokens, proxies, and what is blamed when a cluster cannot be used.

use super::{mapping, succeeded};
use anyhow::{Context, Result, ensure};
use aws_credential_types::Credentials;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use futures::{FutureExt, StreamExt, TryStreamExt};
use noderoll_core::Secret;
use noderoll_harness::{
    access::AccessHarness,
    kubernetes::{Kubernetes, Options, User},
    process::{command, sdk_config, tool},
};
use noderoll_kubernetes::connect::{Connection, Signer, StoredKubeconfig, call_error, sign_token};
use noderoll_ports::{Call, Fault};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
    sync::mpsc,
};
use url::Url;

/// Presigns, as `aws eks get-token` does, and sends nothing.
const BOTOCORE: &str = "
import sys, botocore.session
region, cluster, *token = sys.argv[1:]
sts = botocore.session.Session().create_client('sts', region, aws_access_key_id='AKIDEXAMPLE',
    aws_secret_access_key='example/key+', aws_session_token=token[0] if token else None)
sts.meta.events.register('before-sign.sts.*',
    lambda request, **_: request.headers.add_header('x-k8s-aws-id', cluster))
print(sts.generate_presigned_url('get_caller_identity', {}, 60, 'GET'))
";

#[test]
fn the_token_is_the_one_that_botocore_signs() -> Result<()> {
    let parts = |url: &Url| {
        let query: BTreeMap<_, _> = url.query_pairs().into_owned().collect();
        (url[..url::Position::AfterPath].to_owned(), query)
    };
    for (region, cluster, session) in [
        ("us-east-1", "shop", None),
        ("eu-west-1", "shop.example.com", Some("a+b/c==")),
        ("cn-north-1", "shop", Some("token")),
        ("us-isob-east-1", "shop", None),
    ] {
        let mut python = command(tool("python")?);
        python.env_remove("AWS_ENDPOINT_URL").args(["-c", BOTOCORE, region, cluster]).args(session);
        let output = python.output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let theirs = parts(&String::from_utf8(output.stdout)?.trim().parse()?);

        let time: jiff::Timestamp = theirs.1["X-Amz-Date"].parse()?;
        let session = session.map(str::to_owned);
        let credentials = Credentials::new("AKIDEXAMPLE", "example/key+", session, None, "test");
        let token = sign_token(&credentials, region, cluster, time.into()).unwrap();
        let encoded = token.expose().strip_prefix("k8s-aws-v1.").context("no prefix")?;
        let ours = String::from_utf8(URL_SAFE_NO_PAD.decode(encoded)?)?;
        assert_eq!(parts(&ours.parse()?), theirs);
    }
    Ok(())
}

fn connect(kubeconfig: &Value) -> Call<Connection> {
    let aws = sdk_config("http://127.0.0.1:9");
    let stored = StoredKubeconfig::read(&Secret::new(kubeconfig.to_string()))?;
    Connection::stored(stored, Some(Signer::new(aws.credentials_provider(), aws.region())?))
}

async fn list_nodes(client: kube::Client) -> Call<String> {
    let request = http::Request::get("/api/v1/nodes").body(Vec::new()).unwrap();
    client.request_text(request).await.map_err(|error| call_error("list nodes", &error))
}

#[tokio::test]
async fn each_way_of_failing_is_told_apart() -> Result<()> {
    let harness = Kubernetes::start(Options { api_only: true, ..Options::default() }).await?;
    let changed = |user: User, part: &str, field: &str, value: Value| {
        let mut kubeconfig: Value = serde_json::from_str(&harness.kubeconfig_text(user)).unwrap();
        kubeconfig[format!("{part}s")][0][part][field] = value;
        kubeconfig
    };
    let silent = TcpListener::bind("127.0.0.1:0").await?;
    let nowhere = format!("https://{}", silent.local_addr()?);
    for (kubeconfig, fault, blamed) in [
        (
            changed(User::Admin, "cluster", "server", nowhere.into()),
            Fault::Unavailable,
            "network: ",
        ),
        (
            changed(User::Admin, "cluster", "tls-server-name", "other".into()),
            Fault::Rejected,
            "certificate: ",
        ),
        (
            changed(User::Admin, "user", "token", "hunter2".into()),
            Fault::Denied,
            "authentication: ",
        ),
        (changed(User::Admin, "user", "token", Value::Null), Fault::Denied, "authentication: "),
        (changed(User::Nobody, "user", "exec", Value::Null), Fault::Denied, "RBAC: "),
    ] {
        let error = list_nodes(connect(&kubeconfig)?.client).await.unwrap_err();
        assert!(error.fault == fault && error.message.starts_with(blamed), "{error}");
        assert!(!error.message.contains("hunter2"));
    }

    // No such program exists, so only a token signed in process can get in.
    let exec = json!({"command": "/absent/aws-iam-authenticator", "args": ["token", "-i", "shop"]});
    let mut with_plugin = changed(User::Nobody, "user", "token", Value::Null);
    with_plugin["users"][0]["user"]["exec"] = exec;
    let connection = connect(&with_plugin)?;
    list_nodes(connection.client.clone()).await?;
    let port = connection.url().port_u16().context("no port")?;
    list_nodes(connection.at(&format!("127.0.0.1:{port}"))?).await?;
    Ok(())
}

#[tokio::test]
async fn a_function_reaches_its_cluster_through_https_proxy() -> Result<()> {
    let harness = AccessHarness::start("CONFIG_MAP").await?;
    let cluster = harness.kubernetes.endpoint().replace("https://", "");
    let proxy = TcpListener::bind("127.0.0.1:0").await?;
    let proxy_url = format!("http://{}", proxy.local_addr()?);
    let (asked, mut requests) = mpsc::unbounded_channel();
    let upstream = cluster.clone();
    let tunnel = async move |stream: TcpStream| {
        let mut stream = BufReader::new(stream);
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head).await? > 0 {}
        asked.send(head)?;
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        copy_bidirectional(&mut stream, &mut TcpStream::connect(&upstream).await?).await?;
        anyhow::Ok(())
    };
    let serving = async {
        let accepted = futures::stream::repeat(()).then(|()| proxy.accept());
        accepted.try_for_each_concurrent(None, |(stream, _)| tunnel(stream).map(|_| Ok(()))).await
    };

    let mut resource = harness.resource("a", &[("HTTPS_PROXY", &proxy_url)]).await?;
    tokio::select! {
        answer = resource.deploy(mapping("dev", &["dev"])) => drop(succeeded(answer?)),
        ended = serving => ended?,
    }
    assert!(requests.try_recv()?.starts_with(&format!("CONNECT {cluster} ")));
    Ok(())
}
