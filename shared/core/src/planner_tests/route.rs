use crate::stack::{RequestType, Route, StackPhase};
use std::fmt::Write;

#[test]
fn every_request_has_its_route() {
    let mut table = String::new();
    let show = |route| match route {
        Route::Stop { all, why } => format!("Stop (all: {all}) {why}"),
        other => format!("{other:?}"),
    };
    for resource in ["Custom::EKSNodeUpdate", "Custom::StackGuard", "Custom::RouteCheck"] {
        for kind in [RequestType::Create, RequestType::Update, RequestType::Delete] {
            writeln!(table, "{kind:?} of {resource}: {}", show(Route::of(resource, kind))).unwrap();
        }
    }
    for status in ["UPDATE_IN_PROGRESS", "UPDATE_ROLLBACK_IN_PROGRESS", "UPDATE_COMPLETE"] {
        for (has_record, which) in [(false, "A new"), (true, "A repeated")] {
            let route = Route::in_phase(StackPhase::of(status), RequestType::Update, has_record);
            writeln!(table, "{which} Update in {status}: {}", show(route)).unwrap();
        }
    }
    expect_test::expect_file!["reports/routes.txt"].assert_eq(&table);
}
