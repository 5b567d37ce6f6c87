//! Reads request heads from any number of connections on one thread. Any local user can connect, so an idle connection
//! must cost neither a thread nor the owner's access.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::net::{TcpListener, TcpStream};

use rustix::event::{PollFd, PollFlags, poll};

/// Past this count, the oldest connection is closed.
const MAX_CONNECTION_COUNT: usize = 128;
/// A browser sends the cookies of every server on the host.
const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_HEADER_COUNT: usize = 100;

pub struct Request {
    pub method: String,
    pub target: String,
    pub host: String,
}

pub struct Connections {
    listener: TcpListener,
    /// Each with the bytes received so far. Oldest first.
    pending: VecDeque<(TcpStream, Vec<u8>)>,
}

impl Connections {
    pub fn new(listener: TcpListener) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        Ok(Self { listener, pending: VecDeque::new() })
    }

    /// Waits for the next complete request, and returns it with its non-blocking connection.
    pub fn receive_request(&mut self) -> io::Result<(Request, TcpStream)> {
        loop {
            let streams = self.pending.iter().map(|(stream, _)| PollFd::new(stream, PollFlags::IN));
            let mut descriptors: Vec<PollFd> = streams.chain([PollFd::new(&self.listener, PollFlags::IN)]).collect();
            rustix::io::retry_on_intr(|| poll(&mut descriptors, None))?;
            let ready_index = descriptors.iter().position(|descriptor| !descriptor.revents().is_empty());
            match ready_index.and_then(|index| self.pending.remove(index).zip(Some(index))) {
                Some(((mut stream, mut head), index)) => match read_head(&mut stream, &mut head) {
                    Ok(Some(request)) => return Ok((request, stream)),
                    Ok(None) => self.pending.insert(index, (stream, head)),
                    Err(_) => {}
                },
                None => self.accept_connection(),
            }
        }
    }

    fn accept_connection(&mut self) {
        let accepted = self.listener.accept().and_then(|(stream, _)| stream.set_nonblocking(true).map(|()| stream));
        // An error is most likely a lack of file descriptors.
        if accepted.is_err() || self.pending.len() >= MAX_CONNECTION_COUNT {
            self.pending.pop_front();
        }
        self.pending.extend(accepted.map(|stream| (stream, Vec::new())));
    }
}

/// Appends the available bytes to `head`. Returns `None` while the head is incomplete.
fn read_head(stream: &mut TcpStream, head: &mut Vec<u8>) -> io::Result<Option<Request>> {
    let mut buffer = [0; 8192];
    match stream.read(&mut buffer) {
        Ok(length @ 1..) if head.len() < MAX_HEAD_BYTES => head.extend(&buffer[..length]),
        Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
        _ => return Err(ErrorKind::ConnectionAborted.into()),
    }
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADER_COUNT];
    let mut request = httparse::Request::new(&mut headers);
    Ok(request.parse(head).map_err(io::Error::other)?.is_complete().then(|| {
        let host = request.headers.iter().find(|header| header.name.eq_ignore_ascii_case("Host"));
        Request {
            method: request.method.unwrap_or_default().to_owned(),
            target: request.path.unwrap_or_default().to_owned(),
            host: String::from_utf8_lossy(host.map_or(&[], |header| header.value)).into_owned(),
        }
    }))
}
