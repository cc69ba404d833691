//! CloudWatch. An alarm with `composite` or `logged` in its name is served as that type.

use super::{
    Server, invalid,
    query::{Form, reply},
};
use axum::response::Response;
use noderoll_ports::{Call, OrAbsent};
use serde_json::{Value, json};

pub const VERSION: &str = "2010-08-01";

pub async fn answer(server: &Server, form: &Form) -> Response {
    let result = describe(server, form).await.map_err(Into::into);
    reply(form, "http://monitoring.amazonaws.com/doc/2010-08-01/", result)
}

async fn describe(server: &Server, form: &Form) -> Call<Value> {
    let (names, types) = (form.list("AlarmNames.member"), form.list("AlarmTypes.member"));
    if form.action() != "DescribeAlarms" || !(1..=100).contains(&names.len()) {
        return Err(invalid("The model describes from 1 to 100 alarms by name"));
    }
    let is_asked_for = |name: &&String| {
        types.iter().any(|kind| kind == type_of(name))
            || (types.is_empty() && type_of(name) == "MetricAlarm")
    };
    let names: Vec<String> = names.iter().filter(is_asked_for).cloned().collect();
    let listing = async {
        let mut alarms = Vec::new();
        for name in names {
            let firing =
                server.cloud.alarms.firing(std::slice::from_ref(&name)).await.or_absent()?;
            let state = firing.map(|firing| if firing.is_empty() { "OK" } else { "ALARM" });
            alarms.extend(state.map(|state| json!({ "AlarmName": name, "StateValue": state })));
        }
        Ok(alarms)
    };
    let page = server.pages.page(form.get("NextToken"), listing).await?;
    let of = |kind: &str| -> Vec<&Value> {
        page.items.iter().filter(|one| type_of(&one["AlarmName"].to_string()) == kind).collect()
    };
    Ok(json!({
        "MetricAlarms": of("MetricAlarm"),
        "CompositeAlarms": of("CompositeAlarm"),
        "LogAlarms": of("LogAlarm"),
        "NextToken": page.next,
    }))
}

fn type_of(name: &str) -> &'static str {
    let marked = [("composite", "CompositeAlarm"), ("logged", "LogAlarm")];
    marked.into_iter().find(|(word, _)| name.contains(word)).map_or("MetricAlarm", |it| it.1)
}
