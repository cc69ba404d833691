//! Kubeconfigs: a person's own, and one that a function reads from a secret.

use super::unusable;
use kube::{
    Config,
    config::{ExecConfig, Kubeconfig, KubeconfigError},
};
use noderoll_core::{Secret, candidates, clip};
use noderoll_ports::{Call, CallError};
use std::{env, io::ErrorKind, path::Path};

/// A kubeconfig that needs no file and no program.
pub struct StoredKubeconfig {
    pub login: Option<IamLogin>,
    pub(super) config: Config,
}

/// What `aws eks get-token` or `aws-iam-authenticator token` would have been asked.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct IamLogin {
    pub cluster: String,
    pub region: Option<String>,
    /// To assume before signing.
    pub role: Option<String>,
}

impl StoredKubeconfig {
    pub fn read(text: &Secret) -> Call<Self> {
        let mut file = Kubeconfig::from_yaml(text.expose()).map_err(unreadable)?;
        if let (None | Some(""), [only]) = (file.current_context.as_deref(), &file.contexts[..]) {
            file.current_context = Some(only.name.clone());
        }
        let used = current_cluster(&file);
        let used = file.clusters.iter().find(|named| Some(named.name.as_str()) == used);
        if let Some(cluster) = used.and_then(|named| named.cluster.as_ref())
            && cluster.certificate_authority.is_some()
            && cluster.certificate_authority_data.is_none()
        {
            return Err(needs_file("certificate-authority"));
        }

        let mut config = Config::try_from(file).map_err(unreadable)?;
        let user = &mut config.auth_info;
        let files = [
            ("tokenFile", user.token_file.is_some()),
            ("client-certificate", user.client_certificate.is_some()),
            ("client-key", user.client_key.is_some()),
        ];
        if let Some((field, _)) = files.into_iter().find(|(_, named)| *named) {
            return Err(needs_file(field));
        }
        if let Some(provider) = &user.auth_provider {
            return Err(needs_plugin(&provider.name));
        }
        let login = user.exec.take().map(|exec| iam_login(&exec)).transpose()?;
        Ok(Self { login, config })
    }
}

fn iam_login(exec: &ExecConfig) -> Call<IamLogin> {
    let command = exec.command.as_deref().unwrap_or_default();
    let program = command.rsplit(['/', '\\']).next().unwrap_or_default().trim_end_matches(".exe");
    let args = exec.args.as_deref().unwrap_or_default();
    let has = |word: &str| args.iter().any(|arg| arg == word);
    let signs = match program {
        "aws" => has("eks") && has("get-token"),
        "aws-iam-authenticator" | "heptio-authenticator-aws" => has("token"),
        _ => false,
    };
    if !signs {
        return Err(needs_plugin(program));
    }
    let option = |names: &[&str]| {
        args.iter().enumerate().find_map(|(i, arg)| match arg.split_once('=') {
            Some((name, value)) => names.contains(&name).then(|| value.to_owned()),
            None => args.get(i + 1).filter(|_| names.contains(&arg.as_str())).cloned(),
        })
    };
    let variable = |name: &str| {
        let mut all = exec.env.iter().flatten();
        all.find(|pair| pair.get("name").is_some_and(|n| n == name))?.get("value").cloned()
    };
    Ok(IamLogin {
        cluster: option(&["--cluster-name", "--cluster-id", "-i"]).ok_or_else(|| {
            unusable(format!("the kubeconfig's {program} command names no cluster"))
        })?,
        region: (option(&["--region"]).or_else(|| variable("AWS_REGION")))
            .or_else(|| variable("AWS_DEFAULT_REGION")),
        role: option(&["--role-arn", "--role", "-r"]),
    })
}

fn needs_file(field: &str) -> CallError {
    unusable(format!(
        "the kubeconfig's {field} names a file, which a function does not have. Store the output \
         of `kubectl config view --minify --flatten`."
    ))
}

fn needs_plugin(name: &str) -> CallError {
    unusable(format!(
        "the kubeconfig needs the plugin {:?}, and a function runs none. Use a token, a client \
         certificate, `aws eks get-token` or `aws-iam-authenticator token`.",
        clip(name, 80)
    ))
}

