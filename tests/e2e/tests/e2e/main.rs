//! Tests that start other programs, by what they need. They share one binary to keep linking short.

mod cluster;
mod ledger;
mod loopback;
mod stack;
