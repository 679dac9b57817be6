//! The flags about listening, access and the log.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use guanaco_server::{Access, Settings};

use crate::cli::engine_args::positive;
use crate::cli::log::LogArgs;
use crate::cli::toggle::toggle;
use crate::cli::{Usage, text_file};

const IDLE_SECONDS: i32 = 600;
const REQUEST_MEMORY: u64 = 1 << 30;
const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(clap::Args)]
#[command(about = None, next_help_heading = "HTTP")]
pub struct HttpArgs {
    /// The address to listen on; 0.0.0.0 opens the server to the network
    #[arg(long, env = "LLAMA_ARG_HOST", default_value = "127.0.0.1", value_parser = host)]
    host: String,
    /// The port to listen on; 0 takes a free one
    #[arg(long, env = "LLAMA_ARG_PORT", default_value_t = 8080)]
    port: u16,
    /// A prefix for every route's path, such as /llm
    #[arg(long, env = "LLAMA_ARG_API_PREFIX", value_name = "PATH", value_parser = prefix)]
    api_prefix: Option<String>,
    /// Comma-separated API keys; a client must send one of them
    #[arg(
        long,
        env = "LLAMA_API_KEY",
        hide_env_values = true,
        value_name = "KEY",
        value_delimiter = ','
    )]
    api_key: Vec<String>,
    /// A file of API keys, one to a line
    #[arg(long, env = "LLAMA_ARG_API_KEY_FILE", value_name = "FILE")]
    api_key_file: Option<PathBuf>,
    /// Comma-separated origins allowed to make cross-origin requests; also takes localhost or *
    #[arg(
        long,
        env = "LLAMA_ARG_CORS_ORIGINS",
        value_name = "LIST",
        value_delimiter = ','
    )]
    cors_origins: Vec<String>,
    /// Public host names by which a browser may reach a server on loopback that has no key
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    allowed_hosts: Vec<String>,
    /// Requests that may wait for a slot; the next is answered with 429
    #[arg(long, value_name = "N", default_value_t = 512)]
    max_queue: usize,
    /// Memory for all requests together, beyond which they get a 429 [default: 1024, or less under
    /// a memory limit]
    #[arg(long, value_name = "MIB", value_parser = positive)]
    max_request_memory: Option<usize>,
    /// How long a client may take to send its request, or go without reading; 0 or -1 is no limit
    #[arg(
        long,
        alias = "to",
        env = "LLAMA_ARG_TIMEOUT",
        value_name = "SECONDS",
        default_value_t = 3600
    )]
    #[arg(value_parser = clap::value_parser!(i32).range(-1..))]
    timeout: i32,
    /// How long a stream is silent before a ping; -1 sends none
    #[arg(
        long,
        env = "LLAMA_ARG_SSE_PING_INTERVAL",
        value_name = "SECONDS",
        default_value_t = 30
    )]
    sse_ping_interval: i32,
    /// Unload a model when idle for this long, until the next request; -1 never does [default: -1,
    /// or with --models-dir 600]
    #[arg(long, value_name = "SECONDS")]
    sleep_idle_seconds: Option<i32>,
    /// The folder that slots may be saved in
    #[arg(long, env = "LLAMA_ARG_SLOT_SAVE_PATH", value_name = "FOLDER")]
    slot_save_path: Option<PathBuf>,
    /// Enable /metrics [env: LLAMA_ARG_ENDPOINT_METRICS]
    #[arg(long)]
    metrics: bool,
    /// Disable /slots [env: LLAMA_ARG_NO_ENDPOINT_SLOTS]
    #[arg(long, overrides_with = "slots")]
    no_slots: bool,
    #[arg(long, hide = true)]
    slots: bool,
    /// Disable the chat page [env: LLAMA_ARG_NO_UI]
    #[arg(long, visible_alias = "no-webui", overrides_with = "ui")]
    no_ui: bool,
    #[arg(long, alias = "webui", hide = true)]
    ui: bool,
    #[command(flatten)]
    pub log: LogArgs,
}