/// With the name that it gives the cluster.
pub(super) fn like_kubectl(
    file: Option<&Path>,
    context: Option<&str>,
) -> Call<(Config, Option<String>)> {
    let mut merged = match file {
        Some(file) => Kubeconfig::read_from(file),
        None => read_usual_files(),
    }
    .map_err(unreadable)?;
    if merged.contexts.is_empty() && file.is_none() && context.is_none() {
        return Config::incluster()
            .map(|config| (config, None))
            .map_err(|_| unusable("there is no kubeconfig. Pass --kubeconfig or set KUBECONFIG."));
    }
    merged.current_context = context.map(str::to_owned).or(merged.current_context);
    let name = match (&merged.current_context, current_cluster(&merged)) {
        (Some(wrong), None) => {
            let others = candidates(wrong, merged.contexts.iter().map(|it| &it.name));
            return Err(unusable(format!("the kubeconfig has no context {wrong:?}. {others}")));
        }
        (_, name) => name.map(str::to_owned),
    };
    Ok((Config::try_from(merged).map_err(unreadable)?, name))
}

fn current_cluster(file: &Kubeconfig) -> Option<&str> {
    let current =
        file.contexts.iter().find(|it| Some(&it.name) == file.current_context.as_ref())?;
    Some(&current.context.as_ref()?.cluster)
}

/// kubectl skips the files in `KUBECONFIG` that do not exist. kube's own reader does not.
fn read_usual_files() -> Result<Kubeconfig, KubeconfigError> {
    let files = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => env::split_paths(&list).collect(),
        None => Vec::from_iter(env::home_dir().map(|home| home.join(".kube").join("config"))),
    };
    files.iter().try_fold(Kubeconfig::default(), |merged, file| match Kubeconfig::read_from(file) {
        Err(KubeconfigError::ReadConfig(cause, _)) if cause.kind() == ErrorKind::NotFound => {
            Ok(merged)
        }
        next => merged.merge(next?),
    })
}

pub(super) fn unreadable(error: KubeconfigError) -> CallError {
    unusable(match error {
        // The parser's own message quotes the text, credentials and all.
        KubeconfigError::Parse(cause) => {
            let line = cause.location().map(|at| format!(" at line {}", at.line()));
            format!("the kubeconfig is not valid{}", line.unwrap_or_default())
        }
        KubeconfigError::CurrentContextNotSet => "the kubeconfig has no current-context".to_owned(),
        KubeconfigError::LoadContext(name) => format!("the kubeconfig has no context {name:?}"),
        other => other.to_string(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(user: &str) -> Call<StoredKubeconfig> {
        StoredKubeconfig::read(&Secret::new(format!(
            "\u{feff}clusters: [{{name: c, cluster: {{server: 'https://127.0.0.1:9'}}}}]\r\n\
             contexts: [{{name: x, context: {{cluster: c, user: u}}}}]\r\n\
             users: [{{name: u, user: {user}}}]\r\n"
        )))
    }

    #[test]
    fn iam_plugins_are_read_and_not_run() {
        let expected = IamLogin {
            cluster: "shop".into(),
            region: Some("eu-west-1".into()),
            role: Some("r".into()),
        };
        for exec in [
            "{command: aws, args: [--region, eu-west-1, eks, get-token, --cluster-name, shop, \
             --role-arn=r]}",
            "{command: /bin/aws-iam-authenticator, args: [token, -i, shop, -r, r], \
             env: [{name: AWS_REGION, value: eu-west-1}]}",
        ] {
            let stored = read(&format!("{{exec: {exec}}}")).unwrap();
            assert_eq!(stored.login.as_ref(), Some(&expected));
            assert!(stored.config.auth_info.exec.is_none());
        }
    }

    #[test]
    fn what_a_function_cannot_use_is_named_without_quoting_a_credential() {
        for (user, expected) in [
            ("{exec: {command: kops, args: [helpers, hunter2]}}", "plugin \"kops\""),
            ("{auth-provider: {name: oidc, config: {id-token: hunter2}}}", "plugin \"oidc\""),
            ("{tokenFile: token.txt}", "tokenFile names a file"),
            ("{token: hunter2, [}", "not valid at line 3"),
        ] {
            let message = read(user).err().unwrap().message;
            assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
        }
    }
}
