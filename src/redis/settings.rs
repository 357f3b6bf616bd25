//! Where a server is and how to authenticate. No message here repeats an option's value: it may be a password.

use std::ffi::OsStr;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use crate::flags::server_url::{ServerUrl, duration};

/// How to reach a server or a cluster. It is displayed as a URL without the user and the password.
#[derive(Clone, PartialEq, Eq)]
pub struct RedisSettings {
    pub(crate) url: ServerUrl,
    pub(super) ca_file: Option<PathBuf>,
    pub(super) cert_file: Option<PathBuf>,
    pub(super) key_file: Option<PathBuf>,
    /// The longest that connecting, a command, or one mebibyte of a large transfer may take.
    pub timeout: Duration,
}

impl RedisSettings {
    pub(crate) fn new(url: ServerUrl) -> Self {
        Self { url, ca_file: None, cert_file: None, key_file: None, timeout: Duration::from_secs(2) }
    }

    /// Sets one of a URL's options: `user`, `password`, `db`, `timeout`, `ca_file`, `cert_file` or `key_file`.
    pub fn set(&mut self, name: &str, value: &OsStr) -> Result<(), String> {
        let (text, tls) = (value.to_string_lossy(), self.url.tls);
        let file = || match std::path::absolute(value) {
            _ if !tls => Err("it is for TLS, whose scheme is rediss://".to_owned()),
            path => path.map(Some).map_err(|cause| format!("cannot use the path: {cause}")),
        };
        match name {
            "user" => self.url.user = Some(value.to_owned()),
            "password" => self.url.password = Some(value.to_owned()),
            "db" => self.url.database = text.parse().map_err(|_| "it must be a whole number")?,
            "timeout" => self.timeout = Some(duration(&text)?).filter(|t| !t.is_zero()).ok_or("it cannot be 0")?,
            "ca_file" => self.ca_file = file()?,
            "cert_file" => self.cert_file = file()?,
            "key_file" => self.key_file = file()?,
            _ => return Err("there is no such option".to_owned()),
        }
        Ok(())
    }
}

impl fmt::Display for RedisSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.url.fmt(f)
    }
}

impl fmt::Debug for RedisSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
