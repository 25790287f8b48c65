//! Takes the steps of a plan.

use std::collections::BTreeMap;

use thawbox::image::{Node, Tree};
use thawbox::{Result, Settings, Step};

use super::actions::{Action, Place};
use super::plan::{self, Planner};
use super::{Dockerfile, Inputs, Origin};
use crate::files::{Files, Wanted, make_folders};
use crate::{Base, Builder, Selection, refusal};

/// How much of an instruction its step's title has.
const TITLE: usize = 100;

/// All that has been read or built so far.
struct Made<'a> {
    inputs: &'a Inputs,
    named: BTreeMap<String, Base>,
    stages: BTreeMap<usize, Base>,
}

impl Dockerfile {
    /// Builds its last stage, or the target, and returns what a template of that is made of.
    pub fn build(&self, inputs: &Inputs, builder: &mut Builder) -> Result<(Tree, Settings)> {
        let has_network = builder.options.sandbox.tools.is_some();
        self.check(inputs, has_network)?;
        let declared = plan::declared(self);
        for name in inputs.arguments.keys().filter(|name| !declared.contains(name.as_str())) {
            builder.note(&format!("{} has no ARG {name}, so that value is not used", self.name));
        }

        let mut made = Made { inputs, named: BTreeMap::new(), stages: BTreeMap::new() };
        let configure = &mut |name: &str| made.read(name, builder).map(|it| Some(it.config));
        let plan = Planner::plan((self, inputs), has_network, configure)?;
        for name in inputs.origins.keys().filter(|name| !made.named.contains_key(*name)) {
            builder.note(&format!("no FROM or --from of this build names {name}"));
        }
        let (mut count, total) = (0, plan.values().map(|it| it.steps.len()).sum::<usize>());
        for (&number, stage) in &plan {
            let mut base = Base { config: stage.config.clone(), ..made.base(&stage.base)?.clone() };
            for (instruction, action) in &stage.steps {
                count += 1;
                builder.announce(format!("[{count}/{total}] {}", title(&instruction.text)));
                let taken = made.take(&base.files, action, builder);
                base.files = taken.map_err(|error| self.blame(instruction, error))?;
            }
            made.stages.insert(number, base);
        }

        let target = self.target(inputs.target.as_deref())?;
        let (mut tree, mut settings) = made.stages[&target].content()?;
        for path in &plan[&target].volumes {
            make_folders(&mut tree, path.as_ref(), (0, 0))?;
        }
        settings.description = self.name.clone();
        Ok((tree, settings))
    }
}

impl Made<'_> {
    fn read(&mut self, name: &str, builder: &mut Builder) -> Result<Base> {
        if let Some(base) = self.named.get(name) {
            return Ok(base.clone());
        }
        builder.announce(format!("FROM {name}"));
        let base = match self.inputs.origin(name)? {
            Origin::Scratch => builder.scratch(),
            Origin::Template(name) => builder.stored_template(&name),
            Origin::Image(source) => builder.image(&source),
        };
        base.inspect(|base| _ = self.named.insert(name.into(), base.clone()))
    }

    fn base(&self, place: &Place) -> Result<&Base> {
        let base = match place {
            Place::Stage(number) => self.stages.get(number),
            Place::Named(name) => self.named.get(name),
            Place::Context => None,
        };
        base.ok_or_else(|| refusal(format!("{place:?} has not been built")))
    }

    /// The context has none.
    fn tree(&self, place: &Place) -> Result<Option<Tree>> {
        (!matches!(place, Place::Context)).then(|| self.base(place)?.files.tree()).transpose()
    }

    fn select<'a>(&'a self, tree: &'a Option<Tree>, wanted: &Wanted) -> Result<Selection<'a>> {
        let files = tree.as_ref().map_or(&self.inputs.context as &dyn Files, |tree| tree);
        Selection::matching(files, wanted)
    }

    fn take(&self, files: &Step, action: &Action, builder: &mut Builder) -> Result<Step> {
        match action {
            Action::MakeFolder { path, user } => builder.make_folder(files, path, user),
            Action::Download(download, to) => builder.download(files, download, to),
            Action::Copy { from, wanted, documents, to } => {
                let tree = self.tree(from)?;
                let mut selection = self.select(&tree, wanted)?;
                for (name, text) in documents {
                    selection.push(name.clone(), Node::file(text.as_str()));
                }
                builder.copy(files, selection, to)
            }
            Action::Run { run, mounts, secrets } => {
                let trees =
                    mounts.iter().map(|it| it.try_map(|(at, what)| Ok((self.tree(at)?, what))));
                let trees = trees.collect::<Result<Vec<_>>>()?;
                let mounts =
                    trees.iter().map(|it| it.try_map(|(tree, what)| self.select(tree, what)));
                builder.run_with(files, run, mounts.collect::<Result<_>>()?, secrets)
            }
        }
    }
}

fn title(text: &str) -> String {
    let text = Vec::from_iter(text.split_whitespace()).join(" ");
    if text.chars().count() > TITLE { format!("{text:.TITLE$}...") } else { text }
}
