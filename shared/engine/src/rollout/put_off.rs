//! Drains for scheduled changes that are still far away, and that found no room today.
//!
//! Their records close, so that the schedule can stop. The daily check opens them again.

use super::{
    engine::Engine,
    store::{OPEN, PUT_OFF, Stored},
};
use noderoll_core::{nodeevents::Interruption, rollout::Record};
use noderoll_ports::{Call, LeaseLost};

pub async fn keep(engine: &Engine, interruption: &Interruption) -> Result<(), LeaseLost> {
    if !interruption.can_be_put_off(engine.now()) {
        return Ok(());
    }
    let kept = engine.store.modify((PUT_OFF, &interruption.id), |_| interruption.clone()).await;
    kept.map_err(|error| {
        tracing::warn!(%error, node = interruption.job.node, "a drain could not be put off");
        LeaseLost
    })
}

pub async fn reopen(engine: &Engine) -> Call<()> {
    let (store, now) = (&engine.store, engine.now());
    for Stored { value, revision } in store.read_all::<Interruption>(PUT_OFF).await? {
        let record = Record::for_interruption(&value.waiting(now), now);
        store.write((OPEN, &record.id), &record, None).await?;
        store.remove(PUT_OFF, &record.id, &revision).await?;
    }
    Ok(())
}
