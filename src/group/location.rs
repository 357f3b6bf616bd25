//! Which server a group uses: the one at a given address, or one that rank 0 hosts at the launcher's `MASTER_ADDR`.

use std::ffi::OsStr;
use std::net::IpAddr;
use std::time::Duration;

use super::launcher;
use super::server::{Server, ServerOptions, token_or_flag};
use crate::error::{Result, Status, bail, error};
use crate::flags::server_url::{decoded, duration};
use crate::flags::{self, Address};
use crate::redis::{Node, RedisSettings};
use crate::sys::fork::PerProcess;
use crate::sys::lock::Mutex;

/// `MASTER_PORT` itself belongs to the launcher's or the framework's own store, and the next few to other jobs'.
const PORT_OFFSET: u16 = 314;
const MAX_PREFIX_BYTES: usize = 255;

pub(super) struct ServerLocation {
    pub settings: RedisSettings,
    pub prefix: String,
    /// How long keys outlast their last renewal.
    pub ttl: Duration,
    /// Whether the server is in some rank's process.
    pub embedded: bool,
    /// Whether the address came from `MASTER_ADDR`, so that rank 0 hosts the server.
    pub from_launcher: bool,
    /// Set if this process is that rank 0.
    pub hosted: Option<HostedServer>,
}

/// The server that rank 0 of a launched job runs.
pub(super) struct HostedServer {
    loopback: Option<String>,
    port: u16,
    token: Option<String>,
}

impl ServerLocation {
    /// Finds the server from the arguments, the flags or the launcher. `rank` stands in for `RANK` if that is not set.
    pub fn find(server: Option<&str>, given_token: Option<&str>, rank: Option<u32>) -> Result<Self> {
        let server = server.map_or_else(|| flags::GROUP_SERVER.get().0, |server| server.trim().to_owned());
        let from_launcher = server.is_empty();
        let (server, hosted) =
            if from_launcher { launcher_address(token_or_flag(given_token)?, rank)? } else { (server, None) };
        let mut location = Self::parse(&server).map_err(|why| error!(Argument, "the server's address: {why}"))?;
        // The flag is for embedded servers, and is never sent to a Redis that has a password of its own, or none.
        if let Some(token) = token_or_flag(if location.embedded { given_token } else { given_token.or(Some("")) })? {
            location.settings.set("password", token.as_ref()).map_err(|why| error!(Argument, "the token: {why}"))?;
        }
        Ok(Self { from_launcher, hosted, ..location })
    }

    /// Parses an address with its options. Errors do not quote the text, which may hold a password.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (url, embedded, options) = Address::parts(text)?;
        let (settings, ttl) = (RedisSettings::new(url), Duration::from_secs(3600));
        let mut location =
            Self { settings, prefix: "stoker:".into(), ttl, embedded, from_launcher: false, hosted: None };
        for option in options {
            let value = decoded(option.value.unwrap_or_default());
            location.set(option.name, &value).map_err(|why| format!("{}: {why}", option.name))?;
        }
        Ok(location)
    }

    /// How often members renew the expiry of the group's keys.
    pub fn renewal_period(&self) -> Duration {
        (self.ttl / 4).min(Duration::from_secs(5))
    }

    fn set(&mut self, name: &str, value: &OsStr) -> Result<(), String> {
        let text = value.to_string_lossy();
        let allowed = Duration::from_secs(1)..=Duration::from_secs(365 * 86400);
        match name {
            "prefix" if text.len() > MAX_PREFIX_BYTES => {
                return Err(format!("it may have at most {MAX_PREFIX_BYTES} bytes"));
            }
            "prefix" => self.prefix = text.into_owned(),
            "ttl" => {
                let ttl = Some(duration(&text)?).filter(|ttl| allowed.contains(ttl));
                self.ttl = ttl.ok_or("it must be from a second to a year")?
            }
            _ => self.settings.set(name, value)?,
        }
        Ok(())
    }
}

/// The address of the server that goes with `MASTER_ADDR`.
fn launcher_address(token: Option<String>, rank: Option<u32>) -> Result<(String, Option<HostedServer>)> {
    let Some(master) = launcher::variable("MASTER_ADDR") else {
        bail!(Argument, "no server is given; name one, or set STOKER_GROUP_SERVER, or MASTER_ADDR and MASTER_PORT");
    };
    let port = match (flags::GROUP_PORT.get(), launcher::number("MASTER_PORT")?) {
        (0, Some(port @ 1..=0xffff)) => {
            (port as u16).checked_add(PORT_OFFSET).unwrap_or_else(|| port as u16 - PORT_OFFSET)
        }
        (0, _) => bail!(Argument, "MASTER_ADDR is set, so MASTER_PORT must be a port, from 1 to 65535"),
        (port, _) => {
            port.try_into().map_err(|_| error!(Argument, "STOKER_GROUP_PORT is {port}, which is not a port"))?
        }
    };
    let bare = master.trim_matches(['[', ']']);
    let is_address = bare.split_once('%').map_or(bare, |(address, _zone)| address).parse::<IpAddr>().is_ok();
    if !is_address && bare.contains([':', '/', '@', '?', ',', ' ']) {
        bail!(Argument, "MASTER_ADDR is not a host; write only a host's name or address, with no scheme or port");
    }
    let master = bare;
    let (here, everywhere) = (launcher::number("LOCAL_WORLD_SIZE")?, launcher::number("WORLD_SIZE")?);
    let loopback = if master.parse::<IpAddr>().is_ok_and(|address| address.is_loopback()) {
        Some(master)
    } else {
        (master.eq_ignore_ascii_case("localhost") || (here.is_some() && here == everywhere)).then_some("127.0.0.1")
    };
    if loopback.is_none() && token.is_none() {
        bail!(
            Argument,
            "MASTER_ADDR is {master:?}, which other machines can reach; give every rank one secret in STOKER_GROUP_TOKEN"
        );
    }
    let Some(rank) = launcher::number("RANK")?.or(rank) else {
        bail!(Argument, "rank 0 runs the server at MASTER_ADDR, but RANK is not set and no rank is asked for");
    };
    let address = Node::Tcp(loopback.unwrap_or(master).to_owned(), port).to_string();
    Ok((address, (rank == 0).then(|| HostedServer { loopback: loopback.map(str::to_owned), port, token })))
}

impl HostedServer {
    /// Starts the server unless this process runs it already. It lasts as long as the process, since other ranks may
    /// be in a group that this one has left or is yet to open.
    pub fn ensure_running(&self) -> Result<()> {
        static SERVERS: PerProcess<Mutex<Vec<Server>>> = PerProcess::new();
        let mut servers = SERVERS.get().lock();
        if servers.iter().any(|server| server.address().port() == self.port) {
            return Ok(());
        }
        let (port, token) = (self.port, Some(self.token.as_deref().unwrap_or_default()));
        let start =
            |address| Server::start(&ServerOptions { address: Some(address), port, token, ..Default::default() });
        // A host's own name often resolves to loopback there, so the server listens on every address.
        let server = match &self.loopback {
            Some(address) => start(address),
            None => {
                start("::").or_else(|error| if error.status() == Status::Io { start("0.0.0.0") } else { Err(error) })
            }
        };
        servers.push(server.map_err(|error| match error.status() {
            Status::Exists => error!(Exists, "{error} with STOKER_GROUP_PORT"),
            _ => error,
        })?);
        Ok(())
    }
}
