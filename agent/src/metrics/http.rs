//! Serves a scraper: one request a connection, within fixed time and memory.

use std::{io, net, sync::Arc, thread, time::Duration};

use hyper::{
    Method, Request, Response, StatusCode,
    body::Incoming,
    header::{ALLOW, CONTENT_TYPE},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time,
};

use crate::runtime;

/// This many clients are served at once, each of which may hold a page. The rest wait in the kernel's backlog.
const MOST_CLIENTS: usize = 8;

/// How long a client has to ask, and in all to take the answer too.
const TO_ASK: Duration = Duration::from_secs(2);
const TO_FINISH: Duration = Duration::from_secs(12);

const MAX_REQUEST_BYTES: usize = 8 << 10;

/// A failure to accept, such as running out of descriptors, would recur at once.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

/// Says what is at a path.
pub trait Site: Send + Sync + 'static {
    fn answer(&self, path: &str) -> (StatusCode, String);
}

/// Serves until the process ends. It has a thread of its own, so that it can say when recording has stalled.
pub fn serve(listener: net::TcpListener, site: impl Site) -> io::Result<()> {
    let runtime = runtime::on_this_thread()?;
    listener.set_nonblocking(true)?;
    let listener = {
        let _within = runtime.enter();
        TcpListener::from_std(listener)?
    };
    let serve = move || runtime.block_on(accept(listener, Arc::new(site)));
    thread::Builder::new()
        .name("http".to_owned())
        .spawn(serve)
        .map(drop)
}

async fn accept(listener: TcpListener, site: Arc<impl Site>) {
    let places = Arc::new(Semaphore::new(MOST_CLIENTS));
    while let Ok(place) = Arc::clone(&places).acquire_owned().await {
        let Ok((client, _)) = listener.accept().await else {
            time::sleep(PAUSE_AFTER_FAILURE).await;
            continue;
        };
        let site = Arc::clone(&site);
        tokio::spawn(async move {
            // A client's mistakes and its slowness are its own affair.
            time::timeout(TO_FINISH, converse(client, &*site))
                .await
                .ok();
            drop(place);
        });
    }
}

async fn converse(client: TcpStream, site: &impl Site) -> hyper::Result<()> {
    let respond = |request: Request<Incoming>| async move {
        let (status, body) = match *request.method() {
            Method::GET | Method::HEAD => site.answer(request.uri().path()),
            _ => (StatusCode::METHOD_NOT_ALLOWED, String::new()),
        };
        Response::builder()
            .status(status)
            .header(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")
            .header(ALLOW, "GET, HEAD")
            .body(body)
    };
    http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(TO_ASK)
        .max_buf_size(MAX_REQUEST_BYTES)
        .keep_alive(false)
        .half_close(true)
        .title_case_headers(true)
        .serve_connection(TokioIo::new(client), service_fn(respond))
        .await
}
