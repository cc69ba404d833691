//! What `noderoll run --yes` does, without its terminal.

use noderoll_core::{
    Properties,
    rollout::{ClusterRef, Record, RolloutSpec, Verdict},
};
use noderoll_engine::{
    foreground::{Earlier, Foreground},
    rollout::plan_for,
};
use noderoll_ports::Call;
use noderoll_sim::world::World;
use serde_json::Value;
use std::time::Duration;

const PLAN_PATIENCE: Duration = Duration::from_secs(300);

/// From the properties of a stack's custom resource.
pub fn spec(world: &World, mut properties: Value) -> RolloutSpec {
    properties["ClusterName"] = world.cluster_name().into();
    let properties =
        Properties::read(&properties, &RolloutSpec::properties()).expect("known properties");
    RolloutSpec::read(&properties).expect("valid properties")
}

/// A plan that starts nothing is given as a record that was never stored.
pub async fn run(host: &Foreground, spec: &RolloutSpec) -> Call<Record> {
    let record = match host.earlier(spec, &spec.groups).await? {
        Some(Earlier::Ending(record) | Earlier::Going(record, _)) => record,
        None => match plan_for(&host.engine, spec, PLAN_PATIENCE).await? {
            plan if plan.verdict == Verdict::Ready => {
                host.open(spec, &plan, "ada", ClusterRef::default()).await?
            }
            plan => {
                let mut record =
                    Record::unplanned(String::new(), "", host.engine.now(), spec.clone());
                record.adopt_plan(&plan);
                return Ok(record);
            }
        },
    };
    host.finish(&record.id).await
}
