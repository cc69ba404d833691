//! Drains for scheduled changes that are still far away, and that found no room today.
//!
//! Their records close, so that the schedule can stop. The daily check opens them again.

use super::{
    Services,
    store::{OPEN, PUT_OFF, Stored},
};
use noderoll_core::{nodeevents::Departure, rollout::Record};
use noderoll_ports::{Call, LeaseLost};

pub async fn keep(services: &Services, departure: &Departure) -> Result<(), LeaseLost> {
    if !departure.can_be_put_off(services.now()) {
        return Ok(());
    }
    let kept = services.store.modify((PUT_OFF, &departure.id), |_| departure.clone()).await;
    kept.map_err(|error| {
        tracing::warn!(%error, node = departure.job.node, "a drain could not be put off");
        LeaseLost
    })
}

pub async fn reopen(services: &Services) -> Call<()> {
    let (store, now) = (&services.store, services.now());
    for Stored { value, revision } in store.read_all::<Departure>(PUT_OFF).await? {
        let marking = value.wait.map(|wait| wait.marking).unwrap_or_default();
        let record = Record::for_departure(&value.waiting(marking, now), now);
        store.write((OPEN, &record.id), &record, None).await?;
        store.remove(PUT_OFF, &record.id, &revision).await?;
    }
    Ok(())
}
