//! A Responses API server on loopback that answers from a script.

use std::{
    collections::VecDeque,
    convert::Infallible,
    fmt, io,
    net::{Ipv4Addr, SocketAddr},
    sync::{Arc, Mutex},
};

use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::{
    Method, Response, StatusCode,
    body::{Body, Bytes, Frame, Incoming},
    header::{CONTENT_TYPE, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::task::AbortOnDropHandle;

use super::{ModelRequest, Reply, reply::Beat};
use crate::{
    catalog::{Mapping, NAMESPACE_DESCRIPTION},
    client::lock,
};

type Responder = Arc<dyn Fn(&ModelRequest) -> Reply + Send + Sync>;

/// A stand-in for the model's service. It records each request, and answers with the next [`Reply`] of its script.
///
/// A request beyond the script fails with HTTP 400, so a wasted model request fails the test that caused it.
pub struct ScriptedModel {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
    _server: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct State {
    script: VecDeque<Reply>,
    responder: Option<Responder>,
    requests: Vec<ModelRequest>,
}

impl ScriptedModel {
    /// Listens on a free loopback port, until it is dropped.
    ///
    /// # Errors
    ///
    /// If no port can be bound.
    pub async fn start() -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (address, state) = (listener.local_addr()?, Arc::default());
        Ok(Self { address, _server: AbortOnDropHandle::new(tokio::spawn(serve(listener, Arc::clone(&state)))), state })
    }

    /// The `base_url` of a model provider in Codex's `config.toml`.
    pub fn base_url(&self) -> String {
        format!("http://{}/v1", self.address)
    }

    /// Appends replies to the script. Each answers one request.
    pub fn script(&self, replies: impl IntoIterator<Item = Reply>) {
        lock(&self.state).script.extend(replies);
    }

    /// Answers with `responder` whenever the script is empty: for sessions that run at once, or that run long.
    pub fn respond_with(&self, responder: impl Fn(&ModelRequest) -> Reply + Send + Sync + 'static) {
        lock(&self.state).responder = Some(Arc::new(responder));
    }

    /// The requests so far, oldest first.
    pub fn requests(&self) -> Vec<ModelRequest> {
        lock(&self.state).requests.clone()
    }

    /// The requests so far, which are then forgotten.
    pub fn take_requests(&self) -> Vec<ModelRequest> {
        std::mem::take(&mut lock(&self.state).requests)
    }
}

async fn serve(listener: TcpListener, state: Arc<Mutex<State>>) {
    let mut connections = JoinSet::new();
    while let Ok((socket, _)) = listener.accept().await {
        // Otherwise each small event may wait 40 ms for an acknowledgement.
        let _ = socket.set_nodelay(true);
        let state = Arc::clone(&state);
        let service = service_fn(move |request| answer(request, Arc::clone(&state)));
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
        while connections.try_join_next().is_some() {}
    }
}

async fn answer(
    request: hyper::Request<Incoming>,
    state: Arc<Mutex<State>>,
) -> hyper::Result<Response<impl Body<Data = Bytes, Error = Infallible>>> {
    let is_post = request.method() == Method::POST;
    let bytes = request.into_body().collect().await?.to_bytes();
    let mut reply = match serde_json::from_slice(&bytes) {
        Ok(body) if is_post => next_reply(&state, ModelRequest { body: Arc::new(body), bytes: bytes.len() }),
        _ => Reply::http_error(404, "not_found"),
    };

    let (status, content_type, frames) = match reply.http_error.take() {
        Some((status, error)) => (status, "application/json", stream::iter([error.to_string()]).left_stream()),
        None => (200, "text/event-stream", stream::iter(reply.into_stream()).filter_map(play).right_stream()),
    };
    let mut response = Response::new(StreamBody::new(frames.map(|text| Ok(Frame::data(Bytes::from(text))))));
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    Ok(response)
}

fn next_reply(state: &Mutex<State>, request: ModelRequest) -> Reply {
    let (scripted, responder) = {
        let mut state = lock(state);
        state.requests.push(request.clone());
        (state.script.pop_front(), state.responder.clone())
    };
    let has_another_namespace = || {
        let body = request.body().to_string();
        body.contains(NAMESPACE_DESCRIPTION) && !body.contains(Mapping::default().namespace())
    };
    match scripted.or_else(|| Some(responder?(&request))) {
        Some(reply) if reply.assumes_mapping && has_another_namespace() => {
            Reply::http_error(400, "call is for the default mapping, and this host has its own; use `Reply::call_tool`")
        }
        Some(reply) => reply,
        None => Reply::http_error(400, "model has no reply left in its script"),
    }
}

async fn play(beat: Beat) -> Option<String> {
    match beat {
        Beat::Event(event) => {
            return Some(format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap_or_default()));
        }
        Beat::Pause(duration) => tokio::time::sleep(duration).await,
        Beat::Disconnect => {}
    }
    None
}

impl fmt::Debug for ScriptedModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ScriptedModel").field(&self.address).finish()
    }
}