impl HttpArgs {
    pub fn settings(&self, has_many_models: bool) -> Result<Settings> {
        if let Some(folder) = self
            .slot_save_path
            .as_ref()
            .filter(|folder| !folder.is_dir())
        {
            return Err(Usage(format!(
                "--slot-save-path {} is not a folder",
                folder.display()
            ))
            .into());
        }
        let seconds =
            |count: i32| (count > 0).then(|| Duration::from_secs(count.unsigned_abs().into()));
        Ok(Settings {
            host: self.host.clone(),
            port: self.port,
            prefix: self.api_prefix.clone().unwrap_or_default(),
            access: Access {
                keys: self.keys()?,
                origins: trimmed(self.cors_origins.iter()),
                hosts: trimmed(self.allowed_hosts.iter()),
            },
            has_page: toggle(self.ui, self.no_ui, &["UI", "WEBUI"])?.unwrap_or(true),
            has_slots: toggle(self.slots, self.no_slots, &["ENDPOINT_SLOTS"])?.unwrap_or(true),
            has_metrics: toggle(self.metrics, false, &["ENDPOINT_METRICS"])?.unwrap_or(false),
            slot_folder: self.slot_save_path.clone(),
            max_queue: self.max_queue,
            request_memory: self.request_memory(),
            memory_left: guanaco_cpu::memory_left,
            timeout: seconds(self.timeout).unwrap_or(YEAR),
            ping_interval: seconds(self.sse_ping_interval),
            sleep_after: self
                .sleep_idle_seconds
                .or(has_many_models.then_some(IDLE_SECONDS))
                .and_then(seconds),
        })
    }

    fn request_memory(&self) -> usize {
        let usual = || {
            guanaco_cpu::total_memory().map_or(REQUEST_MEMORY, |all| REQUEST_MEMORY.min(all / 4))
        };
        self.max_request_memory
            .map_or_else(|| usual() as usize, |mib| mib.saturating_mul(1 << 20))
    }

    /// Someone who gave a key that turned out empty must not get an open server.
    fn keys(&self) -> Result<Vec<String>> {
        let mut keys = trimmed(self.api_key.iter());
        if keys.is_empty() && !self.api_key.is_empty() {
            return Err(Usage(
                "the key in --api-key or LLAMA_API_KEY is empty; to ask for none, leave it out"
                    .into(),
            )
            .into());
        }
        if let Some(path) = &self.api_key_file {
            let listed = trimmed(
                text_file::read(path)?
                    .lines()
                    .filter(|line| !line.trim_start().starts_with('#')),
            );
            ensure!(!listed.is_empty(), "{} has no keys", path.display());
            ensure!(
                !listed.iter().any(|key| key.contains('\0')),
                "{} has a key with a NUL character, which no client can send; save it as UTF-8",
                path.display()
            );
            keys.extend(listed);
        }
        Ok(keys)
    }
}

fn trimmed(texts: impl Iterator<Item = impl AsRef<str>>) -> Vec<String> {
    texts
        .map(|text| text.as_ref().trim().to_owned())
        .filter(|text| !text.is_empty())
        .collect()
}

fn host(text: &str) -> Result<String, &'static str> {
    match &trimmed(text.split(','))[..] {
        [host] if host.ends_with(".sock") => {
            Err("Unix sockets are not supported; give an address, such as 127.0.0.1")
        }
        [host] => Ok(host.clone()),
        _ => Err("give one address; 0.0.0.0 or :: stands for all of them"),
    }
}

fn prefix(text: &str) -> Result<String, &'static str> {
    let text = text.trim_end_matches('/');
    let is_plain = text
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "/-_.".contains(c));
    let is_path = text.is_empty() || text.starts_with('/');
    if is_plain && is_path {
        Ok(text.into())
    } else {
        Err("expected a path such as /llm")
    }
}
