//! What the history is told of a group's instances.

use super::{action::Output, group::Group, joins::Joins, memory::Memory};
use crate::{NodeEvent, NodeStep};

/// Adds to the history the instances that have been launched, become ready or been drained.
pub(crate) fn report_nodes(
    group: &Group,
    joins: &Joins,
    is_first_look: bool,
    memory: &mut Memory,
    out: &mut Output,
) {
    let at = group.now();
    for it in &group.instances {
        let mut note = |step| {
            let (instance, node) = (it.id().to_owned(), it.node_name().map(str::to_owned));
            out.events.push(NodeEvent { at, instance, node, step });
        };
        match memory.reported.get_mut(it.id()) {
            Some(reported) if !*reported && it.serves() => {
                *reported = true;
                note(NodeStep::Ready);
            }
            Some(_) => {}
            None => {
                let is_old_news = is_first_look && !joins.joining_since.contains_key(it.id());
                memory.reported.insert(it.id().to_owned(), is_old_news);
                if !is_first_look {
                    note(NodeStep::Launched);
                }
            }
        }
        let is_drained =
            it.retiring.and(it.node_name()).is_some_and(|node| memory.is_drained(node));
        if is_drained && !memory.emptied.contains_key(it.id()) {
            memory.emptied.insert(it.id().into(), at);
            note(NodeStep::Drained);
        }
    }
}
