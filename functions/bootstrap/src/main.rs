//! Runs the function that its image names. Linking is most of a build, so all five share one program.

// The handlers' futures nest deeply.
#![recursion_limit = "256"]

use std::process::ExitCode;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match std::env::var("NODEROLL_FUNCTION").as_deref() {
        Ok("authmap") => Box::pin(noderoll_authmap::main()).await,
        Ok("nodeevents") => Box::pin(noderoll_nodeevents::main()).await,
        Ok("nodeupdate") => Box::pin(noderoll_nodeupdate::main()).await,
        Ok("registrar") => Box::pin(noderoll_registrar::main()).await,
        Ok("status") => Box::pin(noderoll_status::main()).await,
        _ => {
            eprintln!(
                "Set NODEROLL_FUNCTION to authmap, nodeevents, nodeupdate, registrar or status."
            );
            ExitCode::FAILURE
        }
    }
}
