//! Connects to MySQL over TLS with our own certificate verifier.
//!
//! The driver accepts no custom verifier, and its own refuses some certificates that `sslmode` allows, such as those of
//! X.509 version 1. For such a server, the driver connects to a private Unix socket, and this relay forwards the
//! traffic over TLS.

use std::io;

use mysql_async::{Conn, Opts, OptsBuilder};
use rustls::ClientConfig;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixListener};
use tokio_postgres::tls::{MakeTlsConnect, TlsConnect};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::base::{Context, Result, TemporaryFolder};

/// The request for TLS is the start of the login packet, with the flag `CLIENT_SSL` set in its second byte.
const TLS_REQUEST_BYTES: usize = 32;
const CLIENT_SSL: u8 = 0x08;

/// The first bytes of the packets that end a login.
const OK_OR_ERROR: [u8; 2] = [0x00, 0xff];

pub(super) async fn connect(options: Opts, tls: ClientConfig) -> Result<Conn> {
    let failed = "cannot make a socket in the temporary folder";
    let folder = TemporaryFolder::new().context(failed)?;
    let path = folder.path().join("socket");
    let listener = UnixListener::bind(&path).context(failed)?;
    let local = OptsBuilder::from_opts(options.clone()).socket(Some(path.to_string_lossy()));
    let relay = async { start(&listener, &options, tls).await.context("TLS failed") };
    let ((), connection) = futures::try_join!(relay, async { Ok(Conn::new(local).await?) })?;
    Ok(connection)
}

async fn start(listener: &UnixListener, options: &Opts, tls: ClientConfig) -> io::Result<()> {
    let (mut driver, _) = listener.accept().await?;
    let host = options.ip_or_hostname().trim_matches(['[', ']']);
    let mut server = TcpStream::connect((host, options.tcp_port())).await?;
    server.set_nodelay(true)?;
    write_packet(&mut driver, 0, &read_packet(&mut server).await?.1).await?;
    let (_, mut login) = read_packet(&mut driver).await?;
    if login.len() < TLS_REQUEST_BYTES {
        return Err(io::ErrorKind::InvalidData.into());
    }
    login[1] |= CLIENT_SSL;
    write_packet(&mut server, 1, &login[..TLS_REQUEST_BYTES]).await?;
    // This connector is plain TLS, with nothing of PostgreSQL in it.
    let connector = MakeTlsConnect::<TcpStream>::make_tls_connect(&mut MakeRustlsConnect::new(tls), host)
        .map_err(io::Error::other)?;
    let mut server = connector.connect(server).await?;
    write_packet(&mut server, 2, &login).await?;
    tokio::spawn(async move {
        let ((from_driver, to_driver), (from_server, to_server)) = (driver.split(), tokio::io::split(server));
        // When one side ends, both are closed, and the driver reports that.
        tokio::select! {
            _ = forward_requests(from_driver, to_server) => {}
            _ = forward_replies(from_server, to_driver) => {}
        }
    });
    Ok(())
}

/// During the login, the server has seen one packet more than the driver has sent, so the sequence numbers are shifted.
/// The first command restarts them at 0.
async fn forward_requests(mut driver: impl AsyncRead + Unpin, mut server: impl AsyncWrite + Unpin) -> io::Result<u64> {
    loop {
        let (number, body) = read_packet(&mut driver).await?;
        if number == 0 {
            write_packet(&mut server, 0, &body).await?;
            return tokio::io::copy(&mut driver, &mut server).await;
        }
        write_packet(&mut server, number.wrapping_add(1), &body).await?;
    }
}

async fn forward_replies(mut server: impl AsyncRead + Unpin, mut driver: impl AsyncWrite + Unpin) -> io::Result<u64> {
    loop {
        let (number, body) = read_packet(&mut server).await?;
        write_packet(&mut driver, number.wrapping_sub(1), &body).await?;
        if body.first().is_some_and(|first| OK_OR_ERROR.contains(first)) {
            return tokio::io::copy(&mut server, &mut driver).await;
        }
    }
}

/// Returns the packet's sequence number and its body.
async fn read_packet(from: &mut (impl AsyncRead + Unpin)) -> io::Result<(u8, Vec<u8>)> {
    let header = from.read_u32_le().await?;
    let mut body = vec![0; (header & 0xff_ffff) as usize];
    from.read_exact(&mut body).await?;
    Ok(((header >> 24) as u8, body))
}

async fn write_packet(to: &mut (impl AsyncWrite + Unpin), number: u8, body: &[u8]) -> io::Result<()> {
    let header = body.len() as u32 | u32::from(number) << 24;
    to.write_all(&[&header.to_le_bytes()[..], body].concat()).await?;
    to.flush().await
}
