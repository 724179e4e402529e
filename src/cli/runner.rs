//! `terrace runner`: takes a pool's runs from a server, and needs nothing but that server's address and the pool's token.

use std::process::ExitCode;

use tokio::signal::unix::SignalKind;

use super::signals;
use crate::{pools, settings::RunnerSettings};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    settings: RunnerSettings,
}

pub async fn run(Args { settings }: Args) -> anyhow::Result<ExitCode> {
    let shutdown = signals::cancel_on(&[SignalKind::terminate(), SignalKind::interrupt()])?;
    pools::run(settings, shutdown).await.map(|()| ExitCode::SUCCESS)
}
