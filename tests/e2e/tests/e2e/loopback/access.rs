//! The AWS adapters, against an emulator that we did not write.

use anyhow::{Result, ensure};
use noderoll_aws::access::{ProfileRoles, read_secret};
use noderoll_harness::process::{Process, command, free_port, sdk_config, tool};
use noderoll_ports::{Fault, access::InstanceRoles};

/// Runs botocore against the emulator, and gives what the script printed.
async fn set_up(url: &str, script: &str) -> Result<String> {
    let mut python = command(tool("python")?);
    let script = format!(
        "import botocore.session\nclient = botocore.session.Session().create_client\n{script}"
    );
    python.env("AWS_ENDPOINT_URL", url).args(["-c", &script]);
    let output = tokio::process::Command::from(python).output().await?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}

#[tokio::test]
async fn secrets_and_the_roles_of_instances_are_read_from_moto() -> Result<()> {
    let port = free_port()?;
    let mut moto = command(tool("moto_server")?);
    moto.args(["-H", "127.0.0.1", "-p", &port.to_string()])
        .env("MOTO_EC2_LOAD_DEFAULT_AMIS", "false");
    let mut moto = Process::start(&mut moto)?;
    moto.wait_for_port(port).await?;
    let url = format!("http://127.0.0.1:{port}");
    let script = "
iam, secrets = client('iam'), client('secretsmanager')
secrets.create_secret(Name='text', SecretString='kind: Config')
secrets.create_secret(Name='binary', SecretBinary=b'kind: Config')
iam.create_role(RoleName='nodes', Path='/eks/', AssumeRolePolicyDocument='{}')
iam.create_instance_profile(InstanceProfileName='profile', Path='/eks/')
iam.add_role_to_instance_profile(InstanceProfileName='profile', RoleName='nodes')
print(client('ec2').run_instances(ImageId='ami-12345678', MinCount=1, MaxCount=1,
    IamInstanceProfile={'Name': 'profile'})['Instances'][0]['InstanceId'])
";
    let instance = set_up(&url, script).await?;

    let aws = sdk_config(&url);
    for name in ["text", "binary"] {
        assert_eq!(read_secret(&aws, name).await?.expose(), "kind: Config");
    }
    assert_eq!(read_secret(&aws, "absent").await.unwrap_err().fault, Fault::NotFound);
    let roles =
        ProfileRoles::new(&aws).of(&[instance.clone(), "i-0123456789abcdef0".into()]).await?;
    assert_eq!(roles, [(instance, "arn:aws:iam::123456789012:role/eks/nodes".to_owned())].into());
    Ok(())
}
