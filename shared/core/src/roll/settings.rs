//! What a user can choose about replacing nodes. An update that EKS runs takes only the bake, the
//! alarms and the limit on pods.

use crate::{Amount, Parsed, Properties, drain::LONGEST_SECONDS};
use serde::{Deserialize, Serialize};

const MOST_ALARMS: usize = 10;
const LONGEST_ALARM_NAME: usize = 255;

/// What happens when new nodes do not work.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OnFailure {
    #[default]
    Rollback,
    Halt,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// Absent means 10% but at least a node for each zone, or none for a control plane.
    pub max_surge: Option<Amount>,
    pub on_failure: OnFailure,
    pub bake_seconds: u32,
    pub alarms: Vec<String>,
    /// Absent means 15 minutes, or 30 for Windows.
    pub join_seconds: Option<u32>,
    pub pod_ready_seconds: u32,
    pub allow_control_plane_downtime: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_surge: None,
            on_failure: OnFailure::Rollback,
            bake_seconds: 60,
            alarms: Vec::new(),
            join_seconds: None,
            pod_ready_seconds: 600,
            allow_control_plane_downtime: false,
        }
    }
}

impl Settings {
    pub const PROPERTIES: &[&str] = &[
        "MaxSurge",
        "OnFailure",
        "BakeSeconds",
        "Alarms",
        "JoinTimeoutSeconds",
        "PodReadyTimeoutSeconds",
        "AllowControlPlaneDowntime",
    ];

    pub fn read(properties: &Properties) -> Parsed<Self> {
        let seconds = |name, least| properties.seconds(name, least..=LONGEST_SECONDS);
        let alarms = properties.names("Alarms")?;
        if alarms.len() > MOST_ALARMS || alarms.iter().any(|name| name.len() > LONGEST_ALARM_NAME) {
            let problem = format!(
                "takes up to {MOST_ALARMS} names of up to {LONGEST_ALARM_NAME} characters: \
                 combine more in a composite alarm"
            );
            return Err(properties.bad("Alarms", problem));
        }
        let on_failure = [("rollback", OnFailure::Rollback), ("halt", OnFailure::Halt)];
        Ok(Self {
            max_surge: properties.optional("MaxSurge")?,
            on_failure: properties.choice("OnFailure", &on_failure)?.unwrap_or_default(),
            bake_seconds: seconds("BakeSeconds", 0)?.unwrap_or(Self::default().bake_seconds),
            alarms,
            join_seconds: seconds("JoinTimeoutSeconds", 1)?,
            pod_ready_seconds: seconds("PodReadyTimeoutSeconds", 1)?
                .unwrap_or(Self::default().pod_ready_seconds),
            allow_control_plane_downtime: properties
                .flag("AllowControlPlaneDowntime")?
                .unwrap_or_default(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    fn read(value: Value) -> Parsed<Settings> {
        Settings::read(&Properties::read(&value, Settings::PROPERTIES)?)
    }

    #[test]
    fn unset_parameters_give_the_defaults() {
        assert_eq!(read(json!({"MaxSurge": "", "Alarms": [""]})), Ok(Settings::default()));
    }

    #[test]
    fn stack_strings_are_read() {
        let value = json!({"MaxSurge": "25%", "OnFailure": "Halt", "Alarms": "a, b"});
        let settings = read(value).unwrap();
        assert_eq!(settings.max_surge, Some(Amount::Percent(25)));
        assert_eq!(settings.on_failure, OnFailure::Halt);
        assert_eq!(settings.alarms, ["a", "b"]);
    }

    #[test]
    fn a_limit_of_zero_is_refused_with_the_range() {
        let error = read(json!({"JoinTimeoutSeconds": "0"})).unwrap_err();
        assert_eq!(error.0, "JoinTimeoutSeconds is 0: use 1 to 43200 seconds.");
    }
}
