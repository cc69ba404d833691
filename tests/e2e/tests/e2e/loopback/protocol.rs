//! Every request gets exactly one well-formed answer.

use axum::http::StatusCode;
use noderoll_aws::stack::HttpCourier;
use noderoll_cfn::{Answer, Failure, Reply, serve};
use noderoll_harness::lambda::{Function, Inbox, SIGNATURE};
use serde_json::{Value, json};
use std::time::Duration;

const RESOURCE: &str = "Custom::EKSNodeUpdate";

async fn answers(
    inbox: &Inbox,
    request: &Value,
    time_left: u64,
    handler: impl Future<Output = Result<Answer, Failure>>,
) -> Vec<Value> {
    let courier = HttpCourier::default();
    serve(request, Duration::from_secs(time_left), &courier, |_, _| handler).await.unwrap();
    inbox.received(request["RequestId"].as_str().unwrap())
}

#[tokio::test]
async fn a_panic_a_deadline_and_an_unknown_request_type_each_get_one_failure() {
    let inbox = Inbox::start().await.unwrap();
    let request = |kind| inbox.request(kind, RESOURCE, json!({}));
    for (answers, reason) in [
        (
            answers(&inbox, &request("Create"), 60, async { panic!("the {} broke", "handler") })
                .await,
            "the handler broke",
        ),
        (answers(&inbox, &request("Create"), 4, std::future::pending()).await, "ran out of time"),
        (
            answers(&inbox, &request("Read"), 60, async { Ok(Answer::Later) }).await,
            "RequestType must be",
        ),
    ] {
        let [answer] = &answers[..] else { panic!("{answers:?}") };
        assert_eq!(answer["Status"], "FAILED");
        assert!(answer["Reason"].as_str().unwrap().contains(reason), "{answer}");
    }
}

#[tokio::test]
async fn any_reason_is_cut_to_fit_and_oversized_attributes_fail() {
    let inbox = Inbox::start().await.unwrap();
    for piece in ["a", "漢", "🙂", "\u{1}", "\""] {
        let request = inbox.request("Create", RESOURCE, json!({}));
        let answers = answers(&inbox, &request, 60, async { Err(piece.repeat(9000).into()) }).await;
        let reason = answers[0]["Reason"].as_str().unwrap();
        assert!(reason.starts_with(&piece.repeat(200)) && reason.ends_with("..."));
    }
    let request = inbox.request("Create", RESOURCE, json!({}));
    let huge = Answer::Now(Reply::success("").with("Name", "x".repeat(5000)));
    assert_eq!(answers(&inbox, &request, 60, async { Ok(huge) }).await[0]["Status"], "FAILED");
}

#[tokio::test]
async fn delivery_is_retried_and_a_lasting_refusal_is_an_error_without_the_url() {
    let inbox = Inbox::start().await.unwrap();
    let fine = || async { Ok(Answer::Now(Reply::success(""))) };
    inbox.refuse([StatusCode::SERVICE_UNAVAILABLE, StatusCode::INTERNAL_SERVER_ERROR]);
    assert_eq!(
        answers(&inbox, &inbox.request("Create", RESOURCE, json!({})), 60, fine()).await.len(),
        1
    );

    inbox.refuse([StatusCode::FORBIDDEN]);
    let mut unreachable = inbox.request("Create", RESOURCE, json!({}));
    unreachable["ResponseURL"] = json!(format!("http://127.0.0.1:9/?{SIGNATURE}"));
    for request in [inbox.request("Create", RESOURCE, json!({})), unreachable] {
        let ended =
            serve(&request, Duration::from_secs(2), &HttpCourier::default(), |_, _| fine()).await;
        assert!(!format!("{:?}", ended.unwrap_err()).contains(SIGNATURE));
    }
}

/// https://github.com/aws-quickstart/quickstart-amazon-eks/issues/397 and
/// https://github.com/aws/aws-cdk/issues/13527
#[tokio::test]
async fn a_function_with_no_configuration_fails_a_create_and_lets_its_delete_through() {
    let inbox = Inbox::start().await.unwrap();
    let mut function = Function::start("nodeupdate", &[]).await.unwrap();
    let create =
        inbox.request("Create", RESOURCE, json!({"ClusterName": "shop", "NodeGroups": "workers"}));
    let failed = inbox.answer(&mut function, &create).await.unwrap();
    assert_eq!(failed["Status"], "FAILED");
    assert!(failed["Reason"].as_str().unwrap().contains("TABLE_NAME"), "{failed}");
    for field in ["StackId", "RequestId", "LogicalResourceId"] {
        assert_eq!(failed[field], create[field]);
    }
    let again =
        inbox.answer(&mut function, &inbox.request("Create", RESOURCE, json!([]))).await.unwrap();
    assert_eq!(again["PhysicalResourceId"], failed["PhysicalResourceId"]);

    let mut delete = inbox.request("Delete", RESOURCE, json!({"Nonsense": 1}));
    delete["PhysicalResourceId"] = json!("never-heard-of");
    let deleted = inbox.answer(&mut function, &delete).await.unwrap();
    assert_eq!(
        (&deleted["Status"], &deleted["PhysicalResourceId"]),
        (&json!("SUCCESS"), &json!("never-heard-of"))
    );

    function.invoke(json!({"occasion": "daily"}), Duration::from_secs(60)).await.unwrap();
    let log = function.process.log();
    assert_eq!(
        log.lines().filter(|line| serde_json::from_str::<Value>(line).is_ok()).count(),
        3,
        "{log}"
    );
    assert!(!log.contains(SIGNATURE));
}
