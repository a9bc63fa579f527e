//! The library's `tracing` spans as a file that Perfetto opens.

use std::io::{self, Write};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, Sender};

use anyhow::Result;
use tracing::Dispatch;
use tracing::dispatcher::DefaultGuard;
use tracing_chrome::{ChromeLayerBuilder, FlushGuard};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::SubscriberExt;

use crate::files;

pub struct Trace {
    dispatch: Dispatch,
    writer: FlushGuard,
    text: Receiver<Vec<u8>>,
}

impl Trace {
    pub fn new() -> Self {
        let (sender, text) = mpsc::channel();
        let (layer, writer) = ChromeLayerBuilder::new().writer(Collector(sender)).include_args(true).build();
        let layer = layer.with_filter(filter_fn(|span| span.target().starts_with("ulna")));
        Self { dispatch: tracing_subscriber::registry().with(layer).into(), writer, text }
    }

    /// Records this thread's spans for as long as the guard lives.
    pub fn record(&self) -> DefaultGuard {
        tracing::dispatcher::set_default(&self.dispatch)
    }

    pub fn save(self, path: &Path) -> Result<()> {
        drop(self.writer);
        let mut events: Vec<serde_json::Value> =
            serde_json::from_slice(&self.text.try_iter().flatten().collect::<Vec<_>>())?;
        // All steps are one span in the source, and a viewer shows them apart only by name.
        for event in events.iter_mut().filter(|event| event["ph"] != "M") {
            if let Some(name) = event["args"]["name"].as_str() {
                event["name"] = name.trim_matches('"').to_owned().into();
            }
        }
        files::write(path, &serde_json::to_vec(&events)?)
    }
}

/// Keeps the text in memory, where writing cannot fail: the thread that writes it would panic.
struct Collector(Sender<Vec<u8>>);

impl Write for Collector {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // If nobody listens, the command has failed and no trace is wanted.
        let _ = self.0.send(bytes.to_vec());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
