//! Accepts connections, and lets them finish when the server is told to stop.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::connections::Connections;
use super::routes;
use super::server::Server;
use super::signals::StopSignals;
use super::write_timeout::WriteTimeout;
use crate::limits;
use crate::settings::Settings;

/// Connections that the system holds until they are accepted.
const BACKLOG: u32 = 4096;
/// At shutdown, the time for an aborted reply to send its error, and for a new connection to send
/// its request.
const GRACE_PERIOD: Duration = Duration::from_secs(1);

pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
}

impl Listener {
    pub async fn bind(settings: &Settings) -> io::Result<Self> {
        let Settings {
            host,
            port,
            prefix,
            access,
            ..
        } = settings;
        let listener = Self::open(host.trim_matches(['[', ']']), *port).await?;
        info!("listening on http://{}{prefix}", listener.address);
        if !listener.is_loopback() && access.keys.is_empty() {
            warn!(
                "the server is open to the network with no API key, so anyone who can reach it can \
                           use it; set --api-key"
            );
        }
        Ok(listener)
    }

    async fn open(host: &str, port: u16) -> io::Result<Self> {
        // `localhost` may have both kinds of address, and more clients try IPv4.
        let address = tokio::net::lookup_host((host, port))
            .await?
            .min_by_key(SocketAddr::is_ipv6);
        let address = address.ok_or(io::ErrorKind::AddrNotAvailable)?;
        let socket = if address.is_ipv6() {
            TcpSocket::new_v6()
        } else {
            TcpSocket::new_v4()
        }?;
        // On Windows this option would let two servers share the port.
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(address)?;
        Ok(Self {
            address: socket.local_addr()?,
            socket: socket.listen(BACKLOG)?,
        })
    }

    pub fn is_loopback(&self) -> bool {
        self.address.ip().to_canonical().is_loopback()
    }

    pub async fn serve(self, server: Arc<Server>, mut signals: StopSignals) {
        let Settings {
            timeout: client_timeout,
            max_queue,
            ..
        } = &*server.settings;
        let service = TowerToHyperService::new(routes::router(server.clone()));
        let mut builder = http1::Builder::new();
        builder
            .timer(TokioTimer::new())
            .header_read_timeout(limits::READ_TIMEOUT.min(*client_timeout));
        builder.max_buf_size(limits::HEAD_BYTES);
        let (closing, connections) = (watch::Sender::new(()), Connections::new(*max_queue));
        loop {
            let accept = async {
                connections.wait_for_room().await;
                self.socket.accept().await
            };
            let accepted = tokio::select! {
                accepted = accept => accepted,
                () = signals.next() => break,
            };
            let stream = match accepted {
                Ok((stream, _)) => stream,
                Err(error) => {
                    warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(200)).await;
                    continue;
                }
            };
            let _ = stream.set_nodelay(true);
            let stream = TokioIo::new(WriteTimeout::new(stream, *client_timeout));
            let connection = builder.serve_connection(stream, service.clone());
            let (mut closing, mut counted) = (closing.subscribe(), connections.add());
            tokio::spawn(async move {
                let mut connection = pin!(connection);
                tokio::select! {
                    biased;
                    _ = connection.as_mut() => return,
                    _ = closing.changed() => {}
                    () = counted.should_close() => {}
                }
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            });
        }

        drop(self);
        closing.send_replace(());
        info!("stopping once the requests under way have ended; signal again to stop now");
        tokio::select! {
            () = closing.closed() => {}
            () = server.idle_for(GRACE_PERIOD) => {}
            () = signals.next() => {}
        }
        server.host.abort_requests();
        let _ = timeout(GRACE_PERIOD, closing.closed()).await;
    }
}
