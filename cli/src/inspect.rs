//! `thawbox inspect`.

use serde_json::{Value, json};
use thawbox::snapshotter::{PAGE_SIZE, Summary};
use thawbox::{Details, Result, Store, printable};

use crate::console::print;
use crate::values::show_size;

#[derive(clap::Args)]
pub struct Arguments {
    /// The template
    name: String,
    /// Print one JSON object, with sizes in bytes
    #[arg(long)]
    json: bool,
}

pub fn inspect(Arguments { name, json }: &Arguments) -> Result<u8> {
    let details = Store::from_env()?.inspect(name)?;
    let text =
        if *json { format!("{:#}\n", to_json(name, &details)) } else { to_text(name, &details) };
    print(&text).map(|()| 0)
}

fn bytes(pages: usize) -> u64 {
    (pages * PAGE_SIZE) as u64
}

fn to_text(name: &str, Details { info, image, snapshots, .. }: &Details) -> String {
    let (mut text, settings) = (String::new(), &info.settings);
    let mut row = |label: &str, value: String| {
        text += &format!("{label:15} {}\n", printable(&value));
    };
    row("template", name.into());
    row("content", settings.description.clone());
    let wish = settings.authors_memory.map(|it| format!(" (its author gave it {})", show_size(it)));
    row("memory", show_size(settings.memory) + &wish.unwrap_or_default());
    row("CPUs", settings.cpus.to_string());
    row("disk", show_size(settings.disk_limit(settings.memory)));
    row(
        "runtime",
        format!("{} {}", settings.runtime, settings.preload.join(", ")).trim_end().into(),
    );
    row("workdir", settings.workdir.clone());
    row("image", show_size(info.image_size));
    for layer in image {
        let (size, others) = (show_size(layer.bytes), layer.shared_with);
        row("  layer", format!("{:.12}  {size}, shared with {others} more", layer.hash));
    }
    for (kind, it) in snapshots {
        let [all, zero, own, shared, hot] = [
            it.len / PAGE_SIZE,
            it.zero_pages,
            it.own_pages,
            it.shared_pages,
            it.working_set_pages,
        ]
        .map(|pages| show_size(bytes(pages)));
        row(
            &format!("{kind} snapshot"),
            format!("{all}: {own} its own, {shared} shared, {zero} zero"),
        );
        row("  working set", format!("{hot} ({} pages)", it.working_set_pages));
        for layer in &it.layers {
            let (size, used) = (show_size(layer.bytes), show_size(bytes(layer.pages)));
            let form = if layer.is_compressed { ", compressed" } else { "" };
            row("  layer", format!("{:.12}  {size} on disk{form}, holding {used}", layer.id));
        }
        if it.flat_bytes > 0 {
            row("  cache", show_size(it.flat_bytes));
        }
    }
    text
}

fn to_json(name: &str, Details { info, image, snapshots, .. }: &Details) -> Value {
    let image = image.iter().map(
        |layer| json!({"hash": layer.hash, "bytes": layer.bytes, "shared_with": layer.shared_with}),
    );
    let snapshots = snapshots.iter().map(|(kind, summary)| (kind.to_string(), describe(summary)));
    json!({
        "name": name,
        "live": info.is_live,
        "settings": info.settings,
        "image": {"bytes": info.image_size, "layers": Vec::from_iter(image)},
        "snapshots": serde_json::Map::from_iter(snapshots),
    })
}

fn describe(summary: &Summary) -> Value {
    let layers = summary.layers.iter().map(|layer| {
        let (id, used) = (layer.id.to_string(), bytes(layer.pages));
        json!({"id": id, "bytes": layer.bytes, "holds_bytes": used, "compressed": layer.is_compressed})
    });
    json!({
        "memory_bytes": summary.len,
        "own_bytes": bytes(summary.own_pages),
        "shared_bytes": bytes(summary.shared_pages),
        "zero_bytes": bytes(summary.zero_pages),
        "working_set_pages": summary.working_set_pages,
        "cache_bytes": summary.flat_bytes,
        "layers": Vec::from_iter(layers),
    })
}
