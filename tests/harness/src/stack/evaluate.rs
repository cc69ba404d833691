//! What `template.yaml` comes to with given parameters.

use super::template_as_json;
use serde_json::{Value, json};
use std::sync::LazyLock;

pub static TEMPLATE: LazyLock<Value> = LazyLock::new(|| template_as_json("template.yaml").unwrap());

/// Evaluates a condition or a value. `given` holds parameters, and attributes as `Name.Attribute`.
/// A parameter that it lacks has its default, and any other name stands for itself.
pub fn evaluate(node: &Value, given: &Value) -> Value {
    let each = |items: &Vec<Value>| -> Vec<Value> {
        let values = items.iter().map(|item| evaluate(item, given));
        values.filter(|value| value != "AWS::NoValue").collect()
    };
    let (fields, (function, argument)) = match node {
        Value::Array(items) => return each(items).into(),
        Value::Object(fields) if !fields.is_empty() => (fields, fields.iter().next().unwrap()),
        _ => return node.clone(),
    };
    let at = |index: usize| evaluate(&argument[index], given);
    let text =
        |value: &Value| value.as_str().unwrap_or_else(|| panic!("{value} in {node}")).to_owned();
    let list = |value: Value| value.as_array().unwrap().clone();
    let named = |name: &str| {
        let known = [&given[name], &TEMPLATE["Parameters"][name]["Default"]];
        known.into_iter().find(|value| !value.is_null()).cloned().unwrap_or(name.into())
    };
    match function.as_str() {
        "Ref" => match (named(&text(argument)), &TEMPLATE["Parameters"][text(argument)]["Type"]) {
            (Value::String(all), kind) if kind == "CommaDelimitedList" => {
                json!(all.split(',').collect::<Vec<_>>())
            }
            (value, _) => value,
        },
        "Fn::GetAtt" => named(&format!("{}.{}", text(&argument[0]), text(&argument[1]))),
        "Condition" if argument.is_string() => {
            evaluate(&TEMPLATE["Conditions"][text(argument)], given)
        }
        "Fn::If" => {
            at(if evaluate(&json!({"Condition": argument[0]}), given) == true { 1 } else { 2 })
        }
        "Fn::Equals" => json!(at(0) == at(1)),
        "Fn::Not" => json!(at(0) == false),
        "Fn::And" => json!(list(evaluate(argument, given)).iter().all(|holds| holds == true)),
        "Fn::Or" => json!(list(evaluate(argument, given)).iter().any(|holds| holds == true)),
        "Fn::Select" => at(1)[argument[0].as_u64().unwrap() as usize].clone(),
        "Fn::Split" => json!(text(&at(1)).split(&text(&at(0))).collect::<Vec<_>>()),
        "Fn::Join" => json!(list(at(1)).iter().map(text).collect::<Vec<_>>().join(&text(&at(0)))),
        "Fn::Contains" => json!(list(at(0)).contains(&at(1))),
        "Fn::Sub" => {
            let (pattern, local) = (text(argument.get(0).unwrap_or(argument)), at(1));
            let mut pieces = pattern.split("${");
            let start = pieces.next().unwrap_or_default().to_owned();
            json!(pieces.fold(start, |done, piece| {
                let (name, rest) = piece.split_once('}').unwrap();
                done + &text(&local.get(name).cloned().unwrap_or_else(|| named(name))) + rest
            }))
        }
        other if other.starts_with("Fn::") => panic!("{other} is not evaluated here"),
        _ => fields.iter().map(|(key, value)| (key, evaluate(value, given))).collect(),
    }
}

/// The policy documents of a role in a stack with these parameters.
pub fn policies_of(role: &str, given: &Value) -> Vec<Value> {
    let resources = TEMPLATE["Resources"].as_object().unwrap();
    let names = |list: &Value, name: &str| {
        list.as_array().is_some_and(|all| all.contains(&json!({"Ref": name})))
    };
    let own = &resources[role]["Properties"];
    let attached = resources.iter().filter(|(name, policy)| {
        (names(&own["ManagedPolicyArns"], name) || names(&policy["Properties"]["Roles"], role))
            && evaluate(&json!({"Condition": policy["Condition"]}), given) == true
    });
    let attached = attached.map(|(_, policy)| &policy["Properties"]);
    let document = |policy: &Value| match evaluate(&policy["PolicyDocument"], given) {
        Value::String(text) => serde_json::from_str(&text).unwrap(),
        document => document,
    };
    attached.chain(own["Policies"].as_array().into_iter().flatten()).map(document).collect()
}
