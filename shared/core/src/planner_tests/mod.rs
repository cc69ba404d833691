//! Each planner by itself: a scripted cluster goes in, and its decisions are held to a report.
//!
//! `UPDATE_EXPECT=1 cargo test -p noderoll-core planner_tests` rewrites the files in `reports`.

mod group_move;
mod interruption;
mod managed;
mod report;
mod roll;
mod route;
mod scene;
