//! The registrar binary, its SDK client and its answers, against the model of the registry.

use anyhow::Result;
use noderoll_core::registry::{Logging, Submission, TypeId, TypeKind};
use noderoll_harness::{
    lambda::{Function, Inbox, SIGNATURE},
    registry::{self, AbsentType, ENDPOINT_VARIABLE},
};
use noderoll_quick::registry::{NAME, packages, properties, table, url, with};
use noderoll_sim::registry::{ModelRegistry, Trouble, VERSION_QUOTA};
use serde_json::{Value, json};
use std::{sync::Arc, time::Duration};

const TYPE_ARN: &str = "arn:aws:cloudformation:us-east-1:111122223333:type/resource/Shop-Db-Table";
const RETIRED_RUNTIME: &str = "Deployment is currently in DEPLOY_STAGE of status FAILED\n\
    Unsupported Resource Handler Runtime [go1.x] for Shop::Db::Table - Runtime is Deprecated";

struct Account {
    model: Arc<ModelRegistry>,
    function: Function,
    inbox: Inbox,
}

/// What CloudFormation remembers of a resource.
struct Resource {
    properties: Value,
    answer: Value,
}

impl Resource {
    fn id(&self) -> &Value {
        &self.answer["PhysicalResourceId"]
    }

    #[track_caller]
    fn succeeded(self) -> Self {
        assert_eq!(self.answer["Status"], "SUCCESS", "{}", self.answer["Reason"]);
        self
    }

    #[track_caller]
    fn failed_with(self, words: &str) -> Self {
        assert_eq!(self.answer["Status"], "FAILED", "{}", self.answer["Reason"]);
        assert!(
            self.answer["Reason"].as_str().unwrap().contains(words),
            "{}",
            self.answer["Reason"]
        );
        self
    }
}

impl Account {
    async fn new() -> Result<Self> {
        Self::where_absent_type(AbsentType::ListsNothing).await
    }

    async fn where_absent_type(absent: AbsentType) -> Result<Self> {
        let model = Arc::new(ModelRegistry::default());
        let url = registry::start(Arc::clone(&model), absent).await?;
        let function = Function::start("registrar", &[(ENDPOINT_VARIABLE, &url)]).await?;
        Ok(Self { model, function, inbox: Inbox::start().await? })
    }

    fn request(&self, kind: &str, properties: &Value) -> Value {
        self.inbox.request(kind, "Custom::RegisterType", properties.clone())
    }

    async fn send(&mut self, request: &Value) -> Result<Resource> {
        let answer = self.inbox.answer(&mut self.function, request).await?;
        Ok(Resource { properties: request["ResourceProperties"].clone(), answer })
    }

    async fn create(&mut self, properties: Value) -> Result<Resource> {
        self.send(&self.request("Create", &properties)).await
    }

    async fn update(&mut self, old: &Resource, properties: Value) -> Result<Resource> {
        let mut request = self.request("Update", &properties);
        request["PhysicalResourceId"] = old.id().clone();
        request["OldResourceProperties"] = old.properties.clone();
        self.send(&request).await
    }

    async fn delete(&mut self, old: &Resource) -> Result<Resource> {
        let mut request = self.request("Delete", &old.properties);
        request["PhysicalResourceId"] = old.id().clone();
        let deleted = self.send(&request).await?;
        assert_eq!(deleted.id(), old.id());
        Ok(deleted)
    }
}

#[tokio::test]
async fn a_type_is_created_updated_and_deleted() -> Result<()> {
    let mut account = Account::new().await?;
    account.model.set_registration_time(Duration::from_millis(600));
    let role = |name: &str| format!("arn:aws:iam::111122223333:role/{name}");
    let mut full = with(properties("a & b+c.zip"), "ExecutionRoleArn", &role("run"));
    full = with(with(full, "LogRoleArn", &role("log")), "LogGroupName", "/types/table");
    let first = account.create(full).await?.succeeded();
    let sent = Submission {
        of: table(),
        package: url("a & b+c.zip"),
        execution_role: Some(role("run")),
        logging: Some(Logging { role: role("log"), group: "/types/table".to_owned() }),
    };
    assert_eq!(account.model.submissions(), [sent]);
    let version_arn = format!("{TYPE_ARN}/00000001");
    let attributes =
        json!({"TypeArn": TYPE_ARN, "TypeVersionArn": version_arn, "VersionId": "00000001"});
    assert_eq!(first.answer["Data"], attributes);

    let second = account.update(&first, properties("b")).await?.succeeded();
    assert_ne!(second.id(), first.id());
    assert_eq!(second.answer["Data"]["VersionId"], "00000002");
    account.delete(&first).await?.succeeded();
    assert_eq!(packages(&account.model), "b*");
    account.delete(&second).await?.succeeded();
    assert_eq!(packages(&account.model), "");
    assert!(!account.function.process.log().contains(SIGNATURE));
    Ok(())
}

