//! Serves the page on a multi-user host: binds to loopback only and requires a token.

use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use sha2::{Digest, Sha256};

use crate::connections::{Connections, Request};
use crate::{ConnectPolicy, render_html};

const COMMON_HEADERS: &str = "Cache-Control: no-store\r\n\
    Connection: close\r\n\
    Content-Security-Policy: frame-ancestors 'none'\r\n\
    Cross-Origin-Resource-Policy: same-origin\r\n\
    Referrer-Policy: no-referrer\r\n\
    X-Content-Type-Options: nosniff\r\n";
const WRITE_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Server {
    connections: Connections,
    port: u16,
    /// Sent in the URL path, because a cookie would also be sent to every other server on this host.
    token: String,
}

enum Route {
    Page,
    /// The client's data version. No data is sent if it is current.
    Data(Option<u64>),
}

impl Server {
    /// Binds to `port` on loopback. Port 0 selects any free port.
    pub fn bind(port: u16) -> io::Result<Self> {
        let mut secret = [0; 24];
        getrandom::fill(&mut secret).map_err(|error| io::Error::other(error.to_string()))?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        let port = listener.local_addr()?.port();
        Ok(Self { connections: Connections::new(listener)?, port, token: BASE64_URL_SAFE_NO_PAD.encode(secret) })
    }

    pub fn get_port(&self) -> u16 {
        self.port
    }

    pub fn format_url(&self) -> String {
        format!("http://127.0.0.1:{}/{}/", self.port, self.token)
    }

    /// Serves `data` until the process exits. `refresh` returns updated data, if any, and runs only for authorized
    /// requests.
    pub fn serve(mut self, mut data: String, mut refresh: impl FnMut() -> Option<String>) -> io::Result<()> {
        let mut version = 0;
        loop {
            let (request, mut stream) = self.connections.receive_request()?;
            let route = match self.authorize_request(&request) {
                Ok(route) => route,
                Err((status, reason)) => {
                    // A refusal fits in the socket's buffer. A client that has left needs none.
                    let _ = write_response(&mut stream, status, "text/plain", &format!("{reason}\n"));
                    continue;
                }
            };
            if let Some(new_data) = refresh() {
                (data, version) = (new_data, version + 1);
            }
            let (status, content_type, body) = match route {
                Route::Page => ("200 OK", "text/html", render_html(&data, ConnectPolicy::SameOrigin)),
                Route::Data(client_version) if client_version == Some(version) => {
                    ("204 No Content", "text/plain", String::new())
                }
                Route::Data(_) => ("200 OK", "application/json", format!(r#"{{"version":{version},"data":{data}}}"#)),
            };
            // A thread of its own, so that a stalled client blocks no others. The page retries a failed request.
            let _ = std::thread::Builder::new().spawn(move || {
                stream.set_nonblocking(false)?;
                stream.set_write_timeout(Some(WRITE_TIMEOUT))?;
                write_response(&mut stream, status, content_type, &body)
            });
        }
    }

    /// Returns the route, or the status and reason of the refusal.
    fn authorize_request(&self, request: &Request) -> Result<Route, (&'static str, &'static str)> {
        if !is_loopback(&request.host) {
            return Err(("403 Forbidden", "The Host header must be 127.0.0.1, localhost or [::1]."));
        }
        let (token, path_and_query) = request.target.trim_start_matches('/').split_once('/').unwrap_or_default();
        // Comparing digests prevents a timing attack on the token.
        if Sha256::digest(token) != Sha256::digest(&self.token) {
            return Err((
                "403 Forbidden",
                "Invalid token. Open the full URL that `jobsize dashboard --serve` printed.",
            ));
        }
        match (&*request.method, path_and_query.split_once('?').unwrap_or((path_and_query, ""))) {
            ("GET", ("", _)) => Ok(Route::Page),
            ("GET", ("data", client_version)) => Ok(Route::Data(client_version.parse().ok())),
            ("GET", _) => Err(("404 Not Found", "There is no such page.")),
            _ => Err(("405 Method Not Allowed", "This server supports only the GET method.")),
        }
    }
}

fn write_response(stream: &mut TcpStream, status: &str, content_type: &str, body: &str) -> io::Result<()> {
    let content_headers = format!("Content-Type: {content_type}; charset=utf-8\r\nContent-Length: {}\r\n", body.len());
    stream.write_all(format!("HTTP/1.1 {status}\r\n{COMMON_HEADERS}{content_headers}\r\n{body}").as_bytes())
}

/// Returns whether `host` is a loopback name. This blocks DNS rebinding, which cannot set the `Host` header to these
/// names. Any port is accepted, because the local port of a tunnel can differ.
fn is_loopback(host: &str) -> bool {
    let name = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
    ["127.0.0.1", "localhost", "[::1]"].iter().any(|loopback_name| name.eq_ignore_ascii_case(loopback_name))
}
