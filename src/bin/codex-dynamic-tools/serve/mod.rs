//! `serve`: the provider as JSON lines on stdio. `docs/protocol.md` is its reference.

mod images;
mod models;
mod server;
mod stdio;

use codex_dynamic_tools::provider::{Config, Provider};

use crate::Result;

pub async fn run(config: Config) -> Result {
    let (output, writer) = stdio::output();
    let (max_sessions, provider) = (config.max_leases, Provider::new(config));
    // Codex starts while the host is still booting. If it cannot, the first request says why.
    let warm_up = tokio::spawn({
        let provider = provider.clone();
        async move { drop(provider.models().await) }
    });

    let mut server = server::Server::new(provider.clone(), output, max_sessions);
    let serving = async {
        let mut input = stdio::input();
        while let Some(line) = input.recv().await {
            server.handle(line).await;
        }
    };
    tokio::select! {
        () = serving => {}
        () = asked_to_stop() => {}
    }

    server.cancel_all().await;
    warm_up.abort();
    let _ = warm_up.await;
    provider.shutdown().await;
    writer.finish().await;
    Ok(())
}

#[cfg(unix)]
async fn asked_to_stop() {
    use tokio::signal::unix::{SignalKind, signal};
    let Ok(mut terminate) = signal(SignalKind::terminate()) else { return std::future::pending().await };
    tokio::select! {
        _ = terminate.recv() => {}
        Ok(()) = tokio::signal::ctrl_c() => {}
    }
}

#[cfg(not(unix))]
async fn asked_to_stop() {
    if tokio::signal::ctrl_c().await.is_err() {
        std::future::pending().await
    }
}
