//! Tests that start other programs, by what they need. They share one binary to keep linking short.

mod call_log;
mod cluster;
mod loopback;
mod stack;
