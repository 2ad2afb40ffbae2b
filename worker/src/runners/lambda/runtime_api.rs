//! The AWS Lambda Runtime API, version 2018-06-01, on a loopback port that is one instance's alone.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use evenhand_scheduler::Json;
use evenhand_scheduler::internal::MAX_JSON_BYTES;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::{HeaderMap, Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::handler_error::HandlerError;
use crate::clock::millis;
use crate::{Context, lock};

const MAX_CONNECTIONS: usize = 16;
/// Clients need a deadline, so a job with no time-out is given the furthest that Java's can hold: 24 days.
const NO_TIMEOUT_MS: u64 = i32::MAX as u64 - 1000;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

type Reply = Result<Response<Full<Bytes>>, hyper::http::Error>;

pub(super) struct Invocation {
    pub payload: Json,
    pub context: Context,
}

pub(super) enum Event {
    Taken,
    /// Cut short a little past the largest result.
    Response(Vec<u8>),
    Error(HandlerError),
    InitError(HandlerError),
}

struct Shared {
    arn: String,
    offers: tokio::sync::Mutex<mpsc::UnboundedReceiver<Invocation>>,
    /// The id of the request that has been taken and not answered.
    open: Mutex<Option<String>>,
    events: mpsc::Sender<Event>,
}

pub(super) struct RuntimeApi {
    pub address: SocketAddr,
    pub events: mpsc::Receiver<Event>,
    offers: mpsc::UnboundedSender<Invocation>,
    _accepting: AbortOnDropHandle<()>,
}

/// JSON that a header can hold. Clients differ in how they read other bytes there.
fn in_ascii(value: &Value) -> String {
    let escape = |unit| if unit < 128 { char::from(unit as u8).into() } else { format!("\\u{unit:04x}") };
    value.to_string().encode_utf16().map(escape).collect()
}

fn reply(status: StatusCode, body: &'static str) -> Reply {
    Response::builder().status(status).header("content-type", "application/json").body(body.into())
}

/// Keeps a little more than a result may have, and reads the rest to nowhere. It also gives the trailers.
async fn read_body(mut body: Incoming) -> Option<(Vec<u8>, HeaderMap)> {
    let (mut bytes, mut trailers) = (Vec::new(), HeaderMap::new());
    while let Some(frame) = body.frame().await {
        match frame.ok()?.into_data() {
            Ok(data) if bytes.len() <= MAX_JSON_BYTES => bytes.extend_from_slice(&data),
            Ok(_) => {}
            Err(frame) => trailers.extend(frame.into_trailers().ok()?),
        }
    }
    Some((bytes, trailers))
}

impl Shared {
    async fn next(&self) -> Reply {
        if lock(&self.open).take().is_some() {
            let _ = self
                .events
                .send(Event::Error(HandlerError::read(
                    b"the runtime asked for another job without answering",
                    &HeaderMap::new(),
                )))
                .await;
        }
        let Some(Invocation { payload, context }) = self.offers.lock().await.recv().await else {
            return reply(StatusCode::INTERNAL_SERVER_ERROR, "{}");
        };
        let (id, options) = (context.job_id().to_string(), &context.0.options);
        // The job's deadline has been coming nearer while its instance started.
        let to_deadline =
            options.deadline_in_ms.map(|ms| ms.saturating_sub(millis(context.0.granted_at.elapsed())));
        let left_ms = options.timeout_ms.into_iter().chain(to_deadline).min().unwrap_or(NO_TIMEOUT_MS);
        let deadline = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() + Duration::from_millis(left_ms);
        let mut custom = json!({"tenant": context.tenant(), "attempt": context.attempt().to_string(), "lease_token": context.token().to_string()});
        for (name, value) in context.variables() {
            custom[name.trim_start_matches("EVENHAND_").trim_start_matches("JOB_").to_lowercase()] =
                value.into();
        }
        *lock(&self.open) = Some(id.clone());
        let _ = self.events.try_send(Event::Taken);
        Response::builder()
            .header("Content-Type", "application/json")
            .header("Lambda-Runtime-Aws-Request-Id", id)
            .header("Lambda-Runtime-Deadline-Ms", deadline.as_millis().to_string())
            .header("Lambda-Runtime-Invoked-Function-Arn", &self.arn)
            .header("Lambda-Runtime-Aws-Tenant-Id", context.tenant())
            .header("Lambda-Runtime-Client-Context", in_ascii(&json!({"custom": custom})))
            .body(payload.as_str().to_owned().into())
    }

    async fn handle(self: Arc<Self>, request: Request<Incoming>) -> Reply {
        let (request, body) = request.into_parts();
        let path = request.uri.path().strip_prefix("/2018-06-01/runtime/").unwrap_or_default();
        let Some((bytes, trailers)) = read_body(body).await else {
            return reply(StatusCode::BAD_REQUEST, "{}");
        };
        let answers = |id: &str| lock(&self.open).take_if(|open| open == id).is_some();
        let event = match (request.method, &path.split('/').collect::<Vec<_>>()[..]) {
            (Method::GET, ["invocation", "next"]) => return self.next().await,
            (Method::POST, ["invocation", id, "response"]) if answers(id) => {
                HandlerError::in_trailers(&trailers).map_or(Event::Response(bytes), Event::Error)
            }
            (Method::POST, ["invocation", id, "error"]) if answers(id) => {
                Event::Error(HandlerError::read(&bytes, &request.headers))
            }
            (Method::POST, ["init", "error"]) => {
                Event::InitError(HandlerError::read(&bytes, &request.headers))
            }
            (Method::POST, ["invocation", _, "response" | "error"]) => {
                return reply(
                    StatusCode::BAD_REQUEST,
                    r#"{"errorType":"InvalidRequestID","errorMessage":"no such request is open"}"#,
                );
            }
            _ => {
                return reply(
                    StatusCode::NOT_FOUND,
                    r#"{"errorType":"NotFound","errorMessage":"no such route"}"#,
                );
            }
        };
        // Nobody listens once the instance is being stopped.
        let _ = self.events.send(event).await;
        reply(StatusCode::ACCEPTED, r#"{"status":"OK"}"#)
    }

    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => {
                    let Ok((socket, _)) = accepted else {
                        tokio::time::sleep(ACCEPT_PAUSE).await;
                        continue;
                    };
                    let (shared, _) = (self.clone(), socket.set_nodelay(true));
                    let service = hyper::service::service_fn(move |request| shared.clone().handle(request));
                    // Some clients look for a header only as AWS spells it.
                    let mut server = http1::Builder::new();
                    connections.spawn(server.title_case_headers(true).serve_connection(TokioIo::new(socket), service));
                }
                Some(_) = connections.join_next() => {}
            }
        }
    }
}

impl RuntimeApi {
    pub fn serve(listener: std::net::TcpListener, function: &str) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        let (address, (offers, offered), (said, events)) =
            (listener.local_addr()?, mpsc::unbounded_channel(), mpsc::channel(4));
        let arn = format!("arn:aws:lambda:local:000000000000:function:{function}");
        let shared = Arc::new(Shared { arn, offers: offered.into(), open: Mutex::default(), events: said });
        let accepting = AbortOnDropHandle::new(tokio::spawn(shared.accept(TcpListener::from_std(listener)?)));
        Ok(Self { address, events, offers, _accepting: accepting })
    }

    /// The instance gets it when it next asks.
    pub fn offer(&self, invocation: Invocation) {
        // A server that has stopped leaves the job untaken, which the caller sees.
        let _ = self.offers.send(invocation);
    }
}
