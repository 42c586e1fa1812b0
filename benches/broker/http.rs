//! An HTTP client that is light enough to be a load.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use crate::Result;
use crate::broker::TIMEOUT;

/// A kept-alive connection.
pub struct Http(BufReader<TcpStream>);

impl Http {
    pub fn connect(address: SocketAddr) -> std::io::Result<Self> {
        let socket = TcpStream::connect(address)?;
        socket
            .set_read_timeout(Some(TIMEOUT))
            .and(socket.set_nodelay(true))
            .map(|()| Self(BufReader::new(socket)))
    }

    /// Returns the response's body, and fails unless its status is 200.
    pub fn call(&mut self, method_and_path: &str, body: &str) -> Result<Vec<u8>> {
        let head = "HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length:";
        self.0
            .get_mut()
            .write_all(format!("{method_and_path} {head} {}\r\n\r\n{body}", body.len()).as_bytes())?;
        let (mut status, mut line, mut size_bytes) = (String::new(), String::new(), 0);
        self.0.read_line(&mut status)?;
        while self.0.read_line(&mut line)? > 2 {
            if let Some((_, size)) =
                line.split_once(':').filter(|(name, _)| name.eq_ignore_ascii_case("content-length"))
            {
                size_bytes = size.trim().parse()?;
            }
            line.clear();
        }
        let mut body = vec![0; size_bytes];
        self.0.read_exact(&mut body)?;
        match status.starts_with("HTTP/1.1 200") {
            true => Ok(body),
            false => {
                Err(format!("{method_and_path} gave {} {}", status.trim(), String::from_utf8_lossy(&body))
                    .into())
            }
        }
    }
}

/// The sum of a broker's metric over its labels.
pub fn metric(admin: SocketAddr, name: &str) -> Result<f64> {
    let (page, name) =
        (String::from_utf8(Http::connect(admin)?.call("GET /metrics", "")?)?, format!("ringlane_{name}"));
    let values =
        page.lines().filter(|line| line.starts_with(&name)).filter_map(|line| line.rsplit(' ').next());
    let values = values.map(str::parse::<f64>).collect::<std::result::Result<Vec<_>, _>>()?;
    Ok(values.into_iter().reduce(|sum, value| sum + value).ok_or(format!("the broker has no {name}"))?)
}