#[tokio::test]
async fn modules_and_hooks_are_registered_as_their_own_kinds() -> Result<()> {
    let mut account = Account::new().await?;
    let module = format!("{NAME}::MODULE");
    for (kind, name, properties) in [
        (TypeKind::Module, module.as_str(), with(properties("a"), "TypeName", &module)),
        (TypeKind::Hook, NAME, with(properties("a"), "Type", "HOOK")),
    ] {
        let of = TypeId { kind, name: name.to_owned() };
        let resource = account.create(properties).await?.succeeded();
        assert_eq!(account.model.live(&of).len(), 1);
        account.delete(&resource).await?.succeeded();
        assert_eq!(account.model.live(&of).len(), 0);
    }
    Ok(())
}

#[tokio::test]
async fn a_repeated_request_and_unchanged_properties_register_nothing() -> Result<()> {
    let mut account = Account::new().await?;
    account.model.add_version(&table(), &url("theirs"));
    let request = account.request("Create", &properties("a"));
    let first = account.send(&request).await?.succeeded();
    assert_eq!(account.send(&request).await?.answer, first.answer);

    let same = with(properties("a"), "ServiceTimeout", "600");
    let updated = account.update(&first, same).await?.succeeded();
    assert_eq!((updated.id(), &updated.answer["Data"]), (first.id(), &first.answer["Data"]));
    assert_eq!((&*packages(&account.model), account.model.submissions().len()), ("theirs a*", 1));
    Ok(())
}

/// https://github.com/aws-ia/cloudformation-base-eks/issues/20
#[tokio::test]
async fn a_retired_runtime_fails_with_the_registrys_reason_and_changes_nothing() -> Result<()> {
    let mut account = Account::new().await?;
    account.model.fail_package(&url("go"), RETIRED_RUNTIME);
    let working = account.create(properties("a")).await?.succeeded();

    let failed = account.create(properties("go")).await?;
    let failed = failed.failed_with("Runtime [go1.x] for Shop::Db::Table - Runtime is Deprecated");
    account.delete(&failed.failed_with("Rebuild the package")).await?.succeeded();

    let failed = account.update(&working, properties("go")).await?.failed_with("go1.x");
    assert_eq!(failed.id(), working.id());
    let rolled_back = account.update(&failed, properties("a")).await?.succeeded();
    assert_eq!(
        (rolled_back.id(), &rolled_back.answer["Data"]),
        (working.id(), &working.answer["Data"])
    );
    assert_eq!(packages(&account.model), "a*");
    let calls = ["RegisterType", "SetTypeDefaultVersion", "DeregisterType"];
    assert_eq!(calls.map(|call| account.model.count(call)), [3, 0, 0]);
    Ok(())
}

#[tokio::test]
async fn rolling_back_a_finished_update_returns_the_default_to_the_old_version() -> Result<()> {
    let mut account = Account::new().await?;
    let old = account.create(properties("a")).await?.succeeded();
    account.create(with(properties("trial"), "SetAsDefault", "false")).await?.succeeded();
    let new = account.update(&old, properties("b")).await?.succeeded();
    assert_eq!(packages(&account.model), "a trial b*");
    account.delete(&new).await?.succeeded();
    assert_eq!(packages(&account.model), "a* trial");
    Ok(())
}

