//! `thawbox ls`, `rm`, `verify` and `gc`.

use std::time::Duration;

use thawbox::snapshotter::DamagedCopy;
use thawbox::{Result, Store, printable};

use crate::console::{print, report_error, say};
use crate::values::show_size;

#[derive(clap::Args)]
pub struct ListArguments {
    /// Print only the names
    #[arg(short, long)]
    quiet: bool,
}

#[derive(clap::Args)]
pub struct RemoveArguments {
    /// The templates to remove; sandboxes that use them go on
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,
}

#[derive(clap::Args)]
pub struct VerifyArguments {
    /// The templates to check [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
}

pub fn list(arguments: &ListArguments) -> Result<u8> {
    let store = Store::from_env()?;
    let names = store.list()?;
    if arguments.quiet {
        return print(&String::from_iter(names.iter().map(|name| format!("{name}\n")))).map(|()| 0);
    }
    let width = names.iter().map(String::len).fold("NAME".len(), usize::max);
    let row = |name: &str, image: &str, memory: &str, built: &str, content: &str| {
        format!("{name:width$}  {image:>7}  {memory:>7}  {built:>8}  {}\n", printable(content))
    };
    let mut table = row("NAME", "IMAGE", "MEMORY", "BUILT", "CONTENT");
    for name in &names {
        table += &match store.info(name) {
            Ok(info) => {
                let (image, memory) = (show_size(info.image_size), show_size(info.settings.memory));
                let built = show_age(info.created.elapsed().unwrap_or_default());
                row(name, &image, &memory, &built, &info.settings.description)
            }
            Err(error) => row(name, "-", "-", "-", &error.to_string()),
        };
    }
    print(&table)?;
    if let bytes @ 1.. = store.steps_size()? {
        say(format_args!("cached steps take {} more; `thawbox gc` frees it", show_size(bytes)));
    }
    Ok(0)
}

/// Goes on after a failure, as `rm` does.
pub fn remove(arguments: &RemoveArguments) -> Result<u8> {
    let store = Store::from_env()?;
    let errors = arguments.names.iter().filter_map(|name| store.remove(name).err());
    Ok(errors.map(|error| report_error(&error)).max().unwrap_or(0))
}

/// Goes on after a failure too.
pub fn verify(VerifyArguments { names }: &VerifyArguments) -> Result<u8> {
    let (store, mut status) = (Store::from_env()?, 0);
    for name in if names.is_empty() { store.list()? } else { names.clone() } {
        match store.verify(&name) {
            Ok(mended) if mended.is_empty() => print(&format!("{name}: ok\n"))?,
            Ok(mended) => mended.iter().try_for_each(|copy| print(&describe(&name, copy)))?,
            Err(error) => status = report_error(&error),
        }
    }
    Ok(status)
}

fn describe(template: &str, DamagedCopy { path, pages, .. }: &DamagedCopy) -> String {
    format!(
        "{template}: mended: the cache {} was damaged in {pages} of its pages, and has been made \
         again from its snapshot; runs since the damage may have given wrong results\n",
        printable(path.file_name().unwrap_or_default().as_encoded_bytes())
    )
}

pub fn collect_garbage() -> Result<u8> {
    let store = Store::from_env()?;
    // First, since a paused sandbox keeps its template's layers alive.
    let of_servers = thawbox_server::collect_garbage(&store)?;
    let freed = of_servers + store.collect_garbage()? + thawbox_containers::clear_cache(&store)?;
    print(&format!("freed {}\n", show_size(freed))).map(|()| 0)
}

fn show_age(age: Duration) -> String {
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
    let (seconds, unit) =
        units.into_iter().find(|&(seconds, _)| age.as_secs() >= seconds).unwrap_or((1, 's'));
    format!("{}{unit} ago", age.as_secs() / seconds)
}