/// https://github.com/aws-quickstart/quickstart-amazon-eks-cluster-resource-provider/issues/16
#[tokio::test]
async fn two_stacks_that_share_a_type_are_deleted_in_either_order() -> Result<()> {
    let mut account = Account::new().await?;
    for (first, left) in [(0, "b*"), (1, "a*")] {
        let stacks =
            [account.create(properties("a")).await?, account.create(properties("b")).await?];
        assert_eq!(packages(&account.model), "a b*");
        for _ in 0..2 {
            account.delete(&stacks[first]).await?.succeeded();
            assert_eq!(packages(&account.model), left);
        }
        account.delete(&stacks[1 - first]).await?.succeeded();
        assert_eq!(packages(&account.model), "");
    }
    Ok(())
}

#[tokio::test]
async fn a_version_on_the_last_page_is_found_and_no_other_is_touched() -> Result<()> {
    let mut account = Account::new().await?;
    for n in 1..=8 {
        account.model.add_version(&table(), &url(&n.to_string()));
    }
    let ours = account.create(properties("a")).await?.succeeded();
    assert_eq!(packages(&account.model), "1 2 3 4 5 6 7 8 a*");
    account.delete(&ours).await?.succeeded();
    assert_eq!(packages(&account.model), "1* 2 3 4 5 6 7 8");
    Ok(())
}

/// https://github.com/aws-cloudformation/cloudformation-cli/issues/401
#[tokio::test]
async fn the_version_quota_says_what_to_prune() -> Result<()> {
    let mut account = Account::new().await?;
    account.model.add_version(&table(), &url("default"));
    let ours = account.create(with(properties("a"), "SetAsDefault", "false")).await?.succeeded();
    for _ in 2..VERSION_QUOTA {
        account.model.add_version(&table(), &url("theirs"));
    }
    let failed = account.update(&ours, properties("b")).await?;
    let failed =
        failed.failed_with("Maximum number of versions exceeded").failed_with("the 48 versions");
    let failed = failed.failed_with(
        "deregister-type --type RESOURCE --type-name Shop::Db::Table --version-id 00000003",
    );
    account.update(&failed, ours.properties.clone()).await?.succeeded();
    assert_eq!(account.model.live(&table()).len(), VERSION_QUOTA);
    assert_eq!(account.model.default_version(&table()).as_deref(), Some("00000001"));
    Ok(())
}

#[tokio::test]
async fn throttling_and_lost_replies_only_delay() -> Result<()> {
    let mut account = Account::new().await?;
    account.model.add_version(&table(), &url("theirs"));
    let operations = [
        "RegisterType",
        "DescribeTypeRegistration",
        "ListTypeVersions",
        "SetTypeDefaultVersion",
        "DeregisterType",
    ];
    for operation in operations {
        // More than the SDK's own three attempts.
        account.model.inject(operation, Trouble::Throttle, 3);
        account.model.inject(operation, Trouble::LoseReply, 1);
    }
    let ours = account.create(properties("a")).await?.succeeded();
    assert_eq!(packages(&account.model), "theirs a*");
    account.delete(&ours).await?.succeeded();
    assert_eq!(packages(&account.model), "theirs*");
    Ok(())
}

#[tokio::test]
async fn a_lost_reply_to_deregistering_the_type_is_not_blindly_repeated() -> Result<()> {
    for absent in [AbsentType::ListsNothing, AbsentType::IsRefused] {
        let mut account = Account::where_absent_type(absent).await?;
        let ours = account.create(properties("a")).await?.succeeded();
        account.model.inject("DeregisterType", Trouble::LoseReply, 1);
        account.delete(&ours).await?.succeeded();
        assert_eq!((&*packages(&account.model), account.model.count("DeregisterType")), ("", 1));
    }
    Ok(())
}

#[tokio::test]
async fn bad_properties_are_refused_and_still_delete() -> Result<()> {
    let mut account = Account::new().await?;
    let failed = account.create(with(properties("a"), "ExecutionRole", "run")).await?;
    account.delete(&failed.failed_with("Did you mean ExecutionRoleArn?")).await?.succeeded();
    assert_eq!(account.model.count("RegisterType") + account.model.count("ListTypeVersions"), 0);
    Ok(())
}

#[tokio::test]
async fn a_denied_delete_fails_and_names_the_action() -> Result<()> {
    let mut account = Account::new().await?;
    let ours = account.create(properties("a")).await?.succeeded();
    account.model.inject("DeregisterType", Trouble::Deny, 1);
    account.delete(&ours).await?.failed_with("cloudformation:DeregisterType was denied");
    assert_eq!(packages(&account.model), "a*");
    Ok(())
}
